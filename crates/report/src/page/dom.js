// Building blocks of the page. The report is untrusted, so a string only ever becomes a text node.

/** @typedef {Node | string | false | null | undefined} Child */

/**
 * @param {string} selector A tag and its classes, as in `p.note`.
 * @param {...(Child | Child[])} children
 */
function element(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  if (classes.length > 0) node.classList.add(...classes);
  for (const child of children.flat()) {
    if (child) node.append(child);
  }
  return node;
}

/** @template {Element} T @param {T} node @param {Record<string, string | number>} attributes */
function withAttributes(node, attributes) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, String(value));
  return node;
}

/** @param {string} tag @param {Record<string, string | number>} attributes */
function shape(tag, attributes) {
  return withAttributes(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes);
}

/** @param {HTMLElement} node @param {string} property @param {number} fraction */
function withShare(node, property, fraction) {
  node.style.setProperty(property, `${100 * fraction}%`);
  return node;
}

/** A sentence, with what it has in backticks as code. @param {string} text @returns {Child[]} */
function prose(text) {
  return text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? element("code", part) : part));
}

/** @param {string} text @param {Tone} tone */
function badge(text, tone) {
  return element(`span.badge.${tone}`, text);
}

/** @param {string} title @param {...(Child | Child[])} children */
function panel(title, ...children) {
  return element("section.panel", element("h4", title), ...children);
}

/** Labelled rows, less the empty ones. @param {[string, Child | Child[]][]} rows */
function facts(rows) {
  const filled = rows.filter(([, value]) => [value].flat().some(Boolean));
  const cells = filled.flatMap(([label, value]) => [element("dt", label), element("dd", value)]);
  return filled.length > 0 && element("dl.facts", cells);
}

/**
 * A disclosure whose content is built when it is first opened.
 * @param {string} name Its classes. @param {Child[]} summary @param {() => Child[]} build
 */
function fold(name, summary, build, isOpen = false) {
  const details = /** @type {HTMLDetailsElement} */ (
    element(`details.${name}`, element("summary", summary))
  );
  const fill = () => details.append(element("div.content", build()));
  details.open = isOpen;
  if (isOpen) fill();
  else details.addEventListener("toggle", fill, { once: true });
  return details;
}

/** A link to a file beside the page. @param {string} name */
function fileLink(name) {
  return withAttributes(element("a", name), { href: `./${encodeURIComponent(name)}` });
}

/** Anything but a web address stays text. @param {string} address */
function webLink(address) {
  if (!/^https?:\/\//i.test(address)) return element("span", address);
  return withAttributes(element("a", address), { href: address, rel: "noreferrer" });
}

/** @param {string} text */
function copyable(text) {
  const block = element("pre", text);
  const button = withAttributes(element("button", "Copy"), { "aria-live": "polite" });
  button.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(text);
      button.textContent = "Copied";
    } catch {
      // Pages served over plain HTTP have no clipboard.
      getSelection()?.selectAllChildren(block);
      button.textContent = "Selected";
    }
    setTimeout(() => (button.textContent = "Copy"), 2000);
  });
  return element("div.copyable", block, button);
}

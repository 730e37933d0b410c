// Markup in the data of a page must be there as text, and as nothing else.
"use strict";

const assert = require("node:assert/strict");

const MARKUP = /<img|<\/script/i;
/** The keys whose values the page shows whole. */
const SHOWN_KEYS = ["path", "program", "function", "file", "text", "message", "description"];
const OWN_TAGS = `a article button code dd details div dl dt figcaption figure footer g h1 h2 h3 h4
  header li main nav ol p path polygon polyline pre rect section span summary svg ul`.split(/\s+/);

/** Without what the page may set differently. @param {string} text */
function bare(text) {
  return text.replace(/[`\s]/g, "");
}

/** The lines with markup under each key. @returns {Map<string, Set<string>>} */
function markupIn(data) {
  const found = new Map();
  JSON.stringify(data, (key, value) => {
    if (SHOWN_KEYS.includes(key) && typeof value === "string" && MARKUP.test(value)) {
      const lines = value.split("\n").filter((line) => MARKUP.test(line));
      found.set(key, new Set([...(found.get(key) ?? []), ...lines]));
    }
    return value;
  });
  return found;
}

/** Runs in the page. @param {string[]} ownTags */
function foreignElements(ownTags) {
  const outline = [...document.body.children].map((node) => node.localName).join(" ");
  if (outline !== "noscript script script main") return [`a body of ${outline}`];
  const isForeign = (node) =>
    !ownTags.includes(node.localName) ||
    node.getAttributeNames().some((name) => name.startsWith("on")) ||
    !/^(#|\.\/|https?:\/\/)/i.test(node.getAttribute("href") ?? "#");
  return [...document.querySelectorAll("main *")].filter(isForeign).map((node) => node.outerHTML);
}

/** @param {import("playwright-core").Page} page With everything unfolded. */
async function checkMarkup(page, data) {
  const [foreign] = await page.evaluate(foreignElements, OWN_TAGS);
  assert(!foreign, `this is none of the page's own elements: ${foreign?.slice(0, 200)}`);
  const text = bare(await page.locator("main").textContent());
  // Not each value is shown, as findings that share a fingerprint are explained once.
  for (const [key, lines] of markupIn(data)) {
    const isShown = [...lines].some((line) => text.includes(bare(line)));
    assert(isShown, `the markup in a \`${key}\` is not there as text: ${[...lines][0]}`);
  }
}

module.exports = { bare, checkMarkup };

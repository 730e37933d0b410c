// The holder graph. Paths run downwards, and join where they go on through the same hops.
// The style sheet draws the edges, so they stay right at any width and on paper.

/** @typedef {{holder: Holder, length: number}} Path The root and the first `length` hops. */

/** Equal for paths that end alike. A cycle belongs to its root alone. @param {Path} path */
function endOf(path) {
  const hop = path.holder.hops[path.length - 1];
  if (!hop || hop.in_cycle) return path;
  return JSON.stringify([hop.what, hop.statement, hop.frames.map((frame) => frame.address)]);
}

/** @param {Holder} holder */
function rootNode({ root, guess }) {
  return element(
    guess ? "div.node.root.guessed" : "div.node.root",
    element("div.what", prose(root.description)),
    guess && element("p.guess", badge("a guess", "doubt"), " ", prose(guess)),
  );
}

/** @param {Hop[]} alike One hop, as each path through it has it. @param {boolean} isHeld */
function hopNode(alike, isHeld) {
  const [hop] = alike;
  const most = Math.max(...alike.map((other) => other.blocks));
  const bound = alike.some((other) => other.blocks < most) ? "up to " : "";
  const place = placeOf(hop.frames);
  const summary = [
    element("span.what", hop.what),
    most > 1 && element("span.repeat", ` × ${bound}${numeral(most)}`),
    hop.statement !== null && element("span.aside", ` · program line ${hop.statement}`),
    isHeld && element("span.aside", " · the held memory"),
    place && briefFrame(place),
  ];
  return fold(isHeld ? "node.hop.held" : "node.hop", summary, () => [stackView(hop.frames)]);
}

/** A root, and the cycle that it stands for, if any. @param {Path} path */
function startNodes({ holder, length }) {
  const members = holder.hops.slice(0, length);
  const nodes = members.map((hop, index) => hopNode([hop], index === holder.hops.length - 1));
  const label = { role: "group", "aria-label": "A cycle: the last holds the first" };
  return [rootNode(holder), length > 0 && withAttributes(element("div.cycle", nodes), label)];
}

/**
 * Draws paths that end alike, from that end up to where they part. Each call has fewer paths than
 * its caller, so the depth is at most the number of holders.
 * @param {Path[]} paths @returns {HTMLElement}
 */
function branchView(paths) {
  const shared = [];
  let groups = [paths];
  while (groups.length === 1 && typeof endOf(paths[0]) === "string") {
    const isHeld = paths.every(({ holder, length }) => length === holder.hops.length);
    shared.unshift(hopNode(paths.map(({ holder, length }) => holder.hops[length - 1]), isHeld));
    paths = paths.map(({ holder, length }) => ({ holder, length: length - 1 }));
    groups = groupsOf(paths, endOf);
  }
  const above =
    groups.length > 1 ? element("div.joining", groups.map(branchView)) : startNodes(paths[0]);
  return element("div.branch", above, shared);
}

/** @param {Holder[]} holders */
function holderGraph(holders) {
  const paths = holders.map((holder) => ({ holder, length: holder.hops.length }));
  return element("div.graph", groupsOf(paths, endOf).map(branchView));
}

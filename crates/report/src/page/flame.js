// A flame graph of what grew, with the outermost calls on top. A click on a call zooms in on it.

const FLAME_SHARE_MIN = 0.005;

/** @typedef {{frame: ?Frame, bytes: number, parent: ?Call, callees: Map<string, Call>}} Call */

/** @param {Origin[]} origins @returns {Call} */
function callTree(origins) {
  /** @type {Call} */
  const root = { frame: null, bytes: 0, parent: null, callees: new Map() };
  for (const { frames, bytes } of origins) {
    let call = root;
    root.bytes += bytes;
    for (const frame of frames.filter((it) => it.code !== "standard").reverse()) {
      const key = `${functionOf(frame)} ${locationOf(frame)}`;
      const callee = call.callees.get(key) ?? { frame, bytes: 0, parent: call, callees: new Map() };
      call.callees.set(key, callee);
      callee.bytes += bytes;
      call = callee;
    }
  }
  return root;
}

/** @param {Origin[]} origins */
function flameView(origins) {
  const root = callTree(origins);
  if (root.bytes === 0 || root.callees.size === 0) return null;
  const graph = element("div.flame");
  /** @param {Call} call @param {Call} top @returns {HTMLElement} */
  const draw = (call, top) => {
    const name = call.frame ? briefFunction(functionOf(call.frame)) : "all";
    const place = call.frame ? ` ${locationOf(call.frame, briefFile)}` : "";
    const bar = element(`button.${call.frame?.code ?? "standard"}`, name, element("span", place));
    bar.title = `${name}${place}: ${size(call.bytes)}`;
    bar.addEventListener("click", () => zoom(call === top ? root : call));
    const callees = [...call.callees.values()].filter((it) => it.bytes >= FLAME_SHARE_MIN * top.bytes);
    const below = callees.map((it) => withShare(draw(it, top), "width", it.bytes / call.bytes));
    return element("div.call", bar, element("div.callees", below));
  };
  const zoom = (/** @type {Call} */ top) => graph.replaceChildren(draw(top, top));
  zoom(root);
  return panel("What grew", element("p.aside", "Click a call to zoom in, and again to zoom out."), graph);
}

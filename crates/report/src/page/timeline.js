// The memory of a watched process over time, with RSS split by cause.

/** From the bottom up. @type {[keyof Moment, string][]} */
const LAYERS = [
  ["live", "live blocks"],
  ["free", "free inside malloc"],
  ["copied", "copied from the parent"],
  ["shared", "shared memory"],
  ["untracked", "untracked"],
];

/** @param {number} end @returns {Axis} */
function secondAxis(end) {
  const step = end < 2 ? 0.5 : roundStep(end / 5);
  const ticks = Array.from({ length: Math.floor(end / step) + 1 }, (_, index) => ({
    at: (index * step) / end,
    label: `${numeral(index * step)} s`,
  }));
  return { ticks, place: (seconds) => seconds / end };
}

/** @param {string} title @param {Moment[]} moments @param {[keyof Moment, string][]} all */
function stackedChart(title, moments, all) {
  const layers = all.filter(([key]) => moments.some((moment) => moment[key] > 0));
  if (layers.length === 0) return null;
  const heightOf = (/** @type {Moment} */ moment, /** @type {number} */ count) =>
    sum(layers.slice(0, count).map(([key]) => moment[key]));
  const across = secondAxis(moments[moments.length - 1].seconds);
  const up = valueAxis(0, Math.max(...moments.map((it) => heightOf(it, layers.length))), "bytes");
  const edge = (/** @type {number} */ count) =>
    moments.map((it) => `${across.place(it.seconds)} ${up.place(heightOf(it, count))}`);
  const shapes = layers.map(([key], index) => {
    const outline = [...edge(index + 1), ...edge(index).reverse()];
    return shape("path", { class: `layer ${key}`, d: `M${outline.join("L")}Z` });
  });
  const read = (/** @type {number} */ index) => {
    const parts = layers.map(([key, name]) => `${name} ${size(moments[index][key])}`);
    return `${duration(moments[index].seconds)}: ${parts.join(", ")}`;
  };
  return chart({
    title,
    remark: layers.map(([key, name]) => element(`span.key.${key}`, name)),
    across: across.ticks,
    up: up.ticks,
    shapes,
    stops: moments.map((moment) => across.place(moment.seconds)),
    read,
  });
}

/** @param {Moment[]} moments */
function timelineView(moments) {
  if (moments.length < 2) return null;
  return element(
    "section.timeline",
    stackedChart("RSS, less the pages of files", moments, LAYERS),
    stackedChart("Device memory", moments, [["device", "in PyTorch's tensors"]]),
  );
}

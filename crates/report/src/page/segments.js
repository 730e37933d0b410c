// The allocator's segments: used against cached over time, and each segment at one pass.

const SEGMENT_LABELS_MAX = 5;

/** @param {Pools} pools */
function totalsOf({ segments, others }) {
  const parts = others ? [...segments, others] : segments;
  return {
    count: segments.length + (others?.count ?? 0),
    bytes: sum(parts.map((part) => part.bytes)),
    used: sum(parts.map((part) => part.used)),
  };
}

/** @param {Pools} pools */
function segmentTiles({ segments, others }) {
  /** @param {{bytes: number, used: number}} part @param {string} name @param {string} label */
  const tile = ({ bytes, used }, name, label) => {
    const title = `${name}: ${size(used)} used of ${size(bytes)}`;
    const bar = element("span.bar", withShare(element("span"), "width", used / bytes));
    const view = element("div.segment", bar, label);
    return withAttributes(view, { title, role: "img", "aria-label": title });
  };
  const tiles = segments.map((segment) => {
    const label = size(segment.bytes) + (segment.pinned ? " pinned" : "");
    return tile(segment, hexadecimal(segment.address), label);
  });
  if (!others?.count) return tiles;
  const rest = `${numeral(others.count)} more`;
  return [...tiles, tile(others, rest, rest)];
}

/** @param {Pools[]} history */
function segmentsView(history) {
  const totals = history.map(totalsOf);
  if (!totals.some((total) => total.bytes > 0)) return null;
  const y = valueAxis(0, Math.max(...totals.map((total) => total.bytes)), "bytes");
  const stops = history.map((_, index) => (index + 0.5) / history.length);
  const width = Math.min(0.1, 0.8 / history.length);
  const shapes = totals.flatMap(({ bytes, used }, index) => {
    const column = { x: stops[index] - width / 2, y: 0, width };
    return [
      shape("rect", { ...column, class: "cached", height: y.place(bytes) }),
      shape("rect", { ...column, class: "used", height: y.place(used) }),
    ];
  });
  const across = history
    .map(({ pass }, index) => ({ at: stops[index], label: (index ? "" : "pass ") + numeral(pass) }))
    .filter((_, index) => index % Math.ceil(history.length / SEGMENT_LABELS_MAX) === 0);

  const tiles = element("div.segments");
  const read = (/** @type {number} */ index) => {
    const { count, bytes, used } = totals[index];
    tiles.replaceChildren(...segmentTiles(history[index]));
    const held = `${size(used)} used and ${size(bytes - used)} cached`;
    return `pass ${numeral(history[index].pass)}: ${held}, in ${counted(count, "segment")}`;
  };
  const remark = [element("span.key.used", "used"), element("span.key.cached", "cached")];
  const figure = chart({ title: "All segments", remark, across, up: y.ticks, shapes, stops, read });
  return panel("The allocator's segments", figure, tiles);
}

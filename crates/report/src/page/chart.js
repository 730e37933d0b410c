// What all charts share: the axes, and a cursor that follows the pointer or the arrow keys.
// The plot stretches to its box and the labels are HTML, so text keeps its size at any width.

/**
 * @typedef {{at: number, label: string}} Tick `at` runs from 0 to 1.
 * @typedef {{ticks: Tick[], place: (value: number) => number}} Axis
 */

/** The least of 1, 2, 5, 10, 20 and so on that reaches `least`. @param {number} least */
function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(Math.max(1, least)));
  return power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
}

/** @param {number} low @param {number} high @param {Unit} unit @returns {Axis} */
function valueAxis(low, high, unit) {
  const span = Math.max(1, high - low);
  // A unit that suits the span keeps apart the ticks of a small rise on a large base.
  const power = unit === "bytes" ? byteUnitOf(span / 2) : 0;
  const scale = 1024 ** power;
  const step = roundStep(span / scale / 3) * scale;
  const bottom = Math.floor(low / step) * step;
  const steps = Math.max(1, Math.ceil((high - bottom) / step));
  const suffix = unit === "bytes" ? ` ${BYTE_UNITS[power]}` : "";
  const ticks = Array.from({ length: steps + 1 }, (_, index) => ({
    at: index / steps,
    label: numeral((bottom + index * step) / scale) + suffix,
  }));
  return { ticks, place: (value) => (value - bottom) / (steps * step) };
}

/** @param {number} passes @returns {Axis} */
function passAxis(passes) {
  const step = roundStep(passes / 4);
  const compact = new Intl.NumberFormat("en-US", { notation: "compact" });
  const ticks = Array.from({ length: Math.floor(passes / step) + 1 }, (_, index) => ({
    at: (index * step) / passes,
    label: index === 0 ? "pass 0" : compact.format(index * step),
  }));
  return { ticks, place: (pass) => pass / passes };
}

/** @param {HTMLElement} plot @param {number[]} stops @param {(index: number) => string} read */
function attachCursor(plot, stops, read) {
  const cursor = element("div.cursor");
  const readout = element("p.readout");
  const last = stops.length - 1;
  let current = last;
  const moveTo = (/** @type {number} */ index) => {
    current = Math.max(0, Math.min(last, index));
    withShare(cursor, "left", stops[current]);
    readout.textContent = read(current);
    withAttributes(plot, { "aria-valuenow": current, "aria-valuetext": readout.textContent });
  };
  const follow = (/** @type {PointerEvent} */ event) => {
    const box = plot.getBoundingClientRect();
    const distances = stops.map((at) => Math.abs(box.left + at * box.width - event.clientX));
    moveTo(distances.indexOf(Math.min(...distances)));
  };
  plot.addEventListener("pointermove", follow);
  plot.addEventListener("pointerdown", follow);
  plot.addEventListener("keydown", (event) => {
    const targets = { ArrowLeft: current - 1, ArrowRight: current + 1, Home: 0, End: last };
    const target = new Map(Object.entries(targets)).get(event.key);
    if (target === undefined) return;
    event.preventDefault();
    moveTo(target);
  });
  withAttributes(plot, { tabindex: 0, role: "slider", "aria-valuemin": 0, "aria-valuemax": last });
  plot.append(cursor);
  moveTo(last);
  return readout;
}

/**
 * @param {object} parts
 * @param {string} parts.title
 * @param {Child | Child[]} parts.remark Stands beside the title.
 * @param {Tick[]} parts.across
 * @param {Tick[]} parts.up
 * @param {SVGElement[]} parts.shapes In a unit square, with y upwards.
 * @param {number[]} parts.stops Where the cursor can rest.
 * @param {(index: number) => string} parts.read The readout at a stop.
 */
function chart({ title, remark, across, up, shapes, stops, read }) {
  const drawing = shape("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none" });
  const upright = shape("g", { transform: "matrix(1 0 0 -1 0 1)" });
  const rules = up.map(({ at }) => shape("path", { class: "rule", d: `M0 ${at}H1` }));
  upright.append(...rules, ...shapes);
  drawing.append(upright);
  const plot = withAttributes(element("div.plot", drawing), { "aria-label": title });
  const labels = (/** @type {Tick[]} */ ticks, /** @type {string} */ side) =>
    ticks.map(({ at, label }) => withShare(element("span", label), side, at));
  const values = element("div.values", labels(up, "bottom"));
  values.style.width = `${Math.max(...up.map((tick) => tick.label.length))}ch`;
  return element(
    "figure.chart",
    element("figcaption", element("span.what", title), element("span.remark", remark)),
    values,
    plot,
    element("div.passes", labels(across, "left")),
    attachCursor(plot, stops, read),
  );
}

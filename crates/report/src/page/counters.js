// Memory by pass: a small chart for each counter.

/** What the finding says that a pass adds. @param {Finding} finding @param {Series} series */
function rateOf(finding, series) {
  if (finding.resource !== series.resource) return null;
  return series.unit === "bytes" ? finding.bytes_per_pass : finding.count_per_pass;
}

/** @param {Series} series @param {Run} run */
function counterChart(series, run) {
  const { lows, highs, unit, passes_per_point: stride } = series;
  const growth = run.gave.map((finding) => rateOf(finding, series)).find(Boolean);
  const whole = lows.length * stride;
  // The last stretch may be cut short.
  const passes = run.passes > whole - stride ? Math.min(whole, run.passes) : whole;
  const endOfStretch = (/** @type {number} */ index) => Math.min(passes, (index + 1) * stride);

  // From zero a steady counter looks steady, but a slow rise would too.
  const isZoomed = growth || run.status === "undecided";
  const y = valueAxis(Math.min(isZoomed ? Infinity : 0, ...lows), Math.max(...highs), unit);
  const x = passAxis(passes);
  const stops = lows.map((_, index) => x.place(endOfStretch(index)));
  const points = (/** @type {number[]} */ values) =>
    values.map((value, index) => `${stops[index]},${y.place(value)}`);
  const band = [...points(highs), ...points(lows).reverse()].join(" ");
  const line = [...points(lows), points(lows).at(-1)].join(" ");

  const read = (/** @type {number} */ index) => {
    const [from, to] = [index * stride + 1, endOfStretch(index)].map(numeral);
    const [low, high] = [lows[index], highs[index]].map(numeral);
    const when = from === to ? `pass ${to}` : `passes ${from}–${to}`;
    return `${when}: ${low === high ? low : `${low}–${high}`}${unit === "bytes" ? " B" : ""}`;
  };
  const hasBytes = run.levels.some((it) => it.resource === series.resource && it.bytes !== null);
  const figure = chart({
    title: resourceTitle(series.resource) + (unit === "count" && hasBytes ? ", blocks" : ""),
    remark: growth ? `+${amount(growth, unit)} a pass` : amount(lows[lows.length - 1], unit),
    across: x.ticks,
    up: y.ticks,
    shapes: [
      shape("polygon", { class: "band", points: band }),
      shape("polyline", { class: "level", points: line }),
    ],
    stops,
    read,
  });
  if (growth) figure.classList.add("growing");
  return figure;
}

/** @param {Run} run */
function countersView(run) {
  const drawn = (run.series ?? []).filter((series) => series.lows.length > 0);
  if (drawn.length === 0) return null;
  const growing = run.gave.flatMap((finding) => drawn.filter((series) => rateOf(finding, series)));
  const ordered = [...new Set([...growing, ...drawn])];
  const legend = "The line is the low of each stretch of passes, and the band reaches its high.";
  return panel(
    "Memory by pass",
    element("p.aside", legend),
    element("div.charts", ordered.map((series) => counterChart(series, run))),
  );
}

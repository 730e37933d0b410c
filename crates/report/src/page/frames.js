// Stacks, and the places in the source that they name.

/** @param {Frame} frame */
function functionOf(frame) {
  return frame.function ?? hexadecimal(frame.address);
}

/** @param {Frame} frame */
function locationOf(frame, shorten = (/** @type {string} */ file) => file) {
  if (!frame.file) return shorten(frame.binary);
  return shorten(frame.file) + (frame.line ? `:${frame.line}` : "");
}

/** @param {Frame} frame */
function briefFrame(frame) {
  const name = element("span.function", briefFunction(functionOf(frame)));
  const location = element("span.location", locationOf(frame, briefFile));
  return element("span.frame", name, " ", location);
}

/** @param {Frame} frame */
function fullFrame(frame) {
  return element(
    frame.code === "user" ? "div.frame.user" : "div.frame",
    element("span.function", functionOf(frame)),
    " ",
    element("span.location", locationOf(frame)),
    frame.text && element("code.text", frame.text.trim()),
  );
}

/** @param {Frame[]} frames */
function foldedFrames(frames) {
  // The outermost is the one that the user's code called.
  const library = frames.filter((frame) => frame.code === "library").at(-1);
  const summary = [
    counted(frames.length, library ? "library frame" : "standard frame"),
    library?.function && element("span.function", ` · ${briefFunction(library.function)}`),
  ];
  return fold("frames", summary, () => frames.map(fullFrame));
}

/** The user's frames, with each stretch of others folded. @param {Frame[]} frames */
function stackView(frames) {
  const place = placeOf(frames);
  const rows = [];
  /** @type {Frame[]} */
  let others = [];
  for (const frame of frames) {
    if (frame.code !== "user" && frame !== place) {
      others.push(frame);
      continue;
    }
    if (others.length > 0) rows.push(foldedFrames(others));
    others = [];
    rows.push(fullFrame(frame));
  }
  if (others.length > 0) rows.push(foldedFrames(others));
  if (rows.length === 0) rows.push(element("p.aside", "No stack was recorded."));
  return element("div.stack", rows);
}

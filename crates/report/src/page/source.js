// Lines of source: a program with its marks, and the line that a frame points to.

/** @typedef {{line: number, label: string, tone: Tone}} Mark */

/** @param {Finding[]} findings @returns {Mark[]} */
function marksOf(findings) {
  const marks = findings.flatMap((finding) => [
    { line: finding.made_line, label: "made here", tone: "proof" },
    { line: finding.due_line, label: "should have died here", tone: "doubt" },
    { line: finding.line, label: "showed here", tone: "bad" },
  ]);
  const distinct = groupsOf(marks, (mark) => `${mark.line} ${mark.label}`).map(([mark]) => mark);
  return /** @type {Mark[]} */ (distinct.filter((mark) => mark.line));
}

/** @param {?number} number @param {string} text @param {Mark[]} marks */
function sourceLine(number, text, marks) {
  return element(
    marks.length > 0 ? "div.line.marked" : "div.line",
    element("span.number", String(number ?? "")),
    element(
      "span.statement",
      element(/^\s*#/.test(text) ? "code.comment" : "code", text),
      marks.map((mark) => badge(mark.label, mark.tone)),
    ),
  );
}

/** @param {string} program @param {Mark[]} marks */
function programLines(program, marks) {
  return program.trimEnd().split(/\r?\n/).map((text, index) => ({
    number: index + 1,
    text,
    marks: marks.filter((mark) => mark.line === index + 1),
  }));
}

/** @param {string} program @param {Finding[]} findings */
function programView(program, findings) {
  const lines = programLines(program, marksOf(findings));
  return element("div.source", lines.map((line) => sourceLine(line.number, line.text, line.marks)));
}

/** The marked lines alone. @param {Finding[]} fault @param {Run} run */
function programExcerpt(fault, run) {
  const marks = marksOf(fault);
  if (marks.length === 0) return null;
  const rows = groupsOf(marks.sort((a, b) => a.line - b.line), (mark) => mark.line);
  const lines = programLines(run.program ?? "", []);
  return element(
    "div.source.excerpt",
    element("div.caption", element("span.location", run.path)),
    rows.map((row) => sourceLine(row[0].line, lines[row[0].line - 1]?.text.trim() ?? "", row)),
  );
}

/** @param {Finding} finding */
function frameExcerpt(finding) {
  const [first] = [...finding.origins, ...finding.stacks];
  const frame = first?.frames.find((frame) => frame.text);
  if (!frame?.text) return null;
  /** @type {Mark} */
  const mark = { line: 0, label: "role" in first ? first.role : "made here", tone: "proof" };
  return element(
    "div.source.excerpt",
    element("div.caption", briefFrame(frame)),
    sourceLine(frame.line, frame.text.trim(), [mark]),
  );
}

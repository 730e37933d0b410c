// One run: a row that sums it up, and opens to all that is known about it.

/** The one sentence that says the most about a run. @param {Run} run */
function gistOf(run) {
  if (run.status === "missed") return `it did not give ${run.must_give.join(" and ")}`;
  const [fault] = faultsOf(run);
  return fault ? `${fault[0].kind}: ${fault[0].message}` : (run.reason ?? "");
}

/** For a run without charts. @param {Run} run */
function levelRows(run) {
  const inUse = run.levels.filter((level) => level.bytes || level.count);
  return inUse.map(({ resource, bytes, count }) => {
    const blocks = count === null ? "" : ` in ${counted(count, "block")}`;
    const level = bytes === null ? numeral(count ?? 0) : size(bytes) + blocks;
    return element("p", `${resourceTitle(resource)}: ${level}`);
  });
}

/** @param {string} name */
function fileRow(name) {
  const viewer =
    (name.endsWith(".pickle") && "PyTorch's memory viewer") ||
    (name.endsWith(".dhat.json") && "Valgrind's dh_view.html");
  return element("p", fileLink(name), viewer && element("span.aside", ` · for ${viewer}`));
}

/** @param {Run} run */
function runContent(run) {
  const counters = countersView(run);
  const panels = [
    run.program && panel("Program", programView(run.program, run.gave)),
    segmentsView(run.segments ?? []),
  ].filter(Boolean);
  return [
    run.status === "missed" && element("p.reason", gistOf(run)),
    run.reason && element("p.reason", prose(run.reason)),
    timelineView(run.timeline ?? []),
    ...faultsOf(run).map((fault) => faultView(fault, run)),
    counters,
    panels.length > 0 && element("div.columns", panels),
    facts([
      ["Replay", run.replay && copyable(run.replay)],
      ["Must give", run.must_give.join(", ")],
      ["Levels", !counters && levelRows(run)],
      ["Warnings", (run.warnings ?? []).map((what) => element("p", prose(what)))],
      ["Kept", (run.caches ?? []).map((what) => element("p", prose(what)))],
      ["Not watched", run.unwatched.map((what) => element("p", prose(what)))],
      ["Files", (run.files ?? []).map(fileRow)],
    ]),
  ];
}

/** @param {Run} run @param {boolean} isOpen */
function runView(run, isOpen) {
  const { label, tone } = statusOf(run);
  const passes = run.passes > 0 ? `${counted(run.passes, "pass")} · ` : "";
  const summary = [
    badge(label, tone),
    element(
      "span.name",
      element("span.path", prose(run.path)),
      run.planted && element("span.aside", " with the planted bug ", element("code", run.planted)),
    ),
    element("span.cost", passes + duration(run.seconds)),
    element("span.gist", prose(gistOf(run))),
  ];
  return fold("run", summary, () => runContent(run), isOpen);
}

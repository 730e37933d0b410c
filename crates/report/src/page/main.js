// The page: the verdict, then the runs that need attention, then the rest folded away.

const RUNS_OPEN_MAX = 12;

/** @param {ReportData} report @returns {{word: string, tone: Tone}} */
function verdictOf(report) {
  if (report.exit_code === 0) return { word: "Passed", tone: "good" };
  if (report.exit_code === 1) return { word: "Failed", tone: "bad" };
  return { word: "Could not judge", tone: "doubt" };
}

/** @param {ReportData} report @param {Run[]} runs */
function verdictView(report, runs) {
  const { word, tone } = verdictOf(report);
  const detail = report.conclusion.replace(new RegExp(`^${word}(: |$)`, "i"), "");
  const tally = groupsOf(runs, (run) => run.status).map((alike) => {
    const status = statusOf(alike[0]);
    return badge(`${numeral(alike.length)} ${status.label}`, status.tone);
  });
  const time = duration(sum(runs.map((run) => run.seconds)));
  const totals = `${counted(runs.length, "run")} in ${time} · exit code ${report.exit_code}`;
  return element(
    `header.verdict.${tone}`,
    element("p.brand", "leakgate report"),
    element("h1", word),
    detail && element("p.conclusion", prose(detail)),
    element("p.tally", tally, element("span.aside", totals)),
  );
}

/** @param {Run[]} runs @param {HTMLDetailsElement[]} views */
function contentsView(runs, views) {
  const rows = runs.slice(0, RUNS_OPEN_MAX).map((run, index) => {
    const { label, tone } = statusOf(run);
    views[index].id = `run-${index + 1}`;
    const link = withAttributes(element("a.path", run.path), { href: `#${views[index].id}` });
    link.addEventListener("click", () => (views[index].open = true));
    return element("li", badge(label, tone), link, element("span.gist", prose(gistOf(run))));
  });
  const rest = runs.length - rows.length;
  return element(
    "nav",
    element("ol", rows),
    rest > 0 && element("p.aside", `and ${numeral(rest)} more, folded below these`),
  );
}

/** @param {KnownEntry[]} entries */
function unmatchedView(entries) {
  const rows = entries.map(({ fingerprint, reason, line }) => {
    const place = element("span.aside", ` · line ${line}`);
    return element("li", element("code", fingerprint), ` ${reason}`, place);
  });
  return element(
    "section.unmatched",
    element("h2", "Known findings that matched nothing"),
    element("p.aside", prose("If they are fixed, remove them from `leakgate.toml`.")),
    element("ul", rows),
  );
}

/** @param {Run[]} runs Of one status. */
function groupView(runs) {
  const { group, about = "" } = statusOf(runs[0]);
  const summary = [
    element("h2", group),
    element("span.aside", ` ${counted(runs.length, "run")} · `, prose(about)),
  ];
  return fold("group", summary, () => runs.map((run) => runView(run, false)));
}

function abridgedNotice() {
  const text = "This page is abridged: lists may be cut, and runs may lack charts or programs.";
  return element("p.notice", `${text} All of it is in `, fileLink("report.json"), ".");
}

/** @param {ReportData} report */
function pageContent(report) {
  const order = [...STATUSES.keys()];
  const rank = (/** @type {Run} */ run) => order.indexOf(run.status);
  const runs = [...(report.runs ?? [])].sort((a, b) => rank(a) - rank(b));
  const isUrgent = (/** @type {Run} */ run) => runs.length === 1 || !statusOf(run).group;
  const urgent = runs.filter(isUrgent);
  const views = urgent.map((run, index) => runView(run, index < RUNS_OPEN_MAX));
  const unmatched = report.unmatched_known ?? [];
  return [
    verdictView(report, runs),
    report.abridged && abridgedNotice(),
    urgent.length > 1 && contentsView(urgent, views),
    urgent.length > 0 && element("section.urgent", element("h2.unseen", "Runs"), views),
    unmatched.length > 0 && unmatchedView(unmatched),
    ...groupsOf(runs.filter((run) => !isUrgent(run)), (run) => run.status).map(groupView),
    element("footer", "Also as ", fileLink("report.json"), " and ", fileLink("junit.xml")),
  ];
}

/** @type {ReportData} */
const report = JSON.parse(document.getElementById("report")?.textContent ?? "");
document.title = `${verdictOf(report).word} · leakgate`;
document.body.append(element("main", pageContent(report)));

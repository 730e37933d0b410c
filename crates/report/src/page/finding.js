// One fault: the findings of a run that share a fingerprint, with their explanation given once.

const ORIGINS_OPEN = 1;

/** @type {Record<ReturnType<typeof standingOf>, {tone: Tone, remark?: string}>} */
const STANDINGS = {
  failing: { tone: "bad" },
  known: { tone: "quiet", remark: "known" },
  asked: { tone: "proof", remark: "asked for, and not a failure" },
  seen: { tone: "doubt" },
};

/** @param {Finding} finding @param {Run} run @param {boolean} isFirst */
function headline(finding, run, isFirst) {
  const { tone, remark } = STANDINGS[standingOf(finding, run)];
  return element(
    isFirst ? "h3.headline" : "p.headline",
    element(`span.kind.${tone}`, finding.kind),
    " ",
    prose(finding.message),
    " ",
    isFirst && remark && badge(remark, tone),
  );
}

/** @param {Origin[]} origins */
function originsView(origins) {
  const total = sum(origins.map((origin) => origin.bytes));
  return origins.map((origin, index) => {
    const share = total > 0 ? origin.bytes / total : 0;
    const percent = share > 0 && share < 0.01 ? "<1%" : `${Math.round(100 * share)}%`;
    const rate = origin.per_pass ? " a pass" : "";
    const place = placeOf(origin.frames);
    const summary = [
      element("span.share", percent),
      element("span.what", origin.what),
      ` · ${size(origin.bytes)} in ${counted(origin.blocks, "block")}${rate}`,
      origin.statement !== null && element("span.aside", ` · program line ${origin.statement}`),
      element("span.bar", withShare(element("span"), "width", share)),
      place && briefFrame(place),
    ];
    return fold("origin", summary, () => [stackView(origin.frames)], index < ORIGINS_OPEN);
  });
}

/** @param {Finding} finding */
function explanationView({ holders, origins, stacks }) {
  const panels = [
    holders.length > 0 && panel("Who holds it", holderGraph(holders)),
    origins.length > 0 && panel("Where it was made", originsView(origins)),
    ...stacks.map((stack) => panel(stack.role, stackView(stack.frames))),
  ].filter(Boolean);
  // Several roots stand side by side, and need the whole width.
  return panels.length > 0 && element(holders.length > 1 ? "div.rows" : "div.columns", panels);
}

/** @param {Finding} finding @param {Run} run */
function fingerprintView(finding, run) {
  const fingerprint = element("code", finding.fingerprint);
  if (standingOf(finding, run) !== "failing") return fingerprint;
  const entry = [
    "[[known]]",
    `fingerprint = ${JSON.stringify(finding.fingerprint)}`,
    'reason = "why it may stay for now"',
    'link = "https://example.com/the-issue-that-tracks-it"',
  ];
  return fold("accept", [fingerprint, element("span.aside", " · list it as known")], () => [
    element("p.aside", prose("Add this to `leakgate.toml`, with your own reason and link.")),
    copyable(`${entry.join("\n")}\n`),
  ]);
}

/** @param {Finding[]} fault @param {Run} run */
function faultView(fault, run) {
  const [first] = fault;
  const explained =
    fault.find((finding) => finding.holders.length > 0) ??
    fault.find((finding) => finding.origins.length > 0) ??
    first;
  const paragraphs = (/** @type {(?string)[]} */ texts) =>
    [...new Set(texts)].map((text) => text && element("p", prose(text)));
  const link = first.known_link && element("p", webLink(first.known_link));
  return element(
    `article.fault.${STANDINGS[standingOf(first, run)].tone}`,
    fault.map((finding) => headline(finding, run, finding === first)),
    programExcerpt(fault, run),
    frameExcerpt(explained),
    explanationView(explained),
    explained.pids && flameView(explained.origins),
    facts([
      ["Known", [...paragraphs([first.known_reason]), link]],
      ["Holder", explained.holders.length === 0 && first.holder && element("code", first.holder)],
      ["Notes", paragraphs(fault.flatMap((finding) => finding.notes))],
      ["Help", paragraphs(fault.map((finding) => finding.help))],
      ["Fingerprint", fingerprintView(first, run)],
    ]),
  );
}

// The report's data, and what follows from it. `docs/formats.md` describes each key.

/**
 * @typedef {{function: ?string, file: ?string, line: ?number, column: ?number, text: ?string,
 *   binary: string, address: number, code: string}} Frame
 * @typedef {{what: string, statement: ?number, frames: Frame[]}} Allocation
 * @typedef {Allocation & {bytes: number, blocks: number, per_pass: boolean}} Origin
 * @typedef {Allocation & {blocks: number, in_cycle: boolean}} Hop
 * @typedef {{root: {kind: string, description: string}, hops: Hop[], guess: ?string}} Holder
 * @typedef {{kind: string, message: string, notes: string[], resource: string,
 *   fingerprint: string, known: boolean, known_reason: ?string, known_link: ?string,
 *   line: ?number, made_line: ?number, due_line: ?number, holder: ?string,
 *   bytes_per_pass: ?number, count_per_pass: ?number, origins: Origin[], holders: Holder[],
 *   pids?: number[], help: ?string, stacks: {role: string, frames: Frame[]}[]}} Finding
 * @typedef {"bytes" | "count"} Unit
 * @typedef {{resource: string, unit: Unit, passes_per_point: number, lows: number[],
 *   highs: number[]}} Series
 * @typedef {{address: number, bytes: number, used: number, pinned: boolean}} Segment
 * @typedef {{pass: number, segments: Segment[],
 *   others: ?{count: number, bytes: number, used: number}}} Pools
 * @typedef {{seconds: number, live: number, free: number, copied: number, untracked: number,
 *   shared: number, device: number}} Moment
 * @typedef {{path: string, planted: ?string, status: string, reason: ?string,
 *   must_give: string[], gave: Finding[], passes: number, unwatched: string[], seconds: number,
 *   levels: {resource: string, bytes: ?number, count: ?number}[], replay: ?string,
 *   program?: ?string, series?: Series[], segments?: Pools[], files?: string[],
 *   timeline?: Moment[], warnings?: string[], caches?: string[]}} Run
 * @typedef {{fingerprint: string, reason: string, line: number}} KnownEntry
 * @typedef {{programs: number, runs?: Run[], unmatched_known?: KnownEntry[], conclusion: string,
 *   exit_code: number, abridged?: boolean}} ReportData
 * @typedef {"bad" | "doubt" | "good" | "proof" | "quiet"} Tone
 * @typedef {{label: string, tone: Tone, group?: string, about?: string}} Status
 */

/**
 * The most urgent first. Runs of a status with a `group` are folded away under that title.
 * @type {Map<string, Status>}
 */
const STATUSES = new Map([
  ["findings", { label: "failed", tone: "bad" }],
  ["mistaken", { label: "mistaken", tone: "doubt" }],
  ["missed", { label: "missed", tone: "doubt" }],
  ["undecided", { label: "undecided", tone: "doubt" }],
  ["known", { label: "known", tone: "quiet", group: "Known",
    about: "`leakgate.toml` lists their findings" }],
  ["caught", { label: "caught", tone: "proof", group: "Caught",
    about: "planted bugs and canaries, which prove that the gate can fail" }],
  ["clean", { label: "clean", tone: "good", group: "Clean", about: "nothing was found" }],
  ["skipped", { label: "skipped", tone: "quiet", group: "Skipped", about: "not run" }],
]);

/** @param {Run} run @returns {Status} */
function statusOf(run) {
  return STATUSES.get(run.status) ?? { label: run.status, tone: "doubt" };
}

/** @param {Finding} finding @param {Run} run @returns {"asked" | "known" | "failing" | "seen"} */
function standingOf(finding, run) {
  if (run.status === "caught" || run.must_give.includes(finding.kind)) return "asked";
  if (finding.known) return "known";
  return run.status === "findings" ? "failing" : "seen";
}

/**
 * The findings of a run by fingerprint, with the failing ones first.
 * @param {Run} run @returns {Finding[][]}
 */
function faultsOf(run) {
  const rank = (/** @type {Finding} */ finding) => +(standingOf(finding, run) !== "failing");
  const ranked = [...run.gave].sort((a, b) => rank(a) - rank(b));
  return groupsOf(ranked, (finding) => finding.fingerprint);
}

/**
 * Groups in the order of their first members.
 * @template T @param {T[]} items @param {(item: T) => unknown} keyOf @returns {T[][]}
 */
function groupsOf(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return [...groups.values()];
}

/** The frame to show where there is room for one. @param {Frame[]} frames */
function placeOf(frames) {
  const firstIn = (/** @type {string} */ code) => frames.find((frame) => frame.code === code);
  return firstIn("user") ?? firstIn("library") ?? frames.at(0);
}

/** @param {number[]} numbers */
function sum(numbers) {
  return numbers.reduce((total, number) => total + number, 0);
}

import { read } from "../data.js";
import { h } from "../dom.js";
import { counted, literally, number, shell } from "../format.js";
import { badge, choice, denied, empty, faint, loaded, meter, older, search, table, when } from "../parts.js";
import { kept, param, url, varied } from "../route.js";
import { may, mayLookUp, mayRunJobs, maySeeJobs } from "../session.js";

/** The counts of a job that still lacks returns are read again often while it is younger than this, in milliseconds. */
const YOUNG = 10 * 60 * 1000;

/** @returns {View} */
export function jobs() {
  const [text, minion, records] = [param("text"), param("minion"), param("records")];
  const searches = text ? ["function", "target", "user"].map((by) => `search_${by}=*${literally(text)}*`) : [""];
  const command = searches
    .map((search) => shell("brine-run", "jobs.list_jobs", search, minion && `search_minion=${literally(minion)}`))
    .join("; ");
  const view = { title: "Jobs", section: "Jobs", command };
  if (!maySeeJobs()) return { ...view, body: h("section.card", null, denied("jobs.list_jobs")) };
  const list = (/** @type {Reads["jobs"]} */ { rows, next }) => {
    const none =
      text || minion || records || next
        ? empty("No job matches", next && "Only the latest were searched; Older goes on.")
        : empty("There are no jobs yet", "A job stays here for keep_jobs_seconds.");
    return [rows.length > 0 ? jobTable(rows, minion) : none, older(next)];
  };
  const filters = [
    search("text", "Search", "A function, a target or a user"),
    choice("records", "Kind", [
      ["", "All jobs"],
      ["true", "Rollouts and orchestrations"],
    ]),
    minion && h("a.button", { href: varied({ minion: null }), title: "Show all minions' jobs" }, `Only ${minion} ✕`),
  ];
  return {
    ...view,
    subtitle: !may("jobs.list_jobs") && "Your own. Your grants do not show those of others.",
    actions: mayRunJobs() && h("a.button.primary", { href: url("run") }, "Run a job"),
    body: h(
      "section.card",
      null,
      h("div.filters", null, filters),
      loaded(read("jobs", { text, minion, records, before: param("before") }, { pause: 2000, list: "jobs" }), list),
    ),
  };
}

/** @param {Progress} progress */
export function stateBadge({ state, failed }) {
  return badge(
    state === "running" ? "info" : state === "paused" ? "warn" : state === "cancelled" ? "idle" : failed ? "bad" : "good",
    state,
  );
}

/** @param {Progress} progress */
export const progressMeter = ({ passed, failed, absent, at_work, waiting }) =>
  meter([
    ["good", passed],
    ["bad", failed],
    ["warn", absent],
    ["info", at_work],
    ["idle", waiting],
  ]);

/** To count reads every return, so a job that has all of its is counted once. @param {JobRow[]} rows */
function countsOf(rows) {
  const known = kept("counts", () => /** @type {Map<string, Counts>} */ (new Map()));
  const open = rows.filter(({ jid, kind }) => (kind === null || kind === "batch") && known.get(jid)?.missing !== 0);
  if (may("jobs.list_jobs") && open.length > 0) {
    const pause = open.some(({ at }) => Date.now() - Date.parse(at) < YOUNG) ? 3000 : 60000;
    for (const [jid, counts] of Object.entries(read("outcomes", { jid: open.map(({ jid }) => jid).join(",") }, { pause }).data ?? {}))
      known.set(jid, counts);
  }
  return known;
}

/** @param {JobRow} job @param {Counts | undefined} counts */
function result({ kind, progress, targets }, counts) {
  if (progress && kind !== "batch") {
    const done = kind === "rollout" ? `${number(progress.passed)} of ${number(targets)}` : counted(progress.passed, "step");
    return h(
      "div.result",
      null,
      progressMeter(progress),
      h(
        "span",
        null,
        stateBadge(progress),
        " ",
        faint(`${done} passed`),
        progress.failed > 0 && h("span.bad", null, ` · ${number(progress.failed)} failed`),
      ),
    );
  }
  if (!counts) return faint(counted(targets, "target"));
  const { succeeded, failed, missing } = counts;
  const words = [
    faint(`${number(succeeded)} of ${number(targets)}`),
    failed > 0 && h("span.bad", null, ` · ${number(failed)} failed`),
    missing > 0 && h("span.warn", null, ` · ${number(missing)} without a return`),
  ];
  return h(
    "div.result",
    null,
    meter([
      ["good", succeeded],
      ["bad", failed],
      ["idle", missing],
    ]),
    h("span", null, words),
  );
}

/** @param {JobRow[]} rows @param {string} [minion] Whose return each link leads to. */
export function jobTable(rows, minion) {
  const counts = countsOf(rows);
  const row = (/** @type {JobRow} */ job) => ({
    key: job.jid,
    cells: [
      h(
        "div.clipped",
        null,
        mayLookUp(job.user)
          ? h("a.name", { href: url("job", { jid: job.jid, find: minion }) }, job.function)
          : h("span.name", null, job.function),
        " ",
        h("code.faint", null, job.arguments),
      ),
      h("code.clipped.short", null, job.kind === "orchestration" || job.kind === "runner" ? "" : job.target),
      result(job, counts.get(job.jid)),
      job.user,
      when(job.at),
    ],
  });
  return table(["Job", "Target", "Result", "User", "Started"], rows.map(row));
}

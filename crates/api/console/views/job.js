import { follow, get, send } from "../data.js";
import { ask, attempt, tell } from "../dialog.js";
import { h, redraw } from "../dom.js";
import { counted, exact, number, sentence, shell } from "../format.js";
import { badge, button, card, diff, empty, facts, faint, loaded, meter, minionLink, search, table, when } from "../parts.js";
import { kept, param, url, varied } from "../route.js";
import { may, session } from "../session.js";
import { progressMeter, stateBadge } from "./jobs.js";

/** How many minions a group names, until the reader asks for all. */
const NAMED = 12;

/** As the server has them. */
const GROUPS = 50;
const MAX_GROUPS = 1000;

/** @returns {View} */
export function job() {
  const jid = param("jid");
  const found = follow({ jid, find: param("find"), groups: param("groups") });
  const { data } = found;
  return {
    title: data?.function ?? "Job",
    subtitle: `Job ${jid}`,
    section: "Jobs",
    command: shell("brine-run", data?.is_done === false ? "jobs.attach" : "jobs.lookup_jid", jid),
    actions: data && controls(data),
    body: loaded(found, (job) => [heading(job), job.progress?.is_held && progress(job.progress), returns(job)]),
  };
}

/** @param {Job} job */
const isOnMasters = (job) => Boolean(job.progress?.steps);

/** @param {Job} job */
function heading(job) {
  const pairs = facts([
    ["Target", !isOnMasters(job) && h("code.clipped", { title: job.target }, job.target)],
    ["Arguments", job.arguments !== "" && h("code", null, job.arguments)],
    ["User", job.user],
    ["Started", [when(job.at), " ", faint(exact(job.at))]],
    ["Metadata", job.metadata !== null && h("code", null, job.metadata)],
  ]);
  return h("section.card", { key: "heading" }, pairs);
}

/** @param {Job} job */
function controls({ jid, user, progress, is_done, open }) {
  const isOpen = progress ? !progress.ended && progress.state !== "cancelled" : !is_done || open.length > 0;
  if (!isOpen || !(may("jobs.cancel") || user === session().data?.user)) return null;
  const order = (/** @type {string} */ action, /** @type {string} */ done) => () => send("job", { jid, action }).then(() => tell(done));
  const cancel = async () => {
    const targets = progress?.steps ? ["Its steps that have not finished"] : await get("unfinished", { jid });
    ask({
      title: "Cancel this job?",
      text: "It starts on no further minion, also not on one that is away. These have not finished it. Where it runs already, it goes on unless you end it.",
      targets,
      command: `${shell("brine-run", "jobs.cancel", jid)}\n${shell("brine-run", "jobs.cancel", jid, "kill=True")}   # and end it`,
      choices: [
        { verb: "Cancel and end it", isGrave: true, run: order("kill", "The job is cancelled, and is being ended.") },
        { verb: "Cancel the job", isGrave: true, run: order("cancel", "The job is cancelled.") },
      ],
    });
  };
  const [verb, done] = progress?.state === "paused" ? ["Resume", "It goes on."] : ["Pause", "It is paused. Those that are at work finish."];
  return [progress?.is_held && button(verb, () => attempt(order(verb.toLowerCase(), done))), button("Cancel…", () => attempt(cancel))];
}

/** @param {[Tone, number, string][]} parts */
const legend = (parts) =>
  h(
    "div.legend",
    null,
    parts.map(
      ([tone, count, word]) => count > 0 && h("span", { key: word }, h(`span.dot.${tone}`), h("b", null, number(count)), ` ${word}`),
    ),
  );

/** @param {NonNullable<Job["progress"]>} record */
function progress(record) {
  const { passed, failed, absent, at_work, waiting, halted, cancelled_by, failures, working, steps } = record;
  const name = (/** @type {string} */ text) => (steps ? h("span.name", null, text) : minionLink(text));
  const summary = h(
    "div.padded",
    null,
    progressMeter(record),
    legend([
      ["good", passed, "passed"],
      ["bad", failed, "failed"],
      ["warn", absent, "absent"],
      ["info", at_work, "at work"],
      ["idle", waiting, "not started"],
    ]),
    halted && record.state === "halted" && h("p.notice.bad", null, `It has halted, as ${halted}.`),
    cancelled_by && h("p.faint", null, `${cancelled_by} has cancelled it.`),
    working.length > 0 &&
      h(
        "div.names",
        null,
        faint("At work:"),
        working.slice(0, 2 * NAMED).map(([one = "", stage]) => h("span", { key: one }, name(one), stage && faint(` (${stage})`))),
        at_work > 2 * NAMED && faint("…"),
      ),
    Boolean(steps?.length) &&
      h(
        "div.names",
        null,
        faint("The jobs of its steps:"),
        steps?.map((jid) => h("a", { href: url("job", { jid }) }, jid)),
      ),
  );
  const rows = failures.map(([one = "", cause = ""]) => ({ key: one, cells: [name(one), sentence(cause)] }));
  return card(
    "Progress",
    stateBadge(record),
    summary,
    rows.length > 0 && h("div.scrolls", { tabindex: 0 }, table(["Failed", "Cause"], rows)),
  );
}

/** @param {Job} job */
function returns(job) {
  const { counts, groups, group_count, open, targets, is_done } = job;
  const awaited = targets - counts.succeeded - counts.failed - counts.missing;
  const summary = h(
    "div.padded",
    null,
    meter([
      ["good", counts.succeeded],
      ["bad", counts.failed],
      ["warn", counts.missing],
      ["idle", awaited],
    ]),
    legend([
      ["good", counts.succeeded, "succeeded"],
      ["bad", counts.failed, "failed"],
      ["warn", counts.missing, "without a return"],
      ["idle", awaited, "awaited"],
    ]),
  );
  const shown = Number(param("groups")) || GROUPS;
  const more =
    group_count > groups.length &&
    h(
      "footer",
      null,
      faint(`${number(groups.length)} of ${number(group_count)} different returns`),
      shown < MAX_GROUPS && h("a.button", { href: varied({ groups: shown * 4 }) }, "Show more"),
    );
  const unfinished = open.map(({ cause, count, minions }) =>
    h(
      "li.group",
      { key: cause },
      h("header", null, badge(cause === "running" ? "info" : "warn", cause), h("strong", null, counted(count, "minion"))),
      names(cause, minions, count),
    ),
  );
  const none =
    param("find") && targets === 0
      ? empty("No target has that name")
      : empty(is_done ? "There are no returns" : "Waiting for the first return…");
  const tools = h(
    "div.tools",
    null,
    !is_done && h("span.live", null, "live"),
    !isOnMasters(job) && search("find", "Find a minion", "Find a minion"),
  );
  const all = [...groups.map((one) => group(one, isOnMasters(job))), ...unfinished];
  return card("Returns", tools, !isOnMasters(job) && summary, all.length > 0 ? h("ul.groups", null, all) : none, more);
}

/** @param {string | number} id @param {string[]} minions @param {number} count */
function names(id, minions, count) {
  const unfolded = kept(`unfolded ${param("jid")}`, () => new Set());
  const shown = unfolded.has(id) ? minions : minions.slice(0, NAMED);
  const unfold = () => {
    unfolded.add(id);
    redraw();
  };
  const rest = `and ${number(count - shown.length)} more`;
  return h(
    "div.names",
    null,
    shown.map(minionLink),
    count > shown.length && (minions.length > shown.length ? button(rest, unfold, "quiet") : faint(rest)),
  );
}

/** @param {Group} group @param {boolean} isOfMasters */
function group({ id, retcode, cause, count, minions, content }, isOfMasters) {
  const tone = retcode === 0 ? "good" : retcode === null ? "warn" : "bad";
  const run = content?.run;
  return h(
    `li.group.is-${tone}`,
    { key: id },
    h(
      "header",
      null,
      badge(tone, cause ?? (retcode === 0 ? "succeeded" : `failed with ${retcode}`)),
      !isOfMasters && (count === 1 ? minions.map(minionLink) : h("strong", null, counted(count, "minion"))),
      run &&
        faint(`${counted(run.total, isOfMasters ? "step" : "state")}, ${number(run.failed)} failed, ${number(run.changed)} with changes`),
    ),
    count > 1 && names(id, minions, count),
    !content
      ? h("p.faint", null, "There are too many different returns to hold this one. Find the minion by its name.")
      : run
        ? run.states.map(state)
        : h("pre", { tabindex: 0 }, content.text || faint("(empty)")),
    Boolean(content?.left_out) &&
      h("p.faint", null, `${counted(content?.left_out ?? 0, "more state")} with changes. The command below shows them.`),
  );
}

/** @param {StateResult} result */
function state({ id, function: name, name: subject, result, comment, diff: patch, changes, jid }) {
  const word =
    result === false
      ? badge("bad", "failed")
      : result === null
        ? badge("warn", "would change")
        : patch || changes
          ? badge("info", "changed")
          : badge("good", "passed");
  return h(
    "details.state",
    { key: `${name} ${id} ${subject}`, open: result === false || patch !== "" || jid !== null },
    h("summary", null, word, " ", h("span.name", null, id), " ", faint(name, subject !== id && ` ${subject}`)),
    comment && h("p.comment", null, comment),
    patch && diff(patch),
    changes && h("pre", { tabindex: 0 }, changes),
    jid && h("a", { href: url("job", { jid }) }, `Job ${jid}`),
  );
}

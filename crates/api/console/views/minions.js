import { read } from "../data.js";
import { h } from "../dom.js";
import { counted, number, plain, shell, toGlob } from "../format.js";
import { badge, clusterChoice, denied, empty, faint, loaded, minionLink, pages, search, table, tabs, when } from "../parts.js";
import { param, url, varied } from "../route.js";
import { may, mayRunJobs, maySeeMinions } from "../session.js";

/** Each state, with its label, its grant, and the runner that lists it. */
const STATES = [
  ["up", "Up", "manage.alived", "manage.alived"],
  ["down", "Down", "manage.alived", "manage.last_seen"],
  ["unknown", "Out of sight", "manage.alived", "manage.last_seen"],
  ["failed", "Failed states", "state.drift", "state.drift"],
  ["behind", "Behind", "state.drift", "state.drift"],
  ["never_applied", "Never applied", "state.drift", "state.drift"],
];

/** @returns {View} */
export function minions() {
  const [glob, branch, state] = [toGlob(param("target")), param("branch"), param("state")];
  const place = branch === "/" ? "not G@branch:*" : branch && `${branch}*`;
  const target = place ? (glob === "*" ? place : `( ${glob} ) and ${place}`) : glob;
  const runner = STATES.find(([name]) => name === state)?.[3];
  const matching = shell("brine", "--preview-target", "-C", target);
  // The runners for presence take no target.
  const command =
    runner === "state.drift"
      ? shell("brine-run", runner, target, "compound")
      : [runner && `brine-run ${runner}`, (!runner || target !== "*") && matching].filter(Boolean).join("; ");
  const view = { title: "Minions", section: "Minions", command };
  if (!maySeeMinions()) return { ...view, body: h("section.card", null, denied("manage.alived")) };
  const found = read("minions", { target: glob, branch, state, skip: param("skip") }, { list: "minions" });
  const body = h(
    "section.card",
    null,
    h("div.filters", null, search("target", "Target", "A name, or a target such as web* and G@os:Debian"), clusterChoice(true)),
    loaded(found, (page) => [states(page), page.rows.length > 0 ? minionTable(page.rows) : nobody(page), pages(page.total)]),
  );
  // A target cannot say who is down, so the form would mean more minions than the list shows.
  return { ...view, body, actions: mayRunJobs() && !state && h("a.button", { href: url("run", { target }) }, "Run a job on these") };
}

/** @param {Minions} page */
function states({ matched, counts }) {
  const chip = (/** @type {string} */ state, /** @type {string} */ label, /** @type {number} */ count) => ({
    href: varied({ state }),
    text: [label, h("b", null, number(count))],
    isCurrent: param("state") === state,
  });
  const offered = STATES.filter(
    ([state = "", , grant = ""]) => may(grant) && (counts[state] || ["up", "down", param("state")].includes(state)),
  );
  return tabs(
    "State",
    [chip("", "All", matched), ...offered.map(([state = "", label = ""]) => chip(state, label, counts[state] ?? 0))],
    "chips",
  );
}

/** @param {Minions} page */
function nobody({ matched }) {
  if (matched > 0 || param("target") || param("branch")) return empty("No minion matches", "Change the target or the filters.");
  return empty(
    "There are no minions yet",
    "Start brine-minion on a host, and accept its ",
    may("key.list") ? h("a", { href: url("keys") }, "key") : "key",
    ".",
  );
}

/** @param {Minion} minion */
export function presence({ presence, last_seen }) {
  if (presence === "down") return [badge("bad", "down"), " ", faint(last_seen ? ["seen ", when(last_seen)] : "never seen")];
  return presence === "unknown" ? badge("idle", "out of sight") : presence && badge("good", "up");
}

/** @param {LastRun | null} run */
export function runResult(run) {
  if (!run) return faint("none");
  if (run.states === null) return badge("bad", "did not compile");
  return run.failed
    ? badge("bad", `${number(run.failed)} failed`)
    : badge("good", run.changed ? counted(run.changed, "change") : "no change");
}

/** @param {LastRun | null} run */
export const runRevision = (run) => run && [h("code", null, run.revision), !run.current && [" ", badge("warn", "behind")]];

/** @param {Minion[]} rows */
export function minionTable(rows) {
  const address = (/** @type {unknown} */ all) => (Array.isArray(all) ? all.map(plain).find((one) => !one.startsWith("127.")) : "");
  /** @type {[string, string, (minion: Minion) => Child][]} */
  const all = [
    ["State", "manage.alived", presence],
    ["System", "cache.grains", ({ grains }) => [grains?.os, grains?.osrelease].filter(Boolean).map(plain).join(" ")],
    ["Address", "cache.grains", ({ grains }) => address(grains?.ipv4)],
    ["Last state run", "state.drift", ({ last_run: run }) => [runResult(run), run && [" ", faint(when(run.at))]]],
    ["Revision", "state.drift", ({ last_run: run }) => runRevision(run)],
  ];
  const columns = all.filter(([, grant]) => may(grant));
  return table(
    ["Minion", ...columns.map(([heading]) => heading)],
    rows.map((row) => ({ key: row.path, cells: [minionLink(row.path), ...columns.map(([, , cell]) => cell(row))] })),
  );
}

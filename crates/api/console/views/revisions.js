import { get, read, send } from "../data.js";
import { ask, attempt, tell } from "../dialog.js";
import { h } from "../dom.js";
import { counted, number, shell } from "../format.js";
import { badge, button, card, denied, diff, empty, faint, loaded, meter, pages, table, tabs, when } from "../parts.js";
import { currentView, param, url, varied } from "../route.js";
import { may } from "../session.js";
import { minionTable } from "./minions.js";

function revisionTabs() {
  const all = [
    ["revisions", "Revisions", "fileserver.revisions"],
    ["revisions/drift", "Drift", "state.drift"],
  ];
  const isDrift = currentView() === "revisions/drift";
  return tabs(
    "Revisions",
    all
      .filter(([, , grant = ""]) => may(grant))
      .map(([view = "", text]) => ({ href: url(view), text, isCurrent: (text === "Drift") === isDrift })),
  );
}

/** @returns {View} */
export function revisions() {
  const body = may("fileserver.revisions") ? loaded(read("revisions"), list) : denied("fileserver.revisions");
  return {
    title: "Revisions",
    section: "Revisions",
    command: "brine-run fileserver.revisions",
    body: [revisionTabs(), h("section.card", null, body)],
  };
}

/** @param {Revision[]} all The oldest first. */
function list(all) {
  if (all.length === 0)
    return empty("There is no revision yet", "Put states into file_roots on a master, and run brine-run fileserver.update.");
  const own = all.filter(({ inherited }) => !inherited);
  const current = own.find((one) => one.current)?.revision;
  const applied = (may("state.drift") && read("minions", { rows: 0 }).data?.revisions) || [];
  const row = (/** @type {Revision} */ one) => {
    const { revision, inherited, published, activated, commits } = one;
    const before = own[own.indexOf(one) - 1]?.revision;
    const count = applied.filter((layers) => layers.revision.includes(revision)).reduce((sum, { minions }) => sum + minions, 0);
    const standing = inherited
      ? badge("info", "from above")
      : one.current
        ? badge("good", "current")
        : !activated && badge("idle", "staged");
    const actions = [
      before && h("a.button.small", { href: url("revisions/diff", { from: before, to: revision }) }, "Changes"),
      may("fileserver.update") &&
        !one.current &&
        button(activated ? "Roll back to this" : "Make current", () => attempt(() => rollBack(current, revision)), "small"),
    ];
    return {
      key: revision,
      cells: [
        [h("code", null, revision), " ", standing],
        published && [when(published.at), " ", faint(`by ${published.by}`)],
        commits?.join(", "),
        count > 0 && counted(count, "minion"),
        h("div.buttons", null, actions),
      ],
    };
  };
  return table(["Revision", "Published", "Commits", "Last applied by", ""], all.toReversed().map(row));
}

/** @param {string | undefined} from @param {string} to */
async function rollBack(from, to) {
  const changes = from ? await get("diff", { from, to }) : undefined;
  const named = (/** @type {string} */ kind, /** @type {Record<string, string>} */ files = {}) =>
    Object.keys(files).map((path) => `${kind} ${path}`);
  const targets = [
    ...named("file  ", changes?.files),
    ...named("pillar", changes?.pillar),
    ...(changes?.options_changed ? ["the options of the file server or of pillar"] : []),
  ];
  ask({
    title: `Make ${to} the current revision?`,
    text: "From then on every state run in every tier reads it. Nothing is applied by this. These change:",
    targets: targets.length > 0 ? targets : [to],
    command: shell("brine-run", "fileserver.rollback", to),
    choices: [
      { verb: "Make it current", isGrave: true, run: () => send("rollback", { revision: to }).then(() => tell(`${to} is current.`)) },
    ],
  });
}

/** @returns {View} */
export function difference() {
  const [from, to] = [param("from"), param("to")];
  const show = (/** @type {Reads["diff"]} */ { files, pillar, options_changed }) => {
    const parts = [
      options_changed && h("p.notice.warn", null, "The options of the file server or of pillar differ."),
      ...Object.entries(files).map(([path, text]) =>
        card(path, !text.includes("\n") && badge("info", text), text.includes("\n") && diff(text)),
      ),
      Object.keys(pillar).length > 0 &&
        card(
          "Pillar",
          faint("Its values are not shown"),
          table(
            ["File", "Change"],
            Object.entries(pillar).map(([path, change]) => ({ key: path, cells: [h("code", null, path), change] })),
          ),
        ),
    ].filter(Boolean);
    return parts.length > 0 ? parts : h("section.card", null, empty("Nothing differs"));
  };
  return {
    title: "Changes",
    subtitle: `From ${from || "the one before"} to ${to || "the current revision"}`,
    section: "Revisions",
    command: shell("brine-run", "fileserver.diff", from && `from=${from}`, to && `to=${to}`),
    body: [
      revisionTabs(),
      may("fileserver.revisions")
        ? loaded(read("diff", { from, to }, { pause: Infinity }), show)
        : h("section.card", null, denied("fileserver.revisions")),
    ],
  };
}

/** @returns {View} */
export function drift() {
  const state = param("state") || "behind";
  const show = (/** @type {Minions} */ { matched, counts, revisions: applied, rows, total }) => {
    const share = (/** @type {Tone} */ tone, /** @type {number} */ count) =>
      meter([
        [tone, count],
        ["idle", matched - count],
      ]);
    const lines = applied.map(({ revision, minions, current }) => ({
      key: revision,
      cells: [
        [h("code", null, revision), " ", badge(current ? "good" : "warn", current ? "current" : "behind")],
        number(minions),
        share(current ? "good" : "warn", minions),
      ],
    }));
    const chips = [
      ["behind", "Behind"],
      ["failed", "Failed"],
      ["never_applied", "Never applied"],
    ].map(([one = "", label]) => ({
      href: varied({ state: one }),
      text: [label, h("b", null, number(counts[one] ?? 0))],
      isCurrent: one === state,
    }));
    return [
      card(
        "Last applied",
        faint(counted(matched, "minion")),
        lines.length > 0 ? table(["Revision", "Minions", "Share"], lines) : empty("No minion has applied states yet"),
      ),
      card("Minions", null, tabs("State", chips, "chips"), rows.length > 0 ? minionTable(rows) : empty("There are none"), pages(total)),
    ];
  };
  const body = may("state.drift")
    ? loaded(read("minions", { state, skip: param("skip") }, { list: "drift" }), show)
    : h("section.card", null, denied("state.drift"));
  return { title: "Drift", section: "Revisions", command: "brine-run state.drift", body: [revisionTabs(), body] };
}

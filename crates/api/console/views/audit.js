import { read } from "../data.js";
import { h, submitted } from "../dom.js";
import { bare, exact, number, shell, span } from "../format.js";
import { badge, denied, empty, faint, field, loaded, older, table } from "../parts.js";
import { go, param, url } from "../route.js";
import { may } from "../session.js";
import { inWords } from "./ledger.js";

const FIELDS = [
  ["minion", "Minion", "web*"],
  ["user", "User", "ann*"],
  ["action", "Action", "cmd.*"],
  ["since", "Since", "2h ago"],
];
const KINDS = ["job", "cancel", "key", "certificate", "revision", "cluster", "login", "refusal"];

/** @returns {View} */
export function audit() {
  /** @type {Record<string, string>} */
  const query = { ...Object.fromEntries([...FIELDS, ["kind"]].map(([name = ""]) => [name, param(name)])), until: param("before") };
  const command = shell("brine-run", "audit.search", ...Object.entries(query).map(([name, value]) => value && `${name}=${value}`));
  const view = { title: "Audit log", section: "Audit", command };
  if (!may("audit.search")) return { ...view, body: h("section.card", null, denied("audit.search")) };
  // A search first puts all that is new on record, so it is made only when the reader asks.
  const found = read("audit", { ...query, skip: param("skip") }, { pause: Infinity, list: "audit" });
  const onsubmit = (/** @type {Event} */ event) => {
    const href = url("audit", submitted(event));
    if (href === location.pathname + location.search) found.refresh();
    else go(href);
  };
  const kinds = h(
    "select",
    { name: "kind" },
    ["", ...KINDS].map((value) => h("option", { value, selected: value === param("kind") }, value || "all")),
  );
  const form = h(
    "form.row",
    { key: location.search, onsubmit },
    FIELDS.map(([name = "", label = "", placeholder]) => field(label, { name, placeholder, type: "search", defaultValue: param(name) })),
    h("label.field", null, h("span", null, "Kind"), kinds),
    h("button.primary", { type: "submit" }, "Search"),
  );
  const list = (/** @type {Reads["audit"]} */ { rows, next, is_whole }) => [
    !is_whole &&
      h(
        "p.notice.warn",
        null,
        "This leaves something out: a branch does not answer, or a part of the log cannot be read. The command below says which.",
      ),
    rows.length > 0 ? table(["Time", "User", "What", "Minions", "Outcome"], rows.map(row)) : empty("Nothing on record matches"),
    older(next?.before, next?.skip),
  ];
  return {
    ...view,
    subtitle: found.at > 0 && `As of ${span(Date.now() - found.at)} ago`,
    body: h("section.card", null, form, loaded(found, list)),
  };
}

/** @param {Named | null} named */
const some = (named) =>
  named && [named.names.join(", "), named.count > named.names.length && faint(` and ${number(named.count - named.names.length)} more`)];

/** @param {AuditEntry} entry */
function row({ id, time, kind, user, via, action, jid, branch, cause, revision, certname, of, arguments: words, minions, outcomes }) {
  const what = jid && !branch ? h("a.name", { href: url("job", { jid }) }, action) : h("strong", null, jid ? action : inWords(action));
  const detail = words || cause || certname || of || (kind === "revision" && revision);
  const outcome = Object.entries(outcomes).map(([word, { count, names }]) => [
    h(
      "span",
      { title: names.join(", ") },
      badge(word === "succeeded" ? "good" : word.startsWith("failed") ? "bad" : "warn", `${number(count)} ${word}`),
    ),
    " ",
  ]);
  return {
    key: `${branch} ${id}`,
    cells: [
      h("time", { datetime: time }, exact(time)),
      [user, via !== "master" && via !== "api" && faint(` (${via})`), branch && faint(` in ${bare(branch)}`)],
      [kind === "cancel" && "Cancelled ", what, detail && [" ", h("code.faint", null, detail)]],
      some(minions),
      kind === "refusal" ? badge("bad", "refused") : outcome,
    ],
  };
}

import { get, read, send } from "../data.js";
import { ask, attempt, tell } from "../dialog.js";
import { h, redraw } from "../dom.js";
import { bare, counted, literally, number, sentence, shell, toGlob } from "../format.js";
import { button, clusterChoice, denied, empty, faint, loaded, minionLink, pages, search, table, tabs } from "../parts.js";
import { currentView, kept, param, url, varied } from "../route.js";
import { clusters, may } from "../session.js";

/** Each state, with the word that `brine-key -l` has for it, and what to say if no key has it. */
const STATES = {
  Pending: ["unaccepted", "No key waits", "A host's key shows here as soon as its minion has reached a master."],
  Accepted: ["accepted", "No key is accepted", ""],
  Rejected: ["rejected", "No key is rejected", ""],
  Denied: ["denied", "No key is denied", "A key is denied if another already holds its id."],
};

/** @typedef {{grant: string, flag: string, states: string[], means: string}} Action */

/** @type {Record<string, Action>} */
const ACTIONS = {
  Accept: {
    grant: "key.accept",
    flag: "--accept",
    states: ["Pending", "Rejected", "Denied"],
    means: "Whoever holds these keys gets every job that matches their ids.",
  },
  Reject: {
    grant: "key.reject",
    flag: "--reject",
    states: ["Pending", "Accepted", "Denied"],
    means: "These hosts get no jobs, and are turned away until their keys are accepted or deleted.",
  },
  Delete: {
    grant: "key.delete",
    flag: "--delete",
    states: Object.keys(STATES),
    means: "These hosts get no further job. One that still runs offers its key again.",
  },
};

export function keyTabs() {
  const all = [
    ["keys", "Keys", "key.list"],
    ["keys/tokens", "Join tokens", "key.new_token"],
    ["keys/certificates", "Certificates", "ca.list"],
    ["keys/ledger", "Ledger", "key.list"],
  ];
  return tabs(
    "Keys",
    all.filter(([, , grant = ""]) => may(grant)).map(([view = "", text]) => ({ href: url(view), text, isCurrent: view === currentView() })),
  );
}

/** @param {string} branch */
export const branchFlag = (branch) => (bare(branch) ? ["--branch", bare(branch)] : []);

/** @param {Key} key */
const identity = ({ branch, id, fingerprint }) => `${branch}${id} ${fingerprint}`;

/** @returns {View} */
export function keys() {
  const state = /** @type {keyof typeof STATES} */ (Object.hasOwn(STATES, param("state")) ? param("state") : "Pending");
  const [word, none = "", advice] = STATES[state];
  const [branch, glob] = [param("branch"), toGlob(param("glob"))];
  const listing = (/** @type {string} */ path) =>
    shell("brine-key", ...branchFlag(path), ...(glob === "*" ? ["-l", word] : [`--finger=${glob}`]));
  const view = { title: "Keys", section: "Keys", command: listing(branch) };
  if (!may("key.list")) return { ...view, body: [keyTabs(), h("section.card", null, denied("key.list"))] };
  // Of all clusters, only those with pending keys are asked. The other states are shown for one cluster at a time.
  const waiting = clusters()
    .filter(({ path, status }) => path && status?.pending_keys)
    .map(({ path }) => path);
  const branches = branch ? branch.replace(/^\/$/, "").replace(/([^/])$/, "$1/") : state === "Pending" ? ["", ...waiting].join(",") : "";
  const query = { branches, state, glob };
  view.command = branches.split(",").map(listing).join("; ");
  const unseen = clusters()
    .filter(({ status }) => !status)
    .map(({ path }) => bare(path));
  const gap = may("cluster.status")
    ? unseen.length > 0 && `This leaves out the branches that do not answer: ${unseen.join(", ")}.`
    : "These are this cluster's. For those of a branch, type its path.";
  const chosen = kept(`chosen ${state} ${branch} ${glob}`, () => /** @type {Map<string, Key>} */ (new Map()));
  const chips = Object.keys(STATES).map((one) => ({
    href: varied({ state: one, branch: branch === "/" ? "" : branch }),
    text: one,
    isCurrent: one === state,
  }));
  const list = (/** @type {Reads["keys"]} */ { rows, total, troubles }) => [
    troubles.map((cause) => h("p.notice.warn", null, sentence(cause))),
    state === "Pending" && !branch && gap && h(`p.notice.${unseen.length > 0 ? "warn" : "idle"}`, null, gap),
    rows.length === 0
      ? empty(glob === "*" ? none : "No key matches", advice)
      : [selection(chosen, state, total, query), keyTable(rows, chosen)],
    pages(total),
  ];
  const filters = h("div.filters", null, search("glob", "Id", "A name, or a glob such as web*"), clusterChoice(state === "Pending"));
  const found = read("keys", { ...query, skip: param("skip") }, { pause: 2000, list: `keys ${state}` });
  return { ...view, body: [keyTabs(), h("section.card", null, filters, tabs("State", chips, "chips"), loaded(found, list))] };
}

/** @param {Key[]} rows @param {Map<string, Key>} chosen */
function keyTable(rows, chosen) {
  /** @param {Key[]} some @param {string} label */
  const tick = (some, label) => {
    const checked = some.every((key) => chosen.has(identity(key)));
    const onchange = () => {
      for (const key of some) checked ? chosen.delete(identity(key)) : chosen.set(identity(key), key);
      redraw();
    };
    return h("input", { type: "checkbox", "aria-label": label, checked, onchange });
  };
  const mayChange = may("key.accept", "key.reject", "key.delete");
  const row = (/** @type {Key} */ key) => {
    const path = key.branch + key.id;
    const name = [
      key.state === "Accepted" ? minionLink(path) : h("span.name", null, path),
      key.id.endsWith("/") && [" ", faint("a branch")],
    ];
    return {
      key: identity(key),
      cells: [
        h("label.tick", null, mayChange && tick([key], `Choose ${path}`), name),
        h("code.fingerprint", null, key.fingerprint),
        h("div.buttons", null, actions([key], chosen, "small")),
      ],
    };
  };
  return table([h("label.tick", null, mayChange && tick(rows, "Choose all on this page"), "Id"), "Fingerprint", ""], rows.map(row));
}

/** @param {Map<string, Key>} chosen @param {string} state @param {number} total @param {Params} query */
function selection(chosen, state, total, query) {
  const chooseAll = async () => {
    for (const key of (await get("keys", { ...query, all: true })).rows) chosen.set(identity(key), key);
    redraw();
  };
  const clear = () => {
    chosen.clear();
    redraw();
  };
  return (
    chosen.size > 0 &&
    h(
      "div.selection",
      { key: "selection" },
      h("strong", null, `${counted(chosen.size, `${state.toLowerCase()} key`)} chosen`),
      chosen.size < total && button(`Choose all ${number(total)}`, () => attempt(chooseAll), "quiet"),
      button("Choose none", clear, "quiet"),
      h("div.buttons", null, actions([...chosen.values()], chosen)),
    )
  );
}

/** @param {Key[]} some They have one state. @param {Map<string, Key>} chosen */
function actions(some, chosen, size = "") {
  const offered = Object.entries(ACTIONS).filter(([, { grant, states }]) => may(grant) && states.includes(some[0]?.state ?? ""));
  return offered.map(([verb, action]) =>
    button(verb, () => confirm(verb, action, some, chosen), `${size}.${verb === "Accept" && !size ? "primary" : ""}`),
  );
}

/** @param {string} verb @param {Action} action @param {Key[]} some @param {Map<string, Key>} chosen */
function confirm(verb, { flag, means }, some, chosen) {
  const state = some[0]?.state;
  const hasBranch = some.some(({ id }) => id.endsWith("/"));
  const more = [
    verb === "Accept" && hasBranch && "A branch can claim any id, and is then sent the jobs for it.",
    verb === "Accept" && state === "Denied" && "The keys that hold these ids now are deleted.",
    verb !== "Accept" && state === "Accepted" && "The cluster's AES key is rotated.",
    verb !== "Accept" && state === "Accepted" && hasBranch && "All minions of a branch go with it.",
  ];
  const scope = verb === "Delete" ? state === "Denied" && "--only-denied" : state !== "Pending" && `--include-${state?.toLowerCase()}`;
  const command = (/** @type {[string, Key[]]} */ [branch, all]) => {
    const ids = all.map(({ id }) => literally(bare(id)));
    return shell(
      "brine-key",
      ...branchFlag(branch),
      all.every(({ id }) => id.endsWith("/")) && "--as-syndic",
      scope,
      `${flag}=${ids.join(",")}`,
    );
  };
  const run = async () => {
    const { changed, refused } = await send("keys", { action: verb, keys: some });
    for (const key of some) chosen.delete(identity(key));
    const done = `${counted(changed, "key")} ${verb.toLowerCase().replace(/e?$/, "ed")}.`;
    tell(
      refused.length > 0 ? `${done} ${number(refused.length)} stayed as they were, such as ${refused[0]}.` : done,
      refused.length > 0 ? "bad" : "good",
    );
  };
  ask({
    title: `${verb} ${counted(some.length, "key")}?`,
    text: [means, ...more].filter(Boolean).join(" "),
    targets: some.map(({ branch, id, fingerprint }) => `${branch}${id}\n  ${fingerprint}`),
    command: [...Map.groupBy(some, ({ branch }) => branch)].map(command).join("\n"),
    choices: [{ verb, isGrave: verb !== "Accept", run }],
  });
}

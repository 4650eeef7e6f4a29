import { read } from "../data.js";
import { h } from "../dom.js";
import { bare, counted, number, sentence } from "../format.js";
import { badge, card, copyable, denied, faint, loaded, meter } from "../parts.js";
import { url } from "../route.js";
import { may, mayLookUp, maySeeJobs } from "../session.js";
import { jobTable } from "./jobs.js";

/** For how long a rollout that has failed needs attention, in milliseconds. */
const FAILURE_MATTERS = 12 * 3600 * 1000;

/** @typedef {Omit<Matter, "view"> & {href: string | false}} Item */

/** @returns {View} */
export function overview() {
  const view = { title: "Overview", section: "Overview", command: "brine-cluster status; brine-cluster tree" };
  if (!may("cluster.status")) return { ...view, body: h("section.card", null, denied("cluster.status")) };
  const records = (maySeeJobs() && read("jobs", { records: true, rows: 20 }).data?.rows) || [];
  const failed = (may("state.drift") && read("minions", { state: "failed", rows: 0 }).data?.total) || 0;
  const body = loaded(read("overview", {}, { pause: 1500 }), ({ attention, clusters }) => [
    figures(clusters),
    h(
      "div.wall",
      null,
      matters([...attention.map(withLink), ...ofWork(records, failed)]),
      card("Hierarchy", null, h("div.picture", { tabindex: 0 }, h("ul.tree", null, clusters[0] && limb(clusters[0], clusters)))),
    ),
    records.length > 0 &&
      card("Rollouts and orchestrations", h("a", { href: url("jobs", { records: true }) }, "All"), jobTable(records.slice(0, 5))),
  ]);
  return { ...view, body };
}

/** @param {Cluster[]} clusters */
function figures(clusters) {
  const sum = (/** @type {(cluster: Cluster) => number} */ count) => clusters.reduce((total, cluster) => total + count(cluster), 0);
  /** @param {string} label @param {number} good @param {number} all @param {Tone} lack */
  const figure = (label, good, all, lack) =>
    h(
      `div.figure.${good < all ? lack : ""}`,
      { key: label },
      faint(label),
      h("strong", null, number(good), h("small", null, ` of ${number(all)}`)),
    );
  const seen = sum(({ status }) => Number(status !== null));
  return h(
    "div.figures",
    null,
    figure(
      "Minions up",
      sum(({ up }) => up ?? 0),
      sum(({ total }) => total),
      "warn",
    ),
    figure(
      "Masters answering",
      sum(({ status }) => status?.masters.filter((master) => master.minions !== null).length ?? 0),
      sum(({ status }) => status?.masters.length ?? 0),
      "bad",
    ),
    figure(
      seen < clusters.length ? "Clusters seen with a quorum" : "Clusters with a quorum",
      sum(({ status }) => Number(Boolean(status?.leader))),
      clusters.length,
      "bad",
    ),
    clusters.length > 1 &&
      figure(
        "Branches linked",
        sum(({ path, link }) => Number(path !== "" && link === "up")),
        clusters.length - 1,
        "bad",
      ),
  );
}

/** @param {Matter} matter @returns {Item} */
function withLink({ view, ...matter }) {
  const [kind, path] = view ?? [];
  const branch = path || "/";
  const href =
    kind === "down"
      ? may("manage.alived") && url("minions", { state: "down", branch })
      : kind === "pending" && may("key.list") && url("keys", { branch });
  return { ...matter, href };
}

/** @param {JobRow[]} records @param {number} failed @returns {Item[]} */
function ofWork(records, failed) {
  /** @type {Item[]} */
  const items = [];
  for (const { jid, at, user, kind, function: called, arguments: words, progress } of records) {
    const name = kind === "orchestration" ? words || called : called;
    const [href, command] = [mayLookUp(user) && url("job", { jid }), null];
    if (progress?.state === "paused") {
      items.push({ weight: "info", what: `The ${kind} of ${name} is paused.`, next: "Resume or cancel it.", command, href });
    } else if (progress?.failed && Date.now() - Date.parse(at) < FAILURE_MATTERS) {
      const what = `The ${kind} of ${name} ${progress.state === "halted" ? "has halted after" : "has"} ${counted(progress.failed, "failure")}.`;
      items.push({ weight: "warn", what, next: "See where it failed, and why.", command, href });
    }
  }
  const what = `The last state run has failed on ${counted(failed, "minion")}.`;
  return failed
    ? [
        ...items,
        { weight: "warn", what, next: "Each minion's page leads to its jobs.", command: null, href: url("minions", { state: "failed" }) },
      ]
    : items;
}

/** Writes the counts in a sentence as all others on the page. @param {string} text */
const grouped = (text) => text.replace(/\b\d+(?= (minions|keys)\b)/g, (digits) => number(Number(digits)));

/** @param {Item[]} items */
function matters(items) {
  if (items.length === 0) return h("p.notice.good.calm", null, "Nothing needs attention.");
  const words = { bad: "Urgent", warn: "Warning", info: "To do", good: "", idle: "" };
  const order = Object.keys(words);
  const item = (/** @type {Item} */ { weight, what, next, command, href }) =>
    h(
      "li",
      { key: what },
      badge(weight, words[weight]),
      h("div.words", null, h("strong", null, grouped(what)), h("p.faint", null, next)),
      command && copyable(command),
      href && h("a.button", { href }, "Show"),
    );
  return card(
    "Needs attention",
    null,
    h("ul.matters", null, items.sort((a, b) => order.indexOf(a.weight) - order.indexOf(b.weight)).map(item)),
  );
}

/** A cluster, with all below it. @param {Cluster} cluster @param {Cluster[]} all @returns {Element} */
function limb(cluster, all) {
  const below = all.filter(({ path }) => path !== "" && path.replace(/[^/]*\/$/, "") === cluster.path);
  const words = { up: counted(cluster.links.length, "link"), down: "cut off", refused: "refused", unknown: "unknown" };
  const ends = cluster.links.map(({ from, to }) => `${from} → ${to}`).join("\n");
  return h(
    `li.link-${cluster.link}`,
    { key: `/${cluster.path}` },
    cluster.path && h("span.wire", { title: ends }, words[cluster.link]),
    box(cluster),
    below.length > 0 &&
      h(
        "ul",
        null,
        below.map((branch) => limb(branch, all)),
      ),
  );
}

/** @param {Cluster} cluster */
function box({ path, name, link, up, total, status, silence }) {
  const answering = status?.masters.filter((master) => master.minions !== null).length;
  const standing = status
    ? badge(
        status.leader ? (answering === status.masters.length ? "good" : "warn") : "bad",
        status.leader ? `quorum ${answering}/${status.masters.length}` : "no quorum",
      )
    : badge(link === "down" || link === "refused" ? "bad" : "idle", link === "up" ? "linked" : "out of sight");
  const down = total - (up ?? total);
  const headcount =
    up === null
      ? `${counted(total, "minion")}, state unknown`
      : [`${number(up)} of ${counted(total, "minion")} up`, down > 0 && h("span.warn", null, ` · ${number(down)} down`)];
  return h(
    "article.cluster",
    null,
    h("header", null, h("h3.name", null, path ? bare(path) : name), standing),
    status
      ? h("ul.masters", null, status.masters.map(masterRow))
      : silence && h("p.faint", null, `Its masters are not shown. ${sentence(silence)}`),
    meter(
      up === null || total === 0
        ? [["idle", 1]]
        : [
            ["good", up],
            ["warn", down],
          ],
    ),
    may("manage.alived")
      ? h("a.headcount", { href: url("minions", { branch: path || "/" }) }, headcount)
      : h("span.headcount", null, headcount),
    status &&
      h(
        "footer.faint",
        null,
        `epoch ${status.epoch} · level ${status.level}`,
        status.revision && [" · ", h("code", { title: "Revision" }, status.revision)],
      ),
  );
}

/** @param {Master} master */
function masterRow({ address, role, drained, minions, version }) {
  const word = minions === null ? "no answer" : drained ? "drained" : role;
  const tone = minions === null ? "bad" : drained || role === "learner" ? "warn" : "good";
  return h(
    "li",
    { key: address, title: version && `Brine ${version}` },
    h(`span.dot.${tone}`),
    h("span.name", null, address),
    word === "follower" ? faint(word) : badge(word === "leader" ? "info" : tone, word),
    h("span.load.faint", { title: "Its minions" }, minions === null ? "" : number(minions)),
  );
}

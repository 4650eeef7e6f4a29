import { read } from "../data.js";
import { h } from "../dom.js";
import { bare, counted, exact, literally, plain, shell } from "../format.js";
import { card, denied, empty, facts, faint, loaded, search, when } from "../parts.js";
import { param, url } from "../route.js";
import { may, mayRunJobs, maySeeJobs, maySeeMinions } from "../session.js";
import { jobTable } from "./jobs.js";
import { timeline } from "./ledger.js";
import { presence, runResult, runRevision } from "./minions.js";

/** @returns {View} */
export function minion() {
  const path = param("path");
  const [branch, id] = [path.replace(/[^/]*$/, ""), path.replace(/.*\//, "")];
  // A space would end the word in a compound target, so it is matched as what is no other printable character.
  const target = `/${literally(path).replaceAll(" ", "[!!-~]")}`;
  const view = {
    title: path,
    section: "Minions",
    subtitle: branch && `In the branch ${bare(branch)}`,
    command: shell("brine-run", "cache.grains", `/${literally(path)}`),
  };
  if (!maySeeMinions()) return { ...view, body: h("section.card", null, denied("manage.alived")) };
  const found = read("minion", { path });
  const history = () => loaded(read("ledger", { branch, id }, { pause: 30000 }), ({ rows }) => timeline(rows));
  const jobs = () =>
    loaded(read("jobs", { minion: path, rows: 8 }), ({ rows }) =>
      rows.length > 0 ? jobTable(rows, path) : empty("No recent job was for this minion"),
    );
  return {
    ...view,
    actions: [
      may("audit.search") && h("a.button", { href: url("audit", { minion: `/${literally(path)}` }) }, "Audit log"),
      mayRunJobs() && found.data && h("a.button.primary", { href: url("run", { target }) }, "Run a job"),
    ],
    body: [
      h("section.card", { key: "state" }, loaded(found, standing)),
      maySeeJobs() && card("Recent jobs", h("a", { href: url("jobs", { minion: path }) }, "All"), jobs()),
      h(
        "div.columns",
        null,
        found.data && may("cache.grains") && card("Grains", search("grain", "Find a grain", "Find a grain"), grains(found.data.grains)),
        may("key.list") && card("Key history", null, history()),
      ),
    ],
  };
}

/** @param {Minion} minion */
function standing(minion) {
  const { last_seen: seen, last_run: run } = minion;
  const lastSeen = minion.presence === "up" ? "now" : seen ? exact(seen) : faint(minion.presence === "down" ? "never" : "unknown");
  return facts([
    ["State", may("manage.alived") && presence(minion)],
    ["Last seen", may("manage.alived") && lastSeen],
    [
      "Last state run",
      may("state.drift") && [
        runResult(run),
        run && [
          " ",
          faint(run.highstate ? "highstate" : "some files", run.states !== null && `, ${counted(run.states, "state")}`, ", ", when(run.at)),
        ],
      ],
    ],
    ["Revision", run !== null && runRevision(run)],
  ]);
}

/** @param {Minion["grains"]} all */
function grains(all) {
  if (!all) return empty("It has not sent its grains yet");
  const text = (/** @type {unknown} */ value) => (Array.isArray(value) ? value.map(plain).join(", ") : plain(value));
  const pairs = Object.entries(all)
    .map(([name, value]) => [name, text(value)])
    .filter((pair) => pair.join(" ").toLowerCase().includes(param("grain").toLowerCase()));
  if (pairs.length === 0) return empty("No grain matches");
  return h(
    "dl.grains",
    null,
    pairs.sort().map(([name, value]) => h("div", { key: name }, h("dt", null, name), h("dd", null, value))),
  );
}

import { read, send } from "../data.js";
import { ask, attempt, tell } from "../dialog.js";
import { h } from "../dom.js";
import { counted, exact, number, sentence } from "../format.js";
import { badge, button, card, denied, empty, faint, loaded, table, when } from "../parts.js";
import { clusters, may } from "../session.js";

/** The size of a lane, in the units of its picture. */
const WIDTH = 1000;
const HEIGHT = 40;

/** @returns {View} */
export function drills() {
  const view = {
    title: "Drills",
    section: "Drills",
    command: "brine-cluster drill",
    subtitle: "The rehearsal drains each master in turn, pings minions meanwhile, and puts everything back.",
  };
  if (!may("cluster.status")) return { ...view, body: h("section.card", null, denied("cluster.status")) };
  const found = read("drills", {}, { pause: 1000 });
  const running = found.data?.running;
  const masters = clusters()[0]?.status?.masters.map(({ address }) => address);
  const start = () =>
    ask({
      title: "Start the rehearsal?",
      text: "These masters are drained, one at a time. None stops. Every minion and syndic logs in again at least once.",
      targets: masters ?? [],
      command: view.command,
      choices: [{ verb: "Start", isGrave: true, run: () => send("drills", {}) }],
    });
  const stop = () => attempt(() => send("stop-drill", {}).then(() => tell("It stops once everything is put back.")));
  const show = (/** @type {Reads["drills"]} */ { running: now, failure, reports }) => [
    failure && h("p.notice.bad", { role: "alert" }, `The last rehearsal has not passed. ${sentence(failure)}`),
    now &&
      card(
        "Under way",
        h(
          "div.tools",
          null,
          faint(now.is_stopping ? "Putting everything back" : `Started by ${now.user}; now at ${now.draining ?? "the start"}`),
          h("span.live", null, "live"),
        ),
        chart(now.timeline),
      ),
    card(
      "Reports on this master",
      null,
      reports.length > 0
        ? table(["Started", "Verdict", ""], reports.map(report))
        : empty("There is no report yet", "A rehearsal needs three masters, and a minion that answers."),
    ),
  ];
  return {
    ...view,
    actions:
      may("cluster.operate") &&
      found.data &&
      (running ? button("Stop", stop) : masters && button("Start the rehearsal…", start, "primary")),
    body: loaded(found, show),
  };
}

/** @param {string} name Such as `drill-rehearsal-20260131T120000.000Z-passed`. */
function report(name) {
  const time = name.replace(/.*(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d).*/, "$1-$2-$3T$4:$5:$6Z");
  const verdict = name.match(/-(passed|failed|incomplete)$/)?.[1];
  const open = h("a.button.small", { href: `/console/reports/${encodeURIComponent(name)}`, target: "_blank" }, "Open the report");
  return {
    key: name,
    cells: [
      time === name ? name : [when(time), " ", faint(exact(time))],
      verdict && badge(verdict === "passed" ? "good" : verdict === "failed" ? "bad" : "warn", verdict),
      h("div.buttons", null, open),
    ],
  };
}

/** @param {Timeline} timeline */
function chart({ now, pinged, lanes, pings }) {
  const seconds = Math.max(10, Math.ceil((now * 1.1) / 10) * 10);
  const x = (/** @type {number} */ at) => (at / seconds) * WIDTH;
  const most = Math.max(1, ...lanes.flatMap(({ samples }) => samples.map(({ minions }) => minions)));
  /** @param {string} kind @param {number} from @param {number} to */
  const band = (kind, from, to, y = 0, height = HEIGHT) => h(`rect.${kind}`, { x: x(from), y, width: Math.max(x(to - from), 3), height });
  /** @param {string} name @param {string} note @param {Child} shapes */
  const lane = (name, note, shapes) =>
    h(
      "div.lane",
      { key: name },
      h("div", null, h("span.name", null, name), faint(note)),
      h("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": "true" }, shapes),
    );
  const ofMaster = (/** @type {Timeline["lanes"][0]} */ { master, samples, drains }) => {
    const steps = samples.map(({ at, minions }) => `H${x(at)}V${HEIGHT - (minions / most) * (HEIGHT - 8)}`);
    const leading = samples.map(({ at, leads }, place) => leads && band("leads", at, samples[place + 1]?.at ?? now, 0, 4));
    const last = samples.at(-1);
    return lane(master, last ? `${counted(last.minions, "minion")}${last.leads ? ", leads" : ""}` : "", [
      drains.map(([from, to]) => band("drained", from, to)),
      h("path.load", { d: `M0 ${HEIGHT}${steps.join("")}H${x(now)}V${HEIGHT}z` }),
      leading,
    ]);
  };
  const missed = pings.reduce((sum, ping) => sum + ping.missed, 0);
  return h(
    "div.padded",
    null,
    lanes.map(ofMaster),
    lane(
      `Pings of ${number(pinged)}`,
      `${number(pings.length)} sent, ${counted(missed, "return")} missed`,
      pings.map((ping) => band(ping.missed ? "missed" : "answered", ping.start, ping.end, 8, HEIGHT - 16)),
    ),
    h(
      "div.lane.axis.faint",
      null,
      h("span"),
      h("div", null, h("span", null, "0 s"), h("span", null, `${seconds / 2} s`), h("span", null, `${seconds} s`)),
    ),
    h(
      "div.legend",
      null,
      [
        ["info", "leads"],
        ["idle", "its minions"],
        ["warn", "drained"],
        ["good", "all answered"],
        ["bad", "some missed"],
      ].map(([tone, word]) => h("span", null, h(`span.dot.${tone}`), word)),
    ),
  );
}

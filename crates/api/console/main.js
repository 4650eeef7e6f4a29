// The frame around every view: the menu, the state of the connection, and the keyboard.

import { refreshAll, send, whileDrawing } from "./data.js";
import { attempt, closeDialog } from "./dialog.js";
import { drawWith, h, redraw, update } from "./dom.js";
import { number, sentence } from "./format.js";
import { button, copyable, empty } from "./parts.js";
import { currentView, forgetOtherViews, go, url } from "./route.js";
import { clusters, may, mayRunJobs, maySeeJobs, maySeeMinions, session } from "./session.js";
import { audit } from "./views/audit.js";
import { certificates } from "./views/certificates.js";
import { drills } from "./views/drills.js";
import { job } from "./views/job.js";
import { jobs } from "./views/jobs.js";
import { keys } from "./views/keys.js";
import { ledger } from "./views/ledger.js";
import { login } from "./views/login.js";
import { minion } from "./views/minion.js";
import { minions } from "./views/minions.js";
import { overview } from "./views/overview.js";
import { difference, drift, revisions } from "./views/revisions.js";
import { run } from "./views/run.js";
import { tokens } from "./views/tokens.js";

/** @type {Map<string, () => View>} */
const VIEWS = new Map(
  Object.entries({
    overview,
    minions,
    minion,
    keys,
    "keys/ledger": ledger,
    "keys/tokens": tokens,
    "keys/certificates": certificates,
    jobs,
    job,
    run,
    revisions,
    "revisions/diff": difference,
    "revisions/drift": drift,
    audit,
    drills,
  }),
);

/** Each entry of the menu, with the letter that follows `g`, and its icon. It leads to the first of its views that the grants allow. */
const SECTIONS = [
  {
    name: "Overview",
    letter: "o",
    icon: "M9 3h6v5H9zM3 16h6v5H3zM15 16h6v5h-6zM12 8v4M6 16v-4h12v4",
    view: () => may("cluster.status") && "overview",
  },
  { name: "Minions", letter: "m", icon: "M3 4h18v7H3zM3 13h18v7H3zM7 7.500h.010M7 16.500h.010", view: () => maySeeMinions() && "minions" },
  {
    name: "Keys",
    letter: "k",
    icon: "M12 15a4.500 4.500 0 1 1-9 0 4.500 4.500 0 0 1 9 0zM11 12l9-9M16 7l3 3",
    view: () => (may("key.list") && "keys") || (may("key.new_token") && "keys/tokens") || (may("ca.list") && "keys/certificates"),
  },
  { name: "Jobs", letter: "j", icon: "M3 4h18v16H3zM7 9l3 3-3 3M13 15h4", view: () => maySeeJobs() && "jobs" },
  {
    name: "Revisions",
    letter: "v",
    icon: "M12 3l9 5-9 5-9-5zM3 12.500l9 5 9-5M3 17l9 5 9-5",
    view: () => (may("fileserver.revisions") && "revisions") || (may("state.drift") && "revisions/drift"),
  },
  { name: "Audit", letter: "a", icon: "M5 3h14v18H5zM9 8h6M9 12h6M9 16h3", view: () => may("audit.search") && "audit" },
  { name: "Drills", letter: "d", icon: "M2 12h5l3-8 4 16 3-8h5", view: () => may("cluster.status") && "drills" },
];

const THEMES = ["auto", "light", "dark"];

const root = /** @type {HTMLElement} */ (document.getElementById("app"));
let theme = localStorage.getItem("theme") ?? "auto";
let shownView = currentView();

/** @param {string} selector */
function focus(selector) {
  const element = root.querySelector(selector);
  if (element instanceof HTMLElement) element.focus();
}

function nextTheme() {
  theme = THEMES[(THEMES.indexOf(theme) + 1) % THEMES.length] ?? "auto";
  localStorage.setItem("theme", theme);
  redraw();
}

const brand = () => h("a.brand", { href: url("") }, h("img", { src: "/console/assets/icon.svg", alt: "", width: 28, height: 28 }), "Brine");

/** The addresses of the other masters are kept for when this one can no longer name them. */
function otherConsoles() {
  const others = clusters()[0]?.status?.masters.filter((master) => !master.asked);
  if (others) sessionStorage.setItem("masters", others.map((master) => master.address).join(" "));
  return (sessionStorage.getItem("masters") ?? "")
    .split(" ")
    .filter(Boolean)
    .map((address) => {
      const elsewhere = new URL(location.href);
      elsewhere.hostname = /:.*:/.test(address) && !address.startsWith("[") ? `[${address}]` : address.replace(/:\d+$/, "");
      return [" ", h("a", { href: elsewhere.href }, elsewhere.hostname)];
    });
}

function connectionBanner() {
  const [{ failure, isStale }, others] = [session(), otherConsoles()];
  if (!failure && !isStale) return null;
  /** @type {Record<string, string[] | undefined>} */
  const known = {
    lost: ["The connection to brine-api is lost.", "Look at your network, and at brine-api on this host."],
    unavailable: ["The master on this host does not answer.", "Look at brine-master there."],
    no_quorum: [
      "This master has no quorum.",
      "It cannot reach a majority of its cluster, so it honours no login. On its host, brine-cluster status shows whom it reaches.",
    ],
  };
  const [what, next] = failure ? (known[failure.kind] ?? [sentence(failure.message), ""]) : ["This master is slow to answer.", ""];
  return h(
    "div.banner",
    { role: "alert", key: "banner" },
    h("strong", null, what),
    ` ${next} This page catches up by itself.`,
    others.length > 0 && [" Other masters:", others],
  );
}

/** @param {string} current @param {Session} user */
function menu(current, user) {
  const pending = clusters().reduce((sum, cluster) => sum + (cluster.status?.pending_keys ?? 0), 0);
  const entry = (/** @type {typeof SECTIONS[0]} */ { name, letter, icon, view }) => {
    const target = view();
    const count = name === "Keys" && pending > 0 && h("span.count", { title: "Keys that wait" }, number(pending));
    const picture = h("svg", { viewBox: "0 0 24 24", "aria-hidden": "true" }, h("path", { d: icon }));
    return (
      target &&
      h("a", { key: name, href: url(target), title: `g, then ${letter}`, "aria-current": name === current && "page" }, picture, name, count)
    );
  };
  const logOut = () => attempt(() => send("logout", {}));
  return h(
    "aside",
    null,
    brand(),
    h("nav", { "aria-label": "Sections" }, SECTIONS.map(entry)),
    h(
      "div.user",
      null,
      h("span.name", { title: `Brine ${user.version}` }, user.user),
      button(`Theme: ${theme}`, nextTheme, "quiet"),
      button("Log out", logOut, "quiet"),
    ),
  );
}

/** @returns {View} */
function chooseView() {
  const first = SECTIONS.map(({ view }) => view()).find(Boolean);
  if (currentView() === "" && first) history.replaceState(null, "", url(first));
  const advice = currentView() ? "No view has this address." : "Your grants allow nothing that the console shows.";
  return VIEWS.get(currentView())?.() ?? { title: "Nothing here", section: "", command: "", body: h("section.card", null, empty(advice)) };
}

function page() {
  const { data: user, failure } = session();
  if (!user) {
    closeDialog();
    document.title = "Brine";
    const waiting = failure ? connectionBanner() : h("div.loading", { role: "status" }, "Loading…");
    return h("main.door", { key: "door" }, brand(), failure?.status === 401 ? login() : waiting);
  }
  const { title, subtitle, section, command, actions, body } = chooseView();
  document.title = `${title} · Brine`;
  return [
    h("a.skip", { href: "#title" }, "Skip to the content"),
    menu(section, user),
    h(
      "main",
      { key: currentView() },
      connectionBanner(),
      h(
        "header.title",
        null,
        h("div", null, h("h1", { id: "title", tabindex: -1 }, title), subtitle && h("p.faint", null, subtitle)),
        h("div.buttons", null, actions),
      ),
      h("div.view", null, body),
      command && h("footer.command", null, h("span.faint", null, "In a shell"), copyable(command)),
    ),
  ];
}

drawWith(() => {
  document.documentElement.dataset.theme = theme;
  forgetOtherViews();
  const wasAtDoor = root.querySelector(".door form");
  whileDrawing(() => update(root, page()));
  if (shownView !== currentView() || (wasAtDoor && !root.querySelector(".door"))) {
    shownView = currentView();
    closeDialog();
    scrollTo(0, 0);
    focus(root.querySelector("[autofocus]") ? "[autofocus]" : "h1");
  }
});

let lastKey = "";
addEventListener("keydown", (event) => {
  const isTyping = event.target instanceof Element && event.target.closest("input, select, dialog");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  const view = lastKey === "g" && (event.key === "r" ? mayRunJobs() && "run" : SECTIONS.find(({ letter }) => letter === event.key)?.view());
  lastKey = event.key;
  if (!view && event.key !== "/") return;
  event.preventDefault();
  if (view) go(url(view));
  else focus("input[type=search]");
});

addEventListener("online", refreshAll);
document.addEventListener("visibilitychange", redraw);
// It makes the ages count up, and asks for what is due.
setInterval(() => document.hidden || redraw(), 500);

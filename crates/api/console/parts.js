// The pieces of which views are made.

import { attempt, tell } from "./dialog.js";
import { h, typed } from "./dom.js";
import { ago, asGrant, bare, exact, number, sentence, span } from "./format.js";
import { currentView, go, param, url, varied } from "./route.js";
import { clusters, maySeeMinions } from "./session.js";

/** As the server has it. */
const ROWS = 50;

/** @param {Tone} tone @param {...Child} text */
export const badge = (tone, ...text) => h(`span.badge.${tone}`, null, text);

/** @param {string} time */
export const when = (time) => h("time", { datetime: time, title: exact(time) }, ago(time));

/** @param {...Child} text */
export const faint = (...text) => h("span.faint", null, text);

/** @param {string} label @param {() => void} onclick */
export const button = (label, onclick, kind = "") => h(`button.${kind}`, { type: "button", onclick }, label);

/** @param {string} path */
export const minionLink = (path) =>
  maySeeMinions() && !path.endsWith("/") ? h("a.name", { href: url("minion", { path }) }, path) : h("span.name", null, path);

/** @param {string} title @param {Child} aside @param {...Child} body */
export const card = (title, aside, ...body) => h("section.card", { key: title }, h("header", null, h("h2", null, title), aside), body);

/** @param {string} title @param {...Child} advice */
export const empty = (title, ...advice) => h("div.empty", null, h("strong", null, title), h("p", null, advice));

/** @param {string} grant */
export const denied = (grant) =>
  empty("Your grants do not allow this", "It needs ", h("code", null, asGrant(grant)), " under external_auth, in the masters' config.");

/** @param {string} text */
export function copyable(text) {
  const copy = () => {
    if (!navigator.clipboard) return tell("A browser copies only over HTTPS. Select the text instead.", "warn");
    attempt(() => navigator.clipboard.writeText(text).then(() => tell("Copied.")));
  };
  return h(
    "div.copyable",
    null,
    h("code", { tabindex: 0 }, text),
    h("button.quiet", { type: "button", "aria-label": "Copy the command", onclick: copy }, "Copy"),
  );
}

/** @type {Record<string, string | undefined>} */
const FAILURES = {
  denied: "Your grants do not allow this",
  no_quorum: "No quorum",
  unavailable: "The master does not answer",
  lost: "No connection",
  invalid: "That cannot be used",
  not_found: "Not found",
  needs_upgrade: "This needs an upgrade",
};

/**
 * Shows an answer, or else why there is none. One that may be out of date is marked.
 * @template T @param {import("./data.js").Resource<T>} resource @param {(data: T) => Child} show
 */
export function loaded(resource, show) {
  const { data, failure, at, isStale } = resource;
  if (data === undefined) {
    const retries = failure?.isPassing && failure.kind !== "failed" && " This page tries again by itself.";
    return failure
      ? h("div", { role: "alert" }, empty(FAILURES[failure.kind] ?? "That has failed", sentence(failure.message), retries))
      : h("div.loading", { role: "status" }, "Loading…");
  }
  const cause = failure ? sentence(failure.message) : "The answer is late.";
  return h(
    `div.loaded.${isStale ? "stale" : ""}`,
    { "aria-busy": at === 0 ? "true" : null },
    isStale && h("p.notice.warn", { key: "stale" }, `Out of date: this is from ${span(Date.now() - at)} ago. ${cause}`),
    h("div.answer", { key: "answer" }, show(data)),
  );
}

/**
 * On a phone each row becomes a block, in which a cell has its heading beside it.
 * @param {Child[]} headings @param {{key: string, cells: Child[]}[]} rows
 */
export function table(headings, rows) {
  const cell = (/** @type {Child} */ content, /** @type {number} */ column) =>
    h("td", { "data-heading": typeof headings[column] === "string" ? headings[column] : "" }, h("div", null, content));
  return h(
    "table",
    null,
    h(
      "thead",
      null,
      h(
        "tr",
        null,
        headings.map((heading) => h("th", { scope: "col" }, heading)),
      ),
    ),
    h(
      "tbody",
      null,
      rows.map(({ key, cells }) => h("tr", { key }, cells.map(cell))),
    ),
  );
}

/** @param {[string, Child][]} pairs */
export const facts = (pairs) =>
  h(
    "dl.facts",
    null,
    pairs.map(([name, value]) => value !== false && h("div", { key: name }, h("dt", null, name), h("dd", null, value))),
  );

/** @param {[Tone, number][]} parts */
export function meter(parts) {
  return h(
    "div.meter",
    { "aria-hidden": "true" },
    parts.map(([tone, count]) => count > 0 && h(`span.${tone}`, { key: tone, style: { flexGrow: String(count) } })),
  );
}

/** @param {number} total */
export function pages(total) {
  const skip = Number(param("skip")) || 0;
  // The rows of the last page may all have gone.
  if (skip >= total && skip > 0) go(varied({ skip: Math.max(Math.ceil(total / ROWS) - 1, 0) * ROWS || null }), true);
  const step = (/** @type {string} */ label, /** @type {number} */ to) =>
    h("a.button", { key: label, href: varied({ skip: Math.max(to, 0) || null }) }, label);
  return h(
    "footer",
    null,
    faint(total > skip ? `${number(skip + 1)}–${number(Math.min(skip + ROWS, total))} of ${number(total)}` : ""),
    h("div.buttons", null, skip > 0 && step("Previous", skip - ROWS), skip + ROWS < total && step("Next", skip + ROWS)),
  );
}

/** For a list that goes back in time. @param {string | number | null | undefined} next @param {number} [skip] */
export function older(next, skip) {
  const link = (/** @type {string} */ label, /** @type {string | number | null} */ before) =>
    h("a.button", { key: label, href: varied({ before, skip: before && skip }) }, label);
  return (
    Boolean(next || param("before")) &&
    h("footer", null, h("span"), h("div.buttons", null, param("before") && link("Latest", null), next && link("Older", next)))
  );
}

let typingTimer = 0;

/** A field whose text is the parameter `name`. @param {string} name @param {string} label @param {string} example */
export function search(name, label, example) {
  const oninput = (/** @type {Event} */ event) => {
    const [text, view] = [typed(event), currentView()];
    clearTimeout(typingTimer);
    typingTimer = setTimeout(() => view === currentView() && go(varied({ [name]: text }), true), 150);
  };
  const onchange = (/** @type {Event} */ event) => go(varied({ [name]: typed(event) }), true);
  return h("input", {
    key: name,
    type: "search",
    "aria-label": label,
    placeholder: example,
    value: param(name),
    autocapitalize: "off",
    spellcheck: "false",
    oninput,
    onchange,
  });
}

/** @param {string} name @param {string} label @param {string[][]} options Each value, with its label. */
export function choice(name, label, options) {
  const all = options.some(([value]) => value === param(name)) ? options : [...options, [param(name), param(name)]];
  const onchange = (/** @type {Event} */ event) => go(varied({ [name]: typed(event) }));
  return h(
    "select",
    { key: name, "aria-label": label, value: param(name), onchange },
    all.map(([value, text]) => h("option", { value }, text)),
  );
}

/**
 * Chooses the parameter `branch`. With `ofAll`, none means every cluster, and a slash the top one.
 * @param {boolean} ofAll
 */
export function clusterChoice(ofAll) {
  const all = clusters();
  if (all.length === 0) return search("branch", "Branch", "Branch");
  const options = all.map(({ path, name }) => (path ? [path, bare(path)] : [ofAll ? "/" : "", name]));
  return (all.length > 1 || param("branch") !== "") && choice("branch", "Cluster", ofAll ? [["", "All clusters"], ...options] : options);
}

/** @param {string} label @param {{href: string, text: Child, isCurrent: boolean}[]} entries */
export function tabs(label, entries, kind = "tabs") {
  return h(
    `nav.${kind}`,
    { "aria-label": label },
    entries.map(({ href, text, isCurrent }) => h("a", { href, "aria-current": isCurrent && "page" }, text)),
  );
}

/** @param {string} text */
export function diff(text) {
  const kind = (/** @type {string} */ line) =>
    /^(@@|--- |\+\+\+ )/.test(line) ? "hunk" : line.startsWith("+") ? "added" : line.startsWith("-") ? "removed" : "";
  return h(
    "pre.diff",
    { tabindex: 0 },
    text
      .trimEnd()
      .split("\n")
      .map((line) => h(`span.${kind(line)}`, null, `${line}\n`)),
  );
}

/** @param {string} label @param {Record<string, unknown>} attributes @param {string} [hint] */
export function field(label, attributes, hint) {
  return h(
    "label.field",
    null,
    h("span", null, label),
    h("input", { autocapitalize: "off", spellcheck: "false", ...attributes }),
    hint && h("small", null, hint),
  );
}

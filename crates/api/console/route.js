// The URL, which holds all that tells one view from another.

import { redraw } from "./dom.js";

const ROOT = "/console";

/** @param {Params} params */
export function toQuery(params) {
  const given = Object.entries(params).filter(([, value]) => value != null && value !== "" && value !== false);
  return given.length ? `?${new URLSearchParams(given.map(([name, value]) => [name, String(value)]))}` : "";
}

/** @param {string} view Such as `keys/tokens`. @param {Params} [params] */
export const url = (view, params = {}) => `${ROOT}/${view}${toQuery(params)}`;

export const currentView = () => location.pathname.slice(ROOT.length).replace(/^\/+|\/+$/g, "");

/** @param {string} name */
export const param = (name) => new URLSearchParams(location.search).get(name) ?? "";

/** This view with other parameters, from its first page unless they say otherwise. @param {Params} changes */
export const varied = (changes) =>
  url(currentView(), { ...Object.fromEntries(new URLSearchParams(location.search)), skip: null, before: null, ...changes });

/** @param {string} href */
export function go(href, replaces = false) {
  history[replaces ? "replaceState" : "pushState"](null, "", href);
  redraw();
}

/** @type {Map<string, {view: string, value: unknown}>} */
const notes = new Map();

/**
 * What a view keeps outside the URL, such as a selection. It starts anew when `name` changes or the view is left.
 * @template T @param {string} name @param {() => T} start @returns {T}
 */
export function kept(name, start) {
  const note = notes.get(name) ?? { view: currentView(), value: start() };
  notes.set(name, note);
  return /** @type {T} */ (note.value);
}

export function forgetOtherViews() {
  for (const [name, note] of notes) if (note.view !== currentView()) notes.delete(name);
}

addEventListener("popstate", redraw);
addEventListener("click", (event) => {
  const link = event.target instanceof Element ? event.target.closest("a") : null;
  const isPlain = !(event.ctrlKey || event.metaKey || event.shiftKey || event.altKey);
  if (isPlain && link?.getAttribute("href")?.startsWith(ROOT) && !link.target) {
    event.preventDefault();
    go(link.href);
  }
});

import { read } from "../data.js";
import { h } from "../dom.js";
import { exact, number, shell } from "../format.js";
import { clusterChoice, denied, empty, faint, loaded, older, when } from "../parts.js";
import { param } from "../route.js";
import { may } from "../session.js";
import { branchFlag, keyTabs } from "./keys.js";

/** @returns {View} */
export function ledger() {
  const branch = param("branch");
  const list = () =>
    loaded(read("ledger", { branch, before: param("before") }, { list: "ledger" }), ({ rows, next }) => [timeline(rows), older(next)]);
  const chooser = clusterChoice(false);
  return {
    title: "Ledger",
    section: "Keys",
    command: shell("brine-key", ...branchFlag(branch), "--log"),
    body: [keyTabs(), h("section.card", null, may("key.list") ? [chooser && h("div.filters", null, chooser), list()] : denied("key.list"))],
  };
}

/** `KeyAccepted` reads as `Key accepted`. @param {string} event */
export const inWords = (event) => event.replace(/(?<=[a-z])[A-Z]/g, (letter) => ` ${letter.toLowerCase()}`).replace(/^Aes\b/, "AES key");

/** @param {LedgerCommand[]} commands The latest first. */
export function timeline(commands) {
  if (commands.length === 0) return empty("The ledger has nothing on this");
  const happening = (/** @type {LedgerCommand["events"][0]} */ { event, count, names, fingerprint, epoch, level }) =>
    h(
      "p",
      null,
      h("strong", null, inWords(event)),
      " ",
      h("span.name", null, names.join(", ")),
      names.length > 0 && count > names.length && faint(` and ${number(count - names.length)} more`),
      epoch !== null && faint(` epoch ${epoch}`),
      level !== null && faint(` to ${level}`),
      fingerprint && h("code.fingerprint", null, fingerprint),
    );
  const entry = (/** @type {LedgerCommand} */ { index, at, who, master, events }) => {
    const name = events[0]?.event ?? "";
    const tone = /Accepted|Joined|Signed/.test(name)
      ? "good"
      : /Deleted|Rejected|Denied|Removed|Revoked/.test(name)
        ? "bad"
        : /Requested/.test(name)
          ? "warn"
          : "info";
    return h(
      "li",
      { key: index },
      h(`span.dot.${tone}`),
      h("div", null, events.map(happening), h("p.faint", null, when(at), ` · ${exact(at)} · ${who}, at ${master}`)),
    );
  };
  return h("ol.timeline", null, commands.map(entry));
}

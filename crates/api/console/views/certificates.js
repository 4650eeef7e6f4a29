import { read, send } from "../data.js";
import { ask, tell } from "../dialog.js";
import { h } from "../dom.js";
import { shell } from "../format.js";
import { badge, button, denied, empty, faint, loaded, pages, search, table, when } from "../parts.js";
import { param } from "../route.js";
import { may } from "../session.js";
import { keyTabs } from "./keys.js";

/** @returns {View} */
export function certificates() {
  const list = (/** @type {Reads["certificates"]} */ { has_ca, rows, total }) => {
    if (!has_ca)
      return empty(
        "This cluster has no certificate authority",
        "Set ca_port on its masters, and they sign the certificates of Puppet agents.",
      );
    if (rows.length === 0) return [empty(param("text") ? "No name matches" : "There are no requests or certificates yet"), pages(total)];
    return [table(["Name", "State", "Ends", "Fingerprint", ""], rows.map(row)), pages(total)];
  };
  const shown = () => [
    h("div.filters", null, search("text", "Name", "A part of a name")),
    loaded(read("certificates", { text: param("text"), skip: param("skip") }, { list: "certificates" }), list),
  ];
  return {
    title: "Certificates",
    section: "Keys",
    command: "brine-ca list --all",
    body: [keyTabs(), h("section.card", null, may("ca.list") ? shown() : denied("ca.list"))],
  };
}

/** @param {Certificate} certificate */
function row({ name, state, fingerprint, alt_names, ends, serial }) {
  const others = alt_names.filter((other) => other !== `DNS:${name}`);
  /** @param {string} verb @param {string} text @param {object} change @param {string[]} words */
  const offer = (verb, text, change, words) => {
    const run = () => send("certificates", change).then(() => tell("Done."));
    const question = {
      title: `${verb} ${name}?`,
      text,
      targets: [`${name}\n  ${fingerprint}`, ...others],
      command: shell("brine-ca", ...words),
      choices: [{ verb, isGrave: verb !== "Sign", run }],
    };
    return button(verb, () => ask(question), "small");
  };
  const actions = [
    state === "requested" &&
      may("ca.sign") &&
      offer(
        "Sign",
        "Whoever has made this request can then act under each of these names.",
        { action: "sign", name, fingerprint, allow_alt_names: others.length > 0 },
        ["sign", "--certname", name, "--fingerprint", fingerprint, ...(others.length > 0 ? ["--allow-alt-names"] : [])],
      ),
    state === "requested" &&
      may("ca.revoke") &&
      offer("Drop", "The request is dropped. Its host can make another.", { action: "withdraw", name, fingerprint }, [
        "clean",
        "--certname",
        name,
      ]),
    state === "signed" &&
      may("ca.revoke") &&
      offer("Revoke", "The certificate goes on the revocation list. That cannot be undone.", { action: "revoke", serial }, [
        "revoke",
        "--certname",
        name,
      ]),
  ];
  const tone = state === "requested" ? "warn" : state === "signed" ? "good" : "idle";
  return {
    key: `${name} ${fingerprint}`,
    cells: [
      [h("span.name", null, name), others.length > 0 && faint(` also ${others.join(", ")}`)],
      badge(tone, state),
      ends && when(ends),
      h("code.fingerprint", null, fingerprint),
      h("div.buttons", null, actions),
    ],
  };
}

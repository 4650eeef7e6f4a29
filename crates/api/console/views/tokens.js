import { read, send } from "../data.js";
import { ask, tell } from "../dialog.js";
import { h, redraw, submitted } from "../dom.js";
import { counted, number, shell } from "../format.js";
import { button, card, clusterChoice, copyable, denied, empty, faint, field, loaded, table, when } from "../parts.js";
import { kept, param } from "../route.js";
import { may } from "../session.js";
import { branchFlag, keyTabs } from "./keys.js";

/** @returns {View} */
export function tokens() {
  const branch = param("branch");
  const view = { title: "Join tokens", section: "Keys", command: shell("brine-key", ...branchFlag(branch), "--list-tokens") };
  if (!may("key.new_token")) return { ...view, body: [keyTabs(), h("section.card", null, denied("key.new_token"))] };
  const made = kept(`token ${branch}`, () => ({ token: "" }));
  const onsubmit = (/** @type {Event} */ event) => {
    const { match = "", uses = "", valid = "" } = submitted(event);
    const run = async () => {
      made.token = (await send("tokens", { branch, match, uses, valid })).token;
      redraw();
    };
    ask({
      title: "Make a join token?",
      text: `For ${valid}, whoever has it gets ${counted(Number(uses), "host")} accepted under these ids, without a further question.`,
      targets: match.split(",").map((glob) => branch + glob.trim()),
      command: shell("brine-key", ...branchFlag(branch), "--new-token", match, "--uses", uses, "--valid", valid),
      choices: [{ verb: "Make it", run }],
    });
  };
  const form = h(
    "form.row",
    { onsubmit },
    field("For the ids", { name: "match", placeholder: "web*", required: true }),
    field("Uses", { name: "uses", type: "number", min: 1, required: true, defaultValue: 1 }),
    field("Valid for", { name: "valid", required: true, defaultValue: "1h" }),
    h("button.primary", { type: "submit" }, "New token"),
  );
  const shown =
    made.token &&
    h(
      "div.padded",
      null,
      h("p.notice.good", null, "Set this as join_token on the host. It is shown only now: the masters keep just its hash."),
      copyable(made.token),
    );
  return {
    ...view,
    body: [
      keyTabs(),
      card("A new token", clusterChoice(false), form, shown),
      card(
        "In force",
        null,
        loaded(read("tokens", { branch }), (all) => list(all, branch)),
      ),
    ],
  };
}

/** @param {Reads["tokens"]} all @param {string} branch */
function list(all, branch) {
  if (Object.keys(all).length === 0) return empty("No token is in force", "A host that has one is accepted at its first login.");
  const revoke = (/** @type {string} */ id, /** @type {string} */ ids) =>
    ask({
      title: "Revoke this token?",
      text: "No further host can join with it. Those that have stay accepted.",
      targets: [`${id}, for ${ids}`],
      command: shell("brine-key", ...branchFlag(branch), "--revoke-token", id),
      choices: [
        { verb: "Revoke", isGrave: true, run: () => send("revoke-token", { branch, id_: id }).then(() => tell("The token is revoked.")) },
      ],
    });
  const rows = Object.entries(all).map(([id, token]) => ({
    key: id,
    cells: [
      h("code", null, id),
      [token.ids, token.branch && faint(" (branches)"), token.replace && faint(" (may replace a key)")],
      number(token.uses),
      when(token.expires),
      token.by,
      h(
        "div.buttons",
        null,
        button("Revoke", () => revoke(id, token.ids), "small"),
      ),
    ],
  }));
  return table(["Id", "For", "Uses left", "Ends", "Made by", ""], rows);
}

import { Failure, send } from "../data.js";
import { ask, attempt } from "../dialog.js";
import { h, redraw, typed } from "../dom.js";
import { counted, number, sentence } from "../format.js";
import { card, empty, faint, field } from "../parts.js";
import { go, kept, param, url, varied } from "../route.js";
import { mayRunJobs } from "../session.js";

/** How many targets the preview names. The question before the run names them all. */
const NAMED = 120;

/** Arguments may hold a secret, so only the target goes into the URL. */
const start = () => ({
  form: { target: param("target"), call: "", batch: "", canaries: "", max_failures: "" },
  /** @type {Preview | undefined} */
  preview: undefined,
  fault: "",
  /** The form as it was last sent for a preview. */
  asked: "",
  timer: 0,
});

/** @typedef {ReturnType<typeof start>} Draft */

/** @returns {View} */
export function run() {
  const draft = kept("draft", start);
  const view = { title: "Run a job", section: "Jobs", command: draft.preview?.command ?? "brine --async -C TARGET FUNCTION" };
  if (!mayRunJobs())
    return {
      ...view,
      body: h("section.card", null, empty("Your grants do not allow this", "They name no function that you may run on a minion.")),
    };
  keepPreviewed(draft);
  /** @param {keyof Draft["form"]} name @param {string} label @param {object} more @param {string} [hint] */
  const input = (name, label, more, hint) => {
    const oninput = (/** @type {Event} */ event) => {
      draft.form[name] = typed(event);
      redraw();
    };
    return field(label, { name, value: draft.form[name], autocomplete: "off", oninput, ...more }, hint);
  };
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    attempt(() => confirm({ ...draft.form }));
  };
  const form = h(
    "form.stack",
    { onsubmit },
    input(
      "target",
      "Target",
      { placeholder: "web* and G@os:Debian", required: true, autofocus: !param("target") },
      "A glob, or a compound target.",
    ),
    input(
      "call",
      "Function and arguments",
      { placeholder: "cmd.run 'uname -r'", required: true, autofocus: Boolean(param("target")) },
      "As in a shell.",
    ),
    h(
      "fieldset",
      null,
      h("legend", null, "As a rollout ", faint("(optional)")),
      input("batch", "At once", { placeholder: "10%" }),
      input("canaries", "Canaries", { inputmode: "numeric" }),
      input("max_failures", "Halt at failure", { inputmode: "numeric" }),
    ),
    h("div", null, h("button.primary", { type: "submit" }, "Review and run")),
  );
  const count = draft.preview && h("strong", { role: "status" }, counted(draft.preview.targets.length, "minion"));
  return { ...view, body: h("div.columns", null, card("The job", null, form), card("Its targets", count, targets(draft))) };
}

/** @param {Draft} draft */
function keepPreviewed(draft) {
  const form = { ...draft.form };
  const asked = JSON.stringify(form);
  if (asked === draft.asked) return;
  draft.asked = asked;
  clearTimeout(draft.timer);
  draft.timer = setTimeout(async () => {
    const answer = form.target.trim() ? await send("preview", form, false).catch(Failure.of) : undefined;
    if (asked !== draft.asked || draft !== kept("draft", start)) return;
    [draft.preview, draft.fault] = answer instanceof Failure ? [undefined, sentence(answer.message)] : [answer, ""];
    go(varied({ target: form.target }), true);
  }, 300);
}

/** @param {Draft} draft */
function targets({ preview, fault }) {
  if (fault) return h("div.padded", null, h("p.notice.bad", { role: "alert" }, fault));
  if (!preview) return empty("Type a target", "The minions that it means show here. Nothing is sent to them yet.");
  const { targets: all, unknown } = preview;
  const note = unknown.length > 0 && h("p.notice.warn", null, `Not known: ${unknown.slice(0, NAMED).join(", ")}`);
  if (all.length === 0) return [empty("No minion matches"), note];
  return h(
    "div.padded",
    null,
    h(
      "div.names",
      null,
      all.slice(0, NAMED).map((path) => h("span.name", null, path)),
      all.length > NAMED && faint(`and ${number(all.length - NAMED)} more`),
    ),
    note,
  );
}

/** @param {Draft["form"]} form */
async function confirm(form) {
  const { targets: all, digest, command, fault } = await send("preview", form, false);
  if (!command || all.length === 0) throw new Failure(400, "invalid", fault ?? "no minion matches the target");
  const begin = async () => go(url("job", await send("jobs", { ...form, digest })));
  ask({
    title: `Run ${form.call.trim().split(/\s/)[0]} on ${counted(all.length, "minion")}?`,
    text: form.batch.trim()
      ? `It runs on ${form.batch.trim()} at once, and goes on without this page. It can be paused and cancelled.`
      : "It starts on all of them at once.",
    targets: all,
    command,
    choices: [{ verb: "Run", run: begin }],
  });
}

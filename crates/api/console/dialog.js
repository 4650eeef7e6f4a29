// Asks before anything is changed, and says how it went.

import { Failure } from "./data.js";
import { h, update } from "./dom.js";
import { sentence } from "./format.js";

const dialog = /** @type {HTMLDialogElement} */ (document.getElementById("dialog"));
const toast = /** @type {HTMLElement} */ (document.getElementById("toast"));

let toastTimer = 0;

/** Counts the questions, so that a late answer to one leaves a later one alone. */
let asked = 0;

/** @param {string} text @param {Tone} [tone] */
export function tell(text, tone = "good") {
  update(toast, h(`p.${tone}`, null, text));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => update(toast, null), tone === "bad" ? 15000 : 5000);
}

/** For what needs no question. @param {() => Promise<unknown>} work */
export function attempt(work) {
  work().catch((error) => tell(sentence(Failure.of(error).message), "bad"));
}

/**
 * @typedef {object} Question
 * @property {string} title
 * @property {Child} text What follows from it.
 * @property {string[]} targets Each that it is for.
 * @property {string} command
 * @property {{verb: string, isGrave?: boolean, run: () => Promise<unknown>}[]} choices
 */

/** @param {Question} question */
export function ask({ title, text, targets, command, choices }) {
  const number = ++asked;
  const isShown = () => dialog.open && asked === number;
  /** @param {boolean} isBusy @param {string} [fault] */
  const draw = (isBusy, fault) => {
    const choose = (/** @type {() => Promise<unknown>} */ run) => {
      draw(true);
      run().then(
        () => isShown() && dialog.close(),
        (error) => {
          const cause = sentence(Failure.of(error).message);
          if (isShown()) draw(false, cause);
          else tell(cause, "bad");
        },
      );
    };
    update(dialog, [
      h("h2", { id: "dialog-title" }, title),
      h("p", null, text),
      h("pre.targets", { tabindex: 0, "aria-label": "Targets" }, targets.join("\n")),
      h("code.command-line", null, command),
      fault && h("p.notice.bad", { role: "alert", key: "fault" }, fault),
      h(
        "div.buttons",
        null,
        h("button", { type: "button", autofocus: true, onclick: () => dialog.close() }, isBusy || fault ? "Close" : "Back"),
        choices.map(({ verb, isGrave, run }) =>
          h(`button.${isGrave ? "grave" : "primary"}`, { type: "button", disabled: isBusy, onclick: () => choose(run) }, verb),
        ),
      ),
    ]);
  };
  dialog.replaceChildren();
  draw(false);
  dialog.showModal();
}

export const closeDialog = () => dialog.close();

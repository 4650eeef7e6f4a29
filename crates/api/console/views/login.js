import { Failure, read, send } from "../data.js";
import { h, redraw, submitted } from "../dom.js";
import { sentence } from "../format.js";
import { field } from "../parts.js";

const attempt = { isBusy: false, fault: "" };

/** @param {Event} event */
async function logIn(event) {
  const credentials = submitted(event);
  Object.assign(attempt, { isBusy: true, fault: "" });
  redraw();
  attempt.fault = await send("login", credentials).then(
    () => "",
    (error) => sentence(Failure.of(error).message),
  );
  attempt.isBusy = false;
  redraw();
}

export function login() {
  const backends = read("login", {}, { pause: Infinity }).data ?? [];
  return h(
    "form.card",
    { onsubmit: logIn },
    h("h1", null, "Log in"),
    field("Name", { name: "username", autocomplete: "username", required: true, autofocus: true }),
    field("Password", { name: "password", type: "password", autocomplete: "current-password", required: true }),
    h(
      "label.field",
      { hidden: backends.length < 2 },
      h("span", null, "Checked by"),
      h(
        "select",
        { name: "eauth" },
        backends.map((name) => h("option", { value: name }, name)),
      ),
    ),
    attempt.fault && h("p.notice.bad", { role: "alert" }, attempt.fault),
    h("button.primary", { type: "submit", disabled: attempt.isBusy || backends.length === 0 }, "Log in"),
  );
}

// A modal dialog that holds a form. The browser keeps the focus within it, and gives it back afterwards.

import { Problem } from "../lib/api.js";
import { fill, h, uniqueId } from "../lib/dom.js";
import { problemNotice } from "./states.js";

/**
 * Opens a dialog. Confirming runs `action` with the values of the named controls. If that throws a `Problem`, the
 * dialog shows it and stays open. Without `confirm`, it only shows something.
 * @template T
 * @param {{title: string, body: import("../lib/dom.js").Child, confirm?: string, dismiss?: string, danger?: boolean,
 *   wide?: boolean, action?: (values: Record<string, string>) => T | Promise<T>}} options
 * @returns {Promise<T | true | undefined>} What the action gave, or true if nothing; undefined if dismissed.
 */
export function dialog({ title, body, confirm, dismiss = confirm ? "Cancel" : "Close", danger, wide, action }) {
  const outcome = h("div");
  const submit = confirm && h("button", { class: ["button", danger ? "danger" : "primary"] }, confirm);
  let working;

  async function run(form) {
    submit.ariaBusy = true;
    fill(outcome);
    try {
      const result = (await action?.(Object.fromEntries(new FormData(form)))) ?? true;
      element.close();
      return result;
    } catch (error) {
      // The dialog may have been dismissed meanwhile, and a failure must not go unseen.
      if (!element.open) open();
      fill(outcome, problemNotice(error));
      if (!(error instanceof Problem)) reportError(error);
      working = undefined;
    } finally {
      submit.ariaBusy = null;
    }
  }

  function onsubmit(event) {
    event.preventDefault();
    if (submit && !submit.ariaBusy) working = run(event.currentTarget);
  }

  function open() {
    document.body.append(element);
    element.showModal();
  }

  const id = uniqueId();
  const element = h("dialog", { class: [wide && "wide"], "aria-labelledby": id },
    h("form", { onsubmit },
      h("h2", { id }, title),
      h("div", { class: "stack" }, body, outcome),
      h("footer", null, h("button", { type: "button", class: "button", onclick: () => element.close() }, dismiss),
        submit)));
  open();
  return new Promise((resolve) => {
    element.addEventListener("close", async () => {
      element.remove();
      const result = await working;
      if (!element.open) resolve(result);
    });
  });
}

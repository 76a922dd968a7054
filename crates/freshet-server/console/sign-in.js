// The form that asks for a token.

import * as api from "./lib/api.js";
import { fill, h, patch } from "./lib/dom.js";
import { identify } from "./lib/session.js";
import { field } from "./ui/forms.js";
import { problemNotice } from "./ui/states.js";

const NOT_VALID = {
  message: "That token is not valid.",
  hint: "It may have expired or been revoked. An admin can make a new one.",
};
const HELP = "One that an admin gave you, or the coordinator's FRESHET_TOKEN. It is kept until this tab closes.";

/** Resolves once the server has accepted a token. `problem` is why the one held so far did not do. */
export function askForToken(problem) {
  const { promise, resolve } = Promise.withResolvers();
  const input = h("input", { type: "password", required: true, autocomplete: "off" });
  const outcome = h("div");
  let retry;

  function attempt() {
    clearTimeout(retry);
    identify().then(resolve, fail);
  }

  function fail(problem) {
    clearTimeout(retry);
    patch(outcome, problemNotice(problem.status === 401 ? NOT_VALID : problem));
    if (problem.status === 401) {
      api.token.clear();
      input.select();
    } else if (problem.kind === "unavailable") {
      // The coordinator may be restarting, or about to take the lead.
      retry = setTimeout(attempt, 2000);
    }
  }

  function onsubmit(event) {
    event.preventDefault();
    const token = input.value.trim();
    // A header cannot carry other characters, and no token has them.
    if (!/^[ -~]+$/.test(token)) return fail({ status: 401 });
    api.token.set(token);
    attempt();
  }

  document.title = "Sign in · Freshet";
  fill(document.body,
    h("main", { class: "sign-in" },
      h("form", { class: "card stack", onsubmit },
        h("img", { src: "console/logo.svg", alt: "" }),
        h("h1", null, "Sign in to Freshet"),
        field("Token", input, HELP),
        outcome,
        h("button", { class: "button primary" }, "Sign in"))));
  if (problem) fail(problem);
  input.focus();
  return promise;
}

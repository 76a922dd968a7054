// The form that asks for a token.

import * as api from "./lib/api.js";
import { fill, h } from "./lib/dom.js";
import { identify } from "./lib/session.js";
import { field } from "./ui/forms.js";
import { problemNotice } from "./ui/states.js";

const NOT_VALID = { message: "That token is not valid.", hint: "It may have been revoked. An admin can make a new one." };

/** Resolves once the server has accepted a token. `problem` is why the one held so far did not do. */
export function askForToken(problem) {
  const input = h("input", { type: "password", required: true, autocomplete: "current-password" });
  const outcome = h("div");
  const fail = (problem) => {
    if (problem.status === 401) api.token.clear();
    fill(outcome, problemNotice(problem.status === 401 ? NOT_VALID : problem));
    input.select();
  };
  return new Promise((resolve) => {
    const onsubmit = (event) => {
      event.preventDefault();
      const token = input.value.trim();
      // A header cannot carry other characters, and no token has them.
      if (!/^[ -~]+$/.test(token)) return fail({ status: 401 });
      api.token.set(token);
      identify().then(resolve, fail);
    };
    document.title = "Sign in · Freshet";
    fill(document.body,
      h("main", { class: "sign-in" },
        h("form", { class: "card stack", onsubmit },
          h("img", { src: "console/logo.svg", alt: "" }),
          h("h1", null, "Sign in to Freshet"),
          field("Token", input, "One that an admin gave you, or the coordinator's FRESHET_TOKEN. It is kept until this tab closes."),
          outcome,
          h("button", { class: "button primary" }, "Sign in"))));
    if (problem) fail(problem);
    input.value = api.token.get() ?? "";
    input.focus();
  });
}

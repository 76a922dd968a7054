// Saves a notebook shortly after each edit. A new one is stored at its first edit. Nobody's save is ever overwritten.

import * as api from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { capital } from "../lib/format.js";
import { setAddress } from "../lib/router.js";
import { button } from "../ui/forms.js";
import { notice, problemNotice, prose } from "../ui/states.js";
import { toast } from "../ui/toast.js";

const PAUSE_MS = 800;
const RETRY_MS = 3000;

/** @param {{id?: string, revision?: number}} stored @param {() => any} content @param {AbortSignal} signal */
export function saving({ id, revision }, content, signal) {
  const status = h("span", { class: "muted small", role: "status" }, id ? "Saved" : "Saved once you edit it");
  const notices = h("div", { class: "stack" });
  let [dirty, busy, conflicted, given] = [false, undefined, false, false];
  let timer;
  /** Values of parameters that the server has taken for passwords. It cannot tell once their SQL is edited away. */
  const passwords = new Set();
  let notes = [];

  async function store() {
    dirty = false;
    try {
      const edit = { ...content(), revision };
      const values = Object.entries(edit.parameters);
      edit.parameters = Object.fromEntries(values.map(([name, value]) => [name, passwords.has(value) ? "******" : value]));
      const saved = await (id ? api.put(api.path`notebooks/${id}`, edit) : api.post("notebooks", edit));
      ({ id, revision } = saved);
      if (!signal.aborted) setAddress("workspace", id);
      status.textContent = dirty ? "Saving…" : "Saved";
      for (const [name, value] of values) if (saved.parameters[name] !== value) passwords.add(value);
      if (saved.notes.length > 0 || !values.some(([, value]) => passwords.has(value))) ({ notes } = saved);
      patch(notices, notes.map((note) => notice("warning", prose(capital(note)), ".")));
    } catch (error) {
      if (!(error instanceof api.Problem)) throw error;
      [dirty, conflicted, status.textContent] = [true, [404, 409].includes(error.status), "Not saved"];
      patch(notices, conflicted ? conflict(error) : problemNotice(error));
      if (signal.aborted) toast(`The notebook was not saved: ${error.message}.`, "error");
      else if (error.kind === "unavailable") timer = setTimeout(save, RETRY_MS);
    }
  }

  /** Saves take turns, since each needs the revision that the last one gave. */
  function save() {
    clearTimeout(timer);
    return (busy = Promise.resolve(busy).then(() => dirty && !conflicted && !given && store()));
  }

  function conflict({ message, status }) {
    const keep = () => {
      [id, revision, conflicted] = [undefined, undefined, false];
      save();
    };
    const discard = () => {
      given = true;
      dispatchEvent(new HashChangeEvent("hashchange"));
    };
    return notice("error", h("p", null, capital(message), ". Your edits are not saved."),
      h("div", { class: "row choices" },
        button("Save mine as a new notebook", keep, { class: "small" }),
        status === 409 && button("Discard mine and load theirs", discard, { class: "small" })));
  }

  addEventListener("beforeunload", (event) => status.textContent.match(/^(Saving|Not)/) && !given && event.preventDefault(), { signal });
  signal.addEventListener("abort", () => {
    if (conflicted && !given) toast("Your edits to the notebook were not saved.", "error");
    save();
  });
  return {
    status,
    notices,
    edited() {
      dirty = true;
      if (!conflicted) status.textContent = "Saving…";
      clearTimeout(timer);
      timer = setTimeout(save, PAUSE_MS);
    },
    async remove() {
      await busy;
      if (id) await api.remove(api.path`notebooks/${id}`);
      given = true;
    },
  };
}

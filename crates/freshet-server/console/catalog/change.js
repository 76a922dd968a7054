// Changes the shared catalog, after showing what would change and what uses it.

import * as api from "../lib/api.js";
import { h } from "../lib/dom.js";
import { capital } from "../lib/format.js";
import { dialog } from "../ui/dialog.js";
import { checkbox } from "../ui/forms.js";
import { badge } from "../ui/parts.js";
import { notice, prose } from "../ui/states.js";
import { toast } from "../ui/toast.js";
import { requestId } from "../workspace/jobs.js";

const TONES = { created: "ok", altered: "info", dropped: "error" };

function change({ action, kind, path, used_by }) {
  const user = ({ kind, name, affected }) =>
    h("p", { class: affected ? "toned warning" : "muted" }, `Used by the ${kind} `, h("strong", null, name), affected && action !== "dropped" && [": ", prose(affected)]);
  return h("li", null, h("div", { class: "row" }, badge(capital(action), TONES[action]), h("span", null, `${kind} `, h("strong", null, path))), used_by.map(user));
}

/** @returns {Promise<boolean>} Whether the script was applied. */
export async function changeCatalog(script) {
  const title = "Change the shared catalog";
  const { changes } = await api.post("catalog/statements", { script, dry_run: true });
  if (changes.length === 0) {
    await dialog({ title, body: notice("info", "Nothing would change. Settings and temporary definitions stay in their notebook.") });
    return false;
  }
  const affects = changes.some(({ used_by }) => used_by.some(({ affected }) => affected));
  const id = requestId();
  return Boolean(await dialog({
    title,
    confirm: "Apply",
    danger: affects || changes.some(({ action }) => action === "dropped"),
    body: [
      h("ul", { class: "report", "aria-label": "Changes" }, changes.map(change)),
      affects && checkbox("Apply it anyway, although this affects what uses it", { name: "force", required: true }),
    ],
    async action({ force }) {
      await api.post("catalog/statements", { script, force: Boolean(force), request_id: id });
      toast("The catalog is changed.");
    },
  }));
}

// The dialogs that make a job of a script: a new one, or the next version of one that exists.

import * as api from "../lib/api.js";
import { h } from "../lib/dom.js";
import { dialog } from "../ui/dialog.js";
import { checkbox, field, select } from "../ui/forms.js";
import { upgradeReport } from "../ui/report.js";
import { notice } from "../ui/states.js";
import { sqlBlock } from "./highlight.js";

/** Lets the server tell a repeat of a request. `crypto.randomUUID` is only for pages on HTTPS. */
export const requestId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

function scriptDetails({ sql }) {
  return h("details", null, h("summary", null, "The script, with the definitions of the cells above"), sqlBlock(sql, "Script"));
}

/** @returns {Promise<string | undefined>} The job's name. */
export function submitJob(script) {
  const id = requestId();
  return dialog({
    title: "Submit a job",
    wide: true,
    confirm: "Submit",
    body: [
      h("div", { class: "pair" },
        field("Name", h("input", { name: "name", required: true, autocomplete: "off", spellcheck: "false" })),
        field("Parallelism", h("input", { name: "parallelism", type: "number", min: 1 }), "By default the script's, or a share of the cluster.")),
      scriptDetails(script),
    ],
    async action({ name, parallelism }) {
      const request = { name: name.trim(), script, parallelism: parallelism ? Number(parallelism) : null, request_id: id };
      return (await api.post("jobs", request)).job.name;
    },
  });
}

/** Shows what would become of the job's state, and upgrades it if the user agrees. */
function review(name, script, report) {
  const id = requestId();
  const loses = report?.refusals.length > 0;
  return dialog({
    title: `Upgrade ${name}`,
    wide: true,
    confirm: "Upgrade",
    danger: loses,
    body: [
      upgradeReport(report),
      scriptDetails(script),
      loses && checkbox("Upgrade anyway, and lose this state", { name: "lose", required: true }),
    ],
    async action({ lose }) {
      await api.post(api.path`jobs/${name}/upgrade`, { to: { script }, allow_state_loss: Boolean(lose), request_id: id });
      return name;
    },
  });
}

/** @param {string} [usual] The job to offer first. @returns {Promise<string | undefined>} The job's name. */
export async function upgradeJob(script, usual) {
  const names = (await api.get("jobs")).filter(({ state }) => !["finished", "cancelled"].includes(state)).map(({ name }) => name);
  if (names.length === 0) return dialog({ title: "Upgrade a job", body: notice("info", "There is no job to upgrade. Submit one first.") });
  const tried = await dialog({
    title: "Upgrade a job",
    confirm: "Show the report",
    body: field("Job", select({ name: "name" }, names, usual), "Nothing changes until you have seen what becomes of its state."),
    action: async ({ name }) => ({ name, ...(await api.post(api.path`jobs/${name}/upgrade`, { to: { script }, dry_run: true })) }),
  });
  return tried && review(tried.name, script, tried.report);
}

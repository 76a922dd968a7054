// Teams, and how much of its quota of slots each one uses.

import * as api from "../lib/api.js";
import { h } from "../lib/dom.js";
import { may } from "../lib/session.js";
import { collection, nameInput } from "../ui/collection.js";
import { dialog } from "../ui/dialog.js";
import { field } from "../ui/forms.js";
import { jobLinks, meter } from "../ui/parts.js";
import { toast } from "../ui/toast.js";

async function edit({ name, slots }, taken) {
  const saved = await dialog({
    title: name ? `Edit the team ${name}` : "New team",
    body: [
      !name && field("Name", nameInput(taken)),
      field("Quota", h("input", { name: "slots", type: "number", min: 0, value: slots }),
        "The most slots that its jobs may hold together. Empty for no limit."),
    ],
    confirm: "Save team",
    action: (values) => api.put(api.path`teams/${name ?? values.name}`,
      { slots: values.slots ? Number(values.slots) : null }),
  });
  if (saved) toast("The team is saved.");
}

function usage({ slots, used_slots }) {
  if (slots == null) return `${used_slots}, with no limit`;
  return meter(used_slots / slots, `${used_slots} of ${slots}`, used_slots < slots ? "info" : "warning");
}

export function showTeams(panel, signal) {
  collection(panel, {
    signal,
    route: "teams",
    noun: "team",
    about: "A job belongs to the team of the token that submitted it, and counts against that team's quota.",
    columns: [
      { title: "Slots", cell: usage },
      { title: "Jobs", class: "wide", cell: (team) => jobLinks(team.jobs) },
    ],
    mayChange: may("admin"),
    add: (taken) => edit({}, taken),
    actions: { Edit: edit },
    removal: { verb: "Delete", done: "deleted", effect: "A team that still has tokens or jobs cannot be deleted." },
  });
}

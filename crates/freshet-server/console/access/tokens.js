// Named tokens: making one, whose secret is shown once, and revoking one.

import * as api from "../lib/api.js";
import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { collection, nameInput } from "../ui/collection.js";
import { dialog } from "../ui/dialog.js";
import { field, select } from "../ui/forms.js";
import { badge, copyButton, timeAgo } from "../ui/parts.js";
import { notice } from "../ui/states.js";
import { toast } from "../ui/toast.js";

const DAY_MS = 86_400_000;
const ROLES = [
  ["viewer", "Viewer: reads jobs, logs and the catalog"],
  ["developer", "Developer: also runs SQL and its team's jobs"],
  ["admin", "Admin: does everything"],
];
const LIFETIMES = [["", "Never"], ...[1, 30, 90, 365].map((days) => [days * DAY_MS, `In ${format.plural(days, "day")}`])];

async function add(taken) {
  const teams = await api.get("teams").catch((problem) => toast(problem.message, "error"));
  const created = teams && (await dialog({
    title: "New token",
    body: [
      field("Name", nameInput(taken), "The person or program that will use it, as the audit log will name them."),
      field("Role", select({ name: "role" }, ROLES)),
      h("div", { class: "halves" },
        field("Team", select({ name: "team" }, [["", "None"], ...teams.map((team) => team.name)])),
        field("Expires", select({ name: "lifetime" }, LIFETIMES))),
    ],
    confirm: "Create token",
    action: ({ name, role, team, lifetime }) => api.post("tokens",
      { name, role, team: team || null, lifetime_ms: Number(lifetime) || null }),
  }));
  if (!created) return;
  const secret = h("input", { class: "mono", readonly: true, value: created.secret, onfocus: () => secret.select() });
  await dialog({
    title: `The token of ${created.name}`,
    body: [
      field("Secret", secret),
      h("div", { class: "row" },
        h("div", { class: "spacer" }, notice("warning", "Copy it now. It is never shown again.")),
        copyButton(created.secret, "the secret")),
    ],
    dismiss: "Done",
  });
}

function expiry({ expires_at }) {
  if (!expires_at) return h("span", { class: "muted" }, "Never");
  return new Date(expires_at) < Date.now() ? badge("Expired", "error") : format.dateTime(expires_at);
}

export function showTokens(panel, signal) {
  collection(panel, {
    signal,
    route: "tokens",
    noun: "token",
    about: "A token signs in to the console, the command line and the API. Only its hash is stored.",
    columns: [
      { title: "Role", cell: (token) => badge(format.capital(token.role), token.role === "viewer" ? "neutral" : "info") },
      { title: "Team", cell: (token) => token.team ?? format.MISSING },
      { title: "Expires", cell: expiry },
      { title: "Created", class: "wide", cell: (token) => [timeAgo(token.created_at), ` by ${token.created_by}`] },
    ],
    mayChange: true,
    add,
    removal: { verb: "Revoke", done: "revoked", effect: "It stops working at once. The jobs that it submitted run on." },
  });
}

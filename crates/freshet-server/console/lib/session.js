// Who is signed in, and what their role allows. The server decides; this only keeps refused actions out of sight.

import * as api from "./api.js";

const ROLES = ["viewer", "developer", "admin"];

/** @type {{name: string, role: string, team?: string} | null} */
export let caller = null;

/** Asks the server whose token is held. */
export async function identify() {
  caller = await api.get("whoami");
}

/** @param {"viewer" | "developer" | "admin"} role */
export function may(role) {
  return ROLES.indexOf(caller?.role) >= ROLES.indexOf(role);
}

/** Whether the user may change this job: an admin any, and a developer those of their own team. */
export function mayChange(job) {
  return may("admin") || (may("developer") && (job.team ?? null) === (caller.team ?? null));
}

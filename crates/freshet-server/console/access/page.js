// Who may do what, and who did what. All roles see the teams; the rest is for admins.

import { fill } from "../lib/dom.js";
import { setAddress } from "../lib/router.js";
import { may } from "../lib/session.js";
import { pageHeader } from "../ui/parts.js";
import { tabs } from "../ui/tabs.js";
import { showAudit } from "./audit.js";
import { showTeams } from "./teams.js";
import { showTokens } from "./tokens.js";

/** @param {import("../pages.js").Visit} visit */
export default function show({ root, segments: [selected], signal }) {
  const all = [
    may("admin") && { name: "tokens", title: "Tokens", show: showTokens },
    { name: "teams", title: "Teams", show: showTeams },
    may("admin") && { name: "audit", title: "Audit log", show: showAudit },
  ];
  fill(root,
    pageHeader("Access",
      may("admin") ? "Who may do what, and who did what." : "Only admins see the tokens and the audit log."),
    tabs({ label: "Access", tabs: all, selected, signal, onSelect: (name) => setAddress("access", name) }));
}

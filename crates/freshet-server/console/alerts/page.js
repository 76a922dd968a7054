// What is firing, the rules that raise alerts, and the webhooks that are told.

import * as api from "../lib/api.js";
import { fill } from "../lib/dom.js";
import { setAddress } from "../lib/router.js";
import { jobLink, pageHeader, timeAgo } from "../ui/parts.js";
import { severityBadge } from "../ui/severity.js";
import { empty, live, prose } from "../ui/states.js";
import { table } from "../ui/table.js";
import { tabs } from "../ui/tabs.js";
import { showRules } from "./rules.js";
import { showWebhooks } from "./webhooks.js";

const COLUMNS = [
  { title: "Severity", cell: (alert) => severityBadge(alert.severity) },
  { title: "Job", cell: (alert) => jobLink(alert.job) },
  { title: "What is wrong", class: "wide", cell: (alert) => prose(alert.finding?.summary ?? alert.text) },
  { title: "Raised by", cell: (alert) => (alert.rule ? `Rule ${alert.rule}` : "The doctor") },
  { title: "Fired", cell: (alert) => timeAgo(alert.fired_at) },
];

function showFiring(panel, signal) {
  live(panel, {
    signal,
    load: () => api.get("alerts", { signal }),
    render: (rows) =>
      rows.length
        ? table({ label: "Firing alerts", rows, key: (alert) => alert.id, columns: COLUMNS })
        : empty("Nothing is firing", "The doctor's findings and the alerts of your rules appear here while they hold."),
  });
}

/** @param {import("../pages.js").Visit} visit */
export default function show({ root, segments: [selected], signal }) {
  const all = [
    { name: "firing", title: "Firing", show: showFiring },
    { name: "rules", title: "Rules", show: showRules },
    { name: "webhooks", title: "Webhooks", show: showWebhooks },
  ];
  fill(root,
    pageHeader("Alerts", "What is wrong with jobs, and who is told."),
    tabs({ label: "Alerts", tabs: all, selected, signal, onSelect: (name) => setAddress("alerts", name) }));
}

// What has gone wrong with a job lately: restarts, failed checkpoints, and rows that were dropped.

import * as api from "../lib/api.js";
import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { badge, facts } from "../ui/parts.js";
import { empty, live } from "../ui/states.js";
import { table } from "../ui/table.js";

const COLUMNS = [
  { title: "Time", cell: (row) => format.dateTime(row.at) },
  { title: "What", cell: (row) => badge(row.what, row.tone) },
  { title: "Error", class: "wide", cell: (row) => h("pre", null, row.error) },
];

function render({ status }, { restarts, failed_checkpoints }) {
  const rows = [
    ...restarts.map((row) => ({ ...row, what: "Restart", tone: "error" })),
    ...failed_checkpoints.map((row) => ({ ...row, what: "Checkpoint failed", tone: "warning" })),
  ].sort((a, b) => Date.parse(b.at) - Date.parse(a.at));
  if (status.state === "failed") rows.unshift({ what: "Job failed", tone: "error", error: status.error });
  return [
    facts([
      ["Restarts", format.count(status.restarts)],
      ["Bad records", format.count(status.bad_records)],
      ["Late rows", format.count(status.late_rows)],
      ["Stray retractions", format.count(status.stray_retractions)],
    ], "stats"),
    rows.length
      ? table({ label: "Errors", rows, key: (row) => row.at + row.what, columns: COLUMNS })
      : empty("No recent errors", "The causes of restarts and of failed checkpoints in the last 12 hours appear here."),
  ];
}

/** @param {import("./page.js").Job} job */
export default function show(panel, job, signal) {
  const load = () => api.get(`${job.route}/series`, { query: { minutes: 720 }, signal });
  live(panel, { signal, load, render: (series) => render(job, series) });
}

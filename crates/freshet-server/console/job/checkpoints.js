// A job's savepoints and retained checkpoints, and restoring from one.

import * as api from "../lib/api.js";
import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { button } from "../ui/forms.js";
import { copyButton, section, timeAgo } from "../ui/parts.js";
import { empty, live, notice } from "../ui/states.js";
import { table } from "../ui/table.js";
import { changeAfterReview } from "./actions.js";

function restore(job, { id, kind, url, completed_at }) {
  return changeAfterReview(job, "restore", {
    title: `Restore ${job.name} from ${kind} ${id}`,
    text: `The job goes back to its state of ${format.dateTime(completed_at)} and reads its sources again from there. ` +
      "What its sinks have committed since then stays, so they may get those rows twice.",
    request: { from: url },
    confirm: "Restore job",
    danger: true,
    done: "The job is restored.",
  });
}

function list(job, label, rows) {
  // An active job is at that state already, and deletes it with its next checkpoint.
  const isLatest = (row) => job.isActive() && row.kind === "checkpoint" && row === rows.at(-1);
  const actions = (row) => [
    copyButton(row.url, `the URL of ${row.kind} ${row.id}`),
    job.mayChange() && !isLatest(row) &&
      button("Restore", () => restore(job, row), { class: "small", "aria-label": `Restore from ${row.kind} ${row.id}` }),
  ];
  // The rows have no keys, so that the focus stays when a checkpoint takes the place of another.
  return table({
    label,
    rows: rows.toReversed(),
    columns: [
      { title: "Number", cell: (row) => row.id },
      { title: "Completed", cell: (row) => timeAgo(row.completed_at) },
      { title: "Took", class: "number", cell: (row) => format.duration(row.duration_ms) },
      { title: "Size", class: "number", cell: (row) => format.bytes(row.bytes) },
      { title: "URL", class: "wide", cell: (row) => h("span", { class: "mono muted" }, row.url) },
      { title: "Actions", class: "actions", cell: actions },
    ],
  });
}

function mirror({ url, checkpoint, completed_at, error }) {
  const holds = checkpoint == null
    ? "has no checkpoint yet."
    : [`has checkpoint ${checkpoint}, completed `, timeAgo(completed_at), "."];
  return notice(error ? "warning" : "info", h("p", null, "The mirror at ", h("code", null, url), " ", holds),
    error && h("p", null, format.capital(error)));
}

/** @param {import("./page.js").Job} job */
export default function show(panel, job, signal) {
  const part = (title, rows, ...none) => section(title, null, rows.length ? list(job, title, rows) : empty(...none));
  live(panel, {
    signal,
    load: () => api.get(`${job.route}/checkpoints`, { signal }),
    render: (all) => {
      const { checkpoint = [], savepoint = [] } = Object.groupBy(all, (row) => row.kind);
      return [
        job.status.mirror && mirror(job.status.mirror),
        part("Checkpoints", checkpoint, "No checkpoints yet",
          "A running job takes one at every execution.checkpointing.interval."),
        part("Savepoints", savepoint, "No savepoints",
          "A savepoint is a copy of the job's state that is never deleted. Stopping the job takes one too."),
      ];
    },
  });
}

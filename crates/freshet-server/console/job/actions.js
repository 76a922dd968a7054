// What can be done to a job, each behind a dialog that says what will happen.

import * as api from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { link } from "../lib/router.js";
import { dialog } from "../ui/dialog.js";
import { button, checkbox, field } from "../ui/forms.js";
import { upgradeReport } from "../ui/report.js";
import { loading, problemNotice } from "../ui/states.js";
import { toast } from "../ui/toast.js";

/** @typedef {import("./page.js").Job} Job */

/** Asks, and then posts `request(values)` to the job's `route`. */
async function change(job, route, { request, done, ...look }) {
  const changed = await dialog({ ...look, action: (values) => api.post(`${job.route}/${route}`, request?.(values)) });
  if (!changed) return;
  toast(done);
  job.refresh();
}

/**
 * As `change`, for one that fits the job's state to a version. The report of a dry run is shown first.
 * @param {Job} job
 */
export function changeAfterReview(job, route, { request, text, ...look }) {
  const review = h("div", { class: "stack" }, loading("Comparing the state…"));
  const show = ({ report }) =>
    fill(review,
      upgradeReport(report),
      report?.refusals.length > 0 && checkbox("Go ahead, and lose that state", { name: "lose", required: true }));
  api.post(`${job.route}/${route}`, { ...request, dry_run: true, allow_state_loss: true })
    .then(show, (problem) => fill(review, problemNotice(problem)));
  const body = [h("p", null, text), review];
  return change(job, route,
    { ...look, body, wide: true, request: ({ lose }) => ({ ...request, allow_state_loss: !!lose }) });
}

const takeSavepoint = (job) =>
  change(job, "savepoint", {
    title: `Take a savepoint of ${job.name}`,
    body: h("p", null,
      "The job's state is copied to a folder of its own, which is never deleted. The job is not interrupted."),
    confirm: "Take savepoint",
    done: "The savepoint is taken.",
  });

const stop = (job) =>
  change(job, "stop", {
    title: `Stop ${job.name}`,
    body: h("p", null,
      "The job commits what it has read, takes a savepoint and frees its slots. You can start it again from there."),
    confirm: "Stop job",
    done: "The job is stopped.",
  });

const start = (job) =>
  change(job, "start", {
    title: `Start ${job.name}`,
    body: h("p", null, "The job continues from its last checkpoint."),
    confirm: "Start job",
    done: "The job is starting.",
  });

const cancel = (job) =>
  change(job, "cancel", {
    title: `Cancel ${job.name}`,
    body: h("p", null,
      "The job ends at once, with no savepoint, and cannot be started again. Its retained checkpoints stay.",
      job.status.holds.map((held) => ` So does ${held}, which keeps the server's log from being removed.`).join("")),
    confirm: "Cancel job",
    dismiss: "Keep job",
    danger: true,
    done: "The job is cancelled.",
  });

function rescale(job) {
  const { parallelism, elastic } = job.status;
  const input = h("input",
    { name: "parallelism", type: "number", min: 1, max: 256, required: true, value: parallelism || 1 });
  const now = `It has ${plural(parallelism, "slot")} now${elastic ? ", and will no longer follow the cluster's size" : ""}.`;
  return change(job, "rescale", {
    title: `Rescale ${job.name}`,
    body: [h("p", null, "The job pauses at a checkpoint and continues with its state."), field("Parallelism", input, now)],
    confirm: "Rescale job",
    request: (values) => ({ parallelism: Number(values.parallelism) }),
    done: "The job takes its new size as soon as there are slots for it.",
  });
}

/** The buttons that the job's state and the user's role allow. @param {Job} job */
export function actionButtons(job) {
  if (!job.mayChange()) return [];
  const { state } = job.status;
  const paused = state === "stopped" || state === "failed";
  const open = job.isActive() || paused;
  return [
    open && h("a", { class: "button", href: link("workspace", { job: job.name }) }, "Edit SQL"),
    state === "running" && button("Savepoint", () => takeSavepoint(job)),
    open && button("Rescale", () => rescale(job)),
    job.isActive() && button("Stop", () => stop(job), { icon: "stop", key: "run" }),
    paused && button("Start", () => start(job), { icon: "play", class: "primary", key: "run" }),
    open && button("Cancel", () => cancel(job)),
  ];
}

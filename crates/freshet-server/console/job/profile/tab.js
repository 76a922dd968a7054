// Samples a running job's call stacks on request, and shows where its CPU time goes.

import * as api from "../../lib/api.js";
import { fill, h } from "../../lib/dom.js";
import * as format from "../../lib/format.js";
import { button, searchBox, select } from "../../ui/forms.js";
import { meter, section } from "../../ui/parts.js";
import { empty, loading, notice, problemNotice } from "../../ui/states.js";
import { table } from "../../ui/table.js";
import { flameGraph } from "./flame.js";
import { callTree, hottest, total } from "./tree.js";

/** Each open job's last profile, so that a look at another tab does not lose it. */
const profiles = new WeakMap();

function result({ stacks, samples, frequency, duration_ms }) {
  if (!samples) return empty("The job was idle",
    "It used too little CPU time to be sampled. Record for longer, or while rows are flowing.");
  const flame = flameGraph(callTree(stacks));
  const matched = h("span", { class: "muted", role: "status" });
  const onSearch = (value) => {
    const text = value.toLowerCase();
    const matching = stacks.filter((stack) => stack.frames.some((name) => name.toLowerCase().includes(text)));
    fill(matched, text && `In ${format.percent(total(matching) / samples)} of the samples`);
    flame.search(text);
  };
  const cores = samples / frequency / (duration_ms / 1000);
  return [
    section(`${format.plural(samples, "sample")} in ${format.duration(duration_ms)}, or ${cores.toFixed(2)} cores`,
      [matched, searchBox("Find a function", onSearch), button("Zoom out", flame.reset)],
      flame.element),
    section("Where samples ended", null, table({
      label: "Hottest functions",
      rows: hottest(stacks, 10),
      columns: [
        { title: "In itself", cell: (row) => meter(row.own / samples) },
        { title: "With its calls", class: "number", cell: (row) => format.percent(row.all / samples) },
        { title: "Function", class: "wide", cell: (row) => h("span", { class: "mono" }, row.name) },
      ],
    })),
  ];
}

/** @param {import("../page.js").Job} job */
export default function show(panel, job, signal) {
  const outcome = h("div", { class: "stack" });
  const length = select({ "aria-label": "How long to record" }, [1, 5, 15, 30].map((s) => [s * 1000, `for ${s} s`]), 5000);
  const start = button("Record", record, { class: "primary" });

  function draw(profile) {
    fill(outcome, profile.problems.map((problem) => notice("warning", format.capital(problem))), result(profile));
  }

  async function record() {
    if (start.ariaBusy) return;
    start.ariaBusy = true;
    const duration_ms = Number(length.value);
    fill(outcome, loading(`Recording for ${format.duration(duration_ms)}…`));
    try {
      profiles.set(job, await api.post(`${job.route}/profile`, { duration_ms }, { signal }));
      draw(profiles.get(job));
    } catch (problem) {
      fill(outcome, problemNotice(problem));
    }
    start.ariaBusy = null;
  }

  fill(panel, h("div", { class: "row" }, start, length), outcome);
  if (profiles.has(job)) draw(profiles.get(job));
  else fill(outcome, empty("See where the job spends its CPU time",
    "Recording samples the call stacks of the job's tasks on all its workers, while it runs on."));
}

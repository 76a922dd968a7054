// Charts of a job, or of one of its operators, over a chosen stretch of time.

import * as api from "../../lib/api.js";
import { fill, h, patch } from "../../lib/dom.js";
import * as format from "../../lib/format.js";
import { address, setAddress } from "../../lib/router.js";
import { select } from "../../ui/forms.js";
import { empty, live } from "../../ui/states.js";
import { chart } from "./chart.js";

const RANGES = [[2, "Last 2 minutes"], [15, "Last 15 minutes"], [60, "Last hour"], [720, "Last 12 hours"]];

const timed = (list) => list.map((entry) => ({ ...entry, ms: Date.parse(entry.at) }));

/** @returns {import("./chart.js").Chart[]} Those that have something to show. */
function charts(points, checkpoints, ofOperator) {
  const own = [
    { title: "Rows", unit: format.rate, lines: { In: "rows_in_per_second", Out: "rows_out_per_second" } },
    { title: "Load", unit: format.percent, top: 1, lines: { Busy: "busy", ...(!ofOperator && { Blocked: "blocked" }) } },
    {
      title: "State",
      unit: format.bytes,
      lines: { "In memory": "state_memory_bytes", Checkpointed: "state_stored_bytes" },
    },
    {
      title: "Dropped rows",
      unit: format.rate,
      lines: { Late: "late_rows_per_second", ...(!ofOperator && { Bad: "bad_records_per_second" }) },
    },
  ];
  const jobWide = [
    { title: "Watermark delay", unit: format.duration, lines: { Greatest: "watermark_delay_ms" } },
    { title: "Lag", unit: format.compact, lines: { Records: "lag" } },
    { title: "Checkpoint time", unit: format.duration, points: checkpoints, lines: { Took: "duration_ms" } },
    { title: "Checkpoint size", unit: format.bytes, points: checkpoints, lines: { Size: "size_bytes" } },
  ];
  const hasValues = ({ points, lines }) => points.some((point) => Object.values(lines).some((field) => point[field] != null));
  return [...own, ...(ofOperator ? [] : jobWide)].map((each) => ({ points, ...each })).filter(hasValues);
}

/** @param {import("../page.js").Job} job */
export default function show(panel, job, signal) {
  const { query } = address();
  const choice = { minutes: query.get("minutes") ?? 15, operator: query.get("operator") ?? "" };
  const body = h("div", { class: "stack" });
  let cursor;

  function onCursor(ms) {
    cursor = ms;
    redraw();
  }

  function render(series) {
    const points = timed(series.points);
    if (points.length < 2) return empty("Nothing to chart yet",
      "The job has not run in this stretch of time, or has only just started.");
    const [from, to] = [points[0].ms, points.at(-1).ms];
    const within = (list) => timed(list).filter(({ ms }) => ms >= from && ms <= to);
    const marks = within(series.restarts).map(({ ms }) => ms);
    return [
      h("div", { class: "charts" },
        charts(points, within(series.checkpoints), choice.operator)
          .map((each) => chart(each, { from, to, cursor, marks, onCursor }))),
      marks.length > 0 && h("p", { class: "muted small" }, "A dashed red line marks a restart."),
    ];
  }

  function onchange({ currentTarget: { name, value } }) {
    choice[name] = value;
    setAddress("jobs", job.name, "charts", choice);
    refresh();
  }

  const load = () => api.get(`${job.route}/series`, { query: choice, signal });
  const { refresh, redraw } = live(body, { signal, load, render });
  const controls = h("div", { class: "row" });
  const showControls = (operators) =>
    patch(controls,
      select({ name: "minutes", "aria-label": "Time", onchange }, RANGES, choice.minutes),
      select({ name: "operator", "aria-label": "Operator", onchange },
        [["", "The whole job"],
          ...operators.map(({ id, number, kind, table }) => [id, `#${number} ${kind} ${table ?? ""}`])],
        choice.operator));
  showControls([]);
  // If this fails, so does the series, which says why.
  api.get(`${job.route}/graph`, { signal }).then(({ operators }) => showControls(operators), () => {});
  fill(panel, controls, body);
}

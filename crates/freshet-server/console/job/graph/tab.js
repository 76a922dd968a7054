// A job's live graph, with the job's totals above it and the chosen operator beside it.

import * as api from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import * as format from "../../lib/format.js";
import { address, setAddress } from "../../lib/router.js";
import { button } from "../../ui/forms.js";
import { facts } from "../../ui/parts.js";
import { empty, live } from "../../ui/states.js";
import { diagram, legend } from "./diagram.js";
import { layOut } from "./layout.js";
import { operatorDetails } from "./operator.js";

/** A wide graph shrinks to fit, but no further than can be read; the rest scrolls. */
const LEAST_FITTED_SCALE = 0.7;
const MARGINS = 52;
const DETAILS_WIDTH = 346;

function totals({ status }, { operators, edges, running }) {
  const sum = (some, value) => some.reduce((sum, operator) => sum + value(operator), 0);
  const without = (end) => operators.filter(({ number }) => !edges.some((edge) => edge[end] === number));
  const rate = (some, field) => format.rate(running ? sum(some, (operator) => operator[field]) : null);
  const lags = Object.values(status.lag);
  const timed = without("to").filter((source) => running && source.watermark_delay_ms != null);
  const [slowest] = timed.sort((a, b) => b.watermark_delay_ms - a.watermark_delay_ms);
  return facts([
    ["Rows in", rate(without("to"), "rows_out_per_second")],
    ["Rows out", rate(without("from"), "rows_in_per_second")],
    ["Rows read", h("span", { title: format.count(status.rows_read) }, format.compact(status.rows_read))],
    lags.length > 0 && ["Lag", format.compact(sum(lags, Number))],
    slowest && ["Watermark",
      [format.behind(slowest.watermark_delay_ms), " ", h("span", { class: "muted" }, slowest.table)]],
    ["Checkpointed state", format.bytes(sum(operators, (operator) => operator.state?.stored_bytes ?? 0))],
    ["Last checkpoint", format.count(status.last_checkpoint)],
  ], "stats");
}

/** @param {import("../page.js").Job} job */
export default function show(panel, job, signal) {
  let selected = address().query.get("operator") ?? undefined;
  let chosenScale;
  let laidOut = {};

  function layoutOf({ operators, edges }) {
    const shape = JSON.stringify([operators.length, edges.map(({ from, to }) => [from, to])]);
    if (laidOut.shape !== shape) laidOut = { shape, ...layOut(operators.map((operator) => operator.number), edges) };
    return laidOut;
  }

  function onSelect(id) {
    selected = id;
    setAddress("jobs", job.name, "graph", { operator: id });
    redraw();
  }

  function zoomButton(label, icon, scale) {
    const zoom = () => {
      chosenScale = Math.min(1.5, Math.max(0.2, scale));
      redraw();
    };
    return button("", zoom, { class: "quiet small", icon, "aria-label": label, title: label, key: label });
  }

  function render(graph) {
    if (!graph.operators.length) return empty("No graph yet", "It appears once the job has started.");
    const layout = layoutOf(graph);
    const room = panel.clientWidth - MARGINS;
    // At first the busiest is chosen, if there is room for its details beside the graph.
    if (selected === undefined) {
      const busiest = graph.operators.reduce((a, b) => (b.busy > a.busy ? b : a));
      selected = layout.width + DETAILS_WIDTH <= room ? busiest.id : null;
    }
    const operator = graph.operators.find(({ id }) => id === selected);
    const scale = chosenScale ?? Math.min(1, Math.max(LEAST_FITTED_SCALE, room / layout.width));
    const flagged = job.findings.map((finding) => finding.operator);
    return [
      totals(job, graph),
      h("div", { class: "graph" },
        h("section", { class: "card", "aria-label": "Graph" },
          h("header", { class: "row" },
            legend(), zoomButton("Zoom out", "minus", scale / 1.25), zoomButton("Zoom in", "plus", scale * 1.25)),
          h("div", { class: "canvas" }, diagram(graph, layout, { scale, selected, flagged, onSelect }))),
        operator && operatorDetails(job, graph, operator)),
    ];
  }

  const { redraw } = live(panel, { signal, everyMs: 1000, load: () => api.get(`${job.route}/graph`, { signal }), render });
  addEventListener("resize", redraw, { signal });
}

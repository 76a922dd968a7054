// Draws a job's operators and the edges between them. Load is told by a word and a figure as well as by colour.

import { h, svg } from "../../lib/dom.js";
import * as format from "../../lib/format.js";
import { icon } from "../../ui/icons.js";
import { BOX } from "./layout.js";

/** The first that fits a chain is the load of all its operators, since they share a thread. */
const LOADS = [
  { word: "Saturated", tone: "error", meaning: "over 85% busy", fits: (chain) => chain.busy > 0.85 },
  { word: "Blocked", tone: "blocked", meaning: "waits for what follows", fits: (chain) => chain.blocked > 0.3 },
  { word: "Busy", tone: "warning", meaning: "over 50%", fits: (chain) => chain.busy > 0.5 },
];

export function legend() {
  const entry = ({ word, tone, meaning }) =>
    h("li", null, h("span", { class: ["swatch", tone] }), word, h("span", { class: "muted" }, meaning));
  return h("ul", { class: "plain legend small", "aria-label": "Legend" },
    entry({ word: "Light" }), ["Busy", "Saturated", "Blocked"].map((word) => entry(LOADS.find((load) => load.word === word))));
}

function measures({ watermark_delay_ms, state, lag }) {
  return [
    state && `State ${format.bytes(Math.max(state.memory_bytes, state.stored_bytes))}`,
    lag > 0 && `Lag ${format.compact(lag)}`,
    watermark_delay_ms != null && `Watermark ${format.behind(watermark_delay_ms)}`,
  ].filter(Boolean);
}

function box(operator, { chain, corner, running, flagged, selected, onSelect }) {
  const load = running && LOADS.find((load) => load.fits(chain));
  const facts = measures(operator);
  return h("button", {
    key: operator.id,
    class: ["operator", load?.tone],
    style: { left: `${corner.x}px`, top: `${corner.y}px`, width: `${BOX.width}px`, height: `${BOX.height}px`, "--busy": format.percent(operator.busy) },
    "aria-pressed": selected,
    onclick: () => onSelect(operator.id),
  },
    h("span", { class: "line" },
      h("span", { class: "muted" }, `#${operator.number} `),
      h("strong", { class: "clip" }, operator.kind),
      flagged && h("span", { class: "flag", title: "The doctor has a finding" }, icon("warning")),
      h("span", { class: "spacer" }, " "),
      running && format.percent(operator.busy)),
    h("span", { class: "line small" },
      h("span", { class: ["clip spacer", !operator.table && "muted"] }, operator.table ?? operator.detail),
      load && h("strong", { class: "toned" }, ` ${load.word}`)),
    h("span", { class: "clip muted small" }, facts.length ? facts.join(" · ") : format.plural(chain.parallelism, "task")));
}

function arrow(edge, points, running) {
  const curve = (point, i) => {
    if (i % 2 === 0) return `${i ? "L" : "M"}${point.x} ${point.y}`;
    const middle = point.y - 20;
    return `C${points[i - 1].x} ${middle} ${point.x} ${middle - 4} ${point.x} ${point.y}`;
  };
  const [before, end] = points.slice(-2);
  const exchanged = edge.exchange !== "chained";
  const label = [running && format.rate(edge.rows_per_second), exchanged && edge.exchange].filter(Boolean).join(" · ");
  return [
    svg("path", { class: ["edge", exchanged && "exchanged"], d: points.map(curve).join("") }),
    svg("path", { class: "tip", d: `M${end.x} ${end.y}l-4 -7h8z` }),
    svg("text", { x: (before.x + end.x) / 2, y: (before.y + end.y) / 2 + 1 }, label),
  ];
}

/**
 * @param {any} graph A `JobDiagram`.
 * @param {ReturnType<typeof import("./layout.js").layOut>} layout
 * @param {{scale: number, selected: string, flagged: string[], onSelect: (id: string) => void}} view
 */
export function diagram({ operators, edges, chains, running }, { width, height, boxes, paths }, view) {
  const arrows = edges.map((edge, i) => arrow(edge, paths[i], running));
  return h("div", { class: "diagram", style: { width: `${width}px`, height: `${height}px`, zoom: view.scale } },
    // The labels come last, so that no line crosses one.
    svg("svg", { width, height }, arrows.map((parts) => parts.slice(0, 2)), arrows.map((parts) => parts[2])),
    operators.map((operator) =>
      box(operator, {
        chain: chains.find((chain) => chain.number === operator.chain),
        corner: boxes.get(operator.number),
        running,
        flagged: view.flagged.includes(operator.id),
        selected: operator.id === view.selected,
        onSelect: view.onSelect,
      })));
}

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
    entry({ word: "Light" }),
    ["Busy", "Saturated", "Blocked"].map((word) => entry(LOADS.find((load) => load.word === word))));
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
  return h("button", {
    key: operator.id,
    class: ["operator", load?.tone],
    style: {
      left: `${corner.x}px`,
      top: `${corner.y}px`,
      width: `${BOX.width}px`,
      height: `${BOX.height}px`,
      "--busy": format.percent(operator.busy),
    },
    "aria-pressed": selected,
    onclick: (event) => {
      onSelect(selected ? null : operator.id);
      event.currentTarget.scrollIntoView({ block: "nearest", inline: "nearest" });
    },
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
    h("span", { class: "clip muted small" }, measures(operator).join(" · ")));
}

function arrow({ exchange, points }, chosen) {
  const step = ({ x, y }, i) => {
    if (i % 2 === 0) return `${i ? "L" : "M"}${x} ${y}`;
    const from = points[i - 1];
    return `C${from.x} ${from.y + 0.6 * (y - from.y)} ${x} ${from.y + 0.3 * (y - from.y)} ${x} ${y}`;
  };
  const end = points.at(-1);
  return svg("g", { class: [chosen && "chosen"] },
    svg("path", { class: ["edge", exchange !== "chained" && "exchanged"], d: points.map(step).join("") }),
    svg("path", { class: "tip", d: `M${end.x} ${end.y}l-4 -7h8z` }));
}

/** What an operator emits, beside the edges that leave it, on the side that they turn away from. */
function output(edges, running) {
  const [first, ...others] = edges.toSorted((a, b) => b.points[0].x - a.points[0].x);
  const leftwards = first.points[1].x > first.points[0].x + 8;
  const { x, y } = ((leftwards && others.at(-1)) || first).points[0];
  const kind = others.length === 0 && !["chained", "forward"].includes(first.exchange) && first.exchange;
  return svg("text", { class: [leftwards && "before"], x: x + (leftwards ? -8 : 8), y: y + (others.length ? 13 : 19) },
    [running && format.rate(first.rows_per_second), kind].filter(Boolean).join(" · "));
}

/**
 * @param {any} graph A `JobDiagram`.
 * @param {ReturnType<typeof import("./layout.js").layOut>} layout
 * @param {{scale: number, selected: string | null, flagged: string[], onSelect: (id: string | null) => void}} view
 */
export function diagram({ operators, edges, chains, running }, { width, height, boxes, paths }, view) {
  const routed = edges.map((edge, i) => ({ ...edge, points: paths[i] }));
  const chosen = operators.find(({ id }) => id === view.selected)?.number;
  return h("div", { class: "diagram", style: { width: `${width}px`, height: `${height}px`, zoom: view.scale } },
    svg("svg", { width, height },
      routed.map((edge) => arrow(edge, edge.from === chosen || edge.to === chosen)),
      [...Map.groupBy(routed, (edge) => edge.from).values()].map((leaving) => output(leaving, running))),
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

// A line chart over time. Its legend gives the values at the cursor, which the pointer or the arrow keys move.

import { h, svg } from "../../lib/dom.js";
import * as format from "../../lib/format.js";

/**
 * @typedef {object} Chart
 * @property {string} title
 * @property {{ms: number}[]} points The oldest first.
 * @property {Record<string, string>} lines For each line's name, its field in the points.
 * @property {(value: number | null) => string} unit
 * @property {number} [top] The top of the scale. By default, a round figure above the highest value.
 */

/** @typedef {{from: number, to: number, cursor?: number, marks: number[], onCursor: (ms?: number) => void}} View */

const SIZE = 1000;
const LARGER_UNITS = new Map([
  [format.bytes, [2 ** 40, 2 ** 30, 2 ** 20, 2 ** 10]],
  [format.duration, [86_400_000, 3_600_000, 60_000]],
]);

/** The least value at or above `value` that is round in its unit, as is its half. */
function roundUp(value, unit) {
  const base = LARGER_UNITS.get(unit)?.find((size) => size <= value) ?? 1;
  const power = 10 ** Math.floor(Math.log10(value / base));
  return base * power * [1, 2, 3, 4, 6, 8, 10].find((step) => step * power * base >= value);
}

/** The stretches without a hole. Older points are sparser, so a hole is a step much longer than the one before it. */
function stretches(points, field) {
  const all = [];
  points.forEach((point, i) => {
    const [earlier, last] = [points[i - 2], points[i - 1]];
    const hole = earlier && point.ms - last.ms > Math.max(5000, 4 * (last.ms - earlier.ms));
    if (point[field] == null) return;
    if (last?.[field] == null || hole) all.push([]);
    all.at(-1).push(point);
  });
  return all;
}

/** @param {Chart} chart @param {View} view */
export function chart({ title, points, lines, unit, top }, { from, to, cursor, marks, onCursor }) {
  const values = Object.values(lines).flatMap((field) => points.map((point) => point[field] ?? 0));
  top ??= roundUp(Math.max(2, ...values), unit);
  const x = (ms) => Math.round((SIZE * (ms - from)) / (to - from));
  const y = (value) => Math.round(SIZE * (1 - Math.max(0, value) / top));
  const nearest = (best, point) => (Math.abs(point.ms - cursor) < Math.abs(best.ms - cursor) ? point : best);
  const current = cursor === undefined ? points.at(-1) : points.reduce(nearest);

  const line = (field, i) => {
    // A stretch starts with a step of no length, so that a lone point shows as a dot.
    const draw = (stretch) => `M${[stretch[0], ...stretch].map((point) => `${x(point.ms)} ${y(point[field])}`).join("L")}`;
    const under = (stretch) => `${draw(stretch)}V${SIZE}H${x(stretch[0].ms)}z`;
    const all = stretches(points, field);
    return svg("g", { class: `series-${i + 1}` },
      i === 0 && svg("path", { class: "area", d: all.map(under).join("") }),
      svg("path", { class: "line", d: all.map(draw).join("") }));
  };
  const upright = (ms, look) => svg("path", { class: look, d: `M${x(ms)} 0V${SIZE}` });
  const onpointermove = (event) => {
    const { left, width } = event.currentTarget.getBoundingClientRect();
    onCursor(from + ((event.clientX - left) / width) * (to - from));
  };
  const onkeydown = (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!step || event.altKey) return;
    event.preventDefault();
    onCursor(points[points.indexOf(current) + step]?.ms ?? current.ms);
  };
  const release = () => onCursor(undefined);
  const entry = ([name, field], i) =>
    h("li", { class: `series-${i + 1}` }, h("span", { class: "stroke" }), h("span", { class: "muted" }, name),
      h("strong", null, unit(current[field])));

  return h("figure", { class: "card chart", key: title, tabindex: 0, "aria-label": title, onkeydown, onblur: release },
    h("figcaption", { class: "row" },
      h("h2", null, title),
      h("span", { class: "muted small spacer" }, cursor !== undefined && format.clock(current.ms)),
      h("ul", { class: "plain legend small" }, Object.entries(lines).map(entry))),
    h("div", { class: "scale muted small", "aria-hidden": true },
      [top, top / 2, 0].map((value) => h("span", null, unit(value)))),
    svg("svg", { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: "none", "aria-hidden": true, onpointermove, onpointerleave: release },
      svg("path", { class: "grid", d: [0, SIZE / 2, SIZE].map((y) => `M0 ${y}H${SIZE}`).join("") }),
      marks.map((ms) => upright(ms, "mark")),
      Object.values(lines).map(line),
      cursor !== undefined && upright(current.ms, "cursor")),
    h("div", { class: "times muted small", "aria-hidden": true },
      [from, (from + to) / 2, to].map((ms) => h("span", null, format.clock(ms)))));
}

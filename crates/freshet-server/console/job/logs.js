// What a job has logged, on the coordinator and on its workers. It follows the end unless scrolled up.

import * as api from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { searchBox, select } from "../ui/forms.js";
import { live } from "../ui/states.js";

const MOST_LINES = 1000;
const LEVELS = [["debug", "All levels"], ["warn", "Warnings and errors"], ["error", "Errors only"]];
const TONES = { debug: "neutral", info: "neutral", warn: "warning", error: "error" };

function line({ id, at, level, worker, message }) {
  return h("li", { key: id, class: TONES[level] },
    h("time", { class: "muted", datetime: at }, format.dateTime(at)),
    h("span", { class: "toned" }, level.toUpperCase()),
    h("span", { class: "muted clip" }, worker ?? "coordinator"),
    h("span", null, message));
}

/** @param {import("./page.js").Job} job */
export default function show(panel, job, signal) {
  const box = h("div", { class: "card log", tabindex: 0, role: "region", "aria-label": "Log" });
  let text = "";
  let level = "debug";
  let held = { lines: [] };

  async function load() {
    const { lines, next: after } = held.level === level ? held : { lines: [] };
    const query = { level, after, limit: after === undefined ? 300 : MOST_LINES };
    const page = await api.get(`${job.route}/logs`, { query, signal });
    held = { level: query.level, next: page.next, lines: [...lines, ...page.lines].slice(-MOST_LINES) };
    return held.lines;
  }

  function render(lines) {
    if (box.scrollTop + box.clientHeight >= box.scrollHeight - 4) queueMicrotask(() => (box.scrollTop = box.scrollHeight));
    const shown = lines.filter(({ message, worker }) => `${worker ?? "coordinator"} ${message}`.toLowerCase().includes(text));
    if (shown.length) return h("ol", { class: "plain mono" }, shown.map(line));
    return h("p", { class: "muted" },
      text || level !== "debug" ? "No recent line matches." : "The job has logged nothing lately.");
  }

  const { refresh, redraw } = live(box, { signal, load, render });
  const onSearch = (value) => {
    text = value.toLowerCase();
    redraw();
  };
  const onchange = (event) => {
    level = event.currentTarget.value;
    refresh();
  };
  fill(panel,
    h("div", { class: "row" }, searchBox("Search the log", onSearch), select({ "aria-label": "Level", onchange }, LEVELS)),
    box);
}

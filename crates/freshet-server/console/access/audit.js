// The audit log, the newest first, a page at a time.

import * as api from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { button, select } from "../ui/forms.js";
import { badge } from "../ui/parts.js";
import { empty, live } from "../ui/states.js";
import { table } from "../ui/table.js";

const TONES = { done: "ok", refused: "error", failed: "warning" };

const COLUMNS = [
  { title: "Time", cell: (entry) => format.dateTime(entry.at) },
  {
    title: "Who",
    cell: (entry) => h("span", { title: entry.address }, entry.who ?? h("span", { class: "muted" }, "No valid token")),
  },
  { title: "Action", cell: (entry) => h("code", null, entry.action) },
  {
    title: "Target",
    cell: (entry) => h("div", { class: "clip name", title: entry.target }, entry.target ?? format.MISSING),
  },
  { title: "Outcome", cell: (entry) => badge(format.capital(entry.outcome), TONES[entry.outcome]) },
  { title: "Detail", class: "wide", cell: (entry) => h("span", { class: "muted" }, entry.detail) },
];

export function showAudit(panel, signal) {
  const body = h("div", { class: "stack" });
  let filters = {};
  /** The `before` of each page that was turned to. */
  let pages = [];

  function turnTo(befores) {
    pages = befores;
    refresh();
  }

  function onsubmit(event) {
    event.preventDefault();
    filters = Object.fromEntries(new FormData(event.currentTarget));
    turnTo([]);
  }

  const render = ({ entries, next }) => [
    entries.length
      ? table({ label: "Audit log", rows: entries, key: (entry) => entry.id, columns: COLUMNS })
      : empty("No entries",
        next == null ? "Every change, and every attempt at one, is recorded here." : "There may be older ones that match."),
    h("div", { class: "row" },
      pages.length > 0 && button("Newer", () => turnTo(pages.slice(0, -1))),
      next != null && button("Older", () => turnTo([...pages, next]))),
  ];
  const load = () => api.get("audit", { query: { ...filters, before: pages.at(-1), limit: 50 }, signal });
  const { refresh } = live(body, { signal, load, render, everyMs: 5000 });

  const input = (name, label) => h("input", { name, "aria-label": label, placeholder: label });
  const outcomes = [["", "Any outcome"], ...Object.keys(TONES).map((outcome) => [outcome, format.capital(outcome)])];
  fill(panel,
    h("form", { class: "row", role: "search", onsubmit },
      input("who", "Who"), input("action", "Action"), input("target", "Target"),
      select({ name: "outcome", "aria-label": "Outcome" }, outcomes),
      h("button", { class: "button" }, "Filter")),
    body);
}

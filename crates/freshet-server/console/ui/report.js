// The report of an upgrade: what becomes of each operator's state.

import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { badge } from "./parts.js";
import { notice, prose } from "./states.js";

const TONES = { kept: "ok", converted: "info", starts_empty: "warning", dropped: "error" };

const fateBadge = (fate) => badge(format.words(fate), TONES[fate]);

function operatorReport({ name, fate, bytes, notes, columns }) {
  const column = ({ name, fate, effect }) =>
    h("li", null, fateBadge(fate), h("span", null, effect ? prose(effect) : h("code", null, name)));
  return h("li", null,
    h("div", { class: "row" }, fateBadge(fate), h("strong", null, prose(name)),
      bytes > 0 && h("span", { class: "muted" }, format.bytes(bytes))),
    notes.map((note) => h("p", { class: "muted" }, prose(note))),
    columns.length > 0 && h("ul", null, columns.map(column)));
}

/** @param {{operators: any[], refusals: string[]} | null} report Null if the job has no state yet. */
export function upgradeReport(report) {
  if (!report?.operators.length) return notice("info", "The job has no state to carry over.");
  const refusals = report.refusals.map((refusal) => h("p", null, prose(format.capital(refusal))));
  return h("div", { class: "stack" },
    refusals.length > 0 && notice("warning", h("strong", null, "This would lose state or give wrong results."), refusals),
    h("ul", { class: "report", "aria-label": "Upgrade report" }, report.operators.map(operatorReport)));
}

// One table, view or function of the catalog: its columns, its lineage and its DDL.

import * as api from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { go, link, setAddress } from "../lib/router.js";
import { may } from "../lib/session.js";
import { button } from "../ui/forms.js";
import { icon } from "../ui/icons.js";
import { badge, copyButton } from "../ui/parts.js";
import { live, notice, problemNotice } from "../ui/states.js";
import { table } from "../ui/table.js";
import { tabs } from "../ui/tabs.js";
import { highlight, sqlBlock } from "../workspace/highlight.js";
import { quoteName } from "../workspace/tokens.js";
import { changeCatalog } from "./change.js";
import { lineageOf } from "./lineage.js";

function columnsOf({ columns, primary_key = [], partition_keys = [], watermark }) {
  const details = ({ name, extras, comment }) => h("div", { class: "row" },
    primary_key.includes(name) && badge("Primary key", "info"),
    partition_keys.includes(name) && badge("Partition"),
    extras && h("code", null, highlight(extras)),
    watermark?.column === name && [badge("Event time", "info"), h("code", null, highlight(watermark.expression))],
    comment && h("span", { class: "muted" }, comment));
  return table({
    label: "Columns",
    rows: columns,
    columns: [
      { title: "Column", cell: ({ name }) => h("code", null, name) },
      { title: "Type", cell: ({ type, nullable }) => h("code", { class: "muted" }, type, type && !nullable && " NOT NULL") },
      { title: "Details", class: "wide", cell: details },
    ],
  });
}

/** @param {any} entry As in `GET catalog`, with its `kind` and `path`. */
export function entryView(entry, selected, signal) {
  const { kind, path, ddl } = entry;
  const outcome = h("div");
  const drop = () => changeCatalog({ sql: `DROP ${kind.toUpperCase()} ${kind === "function" ? quoteName(path) : path}` })
    .then((dropped) => dropped && go("catalog"), (error) => fill(outcome, problemNotice(error)));
  const load = (signal) => () => api.get("lineage", { query: { name: path }, signal });
  return [
    h("header", { class: "page-header" },
      h("div", null,
        h("div", { class: "row" }, h("h2", null, entry.signature ?? path), badge(entry.options?.connector ?? entry.language ?? kind)),
        entry.comment && h("p", { class: "muted" }, entry.comment)),
      may("developer") && h("div", { class: "row" },
        entry.columns && h("a", { class: "button", href: link("workspace", { sql: `SELECT * FROM ${path};` }) }, icon("code"), "Query"),
        button("Drop", drop, { icon: "trash" }))),
    outcome,
    entry.error && notice("error", entry.error),
    tabs({
      label: `About ${path}`,
      selected,
      signal,
      onSelect: (tab) => setAddress("catalog", kind, path, { tab }),
      tabs: [
        entry.columns && { name: "columns", title: "Columns", show: (panel) => fill(panel, columnsOf(entry)) },
        { name: "lineage", title: "Lineage", show: (panel, signal) => live(panel, { signal, everyMs: 5000, load: load(signal), render: (lineage) => lineageOf(entry, lineage) }) },
        { name: "ddl", title: "DDL", show: (panel) => fill(panel, h("div", { class: "ddl" }, sqlBlock(ddl, "DDL"), copyButton(ddl, "the DDL"))) },
      ],
    }),
  ];
}

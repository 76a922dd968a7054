// The shared catalog: a list of what it holds, beside one entry. The address is `#/catalog/KIND/PATH?tab=TAB`.

import * as api from "../lib/api.js";
import { fill, h, patch } from "../lib/dom.js";
import { go, link, setAddress } from "../lib/router.js";
import { may } from "../lib/session.js";
import { button, searchBox } from "../ui/forms.js";
import { pageHeader } from "../ui/parts.js";
import { empty } from "../ui/states.js";
import { entryView } from "./entry.js";
import { askForTable } from "./table-form.js";

const KINDS = { table: "Tables", view: "Views", function: "Functions" };

function entriesOf({ tables, views, functions }) {
  const as = (kind) => (entry) => ({ path: entry.name, ...entry, kind });
  return [...tables.map(as("table")), ...views.map(as("view")), ...functions.map(as("function"))];
}

async function newTable() {
  const action = async (sql) => (await api.post("catalog/statements", { script: { sql } })).changes[0].path;
  const path = await askForTable({ declared: await api.get("connectors"), confirm: "Create", action });
  if (path) go("catalog", "table", path);
}

/** @param {import("../pages.js").Visit} visit */
export default async function ({ root, segments: [kind, path], query, signal }) {
  const entries = entriesOf(await api.get("catalog", { signal }));
  const header = pageHeader("Catalog", "Tables, views and functions that all jobs share.",
    may("developer") && button("New table", newTable, { icon: "plus", class: "primary" }));
  if (entries.length === 0) return fill(root, header, empty("The catalog is empty", "Add a table here, or apply a cell of DDL in the workspace."));
  const [list, detail] = [h("nav", { "aria-label": "Catalog" }), h("div", { class: "stack entry" })];
  let [chosen, search, leaving] = [undefined, "", new AbortController()];

  function drawList() {
    const matches = (entry) => [entry.path, ...(entry.columns ?? []).map(({ name }) => name)].some((name) => name.toLowerCase().includes(search));
    const item = (entry) => {
      // Going to the address would load the page again, and lose the search and the focus.
      const onclick = (event) => event.ctrlKey || event.metaKey || (event.preventDefault(), choose(entry));
      return h("a", { key: `${entry.kind} ${entry.path}`, href: link("catalog", entry.kind, entry.path), "aria-current": entry === chosen ? "true" : null, onclick },
        h("span", { class: "clip" }, entry.path), h("span", { class: "muted small" }, entry.options?.connector));
    };
    const groups = [...Map.groupBy(entries.filter(matches), ({ kind }) => kind)];
    patch(list, groups.map(([kind, found]) => [h("h2", { key: kind }, KINDS[kind]), found.map(item)]), groups.length === 0 && h("p", { class: "muted" }, "Nothing matches."));
  }

  function choose(entry, tab) {
    leaving.abort();
    [chosen, leaving] = [entry, new AbortController()];
    if (entry) setAddress("catalog", entry.kind, entry.path, { tab });
    fill(detail, entry ? entryView(entry, tab, AbortSignal.any([signal, leaving.signal])) : empty(`No such ${kind}`, "It may have been dropped or renamed."));
    drawList();
  }

  const onSearch = (text) => {
    search = text.trim().toLowerCase();
    drawList();
  };
  fill(root, header, h("div", { class: "catalog" }, h("div", { class: "card" }, searchBox("Find a name or a column", onSearch), list), detail));
  choose(kind ? entries.find((entry) => entry.kind === kind && entry.path === path) : entries[0], query.get("tab"));
}

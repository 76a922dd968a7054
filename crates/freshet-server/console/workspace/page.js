// The workspace: the list of notebooks, one of them, or a new one.
//
// `#/workspace/ID` is a saved one. `#/workspace/new`, `?job=NAME` and `?sql=TEXT` start one, and never run anything.

import * as api from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { link } from "../lib/router.js";
import { may } from "../lib/session.js";
import { icon } from "../ui/icons.js";
import { pageHeader, timeAgo } from "../ui/parts.js";
import { empty, live } from "../ui/states.js";
import { table } from "../ui/table.js";
import { Notebook } from "./notebook.js";

const COLUMNS = [
  { title: "Notebook", class: "wide", cell: ({ id, title }) => h("a", { href: link("workspace", id) }, title) },
  { title: "Saved by", cell: ({ saved_by }) => saved_by },
  { title: "Saved", cell: ({ saved_at }) => timeAgo(saved_at) },
];

function list(root, signal) {
  const notebooks = h("div");
  const create = may("developer") && h("a", { class: "button primary", href: link("workspace", "new") }, icon("plus"), "New notebook");
  fill(root, pageHeader("Workspace", "Write SQL, preview it safely, and make it a job.", create), notebooks);
  live(notebooks, {
    signal,
    everyMs: 5000,
    load: () => api.get("notebooks", { signal }),
    render: (rows) => rows.length > 0
      ? table({ label: "Notebooks", columns: COLUMNS, rows, key: ({ id }) => id })
      : empty("No notebooks yet", "A notebook holds cells of SQL. It is saved in the cluster, where everyone can open it."),
  });
}

async function ofJob(job, signal) {
  const { version } = await api.get(api.path`jobs/${job}`, { signal });
  const { sql, parameters } = await api.get(api.path`jobs/${job}/versions/${version}`, { signal });
  return { title: `Job ${job}`, cells: [sql], parameters, job };
}

/** @param {import("../pages.js").Visit} visit */
export default async function ({ root, segments: [id], query, signal }) {
  if (!id && !query.has("job") && !query.has("sql")) return list(root, signal);
  let stored = { title: "Untitled", cells: [query.get("sql") ?? ""] };
  if (query.has("job")) stored = await ofJob(query.get("job"), signal);
  else if (id && id !== "new") stored = await api.get(api.path`notebooks/${id}`, { signal });
  const notebook = new Notebook(stored, signal);
  root.classList.add("notebook");
  fill(root, notebook.elements);
  if (id === "new") notebook.focus();
}

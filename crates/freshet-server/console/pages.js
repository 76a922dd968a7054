// The console's sections, in the order of the navigation. The first segment of an address picks one.

/**
 * What a page's module exports as its default is called with this. It fills `root`, which is already in the document.
 * @typedef {object} Visit
 * @property {HTMLElement} root
 * @property {string[]} segments Those of the address after the section's own.
 * @property {URLSearchParams} query
 * @property {AbortSignal} signal Aborted when the user leaves.
 */

/**
 * @typedef {object} Section
 * @property {string} name
 * @property {string} title
 * @property {string} icon
 * @property {(segments: string[]) => Promise<{default: (visit: Visit) => any}>} load
 * @property {string[]} [styles] Loaded before the page shows.
 * @property {string} [role] The least that may see it.
 */

/** @type {Section[]} */
export const SECTIONS = [
  {
    name: "jobs",
    title: "Jobs",
    icon: "jobs",
    load: ([job]) => (job ? import("./job/page.js") : import("./jobs/page.js")),
    styles: ["job/job.css", "job/graph/graph.css", "job/charts/charts.css", "workspace/syntax.css"],
  },
  {
    name: "workspace",
    title: "Workspace",
    icon: "code",
    load: () => import("./workspace/page.js"),
    styles: ["workspace/syntax.css", "workspace/editor.css", "workspace/notebook.css", "catalog/form.css"],
  },
  {
    name: "catalog",
    title: "Catalog",
    icon: "database",
    load: () => import("./catalog/page.js"),
    styles: ["workspace/syntax.css", "catalog/catalog.css", "catalog/form.css"],
  },
  { name: "workers", title: "Workers", icon: "server", load: () => import("./workers/page.js") },
  { name: "alerts", title: "Alerts", icon: "bell", load: () => import("./alerts/page.js") },
  { name: "access", title: "Access", icon: "key", load: () => import("./access/page.js") },
  {
    name: "api",
    title: "API",
    icon: "braces",
    load: () => import("./reference/page.js"),
    styles: ["reference/reference.css"],
  },
];

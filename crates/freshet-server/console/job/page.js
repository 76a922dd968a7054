// One job: its status and actions, above tabs that are each loaded when first chosen.

import * as api from "../lib/api.js";
import { fill, h, patch } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { poll } from "../lib/poll.js";
import { link, setAddress } from "../lib/router.js";
import { mayChange } from "../lib/session.js";
import { stateBadge, timeAgo } from "../ui/parts.js";
import { empty, notice, problemNotice, prose } from "../ui/states.js";
import { tabs } from "../ui/tabs.js";
import { actionButtons } from "./actions.js";
import { findingsBadge } from "./findings.js";

/**
 * What each tab is given.
 * @typedef {object} Job
 * @property {string} name
 * @property {string} route Its place in the API.
 * @property {any} status The latest `JobStatus`.
 * @property {any[]} findings The doctor's latest.
 * @property {() => boolean} isActive
 * @property {() => boolean} mayChange
 * @property {() => void} refresh Loads the status again now.
 */

const TABS = {
  graph: ["Graph", () => import("./graph/tab.js")],
  charts: ["Charts", () => import("./charts/tab.js")],
  doctor: ["Doctor", () => import("./findings.js")],
  checkpoints: ["Checkpoints", () => import("./checkpoints.js")],
  errors: ["Errors", () => import("./errors.js")],
  logs: ["Logs", () => import("./logs.js")],
  versions: ["Versions", () => import("./versions.js")],
  profile: ["CPU profile", () => import("./profile/tab.js")],
};

export async function preloadTabs() {
  for (const [, load] of Object.values(TABS)) await load();
}

function header(job) {
  const { state, version, parallelism, elastic, restarts, submitted_at, submitted_by, team, error, waiting } = job.status;
  const about = [
    `Version ${version}`,
    `${format.plural(parallelism, "slot")}${elastic ? ", elastic" : ""}`,
    format.plural(restarts, "restart"),
    ["Submitted ", timeAgo(submitted_at), submitted_by && ` by ${submitted_by}`, team && ` (${team})`],
  ];
  const errorTitle = state === "failed" ? "The job failed" : "The last error";
  return [
    h("header", { class: "page-header" },
      h("div", null,
        h("div", { class: "row" },
          h("a", { class: "crumb", href: link("jobs") }, "Jobs"), h("h1", null, job.name), stateBadge(state)),
        h("p", { class: "muted dotted" }, about.map((part) => h("span", null, part)))),
      h("div", { class: "row", role: "group", "aria-label": "Actions" }, actionButtons(job))),
    error && notice(state === "failed" ? "error" : "warning", h("strong", null, errorTitle),
      h("p", null, prose(format.capital(error)))),
    waiting && notice("info", prose(format.capital(waiting))),
  ];
}

function missing(name) {
  return empty(`There is no job named ${name}`, "A query is forgotten once it ends.",
    h("a", { class: "button", href: link("jobs") }, "Go to the jobs"));
}

/** @param {import("../pages.js").Visit} visit */
export default function show({ root, segments: [name, selected], signal }) {
  document.title = `${name} · Freshet`;
  const top = h("div", { class: "stack" });
  const below = h("div");
  const count = h("span");
  /** @type {Job} */
  const job = {
    name,
    route: api.path`jobs/${name}`,
    findings: [],
    isActive: () => ["scheduling", "running", "recovering"].includes(job.status.state),
    mayChange: () => mayChange(job.status),
  };

  const tab = ([key, [title, load]]) =>
    (key !== "profile" || job.mayChange()) && {
      name: key,
      title: [title, key === "doctor" && count],
      show: (panel, signal) =>
        load().then(
          (module) => signal.aborted || module.default(panel, job, signal),
          () => fill(panel, problemNotice({ message: "This tab could not be loaded.", hint: "Reload the page." }))),
    };
  const get = (route) => api.get(route, { signal });
  const onSelect = (key) => setAddress("jobs", name, key);

  fill(root, top, below);
  // The first tab's code loads while the status does. If it cannot, the tab says so.
  TABS[Object.hasOwn(TABS, selected) ? selected : "graph"][1]().catch(() => {});
  job.refresh = poll(async () => {
    try {
      const [status, { findings }] = await Promise.all([get(job.route), get(`${job.route}/findings`)]);
      Object.assign(job, { status, findings });
    } catch (problem) {
      if (!(problem instanceof api.Problem)) throw problem;
      if (job.status && problem.kind === "unavailable") return;
      below.hidden = true;
      return patch(top, problem.status === 404 ? missing(name) : problemNotice(problem));
    }
    patch(top, header(job));
    patch(count, findingsBadge(job.findings));
    below.hidden = false;
    if (below.firstChild) return;
    fill(below, tabs({ label: "Job", tabs: Object.entries(TABS).map(tab), selected, signal, onSelect }));
  }, { signal });
}

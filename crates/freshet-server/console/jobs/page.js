// All jobs, with their state, rates and findings. The filter and the order are kept in the address.

import * as api from "../lib/api.js";
import { fill, h, svg } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { link, setAddress } from "../lib/router.js";
import { may } from "../lib/session.js";
import { searchBox, select } from "../ui/forms.js";
import { facts, jobLink, meter, pageHeader, stateBadge } from "../ui/parts.js";
import { SEVERITIES, severityBadge } from "../ui/severity.js";
import { empty, live } from "../ui/states.js";
import { table } from "../ui/table.js";

const STATES = ["running", "scheduling", "recovering", "stopped", "failed", "finished", "cancelled"];
const SHOWN = [["", "All jobs"], ["findings", "With findings"], ...STATES.map((state) => [state, format.capital(state)])];

function sparkline(values) {
  const top = Math.max(1, ...values);
  const points = values.map((value, i) => `${61 - values.length + i},${Math.round(17 - (14 * value) / top)}`).join(" ");
  const area = values.length > 0 && svg("polygon", { points: `${61 - values.length},18 ${points} 60,18` });
  return svg("svg", { class: "sparkline", width: 60, height: 18, "aria-hidden": true }, area, svg("polyline", { points }));
}

function health({ name, health }) {
  if (!health) return null;
  const more = health.kinds.length > 1 && ` +${health.kinds.length - 1}`;
  return h("a", { href: link("jobs", name, "doctor"), title: health.summary },
    severityBadge(health.severity, [format.words(health.kinds[0]), more]));
}

const measure = (title, field, show) =>
  ({ title, class: "number", cell: (job) => show(job.now?.[field], job), sortBy: (job) => job.now?.[field] ?? -1 });

function columns(jobs) {
  const name = (job) => h("div", { class: "clip name" }, jobLink(job.name));
  return [
    { title: "Name", cell: name, sortBy: (job) => job.name },
    { title: "State", cell: (job) => stateBadge(job.state), sortBy: (job) => STATES.indexOf(job.state) },
    { title: "Findings", cell: health, sortBy: (job) => -SEVERITIES.indexOf(job.health?.severity) },
    jobs.some((job) => job.team) && { title: "Team", cell: (job) => job.team ?? format.MISSING, sortBy: (job) => job.team ?? "" },
    measure("Rows in", "rows_in_per_second",
      (rate, job) => [sparkline(job.recent_rows_per_second ?? []), h("span", { class: "rate" }, format.rate(rate))]),
    measure("Load", "busy",
      (busy) => (busy == null ? format.MISSING : meter(busy, undefined, busy > 0.85 ? "error" : "info"))),
    measure("Watermark", "watermark_delay_ms", format.behind),
    jobs.some((job) => job.now?.lag != null) && measure("Lag", "lag", format.compact),
    measure("State size", "state_stored_bytes", format.bytes),
    { title: "Slots", class: "number", cell: (job) => job.parallelism, sortBy: (job) => job.parallelism },
    { title: "Restarts", class: "number", cell: (job) => format.count(job.restarts), sortBy: (job) => job.restarts },
  ];
}

async function load(signal) {
  const get = (route) => api.get(route, { signal });
  const [jobs, rates, findings] = await Promise.all([get("jobs"), get("rates"), get("findings")]);
  const ratesOf = new Map(rates.map((each) => [each.name, each]));
  const healthOf = new Map(findings.map((each) => [each.job, each]));
  return jobs.map((job) => ({ ...job, ...ratesOf.get(job.name), health: healthOf.get(job.name) }));
}

function totals(jobs) {
  const sum = (value) => jobs.reduce((sum, job) => sum + Number(value(job) ?? 0), 0);
  return facts([
    ["Running", [format.count(sum((job) => job.state === "running")), h("span", { class: "muted" }, ` of ${jobs.length}`)]],
    ["With findings", format.count(sum((job) => Boolean(job.health)))],
    ["Rows in", format.rate(sum((job) => job.now?.rows_in_per_second))],
    ["State size", format.bytes(sum((job) => job.now?.state_stored_bytes))],
  ], "stats");
}

/** @param {import("../pages.js").Visit} visit */
export default function show({ root, query, signal }) {
  const view = { find: "", show: "", by: "", ...Object.fromEntries(query) };
  const body = h("div", { class: "stack" });

  function set(change) {
    setAddress("jobs", Object.assign(view, change));
    redraw();
  }

  function render(jobs) {
    if (!jobs.length) {
      const text = ["Write one in the workspace, or run ", h("code", null, "freshet submit FILE --name NAME"), "."];
      return empty("No jobs yet", may("developer") ? text : "They appear here as they are submitted.");
    }
    const matches = (job) =>
      `${job.name} ${job.team ?? ""}`.toLowerCase().includes(view.find.trim().toLowerCase()) &&
      ["", job.state, job.health && "findings"].includes(view.show);
    const rows = jobs.filter(matches);
    const order = { title: view.by.replace(/^-/, "") || "Name", descending: view.by.startsWith("-") };
    const onOrder = ({ title, descending }) => set({ by: `${descending ? "-" : ""}${title}` });
    return [
      totals(jobs),
      rows.length
        ? table({ label: "Jobs", rows, key: (job) => job.name, columns: columns(jobs), order, onOrder })
        : empty("No job matches", "Change the filter to see more."),
    ];
  }

  fill(root,
    pageHeader("Jobs", null,
      searchBox("Filter by name or team", (find) => set({ find }), view.find),
      select({ "aria-label": "Show", onchange: (event) => set({ show: event.currentTarget.value }) }, SHOWN, view.show),
      may("developer") && h("a", { class: "button primary", href: link("workspace") }, "New job")),
    body);
  const { redraw } = live(body, { signal, load: () => load(signal), render });
}

// Which jobs use a part of the catalog, and where each of a table's columns comes from and goes.

import { h } from "../lib/dom.js";
import { MISSING } from "../lib/format.js";
import { link } from "../lib/router.js";
import { jobLink, section, stateBadge } from "../ui/parts.js";
import { empty } from "../ui/states.js";
import { table } from "../ui/table.js";

const isIt = (path) => (used) => used.shared && used.path === path;

/** A column of a table that a job uses. Only a shared table has a page. */
function columnLink({ path, shared }, column) {
  return h("code", null, shared ? h("a", { href: link("catalog", "table", path, { tab: "lineage" }) }, path) : path, `.${column}`);
}

const step = (job, ...what) => h("div", null, what, h("span", { class: "muted" }, " by ", jobLink(job)));
const listed = (parts) => parts.map((part, i) => [i > 0 && ", ", part]);

function origins(path, column, jobs) {
  return jobs.flatMap(({ job, reads, writes }) => {
    const written = writes.filter(isIt(path)).flatMap(({ columns }) => columns.filter(({ name }) => name === column));
    const source = ({ table, column }) => columnLink(reads.find((read) => read.path === table) ?? { path: table }, column);
    return written.map(({ sources }) => step(job, sources.length > 0 ? listed(sources.map(source)) : "No column"));
  });
}

function destinations(path, column, jobs) {
  const isSource = (source) => source.table === path && source.column === column;
  return jobs.filter(({ reads }) => reads.some(isIt(path))).flatMap(({ job, writes }) => writes.flatMap((write) => [
    ...write.columns.filter(({ sources }) => sources.some(isSource)).map(({ name }) => step(job, columnLink(write, name))),
    ...write.conditions.filter(isSource).map(({ roles }) => step(job, `To ${roles.join(" and ")} the rows of `, h("code", null, write.path))),
  ]));
}

/** @param {{path: string, kind: string, columns?: any[]}} entry @param {{jobs: any[], views: string[]}} lineage */
export function lineageOf({ path, kind, columns }, { jobs, views }) {
  if (jobs.length + views.length === 0) return empty(`Nothing uses this ${kind}`, "Jobs and views that do are shown here.");
  const paths = (used) => used.map(({ path, shared }) => (shared ? path : `${path} (its own)`)).join(", ") || MISSING;
  const steps = (find) => ({ name }) => {
    const found = find(path, name, jobs.filter(({ in_use }) => in_use));
    return found.length > 0 ? found : MISSING;
  };
  return [
    jobs.length > 0 && section("Jobs", null, table({
      label: "Jobs",
      rows: jobs,
      key: ({ job }) => job,
      columns: [
        { title: "Job", cell: ({ job }) => jobLink(job) },
        { title: "State", cell: ({ state }) => stateBadge(state) },
        { title: "Reads", class: "half", cell: ({ reads }) => paths(reads) },
        { title: "Writes", class: "half", cell: ({ writes }) => paths(writes) },
      ],
    })),
    kind === "table" && jobs.some(({ in_use }) => in_use) && section("Columns", null, table({
      label: "Lineage of columns",
      rows: columns,
      columns: [
        { title: "Column", cell: ({ name }) => h("code", null, name) },
        { title: "Comes from", class: "half", cell: steps(origins) },
        { title: "Goes to", class: "half", cell: steps(destinations) },
      ],
    })),
    views.length > 0 && section("Views", null, h("p", null, listed(views.map((view) => h("a", { href: link("catalog", "view", view) }, view))))),
  ];
}

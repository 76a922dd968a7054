// A job's versions: the SQL and plan of each, what changed between any two, and rolling back.

import * as api from "../lib/api.js";
import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { button, select } from "../ui/forms.js";
import { badge, facts, section, timeAgo } from "../ui/parts.js";
import { live, notice, prose } from "../ui/states.js";
import { table } from "../ui/table.js";
import { highlight } from "../workspace/highlight.js";
import { changeAfterReview } from "./actions.js";
import { diffView } from "./diff.js";

function rollBack(job, version) {
  return changeAfterReview(job, "upgrade", {
    title: `Roll ${job.name} back to version ${version}`,
    text: `The job runs the SQL of version ${version} on its present state, as a new version. The state is not rewound.`,
    request: { to: { version } },
    confirm: "Roll back",
    done: `The job has the SQL of version ${version} again.`,
  });
}

function list(job, versions, shown, onShow) {
  const mayRollBack = job.mayChange() && !["finished", "cancelled"].includes(job.status.state);
  const actions = ({ version, present }) => [
    mayRollBack && !present &&
      button("Roll back", () => rollBack(job, version),
        { class: "small", "aria-label": `Roll back to version ${version}` }),
    button("Show", () => onShow(version),
      { class: "small", "aria-label": `Show version ${version}`, "aria-pressed": version === shown }),
  ];
  return table({
    label: "Versions",
    rows: versions.toReversed(),
    key: (row) => row.version,
    columns: [
      {
        title: "Version",
        cell: (row) => [row.version, " ", row.present && badge("Present", "ok"), row.error && badge("Never ran", "error")],
      },
      { title: "Started", cell: (row) => timeAgo(row.started_at) },
      {
        title: "Cause",
        class: "wide",
        cell: (row) => [format.capital(row.cause), row.error && h("p", { class: "muted" }, prose(row.error))],
      },
      { title: "Actions", class: "actions", cell: actions },
    ],
  });
}

/** @param {import("./page.js").Job} job */
export default function show(panel, job, signal) {
  const get = (route, query) => api.get(`${job.route}/${route}`, { query, signal });
  let chosen = {};
  let held = {};

  async function load() {
    const versions = await get("versions");
    const to = chosen.to ?? (versions.find((row) => row.present) ?? versions.at(-1)).version;
    const from = chosen.from ?? versions.findLast((row) => row.version < to && !row.error)?.version;
    // A version never changes, so it is fetched once.
    if (held.to !== to || held.from !== from) {
      const [text, changes] = await Promise.all([get(`versions/${to}`), from && get("diff", { from, to })]);
      held = { to, from, ...text, diff: changes?.diff };
    }
    return { versions, ...held };
  }

  function choose(choice) {
    chosen = choice;
    refresh();
  }

  function changes({ versions, from, to, diff }) {
    const others = versions.filter((row) => row.version !== to).map((row) => [row.version, `version ${row.version}`]);
    const onchange = (event) => choose({ to, from: Number(event.currentTarget.value) });
    return section(`Changes in version ${to}`,
      h("label", { class: "row muted" }, "Compared with", select({ onchange }, others, from)),
      diff ? diffView(diff) : notice("info", "The SQL of the two is the same."));
  }

  const render = (data) => [
    list(job, data.versions, data.to, (to) => choose({ to })),
    data.from && changes(data),
    section(`SQL of version ${data.to}`, null,
      h("pre", { class: "card" }, highlight(data.sql.trim())),
      Object.keys(data.parameters).length > 0 &&
        facts(Object.entries(data.parameters).map(([name, value]) => [`:${name}`, value]))),
    h("details", null, h("summary", null, "Plan"), h("pre", { class: "card" }, data.plans.join("\n"))),
  ];
  const { refresh } = live(panel, { signal, load, render });
}

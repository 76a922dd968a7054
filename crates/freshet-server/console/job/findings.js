// The doctor's findings: what is wrong, the evidence, and what to do.

import * as api from "../lib/api.js";
import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { link } from "../lib/router.js";
import { meter } from "../ui/parts.js";
import { severityBadge } from "../ui/severity.js";
import { empty, live, prose } from "../ui/states.js";

/** How many there are, in the colour of the gravest. */
export function findingsBadge(findings) {
  return findings.length > 0 && severityBadge(findings[0].severity, findings.length);
}

function hotKey({ key, share }) {
  return h("li", { class: "row" }, meter(share),
    key == null ? h("span", { class: "muted" }, "Hidden from viewers") : h("code", null, key));
}

function card(job, { kind, severity, summary, evidence, advice, operator, table, hot_keys }) {
  const list = (tag, lines) => h(tag, null, lines.map((line) => h("li", null, prose(line))));
  return h("article", { class: "card finding", key: `${kind} ${operator} ${table}` },
    h("div", { class: "row" },
      severityBadge(severity),
      h("span", { class: "muted spacer" }, format.words(kind)),
      operator && h("a", { href: link("jobs", job.name, "graph", { operator }) }, "Show in the graph")),
    h("h2", null, prose(summary)),
    h("div", { class: "halves" },
      h("div", null,
        h("h3", null, "Evidence"),
        list("ul", evidence),
        hot_keys.length > 0 && [h("h3", null, "Hot keys"), h("ul", { class: "plain" }, hot_keys.map(hotKey))]),
      h("div", null, h("h3", null, "What to do"), list("ol", advice))));
}

function nothingFound(job, { too_early, watched_ms }) {
  if (!job.isActive()) return empty("Nothing to examine", `The job is ${job.status.state}.`);
  const watched = `The doctor has watched this run for ${format.duration(watched_ms)}`;
  if (too_early) return empty("Too early to tell", `${watched}. Findings appear here by themselves.`);
  return empty("The job looks healthy",
    `${watched}, and sees nothing wrong with its load, watermarks, state or checkpoints.`);
}

/** @param {import("./page.js").Job} job */
export default function show(panel, job, signal) {
  live(panel, {
    signal,
    load: () => api.get(`${job.route}/findings`, { signal }),
    render: (diagnosis) =>
      diagnosis.findings.length ? diagnosis.findings.map((finding) => card(job, finding)) : nothingFound(job, diagnosis),
  });
}

// Rules on jobs' metrics and logs, and the form that edits one.

import * as api from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { may } from "../lib/session.js";
import { collection, nameInput } from "../ui/collection.js";
import { dialog } from "../ui/dialog.js";
import { checkbox, field, select } from "../ui/forms.js";
import { SEVERITIES, severityBadge } from "../ui/severity.js";
import { prose } from "../ui/states.js";
import { toast } from "../ui/toast.js";

const number = (name, value, min) => h("input", { name, type: "number", step: "any", required: true, value, min });
const named = (values) => values.map((value) => [value, format.words(value)]);

/** For each kind of condition: its controls, and the condition that their values make. */
const CONDITIONS = {
  metric: {
    controls: ({ metric = "lag", comparison, threshold, for_ms = 60_000 }, schemas) => [
      field("Metric", select({ name: "metric" }, named(schemas.RuleMetric.enum), metric),
        "Busy and blocked are shares from 0 to 1."),
      h("div", { class: "thirds" },
        field("Is", select({ name: "comparison" }, schemas.Comparison.enum, comparison)),
        field("Threshold", number("threshold", threshold)),
        field("For seconds", number("seconds", for_ms / 1000, 0))),
    ],
    read: ({ metric, comparison, threshold, seconds }) =>
      ({ metric, comparison, threshold: Number(threshold), for_ms: Math.round(seconds * 1000) }),
  },
  log: {
    controls: ({ level = "error", pattern, count = 1, within_ms = 300_000 }, schemas) => [
      field("Pattern", h("input", { name: "pattern", class: "mono", value: pattern }),
        "A regular expression, or empty for any line."),
      h("div", { class: "thirds" },
        field("Least level", select({ name: "level" }, named(schemas.LogLevel.enum), level)),
        field("Lines", h("input", { name: "count", type: "number", required: true, value: count, min: 1 })),
        field("Within seconds", number("seconds", within_ms / 1000, 1))),
    ],
    read: ({ level, pattern, count, seconds }) => ({ level, pattern, count: Number(count), within_ms: Math.round(seconds * 1000) }),
  },
};

async function edit({ name, rule = { jobs: "*", severity: "warning", webhooks: [], when: { kind: "metric" } } }, taken) {
  const loaded = await Promise.all([api.get("openapi.json"), api.get("webhooks")])
    .catch((problem) => toast(problem.message, "error"));
  if (!loaded) return;
  const [{ components: { schemas } }, webhooks] = loaded;
  const condition = h("div", { class: "stack" });
  const showCondition = (kind) => fill(condition, CONDITIONS[kind].controls(rule.when, schemas));
  const kinds = [["metric", "A metric passes a threshold"], ["log", "Lines are logged"]];
  const hooks = webhooks.map(({ name }) => [name, checkbox(name, { checked: rule.webhooks.includes(name) })]);
  showCondition(rule.when.kind);
  const saved = await dialog({
    title: name ? `Edit the rule ${name}` : "New rule",
    body: [
      !name && field("Name", nameInput(taken)),
      h("div", { class: "halves" },
        field("Jobs", h("input", { name: "jobs", required: true, value: rule.jobs }), "* stands for any text."),
        field("Severity", select({ name: "severity" }, named(SEVERITIES), rule.severity))),
      field("When",
        select({ name: "kind", onchange: (event) => showCondition(event.currentTarget.value) }, kinds, rule.when.kind)),
      condition,
      hooks.length > 0 && h("fieldset", null,
        h("legend", null, "Webhooks to tell"),
        h("div", { class: "links" }, hooks.map(([, box]) => box)),
        h("p", { class: "muted small" }, "With none chosen, those that ask for this job and severity.")),
    ],
    confirm: "Save rule",
    action: ({ kind, jobs, severity, ...values }) =>
      api.put(api.path`rules/${name ?? values.name}`, {
        jobs,
        severity,
        when: { kind, ...CONDITIONS[kind].read(values) },
        webhooks: hooks.filter(([, box]) => box.control.checked).map(([name]) => name),
      }),
  });
  if (saved) toast("The rule is saved.");
}

export function showRules(panel, signal) {
  collection(panel, {
    signal,
    route: "rules",
    noun: "rule",
    about: "A rule raises an alert for each job that meets its condition.",
    columns: [
      { title: "Severity", cell: ({ rule }) => severityBadge(rule.severity) },
      { title: "Jobs", cell: ({ rule }) => (rule.jobs === "*" ? "All" : h("code", null, rule.jobs)) },
      { title: "When", class: "wide", cell: ({ description }) => prose(description) },
      { title: "Webhooks", cell: ({ rule }) => rule.webhooks.join(", ") || "Those that ask" },
    ],
    mayChange: may("developer"),
    add: (taken) => edit({}, taken),
    actions: { Edit: edit },
    removal: { verb: "Delete", done: "deleted", effect: "It raises no more alerts." },
  });
}

// The webhooks that alerts are posted to. The server never gives back a URL's path or a header's value.

import * as api from "../lib/api.js";
import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { may } from "../lib/session.js";
import { collection, nameInput } from "../ui/collection.js";
import { dialog } from "../ui/dialog.js";
import { checkbox, field, select } from "../ui/forms.js";
import { badge, timeAgo } from "../ui/parts.js";
import { SEVERITIES } from "../ui/severity.js";
import { toast } from "../ui/toast.js";

function readHeaders(text) {
  const header = (line, i) => {
    const [, name, value] = line.match(/^([^:]+):(.*)$/) ?? [];
    if (!name) throw new api.Problem({ kind: "invalid", message: `Header ${i + 1} has no colon.`, hint: "Write each as `Name: value`." });
    return [name.trim(), value.trim()];
  };
  return Object.fromEntries(text.split(/\r?\n/).filter((line) => line.trim()).map(header));
}

async function edit({ name, origin, headers = [], jobs = "*", min_severity = "warning", findings = true }, taken) {
  const urlHelp = name ? `Give it again in full. Only its start, ${origin}, can be shown.` : "Only its host is ever shown again.";
  const headersHelp = headers.length ? `Give them again to keep them: ${headers.join(", ")}.` : "One on each line, as Name: value.";
  const saved = await dialog({
    title: name ? `Edit the webhook ${name}` : "New webhook",
    body: [
      !name && field("Name", nameInput(taken)),
      field("URL", h("input", { name: "url", type: "url", required: true, autocomplete: "off" }), urlHelp),
      field("Headers", h("textarea", { name: "headers", class: "mono", rows: 2, spellcheck: "false" }), headersHelp),
      h("div", { class: "halves" },
        field("Jobs", h("input", { name: "jobs", required: true, value: jobs }), "* stands for any text."),
        field("Least severity",
          select({ name: "least" }, SEVERITIES.map((each) => [each, format.capital(each)]), min_severity))),
      checkbox("Also send the doctor's findings", { name: "findings", checked: findings }),
    ],
    confirm: "Save webhook",
    action: (values) =>
      api.put(api.path`webhooks/${name ?? values.name}`, {
        url: values.url,
        headers: readHeaders(values.headers),
        jobs: values.jobs,
        min_severity: values.least,
        findings: !!values.findings,
      }),
  });
  if (saved) toast("The webhook is saved.");
}

async function test({ name }) {
  const { error } = await api.post(api.path`webhooks/${name}/test`).catch((problem) => ({ error: problem.message }));
  if (error) toast(`The test alert did not arrive: ${error}`, "error");
  else toast("The test alert arrived.");
}

function delivery({ last_delivery: last }) {
  if (!last) return h("span", { class: "muted" }, "None yet");
  return [last.error ? badge("Failed", "error") : badge("Arrived", "ok"), " ", timeAgo(last.sent_at),
    last.error && h("p", { class: "muted" }, last.error)];
}

export function showWebhooks(panel, signal) {
  collection(panel, {
    signal,
    route: "webhooks",
    noun: "webhook",
    about: "Each alert is posted as JSON once as it fires, and once as it is resolved.",
    columns: [
      { title: "Host", cell: (hook) => h("span", { class: "mono" }, hook.origin) },
      { title: "Jobs", cell: (hook) => (hook.jobs === "*" ? "All" : h("code", null, hook.jobs)) },
      { title: "Gets", cell: (hook) => `${hook.findings ? "Findings and rules" : "Rules"}, from ${hook.min_severity} up` },
      { title: "Last delivery", class: "wide", cell: delivery },
    ],
    mayChange: may("admin"),
    add: (taken) => edit({}, taken),
    actions: { Test: test, Edit: edit },
    removal: { verb: "Delete", done: "deleted", effect: "It gets no more alerts." },
  });
}

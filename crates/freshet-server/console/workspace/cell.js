// One cell of a notebook: its editor, what is wrong in it, what can be done with it, and its preview.

import { Problem } from "../lib/api.js";
import { fill, h, patch, uniqueId } from "../lib/dom.js";
import { may } from "../lib/session.js";
import { changeCatalog } from "../catalog/change.js";
import { button } from "../ui/forms.js";
import { icon } from "../ui/icons.js";
import { jobLink } from "../ui/parts.js";
import { notice, problemNotice } from "../ui/states.js";
import { check, findingNotice, remembering } from "./check.js";
import { editor } from "./editor.js";
import { submitJob, upgradeJob } from "./jobs.js";
import { askForRows } from "./pasted.js";
import { preview } from "./preview.js";

const MOST_FINDINGS = 10;

/** @param {import("./notebook.js").Notebook} notebook */
export function cell(notebook, text) {
  const { signal } = notebook;
  const found = h("div", { class: "remarks", id: uniqueId(), "aria-live": "polite" });
  const outcome = h("div", { class: "remarks" });
  const actions = h("div", { class: "row" });
  const code = editor({
    text, readOnly: !may("developer"), describedBy: found.id,
    onInput: notebook.edited, onRun: () => rows.start(), vocabulary: () => notebook.vocabulary(self),
  });
  const rows = preview({ signal, request: () => notebook.previewOf(self), onClose: () => code.area.focus() });
  const ask = remembering(([script]) => check(script, signal));

  /** Runs what a button does. */
  const act = (work) => async () => {
    fill(outcome);
    try {
      fill(outcome, await work());
    } catch (error) {
      if (error instanceof Problem) fill(outcome, problemNotice(error));
      else if (!signal.aborted) throw error;
    }
  };

  const started = (verb, name) => {
    if (typeof name !== "string") return;
    notebook.job = name;
    return notice("ok", h("p", { role: "status" }, `${verb} the job `, jobLink(name), "."));
  };

  async function paste() {
    await notebook.checkDownTo(self);
    const { words } = await notebook.vocabulary(self);
    if (await askForRows(notebook.pasted, words.tables, code.text())) rows.start();
    notebook.drawInputs();
  }

  async function share() {
    if (await changeCatalog(await notebook.scriptOf(self, { shared: true }))) notebook.catalogChanged();
  }

  function drawActions(statements) {
    const kinds = new Set(statements.map(({ kind }) => kind));
    const isJob = kinds.has("insert") && !kinds.has("query");
    patch(actions,
      button("Preview", () => rows.start(), { icon: "play", class: "small", title: "Ctrl+Enter", "aria-keyshortcuts": "Control+Enter" }),
      button("Paste rows", act(paste), { icon: "table", class: "small quiet" }),
      isJob && button("Submit", act(async () => started("Submitted", await submitJob(await notebook.jobOf(self)))), { icon: "jobs", class: "small quiet" }),
      isJob && button("Upgrade", act(async () => started("Upgraded", await upgradeJob(await notebook.jobOf(self), notebook.job))), { icon: "up", class: "small quiet" }),
      kinds.size === 1 && kinds.has("definition") && button("Apply to catalog", act(share), { icon: "database", class: "small quiet" }));
  }

  const tool = (label, name, onclick) =>
    h("button", { type: "button", class: "button quiet small", "aria-label": label, title: label, onclick }, icon(name));
  const element = h("section", { class: "cell" },
    code.element, found,
    may("developer") && h("div", { class: "row bar" }, actions, h("span", { class: "spacer" }),
      h("div", { class: "tools" },
        tool("Move up", "up", () => notebook.move(self, -1)),
        tool("Move down", "down", () => notebook.move(self, 1)),
        tool("Add a cell below", "plus", () => notebook.add("", self)),
        tool("Delete the cell", "trash", () => notebook.remove(self)))),
    outcome, rows.element);

  const self = {
    element,
    text: code.text,
    focus: () => code.area.focus(),
    stop: rows.stop,
    /** As of the last check. @type {import("./check.js").Statement[]} */
    statements: [],
    setNumber(number) {
      element.ariaLabel = `Cell ${number}`;
      code.area.ariaLabel = `SQL of cell ${number}`;
    },
    /** Checks it as `script`, and shows the result unless it has been edited since. `version` is the catalog's. */
    async check(script, version) {
      const { statements, findings } = await ask([script, version]);
      if (script.sql !== code.text()) return statements;
      self.statements = statements;
      code.mark(findings);
      patch(found, findings.slice(0, MOST_FINDINGS).map((finding) => findingNotice(finding, () => code.select(finding))));
      // A mistake in the making would otherwise take buttons away and bring them back.
      if (!statements.some(({ kind }) => kind === "mistake")) drawActions(statements);
      return statements;
    },
    fail: (problem) => patch(found, problemNotice(problem)),
  };
  drawActions([]);
  return self;
}

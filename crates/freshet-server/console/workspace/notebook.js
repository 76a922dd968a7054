// A notebook: cells, each of which sees the definitions of those above it, and the inputs that they share.

import * as api from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { go, link } from "../lib/router.js";
import { may } from "../lib/session.js";
import { askForTable } from "../catalog/table-form.js";
import { dialog } from "../ui/dialog.js";
import { button } from "../ui/forms.js";
import { icon } from "../ui/icons.js";
import { cell } from "./cell.js";
import { remembering } from "./check.js";
import { saving } from "./saving.js";

const CHECK_PAUSE_MS = 350;

const isDefinition = ({ kind }) => kind === "definition";
const mayBeDefinition = ({ kind, text }) => kind === "mistake" && !/^(\(|(select|with|values|insert|execute|explain|show|desc|describe)\b)/i.test(text);
const terminated = ({ text }) => `${text};`;

export class Notebook {
  /** The rows that previews read in place of tables. @type {Map<string, {format: string, text: string}>} */
  pasted = new Map();
  #cells = [];
  #list = h("div", { class: "stack cells" });
  #inputs = h("div", { class: "row inputs" });
  #catalogVersion = 0;
  #parameters;
  #saving;
  #timer;
  #words = remembering(([script]) => api.post("words", script, { signal: this.signal }));
  #declared = remembering(() => api.get("connectors", { signal: this.signal }));

  /** @param {{id?: string, title: string, cells: string[], parameters?: object, job?: string}} stored @param {AbortSignal} signal */
  constructor(stored, signal) {
    this.signal = signal;
    /** The job that an upgrade is most likely for. */
    this.job = stored.job;
    this.#parameters = new Map(Object.entries(stored.parameters ?? {}));
    const title = h("input", { class: "title", "aria-label": "Title", value: stored.title, maxlength: 200, readonly: !may("developer"), oninput: this.edited });
    const content = () => {
      const cells = this.#cells.map((cell) => cell.text());
      const used = [...this.#parameters].filter(([name]) => cells.some((sql) => sql.includes(`:${name}`)));
      return { title: title.value.toWellFormed(), cells, parameters: Object.fromEntries(used) };
    };
    this.#saving = saving(stored, content, signal);
    this.#cells = (stored.cells.length > 0 ? stored.cells : [""]).map((text) => cell(this, text));
    this.elements = [
      h("header", { class: "page-header" },
        h("div", { class: "heading" }, h("a", { href: link("workspace"), class: "small" }, "Workspace"), h("h1", null, title)),
        may("developer") && h("div", { class: "row" }, this.#saving.status, button("Delete", () => this.#delete(title.value), { icon: "trash" }))),
      this.#saving.notices, this.#inputs, this.#list,
      may("developer") && h("div", { class: "row" },
        button("Add a cell", () => this.add(""), { icon: "plus" }),
        button("New table", () => this.#newTable(), { icon: "table" }),
        h("span", { class: "spacer" }),
        h("span", { class: "muted small" }, h("kbd", null, "Ctrl+Enter"), " previews · ", h("kbd", null, "Ctrl+Space"), " completes")),
    ];
    this.#arrange();
    this.#checkAll();
  }

  focus() {
    this.#cells.at(-1).focus();
  }

  edited = () => {
    this.#saving.edited();
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#checkAll(), CHECK_PAUSE_MS);
  };

  catalogChanged() {
    this.#catalogVersion++;
    this.#checkAll();
  }

  add(text, after = this.#cells.at(-1)) {
    const added = cell(this, text);
    this.#cells.splice(this.#cells.indexOf(after) + 1, 0, added);
    this.#arrange();
    added.focus();
    this.edited();
  }

  move(moved, step) {
    const from = this.#cells.indexOf(moved);
    if (!this.#cells[from + step]) return;
    this.#cells.splice(from + step, 0, ...this.#cells.splice(from, 1));
    this.#arrange();
    this.edited();
  }

  async remove(removed) {
    const question = { title: "Delete this cell?", body: h("p", null, "Its SQL cannot be brought back."), confirm: "Delete", danger: true };
    if (removed.text().trim() && !(await dialog(question))) return;
    const at = this.#cells.indexOf(removed);
    if (this.#cells.length === 1) this.add("");
    this.#cells.splice(at, 1);
    removed.stop();
    removed.element.remove();
    this.#arrange();
    this.#cells[Math.max(at - 1, 0)].focus();
    this.edited();
  }

  /** Moving an element takes its focus away, so the others move around the one that has it. */
  #arrange() {
    let next = this.#list.firstChild;
    for (const [i, { element, setNumber }] of this.#cells.entries()) {
      setNumber(i + 1);
      if (element === next || element.contains(document.activeElement)) next = element.nextSibling;
      else this.#list.insertBefore(element, next);
    }
  }

  /** The values of the parameters that have one, and that these statements name if any are given. */
  #valuesFor(statements) {
    const isWanted = ([name, value]) => value !== "" && (statements?.some(({ parameters }) => parameters.includes(name)) ?? true);
    return Object.fromEntries([...this.#parameters].filter(isWanted));
  }

  /** Checks the cells down to `last`. Only one whose SQL, context or parameters have changed asks the server. */
  async checkDownTo(last) {
    const above = [];
    let broken;
    for (const [i, cell] of [...this.#cells].entries()) {
      const script = { sql: cell.text(), context: above.map(terminated), parameters: this.#valuesFor() };
      const own = await cell.check(script, this.#catalogVersion).catch((error) => {
        if (error instanceof api.Problem && error.kind !== "unavailable") cell.fail(error);
        throw error;
      });
      if (cell === last) return { above, own, broken, sql: script.sql };
      if (own.some(mayBeDefinition)) broken ??= i + 1;
      above.push(...own.filter(isDefinition));
    }
  }

  async #checkAll() {
    try {
      if (may("developer")) await this.checkDownTo();
    } catch (error) {
      if (!(error instanceof api.Problem || this.signal.aborted)) throw error;
    }
    this.drawInputs();
  }

  /** A cell, with the definitions above it as its context. For the shared catalog, only `SET` and `USE` are. */
  async scriptOf(cell, { shared } = {}) {
    const { above, own, broken, sql } = await this.checkDownTo(cell);
    // Without that statement, a name could mean a shared table of the same name, and a setting would be missing.
    if (broken) throw new api.Problem({ kind: "invalid", message: `cell ${broken} has a mistake in what may be a definition or a setting`, hint: "mend or delete it first" });
    const context = shared ? above.filter(({ text }) => /^(set|reset|use)\b/i.test(text)) : above;
    return { sql, context: context.map(terminated), parameters: this.#valuesFor([...context, ...own]) };
  }

  /** A cell as a script that stands alone, so that the job's SQL can be opened and edited without the notebook. */
  async jobOf(cell) {
    const { sql, context, parameters } = await this.scriptOf(cell);
    return { sql: [...context, sql].join("\n\n"), parameters };
  }

  async previewOf(cell) {
    const script = await this.scriptOf(cell);
    const tables = this.pasted.size > 0 ? (await this.vocabulary(cell)).words.tables : [];
    return { script, rows: Object.fromEntries([...this.pasted].filter(([name]) => tables.some((table) => table.name === name))) };
  }

  /** As of the last checks, so that typing does not wait for another. */
  async vocabulary(cell) {
    const cells = this.#cells.slice(0, this.#cells.indexOf(cell) + 1);
    const sql = cells.flatMap(({ statements }) => statements.filter(isDefinition).map(terminated)).join("\n");
    const [words, declared] = await Promise.all([this.#words([{ sql, parameters: this.#valuesFor() }, this.#catalogVersion]), this.#declared()]);
    return { words, declared };
  }

  drawInputs() {
    const parameter = (name) => {
      const oninput = (event) => {
        this.#parameters.set(name, event.currentTarget.value.toWellFormed());
        this.edited();
      };
      const input = h("input", { value: this.#parameters.get(name), "aria-label": `Parameter ${name}`, readonly: !may("developer"), spellcheck: "false", oninput });
      return h("label", { class: "parameter", key: name }, h("code", { class: "sql-parameter" }, `:${name}`), input);
    };
    const pasted = (name) => {
      const onclick = () => this.pasted.delete(name) && this.drawInputs();
      return h("span", { class: "badge info", key: name }, `Pasted rows for ${name}`,
        h("button", { type: "button", "aria-label": `Read the real ${name} again`, onclick }, icon("close")));
    };
    const used = this.#cells.flatMap(({ statements }) => statements.flatMap(({ parameters }) => parameters));
    const names = new Set(may("developer") ? used : this.#parameters.keys());
    patch(this.#inputs, [...names].map(parameter), [...this.pasted.keys()].map(pasted));
  }

  /** Its cell goes above the first that is not only definitions, so that all queries can use it. */
  async #newTable() {
    const ddl = await askForTable({ declared: await this.#declared(), confirm: "Add to the notebook", action: (ddl) => ddl });
    const defines = ({ statements }) => statements.length > 0 && statements.every(isDefinition);
    const first = this.#cells.findIndex((cell) => !defines(cell));
    if (ddl) this.add(ddl, first < 0 ? undefined : this.#cells[first - 1] ?? null);
  }

  async #delete(title) {
    const body = h("p", null, `“${title}” is deleted for everyone. Jobs that were submitted from it go on.`);
    if (await dialog({ title: "Delete this notebook?", body, confirm: "Delete", danger: true, action: this.#saving.remove })) go("workspace");
  }
}

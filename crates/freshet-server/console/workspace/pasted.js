// Rows that a notebook's previews read in place of tables. They stay in the browser's tab, and are not saved.

import { h } from "../lib/dom.js";
import { dialog } from "../ui/dialog.js";
import { field, select } from "../ui/forms.js";
import { notice } from "../ui/states.js";

function example({ columns }, format) {
  const names = columns.filter(({ physical }) => physical).map(({ name }) => name);
  return format === "csv" ? names.join(",") : `{${names.map((name) => `${JSON.stringify(name)}: …`).join(", ")}}`;
}

/**
 * Asks for the rows of one table, and puts them in `pasted`.
 * @param {Map<string, {format: string, text: string}>} pasted By the table's name.
 * @param {any[]} known The tables and views that `POST words` gave.
 * @param {string} sql The cell. A table that it reads is offered first.
 * @returns {Promise<true | undefined>}
 */
export function askForRows(pasted, known, sql) {
  const tables = known.filter(({ connector }) => connector);
  if (tables.length === 0) return dialog({ title: "Paste rows", body: notice("info", "Declare a table first, in this cell or one above it.") });
  const read = [...sql.matchAll(/\b(?:from|join|table)\s+`?([\p{L}\p{N}_]+)/giu)].map(([, name]) => name);
  const names = tables.map(({ name }) => name);
  const name = select({ name: "table", onchange: load }, names, read.find((name) => names.includes(name)));
  const format = select({ name: "format", onchange: hint }, [["csv", "CSV"], ["json", "JSON lines"]]);
  const text = h("textarea", { name: "text", rows: 10, class: "mono", spellcheck: "false", wrap: "off", autofocus: true });

  function hint() {
    text.placeholder = example(tables[name.selectedIndex], format.value);
  }

  function load() {
    const rows = pasted.get(name.value);
    [text.value, format.value] = [rows?.text ?? "", rows?.format ?? format.value];
    hint();
  }

  load();
  return dialog({
    title: "Paste rows",
    wide: true,
    confirm: "Preview",
    body: [
      h("p", { class: "muted" }, "Previews in this notebook read these rows in place of the table. Its computed columns and watermark still apply."),
      h("div", { class: "pair" }, field("Table", name), field("Format", format)),
      field("Rows", text, "CSV has the columns in order, or a header. With no rows, the real table is read again."),
    ],
    action() {
      if (text.value.trim()) pasted.set(name.value, { format: format.value, text: text.value.toWellFormed() });
      else pasted.delete(name.value);
    },
  });
}

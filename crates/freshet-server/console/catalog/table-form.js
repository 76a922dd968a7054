// The form for a new table. It writes DDL, and has the server check that for the use that the table is meant for.

import * as api from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { dialog } from "../ui/dialog.js";
import { field, select, setOptions } from "../ui/forms.js";
import { sqlBlock } from "../workspace/highlight.js";
import { quoteName, quoteText } from "../workspace/tokens.js";
import { columnFields } from "./column-fields.js";
import { optionFields } from "./option-fields.js";

const USES = { source: "Reading", sink: "Writing", lookup: "Lookups" };

function ddl(name, elements, options) {
  const pairs = options.map(({ key, value }) => `${quoteText(key)} = ${quoteText(value)}`);
  return `CREATE TABLE ${quoteName(name)} (\n  ${elements.join(",\n  ")}\n) WITH (\n  ${pairs.join(",\n  ")}\n);`;
}

/** A table's options are checked only when it is used, so this plans a use. */
async function checkUse(sql, name, use) {
  const [table, other] = [quoteName(name), quoteName(`${name} rows`)];
  const trial = use === "sink"
    ? `CREATE TABLE ${other} WITH ('connector' = 'datagen') LIKE ${table} (EXCLUDING ALL); INSERT INTO ${table} SELECT * FROM ${other}`
    : use === "source" ? `SELECT * FROM ${table}` : "";
  const { mistakes: [first] } = await api.post("check", { sql: `${sql}\n${trial}` });
  if (first) throw new api.Problem(first);
}

/**
 * @template T
 * @param {{declared: any, confirm: string, action: (ddl: string, name: string) => T | Promise<T>}} options
 *   `declared` is the answer of `GET connectors`.
 * @returns {Promise<T | undefined>}
 */
export function askForTable({ declared, confirm, action }) {
  const name = h("input", { required: true, autocomplete: "off", spellcheck: "false" });
  const connector = select({ onchange: offerUses }, declared.connectors.map(({ name }) => name));
  const use = select({ onchange: () => (options.redraw(), show()) }, []);
  const options = optionFields(() => ({ declared, connector: declared.connectors[connector.selectedIndex], use: use.value }));
  const columns = columnFields(show);
  const shown = h("div", { class: "ddl" });

  function text({ starred }) {
    const hide = (option) => (starred && option.secret && !option.value.startsWith("${secret:") ? { ...option, value: "******" } : option);
    return ddl(name.value, columns.elements(), [{ key: "connector", value: connector.value }, ...options.given().map(hide)]).toWellFormed();
  }

  function show() {
    fill(shown, sqlBlock(text({ starred: true }), "DDL"));
  }

  function offerUses() {
    const { uses } = declared.connectors[connector.selectedIndex];
    setOptions(use, uses.map((name) => [name, USES[name]]));
    options.redraw();
    show();
  }

  offerUses();
  return dialog({
    title: "New table",
    wide: true,
    confirm,
    body: h("div", { class: "table-form", oninput: show },
      h("div", { class: "stack" },
        h("div", { class: "pair" }, field("Name", name), h("div", { class: "pair" }, field("Connector", connector), field("Used for", use))),
        columns.element, options.element),
      shown),
    async action() {
      if (columns.elements().length === 0) throw new api.Problem({ kind: "invalid", message: "a table needs at least one column" });
      await checkUse(text({}), name.value, use.value);
      return action(text({}), name.value);
    },
  });
}

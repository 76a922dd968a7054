// The controls for a new table's columns, key and watermark.

import { h, uniqueId } from "../lib/dom.js";
import { button, checkbox, field, select, setOptions } from "../ui/forms.js";
import { icon } from "../ui/icons.js";
import { quoteName } from "../workspace/tokens.js";

const TYPES = ["STRING", "BOOLEAN", "INT", "BIGINT", "DOUBLE", "DECIMAL(12, 2)", "DATE", "TIMESTAMP(3)", "TIMESTAMP_LTZ(3)", "BYTES", "ARRAY<STRING>", "MAP<STRING, STRING>"];

/** @param {() => void} onChange Called for changes that are not an `input` event. */
export function columnFields(onChange) {
  const types = h("datalist", { id: uniqueId() }, TYPES.map((value) => h("option", { value })));
  const rows = h("div", { class: "columns", oninput: offerTimes });
  const time = select({}, []);
  const delay = h("input", { type: "number", min: 0, max: 99999, value: 5, required: true });
  const watermark = h("div", { class: "pair", hidden: true },
    field("Event time", time, "Windows and time joins need it."), field("Seconds that rows may be late", delay));

  function columns() {
    const column = (row) => {
      const [name, type, key] = row.querySelectorAll("input");
      return { name: name.value, type: type.value.trim(), isKey: key.checked };
    };
    return [...rows.children].map(column).filter(({ name }) => name);
  }

  function offerTimes() {
    const names = columns().filter(({ type }) => /^timestamp/i.test(type)).map(({ name }) => name);
    setOptions(time, [["", "None"], ...names]);
    watermark.hidden = delay.disabled = names.length === 0;
  }

  function add() {
    const onclick = () => {
      row.remove();
      adder.focus();
      offerTimes();
      onChange();
    };
    const row = h("div", null,
      h("input", { "aria-label": "Column name", placeholder: "Name", spellcheck: "false" }),
      h("input", { "aria-label": "Column type", value: "STRING", list: types.id, required: true, spellcheck: "false", onfocus: (event) => event.target.select() }),
      checkbox("Key"),
      h("button", { type: "button", class: "button quiet", "aria-label": "Remove the column", title: "Remove", onclick }, icon("close")));
    rows.append(row);
    return row.firstChild;
  }

  const adder = button("Add a column", () => add().focus(), { icon: "plus", class: "small" });
  add();
  return {
    element: h("div", { class: "stack" }, h("fieldset", null, h("legend", null, "Columns"), rows, adder, types), watermark),
    /** What stands between the table's parentheses. */
    elements() {
      const key = columns().filter(({ isKey }) => isKey).map(({ name }) => quoteName(name));
      const seconds = String(Number(delay.value));
      const unit = seconds.length > 2 ? `SECOND(${seconds.length})` : "SECOND";
      return [
        ...columns().map(({ name, type }) => `${quoteName(name)} ${type}`),
        key.length > 0 && `PRIMARY KEY (${key.join(", ")}) NOT ENFORCED`,
        time.value && `WATERMARK FOR ${quoteName(time.value)} AS ${quoteName(time.value)} - INTERVAL '${seconds}' ${unit}`,
      ].filter(Boolean);
    },
  };
}

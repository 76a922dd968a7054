// A table of data. It is made anew for each `patch`, so its owner keeps the order.

import { h } from "../lib/dom.js";
import { icon } from "./icons.js";

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: Row) => import("../lib/dom.js").Child} cell
 * @property {string} [class] `number` aligns right, `wide` takes the spare room and wraps, `actions` hides the title.
 * @property {(row: Row) => string | number} [sortBy]
 */

/** @typedef {{title: string, descending: boolean}} Order */

const collator = new Intl.Collator("en", { numeric: true });

function sorted(rows, columns, order) {
  const sortBy = columns.find((column) => column.title === order?.title)?.sortBy;
  if (!sortBy) return rows;
  const compare = (a, b) => (typeof a === "string" ? collator.compare(a, b) : a - b);
  return rows.toSorted((a, b) => compare(sortBy(a), sortBy(b)) * (order.descending ? -1 : 1));
}

function heading(column, order, onOrder) {
  const attributes = { scope: "col", class: column.class };
  if (!column.sortBy || !onOrder) return h("th", attributes, h("span", null, column.title));
  const chosen = order.title === column.title;
  const descending = chosen ? !order.descending : column.class === "number";
  return h("th", { ...attributes, "aria-sort": chosen ? (order.descending ? "descending" : "ascending") : null },
    h("button", { onclick: () => onOrder({ title: column.title, descending }) },
      column.title, chosen && icon(order.descending ? "down" : "up")));
}

/**
 * @template Row
 * @param {{label: string, columns: (Column<Row> | false)[], rows: Row[], key?: (row: Row) => string | number,
 *   order?: Order, onOrder?: (order: Order) => void}} options
 */
export function table({ label, columns, rows, key, order, onOrder }) {
  const shown = columns.filter(Boolean);
  const line = (row) => h("tr", { key: key?.(row) },
    shown.map((column) => h("td", { class: column.class }, column.cell(row))));
  return h("div", { class: "table", key: label },
    h("table", { "aria-label": label },
      h("thead", null, h("tr", null, shown.map((column) => heading(column, order, onOrder)))),
      h("tbody", null, sorted(rows, shown, order).map(line))));
}

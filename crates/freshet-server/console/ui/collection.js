// A live table of named things that the API lists at one route, and that can be added, edited and deleted.

import * as api from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { dialog } from "./dialog.js";
import { button } from "./forms.js";
import { empty, live } from "./states.js";
import { table } from "./table.js";
import { toast } from "./toast.js";

/**
 * @template {{name: string}} Row
 * @param {HTMLElement} panel
 * @param {object} options
 * @param {AbortSignal} options.signal
 * @param {string} options.route
 * @param {string} options.noun
 * @param {string} options.about A sentence on what they are for.
 * @param {import("./table.js").Column<Row>[]} options.columns
 * @param {boolean} options.mayChange
 * @param {(taken: string[]) => Promise<any>} options.add Opens a dialog.
 * @param {Record<string, (row: Row) => Promise<any>>} [options.actions] By the text of their buttons.
 * @param {{verb: string, done: string, effect: string}} options.removal
 */
export function collection(panel, { signal, route, noun, about, columns, mayChange, add, actions, removal }) {
  let names = [];

  async function remove({ name }) {
    const removed = await dialog({
      title: `${removal.verb} the ${noun} ${name}`,
      body: h("p", null, removal.effect),
      confirm: `${removal.verb} ${noun}`,
      danger: true,
      action: () => api.remove(`${route}/${encodeURIComponent(name)}`),
    });
    if (!removed) return;
    toast(`The ${noun} is ${removal.done}.`);
    // The button that had the focus goes with its row.
    adder.focus();
  }

  const buttons = (row) =>
    Object.entries({ ...actions, [removal.verb]: remove }).map(([verb, act]) =>
      button(verb, () => act(row).finally(refresh), { class: "small", "aria-label": `${verb} ${row.name}` }));

  function render(rows) {
    names = rows.map((row) => row.name);
    if (!rows.length) return empty(`No ${route} yet`,
      mayChange ? `Choose “New ${noun}” to add one.` : "Your role cannot add one.");
    const name = { title: "Name", cell: (row) => h("strong", null, row.name) };
    const last = mayChange && { title: "Actions", class: "actions", cell: buttons };
    return table({ label: route, rows, key: (row) => row.name, columns: [name, ...columns, last] });
  }

  const body = h("div");
  const adder = mayChange && button(`New ${noun}`, () => add(names).finally(refresh), { class: "primary", icon: "plus" });
  fill(panel, h("div", { class: "row" }, h("p", { class: "muted spacer" }, about), adder), body);
  const { refresh } = live(body, { signal, load: () => api.get(route, { signal }), render });
}

/** The control for a new thing's name. Saving under a name that is taken would replace that thing, so it is refused. */
export function nameInput(taken) {
  const oninput = ({ currentTarget: input }) => input.setCustomValidity(taken.includes(input.value) ? "This name is taken." : "");
  return h("input", { name: "name", required: true, autocomplete: "off", oninput });
}

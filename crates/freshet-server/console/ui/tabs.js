// Tabs, of which only the chosen one is built and live. The arrow keys, Home and End move among them.

import { fill, h, uniqueId } from "../lib/dom.js";

/**
 * @typedef {object} Tab
 * @property {string} name
 * @property {import("../lib/dom.js").Child} title
 * @property {(panel: HTMLElement, signal: AbortSignal) => void} show The signal is aborted when the tab is left.
 */

/**
 * @param {{label: string, tabs: (Tab | false)[], selected?: string, signal: AbortSignal,
 *   onSelect?: (name: string) => void}} options
 * @returns {HTMLElement & {select: (name: string) => void}}
 */
export function tabs({ label, tabs: offered, selected, signal, onSelect }) {
  const all = offered.filter(Boolean);
  const holder = h("div", { role: "tabpanel", id: uniqueId() });
  let leaving = new AbortController();

  function show(index) {
    leaving.abort();
    leaving = new AbortController();
    buttons.forEach((button, i) => Object.assign(button, { ariaSelected: i === index, tabIndex: i === index ? 0 : -1 }));
    holder.setAttribute("aria-labelledby", buttons[index].id);
    const panel = h("div", { class: "stack" });
    fill(holder, panel);
    all[index].show(panel, AbortSignal.any([signal, leaving.signal]));
  }

  function choose(index) {
    buttons[index].focus();
    onSelect?.(all[index].name);
    show(index);
  }

  const buttons = all.map((tab, i) => {
    const onkeydown = (event) => {
      const to = { ArrowLeft: i - 1, ArrowRight: i + 1, Home: 0, End: -1 }[event.key];
      if (to === undefined || event.altKey) return;
      event.preventDefault();
      choose((to + all.length) % all.length);
    };
    const attributes = { type: "button", role: "tab", id: uniqueId(), "aria-controls": holder.id };
    return h("button", { ...attributes, onclick: () => choose(i), onkeydown }, tab.title);
  });
  const indexOf = (name) => Math.max(0, all.findIndex((tab) => tab.name === name));
  show(indexOf(selected));
  const element = h("div", { class: "tabs" }, h("div", { role: "tablist", "aria-label": label }, buttons), holder);
  return Object.assign(element, { select: (name) => choose(indexOf(name)) });
}

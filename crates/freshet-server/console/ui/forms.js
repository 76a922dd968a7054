// Labelled controls.

import { h, uniqueId } from "../lib/dom.js";
import { icon } from "./icons.js";

/** @param {string} label @param {HTMLElement} control @param {import("../lib/dom.js").Child} [help] */
export function field(label, control, help) {
  control.id ||= uniqueId();
  const described = help && h("p", { class: "muted small", id: uniqueId() }, help);
  if (described) control.setAttribute("aria-describedby", described.id);
  return h("div", { class: "field" }, h("label", { for: control.id }, label), control, described);
}

export function checkbox(label, attributes) {
  return h("label", { class: "checkbox" }, h("input", { type: "checkbox", ...attributes }), h("span", null, label));
}

/** @param {(string | [value: string | number, text: string])[]} options @param {string | number} [chosen] */
export function select(attributes, options, chosen) {
  const option = ([value, text]) => h("option", { value, selected: String(value) === String(chosen) }, text);
  return h("select", attributes, options.map((entry) => option(Array.isArray(entry) ? entry : [entry, entry])));
}

/** Gives a `select` other options. Its value stays if that is among them. */
export function setOptions(element, options) {
  const fresh = select(null, options, element.value);
  const { selectedIndex } = fresh;
  element.replaceChildren(...fresh.children);
  element.selectedIndex = selectedIndex;
}

/** @param {string} label @param {(text: string) => void} onChange */
export function searchBox(label, onChange, value) {
  const oninput = (event) => onChange(event.currentTarget.value);
  return h("div", { class: "search" },
    icon("search"), h("input", { type: "search", "aria-label": label, placeholder: label, value, oninput }));
}

/** @param {string} label @param {(event: Event) => void} onclick @param {{icon?: string, class?: string}} [attributes] */
export function button(label, onclick, { icon: name, class: look, ...attributes } = {}) {
  return h("button", { type: "button", class: ["button", look], key: label, onclick, ...attributes },
    name && icon(name), label);
}

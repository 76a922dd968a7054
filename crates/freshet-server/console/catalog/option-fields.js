// The controls for a table's options. They come from `GET connectors`: nothing here knows any connector.

import { fill, h } from "../lib/dom.js";
import { button, field, select } from "../ui/forms.js";
import { prose } from "../ui/states.js";

const EXAMPLES = { duration: "such as 30 s", size: "such as 128 MB" };

/** The manual's links lead nowhere from here. */
const help = (markdown) => prose(markdown.replace(/\[([^\]]*)\]\([^)]*\)/g, "$1"));

/** The options that count for this use, with those of the formats that `values` choose. */
export function optionsFor({ common, formats }, connector, use, values) {
  const ofFormat = ({ key, type }) => {
    const format = type === "format" && formats.find(({ name }) => name === values.get(key));
    const prefix = `${key.replace(/format$/, "")}${format?.name}.`;
    return format ? format.options.map((option) => ({ ...option, key: prefix + option.key })) : [];
  };
  const all = [...connector.options.flatMap((option) => [option, ...ofFormat(option)]), ...common];
  return all.filter(({ key, type, uses }) => key !== "connector" && type !== "ignored" && uses.includes(use));
}

function control({ key, type, choices, default: usual, required, secret }, values) {
  const attributes = { required, oninput: (event) => values.set(key, event.currentTarget.value) };
  const offered = type === "flag" ? ["true", "false"] : choices;
  if (offered.length > 0) return select(attributes, [["", usual ? `Default: ${usual}` : ""], ...offered], values.get(key));
  return h("input", {
    ...attributes, value: values.get(key), type: secret ? "password" : "text", spellcheck: "false",
    placeholder: secret ? "${secret:NAME}" : usual ?? EXAMPLES[type], autocomplete: secret ? "new-password" : "off",
    inputmode: type === "number" ? "decimal" : null,
  });
}

function optionField(option, values) {
  const element = field([h("code", null, option.key), option.required && h("span", { class: "muted small" }, " required")], control(option, values), help(option.help));
  element.dataset.key = option.key;
  return element;
}

/** A key with a `#` stands for many, so the user names those that they want. */
function patternField(option, named, redraw) {
  const name = h("input", { placeholder: "#", spellcheck: "false" });
  const add = () => {
    const key = option.key.replace("#", () => name.value.trim());
    if (!name.value.trim()) return name.focus();
    named.set(key, option.key);
    redraw(key);
  };
  name.onkeydown = (event) => event.key === "Enter" && (event.preventDefault(), add());
  const element = field(h("code", null, option.key), name, help(option.help));
  const row = h("div", { class: "row adder" });
  name.replaceWith(row);
  fill(row, name, button("Add", add, { "aria-label": `Add ${option.key}` }));
  return element;
}

/** @param {() => {declared: any, connector: any, use: string}} chosen */
export function optionFields(chosen) {
  const values = new Map();
  /** The pattern of each key that the user has named. */
  const named = new Map();
  const [usual, more] = [h("div", { class: "pair" }), h("div", { class: "pair" })];

  function offered() {
    const { declared, connector, use } = chosen();
    const options = optionsFor(declared, connector, use, values);
    const instances = (option) => [...named].filter(([, pattern]) => pattern === option.key).map(([key]) => ({ ...option, key, usual: true, isNamed: true }));
    return [...options, ...options.flatMap(instances).filter(({ key }) => !options.some((option) => option.key === key))];
  }

  const isPattern = ({ key, isNamed }) => key.includes("#") && !isNamed;

  function redraw(focused) {
    const draw = (option) => (isPattern(option) ? patternField(option, named, redraw) : optionField(option, values));
    const { true: first = [], false: rest = [] } = Object.groupBy(offered(), ({ required, usual }) => required || usual);
    fill(usual, first.map(draw));
    fill(more, rest.map(draw));
    [...usual.children, ...more.children].find(({ dataset }) => focused && dataset.key === focused)?.querySelector("input, select").focus();
  }

  /** A format brings options of its own. */
  function onchange({ target }) {
    const key = target.closest(".field")?.dataset.key;
    if (offered().some((option) => option.key === key && option.type === "format")) redraw(key);
  }

  return {
    element: h("div", { class: "stack", onchange }, usual, h("details", null, h("summary", null, "More options"), more)),
    redraw,
    /** Those that are offered and filled in. @returns {{key: string, value: string, secret: boolean}[]} */
    given: () => offered().filter((option) => !isPattern(option) && values.get(option.key)).map(({ key, secret }) => ({ key, secret, value: values.get(key) })),
  };
}

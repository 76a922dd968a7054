// Asks the server about a cell, and says what it found.

import * as api from "../lib/api.js";
import { h } from "../lib/dom.js";
import { capital } from "../lib/format.js";
import { notice, prose } from "../ui/states.js";
import { spanConverter } from "./tokens.js";

/**
 * @typedef {{kind: string, text: string, parameters: string[]}} Statement
 * @typedef {import("./editor.js").Mark & {line: number, message: string, hint?: string}} Finding
 */

/** @returns {Promise<{statements: Statement[], findings: Finding[]}>} */
export async function check(script, signal) {
  const { statements, mistakes, warnings } = await api.post("check", script, { signal });
  const convert = spanConverter(script.sql);
  const finding = (tone) => ({ span, message, hint }) => {
    const place = convert(span ?? { start: 0, end: 0 });
    return { ...place, tone, message, hint, line: script.sql.slice(0, place.start).split("\n").length };
  };
  const statement = ({ span, kind, parameters }) => {
    const { start, end } = convert(span);
    return { kind, parameters, text: script.sql.slice(start, end) };
  };
  return { statements: statements.map(statement), findings: [...mistakes.map(finding("error")), ...warnings.map(finding("warning"))] };
}

/** @param {Finding} finding @param {() => void} [goTo] */
export function findingNotice({ tone, line, message, hint }, goTo) {
  const place = goTo && h("button", { type: "button", class: "place", onclick: goTo }, `Line ${line}`);
  const element = notice(tone, h("p", null, place, prose(capital(message))), hint && h("p", { class: "muted" }, prose(capital(hint))));
  // Unfinished SQL has a mistake most of the time, which should not interrupt a screen reader.
  element.removeAttribute("role");
  return element;
}

/** Keeps the answer to the last question, unless getting it failed. @template T @param {(question: any) => Promise<T>} ask */
export function remembering(ask) {
  let last;
  return (question) => {
    const key = JSON.stringify([question]);
    if (last?.key !== key) {
      const asked = (last = { key, answer: ask(question) });
      asked.answer.catch(() => (asked.key = undefined));
    }
    return last.answer;
  };
}

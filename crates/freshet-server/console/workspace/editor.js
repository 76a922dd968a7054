// An editor of SQL: a textarea with clear text, over a copy that has the colours, line numbers and underlines.
//
// The browser therefore does all editing, undoing and reading aloud. Both wrap alike and grow with the text, so there is
// no scrolling to keep in step. Tab leaves it, unless a list of completions is open.

import { h } from "../lib/dom.js";
import { completion } from "./completion.js";
import { coloured } from "./highlight.js";

/** @typedef {{start: number, end: number, tone: "error" | "warning"}} Mark */

/** Each line as runs of `[class, text]`. @param {Mark[]} marks */
function lines(sql, marks) {
  const tones = new Array(marks.length > 0 ? sql.length : 0);
  for (const { start, end, tone } of marks.toReversed()) tones.fill(`underline ${tone}`, start, end);
  const all = [[]];
  for (const { start, end, look = "" } of coloured(sql)) {
    for (let at = start; at < end; at++) {
      const [line, style] = [all.at(-1), tones[at] ? `${look} ${tones[at]}` : look];
      if (sql[at] === "\n") all.push([]);
      else if (line.at(-1)?.[0] === style) line.at(-1)[1] += sql[at];
      else line.push([style, sql[at]]);
    }
  }
  return all;
}

/**
 * @param {{text: string, readOnly: boolean, describedBy: string, onInput: () => void, onRun: () => void,
 *   vocabulary: () => Promise<import("./suggestions.js").Vocabulary>}} options
 */
export function editor({ text, readOnly, describedBy, onInput, onRun, vocabulary }) {
  const layer = h("div", { class: "layer", "aria-hidden": true });
  const area = h("textarea", {
    rows: 1, spellcheck: "false", autocapitalize: "off", autocomplete: "off", readonly: readOnly,
    placeholder: readOnly ? null : "Write SQL here", "aria-describedby": describedBy, oninput, onkeydown,
  }, text);
  const element = h("div", { class: "editor" }, layer, area);
  const completer = completion({ area, vocabulary, insert, boxOf });
  element.append(completer.element);
  let marks = [];
  let drawn = [];

  /** Replaces only the lines that differ, so that a key costs little in a long script. */
  function draw() {
    const fresh = lines(area.value, marks);
    const keys = fresh.map((line) => JSON.stringify(line));
    const most = Math.min(keys.length, drawn.length);
    let [head, tail] = [0, 0];
    while (head < most && keys[head] === drawn[head]) head++;
    while (head + tail < most && keys.at(-1 - tail) === drawn.at(-1 - tail)) tail++;
    for (const stale of [...layer.children].slice(head, drawn.length - tail)) stale.remove();
    const next = layer.children[head] ?? null;
    const run = ([style, text]) => (style ? h("span", { class: style }, text) : text);
    for (const line of fresh.slice(head, fresh.length - tail)) layer.insertBefore(h("div", null, line.map(run)), next);
    drawn = keys;
  }

  /** Where the character at `offset` is, within the editor. */
  function boxOf(offset) {
    const before = area.value.slice(0, offset).split("\n");
    const line = layer.children[before.length - 1];
    const texts = document.createTreeWalker(line, NodeFilter.SHOW_TEXT);
    let [column, box] = [before.at(-1).length, line.getBoundingClientRect()];
    while (texts.nextNode() && column > texts.currentNode.length) column -= texts.currentNode.length;
    if (texts.currentNode !== line) {
      const range = new Range();
      range.setStart(texts.currentNode, column);
      range.collapse(true);
      box = range.getBoundingClientRect();
    }
    const origin = element.getBoundingClientRect();
    return { left: box.left - origin.left, bottom: box.bottom - origin.top };
  }

  /** Types over the selection. Unlike its successors, this command can be undone. */
  function insert(text) {
    document.execCommand("insertText", false, text);
  }

  function oninput(event) {
    marks = [];
    draw();
    onInput();
    completer.typed(event);
  }

  function onkeydown(event) {
    if (event.isComposing || readOnly || completer.pressed(event) || event.key !== "Enter") return;
    event.preventDefault();
    if (event.ctrlKey || event.metaKey) return onRun();
    const before = area.value.slice(0, area.selectionStart);
    insert(`\n${before.slice(before.lastIndexOf("\n") + 1).match(/^[ \t]*/)[0]}`);
  }

  draw();
  return {
    element,
    area,
    /** Half of a surrogate pair cannot be sent. */
    text: () => area.value.toWellFormed(),
    /** They last until the next edit. @param {Mark[]} fresh */
    mark(fresh) {
      marks = fresh;
      area.ariaInvalid = fresh.some(({ tone }) => tone === "error");
      draw();
    },
    select({ start, end }) {
      area.focus();
      area.setSelectionRange(start, end);
    },
  };
}

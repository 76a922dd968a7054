// The list of completions under an editor's caret. The focus stays in the editor.
//
// It opens on typing and on Ctrl+Space. Tab takes the marked entry. Enter does so only once the user has shown interest,
// by Ctrl+Space or an arrow key, so that a line can always be ended without looking.

import { Problem } from "../lib/api.js";
import { fill, h, uniqueId } from "../lib/dom.js";
import { suggestions } from "./suggestions.js";

/**
 * @param {{area: HTMLTextAreaElement, vocabulary: () => Promise<import("./suggestions.js").Vocabulary>,
 *   insert: (text: string) => void, boxOf: (offset: number) => {left: number, bottom: number}}} editor
 */
export function completion({ area, vocabulary, insert, boxOf }) {
  const onmousedown = (event) => event.preventDefault();
  const element = h("ul", { class: "completions", role: "listbox", id: uniqueId(), "aria-label": "Completions", hidden: true, onmousedown });
  Object.assign(area, { ariaAutoComplete: "list", onblur: close, onclick: close }).setAttribute("aria-controls", element.id);
  let offer;
  let marked = 0;
  let wanted = false;
  let openings = 0;

  function close() {
    openings++;
    element.hidden = true;
    area.removeAttribute("aria-activedescendant");
  }

  function mark(index) {
    marked = (index + offer.found.length) % offer.found.length;
    [...element.children].forEach((entry, i) => (entry.ariaSelected = i === marked));
    element.children[marked].scrollIntoView({ block: "nearest" });
    area.setAttribute("aria-activedescendant", element.children[marked].id);
  }

  function take({ name, sql = name }) {
    area.setSelectionRange(offer.start, area.selectionEnd);
    insert(sql);
    close();
  }

  async function open(asked) {
    const opening = ++openings;
    const known = await vocabulary().catch((error) => {
      if (!(error instanceof Problem || error.name === "AbortError")) throw error;
    });
    if (opening !== openings || !known) return;
    offer = suggestions(area.value, area.selectionEnd, known);
    const isFinished = offer.found[0]?.name === offer.typed;
    if (offer.found.length === 0 || (isFinished && !asked)) return close();
    const entry = (found) => h("li", { role: "option", id: uniqueId(), onclick: () => take(found) },
      h("span", { class: "clip" }, found.name), h("span", { class: "muted clip" }, found.detail));
    fill(element, offer.found.map(entry));
    const { left, bottom } = boxOf(offer.start);
    element.style.setProperty("--left", `${left}px`);
    element.style.top = `${bottom + 4}px`;
    [element.hidden, wanted] = [false, asked];
    mark(0);
  }

  return {
    element,
    /** @param {InputEvent} event */
    typed({ inputType, data }) {
      const goesOn = inputType === "deleteContentBackward" && !element.hidden;
      if (goesOn || (inputType === "insertText" && /^[\p{L}\p{N}_.-]$/u.test(data ?? ""))) open(wanted && !element.hidden);
      else close();
    },
    /** @param {KeyboardEvent} event @returns {boolean} Whether the key was the list's. */
    pressed(event) {
      const { key, ctrlKey, metaKey, shiftKey } = event;
      const isOurs = !element.hidden && !ctrlKey && !metaKey && !shiftKey;
      if (key === " " && ctrlKey) open(true);
      else if (isOurs && (key === "ArrowDown" || key === "ArrowUp")) {
        wanted = true;
        mark(marked + (key === "ArrowDown" ? 1 : -1));
      } else if (isOurs && (key === "Tab" || (key === "Enter" && wanted))) take(offer.found[marked]);
      else {
        if (/^(Escape|Enter|Tab|Arrow|Home|End|Page)/.test(key)) close();
        return false;
      }
      event.preventDefault();
      return true;
    },
  };
}

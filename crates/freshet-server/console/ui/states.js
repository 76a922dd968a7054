// What a part of a page shows in place of its data, or beside it: loading, empty, or a problem.

import { Problem } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { capital } from "../lib/format.js";
import { poll } from "../lib/poll.js";
import { icon } from "./icons.js";

/** @typedef {import("../lib/dom.js").Child} Child */

export function loading(text = "Loading…") {
  return h("div", { class: "loading", key: "loading", role: "status" }, h("span", { class: "spinner" }), text);
}

/** @param {string} title @param {Child} [text] @param {Child} [action] */
export function empty(title, text, action) {
  return h("div", { class: "empty", key: "empty" }, h("h3", null, title), text && h("p", null, text), action);
}

/** @param {"info" | "ok" | "warning" | "error"} tone @param {...Child} children */
export function notice(tone, ...children) {
  const attributes = { class: ["notice", tone], key: `notice ${tone}`, role: tone === "error" ? "alert" : null };
  return h("div", attributes, icon(tone), h("div", null, children));
}

/** @param {{message: string, hint?: string}} problem */
export function problemNotice({ message, hint }) {
  return notice("error", h("p", null, prose(capital(message))), hint && h("p", { class: "muted" }, prose(capital(hint))));
}

/** A message of the server's, with what it has in backticks set as code. */
export function prose(text) {
  return text.split(/`([^`\n]+)`/).map((part, i) => (i % 2 ? h("code", null, part) : part));
}

/**
 * Keeps `root` showing `render(await load())`. While the coordinator is out of reach, the last data stays.
 * @template T
 * @param {HTMLElement} root
 * @param {{signal: AbortSignal, everyMs?: number, load: () => Promise<T>, render: (data: T) => Child}} options
 * @returns {{refresh: () => void, redraw: () => void}} To load again now, and to render the same data again.
 */
export function live(root, { load, render, ...timing }) {
  let latest;
  const redraw = () => latest && patch(root, render(latest.data));
  patch(root, loading());
  const refresh = poll(async () => {
    try {
      latest = { data: await load() };
      redraw();
    } catch (error) {
      if (timing.signal.aborted || (latest && error.kind === "unavailable")) return;
      latest = undefined;
      patch(root, problemNotice(error));
      if (!(error instanceof Problem)) throw error;
    }
  }, timing);
  return { refresh, redraw };
}

// Colours SQL. The classes are in syntax.css, and the keywords are the server's.

import * as api from "../lib/api.js";
import { h } from "../lib/dom.js";
import { tokens } from "./tokens.js";

// Without an answer SQL is only less colourful, and the page's own requests tell of the trouble.
const words = await api.get("words").catch(() => ({ keywords: [], functions: [] }));
const [keywords, functions] = [new Set(words.keywords), new Set(words.functions)];

/** @returns {(import("./tokens.js").Token & {look?: string})[]} Each with its class, if it has one. */
export function coloured(sql) {
  return tokens(sql).map((token, i, all) => {
    let { kind } = token;
    if (kind === "word") {
      const word = token.text.toUpperCase();
      if (all[i + 1]?.text === "(" && functions.has(word)) kind = "function";
      else if (keywords.has(word) && all[i - 1]?.text !== ".") kind = "keyword";
    }
    return ["word", "quoted", "blank", "symbol"].includes(kind) ? token : { ...token, look: `sql-${kind}` };
  });
}

/** @returns {import("../lib/dom.js").Child[]} */
export function highlight(sql) {
  return coloured(sql).map(({ text, look }) => (look ? h("span", { class: look }, text) : text));
}

/** SQL to read. It can take the focus, so that the keyboard can scroll it. */
export function sqlBlock(sql, label) {
  return h("pre", { class: "sql-block", tabindex: 0, role: "region", "aria-label": label }, highlight(sql));
}

// What may be written at a place in a script. It judges by the tokens around that place, since the SQL is unfinished.

import { tokens, unquoted } from "./tokens.js";

/** @typedef {{words: any, declared: any}} Vocabulary The answers of `POST words` and `GET connectors`. */
/** @typedef {{name: string, sql?: string, detail: string}} Suggestion `sql` is what is typed, if not `name`. */

const MOST = 50;
const BEFORE_TABLES = /^(from|join|into|overwrite|table|describe|like|view)$/i;

/** The tokens of the statement that holds `caret`, without blanks and comments. */
function statementAt(all, caret) {
  const ends = all.filter((token) => token.text === ";");
  const start = ends.findLast((token) => token.end <= caret)?.end ?? 0;
  const end = ends.find((token) => token.end > caret)?.start ?? Infinity;
  return all.filter((token) => token.start >= start && token.end <= end && !["blank", "comment"].includes(token.kind));
}

/** Within quotes: a table's options, or the values of one. */
function options(statement, before, { connectors, common }) {
  const at = statement.findIndex((token, i) => token.text === "'connector'" && statement[i + 2]?.kind === "string");
  const connector = connectors.find(({ name }) => at >= 0 && name === unquoted(statement[at + 2]));
  const known = [...(connector?.options ?? []), ...common].filter(({ type, key }) => type !== "ignored" && !key.includes("#"));
  if (!before.some((token) => /^with$/i.test(token.text))) return [];
  if (["(", ","].includes(before.at(-1).text)) return known.map(({ key }) => ({ name: key, detail: "option" }));
  const option = before.at(-1).text === "=" && known.find(({ key }) => key === unquoted(before.at(-2)));
  if (option?.key === "connector") return connectors.map(({ name }) => ({ name, detail: "connector" }));
  return (option?.type === "flag" ? ["true", "false"] : option?.choices ?? []).map((name) => ({ name, detail: "value" }));
}

function names(statement, before, typed, { tables, keywords, functions }) {
  const columns = (table) => table.columns.map(({ name, sql, type }) => ({ name, sql, detail: type ?? "column" }));
  const tableNames = tables.map(({ name, sql, connector }) => ({ name, sql, detail: connector ?? "view" }));
  const named = (token) => tables.find(({ name }) => token && name === unquoted(token));
  if (before.at(-1)?.text === ".") {
    const owner = before.at(-2);
    const aliased = (token, i) => token.text === owner?.text && named(statement[i - (/^as$/i.test(statement[i - 1]?.text) ? 2 : 1)]);
    const table = named(owner) ?? statement.map(aliased).find(Boolean);
    return table ? columns(table) : [];
  }
  const spelt = (detail) => (word) => ({ name: typed && typed === typed.toLowerCase() ? word.toLowerCase() : word, detail });
  if (BEFORE_TABLES.test(before.at(-1)?.text)) return [...tableNames, ...keywords.map(spelt("keyword"))];
  // The columns of a SELECT are written before its table is.
  const used = [...new Set(statement.map(named).filter(Boolean))];
  return [...(used.length > 0 ? used : tables).flatMap(columns), ...keywords.map(spelt("keyword")), ...tableNames, ...functions.map(spelt("function"))];
}

/**
 * @param {Vocabulary} vocabulary
 * @returns {{start: number, typed: string, found: Suggestion[]}} One that is taken replaces from `start` to `caret`.
 */
export function suggestions(sql, caret, { words, declared }) {
  const all = tokens(sql);
  const token = all.find(({ start, end }) => start < caret && caret <= end);
  const start = token?.kind === "string" ? token.start + 1 : ["word", "quoted"].includes(token?.kind) ? token.start : caret;
  const typed = sql.slice(start, caret).replace(/^`/, "");
  const statement = statementAt(all, caret);
  const before = statement.filter(({ end }) => end <= start && end < caret + (token?.kind === "string" ? 0 : 1));
  let offered = [];
  if (token?.kind === "string") offered = before.length > 1 ? options(statement, before, declared) : [];
  else if (!["comment", "number", "parameter"].includes(token?.kind)) offered = names(statement, before, typed, words);
  const fitting = offered.filter(({ name }) => name.toLowerCase().startsWith(typed.toLowerCase()));
  const found = [...Map.groupBy(fitting, ({ name }) => name).values()].map(([first]) => first);
  return { start, typed, found: found.slice(0, MOST) };
}

// Cuts SQL into the pieces that highlighting and completion tell apart. Any text can be cut, however unfinished.

const PIECE = new RegExp([
  /(?<comment>(?:--|\/\/).*|\/\*[^]*?(?:\*\/|$))/u,
  /(?<string>'[^']*(?:''[^']*)*'?)/u,
  /(?<quoted>`[^`]*(?:``[^`]*)*`?|"[^"]*"?)/u,
  /(?<number>\d+(?:\.\d+)?(?:[eE][+-]?\d+)?)/u,
  /(?<parameter>(?<![\p{L}\p{N}_']):[\p{L}_][\p{L}\p{N}_]*)/u,
  /(?<word>[\p{L}_][\p{L}\p{N}_$]*)/u,
  /(?<blank>\s+)/u,
  /(?<symbol>[^])/u,
].map((part) => part.source).join("|"), "gu");

/** @typedef {{kind: string, text: string, start: number, end: number}} Token */

/** @returns {Token[]} They cover the text. */
export function tokens(sql) {
  return Array.from(sql.matchAll(PIECE), ({ 0: text, index, groups }) => {
    const kind = Object.keys(groups).find((name) => groups[name] !== undefined);
    return { kind, text, start: index, end: index + text.length };
  });
}

/** The name or the text that a token stands for. */
export function unquoted({ kind, text }) {
  if (kind !== "string" && kind !== "quoted") return text;
  const [quote] = text;
  return text.slice(1, text.length > 1 && text.endsWith(quote) ? -1 : undefined).replaceAll(quote + quote, quote);
}

export const quoteName = (name) => `\`${name.replaceAll("`", "``")}\``;
export const quoteText = (text) => `'${text.replaceAll("'", "''")}'`;

/** Turns the API's spans of `sql`, which count bytes of UTF-8, into ones that count as JavaScript does. */
export function spanConverter(sql) {
  const offsets = [];
  let offset = 0;
  for (const character of sql) {
    const code = character.codePointAt(0);
    for (let bytes = code < 0x80 ? 1 : code < 0x800 ? 2 : code < 0x10000 ? 3 : 4; bytes > 0; bytes--) offsets.push(offset);
    offset += character.length;
  }
  return ({ start, end }) => ({ start: offsets[start] ?? offset, end: offsets[end] ?? offset });
}

// Shows a diff in the unified format, with line numbers.

import { h } from "../lib/dom.js";

const KINDS = { "+": "ok", "-": "error" };

export function diffView(diff) {
  const lines = diff.replace(/\n$/, "").split("\n");
  let before, after;
  const row = (line) => {
    const hunk = line.match(/^@@ -(\d+)\S* \+(\d+)/);
    if (hunk) {
      [before, after] = hunk.slice(1).map(Number);
      return h("tr", { class: "hunk" }, h("td", { colspan: 4 }, `From line ${Math.max(after, 1)}`));
    }
    const sign = line[0];
    // The files' names come before the first hunk, and a backslash notes a missing last newline.
    if (before === undefined || sign === "\\") return null;
    return h("tr", { class: KINDS[sign] },
      h("td", null, sign !== "+" && before++), h("td", null, sign !== "-" && after++), h("td", null, sign),
      h("td", null, line.slice(1)));
  };
  return h("div", { class: "card diff" },
    h("table", { class: "mono", "aria-label": "Changes" }, h("tbody", null, lines.map(row))));
}

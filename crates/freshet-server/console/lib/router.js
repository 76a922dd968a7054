// Addresses within the console, which are kept after the `#`: `#/jobs/orders/logs?level=warn`.

import { queryString } from "./api.js";

/** The address of a page, from its segments and perhaps a last object of query values: `link("jobs", name)`. */
export function link(...segments) {
  const query = typeof segments.at(-1) === "object" ? segments.pop() : undefined;
  return `#/${segments.map(encodeURIComponent).join("/")}${queryString(query)}`;
}

/** Goes to a page. Takes what `link` does. */
export function go(...segments) {
  location.hash = link(...segments);
}

/** Changes the address without leaving the page, so that a reload or a copied link finds the same view. */
export function setAddress(...segments) {
  history.replaceState(null, "", link(...segments));
}

/** The present address. It has no segments if it is malformed. */
export function address() {
  const [, path, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s);
  try {
    return { segments: (path || "jobs").split("/").map(decodeURIComponent), query: new URLSearchParams(query) };
  } catch {
    return { segments: [], query: new URLSearchParams() };
  }
}

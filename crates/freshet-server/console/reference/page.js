// The HTTP API, as its own OpenAPI description has it.

import * as api from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { button, searchBox } from "../ui/forms.js";
import { badge, pageHeader, section } from "../ui/parts.js";
import { empty } from "../ui/states.js";
import { description, fieldList, parts, typeName } from "./schema.js";

const TONES = { get: "info", post: "ok", put: "warning", delete: "error" };

function body(title, content, schemas) {
  return Object.entries(content ?? {}).map(([media, { schema }]) =>
    h("div", null,
      h("h3", null, title, " ",
        h("code", { class: "muted" }, schema && typeName(schema), media !== "application/json" && ` (${media})`)),
      schema && parts(schema, schemas)));
}

function details({ description: text, parameters = [], requestBody, responses }, schemas) {
  return [
    text && h("p", null, description(text)),
    parameters.length > 0 && h("div", null, h("h3", null, "Parameters"), fieldList(parameters, schemas)),
    body("Takes", requestBody?.content, schemas),
    Object.entries(responses).filter(([status]) => status < 300).map(([, { content }]) => body("Gives", content, schemas)),
  ];
}

function entry({ method, path, operation }, schemas) {
  const inner = h("div", { class: "stack" });
  return h("details", { class: "operation", ontoggle: () => fill(inner, details(operation, schemas)) },
    h("summary", null,
      badge(method.toUpperCase(), TONES[method]),
      h("code", null, path),
      h("span", { class: "muted" }, description(operation.summary)),
      badge(format.capital(operation.security[0].token[0]))),
    inner);
}

function download(openapi) {
  const href = URL.createObjectURL(new Blob([JSON.stringify(openapi, null, 2)], { type: "application/json" }));
  h("a", { href, download: "openapi.json" }).click();
  URL.revokeObjectURL(href);
}

/** @param {import("../pages.js").Visit} visit */
export default async function show({ root, signal }) {
  const openapi = await api.get("openapi.json", { signal });
  const routes = Object.entries(openapi.paths).flatMap(([path, methods]) =>
    Object.entries(methods).map(([method, operation]) => ({ method, path: path.replace("/api/v1", ""), operation })));
  const list = h("div", { class: "stack" });

  function draw(text = "") {
    const matches = ({ method, path, operation }) =>
      `${method} ${path} ${operation.summary}`.toLowerCase().includes(text.toLowerCase());
    const groups = Map.groupBy(routes.filter(matches), ({ path, operation }) => operation.tags?.[0] ?? path.split("/")[1]);
    const group = ([name, routes]) =>
      section(name === "sql" ? "SQL" : format.words(name), null,
        h("div", { class: "card operations" }, routes.map((route) => entry(route, openapi.components.schemas))));
    fill(list, groups.size ? [...groups].sort(([, a],
      [, b]) => b.length - a.length).map(group) : empty("No route matches"));
  }

  draw();
  const base = new URL("api/v1", location.href).href;
  fill(root,
    pageHeader("API",
      ["The console and the command line do everything through ", h("code", null, base), ", with ",
        h("code", null, "Authorization: Bearer TOKEN"), "."],
      searchBox("Find a route", draw), button("Download openapi.json", () => download(openapi))),
    list);
}

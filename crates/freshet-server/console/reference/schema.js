// Shows an OpenAPI schema as its type and its fields. A named type within it unfolds on request, since some hold themselves.

import { fill, h } from "../lib/dom.js";
import { prose } from "../ui/states.js";

const nameOf = (schema) => schema.$ref.split("/").at(-1);

/** A doc comment's text, without its line breaks. */
export const description = (text) => text && prose(text.replaceAll(/(?<!\n)\n(?!\n)/g, " "));

/** In a few words, such as `JobStatus[]` or `string | null`. */
export function typeName(schema) {
  if (schema.$ref) return nameOf(schema);
  if (schema.enum) return schema.enum.map((value) => JSON.stringify(value)).join(" | ");
  if (schema.oneOf) return [...new Set(schema.oneOf.map(typeName))].join(" | ");
  if (schema.allOf) return "object";
  const word = (type) => {
    if (type === "array" && schema.items) return `${typeName(schema.items)}[]`;
    if (type === "object" && schema.additionalProperties) return `map of ${typeName(schema.additionalProperties)}`;
    return type === "string" && schema.format === "date-time" ? "time" : type;
  };
  return [schema.type ?? "any"].flat().map(word).join(" | ");
}

/** @param {{name: string, schema: any, required?: boolean, description?: string}[]} fields */
export function fieldList(fields, schemas) {
  const item = ({ name, schema, required, description: text }) => {
    const line = [
      h("code", null, h("strong", null, name), " ",
        h("span", { class: "muted" }, typeName(schema), !required && ", optional")),
      " ",
      description(text ?? schema.description ?? schema.oneOf?.find((each) => each.description)?.description),
    ];
    if (!hasParts(schema)) return h("li", null, line);
    const inner = h("div");
    return h("li", null,
      h("details", { ontoggle: () => fill(inner, parts(schema, schemas)) }, h("summary", null, line), inner));
  };
  return h("ul", { class: "plain fields" }, fields.map(item));
}

function within(schema) {
  return schema.oneOf ?? schema.allOf ?? [schema.items, schema.additionalProperties].filter(Boolean);
}

function hasParts(schema) {
  return Boolean(schema.$ref || schema.properties) || within(schema).some(hasParts);
}

/** What a value of the schema holds. */
export function parts(schema, schemas) {
  if (schema.$ref) {
    const named = schemas[nameOf(schema)] ?? {};
    return [h("p", { class: "muted" }, description(named.description)),
      hasParts(named) ? parts(named, schemas) : h("code", null, typeName(named))];
  }
  if (!schema.properties) return within(schema).map((each) => parts(each, schemas));
  const field = ([name, inner]) => ({ name, schema: inner, required: schema.required?.includes(name) });
  return fieldList(Object.entries(schema.properties).map(field), schemas);
}

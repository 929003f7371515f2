// Fields for a tool's input schema. What they give is JSON text, in which a number is the digits that were typed.

import { h } from "./dom.js";

const NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?$/;

/** `read` throws an error that names a field which is not what it should be. */
export function fieldsOf(schema) {
  const required = Array.isArray(schema.required) ? schema.required : [];
  const fields = Object.entries(schema.properties ?? {}).map(([name, shape]) =>
    field(name, plainest(shape, schema), required.includes(name)),
  );
  function read() {
    const given = fields.map(({ name, read }) => [name, read()]).filter(([, text]) => text !== "");
    return given.length
      ? `{\n${given.map(([name, text]) => `  ${JSON.stringify(name)}: ${text}`).join(",\n")}\n}`
      : "{}";
  }
  return { elements: fields.map(({ element }) => element), read };
}

export function checkedJson(text, what) {
  try {
    JSON.parse(text);
  } catch (error) {
    throw new Error(`${what} must be JSON. ${error.message}`);
  }
  return text;
}

/** Sees through "this or null", and through one reference to the schema's own definitions. */
function plainest(shape, root) {
  const options = Array.isArray(shape?.anyOf) ? shape.anyOf.filter((one) => one?.type !== "null") : [];
  const own = { ...(options.length === 1 && options[0]), ...shape };
  const merged = { ...root.$defs?.[String(own.$ref).replace("#/$defs/", "")], ...own };
  const types = [merged.type].flat().filter((type) => typeof type === "string" && type !== "null");
  return { ...merged, type: types.length === 1 ? types[0] : undefined };
}

function field(name, shape, required) {
  const [control, read] = controlFor(name, shape, required);
  const kind = [shape.enum ? null : (shape.type ?? "any JSON"), required && "required"].filter(Boolean).join(", ");
  const help = typeof shape.description === "string" && h("small", shape.description);
  return { name, read, element: h("label.field", h("span", h("b", name), " ", h("small", kind)), control, help) };
}

/** The control, and a function that gives its JSON text, which is empty if the field is to be left out. */
function controlFor(name, shape, required) {
  const choices = Array.isArray(shape.enum) ? shape.enum : shape.type === "boolean" && [true, false];
  const shown = (value) => (typeof value === "string" && shape.type === "string" ? value : JSON.stringify(value));
  const placeholder = shape.default === undefined || shape.default === null ? "" : shown(shape.default);
  if (choices) {
    const options = choices.map((choice) => h("option", { value: JSON.stringify(choice) }, shown(choice)));
    const select = h("select", { required }, h("option", { value: "" }, placeholder && `(${placeholder})`), options);
    return [select, () => select.value];
  }
  if (shape.type === "string") {
    const input = h("input", { placeholder, autocomplete: "off" });
    return [input, () => (input.value || required ? JSON.stringify(input.value) : "")];
  }
  if (shape.type === "integer" || shape.type === "number") {
    const input = h("input", { placeholder, required, autocomplete: "off" });
    return [input, () => checkedNumber(input.value.trim(), name)];
  }
  const area = h("textarea", { placeholder, required, rows: 2, spellcheck: "false" });
  return [area, () => area.value.trim() && checkedJson(area.value.trim(), name)];
}

function checkedNumber(text, name) {
  if (text && !NUMBER.test(text)) throw new Error(`${name} must be a number, such as 12 or 0.5.`);
  return text;
}

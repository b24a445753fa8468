// Reading a JSON Schema for as much as a form needs of it.

import { asText, same, typeOf } from "./json.js";

const MOST_REFERENCES = 16;

/** `schema` with its reference followed, and a list of types written as `anyOf`. */
export function resolved(schema, root, followed = 0) {
  if (typeOf(schema) !== "object" || followed > MOST_REFERENCES) return {};
  const { $ref, allOf, ...rest } = schema;
  if (typeof $ref === "string") {
    const steps = $ref.split("/").slice(1);
    const target = steps.reduce(
      (node, step) => node?.[step.replaceAll("~1", "/").replaceAll("~0", "~")],
      root,
    );
    return { ...resolved(target, root, followed + 1), ...rest };
  }
  if (allOf?.length === 1) return { ...resolved(allOf[0], root, followed + 1), ...rest };
  if (Array.isArray(rest.type) && !rest.enum) {
    const { type, ...shared } = rest;
    return { ...shared, anyOf: type.map((each) => ({ ...shared, type: each })) };
  }
  return rest;
}

export const branches = (schema, root) =>
  (schema.anyOf ?? schema.oneOf ?? []).map((branch) => resolved(branch, root));

/** The values that a schema allows, each with a label, if they can be listed. */
export function choices(schema, root) {
  const labelled = (value, label) => ({ value, label: label ?? asText(value) });
  if ("const" in schema) return [labelled(schema.const)];
  if (schema.enum) return schema.enum.map((value, at) => labelled(value, schema.enumNames?.[at]));
  if (schema.type === "boolean") return [labelled(true), labelled(false)];
  const options = branches(schema, root);
  if (options.length && options.every((option) => "const" in option)) {
    return options.map((option) => labelled(option.const, option.title));
  }
  return null;
}

/** A `Decimal`: a number, or its digits as a string, which loses none. */
export function isDecimal(schema, root) {
  const [number, digits, ...others] = branches(schema, root);
  return number?.type === "number" && Boolean(digits?.pattern) && !others.length;
}

const tags = (schema) =>
  Object.entries(schema.properties ?? {}).filter(([, field]) => field?.const !== undefined);

/** Whether `value` has this schema's type and, in a tagged union, its tag. */
export function fits(value, schema) {
  const type = schema.type === "integer" ? "number" : schema.type;
  if (type && type !== typeOf(value)) return false;
  return tags(schema).every(([name, field]) => same(value?.[name], field.const));
}

/** Where to start when a person adds a value of this schema. */
export function blank(schema) {
  if (schema.type === "null") return null;
  if (schema.type === "array") return [];
  if (!schema.properties) return undefined;
  return Object.fromEntries(tags(schema).map(([name, field]) => [name, field.const]));
}

export function typeName(schema, root, isNested = false) {
  if (isDecimal(schema, root)) return "decimal";
  if (schema.type === "array" && !isNested) {
    return `list of ${typeName(resolved(schema.items, root), root, true)}`;
  }
  const names = isNested ? [] : branches(schema, root).map((each) => typeName(each, root, true));
  return schema.format ?? schema.type ?? ([...new Set(names)].join(" or ") || "any");
}

export function branchName(schema, root) {
  const [tag] = tags(schema);
  return schema.title ?? (tag ? asText(tag[1].const) : typeName(schema, root));
}

const LIMITS = {
  minimum: "≥",
  exclusiveMinimum: ">",
  maximum: "≤",
  exclusiveMaximum: "<",
  minLength: "length ≥",
  maxLength: "length ≤",
  minItems: "items ≥",
  maxItems: "items ≤",
};

export function limits(schema, root) {
  const limited = isDecimal(schema, root) ? branches(schema, root)[0] : schema;
  return Object.entries(LIMITS)
    .filter(([keyword]) => keyword in limited)
    .map(([keyword, sign]) => `${sign} ${asText(limited[keyword])}`);
}

// Reading a JSON Schema for as much as a form needs of it.

import { asText, same, stringify, tryParse, typeOf } from "./json.js";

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

const written = (schema, root) =>
  (schema.anyOf ?? schema.oneOf ?? []).map((branch) => resolved(branch, root));

// The pattern that this package gives a `Decimal`, and the start of the one that pydantic gives it.
const DECIMAL_PATTERNS = ["^-?[0-9]+(\\.[0-9]+)?$", "^(?!^[-+.]*$)"];

const areDecimal = (number, digits) =>
  number?.type === "number" && DECIMAL_PATTERNS.some((each) => digits?.pattern?.startsWith(each));

/** A `Decimal`: a number, or its digits as a string, which loses none. */
export function isDecimal(schema, root) {
  const [number, digits, ...others] = written(schema, root);
  return areDecimal(number, digits) && !others.length;
}

/** The kinds in a union. The two that make a `Decimal` count as one. */
export function branches(schema, root) {
  const all = written(schema, root);
  const at = all.findIndex((branch, at) => areDecimal(branch, all[at + 1]));
  return at < 0 ? all : all.toSpliced(at, 2, { anyOf: all.slice(at, at + 2) });
}

/** A value as a person reads it. Text has quotes only if it could be taken for something else. */
export function label(value) {
  const isClear = typeof value === "string" && /^[^\s"(](\S| \S)*$/.test(value);
  return isClear && tryParse(value) === undefined ? value : stringify(value);
}

/** The values that a schema allows, each with a label, if they can be listed. */
export function choices(schema, root) {
  const labelled = (value, title) => ({ value, label: title ?? label(value) });
  if ("const" in schema) return [labelled(schema.const)];
  if (schema.enum) return schema.enum.map((value, at) => labelled(value, schema.enumNames?.[at]));
  if (schema.type === "boolean") return [labelled(true), labelled(false)];
  const options = branches(schema, root);
  if (options.length && options.every((option) => "const" in option)) {
    return options.map((option) => labelled(option.const, option.title));
  }
  return null;
}

export const hasField = (schema, name) => Object.hasOwn(schema.properties ?? {}, name);

export const requiredFields = ({ required }) => (Array.isArray(required) ? required : []);

const tags = (schema) =>
  Object.entries(schema.properties ?? {}).filter(([, field]) => field?.const !== undefined);

/** Whether `value` has this schema's type and, in a tagged union, its tag. */
function fits(value, schema, root) {
  if (isDecimal(schema, root)) {
    return typeOf(value) === "number" || (typeOf(value) === "string" && /^-?[\d.]+$/.test(value));
  }
  const type = schema.type === "integer" ? "number" : schema.type;
  if (type && type !== typeOf(value)) return false;
  return tags(schema).every(([name, field]) => same(value?.[name], field.const));
}

/** How badly a schema of the right type describes `value`. */
function misfit(value, schema, root) {
  const options = choices(schema, root);
  if (options) return options.some((option) => same(option.value, value)) ? 0 : 1;
  if (schema.type === "integer") return Number.isInteger(Number(value)) ? 0 : 1;
  if (typeOf(value) === "array") {
    const items = resolved(schema.items, root);
    return value.filter((item) => !fits(item, items, root) || misfit(item, items, root)).length;
  }
  if (typeOf(value) !== "object" || !schema.properties) return 0;
  const required = requiredFields(schema);
  const unknown = Object.keys(value).filter((name) => !hasField(schema, name));
  const missing = required.filter((name) => !Object.hasOwn(value, name));
  // A form that is half filled in lacks fields, so missing fields only break a tie.
  return unknown.length + missing.length / (missing.length + 1);
}

/** The place of the kind that describes `value` best, or -1 if none has its type. */
export function bestBranch(value, options, root) {
  const misfits = options.map((option) =>
    fits(value, option, root) ? misfit(value, option, root) : Infinity,
  );
  const least = Math.min(...misfits);
  return least === Infinity ? -1 : misfits.indexOf(least);
}

/** The empty value of a schema, if it has one. */
export function blank(schema) {
  if (schema.type === "string") return "";
  if (schema.type === "array") return [];
  if (schema.type !== "object" && !schema.properties) return undefined;
  return Object.fromEntries(tags(schema).map(([name, field]) => [name, field.const]));
}

/** Where to start when a person adds a value of this schema. */
export function start(schema, root) {
  if (schema.type === "null") return null;
  return choices(schema, root) ? undefined : blank(schema);
}

export function typeName(schema, root, isNested = false) {
  if (isDecimal(schema, root)) return "decimal";
  if (schema.type === "array" && !isNested) {
    return `list of ${typeName(resolved(schema.items, root), root, true)}`;
  }
  const names = isNested ? [] : branches(schema, root).map((each) => typeName(each, root, true));
  return asText(schema.format ?? schema.type ?? ([...new Set(names)].join(" or ") || "any"));
}

const MOST_NAMING_FIELDS = 3;

/** A schema does not keep the name of a class, so an object is named by its tag or its fields. */
function branchName(schema, root, others) {
  const [tag] = tags(schema);
  if (schema.title) return schema.title;
  if (tag) return asText(tag[1].const);
  const names = Object.keys(schema.properties ?? {});
  if (!names.length) return typeName(schema, root);
  const isShared = (name) => others.some((other) => hasField(other, name));
  names.sort((one, other) => isShared(one) - isShared(other));
  const more = names.length > MOST_NAMING_FIELDS ? ", …" : "";
  return `with ${names.slice(0, MOST_NAMING_FIELDS).join(", ")}${more}`;
}

/** A different name for each kind in a union. */
export function branchNames(options, root) {
  const names = options.map((option, at) => branchName(option, root, options.toSpliced(at, 1)));
  return names.map((name, at) => (names.indexOf(name) === at ? name : `${name} (${at + 1})`));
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
  const limited = isDecimal(schema, root) ? written(schema, root)[0] : schema;
  return Object.entries(LIMITS)
    .filter(([keyword]) => keyword in limited)
    .map(([keyword, sign]) => `${sign} ${asText(limited[keyword]).replace(/\.0$/, "")}`);
}

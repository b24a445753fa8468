// A form from a JSON Schema. A control shows `value`, and calls `set` only when it is edited, so
// what a form cannot express passes through it unchanged. `undefined` means left out.

import { button, fill, h, newId } from "./dom.js";
import { asText, parse, same, typeOf } from "./json.js";
import * as schemas from "./schema.js";

// Past this depth an object opens on request, since its schema may contain itself.
const DEEPEST_OPEN = 3;
const NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?$/;
const EXAMPLES = { date: "2030-01-31", "date-time": "2030-01-31T09:00:00Z", time: "09:00:00" };

/** With `enforced`, the browser holds back a form that lacks a required value. */
export function schemaForm(schema, value, set, { enforced = false } = {}) {
  const root = schemas.resolved(schema, schema);
  return fields({ schema: root, root: schema, value, set, depth: 0, enforced });
}

function fields({ schema, value = {}, set, ...inherited }) {
  const rows = Object.entries(schema.properties ?? {}).map(([name, property]) =>
    labelled({
      ...inherited,
      name,
      schema: schemas.resolved(property, inherited.root),
      required: schema.required?.includes(name) ?? false,
      value: Object.hasOwn(value, name) ? value[name] : undefined,
      set(changed) {
        value = { ...value, [name]: changed };
        if (changed === undefined) delete value[name];
        set(value);
      },
    }),
  );
  return h("div.fields", {}, rows);
}

function labelled(field) {
  const { schema, root, name, required } = field;
  const id = newId();
  const facts = [schemas.typeName(schema, root), ...schemas.limits(schema, root)];
  const attributes = {
    id,
    "aria-labelledby": `${id}-label`,
    "aria-describedby": `${id}-facts ${id}-about`,
  };
  return h(
    "div.field",
    {},
    h(
      "div.caption",
      {},
      h("label", { for: id, id: `${id}-label` }, schema.title ?? name),
      h("span", { id: `${id}-facts` }, [...facts, required ? "required" : "optional"].join(" · ")),
    ),
    control({ ...field, attributes }),
    schema.description ? h("p.about", { id: `${id}-about` }, schema.description) : null,
  );
}

function control(field) {
  const { schema, root, value } = field;
  const options = schemas.choices(schema, root);
  if (options) return choice(field, options);
  if (schemas.isDecimal(schema, root)) return text(field, (typed) => typed.trim());
  if (!schema.type && schemas.branches(schema, root).length) return union(field);
  if (value !== undefined && !schemas.fits(value, { type: schema.type })) return anyJson(field);
  if (schema.type === "string") return text(field, (typed) => typed);
  if (schema.type === "number" || schema.type === "integer") return text(field, asNumber);
  if (schema.type === "array" && !schema.prefixItems) return list(field);
  return schema.properties ? object(field) : anyJson(field);
}

// What is no number is sent as typed: the server's answer to it is worth seeing.
const asNumber = (typed) => (NUMBER.test(typed.trim()) ? parse(typed) : typed);

function text({ schema, value, set, attributes, required, enforced }, read, show = asText) {
  const area = h("textarea", {
    ...attributes,
    rows: 1,
    spellcheck: "false",
    required: required && enforced,
    placeholder: "default" in schema ? show(schema.default) : EXAMPLES[schema.format],
    oninput: () => set(area.value === "" ? undefined : read(area.value)),
    onkeydown(event) {
      const isPlainEnter = event.key === "Enter" && !(event.shiftKey || event.isComposing);
      if (isPlainEnter) {
        event.preventDefault();
        if (!event.repeat) area.form.requestSubmit();
      }
    },
  });
  area.value = value === undefined ? "" : show(value);
  return area;
}

function anyJson(field) {
  const read = (typed) => {
    try {
      return parse(typed);
    } catch {
      return typed;
    }
  };
  const area = text(field, read, JSON.stringify);
  area.classList.add("code");
  area.placeholder ||= "JSON";
  return area;
}

function choice({ schema, value, set, attributes, required, enforced }, options) {
  if (value !== undefined && !options.some((option) => same(option.value, value))) {
    options = [...options, { value, label: JSON.stringify(value) }];
  }
  const unset = "default" in schema ? `(default: ${asText(schema.default)})` : "";
  const select = h(
    "select",
    {
      ...attributes,
      required: required && enforced,
      onchange: () => set(options[select.selectedIndex - 1]?.value),
    },
    h("option", { value: "" }, unset),
    options.map((option, at) => h("option", { value: at }, option.label)),
  );
  select.selectedIndex = options.findIndex((option) => same(option.value, value)) + 1;
  return select;
}

const group = (attributes, ...children) =>
  h("div.group", { ...attributes, role: "group" }, children);

const focusFirst = (element) => element.querySelector("textarea, select, input, button")?.focus();

function union(field) {
  const options = schemas.branches(field.schema, field.root);
  const slot = h("div");
  const show = (value) => {
    const schema = options[select.selectedIndex];
    const attributes = { ...field.attributes, id: null };
    const inner = { ...field, schema, value, attributes, required: true };
    fill(slot, schema && schema.type !== "null" ? control(inner) : null);
  };
  const select = h(
    "select",
    {
      "aria-label": `Kind of ${field.name}`,
      onchange() {
        const chosen = options[select.selectedIndex];
        const value = chosen && schemas.blank(chosen);
        field.set(value);
        show(value);
      },
    },
    options.map((option) => h("option", {}, schemas.branchName(option, field.root))),
    h("option", {}, "(left out)"),
  );
  const fitting = options.findIndex((option) => schemas.fits(field.value, option));
  if (field.value !== undefined && fitting < 0) return anyJson(field);
  select.selectedIndex = field.value === undefined ? options.length : fitting;
  show(field.value);
  return h("div.group", { id: field.attributes.id }, select, slot);
}

function object(field) {
  const { name, required, depth, set } = field;
  const box = group(field.attributes);
  const change = (value) => {
    set(value);
    show(value);
    focusFirst(box);
  };
  const show = (value) => {
    if (value === undefined && !(required && depth < DEEPEST_OPEN)) {
      return fill(box, button(`Set ${name}`, () => change(schemas.blank(field.schema))));
    }
    const remove = !required && button(`Leave out ${name}`, () => change(undefined));
    return fill(box, fields({ ...field, value, depth: depth + 1 }), remove);
  };
  return show(field.value);
}

function list(field) {
  const { name, root, required } = field;
  const schema = schemas.resolved(field.schema.items, root);
  const items = [...(field.value ?? [])];
  const changed = () => {
    const filled = items.filter((item) => item !== undefined);
    field.set(filled.length || required ? filled : undefined);
  };
  const options = schema.type !== "boolean" && schemas.choices(schema, root);
  if (options) return group(field.attributes, checkboxes(options, items, changed));

  const box = group(field.attributes);
  const row = (value, at) => {
    const label = `${name} ${at + 1}`;
    const set = (item) => {
      items[at] = item;
      changed();
    };
    const remove = () => {
      items.splice(at, 1);
      changed();
      show().lastChild.focus();
    };
    const attributes = { "aria-label": label };
    return h(
      "div.item",
      {},
      control({ ...field, name: label, schema, value, set, attributes, required: true }),
      button("×", remove, { "aria-label": `Remove ${label}` }),
    );
  };
  const add = () => {
    items.push(schemas.blank(schema));
    changed();
    focusFirst(show().lastChild.previousSibling);
  };
  const show = () => fill(box, items.map(row), button(`Add to ${name}`, add));
  return show();
}

function checkboxes(options, items, changed) {
  return options.map(({ value, label }) => {
    const place = () => items.findIndex((item) => same(item, value));
    const onchange = () => {
      if (place() < 0) items.push(value);
      else items.splice(place(), 1);
      changed();
    };
    return h("label", {}, h("input", { type: "checkbox", checked: place() >= 0, onchange }), label);
  });
}

/** The arguments in the raw view, or an error that says what is wrong with them. */
export function parseArguments(typed) {
  const value = parse(typed.trim() || "{}");
  if (typeOf(value) !== "object") throw new Error("The arguments must be an object: {...}");
  return value;
}

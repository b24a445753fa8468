// A form from a JSON Schema. A control shows all of `value`, as JSON if it has no better way, and
// calls `set` only when it is edited. `undefined` means left out, which is not the same as empty.

import { button, fill, h, newId } from "./dom.js";
import { ANY_JSON, DECIMAL, NUMBER, TEXT, choiceInput, textInput, tickInputs } from "./inputs.js";
import { stringify, typeOf, withField } from "./json.js";
import * as schemas from "./schema.js";

// A schema may contain itself. Below DEEPEST_OPEN an object opens only on request, and below
// DEEPEST a value is edited as JSON.
const DEEPEST_OPEN = 3;
const DEEPEST = 24;
const UNKNOWN = { description: "The schema does not have this field." };

/** With `enforced`, the browser holds back a form that lacks a required value. */
export function schemaForm(schema, value, set, { enforced = false } = {}) {
  const root = schemas.resolved(schema, schema);
  const form = fields({ schema: root, root: schema, value, set, depth: 0, enforced });
  form.addEventListener("keydown", (event) => {
    // The browser would submit the form.
    if (event.key === "Enter" && event.target.matches("input, select")) event.preventDefault();
  });
  return form;
}

export const firstControl = (element) =>
  element.querySelector(":is(textarea, select, input, button):enabled:not(.presence)");

function fields({ schema, value = {}, set, ...inherited }) {
  const unknown = Object.keys(value).filter((name) => !schemas.hasField(schema, name));
  const properties = [
    ...Object.entries(schema.properties ?? {}),
    ...unknown.map((name) => [name, UNKNOWN]),
  ];
  const rows = properties.map(([name, property]) =>
    labelled({
      ...inherited,
      name,
      schema: schemas.resolved(property, inherited.root),
      required: schemas.requiredFields(schema).includes(name),
      value: Object.hasOwn(value, name) ? value[name] : undefined,
      set(changed) {
        value = withField(value, name, changed);
        set(value);
      },
    }),
  );
  return h("div.fields", {}, rows);
}

/**
 * A control under its caption. The caption says if the value is empty or left out, and has a button
 * that switches between the two.
 */
function labelled(field) {
  const { schema, root, name, required } = field;
  const id = newId();
  const facts = [schemas.typeName(schema, root), ...schemas.limits(schema, root)];
  const attributes = {
    id,
    "aria-labelledby": `${id}-label`,
    "aria-describedby": `${id}-facts ${id}-about`,
  };
  const emptyValue = schemas.choices(schema, root) ? undefined : schemas.blank(schema);
  let { value } = field;

  function set(changed) {
    value = changed;
    field.set(value);
    showPresence();
  }

  function showPresence() {
    const isLeftOut = value === undefined;
    row.classList.toggle("left-out", isLeftOut);
    fill(state, presence(value));
    fill(toggle, isLeftOut ? "Make empty" : "Leave out");
    toggle.ariaLabel = isLeftOut ? `Make empty ${name}` : `Leave out ${name}`;
  }

  const showControl = () =>
    fill(slot, control({ ...field, value, set, attributes, canLeaveOut: true }));

  function switchPresence() {
    set(value === undefined ? emptyValue : undefined);
    firstControl(showControl())?.focus();
  }

  const state = h("span.state");
  const fallback = h("span.default", {}, "default: ", stringify(schema.default));
  const slot = h("div.control");
  const toggle = button("", switchPresence, {
    class: "presence",
    hidden: emptyValue === undefined,
    // Tab skips this button for a text field, since Backspace does the same there.
    tabindex: schema.type === "string" && -1,
  });
  const row = h(
    "div.field",
    {},
    h(
      "div.caption",
      {},
      h("label", { for: id, id: `${id}-label` }, schema.title ?? name),
      h("span", { id: `${id}-facts` }, [...facts, required ? "required" : "optional"].join(" · ")),
      state,
      "default" in schema && fallback,
      toggle,
    ),
    showControl(),
    schema.description ? h("p.about", { id: `${id}-about` }, schema.description) : null,
  );
  showPresence();
  return row;
}

function presence(value) {
  if (value === undefined) return "left out";
  return ['""', "[]", "{}"].includes(stringify(value)) ? "empty" : null;
}

function control(field) {
  const { schema, root, value, depth } = field;
  const options = schemas.choices(schema, root);
  const mayBe = (type) => value === undefined || typeOf(value) === type;
  if (options) return choiceInput(field, options);
  if (depth > DEEPEST) return textInput(field, ANY_JSON);
  if (schemas.isDecimal(schema, root)) return textInput(field, DECIMAL);
  if (!schema.type && schemas.branches(schema, root).length) return union(field);
  if (schema.type === "string") return textInput(field, TEXT);
  if (schema.type === "number" || schema.type === "integer") return textInput(field, NUMBER);
  if (schema.type === "array" && !schema.prefixItems && mayBe("array")) return list(field);
  if (schema.properties && mayBe("object")) return object(field);
  return textInput(field, ANY_JSON);
}

const group = (kind, attributes, ...children) =>
  h(`div.group.${kind}`, { ...attributes, role: "group" }, children);

function union(field) {
  const { root, depth } = field;
  const options = schemas.branches(field.schema, root);
  const fitting = schemas.bestBranch(field.value, options, root);
  if (field.value !== undefined && fitting < 0) return textInput(field, ANY_JSON);

  const slot = h("div.control");
  const show = (value) => {
    const schema = options[select.selectedIndex];
    const attributes = { ...field.attributes, id: null };
    const inner = { ...field, schema, value, attributes, required: true, depth: depth + 1 };
    fill(slot, schema && schema.type !== "null" ? control(inner) : null);
  };
  const select = h(
    "select",
    {
      "aria-label": `Kind of ${field.name}`,
      onchange() {
        const chosen = options[select.selectedIndex];
        const value = chosen && schemas.start(chosen, root);
        field.set(value);
        show(value);
      },
    },
    schemas.branchNames(options, root).map((name) => h("option", {}, name)),
    h("option", {}, "(left out)"),
  );
  select.selectedIndex = field.value === undefined ? options.length : fitting;
  show(field.value);
  return h("div.group.union", { id: field.attributes.id }, select, slot);
}

function object(field) {
  const { name, schema, required, depth, set } = field;
  const box = group("object", field.attributes);
  const show = (value) => fill(box, fields({ ...field, value, depth: depth + 1 }));
  if (field.value !== undefined || (required && depth < DEEPEST_OPEN)) return show(field.value);
  const open = () => {
    const value = schemas.blank(schema);
    set(value);
    firstControl(show(value))?.focus();
  };
  return fill(box, button(`Set ${name}`, open));
}

function list(field) {
  const { name, root, depth } = field;
  const schema = schemas.resolved(field.schema.items, root);
  const options = schema.type !== "boolean" && schemas.choices(schema, root);
  const ticks = options && tickInputs(field, options);
  if (ticks) return group("ticks", field.attributes, ticks);

  const items = [...(field.value ?? [])];
  const changed = () => field.set(items.filter((item) => item !== undefined));
  const box = group("list", field.attributes);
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
    const own = { name: label, attributes: { "aria-label": label }, depth: depth + 1 };
    return h(
      "div.item",
      {},
      control({ ...field, ...own, schema, value, set, required: true, canLeaveOut: false }),
      button("×", remove, { "aria-label": `Remove ${label}` }),
    );
  };
  const add = () => {
    items.push(schemas.start(schema, root));
    changed();
    firstControl(show().lastChild.previousSibling)?.focus();
  };
  const show = () => fill(box, items.map(row), button(`Add to ${name}`, add));
  return show();
}

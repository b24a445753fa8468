// The controls of a form that hold one value: text, a number, any JSON, or a choice.

import { h } from "./dom.js";
import { asText, same, stringify, tryParse, typeOf } from "./json.js";
import { label } from "./schema.js";

const EXAMPLES = { date: "2030-01-31", "date-time": "2030-01-31T09:00:00Z", time: "09:00:00" };

/** A text area would hide or change control characters. */
const isPlainText = (value) => typeof value === "string" && !/[\0-\b\v-\x1f]/.test(value);

const isNoJson = (text) => text !== "" && tryParse(text) === undefined;

// How a text area shows a value and reads one back. Only text has an empty value.
// What cannot be read is sent as typed: the server's answer to it is worth seeing.
export const TEXT = { name: "text", shows: isPlainText, show: asText, read: (typed) => typed };

export const DECIMAL = {
  name: "decimal",
  shows: (value) => typeOf(value) === "number" || (isPlainText(value) && /^\S+$/.test(value)),
  show: asText,
  read: (typed) => typed.trim() || undefined,
};

export const NUMBER = {
  name: "number",
  shows: (value) => typeOf(value) === "number" || (isPlainText(value) && isNoJson(value)),
  show: asText,
  read: (typed) => (typeOf(tryParse(typed)) === "number" ? tryParse(typed) : typed || undefined),
  misread: "This is not a number, so it is sent as text.",
};

export const ANY_JSON = {
  name: "json",
  shows: () => true,
  show: stringify,
  read: (typed) => (tryParse(typed) === undefined ? typed || undefined : tryParse(typed)),
  misread: "This is not JSON, so it is sent as text.",
};

export function textInput(field, notation) {
  const { schema, attributes, required, enforced } = field;
  let { value } = field;
  if (value !== undefined && !notation.shows(value)) notation = ANY_JSON;

  function change(changed) {
    value = changed;
    field.set(value);
    describe();
  }

  function describe() {
    area.placeholder = value === "" ? "" : hint(schema, notation);
    area.required = required && enforced && value === undefined;
    area.classList.toggle("left-out", value === undefined);
    note.hidden = !notation.misread || value !== area.value;
  }

  function onkeydown(event) {
    if (event.key === "Backspace" && !event.repeat && !area.value && field.canLeaveOut) {
      change(undefined);
    }
    // A stray Enter must not add a line break that is hard to see.
    const isPlainEnter = event.key === "Enter" && !event.shiftKey && !event.isComposing;
    if (isPlainEnter && notation !== ANY_JSON) event.preventDefault();
  }

  const area = h("textarea", {
    ...attributes,
    class: notation.name,
    rows: 1,
    spellcheck: "false",
    oninput: () => change(notation.read(area.value)),
    onkeydown,
  });
  const note = h("small.misread", {}, notation.misread);
  area.value = value === undefined ? "" : notation.show(value);
  describe();
  return h("div.input", {}, area, note);
}

function hint(schema, notation) {
  if ("default" in schema) return `default: ${label(schema.default)}`;
  if (notation === ANY_JSON) return "JSON";
  return Object.hasOwn(EXAMPLES, schema.format) ? `such as ${EXAMPLES[schema.format]}` : "";
}

export function choiceInput({ schema, value, set, attributes, required, enforced }, options) {
  if (value !== undefined && !options.some((option) => same(option.value, value))) {
    options = [...options, { value, label: stringify(value) }];
  }
  const unset = "default" in schema ? `(default: ${label(schema.default)})` : "(left out)";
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

/**
 * Null if checkboxes cannot show the list, because it has another value, a repeat or another order.
 */
export function tickInputs({ value: items = [], set }, options) {
  const isTicked = (option) => items.some((item) => same(item, option.value));
  const valuesOf = (chosen) => chosen.map((option) => option.value);
  if (!same(valuesOf(options.filter(isTicked)), items)) return null;
  const onchange = () => set(valuesOf(options.filter((_, at) => boxes[at].checked)));
  const boxes = options.map((option) =>
    h("input", { type: "checkbox", checked: isTicked(option), onchange }),
  );
  return options.map((option, at) => h("label", {}, boxes[at], option.label));
}

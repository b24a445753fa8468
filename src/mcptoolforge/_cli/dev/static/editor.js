// An item's arguments, as a form beside their raw JSON.

import { button, empty, fill, h } from "./dom.js";
import { draft, keepDraft } from "./drafts.js";
import { schemaForm } from "./form.js";
import { parse, pretty, typeOf } from "./json.js";

function parseArguments(typed) {
  const value = parse(typed.trim() ? typed : "{}");
  if (typeOf(value) !== "object") throw new Error("The arguments must be an object: {...}");
  return value;
}

/** The raw JSON is what is sent. The form rewrites it, and is rebuilt when it is edited. */
export function argumentsEditor({ key, schema }, problem) {
  if (!schema) return { node: null, read: () => ({}) };
  const fields = h("fieldset", { "aria-label": "Arguments" });
  const raw = h("textarea.code.raw", { id: "raw", spellcheck: "false", oninput: showForm });
  const read = () => parseArguments(raw.value);
  const discard = button("Discard the raw edits", () => {
    raw.value = lastGood;
    showForm();
    raw.focus();
  });
  let lastGood = draft(`${key} good`) ?? "{}";

  // While the JSON has a typo the form is locked, since an edit there would write over it.
  function settle(error) {
    if (!error) keepDraft(`${key} good`, (lastGood = raw.value));
    keepDraft(key, raw.value);
    raw.ariaInvalid = fields.disabled = Boolean(error);
    discard.hidden = !error;
    fill(problem, error && `Correct the raw JSON to go on. ${error.message}`);
  }

  function showJson(values) {
    raw.value = pretty(values);
    settle();
  }

  function showForm() {
    try {
      read();
      settle();
    } catch (error) {
      settle(error);
    }
    const form = schemaForm(schema, parseArguments(lastGood), showJson);
    fill(fields, form.children.length ? form : empty("No named arguments."));
  }

  raw.value = draft(key) ?? "{}";
  showForm();
  const caption = h("div.caption", {}, h("label", { for: "raw" }, "Raw JSON"));
  return { node: h("div.arguments", {}, fields, h("div.field", {}, caption, raw, discard)), read };
}

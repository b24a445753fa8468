// The server's question, as a dialog: a confirmation, a form, a page to open, or sampling.

import { api } from "./api.js";
import { button, byId, deliberate, fill, h, isRunKey, verbatim } from "./dom.js";
import { draft, keepDraft } from "./drafts.js";
import { questionText } from "./fenced.js";
import { firstControl, schemaForm } from "./form.js";
import { parse, pretty, stringify } from "./json.js";
import { block } from "./result.js";

// A click that was meant for what stood there before must not answer a new dialog.
const DEAF_MILLISECONDS = 500;

const REPLY = {
  type: "object",
  properties: { text: { type: "string", title: "The model's reply" } },
  required: ["text"],
};

const KINDS = {
  "elicitation/create": elicitation,
  "sampling/createMessage": sampling,
  "console/allow": leave,
};

const dialog = byId("question");
let shown = null;

export function showQuestion(question) {
  if (question?.id === shown?.id) return;
  shown = question;
  dialog.close();
  if (!question) return;

  // A late or second answer is refused, and the feed closes the dialog in any case.
  const answer = (response) => api("answer", { id: question.id, response }).catch(() => {});
  const kind = KINDS[question.method];
  const { title, text, schema, yes, accept, refuse } = kind(question.params);
  const isForm = hasFields(schema);
  const again = isForm ? question.again : undefined;
  const key = `question ${question.id} ${question.params.message}`;
  let values = parse(draft(key) ?? again?.content ?? stringify(defaults(schema)));
  const change = (changed) => {
    values = changed;
    // A confirmation keeps no draft, so that no checkbox is ever ticked for the person.
    if (isForm) keepDraft(key, stringify(values));
  };
  const fields = schemaForm(schema, values, change, { enforced: true });
  const buttons = [
    button("Cancel", () => answer(refuse("cancel", values)), { class: "quiet" }),
    button("Decline", () => answer(refuse("decline", values))),
    h("button.primary", { type: "submit" }, yes),
  ].map(deliberate);
  const [, decline, submit] = buttons;
  const onsubmit = (event) => {
    event.preventDefault();
    answer(accept(values));
  };
  // The shortcut that started the call must not confirm it too, so it only submits forms.
  const onkeydown = (event) => {
    if (isRunKey(event) && isForm) {
      event.preventDefault();
      submit.click();
    }
  };
  dialog.oncancel = (event) => {
    event.preventDefault();
    answer(refuse("cancel", values));
  };
  fill(
    dialog,
    h(
      "form",
      { onsubmit, onkeydown, class: !isForm && "confirmation" },
      h("h2", { id: "question-title" }, title, question.from_app && " · the app made this call"),
      h("div", { id: "question-text" }, text),
      again && whyAgain(again.problems, schema),
      fields.children.length > 0 && fields,
      h("div.actions", {}, buttons),
    ),
  );
  dialog.showModal();
  const firstField = isForm ? firstControl(fields) : null;
  (firstField ?? decline).focus({ preventScroll: true });
  dialog.scrollTop = 0;
  for (const each of buttons) {
    each.ariaDisabled = true;
    setTimeout(() => (each.ariaDisabled = false), DEAF_MILLISECONDS);
  }
}

function whyAgain(problems, { properties }) {
  const lines = problems.map(({ field, message }) =>
    field === undefined ? message : `${properties[field]?.title ?? field}: ${message}`,
  );
  const said = lines.length
    ? "The server did not take your answer."
    : "The server asks this again. Your answer fits the form, so its own code may have refused it.";
  return h("p.problem", { role: "alert" }, [said, ...lines].join("\n"));
}

/** A confirmation's optional note, and any checkboxes beside it, do not make it a form. */
function hasFields({ properties = {}, required = [] }) {
  if (required.length) return true;
  const others = Object.keys(properties).filter((name) => name !== "note");
  if (!("note" in properties)) return others.length > 0;
  return others.some((name) => properties[name].type !== "boolean");
}

const defaults = ({ properties = {} }) =>
  Object.fromEntries(
    Object.entries(properties)
      .filter(([, field]) => "default" in field)
      .map(([name, field]) => [name, field.default]),
  );

function elicitation({ message, url, requestedSchema: schema = {} }) {
  const text = questionText(message);
  // A confirmation's note goes with a no as well. What was filled in on a form does not.
  const refuse = (action, { note }) =>
    note && !hasFields(schema) ? { action, content: { note } } : { action };
  if (url !== undefined) {
    const isWeb = /^https?:\/\//i.test(url);
    const link = h("a.code", { href: isWeb && url, target: "_blank", rel: "noreferrer" }, url);
    const title = "The server asks you to open a page";
    const accept = () => ({ action: "accept" });
    return { title, text: [text, link], schema, yes: "Accept", accept, refuse };
  }
  return {
    title: hasFields(schema) ? "The server has a question" : "The server asks for confirmation",
    text,
    schema,
    yes: hasFields(schema) ? "Send" : "Confirm",
    accept: (content) => ({ action: "accept", content }),
    refuse,
  };
}

function leave({ tool, arguments: sent }) {
  return {
    title: "The console asks for confirmation",
    text: [h("p.description", {}, `Run the write ${tool}?`), verbatim(pretty(parse(sent)))],
    schema: {},
    yes: "Confirm",
    accept: () => ({ action: "accept" }),
    refuse: (action) => ({ action }),
  };
}

function sampling({ systemPrompt, messages }) {
  return {
    title: "The server asks the host's model",
    text: [
      systemPrompt ? verbatim(systemPrompt) : null,
      messages.map(({ role, content }) => [content].flat().map((one) => block(one, `${role} · `))),
    ],
    schema: REPLY,
    yes: "Send",
    accept: ({ text }) => ({ role: "assistant", content: { type: "text", text }, model: "console" }),
    refuse: () => ({ error: { code: -1, message: "The user rejected the sampling request" } }),
  };
}

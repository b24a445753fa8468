// The server's question, as a dialog: a confirmation, a form, a page to open, or sampling.

import { api } from "./api.js";
import { button, byId, fill, h, verbatim } from "./dom.js";
import { schemaForm } from "./form.js";
import { block } from "./result.js";

const REPLY = {
  type: "object",
  properties: { text: { type: "string", title: "The model's reply" } },
  required: ["text"],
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
  const kind = question.method === "elicitation/create" ? elicitation : sampling;
  const { title, text, schema, yes, accept, refuse } = kind(question.params);
  let values = defaults(schema);
  const form = schemaForm(schema, values, (changed) => (values = changed), { enforced: true });
  const onsubmit = (event) => {
    event.preventDefault();
    answer(accept(values));
  };
  const decline = button("Decline", () => answer(refuse("decline")));
  dialog.oncancel = (event) => {
    event.preventDefault();
    answer(refuse("cancel"));
  };
  fill(
    dialog,
    h(
      "form",
      { onsubmit },
      h("h2", { id: "question-title" }, title),
      h("div", { id: "question-text" }, text),
      form.children.length > 0 && form,
      h(
        "div.actions",
        {},
        button("Cancel", () => answer(refuse("cancel")), { class: "quiet" }),
        decline,
        h("button.primary", { type: "submit" }, yes),
      ),
    ),
  );
  dialog.showModal();
  // Never on the yes: the Enter that started the call must not confirm it too.
  const firstField = hasFields(schema) ? form.querySelector("textarea, select, input") : null;
  (firstField ?? decline).focus();
}

// A confirmation's optional note does not make it a form.
const hasFields = ({ properties = {}, required = [] }) =>
  required.length > 0 || Object.keys(properties).some((name) => name !== "note");

const defaults = ({ properties = {} }) =>
  Object.fromEntries(
    Object.entries(properties)
      .filter(([, field]) => "default" in field)
      .map(([name, field]) => [name, field.default]),
  );

function elicitation({ message, url, requestedSchema: schema = {} }) {
  const text = h("p.description", {}, message);
  const refuse = (action) => ({ action });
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

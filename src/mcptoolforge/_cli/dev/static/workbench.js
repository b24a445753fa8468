// One tool, resource or prompt: its form, the button that runs it, and its newest call.

import { api } from "./api.js";
import { categoryBadge } from "./catalog.js";
import { badge, button, duration, empty, fill, h, moveFocus, verbatim } from "./dom.js";
import { parseArguments, schemaForm } from "./form.js";
import { pretty } from "./json.js";
import { outcomeBadge, resultView } from "./result.js";
import { state } from "./state.js";
import { linesView, timelineView } from "./trace.js";

const TABS = {
  Result: resultView,
  Timeline: timelineView,
  Wire: (call) => linesView(call.wire, "No messages yet."),
  Logs: (call) => linesView(call.logs, "The call logged and printed nothing."),
};

// What was typed outlives a reload of the server, and a look at something else.
const drafts = new Map();
let openTab = "Result";

export function workbench(item) {
  const problem = h("p.problem", { role: "alert" });
  const editor = argumentsEditor(item, problem);
  const run = h("button.primary", { type: "submit" }, item.verb);
  const cancel = button("Cancel call", () => api("cancel", {}).then(() => run.focus()));
  const progress = h("span.progress");
  const output = callView(item.key);

  async function onsubmit(event) {
    event.preventDefault();
    if (run.ariaDisabled === "true") return;
    try {
      const [method, params] = item.request(editor.read());
      fill(problem);
      await api("call", { item: item.key, method, params });
    } catch (error) {
      fill(problem, error.message);
    }
  }

  const actions = h("div.actions", {}, run, cancel, progress);
  const form = h("form", { onsubmit, novalidate: true }, editor.node, problem, actions);
  return {
    node: h("article", {}, heading(item), form, output.node),
    update() {
      const call = state.calls.get(item.key);
      // Not `disabled`, which would drop the focus.
      run.ariaDisabled = state.running !== null || state.server.status !== "ready";
      cancel.hidden = state.running === null;
      if (state.running === null) fill(progress, h("small", {}, "Ctrl or ⌘ + Enter"));
      else if (state.running === call?.call) fill(progress, progressView(call.progress));
      else fill(progress, "Another call is running.");
      output.update();
    },
  };
}

function heading({ name, listed }) {
  const { category, confirm, scopes, task, ...onWire } = listed;
  return h(
    "div.heading",
    {},
    h(
      "div.title",
      {},
      h("h2.code", {}, name),
      categoryBadge(listed),
      confirm ? badge("asks first") : null,
      task ? badge(`task: ${task}`) : null,
      scopes?.map((scope) => badge(`scope: ${scope}`)),
    ),
    listed.title ? h("p.subtitle", {}, listed.title) : null,
    listed.description ? h("p.description", {}, listed.description) : null,
    h("details", {}, h("summary", {}, "Definition"), verbatim(pretty(onWire))),
  );
}

/** The raw JSON is what is sent. The form rewrites it, and is rebuilt when it is edited. */
function argumentsEditor({ key, schema }, problem) {
  if (!schema) return { node: null, read: () => ({}) };
  const fields = h("div");
  const raw = h("textarea.code.raw", { id: "raw", spellcheck: "false", oninput: showForm });
  const read = () => parseArguments(raw.value);

  function settle(error) {
    drafts.set(key, raw.value);
    raw.ariaInvalid = Boolean(error);
    fill(problem, error?.message);
  }

  function showJson(values) {
    raw.value = pretty(values);
    settle();
  }

  function showForm() {
    try {
      const form = schemaForm(schema, read(), showJson);
      fill(fields, form.children.length ? form : empty("No named arguments."));
      settle();
    } catch (error) {
      if (!fields.children.length) fill(fields, schemaForm(schema, {}, showJson));
      settle(error);
    }
  }

  raw.value = drafts.get(key) ?? "{}";
  showForm();
  const node = h(
    "div.arguments",
    {},
    fields,
    h("div.field", {}, h("div.caption", {}, h("label", { for: "raw" }, "Raw JSON")), raw),
  );
  return { node, read };
}

function progressView({ progress, total, message } = {}) {
  if (state.question) return "Waiting for your answer";
  const amount = total ? `${progress} of ${total}` : progress;
  const said = [amount, message].filter((part) => part !== undefined).join(" · ");
  return [
    h("progress", { "aria-label": "Progress", max: total, value: total ? progress : null }),
    said,
  ];
}

function callView(key) {
  const summary = h("span.summary", { role: "status" });
  const panel = h("div.panel", { role: "tabpanel", tabindex: 0 });
  const open = (name) => {
    openTab = name;
    update();
  };
  const tabs = Object.keys(TABS).map((name) => button(name, () => open(name), { role: "tab" }));
  const onkeydown = (event) => moveFocus(event, tabs, "ArrowLeft", "ArrowRight")?.click();
  const tablist = h("div", { role: "tablist", "aria-label": "The call", onkeydown }, tabs);
  const node = h("section.call", {}, h("div.tabs", {}, tablist, summary), panel);
  let drawn;

  function update() {
    const call = state.calls.get(key);
    node.hidden = !call;
    const wanted = call && [call.call, call.changes, openTab].join();
    if (wanted === drawn) return;
    drawn = wanted;
    for (const tab of tabs) {
      tab.ariaSelected = tab.textContent === openTab;
      tab.tabIndex = tab.textContent === openTab ? 0 : -1;
    }
    const time = call.end && duration(call.end.duration);
    fill(summary, h("small", {}, [`MCP ${call.revision}`, time].filter(Boolean).join(" · ")));
    summary.append(outcomeBadge(call));
    panel.ariaLabel = openTab;
    fill(panel, TABS[openTab](call));
  }

  return { node, update };
}

// One tool, resource or prompt: its form, the button that runs it, and its newest call.

import { api } from "./api.js";
import { categoryBadge, isAppOnly } from "./catalog.js";
import { badge, button, byId, deliberate, duration, fill, h, moveFocus, verbatim } from "./dom.js";
import { argumentsEditor } from "./editor.js";
import { pretty } from "./json.js";
import { exposureInWords } from "./panels.js";
import { outcomeBadge, resultView } from "./result.js";
import { state, status } from "./state.js";
import { linesView, timelineView } from "./trace.js";

// `source` is what a tab shows: it is drawn again only when that changes.
const TABS = {
  Result: { draw: resultView, source: (call) => [call.end?.number, call.late?.number] },
  Timeline: { draw: timelineView, source: (call) => call.changes },
  Wire: { draw: (call) => linesView(call.wire, "No messages yet."), source: (call) => call.changes },
  Logs: {
    draw: (call) => linesView(call.logs, "The call logged and printed nothing."),
    source: (call) => call.changes,
  },
};

let openTab = "Result";

export function workbench(item) {
  const problem = h("p.problem", { role: "alert" });
  const editor = argumentsEditor(item, problem);
  const run = deliberate(h("button.primary", { type: "submit" }, item.verb));
  const cancel = deliberate(button("Cancel call", () => api("cancel", {})));
  const progress = h("span.progress");
  const exposure = h("p.about.exposure");
  const output = callView(item.key);
  let isSending = false;
  // The number of the call that this page started, until its end has been shown.
  let awaited = null;

  async function onsubmit(event) {
    event.preventDefault();
    if (run.ariaDisabled === "true") return;
    try {
      const [method, params] = item.request(editor.read());
      fill(problem);
      isSending = true;
      update();
      awaited = await api("call", { item: item.key, method, params });
    } catch (error) {
      if (!problem.textContent) fill(problem, error.message);
    }
    isSending = false;
    update();
  }

  function update() {
    const call = state.calls.get(item.key);
    output.update();
    const exposed = item.listed.labels && state.records.exposures?.find((each) => each.is_local);
    exposure.hidden = !exposed;
    const said = exposed ? exposureInWords(exposed) : "";
    if (exposure.textContent !== said) fill(exposure, said);
    if (call?.end && call.call === awaited) {
      awaited = null;
      // Under a long form, the end of a call would be out of sight.
      const hasWorked = call.end.result && !call.end.result.isError;
      const shown = call.app && hasWorked ? byId("app").lastChild : output.node;
      shown?.firstChild.scrollIntoView({ block: "nearest" });
    }
    // `ariaDisabled` is used, since `disabled` would drop the focus.
    run.ariaDisabled = isSending || state.running !== null || status() !== "ready";
    if (state.running === null && document.activeElement === cancel) run.focus();
    cancel.hidden = state.running === null;
    if (state.running === null) fill(progress, h("small", {}, "Ctrl or ⌘ + Enter"));
    else if (state.running === call?.call) fill(progress, progressView(call.progress));
    else fill(progress, "Another call is running.");
  }

  const actions = h("div.actions", {}, problem, run, cancel, progress);
  const form = h("form", { onsubmit, novalidate: true, tabindex: -1 }, editor.node, actions);
  return { node: h("article", {}, heading(item), exposure, form), output: output.node, update };
}

function heading({ name, listed }) {
  const { category, confirm, scopes, task, labels, ...onWire } = listed;
  return h(
    "div.heading",
    {},
    h(
      "div.title",
      {},
      h("h2.code", {}, name),
      categoryBadge(listed),
      listed._meta?.ui?.resourceUri ? badge("has an app") : null,
      isAppOnly(listed) ? badge("only for apps") : null,
      confirm ? badge("asks first") : null,
      labels?.map((label) => badge(label)),
      task ? badge(`task: ${task}`) : null,
      scopes?.map((scope) => badge(`scope: ${scope}`)),
    ),
    listed.title ? h("p.subtitle", {}, listed.title) : null,
    listed.description ? h("p.description", {}, listed.description) : null,
    h("details", {}, h("summary", {}, "Definition"), verbatim(pretty(onWire))),
  );
}

function progressView({ progress, total, message } = {}) {
  if (state.question) return "Waiting for your answer";
  if (status() !== "ready") return "Waiting for the server";
  total = Number(total ?? 0);
  const amount = total ? `${progress} of ${total}` : progress;
  const said = [amount, message].filter((part) => part !== undefined).join(" · ");
  return [
    h("progress", { "aria-label": "Progress", max: total || null, value: total ? progress : null }),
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
    if (!call) return;
    const time = call.end && duration(call.end.duration);
    const facts = h("small", {}, [`MCP ${call.revision}`, time].filter(Boolean).join(" · "));
    const outcome = outcomeBadge(call);
    if (summary.textContent !== facts.textContent + outcome.textContent) {
      fill(summary, facts, outcome);
    }
    const wanted = [call.call, openTab, TABS[openTab].source(call)].join();
    if (wanted === drawn) return;
    drawn = wanted;
    for (const tab of tabs) {
      tab.ariaSelected = tab.textContent === openTab;
      tab.tabIndex = tab.textContent === openTab ? 0 : -1;
    }
    panel.ariaLabel = openTab;
    fill(panel, TABS[openTab].draw(call));
  }

  return { node, update };
}

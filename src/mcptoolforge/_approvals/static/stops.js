// Stopping writes, and resuming them. Everybody is told of a stop, and operators have its page.

import { button, count, deliberate, fill, h, newId } from "./dom.js";
import { get, post } from "./session.js";
import { exactTime, phrase, prose } from "./text.js";

/** What stands above every page while writes are stopped. */
export const stopNotices = (stops) =>
  stops.map((stop) =>
    h("p.warning", {}, "Stopped: ", phrase(stop.extent), ". Approved writes that it covers wait."),
  );

/** Run `send`, and show its failure in `problem`, or else the warnings in its reply. */
async function attempt(problem, send) {
  try {
    const { warnings = [] } = await send();
    fill(problem, warnings.length ? prose(warnings.join(" ")) : []);
  } catch (error) {
    fill(problem, prose(error.message));
  }
}

function stopForm(refreshNow) {
  const field = (name, label, placeholder, maxlength) => {
    const id = newId();
    const attributes = { id, name, placeholder, maxlength, autocapitalize: "none", dir: "auto" };
    return [h("label", { for: id }, label), h("input", { type: "text", ...attributes })];
  };
  const problem = h("p.problem", { role: "alert" });
  async function onsubmit(event) {
    event.preventDefault();
    const typed = [...new FormData(form)].map(([name, value]) => [name, value.trim() || null]);
    await attempt(problem, async () => {
      const reply = await post("stops", Object.fromEntries(typed));
      form.reset();
      return reply;
    });
    refreshNow();
  }
  const form = h(
    "form.slip.stop",
    { onsubmit },
    h("h2", {}, "Stop writes and outbound calls"),
    h("p.about", {}, "It holds on every replica until somebody resumes, and it ends grants."),
    field("caller", "Only this caller", "Everybody", 500),
    field("tool", "Only this tool or pattern", "Every tool", 500),
    field("note", "Note for callers and the trail", "", 1000),
    problem,
    h("button.danger", { type: "submit" }, "Stop"),
  );
  return form;
}

function withdrawalBox(id, ticked) {
  const onchange = ({ target }) => (target.checked ? ticked.add(id) : ticked.delete(id));
  return h("input", { type: "checkbox", value: id, checked: ticked.has(id), onchange });
}

function stopView(stop, ticked, problem, refreshNow) {
  const boxes = stop.will_run.map(({ id }) => withdrawalBox(id, ticked));
  const lines = stop.will_run.map(({ tool, caller, summary }, position) =>
    h(
      "label",
      {},
      boxes[position],
      h("span", {}, "Withdraw ", phrase(tool), " for ", phrase(caller), ": ", phrase(summary)),
    ),
  );
  async function resume() {
    const seen = boxes.map((box) => box.value);
    const withdraw = boxes.filter((box) => box.checked).map((box) => box.value);
    await attempt(problem, () => post(`stops/${stop.id}`, { seen, withdraw }));
    refreshNow();
  }
  const outcome = lines.length
    ? `Once you resume, ${count(lines.length, "approved write")} will run, unless withdrawn.`
    : "No approved write waits for this.";
  return h(
    "div.slip.stop",
    {},
    h("h2", {}, "Stopped: ", phrase(stop.extent)),
    h("p.byline", {}, h("strong", {}, phrase(stop.by)), " at ", exactTime(stop.at)),
    stop.note && h("p", {}, prose(stop.note)),
    h("p.about", {}, outcome),
    lines,
    stop.can_resume
      ? deliberate(button("Resume", resume, { class: "primary" }))
      : h("p.about", {}, "This stop is about you, so somebody else must end it."),
  );
}

export function stopsPage(query, { refreshNow }) {
  const problem = h("p.problem", { role: "alert" });
  const list = h("div");
  // A view is kept while its stop stays the same, so that it does not lose the focus.
  let views = new Map();
  // The ids of the requests to withdraw. They outlast a view, which each new approval replaces.
  const ticked = new Set();
  return {
    node: h("section", {}, stopForm(refreshNow), problem, list),
    async refresh() {
      const { stops } = await get("stops");
      const newView = (stop) => stopView(stop, ticked, problem, refreshNow);
      const viewOf = (stop, key) => [key, views.get(key) ?? newView(stop)];
      views = new Map(stops.map((stop) => viewOf(stop, JSON.stringify(stop))));
      fill(list, [...views.values()]);
    },
  };
}

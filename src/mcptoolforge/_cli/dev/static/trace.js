// What happened on the way to a result: steps, wire messages and logs.

import { badge, count, duration, empty, fill, h, verbatim } from "./dom.js";
import { asText, parse, pretty } from "./json.js";
import { MOST_LINES } from "./state.js";

const TONES = { ok: "ok", error: "error", invalid: "error", input_required: "write" };

/** Rounds are laid end to end: the wait for a person between them would dwarf every step. */
export function timelineView(call) {
  const children = Map.groupBy(call.steps.values(), (step) => step.parent_id);
  const rounds = (children.get(null) ?? []).map((round) => withLateEnd(round, call.late));
  if (!rounds.length) return empty("No steps yet.");
  const length = (step) => step.duration ?? Math.max(Date.now() / 1000 - step.began, 0);
  const total = rounds.reduce((sum, round) => sum + length(round), 0) || 1;
  const rows = [];
  const add = (step, label, depth, origin) => {
    const row = stepRow(step, label);
    row.style.setProperty("--depth", depth);
    row.style.setProperty("--from", Math.min((step.began - origin) / total, 1));
    row.style.setProperty("--length", length(step) / total);
    rows.push(row);
    for (const child of children.get(step.id) ?? []) add(child, child.name, depth + 1, origin);
  };
  let elapsed = 0;
  for (const round of rounds) {
    // The rounds also include the reading of an app's page, which has another name.
    const own = rounds.filter(({ name }) => name === round.name);
    const label = own.length > 1 ? `${round.name} (round ${own.indexOf(round) + 1})` : round.name;
    add(round, label, 0, round.began - elapsed);
    elapsed += length(round);
  }
  const cut = `Some steps are not shown. The page keeps the first ${count(MOST_LINES, "step")}.`;
  return [call.lacksSteps ? h("p.notice", {}, cut) : null, h("ol.timeline", {}, rows)];
}

/** A round ends when it is cancelled, but a write that has begun goes on. */
function withLateEnd(round, late) {
  const hasBegun = ["running", "ok", "error", "unknown"].includes(late?.outcome);
  if (round.outcome !== "cancelled" || !hasBegun) return round;
  return { ...round, outcome: `cancelled, write ${late.outcome}` };
}

function stepRow({ parent_id, attributes, outcome, duration: seconds }, label) {
  // A round's own attributes only repeat the request, so only its error is shown.
  const facts = Object.entries(attributes)
    .filter(([name]) => parent_id || name.startsWith("error"))
    .map(([name, value]) => `${name}=${asText(value)}`);
  return h(
    "li",
    {},
    h("span.step", {}, h("span.code", {}, label), " ", h("small", {}, facts.join(" "))),
    h("span.track", {}, h("span.bar")),
    h("span.time", {}, seconds === null ? "" : duration(seconds)),
    badge(outcome?.replace("_", " ") ?? "running", TONES[outcome]),
  );
}

// The start of a message only repeats its summary.
const ENVELOPE = /^.*?"(params|result|error)":/;

// A list and its rows are made once, so that a row stays open and in focus as more arrive.
const nodes = new WeakMap();

function nodeOf(key, make) {
  if (!nodes.has(key)) nodes.set(key, make(key));
  return nodes.get(key);
}

const CUT =
  `Earlier entries were dropped: the page keeps the newest ${MOST_LINES.toLocaleString("en")}. ` +
  "The terminal has all that the server printed.";

export function linesView(lines, whenEmpty) {
  if (!lines.entries.length && !lines.isCut) return empty(whenEmpty);
  // An entry may be in two lists, but only one of them is on the page at a time.
  const rows = lines.entries.map((each) => nodeOf(each, each.kind === "wire" ? wireRow : logRow));
  const list = nodeOf(lines, () => h("div.lines"));
  return [lines.isCut && h("p.notice", {}, CUT), fill(list, rows)];
}

function wireRow({ sent, summary, text }) {
  const ontoggle = () => row.children[1] ?? row.append(verbatim(pretty(parse(text))));
  const row = h(
    "details",
    { ontoggle },
    h(
      "summary",
      {},
      h("span.source", {}, sent ? "→ sent" : "← received"),
      h("span.code", {}, summary),
      h("small.code", {}, text.slice(0, 300).replace(ENVELOPE, "")),
    ),
  );
  return row;
}

function logRow({ text, params }) {
  const source = h("span.source", {}, params?.level ?? "output");
  return h("div.line", {}, source, verbatim(params ? asText(params.data) : text.trimEnd()));
}

// What happened on the way to a result: steps, wire messages and logs.

import { badge, duration, empty, h, verbatim } from "./dom.js";
import { asText, parse, pretty } from "./json.js";

const TONES = { ok: "ok", error: "error", invalid: "error", input_required: "write" };

/** Rounds are laid end to end: the wait for a person between them would dwarf every step. */
export function timelineView(call) {
  const children = Map.groupBy(call.steps.values(), (step) => step.parent_id);
  const rounds = children.get(null) ?? [];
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
  rounds.forEach((round, at) => {
    const label = rounds.length > 1 ? `${round.name} (round ${at + 1})` : round.name;
    add(round, label, 0, round.began - elapsed);
    elapsed += length(round);
  });
  return h("ol.timeline", {}, rows);
}

function stepRow({ parent_id, attributes, outcome, duration: seconds }, label) {
  // A round's own attributes only repeat the request, but for its error.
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

// A row is made once, so that one which a person has opened stays open as more arrive.
const rows = new WeakMap();

export function linesView(entries, whenEmpty) {
  if (!entries.length) return empty(whenEmpty);
  const row = (entry) => {
    if (!rows.has(entry)) rows.set(entry, entry.kind === "wire" ? wireRow(entry) : logRow(entry));
    return rows.get(entry);
  };
  return h("div.lines", {}, entries.map(row));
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

// What a write would do: its question, a table or a diff, and its arguments.

import { button, count, fill, h } from "./dom.js";
import { phrase, prose, sourceText } from "./text.js";

const MOST_OPEN_LINES = 12;
const MOST_OPEN_ROWS = 200;
const AMOUNT = /^[-+]?\p{Sc}?\d[\d,.\p{Zs}]*[%\p{Sc}]?$/u;

function stringsIn(value) {
  if (typeof value === "string") return [value];
  return Object.values(value ?? {}).flatMap(stringsIn);
}

export function questionView({ warning, question, preview, arguments: sent }) {
  return [
    warning && h("p.warning", {}, prose(warning)),
    h("p.question", {}, prose(preview?.question ?? question, stringsIn(sent))),
    preview?.columns?.length ? tableView(preview) : null,
    preview?.diff ? diffView(preview.diff) : null,
    ...(preview?.blocks ?? []).map(blockView),
  ];
}

/** A long argument of the default question: a command, a text or a diff. */
function blockView({ label, language, text }) {
  const content = language === "diff" ? diffView(text) : h("pre", {}, sourceText(text));
  return h("div", {}, h("small", {}, phrase(label)), content);
}

/**
 * Rows are not put in a scrolling box, which could hide some unnoticed. A very long list ends in a
 * button that shows the rest.
 */
function framed(label, content, parent, rows, noun) {
  const frame = h("div.frame", { tabindex: -1, role: "group", "aria-label": label }, content);
  fill(parent, rows.slice(0, MOST_OPEN_ROWS));
  function showAll() {
    fill(parent, rows);
    fill(frame, content).focus({ preventScroll: true });
  }
  if (rows.length > MOST_OPEN_ROWS) {
    const words = `Not shown yet: ${count(rows.length - MOST_OPEN_ROWS, noun)}. Show all`;
    frame.append(button(words, showAll, { class: "folded" }));
  }
  return frame;
}

/** A table that is too wide gets a line for each cell, so that no column is off the side. */
function stackIfTooWide(frame, table) {
  let width;
  function judge() {
    if (width === frame.clientWidth) return;
    width = frame.clientWidth;
    table.classList.remove("stacked");
    table.classList.toggle("stacked", table.offsetWidth > width + 1);
  }
  new ResizeObserver(() => requestAnimationFrame(judge)).observe(frame);
}

export function tableView({ columns, rows }) {
  // The first column names its row, even when it is a number.
  const isAmount = columns.map((_, at) => at > 0 && rows.every((row) => AMOUNT.test(row[at])));
  const cell = (tag) => (text, at) =>
    h(tag, { class: isAmount[at] && "amount", "data-column": columns[at] }, phrase(text));
  const body = h("tbody");
  const table = h("table", {}, h("thead", {}, h("tr", {}, columns.map(cell("th")))), body);
  const drawn = rows.map((row) => h("tr", {}, row.map(cell("td"))));
  const frame = framed("Table", table, body, drawn, "row");
  stackIfTooWide(frame, table);
  return h("div", {}, frame, h("small", {}, count(rows.length, "row")));
}

export function diffView(diff) {
  const lines = diff.replace(/\n$/, "").split("\n");
  // Only before the first hunk do "---" and "+++" name files. After it they are changed lines.
  const firstHunk = lines.findIndex((line) => line.startsWith("@@"));
  const kinds = lines.map((line, at) => {
    if (at < firstHunk || line.startsWith("@@")) return "place";
    return { "+": "added", "-": "removed" }[line[0]];
  });
  const total = (kind) => count(kinds.filter((each) => each === kind).length, "line");
  const drawn = lines.map((line, at) => h("div", { class: kinds[at] }, sourceText(line || " ")));
  const body = h("div.diff.code");
  return h(
    "div",
    {},
    framed("Changes", body, body, drawn, "line"),
    h("small", {}, `${total("added")} added, ${total("removed")} removed`),
  );
}

export function argumentsView(text, mayOpen = true) {
  if (!text || text === "{}") return null;
  const lines = text.split("\n").length;
  const isLong = lines > MOST_OPEN_LINES || text.length > MOST_OPEN_LINES * 80;
  return h(
    "details",
    { open: mayOpen && !isLong },
    h("summary", {}, isLong ? `Arguments (${count(lines, "line")})` : "Arguments"),
    h("pre", {}, sourceText(text)),
  );
}

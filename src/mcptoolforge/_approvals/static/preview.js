// What a write would do: its question, a table or a diff, and its arguments.

import { count, h } from "./dom.js";
import { phrase, prose } from "./text.js";

const MOST_OPEN_LINES = 12;
const AMOUNT = /^[-+]?\p{Sc}?\d[\d,.]*%?$/u;

export function questionView({ warning, question, preview }) {
  return [
    warning && h("p.warning", {}, prose(warning)),
    h("p.question", {}, prose(preview?.question ?? question)),
    preview?.columns?.length ? tableView(preview) : null,
    preview?.diff ? diffView(preview.diff) : null,
    ...(preview?.blocks ?? []).map(blockView),
  ];
}

/** A long argument of the default question: a command, a text or a diff. */
function blockView({ label, language, text }) {
  const content = language === "diff" ? diffView(text) : h("pre", {}, prose(text));
  return h("div", {}, h("small", {}, phrase(label)), content);
}

/** A box that may scroll, and so must be reachable by keyboard. */
const scroller = (label, content) =>
  h("div.scroller", { tabindex: 0, role: "group", "aria-label": label }, content);

function tableView({ columns, rows }) {
  // The first column names its row, even when it is a number.
  const isAmount = columns.map((_, at) => at > 0 && rows.every((row) => AMOUNT.test(row[at])));
  const cell = (tag) => (text, at) => h(tag, { class: isAmount[at] && "amount" }, phrase(text));
  const table = h(
    "table",
    {},
    h("thead", {}, h("tr", {}, columns.map(cell("th")))),
    h("tbody", {}, rows.map((row) => h("tr", {}, row.map(cell("td"))))),
  );
  return h("div", {}, scroller("Table", table), h("small", {}, count(rows.length, "row")));
}

function diffView(diff) {
  const lines = diff.replace(/\n$/, "").split("\n");
  // Only before the first hunk do "---" and "+++" name files. After it they are changed lines.
  const firstHunk = lines.findIndex((line) => line.startsWith("@@"));
  const kinds = lines.map((line, at) => {
    if (at < firstHunk || line.startsWith("@@")) return "place";
    return { "+": "added", "-": "removed" }[line[0]];
  });
  const total = (kind) => count(kinds.filter((each) => each === kind).length, "line");
  const drawn = lines.map((line, at) => h("div", { class: kinds[at] }, prose(line || " ")));
  return h(
    "div",
    {},
    scroller("Changes", h("div.diff.code", {}, drawn)),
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
    h("pre", {}, prose(text)),
  );
}

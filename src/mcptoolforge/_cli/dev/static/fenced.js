// A question as a host gets it: text, in which a table or a diff stands between fences.

import { h } from "./dom.js";
import { diffView, tableView } from "./preview.js";

const FENCED = /\n*^(`{3,})(\w*)\n([^]*?)\n\1$\n*/m;
// A cell that has a bar in it is in quotes.
const CELL = /\| ("(?:\\.|[^"\\])*"|[^|]*) +(?=\|)/gy;

export function questionText(text) {
  const found = FENCED.exec(text);
  if (!found) return text ? [h("p.description", {}, text)] : [];
  const [whole, , language, body] = found;
  const table = tableIn(body);
  let drawn = h("pre", {}, body);
  if (table) drawn = tableView(table);
  else if (language === "diff") drawn = diffView(body);
  const [before, after] = [text.slice(0, found.index), text.slice(found.index + whole.length)];
  return [...questionText(before), drawn, ...questionText(after)];
}

/** Null unless every character is in a cell or a border, so that nothing is left out. */
function tableIn(text) {
  const [columns, rule, ...rows] = text.split("\n").map(cellsOf);
  const isRule = rule?.every((cell) => /^-*$/.test(cell));
  const isEven = [columns, rule, ...rows].every((row) => row && row.length === columns.length);
  return isRule && isEven && rows.length ? { columns, rows } : null;
}

function cellsOf(line) {
  const cells = [...line.matchAll(CELL)];
  const isWhole = cells.length && `${cells.map(([whole]) => whole).join("")}|` === line;
  return isWhole ? cells.map(([, cell]) => cell.trimEnd()) : null;
}

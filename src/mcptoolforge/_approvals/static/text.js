// Other people's words, and times, as a person reads them.

import { count, h } from "./dom.js";

// Characters that take no room, or that reorder the text around them.
const UNSEEN = /[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]/u;
const RIGHT_TO_LEFT =
  /(?=\p{L})[\p{sc=Hebr}\p{sc=Arab}\p{sc=Syrc}\p{sc=Thaa}\p{sc=Nkoo}\p{sc=Adlm}]/u;
// Arabic and its neighbours, the scripts of India, and Mongolian.
const JOINING = /(?=[\p{L}\p{M}])[\u0600-\u0dff\u1800-\u18af]/u.source;
// Thai, Lao, Myanmar and Khmer, which mark the end of a word with a space of no width.
const UNSPACED = /[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]/u.source;
// The places where an invisible character is part of ordinary spelling, or of an emoji.
const ORDINARY = [
  `(?<=${JOINING})[\\u200c\\u200d](?![\\p{sc=Latn}\\p{Nd}])`,
  `(?<=${UNSPACED})\\u200b(?=${UNSPACED})`,
  `(?<=${RIGHT_TO_LEFT.source})[\\u200e\\u200f\\u061c]|[\\u200e\\u200f\\u061c](?=${RIGHT_TO_LEFT.source})`,
  /[\u0600-\u0605\u06dd\u070f\u0890\u0891\u08e2]/u.source,
  /(?<=\p{ExtPict}[\ufe0f\p{EMod}]?)\u200d(?=\p{ExtPict})/u.source,
  /(?<=[\p{ExtPict}\p{sc=Han}])\p{Variation_Selector}|(?<=[0-9#*])\ufe0f(?=\u20e3)/u.source,
];
const DISGUISE = new RegExp(`((?=${UNSEEN.source})(?!${ORDINARY.join("|")}).)`, "su");
const QUOTED = '"(?:[^"\\\\\\n]|\\\\.)*"';

function spelledOut(character) {
  const code = character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0");
  return h("span.unseen", { title: "A character that cannot be seen", dir: "ltr" }, `U+${code}`);
}

function revealed(text, kept) {
  const draw = (piece, at) => (at % 2 === 0 || kept.includes(piece) ? piece : spelledOut(piece));
  return text.split(DISGUISE).map(draw);
}

/** A quotation or a value has a direction of its own, and cannot reorder the words around it. */
function withValuesApart(line, values) {
  const literal = (value) => value.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&");
  const wholeWords = (value) => `(?<!\\p{L})${literal(value)}(?!\\p{L})`;
  const present = values.filter((value) => value.length < 2000 && line.includes(value));
  const longestFirst = present.sort((one, other) => other.length - one.length);
  const pattern = new RegExp(`(${[QUOTED, ...longestFirst.map(wholeWords)].join("|")})`, "u");
  const draw = (piece, at) =>
    at % 2 ? h("bdi", {}, revealed(piece, ["\t"])) : revealed(piece, ["\t"]);
  return line.split(pattern).map(draw);
}

function inLines(text, dir, values) {
  if (!RIGHT_TO_LEFT.test(text)) return h("bdi", { dir: "ltr" }, revealed(text, ["\n", "\t"]));
  const apart = values.filter((value) => RIGHT_TO_LEFT.test(value));
  const drawLine = (line, at) => [at > 0 && "\n", h("bdi", { dir }, withValuesApart(line, apart))];
  return h("span", {}, text.split("\n").map(drawLine));
}

/** Sentences, each line in the direction of its first letter. `values` may be quoted in them. */
export const prose = (text, values = []) => inLines(String(text), "auto", values);

/** JSON or a diff. Its lines always run from left to right. */
export const sourceText = (text) => inLines(text, "ltr", []);

/** A name or a cell, in which a line break too is spelled out. */
export const phrase = (text) => h("bdi", {}, revealed(String(text), []));

let secondsBehind = 0;

/** Times are judged by the server's clock, since a phone's may be wrong. */
export function setServerTime(now) {
  secondsBehind = now - Date.now() / 1000;
}

const secondsUntil = (time) => time - Date.now() / 1000 - secondsBehind;

function roughly(seconds) {
  const minutes = Math.round(seconds / 60);
  if (minutes < 120) return `${minutes} min`;
  if (minutes < 48 * 60) return count(Math.round(minutes / 60), "hour");
  return count(Math.round(minutes / 60 / 24), "day");
}

function stamp(time, words, tone) {
  const date = new Date(time * 1000);
  const title = date.toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });
  return h("time", { datetime: date.toISOString(), title, class: tone }, words);
}

export function timeAgo(time) {
  const seconds = -secondsUntil(time);
  return stamp(time, seconds < 60 ? "just now" : `${roughly(seconds)} ago`);
}

/** The time to the second, for somebody who must find the write in another system. */
export function exactTime(time) {
  const style = { dateStyle: "medium", timeStyle: "long" };
  return stamp(time, new Date(time * 1000).toLocaleString(undefined, style));
}

export function timeLeft(time) {
  const seconds = secondsUntil(time);
  if (seconds <= 0) return stamp(time, "no time left", "soon");
  if (seconds < 60) return stamp(time, "under a minute left", "soon");
  return stamp(time, `${roughly(seconds)} left`, seconds < 5 * 60 && "soon");
}

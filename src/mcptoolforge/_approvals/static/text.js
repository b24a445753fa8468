// Other people's words, and times, as a person reads them.

import { count, h } from "./dom.js";

// Characters that take no room, or that reorder the text around them.
const UNSEEN = /([\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}])/u;

function spelledOut(character) {
  const code = character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0");
  return h("span.unseen", { title: "A character that cannot be seen" }, `U+${code}`);
}

function revealed(text, kept) {
  const draw = (piece, at) => (at % 2 === 0 || kept.includes(piece) ? piece : spelledOut(piece));
  return h("bdi", { dir: "ltr" }, String(text).split(UNSEEN).map(draw));
}

/** Text that may have several lines. */
export const prose = (text) => revealed(text, ["\n", "\t"]);

/** A name or a cell, in which a line break too is spelled out. */
export const phrase = (text) => revealed(text, []);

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

export function timeLeft(time) {
  const seconds = secondsUntil(time);
  if (seconds <= 0) return stamp(time, "no time left", "soon");
  if (seconds < 60) return stamp(time, "under a minute left", "soon");
  return stamp(time, `${roughly(seconds)} left`, seconds < 5 * 60 && "soon");
}

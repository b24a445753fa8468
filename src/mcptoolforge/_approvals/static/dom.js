// Every element is made here, and a string child is always a text node: nothing parses markup.

const LONGEST_SHOWN = 100_000;
let lastId = 0;

export const byId = (id) => document.getElementById(id);
export const newId = () => `element-${++lastId}`;

/** `h("p.note", {title: "..."}, "text", child)`. What is null, undefined or false is left out. */
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (isPresent(value)) element.setAttribute(name, value === true ? "" : value);
  }
  element.classList.add(...classes);
  return fill(element, children);
}

/**
 * Set an element's children. One that is there already is not moved, since it would lose the focus.
 */
export function fill(element, ...children) {
  const wanted = new Set();
  for (const child of children.flat(Infinity).filter(isPresent)) {
    wanted.add(child instanceof Node ? child : document.createTextNode(child));
  }
  for (const child of [...element.childNodes]) {
    if (!wanted.has(child)) child.remove();
  }
  let next = element.firstChild;
  for (const child of wanted) {
    if (child === next) next = next.nextSibling;
    else element.insertBefore(child, next);
  }
  return element;
}

const isPresent = (value) => value !== null && value !== undefined && value !== false;

export const button = (label, onclick, attributes = {}) =>
  h("button", { type: "button", onclick, ...attributes }, label);

/** Make a button ignore a double-click's second click, a held key, and any click while disabled. */
export function deliberate(element) {
  const onclick = (event) => {
    if (event.detail > 1 || element.ariaDisabled === "true") {
      event.preventDefault();
      event.stopImmediatePropagation();
    }
  };
  element.addEventListener("click", onclick, { capture: true });
  element.addEventListener("keydown", (event) => {
    if (event.repeat && event.key === "Enter") event.preventDefault();
  });
  return element;
}

export const isRunKey = (event) =>
  event.key === "Enter" && (event.ctrlKey || event.metaKey) && !event.repeat;

export const badge = (text, tone = "") => h("span.badge", { class: tone }, text);

export const empty = (text) => h("p.empty", {}, text);

/**
 * Show text unchanged. Megabytes would stall the page, so the rest of a long text needs a click.
 */
export function verbatim(text) {
  const block = h("pre", {}, text.slice(0, LONGEST_SHOWN));
  if (text.length > LONGEST_SHOWN) {
    const label = `Show all ${count(text.length, "character")}`;
    const showAll = () => {
      block.tabIndex = -1;
      block.focus({ preventScroll: true });
      fill(block, text);
    };
    block.append("\n", button(label, showAll));
  }
  return block;
}

export const count = (number, noun) =>
  `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

export function duration(seconds) {
  if (seconds >= 1) return `${seconds.toFixed(1)} s`;
  return `${(seconds * 1000).toFixed(seconds < 0.01 ? 1 : 0)} ms`;
}

/** Move the focus through `elements` with two arrow keys, Home and End. */
export function moveFocus(event, elements, back, forward) {
  const at = elements.indexOf(document.activeElement);
  const places = { [back]: at - 1, [forward]: at + 1, Home: 0, End: elements.length - 1 };
  const next = elements[places[event.key]];
  if (next) {
    event.preventDefault();
    next.focus();
  }
  return next;
}

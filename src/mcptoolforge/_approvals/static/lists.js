// What the pages of requests have in common: a list that stays up to date, its filters and its
// pager.

import { fill, h } from "./dom.js";
import { steadyList } from "./queue.js";
import { isFinal, requestView } from "./request.js";
import { draftOf, get, keepDraft, post } from "./session.js";
import { setServerTime } from "./text.js";

const PAGE_SIZE = 50;
const TYPING_PAUSE_MILLISECONDS = 250;

export const pathOf = (id) => `requests/${encodeURIComponent(id)}`;

const queryString = (query) =>
  new URLSearchParams(Object.entries(query).filter(([, value]) => value));

export const addressOf = (name, query) => `#${name}?${queryString(query)}`;

export async function listRequests(filters) {
  const page = await get(`requests?${queryString({ limit: PAGE_SIZE, ...filters })}`);
  setServerTime(page.now);
  return page;
}

export const blank = (title, text) => h("div.blank", {}, h("h2", {}, title), h("p", {}, text));

/** A list of requests that can be answered. `wrap` may add to the view of each one. */
export function requestList({ wrap = (view) => view, rankOf } = {}) {
  async function decide({ id, version }, decision, note, grant) {
    try {
      list.show([await post(pathOf(id), { decision, version, note: note || null, grant })]);
    } catch (error) {
      if (error.request) list.show([error.request]);
      // With no reply, the server may have taken the answer all the same.
      const unsure = error.status ? [] : list.items().filter((each) => each.id === id);
      list.show(unsure.map((each) => ({ ...each, may_be_answered: true })));
      throw error;
    }
  }
  function makeView({ id, steadily }) {
    const view = requestView({ decide, steadily, keepDraft: (text) => keepDraft(id, text) });
    view.box.setNote(draftOf(id));
    return wrap(view);
  }
  const list = steadyList(makeView, rankOf);
  return list;
}

/** A request that the server no longer tells about. It cannot be answered from here. */
export function outOfReach(request, label, detail, progress) {
  const standing = { label, detail, progress, tone: "warning" };
  return { ...request, standing, can_decide: false, can_withdraw: false };
}

/** Ask what became of the requests that are shown, but that the newest listing lacks. */
export async function followUp(list, { requests, next }) {
  const listed = new Set(requests.map(({ id }) => id));
  const onScreen = new Set(list.itemsOnScreen());
  for (const request of list.items()) {
    if (listed.has(request.id) || isFinal(request)) continue;
    const mayHaveNews =
      request.status === "waiting" ? !next : request.standing.progress !== "in doubt";
    if (!mayHaveNews && !onScreen.has(request)) continue;
    try {
      const newest = await get(pathOf(request.id));
      // A change of the filters may have removed it meanwhile.
      if (list.items().some(({ id }) => id === request.id)) list.show([newest]);
    } catch (error) {
      if (error.status !== 403 && error.status !== 404) throw error;
      list.show([outOfReach(request, "No longer shown", error.message, "final")]);
    }
  }
}

/** Links to the first and the next page. The browser's Back goes one page back. */
export function pager(name) {
  const node = h("div.pager");
  let drawn;
  function show(query, next) {
    const link = (label, cursor) => h("a", { href: addressOf(name, { ...query, cursor }) }, label);
    const wanted = addressOf(name, { ...query, next });
    if (wanted !== drawn)
      fill(node, query.cursor && link("First page"), next && link("Next page", next));
    drawn = wanted;
  }
  return { node, show };
}

export function checkbox(query, name, label) {
  const input = h("input", {
    type: "checkbox",
    name,
    value: "true",
    checked: Boolean(query[name]),
  });
  return h("label", {}, input, label);
}

/** A search field and further `fields`. `onChange` gets their values whenever those change. */
export function filterForm(query, fields, onChange) {
  const search = h("input", {
    type: "search",
    name: "search",
    value: query.search,
    maxlength: 200,
    placeholder: "Caller, tool or words",
    "aria-label": "Search",
    autocapitalize: "none",
    spellcheck: "false",
    dir: "auto",
  });
  const values = () =>
    Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, value.trim()]));
  let typing;
  function apply(event) {
    event?.preventDefault();
    clearTimeout(typing);
    if (JSON.stringify(values()) === applied || !form.isConnected) return;
    applied = JSON.stringify(values());
    onChange(values());
  }
  function oninput() {
    clearTimeout(typing);
    typing = setTimeout(apply, TYPING_PAUSE_MILLISECONDS);
  }
  const form = h(
    "form.filters",
    { oninput, onchange: apply, onsubmit: apply, role: "search" },
    search,
    fields,
  );
  let applied = JSON.stringify(values());
  return form;
}

// The inbox's pages of requests: what waits, one request alone, and the history.

import { button, deliberate, fill, h } from "./dom.js";
import { steadyList } from "./queue.js";
import { isOver, requestView, rewrite, standingBadge } from "./request.js";
import { get, post } from "./session.js";
import { phrase, setServerTime, timeAgo } from "./text.js";

const PAGE_SIZE = 50;
const FULL = "This page is full. Reload it to see newer requests.";
const STATUSES = {
  past: "Any answer",
  ran: "Ran",
  approved: "Approved, not run yet",
  declined: "Declined",
  withdrawn: "Withdrawn",
  expired: "Expired",
  stopped: "Stopped",
};

const pathOf = (id) => `requests/${encodeURIComponent(id)}`;

export async function listRequests(filters = {}) {
  const given = Object.entries({ limit: PAGE_SIZE, ...filters }).filter(([, value]) => value);
  const page = await get(`requests?${new URLSearchParams(given)}`);
  setServerTime(page.now);
  return page;
}

export const blank = (title, text) => h("div.blank", {}, h("h2", {}, title), h("p", {}, text));

/** A list of requests that can be answered. `wrap` may put each one in a row of its own. */
function requestList(wrap = (view) => view) {
  async function decide({ id, version }, decision, note, grant) {
    try {
      list.show([await post(pathOf(id), { decision, version, note: note || null, grant })]);
    } catch (error) {
      if (error.request) list.show([error.request]);
      throw error;
    }
  }
  const list = steadyList(({ steadily }) => wrap(requestView({ decide, steadily })));
  return list;
}

/** Ask what became of the requests that are shown, but that the newest listing lacks. */
async function followUp(list, { requests, next }) {
  const listed = new Set(requests.map(({ id }) => id));
  const onScreen = new Set(list.itemsOnScreen());
  for (const request of list.items()) {
    if (listed.has(request.id) || isOver(request)) continue;
    const hasLeft = request.status === "waiting" && !next;
    if (!hasLeft && !onScreen.has(request)) continue;
    try {
      list.show([await get(pathOf(request.id))]);
    } catch (error) {
      if (error.status !== 403 && error.status !== 404) throw error;
      const closed = { can_decide: false, can_withdraw: false, reason: error.message };
      list.show([{ ...request, ...closed, status: "gone" }]);
    }
  }
}

/** Links to the older and the newest requests. The browser's Back goes one page back. */
function pager(name, query, next) {
  const link = (label, cursor) => {
    const wanted = Object.entries({ ...query, cursor }).filter(([, value]) => value);
    return h("a", { href: `#${name}?${new URLSearchParams(wanted)}` }, label);
  };
  return [query.cursor && link("Newest", null), next && link("Older", next)];
}

function showPager(node, name, query, next) {
  if (node.dataset.next !== String(next)) fill(node, pager(name, query, next));
  node.dataset.next = next;
}

const nothingWaits = () => blank("Nothing waits for you", "A new request will show here by itself.");

/** The console gives its own `name` for this page, and its own words for an empty list. */
export function waitingPage(query, { name = "waiting", nothing = nothingWaits(), wrap } = {}) {
  const list = requestList(wrap);
  const pages = h("div.pager");
  const full = h("p.notice", {}, FULL);
  const isAnswered = (request) => request.status !== "waiting";
  const clear = deliberate(button("Clear the answered ones", onClear, { class: "quiet" }));
  const node = h("section", { tabindex: -1 });

  function onClear() {
    list.remove(isAnswered);
    node.focus();
    draw();
  }

  function draw() {
    const items = list.items();
    const footer = [list.isFull() && full, items.some(isAnswered) && clear, pages];
    fill(node, items.length ? list.node : nothing, footer);
  }

  return {
    node,
    /** `newest` is the first page of what waits, which has just been read for its count. */
    async refresh(newest) {
      const page = query.cursor ? await listRequests({ cursor: query.cursor }) : newest;
      list.show(page.requests.toReversed());
      showPager(pages, name, query, page.next);
      draw();
      await followUp(list, page);
      draw();
    },
  };
}

/** `isAll` says that this page was opened for the one request, and has nothing else. */
export function onePage(id, isAll) {
  const list = requestList();
  const node = h("section");
  const onward = isAll
    ? h("p.about", {}, "You can close this page and go back to the chat.")
    : h("div.pager", {}, h("a", { href: "approvals" }, "All that waits for you"));
  const isDone = () => list.items().some((each) => each.status !== "waiting");
  return {
    node,
    async refresh() {
      if (list.items().some(isOver)) return void fill(node, list.node, onward);
      try {
        list.show([await get(pathOf(id))]);
        fill(node, list.node, (isDone() || !isAll) && onward);
      } catch (error) {
        if (error.status !== 403 && error.status !== 404) throw error;
        rewrite(node, blank("This request cannot be shown", error.message));
      }
    },
    /** The server of a single request may stop as soon as it has its answer. */
    isDone: () => isAll && isDone(),
  };
}

/** One line that opens to the whole request. */
function historyRow(view) {
  const summary = h("summary");
  const node = h("details.row", { ontoggle: () => draw() }, summary);
  let request;
  function draw() {
    if (!node.open) return;
    view.update(request);
    fill(node, summary, view.node);
  }
  function update(newest) {
    request = newest;
    const [firstLine] = (request.preview ?? request).question.split("\n", 1);
    const facts = [phrase(request.tool), " · ", phrase(request.caller), " · "];
    rewrite(
      summary,
      h("span.gist", {}, phrase(firstLine.slice(0, 300))),
      standingBadge(request),
      h("small", {}, facts, timeAgo(request.asked_at)),
    );
    draw();
  }
  return { node, update, box: view.box };
}

function filterForm(query, onChange) {
  const options = Object.entries(STATUSES).map(([value, label]) =>
    h("option", { value, selected: value === query.status }, label),
  );
  const tool = { type: "search", name: "tool", placeholder: "Tool's name", value: query.tool };
  const mine = { type: "checkbox", name: "mine", value: "true", checked: Boolean(query.mine) };
  function apply(event) {
    event.preventDefault();
    const given = [...new FormData(form)].map(([name, value]) => [name, value.trim()]);
    onChange(Object.fromEntries(given.filter(([, value]) => value)));
  }
  const form = h(
    "form.filters",
    { onchange: apply, onsubmit: apply, role: "search" },
    h("select", { name: "status", "aria-label": "Status" }, options),
    h("input", { ...tool, "aria-label": "Tool", autocapitalize: "none", spellcheck: "false" }),
    h("label", {}, h("input", mine), "Asked by me"),
  );
  return form;
}

export function historyPage(opened, refreshNow) {
  let query = opened;
  let list = requestList(historyRow);
  const nothing = blank("No requests", "None that has been answered fits these filters.");
  const full = h("p.notice", {}, FULL);
  const pages = h("div.pager");
  const filters = filterForm(query, (wanted) => {
    if (JSON.stringify(wanted) === JSON.stringify(query)) return;
    query = wanted;
    list = requestList(historyRow);
    delete pages.dataset.next;
    history.replaceState(null, "", `#history?${new URLSearchParams(query)}`);
    refreshNow();
  });
  const node = h("section", {}, filters);
  return {
    node,
    async refresh() {
      const asked = query;
      const { status = "past", tool, mine, cursor } = query;
      const page = await listRequests({ status, tool, mine, cursor });
      if (asked !== query) return;
      list.show(page.requests.toReversed(), "prepend");
      showPager(pages, "history", query, page.next);
      fill(node, filters, list.isFull() && full, list.items().length ? list.node : nothing, pages);
      await followUp(list, page);
    },
  };
}

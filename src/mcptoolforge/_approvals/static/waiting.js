// The page of what waits, with the most urgent first, and the page of one request alone.

import { button, deliberate, fill, h } from "./dom.js";
import {
  addressOf,
  blank,
  checkbox,
  filterForm,
  followUp,
  listRequests,
  pager,
  pathOf,
  requestList,
} from "./lists.js";
import { isFinal, rewrite } from "./request.js";
import { get } from "./session.js";
import { answeringTogether } from "./together.js";

const FULL = "This page is full, and more may wait. Clear the answered ones, or reload it.";

const nothingWaits = () =>
  blank("Nothing waits for you", "A new request will show here by itself.");

/**
 * The console and the local page give their own words for an empty list. Only the inbox gives
 * `refreshNow`, and so has filters.
 */
export function waitingPage(
  opened,
  { name = "waiting", nothing = nothingWaits(), wrap, refreshNow } = {},
) {
  let query = opened;
  const together = answeringTogether(() => list.entries());
  const list = requestList({
    wrap: (view) => together.wrap(wrap ? wrap(view) : view),
    rankOf: (request) => request.expires_at,
  });
  const forMe = checkbox(query, "can_decide", "Only what I can answer");
  const filters = refreshNow && filterForm(query, forMe, onFilter);
  const noMatch = blank("No request matches", "Others may wait. Clear the search to see them.");
  const pages = pager(name);
  const full = h("p.notice", {}, FULL);
  const isAnswered = ({ standing }) => standing.progress !== "waiting";
  const clear = deliberate(button("Clear the answered ones", onClear, { class: "quiet" }));
  const node = h("section", { tabindex: -1 }, filters);

  function changeQuery(wanted) {
    query = wanted;
    history.replaceState(null, "", addressOf(name, query));
  }

  function onFilter(wanted) {
    changeQuery(wanted);
    list.remove(() => true);
    together.draw();
    refreshNow();
  }

  function onClear() {
    list.remove(isAnswered);
    node.focus();
    // The list is drawn only after a refresh, since more may wait beyond this page.
    refresh().catch(() => {}); // The next poll reports the failure.
  }

  function draw() {
    const items = list.items();
    const ifEmpty = query.search ? noMatch : nothing;
    const footer = [list.isFull() && full, items.some(isAnswered) && clear, pages.node];
    fill(node, filters, items.length ? list.node : ifEmpty, footer, together.node);
    together.draw();
  }

  async function refresh() {
    const asked = query;
    const { search, can_decide, cursor } = query;
    const page = await listRequests({ order: "urgent", search, can_decide, cursor });
    if (asked !== query) return;
    if (cursor && page.requests.length === 0) {
      // Nothing is left beyond this point, so the page goes on with the rest.
      changeQuery({ search, can_decide });
      return refresh();
    }
    list.show(page.requests);
    pages.show(query, page.next);
    draw();
    await followUp(list, page);
    if (asked === query) draw();
  }

  return { node, list, refresh, draw };
}

/** The page that a link to one request opens. */
export function onePage(id) {
  const list = requestList();
  const node = h("section");
  const onward = h("div.pager", {}, h("a", { href: "approvals" }, "All that waits for you"));
  return {
    node,
    async refresh() {
      if (list.items().some(isFinal)) return;
      try {
        list.show([await get(pathOf(id))]);
        fill(node, list.node, onward);
      } catch (error) {
        if (error.status !== 403 && error.status !== 404) throw error;
        rewrite(node, blank("This request cannot be shown", error.message), onward.cloneNode(true));
      }
    },
  };
}

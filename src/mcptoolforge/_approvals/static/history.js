// The history: requests that have been answered, with the one that ended last at the top.

import { fill, h } from "./dom.js";
import {
  addressOf,
  blank,
  checkbox,
  filterForm,
  followUp,
  listRequests,
  pager,
  requestList,
} from "./lists.js";
import { rewrite, standingBadge } from "./request.js";
import { phrase, timeAgo } from "./text.js";

const STATUSES = {
  past: "Any answer",
  ran: "Ran",
  approved: "Not run yet",
  declined: "Declined",
  withdrawn: "Withdrawn",
  expired: "Expired",
  stopped: "Stopped",
};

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
    const facts = [phrase(request.tool), " · ", phrase(request.caller), " · "];
    const when = request.ended_at
      ? timeAgo(request.ended_at)
      : ["asked ", timeAgo(request.asked_at)];
    rewrite(
      summary,
      h("span.gist", {}, phrase(request.summary)),
      standingBadge(request.standing),
      h("small", {}, facts, when),
    );
    draw();
  }
  return { node, update, box: view.box };
}

export function historyPage(opened, { refreshNow }) {
  let query = opened;
  const list = requestList({
    wrap: historyRow,
    rankOf: (each) => -(each.ended_at ?? Date.now() / 1000),
  });
  const nothing = blank("No requests", "None that has been answered fits these filters.");
  const full = h("p.notice", {}, "This page is full. Reload it to see newer requests.");
  const pages = pager("history");
  const options = Object.entries(STATUSES).map(([value, label]) =>
    h("option", { value, selected: value === query.status }, label),
  );
  const fields = [
    h("select", { name: "status", "aria-label": "Status" }, options),
    checkbox(query, "mine", "Asked by me"),
  ];
  const filters = filterForm(query, fields, (wanted) => {
    query = wanted;
    list.remove(() => true);
    history.replaceState(null, "", addressOf("history", query));
    refreshNow();
  });
  const node = h("section", {}, filters);
  return {
    node,
    async refresh() {
      const asked = query;
      const { status = "past", search, mine, cursor } = query;
      const page = await listRequests({ order: "ended", status, search, mine, cursor });
      if (asked !== query) return;
      list.show(page.requests);
      pages.show(query, page.next);
      fill(
        node,
        filters,
        list.isFull() && full,
        list.items().length ? list.node : nothing,
        pages.node,
      );
      await followUp(list, page);
    },
  };
}

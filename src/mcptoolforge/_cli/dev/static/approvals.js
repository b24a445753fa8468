// The Approvals page. Its requests are drawn, and answered, by the inbox's own parts.

import { api } from "./api.js";
import { empty, fill, h } from "./dom.js";
import { steadyList } from "./queue.js";
import { requestView } from "./request.js";

const NOTHING = "Nothing waits. To try one, turn off “Can ask” and run a write.";
const AS_APPROVERS = "You play the approvers here. Each answer counts as that of one more person.";
const NOT_FROM_HERE = "It was asked over HTTP, so only people in the server's inbox can decide it.";
const GONE = { status: "gone", can_decide: false, can_withdraw: false };

export const isWaiting = ({ status }) => status === "waiting";

function withHint(view) {
  const hint = h("p.about");
  view.box.node.before(hint);
  function update(request) {
    view.update(request);
    const isForOthers = request.kind === "approval" && isWaiting(request);
    fill(hint, isForOthers && (request.can_decide ? AS_APPROVERS : NOT_FROM_HERE));
  }
  return { ...view, update };
}

/** Gives the function that draws the page. A request stays on it after it has been answered. */
export function approvalsPage() {
  async function decide({ id, version }, decision, note) {
    const before = reported.get(id);
    const answered = await api("decide", { id, version, decision, note: note || null });
    // A report that came meanwhile may know more. If it knows less, another will follow.
    if (reported.get(id) === before) list.show([answered]);
  }
  const list = steadyList(({ steadily }) => withHint(requestView({ decide, steadily })));
  let reported = new Map();

  return ({ error, requests }) => {
    if (error) return h("p.problem", {}, error);
    reported = new Map(requests.map((request) => [request.id, request]));
    const newest = (old) => reported.get(old.id) ?? (isWaiting(old) ? { ...old, ...GONE } : old);
    list.show([...list.items().map(newest), ...requests.filter(isWaiting)]);
    return list.items().length ? list.node : empty(NOTHING);
  };
}

// The Approvals page. It is the inbox's own list of what waits, on the inbox's own API.

import { token } from "./api.js";
import { empty, fill, h } from "./dom.js";
import { keepSecret } from "./session.js";
import { waitingPage } from "./waiting.js";

const POLL_MILLISECONDS = 1000;
const NOTHING = "Nothing waits. To try one, turn off “Can ask” and run a write.";
const AS_APPROVERS = "You play the approvers here. Each answer counts as that of one more person.";
const NOT_FROM_HERE = "It was asked over HTTP, so only people in the server's inbox can decide it.";

keepSecret(token);

function withHint(view) {
  const hint = h("p.about");
  view.box.node.before(hint);
  function update(request) {
    view.update(request);
    const isForOthers = request.kind === "approval" && request.status === "waiting";
    fill(hint, isForOthers && (request.can_decide ? AS_APPROVERS : NOT_FROM_HERE));
  }
  return { ...view, update };
}

/** Gives the function that draws the page. The page keeps itself up to date while it is shown. */
export function approvalsPage() {
  const query = Object.fromEntries(new URLSearchParams(location.hash.split("?")[1]));
  const page = waitingPage(query, { name: "approvals", nothing: empty(NOTHING), wrap: withHint });
  const problem = h("p.problem");
  let isPolling = false;

  async function poll() {
    isPolling = true;
    do {
      try {
        await page.refresh();
        fill(problem);
      } catch (error) {
        fill(problem, error.message);
      }
      await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
    } while (page.node.isConnected);
    isPolling = false;
  }

  return ({ error }) => {
    if (error) return h("p.problem", {}, error);
    if (!isPolling) poll();
    return [page.node, problem];
  };
}

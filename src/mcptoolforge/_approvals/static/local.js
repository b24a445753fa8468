// The local page: the writes of one server process that wait for their caller to confirm them.

import { fill, h } from "./dom.js";
import { blank } from "./lists.js";
import { isOpen } from "./request.js";
import { exchange } from "./session.js";
import { waitingPage } from "./waiting.js";

// The server may stop as soon as a write has ended, so the page looks often until then.
const OPEN_POLL_MILLISECONDS = 400;
const IDLE_POLL_MILLISECONDS = 1500;

export function localPage() {
  const nothing = blank("Nothing waits for you", "The chat shows how each write ended.");
  const waiting = waitingPage({}, { nothing });
  const leave = h("p.about", {}, "You can close this page and go back to the chat.");
  const node = h("div", {}, waiting.node);
  const awaitsNews = () => waiting.list.items().some(isOpen);

  /** Tell the server that this tab is open, so that it does not open another. */
  const report = (tab) =>
    exchange("presence", { tab, awaits_news: awaitsNews() }, { keepalive: true });
  addEventListener("pagehide", () => report("closing").catch(() => {}));

  return {
    ...waiting,
    node,
    pause: () => (awaitsNews() ? OPEN_POLL_MILLISECONDS : IDLE_POLL_MILLISECONDS),
    async refresh() {
      await waiting.refresh();
      const isAnswered = waiting.list.items().every(({ status }) => status !== "waiting");
      fill(node, waiting.node, isAnswered && leave);
      await report(document.hasFocus() ? "focused" : "open");
    },
  };
}

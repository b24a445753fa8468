// The app of the call that is on the page: its sandboxed frame, and its messages.

import { bridge } from "./bridge.js";
import { byId, fill, h } from "./dom.js";
import { keep, newLines, state } from "./state.js";
import { linesView } from "./trace.js";

let shown = null;

/** `item` is what the page shows, if that is an item. */
export function showApp(item) {
  const call = item && state.calls.get(item.key);
  const wanted = state.server.apps && call?.app ? call : undefined;
  if (wanted !== shown?.call) {
    shown?.close();
    shown = wanted && (call.app.error ? unreadable(call) : running(call, item.listed));
    if (shown) byId("app").append(shown.node);
  }
  shown?.update?.();
}

const figure = ({ app }, ...body) =>
  h("figure", {}, h("figcaption", {}, `app · ${app.uri}`), body);

function unreadable(call) {
  const node = figure(call, h("p.problem", {}, `The app cannot be shown. ${call.app.error}`));
  return { call, node, close: () => node.remove() };
}

function running(call, tool) {
  const { url, allow, has_border: hasBorder } = call.app;
  const frame = h("iframe", {
    title: "App",
    sandbox: "allow-scripts allow-forms",
    class: hasBorder && "bordered",
    allow,
    src: url,
  });
  const lines = newLines();
  const list = h("div");
  const showLines = () => messages.open && fill(list, linesView(lines, "The app has sent none."));
  const messages = h("details", { ontoggle: showLines }, h("summary", {}, "App messages"), list);
  const link = bridge(frame, call, tool, ({ sent, message, text }) => {
    const kind = message.method ?? (message.error ? "error" : "result");
    const summary = message.id === undefined ? String(kind) : `${kind} #${message.id}`;
    keep(lines, { kind: "wire", sent, summary, text });
    showLines();
  });
  const node = figure(call, frame, messages);

  async function close() {
    node.hidden = true;
    await link.close();
    node.remove();
  }

  return { call, node, update: link.update, close };
}

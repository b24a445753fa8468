// The host's side of MCP Apps: JSON-RPC with the page in one frame.

import { api } from "./api.js";
import { parse, stringify } from "./json.js";
import { state, status } from "./state.js";

const PROTOCOL = "2026-01-26";
const TALLEST = 800;
const TEARDOWN_MILLISECONDS = 500;
const [REFUSED, NO_SUCH_METHOD] = [-32000, -32601];

// The standard names of the console's own colours and fonts.
const VARIABLES = {
  "--color-background-primary": "--page",
  "--color-background-secondary": "--sunken",
  "--color-text-primary": "--text",
  "--color-text-secondary": "--muted",
  "--color-text-info": "--accent",
  "--color-text-success": "--ok",
  "--color-text-warning": "--warning",
  "--color-text-danger": "--error",
  "--color-border-primary": "--edge",
  "--color-border-secondary": "--line",
  "--font-sans": "--sans",
  "--font-mono": "--mono",
};

const dark = matchMedia("(prefers-color-scheme: dark)");
const theme = () => (dark.matches ? "dark" : "light");
const failure = (code, message) => Object.assign(new Error(message), { code });

// The name under which this page's apps call. Other open pages have their own.
const CALLER = `app/${crypto.randomUUID()}`;

/** `call` is the call that the app shows. `onMessage` is told of each message, either way. */
export function bridge(frame, call, tool, onMessage) {
  const connection = new AbortController();
  // What the app has been told: "nothing", then "input", then "end".
  let told = "nothing";
  let onTornDown = () => {};
  let onUpdate = () => {};
  let queue = Promise.resolve();

  function post(message) {
    const text = stringify({ jsonrpc: "2.0", ...message });
    onMessage({ sent: true, message, text });
    // The target is "*", since a sandboxed frame has no origin to name.
    frame.contentWindow?.postMessage(JSON.parse(text), "*");
  }

  const notify = (name, params) => post({ method: `ui/notifications/${name}`, params });

  function tellEnd() {
    if (told !== "input" || !call.end) return;
    told = "end";
    const { result, error, stopped } = call.end;
    if (result) notify("tool-result", result);
    else notify("tool-cancelled", { reason: stopped ?? error.message });
  }

  async function until(isSo) {
    while (!isSo()) await new Promise((resolve) => (onUpdate = resolve));
  }

  async function callServer(method, params) {
    await until(() => state.running === null && status() !== "starting");
    const number = await api("call", { item: CALLER, method, params, from_app: true });
    const own = () => state.calls.get(CALLER);
    await until(() => own()?.call === number && own().end);
    const { result, error, stopped } = own().end;
    if (!result) throw failure(error?.code ?? REFUSED, stopped ?? error.message);
    return result;
  }

  /** The console runs one call at a time, so an app's calls wait in line. */
  function inTurn(method, params) {
    const answer = queue.then(() => callServer(method, params));
    queue = answer.catch(() => {});
    return answer;
  }

  const requests = {
    "ui/initialize": () => greeting(tool),
    "tools/call": ({ name, arguments: sent }) => inTurn("tools/call", { name, arguments: sent }),
    "resources/read": ({ uri }) => inTurn("resources/read", { uri }),
    "ui/open-link": openLink,
    "ui/request-display-mode": () => ({ mode: "inline" }),
    // There is no chat and no model, so these are only listed under the frame.
    "ui/message": () => ({}),
    "ui/update-model-context": () => ({}),
    ping: () => ({}),
  };

  async function answer({ id, method, params }) {
    try {
      if (!Object.hasOwn(requests, method)) {
        throw failure(NO_SUCH_METHOD, `Method not found: ${method}`);
      }
      post({ id, result: await requests[method](params ?? {}) });
    } catch ({ code = REFUSED, message }) {
      post({ id, error: { code, message } });
    }
  }

  function notice({ method, params }) {
    if (method === "ui/notifications/initialized") {
      told = "input";
      notify("tool-input", { arguments: parse(call.app.arguments) });
      tellEnd();
    } else if (method === "ui/notifications/size-changed" && params?.height >= 0) {
      frame.style.height = `${Math.min(params.height, TALLEST)}px`;
    }
  }

  function receive({ source, data: message }) {
    if (source !== frame.contentWindow || message?.jsonrpc !== "2.0") return;
    onMessage({ sent: false, message, text: stringify(message) });
    if (message.method === undefined) onTornDown();
    else if (message.id === undefined) notice(message);
    else answer(message);
  }

  function tellTheme() {
    if (told !== "nothing") notify("host-context-changed", { theme: theme() });
  }

  addEventListener("message", receive, { signal: connection.signal });
  dark.addEventListener("change", tellTheme, { signal: connection.signal });

  return {
    update() {
      tellEnd();
      onUpdate();
    },
    /** Resolves when the frame may be removed. Calls that still wait in line are not made. */
    async close() {
      if (told !== "nothing") {
        post({ id: "teardown", method: "ui/resource-teardown", params: { reason: "Closed" } });
        await new Promise((resolve) => {
          onTornDown = resolve;
          setTimeout(resolve, TEARDOWN_MILLISECONDS);
        });
      }
      connection.abort();
    },
  };
}

function greeting({ category, confirm, scopes, task, ...tool }) {
  const style = getComputedStyle(document.documentElement);
  const variables = Object.entries(VARIABLES).map(([name, own]) => [
    name,
    style.getPropertyValue(own),
  ]);
  return {
    protocolVersion: PROTOCOL,
    hostInfo: { name: "mcptoolforge-console", version: state.server.console_version },
    hostCapabilities: {
      openLinks: {},
      serverTools: {},
      serverResources: {},
      logging: {},
      message: { text: {} },
      updateModelContext: { text: {} },
    },
    hostContext: {
      toolInfo: { tool },
      theme: theme(),
      styles: { variables: Object.fromEntries(variables) },
      displayMode: "inline",
      availableDisplayModes: ["inline"],
      containerDimensions: { maxHeight: TALLEST },
      locale: navigator.language,
      timeZone: Intl.DateTimeFormat().resolvedOptions().timeZone,
      platform: "web",
    },
  };
}

function openLink({ url }) {
  if (!/^https?:\/\//i.test(url)) throw failure(REFUSED, "Only a web address can be opened.");
  // The browser's own blocker refuses this unless the person has just clicked.
  open(url, "_blank", "noreferrer");
  return {};
}

// The page's side of MCP Apps. It does nothing until the page calls mcptoolforge.connect().
(() => {
  "use strict";
  const root = document.documentElement;
  // Mounting puts this before the name of each tool.
  const prefix = document.currentScript.dataset.mcptoolforgePrefix;
  const fonts = document.createElement("style");
  let isConnected = false;

  function post(message) {
    window.parent.postMessage({ jsonrpc: "2.0", ...message }, "*");
  }

  function applyTheme({ theme, styles }) {
    if (theme) {
      root.dataset.theme = theme;
      root.style.colorScheme = theme;
    }
    for (const [name, value] of Object.entries(styles?.variables ?? {})) {
      root.style.setProperty(name, value ?? "");
    }
    if (styles?.css?.fonts) {
      fonts.textContent = styles.css.fonts;
      document.head.append(fonts);
    }
  }

  function watchSize() {
    let reported;
    const observer = new ResizeObserver(() => {
      // The content's own height, so that a frame can shrink as well as grow.
      const styled = root.style.height;
      root.style.height = "max-content";
      const height = Math.ceil(root.getBoundingClientRect().height);
      root.style.height = styled;
      const width = window.innerWidth;
      if (reported?.width === width && reported?.height === height) return;
      reported = { width, height };
      post({ method: "ui/notifications/size-changed", params: reported });
    });
    observer.observe(root);
    observer.observe(document.body);
  }

  function pageIsParsed() {
    return new Promise((resolve) => {
      if (document.readyState !== "loading") resolve();
      document.addEventListener("DOMContentLoaded", resolve);
    });
  }

  function connect(handlers = {}) {
    if (isConnected) throw new Error("Call mcptoolforge.connect() only once.");
    isConnected = true;
    const waiting = new Map();
    const context = {};
    let lastId = 0;

    function ask(method, params) {
      return new Promise((resolve, reject) => {
        lastId += 1;
        waiting.set(lastId, { resolve, reject });
        post({ id: lastId, method, params });
      });
    }

    function settle({ id, result, error }) {
      const request = waiting.get(id);
      waiting.delete(id);
      if (error) request?.reject(Object.assign(new Error(error.message), error));
      else request?.resolve(result);
    }

    function takeContext(changes) {
      Object.assign(context, changes);
      applyTheme(changes);
      handlers.onContext?.(context);
    }

    function notice({ method, params = {} }) {
      switch (method) {
        case "ui/notifications/tool-input":
          return handlers.onInput?.(params.arguments ?? {});
        case "ui/notifications/tool-result":
          return handlers.onResult?.(params);
        case "ui/notifications/tool-cancelled":
          return handlers.onCancel?.(params.reason);
        case "ui/notifications/host-context-changed":
          return takeContext(params);
      }
    }

    async function answer({ id, method }) {
      if (method !== "ping" && method !== "ui/resource-teardown") {
        return post({ id, error: { code: -32601, message: `Method not found: ${method}` } });
      }
      try {
        if (method === "ui/resource-teardown") await handlers.onTeardown?.();
      } finally {
        post({ id, result: {} });
      }
    }

    window.addEventListener("message", ({ source, data }) => {
      // Other frames can post to this one too. Only the host is heard.
      if (source !== window.parent || data?.jsonrpc !== "2.0") return;
      if (data.method === undefined) settle(data);
      else if (data.id === undefined) notice(data);
      else answer(data);
    });

    async function shakeHands() {
      await pageIsParsed();
      const host = await ask("ui/initialize", {
        protocolVersion: "2026-01-26",
        appInfo: { name: document.title || "app", version: "1" },
        appCapabilities: { availableDisplayModes: handlers.displayModes ?? ["inline"] },
      });
      post({ method: "ui/notifications/initialized", params: {} });
      watchSize();
      takeContext(host.hostContext ?? {});
      return host;
    }

    const ready = shakeHands();
    const request = (method, params) => ready.then(() => ask(method, params));
    return {
      ready,
      context,
      request,
      callTool: (name, args = {}) => request("tools/call", { name: prefix + name, arguments: args }),
      readResource: (uri) => request("resources/read", { uri }),
      openLink: (url) => request("ui/open-link", { url }),
      sendMessage: (text) =>
        request("ui/message", { role: "user", content: [{ type: "text", text }] }),
    };
  }

  window.mcptoolforge = { connect };
})();

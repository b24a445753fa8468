// A host made of the official client and the official bridge, and of nothing of ours.
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import {
  AppBridge,
  getToolUiResourceUri,
  PostMessageTransport,
  RESOURCE_MIME_TYPE,
} from "@modelcontextprotocol/ext-apps/app-bridge";

// What the specification has a host enforce for a page that lists no origin.
const POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'";

window.heard = [];

// With `result`, it is a chat that is opened again: the tool is not called.
window.showApp = async (name, { canAsk = true, input = {}, result } = {}) => {
  const info = { name: "host", version: "1" };
  const extensions = { "io.modelcontextprotocol/ui": { mimeTypes: [RESOURCE_MIME_TYPE] } };
  const capabilities = { extensions, ...(canAsk && { elicitation: { form: {} } }) };
  const client = new Client(info, { capabilities });
  if (canAsk) {
    client.setRequestHandler("elicitation/create", ({ params }) => {
      window.heard.push(params.message);
      return { action: window.answer, content: {} };
    });
  }
  await client.connect(new StreamableHTTPClientTransport(new URL("/mcp", location.href)));
  let tool;
  // A gateway may begin to serve before all of its servers have started.
  while (!tool) {
    await new Promise((resolve) => setTimeout(resolve, 100));
    tool = (await client.listTools()).tools.find((each) => each.name === name);
  }
  const { contents } = await client.readResource({ uri: getToolUiResourceUri(tool) });

  const frame = document.createElement("iframe");
  frame.sandbox = "allow-scripts";
  frame.style = "width: 480px; height: 900px; border: 0";
  document.body.append(frame);

  const abilities = {
    serverTools: {},
    serverResources: {},
    openLinks: {},
    message: { text: {} },
    updateModelContext: { text: {} },
  };
  const bridge = new AppBridge(client, info, abilities, { hostContext: { theme: "light" } });
  const note = async (params) => {
    window.heard.push(params);
    return {};
  };
  bridge.onopenlink = bridge.onmessage = bridge.onupdatemodelcontext = note;
  bridge.onerror = (error) => reportError(error);
  bridge.onsizechange = ({ height }) => (frame.style.height = `${height}px`);
  const initialized = new Promise((resolve) => (bridge.oninitialized = resolve));
  await bridge.connect(new PostMessageTransport(frame.contentWindow, frame.contentWindow));
  frame.srcdoc = `<meta http-equiv="Content-Security-Policy" content="${POLICY}">${contents[0].text}`;
  await initialized;
  await bridge.sendToolInput({ arguments: input });
  window.result = result ?? (await client.callTool({ name, arguments: input }));
  await bridge.sendToolResult(window.result);
  window.bridge = bridge;
};

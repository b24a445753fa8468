// How a call ended, as a model would be given it: text untouched, images as images.

import { badge, count, empty, h, verbatim } from "./dom.js";
import { pretty } from "./json.js";

// What has become of a write or a task whose call was stopped, by its outcome.
const LATE = {
  stopping: "The server has not yet said whether its task has stopped.",
  "task cancelled": "Its task has stopped, and any request that waited for it was withdrawn.",
  "task lost":
    "The server no longer has this call's task, or any request that waited for it. " +
    "A memory:// store is emptied at each restart.",
  "task not followed":
    "This call's task goes on, but a host with a handshake cannot follow it. " +
    "See Approvals and the Audit trail.",
  running: "The write had begun, so it is still running.",
  ok: "The write had begun, so it ran to its end. A host would not have been told.",
  error: "The write had begun, and it ended with an error. A host would not have been told.",
  unknown: "The write was cut off, and its outcome is unknown. Check whether it took effect.",
};
const LATE_BADGES = {
  stopping: ["stopping", "write"],
  "task lost": ["lost", "error"],
  "task not followed": ["not followed", "write"],
  running: ["still running", "write"],
  ok: ["ok", "ok"],
  error: ["error", "error"],
  unknown: ["unknown", "error"],
};

export function resultView({ end, late }) {
  if (!end) return empty("No result yet.");
  if (!end.stopped) return replyView(end);
  const story = h("p.notice", {}, [end.stopped, LATE[late?.outcome]].join(" ").trim());
  return [story, late?.result || late?.error ? replyView(late) : null];
}

function replyView(end) {
  if (end.error) {
    const { code, message, data } = end.error;
    return [
      figure(`Protocol error ${code}, which the host gets and the model may not`, verbatim(message)),
      data === undefined ? null : figure("data", verbatim(pretty(data))),
    ];
  }
  const { content = [], contents = [], messages = [], structuredContent } = end.result;
  const blocks = [
    ...content.map((each) => block(each)),
    ...contents.map((each) => resource(each)),
    ...messages.map((message) => block(message.content, `${message.role} · `)),
  ];
  const structured =
    structuredContent !== undefined &&
    figure("structured content, which some hosts give instead", verbatim(pretty(structuredContent)));
  return [
    blocks.length ? h("div.blocks", {}, blocks) : empty("The result has no content."),
    structured,
  ];
}

export function outcomeBadge({ end, late }) {
  if (!end) return badge("running");
  if (end.stopped) return badge(...(LATE_BADGES[late?.outcome] ?? ["stopped"]));
  return end.error || end.result.isError ? badge("error", "error") : badge("ok", "ok");
}

const figure = (caption, body) => h("figure", {}, h("figcaption", {}, caption), body);

export function block(content, prefix = "") {
  if (content.type === "text") {
    const caption = `${prefix}text · ${count(content.text.length, "character")}`;
    return figure(caption, verbatim(content.text));
  }
  if (content.type === "image" || content.type === "audio") {
    return figure(prefix + content.mimeType, binary(content.mimeType, content.data));
  }
  if (content.type === "resource") return resource(content.resource, prefix);
  return figure(prefix + content.type, verbatim(pretty(content)));
}

function resource({ uri, mimeType, text, blob }, prefix = "") {
  const caption = prefix + [uri, mimeType].filter(Boolean).join(" · ");
  const name = uri.split("/").at(-1);
  return figure(caption, text === undefined ? binary(mimeType, blob, name) : verbatim(text));
}

// An image element runs no script, even of an SVG. Anything else can only be saved.
function binary(type, base64, name) {
  const kind = /^(image|audio)\/[\w.+-]+$/.exec(type)?.[1];
  const source = `data:${kind ? type : "application/octet-stream"};base64,${base64}`;
  if (kind === "image") return h("img", { src: source, alt: "Image from the server" });
  if (kind === "audio") return h("audio", { src: source, controls: true });
  const size = Math.floor((base64.replaceAll("=", "").length * 3) / 4);
  return h("a", { href: source, download: name || "file" }, `Save ${count(size, "byte")}`);
}

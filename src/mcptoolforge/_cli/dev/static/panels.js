// The pages about the server as a whole.

import { badge, count, empty, fill, h, verbatim } from "./dom.js";
import { state } from "./state.js";
import { linesView } from "./trace.js";

const TONES = { ok: "ok", error: "error", unknown: "error", warning: "write" };

/** `source` is what a page shows: the page is drawn again only when that changes. */
export const PANELS = {
  approvals: {
    title: "Approvals",
    about: "Writes that wait for a person, because the host that called them could not ask.",
    tally: () => state.records.approvals.length,
    source: () => state.records,
    draw: approvals,
  },
  audit: {
    title: "Audit trail",
    about: "The newest writes in this server's store, from this console and from any host.",
    source: () => state.records,
    draw: audit,
  },
  check: {
    title: "Check",
    about: "What a host would drop, cut or refuse, as mcptoolforge check finds it.",
    tally: () => state.server.findings?.filter(({ severity }) => severity !== "note").length,
    source: () => state.server.findings,
    draw: findings,
  },
  log: {
    title: "Log",
    about: "Every message on the wire, and all that the server printed.",
    source: () => state.log.at(-1),
    draw: () => linesView(state.log, "Nothing yet."),
  },
};

export function panelView({ title, about, source, draw }) {
  const body = h("div");
  let drawn = Symbol();
  return {
    node: h("article", {}, h("div.heading", {}, h("h2", {}, title), h("p.about", {}, about)), body),
    update() {
      if (drawn !== source()) fill(body, draw((drawn = source())));
    },
  };
}

const when = (seconds) =>
  new Date(seconds * 1000).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });

const card = (title, ...body) => h("li", {}, h("div.title", {}, title), body);

function cards(members, draw, whenEmpty) {
  return members.length ? h("ul.cards", {}, members.map(draw)) : empty(whenEmpty);
}

function approvals({ error, approvals }) {
  if (error) return h("p.problem", {}, error);
  const draw = ({ tool, caller, question, command, expires }) =>
    card(
      [h("strong.code", {}, tool), h("small", {}, `for ${caller}, until ${when(expires)}`)],
      h("p.description", {}, question),
      h("p.about", {}, "Answer it in a terminal:"),
      verbatim(command),
    );
  return cards(approvals, draw, "Nothing waits. To try one, turn off “Can ask” and run a write.");
}

function audit({ error, audit }) {
  if (error) return h("p.problem", {}, error);
  if (!audit.length) return empty("No writes yet.");
  const row = (record) =>
    [
      h("small", {}, when(record.at)),
      record.caller,
      [
        h("strong.code", {}, record.tool),
        record.question && h("p.description", {}, record.question),
        h("p.about.code", {}, record.arguments),
      ],
      record.decision,
      badge(record.outcome, TONES[record.outcome]),
    ].map((cell) => h("td", {}, cell));
  const titles = ["When", "Who", "Write", "Decision", "Outcome"];
  return h(
    "table",
    {},
    h("thead", {}, h("tr", {}, titles.map((title) => h("th", { scope: "col" }, title)))),
    h("tbody", {}, audit.map((record) => h("tr", {}, row(record)))),
  );
}

const whose = (host) => (host === "all" ? "all hosts" : host);

function findings(found) {
  if (!found) return empty("The server has not started.");
  const draw = ({ severity, subject, host, problem, fix }) =>
    card(
      [badge(severity, TONES[severity]), h("strong.code", {}, subject), h("small", {}, whose(host))],
      h("p.description", {}, problem),
      h("p.about", {}, fix),
    );
  return cards(found, draw, `No findings in ${count(state.server.tools.length, "tool")}.`);
}

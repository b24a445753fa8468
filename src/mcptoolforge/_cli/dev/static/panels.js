// The pages about the server as a whole.

import { approvalsPage } from "./approvals.js";
import { badge, count, empty, fill, h } from "./dom.js";
import { questionText } from "./fenced.js";
import { state, status } from "./state.js";
import { linesView } from "./trace.js";

const TONES = { ok: "ok", error: "error", unknown: "error", warning: "write" };

// Only a running server reads its store and its tools. Until then, a panel shows the text for its
// status.
const NOT_KNOWN = {
  starting: "The server is starting.",
  ready: "Reading the store.",
  failed: "This is not known while the server is not running.",
  lost: "This is not known, since the console has stopped.",
};

const IN_MEMORY = "The store is memory://, so a save or a restart drops every request that waits.";

const ifReady = (value) => (status() === "ready" ? value : null);
const records = () => ifReady(state.records.audit && state.records);
const found = () => ifReady(state.server.findings);

/**
 * `source` is what a page shows, or null. The page is drawn again only when that changes.
 * A page that remembers what it has shown has `open`, which gives its `draw`.
 */
export const PANELS = {
  approvals: {
    title: "Approvals",
    about: "Writes that wait for a person, because their host could not ask or a rule needs an approver.",
    tally: () => records()?.waiting,
    notice: () => state.server.is_in_memory && IN_MEMORY,
    source: records,
    open: approvalsPage,
  },
  audit: {
    title: "Audit trail",
    about: "The newest 200 writes and outbound reads in this server's store, from this console and from any host.",
    source: records,
    draw: audit,
  },
  check: {
    title: "Check",
    about: "What a host would drop, cut or refuse, as mcptoolforge check finds it.",
    tally: () => found()?.filter(({ severity }) => severity !== "note").length,
    source: found,
    draw: findings,
  },
  log: {
    title: "Log",
    about: "The messages on the wire, and what the server printed.",
    source: () => state.log.entries.at(-1) ?? state.log,
    draw: () => linesView(state.log, "Nothing yet."),
  },
};

export function panelView({ title, about, notice, source, open, draw = open() }) {
  const noticeBox = h("p.notice");
  const body = h("div");
  let drawn;
  const heading = h("div.heading", {}, h("h2", {}, title), h("p.about", {}, about), noticeBox);
  return {
    // A page may have no control at all, and the keyboard must still be able to scroll it.
    node: h("article", { tabindex: 0, "aria-label": title }, heading, body),
    update() {
      fill(noticeBox, notice?.()).hidden = !notice?.();
      const shown = source();
      if (!shown) fill(body, empty(NOT_KNOWN[status()]));
      else if (shown !== drawn) fill(body, draw(shown));
      drawn = shown;
    },
  };
}

const when = (seconds) =>
  new Date(seconds * 1000).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });

export const exposureInWords = ({ caller, source, until }) =>
  `The caller ${caller} has read ${source}, and is exposed until ${when(until)}.`;

const card = (title, ...body) => h("li", {}, h("div.title", {}, title), body);

function cards(members, draw, whenEmpty) {
  return members.length ? h("ul.cards", {}, members.map(draw)) : empty(whenEmpty);
}

function audit({ error, audit, exposures }) {
  if (error) return h("p.problem", {}, error);
  return [exposures.map((each) => h("p.about.exposure", {}, exposureInWords(each))), trail(audit)];
}

function trail(audit) {
  if (!audit.length) return empty("No writes yet.");
  const row = (record) =>
    [
      h("small", {}, when(record.at)),
      record.caller,
      [
        h("strong.code", {}, record.tool),
        record.question && questionText(record.question),
        h("p.about.code", {}, record.arguments),
        Object.entries(record.destinations ?? {}).map(([name, why]) =>
          h("p.about", {}, `To ${name} (${why})`),
        ),
        record.note && h("p.about", {}, `Note: ${record.note}`),
      ],
      record.decision,
      badge(record.outcome, TONES[record.outcome]),
    ].map((cell) => h("td", {}, cell));
  const titles = ["When", "Who", "Write", "Decision", "Outcome"];
  return h(
    "table.audit",
    {},
    h("thead", {}, h("tr", {}, titles.map((title) => h("th", { scope: "col" }, title)))),
    h("tbody", {}, audit.map((record) => h("tr", {}, row(record)))),
  );
}

const whose = (host) => (host === "all" ? "all hosts" : host);

function findings(all) {
  const draw = ({ severity, subject, host, problem, fix }) =>
    card(
      [badge(severity, TONES[severity]), h("strong.code", {}, subject), h("small", {}, whose(host))],
      h("p.description", {}, problem),
      h("p.about", {}, fix),
    );
  return cards(all, draw, `No findings in ${count(state.server.tools.length, "tool")}.`);
}

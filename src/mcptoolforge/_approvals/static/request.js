// One request for a yes. The inbox, the confirmation card and the dev console all draw it here.

import { answerBox } from "./answer.js";
import { badge, button, deliberate, fill, h, newId } from "./dom.js";
import { argumentsView, questionView } from "./preview.js";
import { exactTime, phrase, prose, timeAgo, timeLeft } from "./text.js";

const WAYS = {
  card: " in the chat",
  terminal: " in a terminal",
  console: " in the console",
};

// The server gives the words for how a request stands, as its `standing`.
export const standingBadge = ({ label, tone }) => badge(label, tone);

export const standingView = ({ label, tone, detail }) => [
  h("p.verdict", { class: tone, role: "status" }, label),
  detail && h("p.description", {}, prose(detail)),
];

/** Whether a request still waits for an answer, or for its write to end. */
export const isOpen = ({ standing }) => ["waiting", "under way"].includes(standing.progress);

export const isFinal = ({ standing }) => standing.progress === "final";

/** A part of the page that is drawn again only when what it shows changes. */
export function part(selector, draw, attributes = {}) {
  const node = h(selector, attributes);
  let drawn;
  return {
    node,
    show(...values) {
      const wanted = JSON.stringify(values);
      if (wanted !== drawn) fill(node, draw(...values));
      drawn = wanted;
    },
  };
}

/** Replace a line only if it reads differently, so that text selected in it stays selected. */
export function rewrite(node, ...children) {
  const wanted = h("div", {}, children);
  if (wanted.textContent !== node.textContent) fill(node, [...wanted.childNodes]);
}

function escalationLine({ to, at, has_happened: hasHappened }) {
  if (hasHappened) return h("small", {}, "Escalated to ", phrase(to), " on ", exactTime(at));
  return h("small", {}, "From ", exactTime(at), ", ", phrase(to), " may answer too");
}

function ruleLine({ by, count, agreed, rule, when, escalation }) {
  return h(
    "p.rule",
    {},
    h("span", {}, "Needs ", h("strong", {}, phrase(by)), `: ${agreed} of ${count} agreed`),
    h("small", {}, "Rule: ", phrase(rule), when && [", when ", h("span.code", {}, phrase(when))]),
    escalation && escalationLine(escalation),
  );
}

function answerLine({ person, decision, note, at, way }, { kind, is_mine: isMine }) {
  const agreed = kind === "own" ? " confirmed" : " approved";
  const verb = decision === "approve" ? agreed : " declined";
  const who = kind === "own" && isMine && person === "local" ? "You" : phrase(person);
  return h(
    "div.said",
    { class: decision },
    h("p", {}, h("strong", {}, who), verb, WAYS[way], " ", h("small", {}, timeAgo(at))),
    note && h("p.description", {}, prose(note)),
  );
}

function changeNotice(earlier, onRead) {
  return h(
    "div.changed",
    { role: "alert" },
    h("p", {}, h("strong", {}, "This request has changed."), " Read it again before you answer."),
    h("details", {}, h("summary", {}, "What it asked before"), h("pre", {}, prose(earlier))),
    deliberate(button("I have read the new version", onRead)),
  );
}

const offerLabel = (text) =>
  h("label", {}, h("input", { type: "checkbox" }), h("span", {}, prose(text)));

function openChoices({ kind, can_decide: canDecide, can_withdraw: canWithdraw }) {
  // To decline one's own request is to withdraw it.
  const withdraws = canWithdraw && !(canDecide && kind === "own");
  return [withdraws && "withdraw", canDecide && "decline", canDecide && "approve"].filter(Boolean);
}

/**
 * `decide(request, decision, note, grant)` sends an answer, and sees to it that `update` is called.
 * `isBrief` leaves out what the caller knows already, for the card in their own chat.
 */
export function requestView({ decide, keepDraft, steadily = (change) => change(), isBrief }) {
  let request;
  // The version that the person is known to have seen. No other can be approved or declined.
  let seen;

  const heading = h("div.title");
  const byline = h("p.byline");
  const asked = part("div.asked", (_, shown) => questionView(shown), { id: newId() });
  const sent = part("div", argumentsView);
  const rules = part("div.rules", (all) => all.map(ruleLine));
  const answers = h("div.answers");
  // On a phone the heading is out of sight by now, so the answer's effect shows by the buttons.
  const drawEnding = (standing, result) => [
    standing.progress !== "waiting" && standingView(standing),
    standing.progress === "waiting" &&
      standing.detail &&
      h("p.warning", {}, prose(standing.detail)),
    result && h("pre", { role: "group", "aria-label": "Result" }, prose(result)),
  ];
  const ending = part("div.ending", drawEnding, { "aria-live": "polite" });
  const notice = part("div", (earlier) => earlier !== null && changeNotice(earlier, onRead));
  const lock = h("p.notice", {}, "This request has changed. Read it above, and say that you have.");
  // Each version has a new checkbox, so that a tick counts only for the offer that was read.
  const offer = part("div.offer", (_, text) => text && offerLabel(text));
  const takesOffer = () => Boolean(offer.node.querySelector("input:checked"));
  const box = answerBox({
    choices: {
      withdraw: { label: "Withdraw" },
      decline: { label: "Decline", tone: "danger" },
      approve: { tone: "primary" },
    },
    send: (decision, note) => decide(request, decision, note, takesOffer()),
    steadily,
    about: asked.node.id,
    keepDraft,
  });
  const node = h(
    "div.slip",
    { tabindex: -1, role: "group", "aria-labelledby": asked.node.id },
    h("div", {}, heading, !isBrief && byline),
    [notice, asked, sent, rules].map((each) => each.node),
    answers,
    ending.node,
    lock,
    offer.node,
    box.node,
  );

  function onRead() {
    seen = request;
    node.focus({ preventScroll: true });
    update(request);
  }

  function update(newest) {
    request = newest;
    seen ??= request;
    const { version, warning, question, preview, standing } = request;
    const isWaiting = standing.progress === "waiting";
    const isUnread = request.can_decide && version !== seen.version;

    rewrite(
      heading,
      h("strong.code", {}, phrase(request.tool)),
      isWaiting ? timeLeft(request.expires_at) : standingBadge(standing),
    );
    const asker = request.is_mine ? "You" : phrase(request.caller);
    rewrite(byline, h("strong", {}, asker), " asked ", timeAgo(request.asked_at));
    notice.show(isUnread ? seen.question : null);
    asked.show(version, { warning, question, preview, arguments: request.arguments });
    sent.show(request.arguments_text, !isBrief && !preview?.columns && !preview?.diff && !preview?.blocks);
    rules.show(request.rules);
    rewrite(
      answers,
      request.answers.map((each) => answerLine(each, request)),
    );
    ending.show(standing, request.result);
    lock.hidden = !isUnread;
    offer.show(version, request.can_decide && request.offer);
    box.offer({
      offered: openChoices(request),
      labels: { approve: request.kind === "own" ? "Confirm" : "Approve" },
      isLocked: isUnread,
      // Only an answer carries a note.
      takesNote: request.can_decide,
      recordedNotes: request.answers.map(({ note }) => note),
    });
  }

  /** The version that can be answered as it is shown, or null. */
  const answerable = () =>
    request.can_decide && request.version === seen.version ? seen.version : null;

  return { node, update, box, answerable };
}

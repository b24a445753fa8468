// The confirmation card: an MCP App that a host shows for each call of a write that asks first.

import { button, byId, deliberate, fill, h } from "./dom.js";
import { isFinal, isOpen, requestView } from "./request.js";
import { prose } from "./text.js";

const CARD_TOOL = "mcptoolforge_card";
const CARD_META = "mcptoolforge/card";
// Each poll is a call through the host, so polls become less frequent as the card waits.
const FIRST_PAUSE_MILLISECONDS = 2000;
const LONGEST_PAUSE_MILLISECONDS = 30_000;
// A write with an unknown outcome may never be settled, so polling for it ends at this time.
const FOLLOW_DOUBT_UNTIL = Date.now() + 30 * 60_000;

const view = requestView({ decide: (_, ...answer) => act(...answer), isBrief: true });
const trouble = h("p.problem", { role: "alert" });
const output = h("pre", { tabindex: 0, role: "group", "aria-label": "Result" });
const runNow = deliberate(button("Run it now", run, { class: "primary" }));
const runRow = h("div.controls", {}, h("div.choices", {}, runNow));

// The secret that lets this card answer. The model must never get it.
let ticket;
let current;
// False until the server has said how the request stands now, since the card may be in an old chat.
let isFresh = false;
let isActing = false;
let actions = 0;
let pause = FIRST_PAUSE_MILLISECONDS;
let nextLook;

const textOf = ({ content = [] }) =>
  content.map((block) => block.text ?? `[${block.type}]`).join("\n");

function drawCard() {
  const canDecide = isFresh && current.status === "waiting";
  const result = output.firstChild ? null : current.result;
  view.update({ ...current, result, can_decide: canDecide, can_withdraw: false });
  const canRun = isFresh && current.status === "approved" && !isActing;
  fill(byId("card"), view.node, canRun && runRow, output.firstChild && output, trouble);
}

function showOutput(result) {
  fill(output, prose(textOf(result))).className = result.isError ? "problem" : "";
}

async function callCard(action, note, grant) {
  const sent = { ticket, action, version: current.version, grant, ...(note && { note }) };
  const reply = await host.callTool(CARD_TOOL, sent);
  if (!reply._meta?.[CARD_META]) throw new Error(textOf(reply));
  return reply;
}

function take(result) {
  const card = result._meta[CARD_META];
  ticket = card.ticket ?? ticket;
  current = card.request;
}

async function look() {
  clearTimeout(nextLook);
  if (document.hidden && isFresh) return lookLater();
  const actionsBefore = actions;
  try {
    const reply = await callCard("look");
    // If an answer was sent meanwhile, its reply is newer than this one.
    if (actions !== actionsBefore) return;
    const before = current.standing.label;
    take(reply);
    // What the card's own call gave may no longer be true, as when a person has settled it.
    if (current.standing.label !== before) fill(output);
    isFresh = true;
    fill(trouble);
  } catch (error) {
    fill(trouble, prose(error.message));
  }
  drawCard();
  lookLater();
}

function lookLater() {
  clearTimeout(nextLook);
  if (isFinal(current) || (!isOpen(current) && Date.now() > FOLLOW_DOUBT_UNTIL)) return;
  // A card from an old chat, whose server no longer knows it, must not call for ever.
  if (trouble.firstChild && current.expires_at < Date.now() / 1000) return;
  nextLook = setTimeout(look, pause);
  pause = Math.min(pause * 1.25, LONGEST_PAUSE_MILLISECONDS);
}

async function act(action, note, grant) {
  const { version } = current;
  // The card's own call lasts as long as the write, so polling goes on meanwhile.
  pause = FIRST_PAUSE_MILLISECONDS;
  lookLater();
  isActing = true;
  actions += 1;
  fill(trouble);
  drawCard();
  try {
    const reply = await callCard(action, note, grant);
    take(reply);
    if (current.status === "waiting") {
      if (current.version === version) throw new Error(textOf(reply));
      return;
    }
    // If the write could not run, the request's standing already gives the reason.
    if (action === "approve" && !(current.status === "approved" && current.reason))
      showOutput(reply);
    tellModel(action, reply);
  } finally {
    isActing = false;
    actions += 1;
    pause = FIRST_PAUSE_MILLISECONDS;
    drawCard();
    lookLater();
  }
}

function run() {
  act("approve").catch((error) => fill(trouble, prose(error.message)));
}

/**
 * The message appears as the person's words, so the tool's reply is sent separately if the host
 * allows that.
 */
async function tellModel(action, reply) {
  const { hostCapabilities } = await host.ready;
  const verb = action === "approve" ? "confirmed" : "declined";
  const deed = `I ${verb} the call of ${current.tool} in its card.`;
  const report = `The server's reply to the call of ${current.tool}: ${JSON.stringify(textOf(reply))}`;
  try {
    if (hostCapabilities?.updateModelContext) {
      await host.request("ui/update-model-context", { content: [{ type: "text", text: report }] });
      if (hostCapabilities.message) await host.sendMessage(deed);
    } else {
      const { isError } = await host.sendMessage(`${deed}\n${report}`);
      if (isError) throw new Error("The host refused the message.");
    }
  } catch {
    fill(trouble, "The assistant may not know of this. Tell it in the chat.");
  }
}

function onResult(result) {
  if (!result._meta?.[CARD_META]) {
    showOutput(result);
    fill(byId("card"), output.textContent !== "" && output);
    return;
  }
  take(result);
  drawCard();
  look();
}

const host = mcptoolforge.connect({ onResult, onTeardown: () => clearTimeout(nextLook) });

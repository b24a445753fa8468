// A note and the buttons that send it.

import { button, deliberate, fill, h } from "./dom.js";
import { prose } from "./text.js";

const LONGEST_NOTE = 1000;
// Buttons ignore clicks for this long after a change, since a click may be meant for what was there
// before.
const DEAF_MILLISECONDS = 600;

/**
 * `choices` gives each choice its button's label and class. `send(choice, note)` may throw.
 * `steadily(change)` makes a change to the page. `about` is the id of what is being answered.
 * `keepDraft(text)` is told of each change to the note.
 */
export function answerBox({ choices, send, steadily, about, keepDraft = () => {} }) {
  const note = h("textarea", {
    rows: 1,
    maxlength: LONGEST_NOTE,
    placeholder: "Note (optional)",
    "aria-label": "Note",
    dir: "auto",
    oninput: () => keepDraft(note.value),
  });
  const buttons = new Map();
  for (const [choice, { label = "", tone }] of Object.entries(choices)) {
    const attributes = { class: tone, "aria-describedby": about };
    buttons.set(choice, deliberate(button(label, () => choose(choice), attributes)));
  }
  const row = h("div.choices");
  const problem = h("p.problem", { role: "alert" });
  const controls = h("div.controls");
  const node = h("div.answer", {}, problem, controls);
  let offer = { offered: [] };
  let isSending = false;
  let deafness = null;
  // An answer that got no reply. The server may have recorded it all the same.
  let lost = null;

  function setNote(text) {
    note.value = text;
    keepDraft(text);
  }

  async function choose(choice, noteIfNone = "") {
    const sent = { offered: String(offer.offered), note: note.value.trim() || noteIfNone };
    isSending = true;
    refresh();
    let failure = null;
    try {
      await send(choice, sent.note);
      setNote("");
    } catch (error) {
      failure = error;
    }
    isSending = false;
    const wasRefused = failure?.status < 500;
    lost = failure && !wasRefused ? sent : null;
    steadily(() => {
      fill(problem, failure && prose(failure.message));
      refresh();
    });
  }

  /**
   * Once the choices have changed, the page shows what became of the lost answer, so its error is
   * cleared.
   */
  function forgetLostAnswer() {
    if (!lost || lost.offered === String(offer.offered)) return;
    if (offer.recordedNotes?.includes(lost.note)) setNote("");
    fill(problem);
    lost = null;
  }

  function refresh() {
    forgetLostAnswer();
    const { offered, labels = {}, isLocked, takesNote = true } = offer;
    for (const [choice, each] of buttons) {
      if (labels[choice] && labels[choice] !== each.textContent) fill(each, labels[choice]);
      each.ariaDisabled = Boolean(isSending || isLocked || deafness);
    }
    node.ariaBusy = isSending;
    const hadFocus = node.contains(document.activeElement);
    // A note stays while it is being typed, even if somebody else has answered first.
    const isInUse = !isSending && (note.value !== "" || note === document.activeElement);
    const hasNote = (takesNote && offered.length > 0) || isInUse;
    fill(
      row,
      offered.map((choice) => buttons.get(choice)),
    );
    fill(controls, hasNote && note, offered.length > 0 && row);
    if (hadFocus && !node.contains(document.activeElement)) {
      node.closest(".slip, section").focus({ preventScroll: true });
    }
  }

  function deafen() {
    clearTimeout(deafness);
    deafness = setTimeout(() => {
      deafness = null;
      refresh();
    }, DEAF_MILLISECONDS);
    refresh();
  }

  return {
    node,
    deafen,
    choose,
    setNote,
    hasChoices: () => offer.offered.length > 0,
    /**
     * `offered` lists the choices that are open now, and `labels` may rename them. While `isLocked`,
     * none can be pressed. `recordedNotes` are the notes that the server has.
     */
    offer(wanted) {
      const isAnother = String(wanted.offered) !== String(offer.offered);
      const isUnlocked = offer.isLocked && !wanted.isLocked;
      offer = wanted;
      if (isUnlocked) fill(problem);
      if (isAnother || isUnlocked) deafen();
      else refresh();
    },
  };
}

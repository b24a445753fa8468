// A note and the buttons that send it.

import { button, deliberate, fill, h } from "./dom.js";
import { prose } from "./text.js";

const LONGEST_NOTE = 1000;
// A click that was meant for what stood there before must not answer this.
const DEAF_MILLISECONDS = 600;

/**
 * `choices` gives each choice its button's label and class. `send(choice, note)` may throw.
 * `steadily(change)` makes a change to the page. `about` is the id of what is being answered.
 */
export function answerBox({ choices, send, steadily, about }) {
  const note = h("textarea", {
    rows: 1,
    maxlength: LONGEST_NOTE,
    placeholder: "Note (optional)",
    "aria-label": "Note",
  });
  const buttons = new Map();
  for (const [choice, { label, tone }] of Object.entries(choices)) {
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

  async function choose(choice) {
    isSending = true;
    refresh();
    let failure = null;
    try {
      await send(choice, note.value.trim());
      note.value = "";
    } catch (error) {
      failure = prose(error.message);
    }
    isSending = false;
    steadily(() => {
      fill(problem, failure);
      refresh();
    });
  }

  function refresh() {
    const { offered, isLocked, takesNote = true } = offer;
    for (const each of buttons.values()) {
      each.ariaDisabled = Boolean(isSending || isLocked || deafness);
    }
    node.ariaBusy = isSending;
    const hadFocus = node.contains(document.activeElement);
    // A note stays while it is being typed, even if somebody else has answered first.
    const isInUse = !isSending && (note.value !== "" || note === document.activeElement);
    const hasNote = (takesNote && offered.length > 0) || isInUse;
    fill(row, offered.map((choice) => buttons.get(choice)));
    fill(controls, hasNote && note, offered.length > 0 && row);
    if (hadFocus && !node.contains(document.activeElement)) {
      node.closest(".slip").focus({ preventScroll: true });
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
    /** `offered` lists the choices that are open now. While `isLocked`, none can be pressed. */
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

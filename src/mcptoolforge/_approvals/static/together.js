// Answering several requests together. Each answer is sent alone, with the version that was seen.

import { answerBox } from "./answer.js";
import { button, fill, h } from "./dom.js";

// Only one list is on the page at a time, and the newest one is told of scrolling.
let onScroll;
document.addEventListener("scroll", () => onScroll?.(), { capture: true, passive: true });

function labelOfYes(entries) {
  const own = entries.filter(({ item }) => item.kind === "own").length;
  const others = entries.length - own;
  if (own && others) return `Confirm ${own} and approve ${others}`;
  return own ? `Confirm ${own}` : `Approve ${others}`;
}

/** `allEntries()` gives the `{ item, view }` of a list whose views have passed through `wrap`. */
export function answeringTogether(allEntries) {
  const selectSeen = button("", () => select((view) => view.isSeen() || view.isSelected()));
  const selectNone = button("Select none", () => select(() => false), { class: "quiet" });
  const selecting = h("div");
  const box = answerBox({
    choices: { decline: { tone: "danger" }, approve: { tone: "primary" } },
    send,
    steadily: (change) => change(),
  });
  const node = h(
    "div.together",
    { role: "group", "aria-label": "Several requests" },
    selecting,
    box.node,
  );

  const answerable = () => allEntries().filter(({ view }) => view.answerable() !== null);
  const selected = () => answerable().filter(({ view }) => view.isSelected());

  function select(isWanted) {
    for (const { view } of answerable()) view.select(isWanted(view));
    draw();
  }

  async function send(decision, note) {
    const chosen = selected();
    for (const { view } of chosen) {
      // A request that has changed while the others were sent is no longer selected.
      if (view.isSelected()) await view.box.choose(decision, note);
    }
    draw();
    const left = chosen.filter(({ item }) => item.can_decide).length;
    if (left) throw new Error(`Not answered: ${left} of ${chosen.length}. Each of them says why.`);
  }

  /** An element that is behind the bar of buttons does not count as seen. */
  function isInSight(element) {
    const { top, bottom, height } = element.getBoundingClientRect();
    const lowest = node.offsetHeight
      ? Math.min(node.getBoundingClientRect().top, innerHeight)
      : innerHeight;
    return height > 0 && bottom > 0 && top < lowest && !document.hidden;
  }

  function draw() {
    const [open, chosen] = [answerable(), selected()];
    for (const { view } of open) view.noteWhatIsInSight();
    const seen = open.filter(({ view }) => view.isSeen() && !view.isSelected()).length;
    const isOffered = open.length > 1 || chosen.length > 0;
    for (const { view } of allEntries()) view.offerSelection(isOffered);
    const words = `Select ${seen} seen`;
    if (selectSeen.textContent !== words) fill(selectSeen, words);
    fill(selecting, seen > 0 && selectSeen, chosen.length > 0 && selectNone);
    box.offer({
      offered: chosen.length ? ["decline", "approve"] : [],
      labels: { decline: `Decline ${chosen.length}`, approve: labelOfYes(chosen) },
    });
    node.hidden = !isOffered || seen + chosen.length === 0;
  }

  function wrap(view) {
    const input = h("input", { type: "checkbox", onchange: draw });
    const label = h("label.pick", { hidden: true }, input, "Select");
    view.box.node.before(label);
    // A request has been seen once both its ends have been on the screen, in this version.
    const ends = [view.node.querySelector(".title"), view.box.node];
    const seenEnds = new Set();
    let version = null;

    function update(request) {
      view.update(request);
      if (view.answerable() === version) return;
      version = view.answerable();
      input.checked = false;
      seenEnds.clear();
    }

    return {
      ...view,
      update,
      noteWhatIsInSight: () => ends.filter(isInSight).forEach((end) => seenEnds.add(end)),
      isSeen: () => seenEnds.size === ends.length && !view.node.querySelector(".folded"),
      isSelected: () => input.checked,
      select: (isWanted) => (input.checked = isWanted),
      offerSelection: (isOffered) =>
        (label.hidden = version === null || (label.hidden && !isOffered)),
    };
  }

  onScroll = draw;
  return { node, wrap, draw };
}

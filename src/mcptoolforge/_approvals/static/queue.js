// A list that keeps still while it changes, so that a click lands on what the person aimed at.
//
// No entry leaves or shrinks by itself. When an entry comes or grows, the page scrolls to keep
// the one in use where it was, and buttons that have moved ignore clicks for a moment.

import { h } from "./dom.js";

const MOST_ENTRIES = 200;

const edgesOf = (node) => node.getBoundingClientRect();

function isOnScreen({ node }) {
  const { top, bottom } = edgesOf(node);
  return bottom > 0 && top < innerHeight;
}

function scrollerOf(node) {
  for (let each = node; each !== document.body; each = each.parentElement) {
    if (getComputedStyle(each).overflowY === "auto") return each;
  }
  return document.scrollingElement;
}

/**
 * `makeView({ id, steadily })` gives `{ node, update(item), box }`. An item has an `id`.
 * A new item is placed before the first one that has a higher `rankOf(item)`.
 */
export function steadyList(makeView, rankOf = () => 0) {
  const node = h("ul.queue");
  const entries = new Map();
  let width;

  const release = (entry) => (entry.view.node.style.minHeight = "");

  function entryInUse() {
    const shown = [...entries.values()].filter(isOnScreen);
    const matching = (state) => shown.find((each) => each.node.matches(state));
    const used = matching(":hover") ?? matching(":focus-within");
    // A touch screen has no hover, so the first visible entry is held still too.
    if (!used && scrollerOf(node).scrollTop > 0) return shown[0];
    return used;
  }

  function scrollBy(distance) {
    const scroller = scrollerOf(node);
    const wanted = scroller.scrollTop + distance;
    // A page that is shorter than the window cannot scroll until it is made longer.
    if (wanted > scroller.scrollHeight - scroller.clientHeight) {
      node.style.paddingBottom = "100dvh";
    }
    scroller.scrollTop = wanted;
  }

  /**
   * Scroll so that an entry's buttons stay in place. If it has none left, keep its top in place and
   * show its outcome.
   */
  function holdStill({ entry, top, bottom }) {
    const now = edgesOf(entry.node);
    const distance = entry.view.box.hasChoices() ? now.bottom - bottom : now.top - top;
    if (Math.abs(distance) >= 1) scrollBy(distance);
    const hasGrownInView = now.height > bottom - top + 1 && bottom < innerHeight + 50;
    if (hasGrownInView && !entry.view.box.hasChoices() && entry.node.matches(":focus-within")) {
      entry.node.querySelector(".ending")?.scrollIntoView({ block: "nearest" });
    }
  }

  function steadily(change) {
    if (!node.isConnected) return change();
    const anchor = entryInUse();
    const before = [...entries.values()].map((entry) => ({
      entry,
      top: edgesOf(entry.node).top,
      bottom: edgesOf(entry.node).bottom,
      height: edgesOf(entry.view.node).height,
    }));
    change();
    const shrunk = before.filter(({ entry, height }) => edgesOf(entry.view.node).height < height);
    for (const { entry, height } of shrunk) entry.view.node.style.minHeight = `${height}px`;

    const moved = ({ entry, bottom }) => edgesOf(entry.node).bottom - bottom;
    const held = before.find(({ entry }) => entry === anchor);
    if (held) holdStill(held);
    for (const { entry } of before.filter((each) => Math.abs(moved(each)) >= 2)) {
      entry.view.box.deafen();
    }
  }

  function add(item) {
    const view = makeView({ id: item.id, steadily });
    const entry = { view, node: h("li", {}, view.node) };
    // The person may fold a part away, and then the entry may shrink.
    entry.node.addEventListener("click", ({ target }) => target.closest("summary") && release(entry));
    const ranks = new Map([...entries.values()].map((each) => [each.node, rankOf(each.item)]));
    const next = [...node.children].find((each) => ranks.get(each) > rankOf(item));
    entries.set(item.id, entry);
    node.insertBefore(entry.node, next ?? null);
  }

  new ResizeObserver(() => {
    if (width !== node.clientWidth) entries.forEach(release);
    width = node.clientWidth;
  }).observe(node);

  const items = (among = () => true) => [...entries.values()].filter(among).map(({ item }) => item);

  return {
    node,
    items,
    itemsOnScreen: () => items(isOnScreen),
    isFull: () => entries.size >= MOST_ENTRIES,
    /** The entries as `{ item, view }`, from the top down. */
    entries() {
      const byNode = new Map([...entries.values()].map((each) => [each.node, each]));
      return [...node.children].map((each) => byNode.get(each));
    },
    /** Add or update these items. */
    show(wanted) {
      steadily(() => {
        for (const item of wanted) {
          if (!entries.has(item.id) && entries.size < MOST_ENTRIES) add(item);
          const entry = entries.get(item.id);
          if (entry) entry.item = item;
        }
        // Every entry is updated, since each shows a relative time.
        for (const { view, item } of entries.values()) view.update(item);
      });
    },
    /**
     * Remove entries. Call this only when the person has asked for it, since the other entries
     * move.
     */
    remove(isUnwanted) {
      for (const [id, entry] of entries) {
        entry.view.box.deafen();
        if (!isUnwanted(entry.item)) continue;
        entry.node.remove();
        entries.delete(id);
      }
      node.style.paddingBottom = "";
    },
  };
}

// Keeps what was typed when another item is opened, the server restarts or the page reloads.

const drafts = new Map();

export const draft = (key) => drafts.get(key) ?? sessionStorage.getItem(key);

export function keepDraft(key, text) {
  drafts.set(key, text);
  try {
    sessionStorage.setItem(key, text);
  } catch {
    // The draft is too large to store. An older draft must not come back in its place.
    sessionStorage.removeItem(key);
  }
}

// What was typed outlives a look at something else, a restart of the server and a refresh.

const drafts = new Map();

export const draft = (key) => drafts.get(key) ?? sessionStorage.getItem(key);

export function keepDraft(key, text) {
  drafts.set(key, text);
  try {
    sessionStorage.setItem(key, text);
  } catch {
    // It is too large. An older draft must not come back in its place.
    sessionStorage.removeItem(key);
  }
}

// The inbox's API, and the secret that this tab sends to it.

// Several servers may be mounted on one host.
const STORED_AS = `mcptoolforge ${location.pathname}`;
const PATIENCE_MILLISECONDS = 20_000;

export const keepSecret = (secret) => sessionStorage.setItem(STORED_AS, secret);
export const forgetSecret = () => sessionStorage.removeItem(STORED_AS);
export const hasSecret = () => sessionStorage.getItem(STORED_AS) !== null;

const DRAFT = `${STORED_AS} note `;

/** A note that has been typed and not sent. It lasts as long as the tab, through Back and reload. */
export const draftOf = (id) => sessionStorage.getItem(DRAFT + id) ?? "";

export function keepDraft(id, text) {
  if (text) sessionStorage.setItem(DRAFT + id, text);
  else sessionStorage.removeItem(DRAFT + id);
}

export function forgetDrafts() {
  const names = Object.keys(sessionStorage).filter((name) => name.startsWith(DRAFT));
  for (const name of names) sessionStorage.removeItem(name);
}

/** Give this tab's key to any other tab of the same page that asks for it. */
export function lendKey() {
  const channel = new BroadcastChannel(STORED_AS);
  channel.onmessage = ({ data }) => {
    if (data.wantsKey && hasSecret())
      channel.postMessage({ key: sessionStorage.getItem(STORED_AS) });
  };
}

/** Ask the other tabs for their key. `onKey` is called if one answers. */
export function borrowKey(onKey) {
  const channel = new BroadcastChannel(STORED_AS);
  channel.onmessage = ({ data }) => {
    if (!data.key) return;
    channel.close();
    keepSecret(data.key);
    onKey();
  };
  channel.postMessage({ wantsKey: true });
}

/** Take a key out of the address, where it would be copied or kept in the history. */
export function takeKey() {
  const key = new URLSearchParams(location.hash.slice(1)).get("key");
  if (key === null) return false;
  keepSecret(key);
  history.replaceState(null, "", location.pathname + location.search);
  return true;
}

/** A refusal is thrown with the server's words, its `status`, and the rest of its body. */
export async function exchange(path, body, options = {}) {
  const headers = { "Content-Type": "application/json" };
  if (hasSecret()) headers.Authorization = `Bearer ${sessionStorage.getItem(STORED_AS)}`;
  let response;
  try {
    response = await fetch(`approvals/api/${path}`, {
      method: body ? "POST" : "GET",
      headers,
      body: body && JSON.stringify(body),
      signal: AbortSignal.timeout(PATIENCE_MILLISECONDS),
      ...options,
    });
  } catch (error) {
    const isUnreachable = error.name !== "TimeoutError";
    throw Object.assign(new Error("The server does not answer."), { isUnreachable });
  }
  // A proxy's error page is not JSON.
  const answer = await response.json().catch(() => ({}));
  if (response.ok) return answer;
  const { status } = response;
  const message = answer.error ?? `The server answered with status ${status}.`;
  throw Object.assign(new Error(message), answer, { status });
}

let posts = 0;

export async function post(path, body) {
  try {
    return await exchange(path, body);
  } finally {
    posts += 1;
  }
}

/** A reply that overlaps with a POST may be out of date, so it is fetched again. */
export async function get(path) {
  for (;;) {
    const postsBefore = posts;
    const answer = await exchange(path);
    if (posts === postsBefore) return answer;
  }
}

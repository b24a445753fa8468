import { parse, stringify } from "./json.js";

export const token = new URLSearchParams(location.search).get("token");

/** Send a GET, or a POST if there is a body. A refusal is thrown with the console's own words. */
export async function api(path, body) {
  const response = await fetch(`/api/${path}`, {
    method: body ? "POST" : "GET",
    headers: { Authorization: `Bearer ${token}` },
    body: body && stringify(body),
  });
  const text = await response.text();
  if (!response.ok) throw new Error(parse(text).error);
  return parse(text);
}

/** Pass on each batch of the feed, from its start, for as long as the page is open. */
export async function follow(onEntries, onLost) {
  for (let after = 0; ; ) {
    let entries;
    try {
      entries = await api(`feed?after=${after}`);
    } catch {
      onLost();
      await new Promise((resolve) => setTimeout(resolve, 2000));
      continue;
    }
    after = entries.at(-1)?.number ?? after;
    onEntries(entries);
  }
}

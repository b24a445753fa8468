// The inbox's frame: signing in, choosing a page, and keeping it up to date.

import { grantsPage, unknownPage } from "./chores.js";
import { badge, button, byId, count, fill, h } from "./dom.js";
import { blank, historyPage, listRequests, onePage, waitingPage } from "./lists.js";
import { rewrite } from "./request.js";
import { forgetSecret, get, hasSecret, keepSecret, post, takeKey } from "./session.js";
import { phrase, prose } from "./text.js";

const POLL_MILLISECONDS = 2000;
// A tab in the background shows only the count in its title.
const HIDDEN_POLL_MILLISECONDS = 30_000;
const PAGES = {
  waiting: (query) => waitingPage(query),
  history: historyPage,
  unknown: unknownPage,
  grants: grantsPage,
};

// Who is signed in, or null.
let me = null;
let page = null;
// Whose page it is. It outlasts a sign-in by the same person, with the notes typed in it.
let pageOwner = null;
let nextPoll;
let newestPoll = 0;

function openPage() {
  const [name, query] = location.hash.slice(1).split("?");
  const linked = new URLSearchParams(location.search).get("request");
  const id = me.only ?? (name ? null : linked);
  const current = Object.hasOwn(PAGES, name) ? name : "waiting";
  if (id) page = onePage(id, Boolean(me.only));
  else page = PAGES[current](Object.fromEntries(new URLSearchParams(query)), poll);
  for (const link of byId("pages").children) {
    link.ariaCurrent = !id && link.hash === `#${current}` ? "page" : null;
  }
  fill(byId("page"), page.node);
  scrollTo(0, 0);
}

async function enter() {
  me = await get("me");
  fill(byId("server"), phrase(me.server));
  document.title = `Approvals · ${me.server}`;
  const canLeave = me.sign_in !== "key";
  fill(
    byId("person"),
    canLeave && [h("span", {}, phrase(me.name)), button("Sign out", signOut, { class: "quiet" })],
  );
  byId("pages").hidden = Boolean(me.only);
  byId("page").hidden = false;
  fill(byId("sign-in"));
  if (pageOwner !== me.name) openPage();
  pageOwner = me.name;
}

function showSignIn(...content) {
  me = null;
  newestPoll += 1;
  clearTimeout(nextPoll);
  byId("pages").hidden = byId("page").hidden = true;
  document.title = "Approvals";
  fill(byId("person"));
  fill(byId("trouble"));
  fill(byId("sign-in"), content).querySelector("input, button")?.focus();
}

/** For an inbox that takes tokens, and also has a login. It comes back to the same request. */
function loginLink() {
  const query = new URLSearchParams(location.search);
  query.set("sign_in", "login");
  return h("a", { href: `approvals?${query}` }, "Sign in with your account");
}

function tokenForm(refusal, canLogIn) {
  const input = h("input", { id: "token", type: "password", required: true, autocomplete: "off" });
  const problem = h("p.problem", { role: "alert" }, refusal && prose(refusal));
  function onsubmit(event) {
    event.preventDefault();
    const token = input.value.trim().replace(/^Bearer\s+/i, "");
    // No header can carry other characters.
    if (!/^[!-~]+$/.test(token)) {
      fill(problem, "That is not a token. Copy it again, with nothing around it.");
      return;
    }
    keepSecret(token);
    poll();
  }
  return h(
    "form.sign-in",
    { onsubmit },
    h("h2", {}, "Sign in"),
    h("p.about", {}, "Paste your token for this inbox. It is kept until you close the tab."),
    h("label", { for: "token" }, "Token"),
    input,
    problem,
    h("button.primary", { type: "submit" }, "Sign in"),
    canLogIn && loginLink(),
  );
}

function askToSignIn({ sign_in: way, can_log_in: canLogIn, message: refusal }) {
  if (way === "token") {
    showSignIn(tokenForm(hasSecret() && refusal, canLogIn));
    forgetSecret();
  } else if (way === "login") {
    forgetSecret();
    const again = button("Sign in", () => location.reload(), { class: "primary" });
    showSignIn(h("div.sign-in", {}, h("h2", {}, "You are signed out"), again));
  } else {
    showSignIn(blank("This page cannot be opened", prose(refusal)));
  }
}

async function signOut() {
  try {
    if (me.sign_in === "login") await post("sign-out", {});
  } catch (error) {
    rewrite(byId("trouble"), "You are still signed in. ", prose(error.message));
    return;
  }
  forgetSecret();
  pageOwner = null;
  fill(byId("page"));
  showSignIn();
  // The server's refusal says how one may sign in again.
  poll();
}

function showCount({ requests, next }) {
  const number = `${requests.length}${next ? "+" : ""}`;
  rewrite(byId("tally"), requests.length > 0 && badge(number, "write"));
  rewrite(byId("news"), `Waiting: ${count(requests.length, "request")}${next ? " and more" : ""}`);
  document.title = `${requests.length ? `(${number}) ` : ""}Approvals · ${me.server}`;
}

async function poll() {
  clearTimeout(nextPoll);
  const thisPoll = ++newestPoll;
  const isOvertaken = () => thisPoll !== newestPoll;
  try {
    if (!me) await enter();
    const waiting = me.only ? null : await listRequests();
    if (isOvertaken()) return;
    if (waiting) showCount(waiting);
    await page.refresh(waiting);
    fill(byId("trouble"));
  } catch (error) {
    if (isOvertaken() || page?.isDone?.()) return;
    if (error.status === 401) return askToSignIn(error);
    rewrite(byId("trouble"), prose(error.message), " Trying again.");
  }
  if (isOvertaken()) return;
  nextPoll = setTimeout(poll, document.hidden ? HIDDEN_POLL_MILLISECONDS : POLL_MILLISECONDS);
}

/** J and K move between entries. No key answers one, except on its own button. */
function onShortcut(event) {
  const step = { j: 1, k: -1 }[event.key];
  const isTyping = event.target.matches("input, textarea, select");
  if (!step || isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  const entries = [...document.querySelectorAll(".queue > li")];
  const at = entries.findIndex((entry) => entry.contains(document.activeElement));
  const next = entries[at < 0 ? 0 : at + step];
  next?.querySelector(".row > summary, .slip").focus({ preventScroll: true });
  next?.scrollIntoView({ block: "nearest" });
}

addEventListener("keydown", onShortcut);
addEventListener("hashchange", () => {
  if (takeKey()) me = pageOwner = null;
  else if (me) openPage();
  else return;
  poll();
});
document.addEventListener("visibilitychange", () => {
  if (!document.hidden && !byId("sign-in").firstChild) poll();
});
takeKey();
poll();

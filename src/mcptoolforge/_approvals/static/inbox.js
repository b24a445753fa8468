// The inbox's frame: signing in, choosing a page, and keeping it up to date.

import { grantsPage, unknownPage } from "./chores.js";
import { badge, button, byId, count, fill, h } from "./dom.js";
import { historyPage } from "./history.js";
import { blank, outOfReach } from "./lists.js";
import { localPage } from "./local.js";
import { isOpen, rewrite } from "./request.js";
import {
  borrowKey,
  forgetDrafts,
  forgetSecret,
  get,
  hasSecret,
  keepSecret,
  lendKey,
  post,
  takeKey,
} from "./session.js";
import { stopNotices, stopsPage } from "./stops.js";
import { phrase, prose } from "./text.js";
import { onePage, waitingPage } from "./waiting.js";

const POLL_MILLISECONDS = 2000;
// A tab in the background shows only the count in its title.
const HIDDEN_POLL_MILLISECONDS = 30_000;
const PAGES = {
  waiting: waitingPage,
  history: historyPage,
  unknown: unknownPage,
  grants: grantsPage,
  stop: stopsPage,
};
const NO_KEY =
  "Only a tab that the server has opened holds the key to it. Ask for the write again in the " +
  "chat, and a new page opens. Or run “mcptoolforge inbox” in a terminal.";
const GONE_UNANSWERED =
  "It cannot be answered here. Ask for the write again in the chat, and a new page opens.";
const GONE_AFTER_YES =
  "This page cannot tell whether the write was made. Look in the chat, or run " +
  "“mcptoolforge audit” in a terminal.";

// Who is signed in, or null.
let me = null;
let page = null;
// The name of the person whose page is shown. If they sign in again, the page and its notes stay.
let pageOwner = null;
let nextPoll;
let newestPoll = 0;

function openPage() {
  const [name, query] = location.hash.slice(1).split("?");
  const linked = new URLSearchParams(location.search).get("request");
  const id = name ? null : linked;
  const current = Object.hasOwn(PAGES, name) ? name : "waiting";
  if (me.is_local_page) page = localPage();
  else if (id) page = onePage(id);
  else page = PAGES[current](Object.fromEntries(new URLSearchParams(query)), { refreshNow: poll });
  for (const link of byId("pages").children) {
    link.ariaCurrent = !id && link.hash === `#${current}` ? "page" : null;
  }
  fill(byId("page"), page.node);
  scrollTo(0, 0);
}

async function enter() {
  me = await get("me");
  fill(byId("server"), phrase(me.server));
  fill(byId("name"), me.is_local_page ? "To confirm" : "Approvals");
  const canLeave = me.sign_in !== "key";
  if (!canLeave) lendKey();
  fill(
    byId("person"),
    canLeave && [
      h("span", {}, phrase(me.name)),
      button("Sign out", () => signOut(me.sign_in), { class: "quiet" }),
    ],
  );
  byId("pages").hidden = me.is_local_page;
  byId("to-stop").hidden = !me.can_settle;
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
  rewrite(byId("stops"));
  fill(byId("sign-in"), content).querySelector("input, button")?.focus();
}

/** The link for an inbox that has both tokens and a login. It leads back to the same request. */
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
    // An HTTP header can carry only visible ASCII characters.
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
    showSignIn(blank("This page cannot be opened", NO_KEY));
    if (!hasSecret()) borrowKey(poll);
  }
}

/** For a person who has signed in but may not use the inbox, and who may have another account. */
function offerToSignOut({ sign_in: way, message }) {
  const leave = button("Sign out", () => signOut(way), { class: "primary" });
  const heading = h("h2", {}, "This account cannot use the inbox");
  showSignIn(h("div.sign-in", {}, heading, h("p", {}, prose(message)), leave));
}

async function signOut(way) {
  try {
    if (way === "login") await post("sign-out", {});
  } catch (error) {
    rewrite(byId("trouble"), "You are still signed in. ", prose(error.message));
    return;
  }
  forgetSecret();
  forgetDrafts();
  pageOwner = null;
  fill(byId("page"));
  showSignIn();
  // The server's refusal says how one may sign in again.
  poll();
}

function showCounts({ to_decide: toDecide, to_settle: toSettle, stops = [] }) {
  rewrite(byId("stops"), stopNotices(stops));
  rewrite(byId("to-decide"), toDecide > 0 && badge(toDecide.toLocaleString("en"), "warning"));
  rewrite(byId("to-settle"), toSettle > 0 && badge(toSettle.toLocaleString("en"), "error"));
  rewrite(byId("news"), `Waiting for you: ${count(toDecide, "request")}`);
  document.title = `${toDecide ? `(${toDecide}) ` : ""}${byId("name").textContent} · ${me.server}`;
}

/** A server on this machine never comes back at the same address, so no button may stay. */
function showThatServerHasGone() {
  const gone = (request) => {
    const detail =
      request.status === "waiting" && !request.may_be_answered ? GONE_UNANSWERED : GONE_AFTER_YES;
    return outOfReach(request, "The server has gone", detail, "under way");
  };
  const open = page.list?.items().filter(isOpen) ?? [];
  page.list?.show(open.map(gone));
  page.draw?.();
  rewrite(byId("trouble"), !me.is_local_page && "The command that served this page has ended.");
  showCounts({ to_decide: 0, to_settle: 0 });
}

function pause() {
  return page?.pause?.() ?? (document.hidden ? HIDDEN_POLL_MILLISECONDS : POLL_MILLISECONDS);
}

async function poll() {
  clearTimeout(nextPoll);
  const thisPoll = ++newestPoll;
  const isOvertaken = () => thisPoll !== newestPoll;
  try {
    if (!me) await enter();
    const [counts] = await Promise.all([get("counts"), page.refresh()]);
    if (isOvertaken()) return;
    showCounts(counts);
    fill(byId("trouble"));
  } catch (error) {
    if (isOvertaken()) return;
    if (error.status === 401) return askToSignIn(error);
    if (error.status === 403 && error.sign_in) return offerToSignOut(error);
    if (error.isUnreachable && me?.sign_in === "key") showThatServerHasGone();
    else rewrite(byId("trouble"), prose(error.message), " Trying again.");
  }
  nextPoll = setTimeout(poll, pause());
}

/** J and K move between entries. No shortcut answers a request: that needs its own button. */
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

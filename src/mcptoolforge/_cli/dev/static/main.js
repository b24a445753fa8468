// Joins the parts: the feed changes the state, and `render` updates the page to match.

import { api, follow } from "./api.js";
import { catalogLinks, items } from "./catalog.js";
import { badge, byId, empty, fill, h, isRunKey, moveFocus, verbatim } from "./dom.js";
import { firstControl } from "./form.js";
import { showApp } from "./frame.js";
import { same } from "./json.js";
import { PANELS, panelView } from "./panels.js";
import { showQuestion } from "./question.js";
import { apply, state, status } from "./state.js";
import { workbench } from "./workbench.js";

const STATUS = { starting: "Starting", ready: "Ready", failed: "Failed", lost: "Disconnected" };

const nav = document.querySelector("nav");
const search = byId("search");
const links = () => [...nav.querySelectorAll("a")];
let catalog = [];
// The kind of host that the person chose, kept until the console confirms it.
let chosenPose = null;
let shownFailure = null;
let view = {};

function render() {
  // The first item is named in the address. Otherwise a save could change which item Run calls.
  if (!location.hash && catalog.length) history.replaceState(null, "", `#${catalog[0].key}`);
  const key = location.hash.slice(1);
  const item = catalog.find((each) => each.key === key);
  // A panel's address may have a query, which says where in its list it is.
  const [panelName] = key.split("?");
  const panel = Object.hasOwn(PANELS, panelName) && PANELS[panelName];
  // A reload that leaves an item as it was leaves its form, and the focus, alone.
  const shows = [key, item?.listed, !item && !panel && state.server.status];
  if (!same(shows, view.shows)) {
    const isAnother = key !== view.key;
    view = { key, shows, ...(item ? workbench(item) : panel ? panelView(panel) : nothing(key)) };
    fill(byId("view"), view.node);
    fill(byId("output"), view.output);
    if (isAnother) document.querySelector("main").scrollTop = 0;
  }
  showApp(item);
  view.update?.();

  // The list is one stop for Tab, and the arrow keys move inside it.
  const current = links().find((link) => link.hash === `#${panel ? panelName : key}`);
  links().forEach((link, at) => {
    link.ariaCurrent = link === current ? "page" : null;
    link.tabIndex = (current ? link === current : at === 0) ? 0 : -1;
  });
  for (const [name, { tally }] of Object.entries(PANELS)) {
    fill(byId(`tally-${name}`), tally?.() ? badge(String(tally()), "write") : null);
  }
  showQuestion(state.isLost ? null : state.question);
}

function nothing(key) {
  if (state.server.status !== "ready") return {};
  const text = key ? "The server does not list this any more." : "The server lists nothing yet.";
  return { node: empty(text) };
}

function renderServer() {
  const { server } = state;
  if (server.name) {
    fill(byId("server-name"), server.name, " ", h("small", {}, server.version));
    document.title = `${server.name} · MCPToolForge console`;
  }
  const hint = status() === "ready" && server.reloads ? " · reloads on save" : "";
  fill(byId("status"), STATUS[status()] + hint).className = status();
  renderFailure();
  if (server.revisions) renderPose(server);
  const listed = items(server);
  if (!same(listed, catalog)) {
    catalog = listed;
    renderCatalog();
  }
}

function renderPose({ revisions, revision, asks, apps }) {
  const select = byId("revision");
  if (!select.length) fill(select, revisions.map(revisionOption));
  if (chosenPose && !same(chosenPose, { revision, asks, apps })) return;
  chosenPose = null;
  select.value = revision;
  byId("asks").checked = asks;
  byId("apps").checked = apps;
}

const revisionOption = ({ version, stateless }) =>
  h("option", { value: version }, `${version} (${stateless ? "stateless" : "handshake"})`);

function renderFailure() {
  const shows = [status(), state.server.error];
  if (same(shows, shownFailure)) return;
  shownFailure = shows;
  const box = fill(byId("failure"), failure(status()));
  if (!box.firstChild) return;
  box.scrollIntoView({ block: "nearest" });
  // A traceback's last line says the most.
  const traceback = box.querySelector("pre");
  traceback?.scrollTo(0, traceback.scrollHeight);
  traceback?.setAttribute("tabindex", 0);
}

function failure(status) {
  if (status === "lost") {
    const remedy = "Run mcptoolforge dev again, and open the new address that it prints.";
    return [h("h2", {}, "The console has stopped"), h("p", {}, remedy)];
  }
  if (status !== "failed") return null;
  const next = state.server.reloads ? "save a file, or press Restart" : "press Restart";
  return [
    h("h2", {}, "The server is not running"),
    verbatim(state.server.error),
    h("p", {}, `To try again, ${next}.`),
  ];
}

const renderCatalog = () => fill(byId("catalog"), catalogLinks(catalog, search.value));

function onEntries(entries) {
  entries.forEach(apply);
  if (state.isLost || entries.some((entry) => entry.kind === "server")) {
    state.isLost = false;
    renderServer();
  }
  render();
}

function onLost() {
  if (state.isLost) return;
  state.isLost = true;
  renderServer();
  render();
}

function onShortcut(event) {
  if (state.question) return;
  const isTyping = event.target.matches("textarea, input, select");
  if (event.key === "/" && !isTyping) {
    event.preventDefault();
    search.select();
    search.focus();
  } else if (isRunKey(event) && isAtOpenItem(event.target)) {
    event.preventDefault();
    byId("view").querySelector("form").requestSubmit();
  }
}

/**
 * Whether the focus is on the open item. The shortcut must not run it from the search box or
 * another link.
 */
function isAtOpenItem(focused) {
  const isItem = catalog.some((item) => item.key === view.key);
  const isOwnLink = focused.ariaCurrent === "page";
  return isItem && (isOwnLink || !focused.closest("nav, header"));
}

/** Go to a link's page, and on to the first thing to fill in there. */
function enter(link) {
  location.hash = link.hash;
  render();
  const form = byId("view").querySelector("form");
  // The focus must not go to Run, where one more Enter would start a call.
  const first = form && firstControl(form);
  if (first?.type === "submit") form.focus();
  else first?.focus();
}

nav.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    const link = event.target === search ? byId("catalog").querySelector("a") : event.target;
    if (link?.hash) enter(link);
  } else if (event.target !== search || event.key === "ArrowDown") {
    moveFocus(event, [search, ...links()], "ArrowUp", "ArrowDown");
  }
});
search.addEventListener("input", () => {
  renderCatalog();
  render();
});

function restart() {
  const [asks, apps] = [byId("asks").checked, byId("apps").checked];
  chosenPose = { revision: byId("revision").value, asks, apps };
  api("restart", chosenPose).catch(onLost);
}
for (const id of ["revision", "asks", "apps"]) byId(id).addEventListener("change", restart);
byId("restart").addEventListener("click", restart);
addEventListener("hashchange", render);
addEventListener("keydown", onShortcut);

fill(
  byId("panels"),
  Object.entries(PANELS).map(([name, { title }]) =>
    h("a", { href: `#${name}` }, h("span", {}, title), h("span", { id: `tally-${name}` })),
  ),
);
follow(onEntries, onLost);

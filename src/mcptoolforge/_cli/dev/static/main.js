// Joins the parts: the feed changes the state, and `render` brings the page up to it.

import { api, follow } from "./api.js";
import { catalogLinks, items } from "./catalog.js";
import { badge, byId, empty, fill, h, moveFocus, verbatim } from "./dom.js";
import { same } from "./json.js";
import { PANELS, panelView } from "./panels.js";
import { showQuestion } from "./question.js";
import { apply, state } from "./state.js";
import { workbench } from "./workbench.js";

const STATUS = { starting: "Starting", ready: "Ready", failed: "Failed", lost: "Disconnected" };

const nav = document.querySelector("nav");
const search = byId("search");
const links = () => [...nav.querySelectorAll("a")];
let catalog = [];
let isLost = false;
let view = {};

function render() {
  const key = location.hash.slice(1) || catalog[0]?.key;
  const item = catalog.find((each) => each.key === key);
  const panel = Object.hasOwn(PANELS, key) && PANELS[key];
  // A reload that leaves an item as it was leaves its form, and the focus, alone.
  const shows = [key, item?.listed, !item && !panel && state.server.status];
  if (!same(shows, view.shows)) {
    view = { shows, ...(item ? workbench(item) : panel ? panelView(panel) : nothing(key)) };
    fill(byId("view"), view.node);
  }
  view.update?.();

  // The list is one stop for Tab, and the arrow keys move inside it.
  const current = links().find((link) => link.hash === `#${key}`);
  links().forEach((link, at) => {
    link.ariaCurrent = link === current ? "page" : null;
    link.tabIndex = (current ? link === current : at === 0) ? 0 : -1;
  });
  for (const [name, { tally }] of Object.entries(PANELS)) {
    fill(byId(`tally-${name}`), tally?.() ? badge(String(tally()), "write") : null);
  }
  showQuestion(isLost ? null : state.question);
}

function nothing(key) {
  if (state.server.status !== "ready") return {};
  const text = key ? "The server does not list this any more." : "The server lists nothing yet.";
  return { node: empty(text) };
}

function renderServer() {
  const { server } = state;
  const status = isLost ? "lost" : server.status;
  if (server.name) {
    fill(byId("server-name"), server.name, " ", h("small", {}, server.version));
    document.title = `${server.name} · MCPToolForge console`;
  }
  const hint = status === "ready" && server.reloads ? " · reloads on save" : "";
  fill(byId("status"), STATUS[status] + hint).className = status;
  fill(byId("failure"), failure(status));
  if (server.revisions) {
    const select = byId("revision");
    if (!select.length) fill(select, server.revisions.map(revisionOption));
    select.value = server.revision;
    byId("asks").checked = server.asks;
  }
  const listed = items(server);
  if (!same(listed, catalog)) {
    catalog = listed;
    renderCatalog();
  }
}

const revisionOption = ({ version, stateless }) =>
  h("option", { value: version }, `${version} (${stateless ? "stateless" : "handshake"})`);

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
  if (isLost || entries.some((entry) => entry.kind === "server")) {
    isLost = false;
    renderServer();
  }
  render();
}

function onLost() {
  if (isLost) return;
  isLost = true;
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
  } else if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && !event.defaultPrevented) {
    event.preventDefault();
    if (!event.repeat) byId("view").querySelector("form")?.requestSubmit();
  }
}

/** Go to a link's page, and on to the first thing to fill in or press there. */
function enter(link) {
  location.hash = link.hash;
  render();
  byId("view").querySelector("form :is(textarea, select, input, button)")?.focus();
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

const restart = () =>
  api("restart", { revision: byId("revision").value, asks: byId("asks").checked }).catch(onLost);
byId("revision").addEventListener("change", restart);
byId("asks").addEventListener("change", restart);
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

"""One upstream's listing in our catalogs, as far as its pins allow."""

import asyncio
import contextlib
import os
from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, NamedTuple

from mcptoolforge import errors
from mcptoolforge._calls.call import Call
from mcptoolforge._catalog.access import Access
from mcptoolforge._catalog.registry import Entry, Registry
from mcptoolforge._client.stdio import Command
from mcptoolforge._extensions.relay import RulesCheck
from mcptoolforge._gateway import pins, upstream_lists
from mcptoolforge._gateway.connection import UpstreamConnection
from mcptoolforge._gateway.definitions import UpstreamDefinition
from mcptoolforge._gateway.host import StdioHost
from mcptoolforge._gateway.read_log import ReadLog
from mcptoolforge._gateway.tools import AWAITS_REVIEW, UpstreamSource, UpstreamTool
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._rules.profiles import Profile, Profiles
from mcptoolforge._run.callers import Caller
from mcptoolforge._run.run import Run, logger
from mcptoolforge._secrets.configured import remember_names
from mcptoolforge._signatures.repairs import Place
from mcptoolforge._store.pins import Pinned, Pins
from mcptoolforge._tools.options import Category
from mcptoolforge._tools.sources import UpstreamFacts

_LOOK_FOR_REVIEW = 1.0
_MOST_WARNINGS = 100


class Overrides(NamedTuple):
    """Patterns for the tools whose own hint is not believed."""

    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()

    def category(self, names: tuple[str, ...]) -> Category | None:
        if any(fnmatchcase(name, pattern) for name in names for pattern in self.writes):
            return "write"
        if any(fnmatchcase(name, pattern) for name in names for pattern in self.reads):
            return "read"
        return None


class UpstreamEntry(Entry):
    """A prompt, a resource or a template."""

    noun = "An upstream's entry"
    already_registered = errors.ConfigurationError
    is_relayed = True

    def __init__(self, upstream: "ServedUpstream", field: str, key: str, definition: JSON) -> None:
        self.upstream = upstream
        self.key = key
        self.scopes = ()
        self.within = (upstream.registry,)
        self.definition = definition
        self._field = field

    def listed(self) -> JSON:
        return {"name": self.key} | self.definition | {upstream_lists.KEYS[self._field]: self.key}


class UpstreamResource(UpstreamEntry):
    takes_prefix = False


class LateRulesCheck:
    """Repeats start-up's check of the rules, for an upstream that was down at start-up.

    A rule that would have stopped the start stops every call, until it is mended.
    """

    def __init__(self, is_any_down: Callable[[], bool]) -> None:
        self._is_any_down = is_any_down
        self._check: RulesCheck | None = None
        self._problem: str | None = None

    def expect(self, check: RulesCheck) -> None:
        self._check, self._problem = check, None

    def problem(self) -> str | None:
        try:
            # Where people have lists of their own, the check is never complete.
            if self._check and (self._check() or not self._is_any_down()):
                self._check = self._problem = None
        except errors.ConfigurationError as error:
            if str(error) != self._problem:
                logger.error("No upstream's tool can be called. %s", error)
            self._problem = str(error)
        return self._problem


class ServedUpstream:
    # True if each person has a connection of their own.
    is_personal = False
    # Only an upstream with a connection for each person calls this.
    on_first_listing: Callable[[], None] | None = None
    connection: UpstreamConnection
    destination: JSON
    overrides: Overrides
    host: StdioHost
    read_log: ReadLog
    _run: Run
    _profiles: Profiles

    def __init__(
        self,
        registry: Registry,
        definition: UpstreamDefinition,
        naming: upstream_lists.Naming,
        upstreams: "list[ServedUpstream]",
        late_check: LateRulesCheck,
    ) -> None:
        """`upstreams` has all of the gateway's, in the order in which they get a shared name."""
        self.late_check = late_check
        self.rules_problem = late_check.problem
        # The upstream that owns these tools in the catalog. For one person's connection, that is
        # the upstream of all people.
        self.in_catalog: ServedUpstream = self
        self.registry = registry
        self.name = definition.name
        # `key` is what the pins are stored under. `source` is a digest of the current command or
        # URL.
        self.key = self.source = definition.key
        # What the upstream last listed. After a restart of ours, it comes from the store.
        self.listing: JSON | None = None
        self._definition = definition
        self._naming = naming
        self._upstreams = upstreams
        self._wanted: dict[tuple[str, str], tuple[object, Callable[[], Entry]]] = {}
        self._pins: Pins | None = None
        self._profile: Profile | None = None
        self._accepted: JSON | None = None
        self._awaits_review = False
        # For each list and key, the entry and what it was made from.
        self._placed: dict[tuple[str, str], tuple[object, Entry]] = {}
        self._sources: set[UpstreamSource] = set()
        self._warned: set[str] = set()

    @property
    def instructions(self) -> str | None:
        text: str | None = (self._accepted or self.listing or {}).get("instructions")
        return text

    @property
    def extensions(self) -> JSON:
        declared = self.listing["capabilities"].get("extensions") if self.listing else None
        return declared if isinstance(declared, dict) else {}

    async def begin(self, run: Run, host: StdioHost, *, uses_pins: bool, is_served: bool) -> None:
        self._pins = run.store.pins if uses_pins else None
        # A CLI command may run without the entry's variables, so what it finds must not reach other
        # servers.
        self._shared_rules = run.shared_rules if is_served else None
        # The pins of an entry belong to that entry, so that a new command is reviewed too.
        self.key, self._pinned_name = self.source, self.name
        if run.protected:
            self.key = self._pinned_name = str(run.protected)
        elif self._definition.is_entry:
            self.key = f"entry {self.name} of {run.name}"
        self.host, self._run, self._profiles = host, run, Profiles()
        self.listing = self._accepted = self._profile = None
        self.destination = self._definition.destination(is_started_by_host=run.transport == "stdio")
        stored = await self._pins.find(self.key) if self._pins else None
        if self._pins and self.key != self.source and stored is None:
            stored = await self._take_over_pins(run)
        # A listing that another command gave says nothing of what this one offers.
        if stored and stored.seen.get("source", self.source) != self.source:
            self._accepted, stored = stored.accepted, None
        last_time = dict(stored.seen.get("connection", {})) if stored else {}
        if not host.is_possible:
            last_time.pop("capabilities", None)
        self.connection = UpstreamConnection(
            self._definition,
            run.settings.max_message_bytes,
            host,
            last_time,
            self._take_listing,
            lambda uri: self.registry.announce_upwards("resource", uri),
        )
        if stored:
            self.listing, self._accepted = stored.seen, stored.accepted
            self._show()

    async def _take_over_pins(self, run: Run) -> Pinned | None:
        """Copy the pins that were stored under the upstream's command, or for an unknown host."""
        for store in (*run.earlier_stores, run.store):
            found = await store.pins.find(store.server)
            found = found or await store.pins.find(self.source)
            if not found and store.database.location != run.store.database.location:
                found = next(iter(await store.pins.everything()), None)
            if found:
                seen = {"source": found.upstream} | found.seen
                accepted = {key: pin for key, pin in found.accepted.items() if key != "moved_at"}
                await run.store.pins.note(self.key, self._pinned_name, seen, accepted)
                # No server uses the old pins now, so `review` must not ask about them too.
                await store.pins.accept(found.upstream, partial(pins.mark_moved, found.seen))
                return await run.store.pins.find(self.key)
        return None

    async def _take_listing(self, listed: JSON) -> None:
        listing = upstream_lists.cleaned(listed, self._warn)
        if self._pins:
            key, first = self.key, pins.first_pins(listing)
            seen = listing | {"source": self.source}
            accepted = await self._pins.note(key, self._pinned_name, seen, first)
            if pins.has_unpinned_tools(listing, accepted):
                await self._pins.accept(key, partial(pins.pin_new_tools, listing))
                accepted = await self._pins.accepted(key) or accepted
            self._accepted = accepted
        self.listing = listing
        self._show()

    def use_overrides(self, overrides: Overrides) -> None:
        previous, self.overrides = self.overrides, overrides
        if self.listing and overrides != previous:
            self._show()

    async def keep(self) -> None:
        await self.connection.keep()

    async def read_pins(self, stored_pins: Pins | None) -> None:
        """Show the tools that people have listed, if each person has a connection of their own."""

    async def watch_reviews(self) -> None:
        while True:
            await asyncio.sleep(_LOOK_FOR_REVIEW)
            await self.look_for_review()

    @property
    def awaits_review(self) -> bool:
        return self._awaits_review

    async def look_for_review(self) -> None:
        if not (self._pins and self._awaits_review):
            return
        with contextlib.suppress(errors.StoreError):  # The store has logged why.
            accepted = await self._pins.accepted(self.key)
            if accepted and accepted != self._accepted:
                self._accepted = accepted
                self._show()

    def scopes_for(self, caller: Caller, access: Access) -> list[str]:
        """What a caller needs for anything of this server, even for what it does not list."""
        return access.scopes_of_upstream(self.registry, self.name, caller)

    def refuse_if_unlisted(self, caller: Caller) -> None:
        """Raise if the caller's own connection has not yet been able to list its tools."""

    async def for_caller(self, call: Call, access: Access) -> "ServedUpstream | None":
        """The upstream as this caller reaches it. None if they have no connection to it."""
        return self

    def own_entries_in(self, root: Registry) -> dict[str, dict[str, Entry]]:
        """By list and key, the entries that are in no catalog, since they are one person's."""
        return {}

    def is_current(self, source: UpstreamSource) -> bool:
        return source in self._sources

    def declares(self, capability: str) -> bool:
        return self.listing is not None and capability in self.listing["capabilities"]

    def has_template_for(self, uri: str) -> bool:
        """Compares only the text before a template's first variable.

        The upstream matches the rest.
        """
        templates = self.listing["resourceTemplates"] if self.listing else []
        return any(uri.startswith(each["uriTemplate"].partition("{")[0]) for each in templates)

    def has_middleware(self) -> bool:
        return any(each.middleware for each in self.registry.with_ancestors())

    def folders(self) -> list[str]:
        """The folders that the upstream may resolve a relative path in.

        These are the host's roots, its working folder, and the folders in its command.
        """
        way, folders = self._definition.way, self.host.root_uris
        if isinstance(way, Command):
            own = os.path.abspath(way.folder or "")
            words = (os.path.expanduser(word.rpartition("=")[2]) for word in way.words[1:])
            folders += [own, *filter(os.path.isdir, (os.path.join(own, word) for word in words))]
        return list(dict.fromkeys(folders))

    @property
    def profile(self) -> Profile | None:
        return self._profile

    @property
    def url(self) -> str | None:
        way = self._definition.way
        return None if isinstance(way, Command) else way.url

    @property
    def prefix(self) -> str:
        return self._naming.joined("")

    def _warn(self, problem: str) -> None:
        if problem not in self._warned and len(self._warned) < _MOST_WARNINGS:
            self._warned.add(problem)
            logger.warning("The server '%s': %s.", self.name, problem)

    def _show(self) -> None:
        assert self.listing
        self._recognise(self.listing)
        self._wanted = {}
        for field, key in upstream_lists.KEYS.items():
            names = {item[key]: item[key] for item in self.listing[field]}
            if key == "name":
                names = self._naming.served_names(names)
            for item in self.listing[field]:
                if field == "tools" and not self._definition.serves(item["name"]):
                    continue
                name = names[item[key]]
                self._wanted.setdefault((field, name), self._plan(field, name, item))
        _place_entries(self._upstreams)
        if self._shared_rules:
            self._shared_rules.note_failure(None)
            self._shared_rules.note_tools(self._arguments_by_tool())
        waiting = pins.changes(self.listing, self._accepted) if self._accepted else []
        self._awaits_review = bool(waiting)
        if waiting:
            self._warn(f"{len(waiting)} change(s) await review. Run `mcptoolforge review`")

    def _arguments_by_tool(self) -> dict[str, list[str]]:
        tools = [entry for _, entry in self._placed.values() if isinstance(entry, UpstreamTool)]
        facts = [tool.upstream for tool in tools if tool.upstream]
        return {each.own_name: sorted(each.arguments) for each in facts}

    def _recognise(self, listing: JSON) -> None:
        tools = [tool["name"] for tool in listing["tools"]]
        # A server that changes its name or drops a tool must not shed the rules of its profile.
        self._profile = self._profile or self._profiles.find(listing.get("name"), tools)
        if self._profile and (secret_names := self._profile.patterns("secrets")):
            self._run.secret_names[self] = secret_names
            remember_names(secret_names)

    def _root(self) -> str | None:
        """The one folder that the server was given. None if there are several, or in doubt."""
        way = self._definition.way
        if not (self.host.is_possible and isinstance(way, Command)):
            return None
        if self.host.has_roots:
            return self.host.only_root
        given = (os.path.join(way.folder or "", os.path.expanduser(e)) for e in way.words[1:])
        folders = [os.path.realpath(each) for each in given if os.path.isdir(each)]
        return folders[0] if len(folders) == 1 else None

    def _category_of(self, tool: JSON, own_name: str) -> Category:
        """What the profile says of a tool, or else what its server says."""
        if self._profile:
            listed = Overrides(self._profile.patterns("reads"), self._profile.patterns("writes"))
            if category := listed.category((own_name,)):
                return category
        return "read" if tool.get("annotations", {}).get("readOnlyHint") is True else "write"

    def remove_outdated(self, taken: set[tuple[str, str]]) -> None:
        """Remove the entries that have changed or gone, or whose names an earlier upstream wants.

        `taken` has the names that earlier upstreams want. This upstream's names are added to it.
        """
        for place, (made_from, _) in list(self._placed.items()):
            if place in taken or place not in self._wanted or self._wanted[place][0] != made_from:
                self._remove(*place)
        taken.update(self._wanted)

    def add_missing(self) -> None:
        for (field, name), (made_from, make) in self._wanted.items():
            if (field, name) not in self._placed:
                entry = make()
                entry.upstream_prefix = self.prefix
                self._add(field, name, made_from, entry)
        entries = [entry for _, entry in self._placed.values()]
        self._sources = {each.source for each in entries if isinstance(each, UpstreamTool)}

    def _plan(self, field: str, name: str, item: JSON) -> tuple[object, Callable[[], Entry]]:
        """The data that an entry is made from, and a function that makes the entry."""
        if field != "tools":
            kind = UpstreamEntry if field == "prompts" else UpstreamResource
            return item, lambda: kind(self, field, name, item)
        own_name, accepted = item["name"], self._accepted
        is_reviewed = accepted is None or own_name in accepted["tools"]
        changed_pin = pins.changed_pin(item, accepted) if accepted else None
        category: Category = "write"
        chosen = self.overrides.category((name, own_name, self._naming.joined(own_name)))
        if is_reviewed:
            category = chosen or self._category_of(changed_pin or item, own_name)
        profile, may_loosen = self._profile, is_reviewed and chosen != "write"
        pinned_schema = None
        if changed_pin:
            pinned_schema = changed_pin["inputSchema"]
            schema = {"type": "object"}
            item = {"name": own_name, "description": AWAITS_REVIEW, "inputSchema": schema}
        item = _with_true_hint(item, category)

        def make() -> Entry:
            source = UpstreamSource(self, item, pinned_schema)
            tool = UpstreamTool(self.registry, name, category, source)
            schema = pinned_schema or source.input_schema
            unshortened, arguments = self._naming.joined(own_name), Place([schema], schema).declared
            about = own_name, arguments, category == "write"
            rules = profile.rules_for(*about, may_loosen=may_loosen) if profile else ()
            server = self.name, self.destination
            tool.upstream = UpstreamFacts(
                own_name, unshortened, arguments, is_reviewed, server, self._root, profile, rules
            )
            return tool

        return (item, category, pinned_schema, is_reviewed, profile, may_loosen), make

    def _add(self, field: str, name: str, made_from: object, entry: Entry) -> None:
        try:
            self.registry.catalogs[field].add(entry)
        except errors.ConfigurationError:
            self._warn(f"'{name}' is left out of its {field}: that name is taken")
        else:
            self._placed[field, name] = made_from, entry

    def _remove(self, field: str, name: str) -> None:
        catalog = self.registry.catalogs[field]
        if catalog.get(name) is self._placed.pop((field, name))[1]:
            catalog.remove(name)


def _place_entries(upstreams: list[ServedUpstream]) -> None:
    """If several upstreams want a name, the first in the configuration gets it.

    The order in which they started does not matter.
    """
    taken: set[tuple[str, str]] = set()
    for upstream in upstreams:
        upstream.remove_outdated(taken)
    for upstream in upstreams:
        upstream.add_missing()


def _with_true_hint(tool: JSON, category: Category) -> JSON:
    """Make `readOnlyHint` say what the tool counts as here, since hosts act on that hint."""
    hints: dict[str, Any] = tool.get("annotations", {})
    is_read = category == "read"
    if bool(hints.get("readOnlyHint")) == is_read:
        return tool
    hints = hints | {"readOnlyHint": is_read}
    return tool | {"annotations": hints | {"destructiveHint": False} if is_read else hints}

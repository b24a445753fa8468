"""An upstream at which each person has a connection, and lists, of their own.

The catalog has every tool that anybody was offered, so that rules and pins are the same for all.
Those entries are never listed or called. Each caller gets the version from their own connection.
"""

import asyncio
import contextlib
import contextvars
import re
import time
from typing import Any

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from mcptoolforge import errors
from mcptoolforge._calls.call import Call
from mcptoolforge._calls.context import Context, call_of
from mcptoolforge._catalog.access import Access
from mcptoolforge._catalog.registry import CustomRoute, Entry, Registry
from mcptoolforge._client.connecting import ServerAddress
from mcptoolforge._client.errors import NotSentError
from mcptoolforge._client.stdio import within
from mcptoolforge._gateway import pins, upstream_lists
from mcptoolforge._gateway.accounts.oauth import UpstreamOAuth
from mcptoolforge._gateway.accounts.people import People
from mcptoolforge._gateway.accounts.stored import StoredAccounts, keep_revoking
from mcptoolforge._gateway.accounts.tokens import PersonsToken
from mcptoolforge._gateway.connection import UpstreamConnection
from mcptoolforge._gateway.host import StdioHost
from mcptoolforge._gateway.served import Overrides, ServedUpstream
from mcptoolforge._gateway.tools import UpstreamTool
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._run.callers import Caller
from mcptoolforge._run.run import Run
from mcptoolforge._store.pins import Pins
from mcptoolforge._tools.spec import ToolSpec

_LISTS = ("tools", "prompts", "resources")
_LOOK_EVERY = 3.0
_FOR_FIRST_LISTS = 10.0
# A connection counts as idle after this long without a call. Only idle ones are closed.
_IDLE_AFTER = 60.0
_CLOSED_AFTER = 600.0
_CLOSED_WITH_SUBSCRIPTIONS_AFTER = 12 * 3600.0
_MOST_IDLE = 100
# An upstream could invent names without end, so only this many tools are kept from earlier lists.
_MOST_EARLIER_TOOLS = 2000


class PersonalUpstream(ServedUpstream):
    """The upstream of all people together. Its own `connection` is never opened."""

    is_personal = True
    _people: People | None = None

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        way, settings = self._definition.way, self._definition.accounts
        assert settings and isinstance(way, ServerAddress)
        self._oauth = UpstreamOAuth(way.url, settings)
        self._path = f"/oauth/accounts/{re.sub(r'[^A-Za-z0-9._-]', '_', self.name)}-{self.key[:6]}"
        # By the caller's identity, and the id of their token.
        self._connected: dict[tuple[str, str], OnePersonsUpstream] = {}
        if not settings.uses_provider_token:
            self._add_ways_to_connect()

    def _add_ways_to_connect(self) -> None:
        async def connect_account(ctx: Context) -> str:
            call = call_of(ctx)
            await self.people.obtain(call)
            assert self.people.pages
            return (
                f"The person's account at {self.name} is connected, so its tools are now listed. "
                "If they do not appear, the person must reconnect this server in their host. They "
                f"can disconnect the account at {await self.people.pages.link_for(call.caller)}"
            )

        async def serve_page(request: Request) -> Response:
            if pages := self.people.pages:
                return await pages.serve(request)
            return PlainTextResponse("This server has no login.", 404)

        description = (
            f"Connect the person's own account at {self.name}. Its other tools are listed only "
            "after that. If it is connected, this gives the page where they can disconnect it."
        )
        name = self._naming.joined("connect_account")
        self.registry.server.read(connect_account, name=name, description=description)
        tool = self.registry.catalogs["tools"][name]
        tool.is_relayed, tool.upstream_prefix = True, self.prefix
        route = CustomRoute(self._path + "/{step}", serve_page, ["GET", "POST"], None)
        self.registry.routes.append(route)

    @property
    def people(self) -> People:
        assert self._people, "A gateway connects when its server starts."
        return self._people

    @property
    def instructions(self) -> None:
        """None, since each person may get different instructions."""

    async def begin(self, run: Run, host: StdioHost, *, uses_pins: bool, is_served: bool) -> None:
        await super().begin(run, host, uses_pins=uses_pins, is_served=is_served)
        self.connection.was_tried.set()
        accounts = StoredAccounts(run, self.name, self._oauth, self._urls_in_use)
        self._people = People(run, accounts, self._path, self._tell_of_new_lists)
        if is_served:
            self._people.check_at_start()

    def _urls_in_use(self) -> set[str]:
        """Another gateway of the same server may have an upstream with this name."""
        servers = (each for above in self.registry.with_ancestors() for each in above.family())
        addresses = (
            address for each in servers if each.relay for address in each.relay.addresses()
        )
        return {url for name, url in addresses if name == self.name}

    def _tell_of_new_lists(self, caller: Caller) -> None:
        self.registry.announce_to(caller.identity, [(name, None) for name in _LISTS])

    # Each caller's own connection.

    async def for_caller(self, call: Call, access: Access) -> "OnePersonsUpstream | None":
        if not call.caller.may(self.scopes_for(call.caller, access)):
            return None
        with contextlib.suppress(errors.NotDoneError):
            if token := await self.people.find(call.caller):
                own = await self._connected_with(call.caller, token)
                return own if own.listing else None
        return None

    def refuse_if_unlisted(self, caller: Caller) -> None:
        for (identity, _), own in self._connected.items():
            if identity == caller.identity and own.listing is None and not own.token.is_gone:
                raise self.people.refusal(f"It cannot be used now: {own.connection.problem}.")

    async def version_for(self, call: Call, tool: ToolSpec) -> ToolSpec:
        # A write that was already sent must get its stored result, even if its account is gone.
        try:
            token = await self.people.find(call.caller)
            if token is None and await _was_sent(call):
                return tool
            own = await self._ready_with(call.caller, token or await self.people.obtain(call))
        except errors.NotDoneError:
            if await _was_sent(call):
                return tool
            raise
        version = own.own_entries_in(tool.within[0])["tools"].get(tool.key)
        if not (isinstance(version, ToolSpec) and version.passes(call.run.settings)):
            raise errors.ToolNotFoundError(f"Unknown tool: '{tool.key}'")
        call.account = own.token.account
        return version

    async def _ready_with(self, caller: Caller, token: PersonsToken) -> "OnePersonsUpstream":
        own = await self._connected_with(caller, token)
        if own.listing is None:
            try:
                await own.connection.ready()
            except NotSentError as error:
                raise self.people.refusal(f"It cannot be used now: {error}.") from None
        return own

    async def _connected_with(self, caller: Caller, token: PersonsToken) -> "OnePersonsUpstream":
        key = caller.identity, token.id
        if key not in self._connected:
            self._connected[key] = OnePersonsUpstream(self, caller.identity, token)
        own = self._connected[key]
        own.token.is_gone = False
        await own.catch_up()
        return own

    async def keep(self) -> None:
        has_accounts = self.people.pages is not None
        revoking = asyncio.create_task(keep_revoking(self._run.store)) if has_accounts else None
        try:
            while True:
                await asyncio.sleep(_LOOK_EVERY)
                await self._look_for_ended_accounts()
                await self._close(self._unneeded())
                await self.read_pins(self._pins)
        finally:
            if revoking:
                revoking.cancel()
            await self._close(list(self._connected))

    async def _look_for_ended_accounts(self) -> None:
        """A command or another replica may end an account, and an idle connection is not told."""
        with contextlib.suppress(errors.StoreError):  # The store has logged why.
            for own in list(self._connected.values()):
                if not await own.token.still_exists():
                    own.token.is_gone = True

    def _unneeded(self) -> list[tuple[str, str]]:
        """The connections to close: those that have lapsed, and the idle ones beyond the limit.

        Idle connections without subscriptions are closed first, beginning with the longest idle.
        """
        idle = {key: own for key, own in self._connected.items() if own.idle_for > _IDLE_AFTER}
        order = sorted(idle, key=lambda key: (not idle[key].has_subscriptions, idle[key].idle_for))
        lapsed = [key for key, own in self._connected.items() if own.has_lapsed]
        return list({*lapsed, *order[_MOST_IDLE:]})

    async def _close(self, keys: list[tuple[str, str]]) -> None:
        closing = [self._connected.pop(key).keeping for key in keys]
        for task in closing:
            task.cancel()
        if closing:
            await asyncio.wait(closing)

    def use_overrides(self, overrides: Overrides) -> None:
        super().use_overrides(overrides)
        for own in self._connected.values():
            own.use_overrides(overrides)

    # The tools of everybody.

    async def read_pins(self, stored_pins: Pins | None) -> None:
        """Learn of tools that were listed at another replica, since a task here may need one."""
        with contextlib.suppress(errors.StoreError):  # The store has logged why.
            stored = await stored_pins.find(self.key) if stored_pins else None
            if stored is None or stored.seen.get("source", self.source) != self.source:
                return
            if (stored.seen, stored.accepted) != (self.listing, self._accepted):
                self.listing, self._accepted = stored.seen, stored.accepted
                self._show()

    async def add_tools_of(self, listing: JSON) -> JSON | None:
        """Add one person's tools to those of everybody, and return what has been accepted."""
        await self.read_pins(self._pins)
        known = {tool["name"]: tool for tool in self.listing["tools"]} if self.listing else {}
        tools = dict(list(known.items())[-_MOST_EARLIER_TOOLS:])
        for tool in listing["tools"]:
            # A version that awaits review stays, so that `review` can show it.
            earlier = tools.get(tool["name"])
            if not (earlier and self._accepted) or self._is_changed(tool):
                tools[tool["name"]] = tool
        everybodys = {
            **dict.fromkeys(upstream_lists.KEYS, ()),
            **{name: listing[name] for name in ("name", "capabilities")},
            "instructions": self._accepted["instructions"] if self._accepted else None,
            "tools": list(tools.values()),
        }
        await self._take_listing(everybodys)
        if self._pins and self._accepted and pins.VERSIONS not in self._accepted:
            await self._pins.accept(self.key, lambda pinned: pinned.setdefault(pins.VERSIONS, {}))
        return self._accepted

    def _show(self) -> None:
        had_tools = bool(self._placed)
        super()._show()
        if self._placed and not had_tools and self.on_first_listing:
            self.on_first_listing()

    def _is_changed(self, tool: JSON) -> bool:
        return bool(self._accepted and pins.changed_pin(tool, self._accepted))

    def _add(self, field: str, name: str, made_from: object, entry: Entry) -> None:
        # Only tools are added. Pins from a time with a shared credential may also have that
        # account's resources.
        if isinstance(entry, UpstreamTool):
            entry.is_personal, entry.version_for = True, self.version_for
            super()._add(field, name, made_from, entry)

    def has_placed(self, tool: str) -> bool:
        return ("tools", tool) in self._placed


async def _was_sent(call: Call) -> bool:
    return call.journal is not None and await call.run.store.ledger.is_spent(call.journal.id)


class OnePersonsUpstream(ServedUpstream):
    """The upstream as one person's connection shows it. Its entries are in no catalog."""

    def __init__(self, everybodys: PersonalUpstream, identity: str, token: PersonsToken) -> None:
        way = everybodys._definition.way
        assert isinstance(way, ServerAddress)
        definition = everybodys._definition._replace(way=way._replace(credentials=token))
        registry, naming = everybodys.registry, everybodys._naming
        super().__init__(registry, definition, naming, [self], everybodys.late_check)
        self.in_catalog = self._everybodys = everybodys
        self.token = token
        self._identity = identity
        self.key, self._pins, self._shared_rules = everybodys.key, everybodys._pins, None
        self.host, self._run = everybodys.host, everybodys._run
        self.overrides, self.read_log = everybodys.overrides, everybodys.read_log
        self.destination = everybodys.destination | {"account": token.account}
        self._mounted: dict[Registry, dict[str, dict[str, Entry]]] = {}
        self._changed_lists: set[str] = set()
        # No change is announced until the caller has been given this connection's lists.
        self._has_been_seen = False
        limit = self._run.settings.max_message_bytes
        self.connection = UpstreamConnection(
            definition, limit, self.host, {}, self._take_listing, self._tell_of_update
        )
        self.connection.renews_credentials = True
        # A connection must not keep the context of the call that happened to open it.
        self.keeping = asyncio.create_task(self.connection.keep(), context=contextvars.Context())

    async def catch_up(self) -> None:
        connection = self.connection
        connection.last_used = time.monotonic()
        await within(_FOR_FIRST_LISTS, connection.was_tried)
        if connection.is_listing:
            await connection.listed()
        await self.look_for_review()
        self._has_been_seen = True

    @property
    def idle_for(self) -> float:
        connection = self.connection
        return 0 if connection.callers.exchanges else time.monotonic() - connection.last_used

    @property
    def has_subscriptions(self) -> bool:
        return not self.connection.subscriptions.is_empty

    @property
    def has_lapsed(self) -> bool:
        if self.token.is_gone:
            return self.idle_for > 0
        limit = _CLOSED_WITH_SUBSCRIPTIONS_AFTER if self.has_subscriptions else _CLOSED_AFTER
        return self.idle_for > limit

    def own_entries_in(self, root: Registry) -> dict[str, dict[str, Entry]]:
        if root not in self._mounted:
            found: dict[str, dict[str, Entry]] = {field: {} for field in upstream_lists.KEYS}
            for (field, _), (_, entry) in self._placed.items():
                for catalog, mounted in self.registry.catalogs[field].places(entry):
                    if catalog.owner is root:
                        found[field][mounted.key] = mounted
            self._mounted[root] = found
        return self._mounted[root]

    async def _take_listing(self, listed: JSON) -> None:
        listing = upstream_lists.cleaned(listed, self._warn)
        accepted = await self._everybodys.add_tools_of(listing)
        self.listing = listing | {"instructions": accepted["instructions"] if accepted else None}
        self._accepted = accepted
        self._show()

    def _show(self) -> None:
        super()._show()
        changed, self._changed_lists = self._changed_lists, set()
        if changed and self._has_been_seen:
            self.registry.announce_to(self._identity, [(name, None) for name in sorted(changed)])

    def _recognise(self, listing: JSON) -> None:
        """The tools of all people decide the profile, so that its rules apply to everybody."""
        self._profile = self._everybodys._profile

    def _warn(self, problem: str) -> None:
        self._everybodys._warn(problem)

    def _add(self, field: str, name: str, made_from: object, entry: Entry) -> None:
        if field != "tools" or self._everybodys.has_placed(name):
            self._placed[field, name] = made_from, entry
            self._note_change(field)

    def _remove(self, field: str, name: str) -> None:
        del self._placed[field, name]
        self._note_change(field)

    def _note_change(self, field: str) -> None:
        self._mounted = {}
        self._changed_lists.add(field.replace("resourceTemplates", "resources"))

    def _tell_of_update(self, uri: str) -> None:
        # The connection of an account that has gone stays open until its calls have ended.
        if not self.token.is_gone:
            self.registry.announce_to(self._identity, [("resource", uri)])

"""Which requests go to which upstream. The rest go on to the server's own handlers."""

import asyncio
import contextlib
import copy
from collections.abc import Awaitable, Callable
from functools import partial

from mcptoolforge import errors
from mcptoolforge._calls.call import Call, Handler
from mcptoolforge._catalog.access import Access
from mcptoolforge._catalog.completion import nothing_to_complete
from mcptoolforge._catalog.listings import cache_hints
from mcptoolforge._catalog.registry import Entry, Registry
from mcptoolforge._catalog.subscriptions import check_subscriptions
from mcptoolforge._client.errors import ClientError, RemoteError
from mcptoolforge._gateway import apps, tasks
from mcptoolforge._gateway.forwarding import Forwarding
from mcptoolforge._gateway.host import StdioHost
from mcptoolforge._gateway.messages import error_for, outcome_of, without_our_meta
from mcptoolforge._gateway.open_calls import OPEN_CALL, OpenCalls
from mcptoolforge._gateway.served import ServedUpstream, UpstreamEntry
from mcptoolforge._gateway.tools import UpstreamTool
from mcptoolforge._protocol import revisions
from mcptoolforge._protocol.apps import CARD_URI, PAGE_SCHEME
from mcptoolforge._protocol.jsonrpc import (
    INTERNAL_ERROR,
    JSON,
    METHOD_NOT_FOUND,
    object_param,
    string_param,
)
from mcptoolforge._protocol.outcomes import Outcome
from mcptoolforge._protocol.values import clipped, one_line
from mcptoolforge._run.callers import LOCAL, Caller
from mcptoolforge._tools.guarding import Guards

_Route = Callable[["GatewayRoutes", Handler, Call], Awaitable[Outcome]]

_ABOUT_A_TASK = ("tasks/get", "tasks/update", "tasks/cancel")
_OF_ONE_ROUND = ("_meta", "inputResponses", "requestState")
# An extension's method could write, so only those that are known to read are forwarded.
_READS_OF_EXTENSIONS = dict.fromkeys(
    ("skills/list", "skills/get", "resources/directory/read"), revisions.SKILLS_EXTENSION
)


class GatewayRoutes:
    """`root` is the server that runs, in which the gateway may be mounted."""

    def __init__(
        self,
        root: Registry,
        upstreams: list[ServedUpstream],
        open_calls: OpenCalls,
        guards: Guards,
        access: Access,
        is_connected: Callable[[], bool],
    ) -> None:
        self._root = root
        self._catalogs = root.catalogs
        self._upstreams = upstreams
        self._first_upstream = upstreams[0]
        # The upstreams that own tools in the catalog, among those that these routes reach.
        self._owners = [each.in_catalog for each in upstreams]
        self._has_personal = any(each.is_personal for each in upstreams)
        self._own_entries: dict[str, dict[str, Entry]] = {}
        self._open_calls = open_calls
        self._guards = guards
        self._access = access
        self._is_connected = is_connected

    @property
    def _host(self) -> StdioHost:
        return self._first_upstream.host

    def wrap(self, handlers: dict[str, Handler]) -> None:
        routes: dict[str, _Route] = {
            "tools/call": GatewayRoutes._call_tool,
            "prompts/get": GatewayRoutes._get_prompt,
            "resources/read": GatewayRoutes._read_resource,
            "completion/complete": GatewayRoutes._complete,
            "initialize": GatewayRoutes._initialize,
            "resources/subscribe": GatewayRoutes._subscribe,
            "resources/unsubscribe": GatewayRoutes._subscribe,
            "subscriptions/listen": GatewayRoutes._listen,
            **dict.fromkeys(revisions.LISTS, GatewayRoutes._list),
            **dict.fromkeys(_ABOUT_A_TASK, GatewayRoutes._follow_task),
        }
        for method, route in routes.items():
            handlers[method] = partial(self._enter, route, handlers[method])
        for method in _READS_OF_EXTENSIONS:
            read = partial(self._enter, GatewayRoutes._read_extension, _unknown)
            handlers.setdefault(method, read)

    async def _enter(self, route: _Route, own: Handler, call: Call) -> Outcome:
        if not self._is_connected():
            raise errors.ConfigurationError(
                "A gateway connects when its server starts. Use the test client in a `with`."
            )
        if call.run.has_one_client and not call.task:
            self._meet_host(call)
        for upstream in self._upstreams:
            if upstream.connection.is_listing and call.method != "initialize":
                await upstream.connection.listed()
            if upstream.awaits_review and call.method.startswith("tools/"):
                await upstream.look_for_review()
        if self._has_personal and self._needs_own_connections(call):
            try:
                return await route(await self._for_caller(call), own, call)
            except errors.ToolNotFoundError:
                self._refuse_if_unlisted(call)
                raise
        return await route(self, own, call)

    def _refuse_if_unlisted(self, call: Call) -> None:
        """A model that is told that a tool does not exist would look for another one."""
        for prefix, name in self._root.prefixes_of_down_upstreams().items():
            if not call.params["name"].startswith(prefix):
                continue
            for upstream in (each for each in self._upstreams if each.name == name):
                # The refusal must not depend on whether somebody else has listed the tool. With no
                # prefix, nothing shows that the caller meant this upstream.
                if prefix:
                    call.caller.require(upstream.scopes_for(call.caller, self._access))
                upstream.refuse_if_unlisted(call.caller)

    def _needs_own_connections(self, call: Call) -> bool:
        """A tool in the catalog finds its caller's connection by itself, and waits for no other."""
        if call.method == "tools/call":
            return string_param(call.params, "name") not in self._catalogs["tools"]
        if call.method in _ABOUT_A_TASK:
            return "." in str(call.params.get("taskId"))  # Our own tasks have no dot in their ids.
        return call.method != "initialize"

    async def _for_caller(self, call: Call) -> "GatewayRoutes":
        """These routes, with the caller's own connections in place of the personal upstreams."""
        found = await asyncio.gather(
            *(each.for_caller(call, self._access) for each in self._upstreams)
        )
        routes = copy.copy(self)
        routes._upstreams = [each for each in found if each]
        routes._owners = [each.in_catalog for each in routes._upstreams]
        routes._own_entries = {field: {} for field in self._catalogs}
        for upstream in reversed(routes._upstreams):
            for field, entries in upstream.own_entries_in(self._root).items():
                routes._own_entries[field] |= entries
        # Another gateway of the same server may already have added entries.
        call.own_entries = {
            field: entries | dict(call.own_entries.get(field, {}))
            for field, entries in routes._own_entries.items()
        }
        return routes

    def _meet_host(self, call: Call) -> None:
        self._host.meet(call)
        for upstream in self._upstreams:
            upstream.connection.follow_host()

    async def _kept_open_if_needed(self, handler: Handler, call: Call) -> Outcome:
        """Keep the call open between rounds, if its client is stateless and may send another."""
        if call.run.has_one_client and self._host.has_roots and not call.task:
            is_wanted = any(each.connection.may_want_roots for each in self._upstreams)
            if question := self._host.question_before(call, is_wanted=is_wanted):
                return question
        if call.client.revision.stateless and (call.client.capabilities or call.journal):
            return await self._open_calls.serve(handler, call)
        return await handler(call)

    def _entry(self, field: str, key: object) -> UpstreamEntry | None:
        if not isinstance(key, str):
            return None
        entry = self._catalogs[field].get(key) or self._own_entries.get(field, {}).get(key)
        if isinstance(entry, UpstreamEntry) and entry.upstream in self._upstreams:
            return entry
        return None

    def _call_tool(self, own: Handler, call: Call) -> Awaitable[Outcome]:
        # A name that is not in the catalog may be that of tool search, which calls another.
        tool = self._catalogs["tools"].get(string_param(call.params, "name"))
        is_ours = isinstance(tool, UpstreamTool) and tool.source.owner in self._owners
        if is_ours or (tool is None and OPEN_CALL.get() is None):
            return self._kept_open_if_needed(own, call)
        return own(call)

    def _get_prompt(self, own: Handler, call: Call) -> Awaitable[Outcome]:
        entry = self._entry("prompts", call.params.get("name"))
        if entry is None:
            return own(call)
        call.caller.require(self._access.scopes_of(entry))
        changed = {"name": entry.definition["name"]}
        forward = partial(_forward, entry.upstream, changed)
        return self._noting("a prompt", [entry.upstream], forward, call)

    async def _noting(
        self, what: str, upstreams: list[ServedUpstream], handler: Handler, call: Call
    ) -> Outcome:
        """Reading anything from a server that has an untrusted tool marks the caller as exposed."""
        read = partial(self._kept_open_if_needed, handler, call)
        return await self._noting_read(what, upstreams, read, call)

    async def _noting_read(
        self,
        what: str,
        upstreams: list[ServedUpstream],
        read: Callable[[], Awaitable[Outcome]],
        call: Call,
    ) -> Outcome:
        names = [each.name for each in upstreams if self._is_untrusted(each)]
        if not names:
            return await read()
        from mcptoolforge._outbound.noting import Noting
        from mcptoolforge._rules.labels import Labels

        source = f"{what} of {' or '.join(names)}"
        return await Noting(call, source, Labels(untrusted=True), {}, is_write=False).around(read)

    def _is_untrusted(self, upstream: ServedUpstream) -> bool:
        tools = [
            each for each in self._catalogs["tools"].values() if isinstance(each, UpstreamTool)
        ]
        return self._guards.distrusts(
            upstream.name, (e for e in tools if e.source.owner is upstream.in_catalog)
        )

    def _complete(self, own: Handler, call: Call) -> Awaitable[Outcome]:
        reference = object_param(call.params, "ref")
        if reference.get("type") == "ref/prompt":
            entry = self._entry("prompts", reference.get("name"))
            reference = reference | {"name": entry.definition["name"] if entry else None}
        else:
            uri = reference.get("uri")
            entry = self._entry("resourceTemplates", uri) or self._entry("resources", uri)
        if entry is None:
            return own(call)
        if not call.caller.may(self._access.scopes_of(entry)):
            raise nothing_to_complete(entry.key)
        return _complete(entry.upstream, reference, call)

    async def _read_resource(self, own: Handler, call: Call) -> Outcome:
        uri = string_param(call.params, "uri")
        # The confirmation card gets tickets that confirm writes, so no upstream may serve it.
        if uri == CARD_URI:
            return await own(call)
        if entry := self._entry("resources", uri):
            call.caller.require(self._access.scopes_of(entry))
        else:
            try:
                return await own(call)
            except errors.ResourceNotFoundError:
                if not self._owners_of(uri, call.caller):
                    self._require_all(call.caller, self._known_owners_of(uri))
                    raise
        owners = self._owners_of(uri, call.caller)
        read = await self._noting("a resource", owners, partial(_read_from, owners), call)
        if uri.startswith(PAGE_SCHEME):
            call.run.has_served_foreign_app = True
            return apps.with_prefix(read, uri, list(self._catalogs["tools"].values()))
        return read

    def _known_owners_of(self, uri: str) -> list[ServedUpstream]:
        entry = self._entry("resources", uri)
        if entry:
            return [entry.upstream]
        return [each for each in self._upstreams if each.has_template_for(uri)]

    def _possible_owners(self) -> list[ServedUpstream]:
        """A result may link to a resource that no list has, so any server may be its owner."""
        return [each for each in self._upstreams if each.declares("resources")]

    def _owners_of(self, uri: str, caller: Caller) -> list[ServedUpstream]:
        """The servers that may have this resource, and that the caller may use."""
        return self._open_to(caller, self._known_owners_of(uri) or self._possible_owners())

    def _open_to(self, caller: Caller, upstreams: list[ServedUpstream]) -> list[ServedUpstream]:
        return [each for each in upstreams if caller.may(each.scopes_for(caller, self._access))]

    def _require_all(self, caller: Caller, upstreams: list[ServedUpstream]) -> None:
        for upstream in upstreams:
            caller.require(upstream.scopes_for(caller, self._access))

    def require_access_to_updates(self, uri: str, caller: Caller) -> None:
        """An update names no server, so the caller needs access to every possible sender."""
        if uri in self._catalogs["resources"] and not self._entry("resources", uri):
            return
        starts = tuple(key.partition("{")[0] for key in self._catalogs["resourceTemplates"])
        guessed = [] if uri.startswith(starts) else self._possible_owners()
        self._require_all(caller, self._known_owners_of(uri) or guessed)

    async def _subscribe(self, own: Handler, call: Call) -> Outcome:
        outcome = await own(call)
        assert call.session
        uri, subscriber = call.params["uri"], call.session.id
        # A caller who has lost a scope can still end their subscription.
        caller = call.caller if call.method == "resources/subscribe" else LOCAL
        for upstream in self._owners_of(uri, caller):
            subscriptions = upstream.connection.subscriptions
            if call.method == "resources/subscribe":
                subscriptions.add(subscriber, [uri])
            else:
                subscriptions.remove(subscriber, [uri])
            await subscriptions.send()
        return outcome

    async def _listen(self, own: Handler, call: Call) -> Outcome:
        uris = object_param(call.params, "notifications").get("resourceSubscriptions")
        if not (uris and isinstance(uris, list) and all(isinstance(uri, str) for uri in uris)):
            return await own(call)
        check_subscriptions(len(uris), uris)
        everyone = [upstream.connection.subscriptions for upstream in self._upstreams]
        try:
            for uri in uris:
                for upstream in self._owners_of(uri, call.caller):
                    upstream.connection.subscriptions.add(call, [uri])
            await asyncio.gather(*(each.send() for each in everyone))
            return await own(call)
        finally:
            for each in everyone:
                each.remove(call, uris)
                call.run.spawn(each.send())

    def _initialize(self, own: Handler, call: Call) -> Awaitable[Outcome]:
        if call.run.has_one_client:
            for upstream in self._upstreams:
                upstream.connection.callers.only_client = self._host.exchange
            call.client.on_roots_changed = self._pass_on_changed_roots
        return own(call)

    def _pass_on_changed_roots(self) -> None:
        self._host.note_changed_roots()
        for upstream in self._upstreams:
            upstream.connection.deliver_roots_soon()

    def _list(self, own: Handler, call: Call) -> Awaitable[Outcome]:
        """A list shows that the handshake is over, so the host may now be asked for its roots."""
        if self._host.exchange:
            for upstream in self._upstreams:
                upstream.connection.deliver_roots_soon()
        return own(call)

    def _read_extension(self, own: Handler, call: Call) -> Awaitable[Outcome]:
        extension = _READS_OF_EXTENSIONS[call.method]
        upstreams = [each for each in self._upstreams if extension in each.extensions]
        if not upstreams:
            return own(call)
        allowed = self._open_to(call.caller, upstreams)
        if not allowed and call.method == "skills/list":
            return _no_skills(call)
        if not allowed:
            self._require_all(call.caller, upstreams)
        return self._noting("a skill or a folder", allowed, partial(_read_from, allowed), call)

    async def _follow_task(self, own: Handler, call: Call) -> Outcome:
        named = await tasks.named_in(call)
        upstream = next((e for e in self._upstreams if named and e.name == named.upstream), None)
        if named is None or upstream is None:
            return await own(call)
        self._require_all(call.caller, [upstream])
        call.abilities.require_extension(revisions.TASKS_EXTENSION, call.method)
        await tasks.refuse_answer_if_stopped(call, named)
        params = {key: value for key, value in call.params.items() if key != "_meta"}
        forwarding = Forwarding(upstream.connection, call, call.method, {})
        try:
            task = await forwarding.request(call.method, params | {"taskId": named.own_id})
            if isinstance(task.get("result"), dict):
                task["result"] = without_our_meta(task["result"])
        except ClientError as error:
            raise _failure(upstream, call, error) from None
        if isinstance(result := task.get("result"), dict):
            # The result is noted now, since the call that began the task did not see it, and may be
            # days old.
            async def read() -> Outcome:
                return Outcome(result)

            await self._noting_read("the result of a task", [upstream], read, call)
        if "taskId" in task:
            task["taskId"] = call.params["taskId"]
        return outcome_of(call, call.method, task)


async def _unknown(call: Call) -> Outcome:
    raise errors.ProtocolError(METHOD_NOT_FOUND, f"Method not found: {call.method}")


async def _no_skills(call: Call) -> Outcome:
    return Outcome({"skills": []} | cache_hints(call.run.settings, is_private=True))


async def _forward(upstream: ServedUpstream, changed: JSON, call: Call) -> Outcome:
    params = {key: value for key, value in call.params.items() if key not in _OF_ONE_ROUND}
    forwarding = Forwarding(upstream.connection, call, call.method, params | changed)
    try:
        return await forwarding.read(upstream.connection.ready)
    except ClientError as error:
        raise _failure(upstream, call, error) from None


async def _complete(upstream: ServedUpstream, reference: JSON, call: Call) -> Outcome:
    """We always declare completions, so an upstream that has none gives an empty list."""
    try:
        return await _forward(upstream, {"ref": reference}, call)
    except errors.ProtocolError as error:
        if error.code != METHOD_NOT_FOUND:
            raise
    return Outcome({"completion": {"values": []}})


async def _read_from(upstreams: list[ServedUpstream], call: Call) -> Outcome:
    for upstream in upstreams[:-1]:
        # Servers use many codes for "not found", so after any error the next server is tried.
        with contextlib.suppress(errors.ProtocolError):
            return await _forward(upstream, {}, call)
    return await _forward(upstreams[-1], {}, call)


def _failure(upstream: ServedUpstream, call: Call, error: ClientError) -> errors.ProtocolError:
    if isinstance(error, RemoteError):
        return error_for(call, error)
    reason = one_line(clipped(str(error), 400))
    return errors.ProtocolError(
        INTERNAL_ERROR, f"No result from the server '{upstream.name}': {reason}."
    )

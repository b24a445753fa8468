"""A client for tests. It goes through the same pipeline as the wire, with no process or socket."""

import asyncio
import copy
import dataclasses
import functools
import re
import threading
import weakref
from collections.abc import Callable, Coroutine, Iterator, Mapping
from datetime import timedelta
from typing import (
    Any,
    Concatenate,
    Literal,
    NoReturn,
    ParamSpec,
    Self,
    TypeVar,
    Unpack,
)

from mcptoolforge import errors
from mcptoolforge._approvals.inbox.dev_inbox import DevInbox
from mcptoolforge._approvals.requests import Requests
from mcptoolforge._calls.call import NO_VALUE, Call
from mcptoolforge._client.in_process import Asked, Peer, PeerReply, Script
from mcptoolforge._engine.dispatcher import Dispatcher
from mcptoolforge._engine.lifecycle import Running
from mcptoolforge._outbound.memory import Memory
from mcptoolforge._protocol.apps import APPS_EXTENSION, PAGE_TYPE
from mcptoolforge._protocol.content import EmbeddedResource, Message, from_block, from_contents
from mcptoolforge._protocol.jsonrpc import JSON, present
from mcptoolforge._protocol.revisions import NEWEST, REVISIONS, TASKS_EXTENSION
from mcptoolforge._rules.kinds import seconds_in
from mcptoolforge._run.callers import LOCAL, Caller, Principal
from mcptoolforge._run.run import show_logs
from mcptoolforge._run.settings import Options
from mcptoolforge._server import MCPServer, dispatcher_of
from mcptoolforge._tools.spec import spec_of
from mcptoolforge._writes.crashing import Crash, CrashingLedger
from mcptoolforge._writes.outcomes import by_a_person
from mcptoolforge._writes.replay import without_mark

__all__ = ["Asked", "Listed", "MCPTestClient", "PromptResult"]

P = ParamSpec("P")
T = TypeVar("T")
_Async = Callable[Concatenate["MCPTestClient", P], Coroutine[Any, Any, T]]

_CAN_BE_ASKED: JSON = {"elicitation": {"form": {}, "url": {}}, "sampling": {}, "roots": {}}
_FAILURES: dict[str, Callable[[str], Exception]] = {
    "tools/call": errors.ToolExecutionError,
    "resources/read": errors.ResourceExecutionError,
    "prompts/get": errors.PromptExecutionError,
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Listed:
    """A tool, resource, template or prompt, as a client is shown it."""

    name: str
    title: str | None = None
    description: str | None = None
    icons: list[JSON] | None = None
    meta: JSON | None = None
    input_schema: JSON | None = None
    output_schema: JSON | None = None
    annotations: JSON | None = None
    uri: str | None = None
    uri_template: str | None = None
    mime_type: str | None = None
    arguments: list[JSON] | None = None
    size: int | None = None


@dataclasses.dataclass(frozen=True)
class PromptResult:
    """What `get_prompt` gives: the prompt's description and its messages."""

    messages: list[Message]
    description: str | None


@functools.cache
def _background_loop() -> asyncio.AbstractEventLoop:
    """The loop that all sync calls share, so that a call can reuse what an earlier one opened."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="mcptoolforge-test", daemon=True).start()
    return loop


def _wait(work: Coroutine[Any, Any, T], loop: asyncio.AbstractEventLoop | None = None) -> T:
    current = asyncio._get_running_loop()
    loop = loop if loop and loop is not current else _background_loop()
    if loop is current:
        work.close()
        raise errors.ConfigurationError(
            "Async code that a test client runs would wait for itself in a sync call. "
            "Use `async with` and the methods that end in _async."
        )
    future = asyncio.run_coroutine_threadsafe(work, loop)
    try:
        return future.result()
    finally:
        future.cancel()


def _blocking(twin: _Async[P, T]) -> Callable[Concatenate["MCPTestClient", P], T]:
    def method(self: "MCPTestClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return _wait(twin(self, *args, **kwargs), self._loop)

    return functools.update_wrapper(method, twin, ["__doc__"])


class MCPTestClient:
    """Calls a server in this process. Use `with` or `async with` to run the server's hooks too.

    `answers` says how questions are answered: "accept", "decline" or "cancel"; a dict, which fills
    in a form; a function of the question; or a list of those, used in turn. Without `answers`, the
    client cannot be asked. With `apps`, it acts as a host that shows apps. `options` override the
    server's settings for this client. By default the store is in memory.
    """

    def __init__(
        self,
        server: MCPServer,
        *,
        revision: str = NEWEST.version,
        answers: Any = None,
        principal: Principal | None = None,
        capabilities: JSON | None = None,
        apps: bool = False,
        **options: Unpack[Options],
    ) -> None:
        if revision not in REVISIONS:
            raise errors.ConfigurationError(f"revision is one of {', '.join(REVISIONS)}.")
        show_logs()
        self.server = server
        # The last reply's `result`, as it was on the wire.
        self.last_result: JSON | None = None
        # The parameters of each progress and log notification, each question, and all notices.
        self.progress: list[JSON] = []
        self.logs: list[JSON] = []
        self.asked: list[Asked] = []
        self.notifications: list[JSON] = []
        self._revision = REVISIONS[revision]
        self._script = None if answers is None else Script(answers)
        self._principal = principal
        self._capabilities = capabilities
        self._shows_apps = apps
        self._options: Options = {"store": "memory://", **options}
        if self._options["store"] is None:
            del self._options["store"]
        self._store = dispatcher_of(server, self._options).run.store
        self._ledger = CrashingLedger(self._store.database, server.name, self._store.ledger.sealer)
        self._store.ledger = self._ledger
        weakref.finalize(self, self._store.close_from_finalizer)
        # The client whose server this one shares, if `as_caller` made it.
        self._host: MCPTestClient | None = None
        self._own_loop: asyncio.AbstractEventLoop | None = None
        self._running: Running | None = None
        self._connected: tuple[Dispatcher, Peer] | None = None
        self._last_call: tuple[Call, Script] | None = None

    def as_caller(self, principal: Principal | str, *, answers: Any = None) -> "MCPTestClient":
        """Another caller of the same running server, with the same store, clock and trail.

        A string is a subject with no scopes. Without `answers`, it answers as this client does.
        """
        other = copy.copy(self)
        other._host = self._host or self
        other._principal = Principal(principal) if isinstance(principal, str) else principal
        other._script = self._script if answers is None else Script(answers)
        other.progress, other.logs, other.asked, other.notifications = [], [], [], []
        other.last_result = other._connected = other._last_call = other._running = None
        return other

    def crash_next_write(self, when: Literal["before body", "after body"] = "after body") -> None:
        """Act as if the process died after the next claim. That call's outcome is unknown."""
        if when not in [each.value for each in Crash]:
            raise errors.ConfigurationError('when is "before body" or "after body".')
        self._ledger.planned = Crash(when)

    async def set_exposed_async(self, exposed: bool = True) -> None:
        """Act as if this caller had just read text by outsiders, or as if it had read none."""
        dispatcher = self._connect()[0]
        memory = await Memory.of(dispatcher.run, self._caller_in(dispatcher).identity)
        await (memory.expose("an earlier result") if exposed else memory.end_exposure())

    async def advance_async(self, by: str | float | timedelta) -> None:
        """Move the server's clock forward, by seconds or by a time such as "24h".

        The time that a tool's own code reads does not change.
        """
        self._store.clock.ahead += seconds_in(by, "by")
        await self._ledger.beat_now()
        await Requests(self._store).end_lapsed()
        await Requests(self._store).catch_up()

    @property
    def _loop(self) -> asyncio.AbstractEventLoop | None:
        return (self._host or self)._own_loop

    def _connect(self) -> tuple[Dispatcher, Peer]:
        shared = self._host._connect()[0] if self._host else None
        if self._connected and shared not in (None, self._connected[0]):
            self._disconnect()
        if self._connected is None:
            dispatcher = shared or dispatcher_of(self.server, self._options)
            dispatcher.run.borrow_store(self._store)
            dispatcher.approvals.open_inbox_for_development()
            caller = self._caller_in(dispatcher)
            lists = self.progress, self.logs, self.asked, self.notifications
            peer = Peer(dispatcher, self._revision, caller, functools.partial(_note, *lists))
            self._connected = dispatcher, peer
        return self._connected

    def _caller_in(self, dispatcher: Dispatcher) -> Caller:
        implied = dispatcher.run.settings.implied_scopes
        return Caller.of(self._principal, implied) if self._principal else LOCAL

    def _disconnect(self) -> None:
        if self._connected:
            self._connected[1].close()
        self._connected = None

    async def __aenter__(self) -> Self:
        if self._running:
            raise errors.ConfigurationError("This client is already inside a `with`.")
        if self._host:
            raise errors.ConfigurationError(
                "Use `with` on the client that as_caller was called on."
            )
        self._disconnect()
        running = Running(self._connect()[0])
        try:
            await running.start()
        except Exception:
            self._disconnect()
            raise
        self._running, self._own_loop = running, asyncio.get_running_loop()
        return self

    async def __aexit__(self, *failure: object) -> None:
        assert self._running
        self._disconnect()
        running, self._running, self._own_loop = self._running, None, None
        await running.stop()

    def __enter__(self) -> Self:
        return _wait(self.__aenter__())

    def __exit__(self, *failure: object) -> None:
        _wait(self.__aexit__())

    async def _at_home(self, work: Coroutine[Any, Any, T]) -> T:
        """Run `work` on the loop where the start-up hooks ran, if this client is inside `with`."""
        if self._loop is _background_loop() is not asyncio.get_running_loop():
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop))
        return await work

    async def _send(self, method: str, params: JSON, answers: Any = None) -> PeerReply:
        peer = self._connect()[1]
        script = self._script if answers is None else Script(answers)
        capabilities = self._capabilities
        if capabilities is None:
            capabilities = _CAN_BE_ASKED if script else {}
            tool = self.server.get_tool(str(params.get("name"))) if method == "tools/call" else None
            if tool and spec_of(tool).declared.task == "required":
                capabilities = capabilities | {"extensions": {TASKS_EXTENSION: {}}}
        if self._shows_apps:
            apps = {APPS_EXTENSION: {"mimeTypes": [PAGE_TYPE]}}
            capabilities = capabilities | {"extensions": capabilities.get("extensions", {}) | apps}
        script = script or Script(None)
        reply = await self._at_home(peer.converse(method, params, capabilities, script))
        if reply.call and method == "tools/call":
            self._last_call = reply.call, script
        return reply

    def _accepted(self, reply: PeerReply) -> JSON:
        """The result, unless the request failed."""
        self.last_result = reply.message.get("result")
        if reply.call and reply.call.error:
            is_refusal = isinstance(reply.call.error, errors.ProtocolError) and reply.call.refusal
            _raise_failure(reply.call, is_refusal or reply.call.error)
        if "error" in reply.message:
            raise errors.ProtocolError(**reply.message["error"])
        return self.last_result or {}

    async def request_async(self, method: str, params: JSON | None = None) -> JSON:
        """Send any request, and get its result as on the wire, even one with `isError`."""
        reply = await self._send(method, params or {})
        self.last_result = reply.message.get("result")
        return self.last_result or self._accepted(reply)

    async def call_tool_async(
        self, name: str, arguments: Mapping[str, Any] | None = None, *, answers: Any = None
    ) -> Any:
        """What the function returned. An `isError` result is raised.

        The value may have fields that the wire leaves out. `last_result` has what a client gets.
        """
        params = {"name": name, "arguments": dict(arguments or {})}
        return await self._value(await self._send("tools/call", params, answers))

    async def resend_async(self) -> Any:
        """Send the last call's last round again, with its answers, as after a lost reply."""
        if self._last_call is None:
            raise errors.ConfigurationError("There is no call to resend: use call_tool first.")
        call, script = self._last_call
        if call.journal and call.journal.round and not self._revision.stateless:
            raise errors.ConfigurationError(
                "A handshake client's answer is not in its call, so it cannot be resent. "
                "Calling again asks again. Use the default revision to test a resend."
            )
        params = {name: value for name, value in call.params.items() if name != "_meta"}
        work = self._connect()[1].converse(call.method, params, call.client.capabilities, script)
        return await self._value(await self._at_home(work))

    async def _value(self, reply: PeerReply) -> Any:
        result, call = self._accepted(reply), reply.call
        assert call and self._last_call
        is_own = result.get("resultType") != "task"
        if not is_own:
            work = self._connect()[1].follow(result, call.client.capabilities, self._last_call[1])
            result = self._accepted(await self._at_home(work))
        if result.get("isError"):
            texts = (block["text"] for block in result["content"] if "text" in block)
            raise errors.ToolExecutionError("\n".join(texts))
        if is_own and call.value is not NO_VALUE and not isinstance(call.value, Iterator):
            return call.value
        if call.tool is None:  # An interceptor has answered in the tool's place.
            return result
        return call.tool.restore(without_mark(result))

    async def _list(self, method: str, kind: str) -> list[Listed]:
        items: list[list[JSON]] = []
        page: JSON = {}
        while not items or "nextCursor" in page:
            page = await self.request_async(method, present(cursor=page.get("nextCursor")))
            items.append(page[kind])
        return [Listed(**_pythonic(item)) for each in items for item in each]

    async def list_tools_async(self) -> list[Listed]:
        """The tools that this client is shown, from every page."""
        return await self._list("tools/list", "tools")

    async def list_resources_async(self) -> list[Listed]:
        """The resources that this client is shown, from every page."""
        return await self._list("resources/list", "resources")

    async def list_resource_templates_async(self) -> list[Listed]:
        """The resource templates that this client is shown, from every page."""
        return await self._list("resources/templates/list", "resourceTemplates")

    async def list_prompts_async(self) -> list[Listed]:
        """The prompts that this client is shown, from every page."""
        return await self._list("prompts/list", "prompts")

    async def read_resource_async(self, uri: str, *, answers: Any = None) -> EmbeddedResource:
        """Read the resource at a URI."""
        reply = await self._send("resources/read", {"uri": uri}, answers)
        return from_contents(self._accepted(reply)["contents"][0])

    async def get_prompt_async(
        self, name: str, arguments: Mapping[str, Any] | None = None, *, answers: Any = None
    ) -> PromptResult:
        """Get a prompt's messages for these arguments."""
        params = {"name": name, "arguments": dict(arguments or {})}
        result = self._accepted(await self._send("prompts/get", params, answers))
        messages = [
            Message(from_block(each["content"]), each["role"]) for each in result["messages"]
        ]
        return PromptResult(messages, result.get("description"))

    async def complete_async(
        self, name: str, argument: str, value: str = "", others: Mapping[str, str] | None = None
    ) -> list[str]:
        """Completions for an argument of a prompt, by its name, or of a template, by its URI."""
        kind, key = ("resource", "uri") if "{" in name else ("prompt", "name")
        params = {
            "ref": {"type": f"ref/{kind}", key: name},
            "argument": {"name": argument, "value": value},
            "context": {"arguments": dict(others or {})},
        }
        return list(
            (await self.request_async("completion/complete", params))["completion"]["values"]
        )

    async def approve_async(self, code: str, approved: bool = True) -> None:
        """Answer as a person would with `mcptoolforge approve CODE`."""
        if not await Requests(self._store).answer_code(code, approved):
            raise errors.ConfigurationError(f"Nothing waits for approval under the code {code!r}.")

    def _at_inbox(self) -> DevInbox:
        dispatcher = self._connect()[0]
        return DevInbox(
            dispatcher.approvals.open_inbox_for_development(),
            Requests(self._store),
            self._caller_in(dispatcher),
        )

    async def list_approvals_async(self, status: str = "waiting") -> list[JSON]:
        """The requests that this client's person sees in the inbox, the newest first.

        Each is as the inbox's API gives it. `status` may also be "past", "all", or one such as
        "declined".
        """
        return await self._at_inbox().requests(status)

    async def decide_async(
        self,
        id: str,
        decision: Literal["approve", "decline", "withdraw"] = "approve",
        *,
        note: str | None = None,
        version: int | None = None,
        grant: bool = False,
    ) -> JSON:
        """Answer a request in the inbox as this client's person, and get it as it then stands.

        If that was the last approval that it needed, this waits until the write has ended. What
        the inbox would refuse raises `ConfirmationError`. `version` is the newest if left out.
        `grant` takes the request's offer of a grant.
        """
        return await self._at_home(self._at_inbox().decide(id, decision, note, version, grant))

    async def audit_async(
        self, view: Literal["writes", "others", "outbound", "all"] = "writes"
    ) -> list[JSON]:
        """The audit trail, oldest first. "others" are refusals, audited reads and rule changes."""
        return [record.as_json() async for record in self._store.trail.records(view)]

    async def settle_async(self, id: str, happened: bool, note: str | None = None) -> None:
        """Say as a person would with `mcptoolforge settle ID` whether a write took effect."""
        settlement = by_a_person("test", happened, note)
        refusal = await self._store.settling.settle_record(id, settlement)
        if refusal:
            raise errors.ConfigurationError(f"{id} cannot be settled: {refusal.value}.")

    request = _blocking(request_async)
    call_tool = _blocking(call_tool_async)
    resend = _blocking(resend_async)
    list_tools = _blocking(list_tools_async)
    list_resources = _blocking(list_resources_async)
    list_resource_templates = _blocking(list_resource_templates_async)
    list_prompts = _blocking(list_prompts_async)
    read_resource = _blocking(read_resource_async)
    get_prompt = _blocking(get_prompt_async)
    complete = _blocking(complete_async)
    approve = _blocking(approve_async)
    list_approvals = _blocking(list_approvals_async)
    decide = _blocking(decide_async)
    audit = _blocking(audit_async)
    settle = _blocking(settle_async)
    advance = _blocking(advance_async)
    set_exposed = _blocking(set_exposed_async)


def _note(
    progress: list[JSON],
    logs: list[JSON],
    asked: list[Asked],
    notifications: list[JSON],
    heard: JSON | Asked,
) -> None:
    if isinstance(heard, Asked):
        asked.append(heard)
        return
    notifications.append(heard)
    if heard["method"] == "notifications/progress":
        progress.append(heard["params"])
    elif heard["method"] == "notifications/message":
        logs.append(heard["params"])


def _pythonic(item: JSON) -> JSON:
    """The fields of `Listed`, read from a list item.

    Other fields, which a gateway may pass on, are dropped.
    """
    named = {re.sub("([A-Z])", r"_\1", key).lower().lstrip("_"): item[key] for key in item}
    return {field.name: named.get(field.name) for field in dataclasses.fields(Listed)}


def _raise_failure(call: Call, error: BaseException) -> NoReturn:
    is_specific = (
        isinstance(error, errors.MCPToolForgeError) and type(error) is not errors.ToolError
    )
    if is_specific or error is call.middleware_error or call.method not in _FAILURES:
        raise error
    name = call.tool.name if call.tool else call.params.get("name") or call.params.get("uri")
    is_written = isinstance(error, errors.ToolError)
    text = str(error) if is_written else f"'{name}' failed with {type(error).__name__}: {error}"
    raise _FAILURES[call.method](text) from error

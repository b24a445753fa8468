"""From a request to its reply. Every transport, and the test client, goes through here."""

import asyncio
import contextlib
from functools import partial
from typing import Any

from mcptoolforge._approvals.service import ApprovalService
from mcptoolforge._calls import tracing
from mcptoolforge._calls.call import Call, CallStage, Channel, Handler
from mcptoolforge._calls.failures import for_client, sole
from mcptoolforge._calls.masking import masker_of, with_provider_tokens
from mcptoolforge._calls.spans import Span
from mcptoolforge._catalog.completion import complete
from mcptoolforge._catalog.listings import Listing, cache_hints
from mcptoolforge._catalog.prompts import PROMPTS, get_prompt
from mcptoolforge._catalog.registry import Registry
from mcptoolforge._catalog.resources import RESOURCES, TEMPLATES, Resources
from mcptoolforge._catalog.subscriptions import Notices
from mcptoolforge._engine import bridge, handshake
from mcptoolforge._extensions.extension import Extension
from mcptoolforge._extensions.relay import Relay
from mcptoolforge._protocol import jsonrpc, revisions
from mcptoolforge._protocol.apps import APPS_EXTENSION, PAGE_TYPE
from mcptoolforge._protocol.client import Client
from mcptoolforge._protocol.jsonrpc import INVALID_PARAMS, JSON, RequestId, present
from mcptoolforge._protocol.outcomes import Outcome, Renderer, error_outcome
from mcptoolforge._protocol.revisions import META_VERSION, REVISIONS, TARGET_PARAM
from mcptoolforge._protocol.values import clipped, one_line
from mcptoolforge._questions.seal import Binding, seal, unseal
from mcptoolforge._run.callers import Caller
from mcptoolforge._run.run import Run
from mcptoolforge._signatures.privacy import masked_arguments
from mcptoolforge._tasks.extension import TasksExtension
from mcptoolforge._tools.own_names import CARD_TOOL
from mcptoolforge._tools.toolbox import Toolbox
from mcptoolforge.errors import MCPToolForgeError, ProtocolError

_SUBJECTS = {"tools/call": "Tool", "prompts/get": "Prompt", "resources/read": "Resource"}


class Dispatcher:
    def __init__(self, registry: Registry, run: Run, info: JSON, instructions: str | None) -> None:
        self.registry = registry
        self.run = run
        self.info = info
        self._instructions = instructions
        self.relays: list[Relay] = []
        self.render = Renderer(info).render
        tasks = TasksExtension(self)
        self.extensions: list[Extension] = []
        self.approvals = ApprovalService(self, tasks, self._converse)
        self.toolbox = Toolbox(registry, run, tasks, self.approvals)
        self.resources = Resources(registry, run)
        self.notices = Notices(run, self.resources)
        self._read_resource = self.resources.contents
        self._extension_methods: set[str] = set()
        # For each method, the parameter that names what it is about.
        self.named_by = dict(TARGET_PARAM)
        self._listings = [
            Listing("tools", self.toolbox.listed),
            Listing("prompts", PROMPTS.of(registry).values),
            Listing("resources", RESOURCES.of(registry).values, self._directories),
            Listing("resourceTemplates", TEMPLATES.of(registry).values),
        ]
        self._bare_handlers: dict[str, Handler] = {
            "tools/call": self.toolbox.call,
            "prompts/get": partial(get_prompt, registry),
            "resources/read": self.resources.read,
            "completion/complete": partial(complete, registry),
            "subscriptions/listen": self.notices.listen,
            "server/discover": self._discover,
            **{m: each.page for m, each in zip(revisions.LISTS, self._listings, strict=True)},
            **{method: partial(handler, self) for method, handler in handshake.HANDLERS.items()},
        }
        for method, wrap in (
            ("tools/list", self.approvals.list_tools),
            ("resources/read", self.approvals.read_resource),
        ):
            self._bare_handlers[method] = partial(wrap, self._bare_handlers[method])
        self._handlers = self._bare_handlers
        self._add(tasks)
        self.changed("wiring", None)
        registry.watchers.add(self)

    def _add(self, extension: Extension) -> None:
        self.extensions.append(extension)
        for name, method in extension.methods.items():
            self._bare_handlers[name] = method.handle
            self._extension_methods.add(name)
            if method.named_by:
                self.named_by[name] = method.named_by

    def _add_declared_extensions(self, family: list[Registry]) -> None:
        declared = {key: make for each in family for key, make in each.extensions.items()}
        added = {extension.id for extension in self.extensions}
        for key, make in declared.items():
            if key not in added:
                self._add(make(self))

    def _wrap_handlers(self) -> None:
        from mcptoolforge._engine.intercept import intercepted

        layers = tuple(self.registry.interceptors)
        self._handlers = {
            method: intercepted(handler, layers, self.toolbox)
            for method, handler in self._bare_handlers.items()
        }

    def _add_relays(self, family: list[Registry]) -> None:
        for registry in family:
            if registry.relay and registry.relay not in self.relays:
                self.relays.append(registry.relay)
                known = set(self._bare_handlers)
                parts = self.toolbox.guards, self.toolbox.access, self.resources
                registry.relay.wrap(self.registry, self._bare_handlers, *parts)
                self._extension_methods |= self._bare_handlers.keys() - known

    def instructions_for(self, caller: Caller) -> str | None:
        relayed = (relay.instructions_for(caller, self.toolbox.access) for relay in self.relays)
        parts = [self._instructions, *relayed]
        return "\n\n".join(filter(None, parts)) or None

    def _directories(self) -> list[Any]:
        templates = list(TEMPLATES.of(self.registry).values())
        return [each for each in templates if hasattr(each, "files")]

    def check(self) -> None:
        """Raise each configuration error that can be found at start-up."""
        self.toolbox.check()
        self.approvals.check()
        for extension in self.extensions:
            extension.check()

    def check_new_mount(self) -> None:
        self.toolbox.access.check_patterns()
        self.toolbox.access.check_mounts()

    def changed(self, what: str, uri: str | None) -> None:
        self.toolbox.changed(what)
        self.approvals.forget_lists()
        if what == "wiring":
            family = self.registry.family()
            subscribers = [each for registry in family for each in registry.subscribers]
            self.run.subscribers = list({id(each.fn): each for each in subscribers}.values())
            self.run.subscribers += self.run.own_subscribers
            self.run.overrides = [registry.overrides for registry in family]
            self._add_declared_extensions(family)
            self._add_relays(family)
            if self.registry.interceptors:
                self._wrap_handlers()
            return
        if uri is None:
            for listing in self._listings:
                listing.forget()
        self.notices.changed(what.replace("resourceTemplates", "resources"), uri)

    def changed_for(self, identity: str, changes: list[tuple[str, str | None]]) -> None:
        self.notices.send(changes, identity)

    def capabilities(self, call: Call | None = None) -> JSON:
        extensions = {key: each for relay in self.relays for key, each in relay.extensions.items()}
        extensions |= present(**{each.id: each.capability() for each in self.extensions})
        if call and self.approvals.cards_for(call):
            extensions[APPS_EXTENSION] = {"mimeTypes": [PAGE_TYPE]}
        # Declare every capability, since tools, prompts and resources can be added while the server
        # runs.
        return present(
            tools={"listChanged": True},
            prompts={"listChanged": True},
            resources={"listChanged": True, "subscribe": True},
            logging={},
            completions={},
            extensions=extensions or None,
        )

    async def _discover(self, call: Call) -> Outcome:
        settings = self.run.settings
        fields = {"supportedVersions": list(REVISIONS), "capabilities": self.capabilities(call)}
        fields |= cache_hints(
            settings, is_private=bool(settings.auth or self.approvals.cards_for(call))
        )
        return Outcome(fields | present(instructions=self.instructions_for(call.caller)))

    def admit(
        self,
        request_id: RequestId,
        message: JSON,
        caller: Caller,
        channel: Channel,
        known: Client | None = None,
    ) -> Call:
        """Make the call for a request. `known` is the client of a handshake, if there was one."""
        method, params = message.get("method"), message.get("params")
        if type(method) is not str or message.get("jsonrpc") != "2.0":
            reason = 'Invalid request: it needs "jsonrpc": "2.0" and a method'
            raise ProtocolError(jsonrpc.INVALID_REQUEST, reason)
        if type(params) is not dict:
            params = jsonrpc.object_param(message, "params")
        meta = params.get("_meta")
        if type(meta) is dict and META_VERSION in meta and method != "initialize":
            client = _client_of(meta, known)
        else:
            client = handshake.client_for(method, params, known)
        if method not in client.revision.methods and not self._is_added(method, client):
            reason = f"Method not found: {one_line(clipped(method))}"
            raise ProtocolError(jsonrpc.METHOD_NOT_FOUND, reason)
        return Call(
            self.run, request_id, method, params, client, caller, channel, self._read_resource
        )

    def _is_added(self, method: str, client: Client) -> bool:
        return method in self._extension_methods and "extensions" not in client.revision.lacks

    async def answer(self, call: Call) -> bytes:
        """Run the call, and return its encoded reply. Only a cancellation is raised."""
        try:
            if call.params.get("name") == CARD_TOOL:
                outcome = await self.approvals.answer_card(call)
            else:
                outcome = await self._converse(call)
                if "isError" in outcome.fields:
                    outcome = await self.approvals.see_through(call, outcome)
            return jsonrpc.result_reply(call.id, self.render(outcome, call.client.revision))
        except ProtocolError as error:
            call.refusal = error
            return jsonrpc.error_reply(call.id, error)
        finally:
            call.stage = CallStage.ANSWERED

    async def _converse(self, call: Call) -> Outcome:
        """Runs one round, or for a handshake client as many rounds as its questions take."""
        outcome = await (self._observed(call) if self.run.subscribers else self._round(call))
        while outcome.kind == "input_required" and not call.client.revision.stateless:
            await bridge.put_questions(call, outcome.fields["inputRequests"])
            outcome = await self.round(call)
        return outcome

    async def round(self, call: Call) -> Outcome:
        """Runs the handler once. It raises only `ProtocolError`, or a cancellation."""
        return await (self._observed(call) if self.run.subscribers else self._round(call))

    async def _round(self, call: Call) -> Outcome:
        try:
            params = call.params
            if "requestState" in params or "inputResponses" in params:
                await self._resume(call)
            try:
                outcome = await self._handlers[call.method](call)
                if call.interruption is None:
                    return outcome
            except BaseException as error:
                if call.interruption is None or _ends_the_call(error):
                    raise
                # The traceback is dropped, because its frames refer back to the error and would
                # keep the whole round in memory.
                error.__traceback__ = None
            return await self._suspend(call)
        except BaseException as error:
            if _ends_the_call(error):
                raise
            call.error = sole(error)
            failure = for_client(call, _subject(call), error)
        if isinstance(failure, ProtocolError):
            raise failure
        return error_outcome(str(failure))

    async def _suspend(self, call: Call) -> Outcome:
        journal = call.open_journal()
        if call.handover and not journal.pending:
            return await call.handover(call)
        if call.method not in TARGET_PARAM:
            raise MCPToolForgeError("Only a tool, a prompt or a resource can ask a question.")
        fields: JSON = {"inputRequests": journal.end_round()}
        if call.client.revision.stateless and not call.task:
            secret = await self.run.store.ledger.secret()
            fields["requestState"] = seal(journal, self._binding(call), secret)
        return Outcome(fields, kind="input_required")

    async def _resume(self, call: Call) -> None:
        if call.method not in TARGET_PARAM or not call.client.revision.stateless:
            return
        responses = jsonrpc.object_param(call.params, "inputResponses")
        if call.params.get("requestState") is None:
            call.open_journal().unsolicited = responses
        else:
            secret = await self.run.store.ledger.secret()
            call.journal = unseal(call.params["requestState"], self._binding(call), secret)
            call.journal.take(responses)

    def _binding(self, call: Call) -> Binding:
        """What a `requestState` is bound to, so that it fits no other request."""
        target = call.params.get(TARGET_PARAM[call.method])
        request = [call.method, target, call.params.get("arguments") or {}]
        if call.method == "tools/call":
            with contextlib.suppress(MCPToolForgeError):  # The handler reports this error later.
                request = self.toolbox.bound_request(call) or request
        return Binding(self.run.name, call.caller.identity, request)

    async def _observed(self, call: Call) -> Outcome:
        if call.method not in TARGET_PARAM:
            return await self._round(call)
        name, arguments = str(call.params.get(TARGET_PARAM[call.method])), None
        masker = None
        if any(subscriber.wants_payloads for subscriber in self.run.subscribers):
            masker = masker_of(call)
        if call.method == "tools/call":
            try:
                served, sent = self.toolbox.target(call)
                name = served.name
                arguments = served.masked(sent, masker) if masker else None
            except MCPToolForgeError:
                pass  # The handler reports this error later.
        elif call.method == "prompts/get" and name in PROMPTS.of(self.registry):
            sent = call.params.get("arguments") or {}
            if masker and isinstance(sent, dict):
                declared = PROMPTS.of(self.registry)[name].arguments
                arguments = masker.for_record(masked_arguments(declared, sent, masker))
        span = Span(call, clipped(name, 500), _attributes(call), None)
        span.arguments = arguments
        with span:
            outcome = await self._round(call)
            if masker:
                result = {k: v for k, v in outcome.as_json().items() if k != "requestState"}
                span.result = with_provider_tokens(masker, call).output(result)
            if call.error:
                span.failed(call.error)
            elif outcome.kind == "input_required":
                span.outcome = "input_required"
            elif outcome.fields.get("isError"):
                span.outcome = "error"
        return outcome


def _client_of(meta: JSON, known: Client | None) -> Client:
    version = meta[META_VERSION]
    if type(version) is not str:
        raise ProtocolError(INVALID_PARAMS, f"Invalid params: '{META_VERSION}' must be a string")
    revision = REVISIONS.get(version)
    if revision is None or not revision.stateless:
        if revision and known:
            return known
        raise unsupported_version(version)
    capabilities = meta.get(revisions.META_CAPABILITIES)
    if type(capabilities) is not dict:
        reason = f"Invalid params: _meta needs the object '{revisions.META_CAPABILITIES}'"
        raise ProtocolError(INVALID_PARAMS, reason)
    level = meta.get(revisions.META_LOG_LEVEL)
    level = None if level is None else handshake.checked_level(level)
    return Client(revision, capabilities, meta.get(revisions.META_CLIENT), level)


def unsupported_version(version: str) -> ProtocolError:
    hint = ": it begins with initialize" if version in REVISIONS else ""
    data = {"supported": list(REVISIONS), "requested": clipped(version)}
    return ProtocolError(jsonrpc.UNSUPPORTED_VERSION, f"Unsupported protocol version{hint}", data)


def _ends_the_call(error: BaseException) -> bool:
    """True if the error means that the call itself was cancelled or closed.

    A `CancelledError` that nobody asked for is an ordinary failure of the user's code.
    """
    if isinstance(error, asyncio.CancelledError):
        task = asyncio.current_task()
        return bool(task and task.cancelling())
    return isinstance(error, GeneratorExit)


def _subject(call: Call) -> str:
    if call.method not in _SUBJECTS:
        return call.method
    name = call.tool.name if call.tool else call.params.get(TARGET_PARAM[call.method])
    return f"{_SUBJECTS[call.method]} '{name}'"


def _attributes(call: Call) -> JSON:
    return present(
        method=call.method,
        request_id=call.id,
        protocol_version=call.client.revision.version,
        transport=call.run.transport,
        caller=call.caller.identity,
        session_id=call.session.id if call.session else None,
        **tracing.received(call),
    )

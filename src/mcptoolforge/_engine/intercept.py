"""Interceptors: the user's functions around requests of every kind.

They wrap a method's handler. So the scope checks and the write gate run inside them, while
questions and `requestState` are handled outside. They get copies of the request's data, and can
change only the result.
"""

import contextlib
import copy
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import Any

from pydantic_core import from_json

from mcptoolforge._calls.call import NO_VALUE, Call, Handler
from mcptoolforge._protocol.jsonrpc import JSON, encode
from mcptoolforge._protocol.outcomes import Outcome, Renderer
from mcptoolforge._protocol.values import sendable
from mcptoolforge._run.callers import Principal
from mcptoolforge._signatures.callables import name_of
from mcptoolforge._tools.spec import Tool
from mcptoolforge._tools.toolbox import Toolbox
from mcptoolforge.errors import ConfigurationError, MCPToolForgeError

Interceptor = Callable[["InterceptedRequest", Callable[[], Awaitable[JSON]]], Awaitable[JSON]]

# For each method whose result clients may cache, the list that the result must have.
_CACHED = {
    "tools/list": "tools",
    "prompts/list": "prompts",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
    "resources/read": "contents",
    "skills/list": "skills",
}
_REQUIRED_LIST = _CACHED | {"tools/call": "content", "prompts/get": "messages"}


class InterceptedRequest:
    """A request, as an interceptor sees it. It is read-only, and only the server makes one."""

    def __init__(self, call: Call, toolbox: Toolbox, /) -> None:
        self._call = call
        self._toolbox = toolbox

    @property
    def method(self) -> str:
        """The JSON-RPC method, such as "tools/call"."""
        return self._call.method

    @cached_property
    def _params(self) -> JSON:
        return copy.deepcopy(self._call.params)

    @property
    def params(self) -> Mapping[str, Any]:
        """A copy of the parameters, as they were sent."""
        return MappingProxyType(self._params)

    @property
    def principal(self) -> Principal | None:
        """Who is calling. None on stdio, and over HTTP with no `auth`."""
        return self._call.caller.principal

    @property
    def headers(self) -> Mapping[str, str]:
        """The HTTP request's headers. Empty on stdio."""
        return self._call.headers

    @property
    def tool(self) -> Tool | None:
        """The tool that a `tools/call` would run, even one that it reaches through tool search."""
        if self.method == "tools/call":
            with contextlib.suppress(MCPToolForgeError):  # `call_next` reports this error.
                return self._toolbox.target(self._call)[0].spec.public
        return None


def intercepted(handler: Handler, layers: Sequence[Interceptor], toolbox: Toolbox) -> Handler:
    async def handle(call: Call) -> Outcome:
        run = _InterceptorRun(call, handler, layers, InterceptedRequest(call, toolbox))
        try:
            outcome = await run.outcome()
        except Exception as error:
            await note_if_kept_back(run, call, error)
            raise
        await note_if_kept_back(run, call, outcome)
        return outcome

    async def note_if_kept_back(
        run: _InterceptorRun, call: Call, reply: Outcome | Exception
    ) -> None:
        if call.method == "tools/call" and not run.has_reached_handler:
            with contextlib.suppress(MCPToolForgeError):  # The call names no tool of this caller.
                served, sent = toolbox.target(call)
                await served.note_kept_back(call, sent, reply)

    return handle


class _InterceptorRun:
    """One request's way through the interceptors, and back."""

    def __init__(
        self,
        call: Call,
        handler: Handler,
        layers: Sequence[Interceptor],
        request: InterceptedRequest,
    ) -> None:
        self._call = call
        self._handler = handler
        self._layers = layers
        self._request = request
        self.has_reached_handler = False
        # What the handler gave, and its JSON.
        self._given: tuple[Outcome, bytes] | None = None

    async def outcome(self) -> Outcome:
        result = await self._enter(0)
        if "cacheScope" in result or self._call.method in _CACHED:
            # An interceptor may give the next caller another result, so no cache may share this
            # one.
            result = {"ttlMs": 0, **result, "cacheScope": "private"}
        data = encode(sendable(result))
        if self._given and data == self._given[1]:
            return self._given[0]
        self._call.value = NO_VALUE
        outcome = Outcome(from_json(data), kind=self._given[0].kind if self._given else "complete")
        self._check(outcome)
        return outcome

    async def _enter(self, depth: int) -> JSON:
        if depth == len(self._layers):
            self.has_reached_handler = True
            outcome = await self._handler(self._call)
            self._given = outcome, encode(outcome.as_json())
            # Interceptors get a copy, because a list's outcome is reused for other callers.
            copied: JSON = from_json(self._given[1])
            return copied
        layer, may_call_on = self._layers[depth], True

        async def call_next() -> JSON:
            nonlocal may_call_on
            if not may_call_on:
                raise ConfigurationError(
                    f"The interceptor '{name_of(layer)}' may call on only once, before it returns."
                )
            may_call_on = False
            return await self._enter(depth + 1)

        try:
            result = await layer(self._request, call_next)
        finally:
            may_call_on = False
        if not isinstance(result, dict):
            raise ConfigurationError(
                f"The interceptor '{name_of(layer)}' returned a {type(result).__name__}. "
                "Return a dict, such as what `await call_next()` gives."
            )
        return result

    def _check(self, outcome: Outcome) -> None:
        """Refuse a result that cannot be encoded, while the client can still be sent an error."""
        method = self._call.method
        required = _REQUIRED_LIST.get(method) if outcome.kind == "complete" else None
        if required and not isinstance(outcome.fields.get(required), list):
            raise ConfigurationError(
                f"An interceptor's result for {method} needs a list under '{required}'."
            )
        try:
            Renderer({}).render(outcome, self._call.client.revision)
        except (AttributeError, KeyError, TypeError) as error:
            raise ConfigurationError(
                f"An interceptor's result for {method} does not have the protocol's shape."
            ) from error

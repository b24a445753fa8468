"""A function that an agent's model may call."""

import asyncio
import inspect
from collections.abc import Callable
from functools import cached_property
from typing import Any

from mcptoolforge._calls.functions import Function
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.values import canonical
from mcptoolforge._signatures.arguments import Arguments
from mcptoolforge._signatures.callables import UnservableError, description_of, name_of
from mcptoolforge._tools.spec import Tool, compiled_of, is_guarded


class AgentFunction:
    def __init__(self, given: Callable[..., Any] | Tool) -> None:
        self._tool = given if isinstance(given, Tool) else None
        self._fn = given.fn if isinstance(given, Tool) else given
        self.name = given.name if isinstance(given, Tool) else name_of(given)
        self.description = self._tool.description if self._tool else description_of(self._fn)

    @cached_property
    def _function(self) -> Function:
        return Function(self._fn)

    @cached_property
    def arguments(self) -> Arguments:
        return compiled_of(self._tool).arguments if self._tool else self._function.own_arguments()

    def check(self) -> None:
        """Refuse a function that only a server may call.

        A server can register a function at any time, so this is checked more than once.
        """
        if is_guarded(self._fn):
            raise UnservableError(
                f"'{self.name}' is a write, is outbound or has rules, and the model would call it "
                "with nobody asked and nothing recorded; leave it out of tools, and have the "
                "agent return what should be done"
            )
        if self._tool and (self._tool.scopes or compiled_of(self._tool).validator):
            raise UnservableError(
                f"the tool '{self.name}' has scopes or a validator, which the model's calls would "
                "go round; if that is intended, put its function in tools"
            )
        if not self.name.replace("-", "_").replace(".", "_").isidentifier():
            raise UnservableError(f"'{self.name}' in tools needs a name; write it with def")
        if supplied := [*self._function.contexts, *self._function.dependencies]:
            raise UnservableError(
                f"parameter '{supplied[0]}' of '{self.name}' is supplied by a server, and an "
                "agent calls the function directly; bind it with functools.partial"
            )
        self._function.require_body(self.arguments.names)

    async def call(self, keywords: JSON) -> Any:
        function = self._function
        if function.is_async:
            value = function.call(**keywords)
        else:
            value = await asyncio.to_thread(function.call, **keywords)
        return canonical(await value if inspect.isawaitable(value) else value)

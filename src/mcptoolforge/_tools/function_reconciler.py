"""A write's `reconcile` function, and the arguments that are kept for it."""

import dataclasses
from collections.abc import AsyncIterable, Callable, Iterable, Iterator, Mapping, Sequence, Sized
from functools import partial
from numbers import Number
from typing import Any, cast

from pydantic import BaseModel

from mcptoolforge import errors
from mcptoolforge._calls.call import Call
from mcptoolforge._calls.invocation import Invocation
from mcptoolforge._calls.masking import new_masker
from mcptoolforge._calls.threads import detached
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._secrets.masking import Masker
from mcptoolforge._signatures.arguments import Arguments, ParameterArguments
from mcptoolforge._signatures.defaults import parse_completed, with_made_defaults
from mcptoolforge._signatures.privacy import masked_keywords
from mcptoolforge._tools.compiled import KEY, Compiled
from mcptoolforge._writes.target import Result


class FunctionReconciler:
    def __init__(
        self, compiled: Compiled, owner: object, encode: Callable[[Call, Any], Result]
    ) -> None:
        assert compiled.reconcile
        self._compiled = compiled
        self._function = compiled.reconcile
        self._owner = owner
        self._encode = encode
        inputs = [each for part in self._function.tree() for each in part.inputs.values()]
        names = {each.name for each in inputs}
        self.takes_key = KEY in names and KEY not in compiled.arguments.names
        # Arguments stay in the store until the outcome is known, so keep only those that
        # `reconcile` takes.
        self._arguments: Arguments = compiled.arguments
        self._sent_names: set[str] | None = None
        own = compiled.function.inputs
        takes_all = any(each.kind is each.VAR_KEYWORD for each in (*inputs, *own.values()))
        if isinstance(compiled.arguments, ParameterArguments) and not takes_all:
            self._arguments = ParameterArguments({n: own[n] for n in own if n in names}, {})
            self._sent_names = set(self._arguments.schema["properties"])

    def kept(self, sent: JSON, keywords: JSON) -> JSON:
        made = with_made_defaults(self._compiled.arguments, sent, keywords) or {"made": []}
        if self._sent_names is None or not sent.keys() <= self._compiled.arguments.place.declared:
            return {"sent": sent, "is_whole": True, **made}
        return {
            "sent": {name: sent[name] for name in sent if name in self._sent_names},
            "made": [each for each in made["made"] if each[0][0] in self._sent_names],
        }

    async def check(self, call: Call, kept: JSON) -> tuple[Result, Masker | None]:
        arguments = self._compiled.arguments if kept.get("is_whole") else self._arguments
        keywords = parse_completed(arguments, kept["sent"], kept)
        by_name = {KEY: call.open_journal().id} | arguments.by_name(keywords)
        result = await detached(call, self._invoke(call, by_name))
        if self._compiled.arguments.has_secrets and not kept.get("is_whole"):
            return result, None
        masker = new_masker(call)
        masked_keywords(arguments, keywords, masker)
        return result, masker

    async def _invoke(self, call: Call, by_name: JSON) -> Result:
        function = self._function
        in_thread = self._compiled.in_thread or self._compiled.function.is_async
        async with Invocation(
            call, self._owner, by_name, in_thread and not function.may_await
        ) as it:
            value = await it.invoke_by_name(function)
            if isinstance(value, AsyncIterable) and not isinstance(value, Iterable):
                value = [item async for item in value]
            # A cursor or a query set may use its database only now, so this needs the thread too.
            return await it.run_sync(partial(self._result_of, call, value))

    def _result_of(self, call: Call, value: object) -> Result:
        if not (isinstance(value, BaseModel) or dataclasses.is_dataclass(value)):
            value = _if_it_shows_a_write(value)
        returns = self._compiled.function.signature.return_type
        if value is True and returns in (None, type(None)):
            value = None
        return self._encode(call, value)


def _if_it_shows_a_write(value: object) -> object:
    """The value, with any rows read. Raises if it says that there is no write, or may say so."""
    # An object that can only be iterated may be a query, or a reply whose body is empty.
    may_be_a_reply = isinstance(value, Iterable) and not isinstance(value, Iterator | Sized)
    if may_be_a_reply or isinstance(value, Iterator):
        value = list(cast(Iterable[object], value))
    is_empty = isinstance(value, Sized) and not isinstance(value, str | bytes) and len(value) == 0
    if value is None or value is False or (is_empty and not may_be_a_reply):
        raise errors.NotDoneError("reconcile found no such write")
    if is_empty or _is_all_zeros(value):
        raise errors.ConfigurationError(
            "reconcile returned 0 or another empty value, which may be a count of matches or the "
            "write's result. Return None if the write was not made, or else the value in a "
            "ToolResult, such as ToolResult(structured_content=0)."
        )
    return value


def _is_all_zeros(value: object) -> bool:
    """`count(*)`, `EXISTS` and `max` give a row of 0, False or None even if nothing matches."""
    if isinstance(value, str | bytes | Number | None):
        return not value
    cells = list(value.values()) if isinstance(value, Mapping) else value
    return isinstance(cells, Sequence) and len(cells) > 0 and all(map(_is_all_zeros, cells))

"""The server's questions, put to the pages one at a time."""

import asyncio
import itertools
import json
import re
from typing import NamedTuple

from mcptoolforge._cli.dev import digits
from mcptoolforge._cli.dev.feed import Feed
from mcptoolforge._protocol.jsonrpc import JSON, encode, present
from mcptoolforge._signatures.callables import UnservableError
from mcptoolforge._signatures.schemas import compile_schema
from mcptoolforge.errors import ProtocolError

_REFUSED = -32000
_FRACTION = re.compile(r"-?[0-9]+\.[0-9]+")


class _Answered(NamedTuple):
    params: JSON
    # What was filled in, as JSON.
    content: str


class Questions:
    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._numbers = itertools.count(1)
        self._one_at_a_time = asyncio.Lock()
        self._open: dict[int, asyncio.Future[JSON]] = {}
        self._answered: list[_Answered] = []
        self._from_app = False

    @property
    def is_open(self) -> bool:
        return bool(self._open)

    def begin_call(self, from_app: bool) -> None:
        self._answered.clear()
        self._from_app = from_app

    async def require_leave(self, tool: str, arguments: str) -> None:
        """Ask the person before an app makes a write that the server itself will not confirm."""
        response = await self.ask("console/allow", {"tool": tool, "arguments": arguments})
        if response.get("action") != "accept":
            raise ProtocolError(_REFUSED, f"The person did not allow the app to call '{tool}'.")

    async def ask(self, method: str, params: JSON) -> JSON:
        async with self._one_at_a_time:
            number = next(self._numbers)
            self._open[number] = asyncio.get_running_loop().create_future()
            question = present(id=number, method=method, params=params, again=self._again(params))
            self._feed.set("question", question=question | {"from_app": self._from_app})
            try:
                response = await self._open[number]
            finally:
                self._open.pop(number, None)
                self._feed.set("question", question=None)
        content = response.get("content")
        if "requestedSchema" not in params or not isinstance(content, dict):
            return response
        self._answered.append(_Answered(params, digits.restored(encode(content)).decode()))
        return response | {"content": {name: _exact(value) for name, value in content.items()}}

    def answer(self, number: int, response: JSON) -> bool:
        waiting = self._open.pop(number, None)
        if waiting is None or waiting.done():
            return False
        waiting.set_result(response)
        return True

    def _again(self, params: JSON) -> JSON | None:
        """If this question was asked before, give the earlier answer and what is wrong with it.

        A server that rejects an answer asks again, and MCP has no field for the reason.
        """
        for answered in reversed(self._answered):
            if answered.params == params:
                problems = _problems(params["requestedSchema"], json.loads(answered.content))
                return {"content": answered.content, "problems": problems}
        return None


def _exact(value: object) -> object:
    """Send a number as text if a float would change it.

    A form describes a `Decimal` as a number. The server reads numbers as floats, but text exactly.
    """
    typed = digits.typed(value)
    if typed and _FRACTION.fullmatch(typed) and repr(float(typed)) != typed:
        return typed
    return value


def _problems(schema: JSON, content: JSON) -> list[JSON]:
    try:
        validator = compile_schema(schema, "The form", check_formats=True)
    except UnservableError:
        return []
    return [
        present(field=next(iter(error.instance_path), None), message=error.message)
        for error in validator.iter_errors(content)
    ]

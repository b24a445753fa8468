"""Turns the iterators in a tool's result into lists. Their code counts as the tool's body."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from typing import Any

from mcptoolforge._calls.call import Call

# Values of these types are never iterators, and a look-up in this set is a quick way to tell.
PLAIN = frozenset({str, int, float, bool, type(None), dict, list})
_CONTAINERS = (dict, list, tuple)
_TURN = 0.01


class Drain:
    """Consumes iterators.

    A write's iterator always runs to its end. A read's iterator stops early if the result is
    already too large, or if the call was cut off.
    """

    def __init__(self, is_write: bool, most_bytes: int | None) -> None:
        self._is_write = is_write
        self._most_items = most_bytes

    def _has_enough(self, call: Call, items: list[Any]) -> bool:
        if self._is_write:
            return False
        # Each item takes a byte or more, so the result will be refused as too large.
        is_too_long = self._most_items is not None and len(items) > self._most_items
        return is_too_long or call.cutoff is not None

    def outermost(self, call: Call, value: Any) -> Any:
        if type(value) in PLAIN or not isinstance(value, Iterator):
            return value
        items = []
        for item in value:
            items.append(item)
            if self._has_enough(call, items):
                break
        return items

    async def outermost_on_loop(self, call: Call, value: Any) -> Any:
        """Yields to the event loop between items, so that time-outs and other calls can run."""
        items: list[Any] = []
        if isinstance(value, AsyncIterator):
            source = value
        elif isinstance(value, Iterator):
            source = _as_async(value)
        else:
            return value
        next_turn = time.monotonic() + _TURN
        async for item in source:
            items.append(item)
            if self._has_enough(call, items):
                break
            if time.monotonic() > next_turn:
                await asyncio.sleep(0)
                next_turn = time.monotonic() + _TURN
        return items

    def nested(self, call: Call, value: Any) -> Any:
        """`value` itself, or a copy with a list in place of each iterator inside it."""
        try:
            if not _holds_iterator(value):
                return value
        except RecursionError:
            return value  # The value contains itself. The encoder will report that.
        value = self.outermost(call, value)
        if type(value) is dict:
            return {key: self.nested(call, item) for key, item in value.items()}
        return type(value)(self.nested(call, item) for item in value)


async def _as_async(iterator: Iterator[Any]) -> AsyncIterator[Any]:
    for item in iterator:
        yield item


def _holds_iterator(value: Any) -> bool:
    if type(value) in _CONTAINERS:
        return any(map(_holds_iterator, value.values() if type(value) is dict else value))
    return type(value) not in PLAIN and isinstance(value, Iterator)

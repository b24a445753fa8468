"""The events that the console sends to its pages. A page that opens later gets the same ones."""

import asyncio
import contextlib
import itertools
from collections import deque
from typing import Any

from mcptoolforge._protocol.jsonrpc import encode

MOST_ENTRIES = 10_000
MOST_BYTES = 64 * 2**20
_LONGEST_POLL = 20.0
# A call may have any number of entries of these kinds, so the oldest are dropped.
_LINES = ("wire", "output", "log", "progress")
# A start and an end for each step that a page shows, and one more step to say that there were more.
_MOST_KEPT_STEPS = 4002


class Feed:
    def __init__(self) -> None:
        self._last = 0
        self._history: deque[tuple[int, bytes]] = deque()
        self._bytes = 0
        self._last_forgotten = 0
        self._standing: dict[str, tuple[int, bytes]] = {}
        # The newest call of each item, and those calls' entries apart from their lines.
        self._newest_calls: dict[str, int] = {}
        self._kept: dict[int, list[tuple[int, bytes]]] = {}
        self._news = asyncio.Event()
        self._is_closed = False

    def add(self, kind: str, /, **fields: Any) -> None:
        """Add an event. The oldest events are dropped, except those of each item's newest call."""
        self._history.append(entry := self._entry(kind, fields))
        self._keep(kind, fields, entry)
        self._bytes += len(entry[1])
        while len(self._history) > (MOST_ENTRIES if self._bytes <= MOST_BYTES else 1):
            self._last_forgotten, forgotten = self._history.popleft()
            self._bytes -= len(forgotten)

    def _keep(self, kind: str, fields: dict[str, Any], entry: tuple[int, bytes]) -> None:
        if kind == "call":
            self._kept.pop(self._newest_calls.get(fields["item"], 0), None)
            self._newest_calls[fields["item"]] = fields["call"]
            self._kept[fields["call"]] = []
        kept = self._kept.get(fields["call"])
        if kept is None or kind in _LINES:
            return
        is_inner_step = kind == "step" and fields["step"]["parent_id"] is not None
        if not (is_inner_step and len(kept) > _MOST_KEPT_STEPS):
            kept.append(entry)

    def set(self, kind: str, /, **fields: Any) -> None:
        """Set a current state, which is kept until the next one of its kind replaces it."""
        self._standing[kind] = self._entry(kind, fields)

    def _entry(self, kind: str, fields: dict[str, Any]) -> tuple[int, bytes]:
        self._last += 1
        self._news.set()
        return self._last, encode({**fields, "kind": kind, "number": self._last})

    async def after(self, number: int) -> bytes:
        """A JSON array of the entries after `number`. If there are none, it waits for some."""
        if number >= self._last and not self._is_closed:
            self._news.clear()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._news.wait(), _LONGEST_POLL)
        entries = [entry for entry in self._standing.values() if entry[0] > number]
        entries += itertools.takewhile(lambda entry: entry[0] > number, reversed(self._history))
        if number < self._last_forgotten:
            kept = itertools.chain.from_iterable(self._kept.values())
            entries += (entry for entry in kept if number < entry[0] <= self._last_forgotten)
            gap = {"kind": "gap", "number": self._last_forgotten, "after": number}
            entries.append((self._last_forgotten, encode(gap)))
        # The sort is stable, so a gap follows a kept entry that has the same number.
        entries.sort(key=lambda entry: entry[0])
        return b"[%b]" % b",".join(data for _, data in entries)

    def close(self) -> None:
        self._is_closed = True
        self._news.set()

"""Verifies exports with only a public key. It needs no store, and reads one line at a time."""

import codecs
import contextlib
import io
import json
import re
from collections.abc import Iterable, Iterator
from typing import IO, Any, TypeVar

from mcptoolforge._audit import lines
from mcptoolforge._audit.lines import FeedPosition
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._secrets.signatures import is_signed
from mcptoolforge._store import links
from mcptoolforge._store.erasures import ErasureCheck, iso_time
from mcptoolforge._store.events import EventKind
from mcptoolforge._store.links import ChainLink, Head
from mcptoolforge._store.verifying import reason_in
from mcptoolforge.errors import ConfigurationError, MCPToolForgeError

T = TypeVar("T")

LONGEST_LINE = 256 * 2**20
# Reading a line raises one of these if the line does not have the shape that the feed writes.
_WRONG_SHAPE = (ValueError, LookupError, TypeError, RecursionError, ConfigurationError)


class ExportError(MCPToolForgeError):
    """An export of the audit trail does not verify. The message names the file and the line."""


class _LineError(Exception):
    """Says what is wrong with the line that is being read."""


def public_keys_in(texts: Iterable[str]) -> set[str]:
    """Each text is what `keys --public` has printed, perhaps with comments."""
    words = [word for text in texts for word in re.sub("#.*|\ufeff", "", text).lower().split()]
    if not words or not all(re.fullmatch("[0-9a-f]{64}", word) for word in words):
        # The text is not quoted, since it may be the secret key.
        raise ConfigurationError(
            "A public key is 64 hexadecimal digits. The server's operator gets it with "
            "`mcptoolforge keys --public`."
        )
    return set(words)


def verify_files(files: Iterable[tuple[str, IO[bytes]]], keys: set[str]) -> Iterator[str]:
    """Check the named files, oldest first. No summary is yielded unless all of them verify."""
    with contextlib.ExitStack() as stack:
        reader = _ExportReader(keys, stack)
        for name, file in files:
            reader.read(name, file)
        for trail in reader.trails.values():
            yield from trail.in_words()


def _texts_in(file: IO[bytes]) -> Iterator[str]:
    buffered = io.BufferedReader(file)  # type: ignore[type-var]
    # Windows PowerShell writes UTF-16 when output is sent to a file.
    is_wide = buffered.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = io.TextIOWrapper(buffered, "utf-16" if is_wide else "utf-8", errors="replace")
    while line := text.readline(LONGEST_LINE + 1):
        yield line


class _ExportReader:
    def __init__(self, keys: set[str], stack: contextlib.ExitStack) -> None:
        self._keys = keys
        self._stack = stack
        self.trails: dict[tuple[str, str], _ProvedTrail] = {}
        # The trail that is being read, until its signed head arrives.
        self._open: _ProvedTrail | None = None
        self._positions: dict[str, FeedPosition] = {}
        self._part = self._parts = 0

    def read(self, name: str, file: IO[bytes]) -> None:
        number, is_empty = 0, True
        try:
            for number, whole in enumerate(_texts_in(file), 1):
                if len(whole) > LONGEST_LINE:
                    raise _LineError(f"it is longer than {LONGEST_LINE:,} characters.")
                # Files that were joined into one may each have begun with a byte-order mark.
                if text := whole.strip("\ufeff\r\n"):
                    self._take(text, f"{name}, line {number}")
                    is_empty = False
            number += 1
            if is_empty:
                raise _LineError("the file is empty.")
            if self._open or self._part < self._parts:
                raise _LineError("it is missing. The export was cut off before its signed head.")
        except _LineError as error:
            raise _fault(f"{name}, line {number}", str(error)) from None

    def _take(self, text: str, place: str) -> None:
        try:
            line = json.loads(text)
            if line["type"] in lines.OPENINGS:
                self._begin(line, text)
            elif self._open is None:
                raise _LineError("it follows no opening line. It was added, or one was dropped.")
            elif line["type"] == "head":
                self._end(self._open, line, text, place)
            else:
                self._step(self._open, line, text, place)
        except _WRONG_SHAPE:
            raise _LineError("it was changed or cut off, or is no line of an export.") from None

    def _begin(self, line: JSON, text: str) -> None:
        _require_same(lines.with_checksum(line), text)
        if line["format"] != lines.FORMAT:
            raise _LineError("this export has a newer format. Upgrade mcptoolforge.")
        if line["type"] == "missing" or (self._open and line["type"] == "purged"):
            raise _LineError("events were gone from the store when this was exported.")
        if self._open:
            raise _LineError("it opens an export, though the one before has no signed head.")
        is_next = (line["part"], line["parts"]) == (self._part + 1, self._parts)
        if not (is_next if self._part < self._parts else line["part"] == 1):
            raise _LineError("the part of another server was dropped or moved before it.")
        self._part, self._parts = _of_type(int, line["part"]), _of_type(int, line["parts"])
        self._positions = lines.positions_in(_of_type(str, line["cursor"]))
        key = _of_type(str, line["server"]), _of_type(str, line["trail"])
        after = ChainLink(_of_type(int, line["after"]), _of_type(str, line["hash"]))
        if not 0 <= after.number < 2**62 or (after.number == 0 and after.hash):
            raise ValueError
        if key not in self.trails:
            # A trail's mark is not signed, so changing the mark must not hide a gap between
            # exports.
            if after.number and any(each.is_earlier(key[0], line) for each in self.trails.values()):
                raise _LineError("it does not join the export before, which is of another store.")
            erasures = self._stack.enter_context(contextlib.closing(ErasureCheck()))
            self.trails[key] = _ProvedTrail(*key, after, set(self._keys), erasures)
        self._open = self.trails[key]
        self._open.join(after, line)

    def _step(self, trail: "_ProvedTrail", line: JSON, text: str, place: str) -> None:
        row = lines.row_in(line)
        trail.step(row, place)
        self._positions[trail.mark] = self._positions[trail.mark].after_event(row)
        _require_same(lines.event_line(row, lines.cursor_of(self._positions)), text)

    def _end(self, trail: "_ProvedTrail", line: JSON, text: str, place: str) -> None:
        signed = _of_type(str, line["statement"]), _of_type(str, line["signature"])
        self._positions[trail.mark] = self._positions[trail.mark].after_head()
        cursor = lines.cursor_of(self._positions)
        _require_same(lines.head_line(trail.server, *signed, cursor), text)
        trail.end(*signed)
        self._open = None


class _ProvedTrail:
    """What the exports so far prove of one trail."""

    def __init__(
        self, server: str, mark: str, after: ChainLink, keys: set[str], erasures: ErasureCheck
    ) -> None:
        self.server = server
        self.mark = mark
        self._keys = keys
        self._erasures = erasures
        self._after = self._last = after
        self._opening: JSON = {}
        self._head = Head(server)
        self._exports = 0
        self._times: list[str] = []
        self._notes: list[str] = []

    def is_earlier(self, server: str, opening: JSON) -> bool:
        """Whether this trail is of `server`, and is missing from the cursor in `opening`."""
        is_beside = self.mark in lines.positions_in(opening["cursor"])
        return server == self.server and not is_beside

    def join(self, after: ChainLink, opening: JSON) -> None:
        if after[:2] != self._last[:2]:
            raise _LineError(
                f"it does not join the export before. That ends with event {self._last.number}, "
                f"and this goes on after event {after.number}. {_why_apart(opening['type'])}"
            )
        self._opening = opening

    def step(self, row: Any, place: str) -> None:
        expected = self._last.number + 1
        if _of_type(int, row.link) != expected:
            raise _LineError(
                f"it has event {row.link} where event {expected} must be. A line was dropped, "
                "added or moved."
            )
        link = links.link_after(self._last, row)
        is_written_over = row.erased_digest is not None and not links.is_blank(row)
        if link.hash != row.link_hash or row.server != self.server or is_written_over:
            raise _LineError(f"event {row.link} was changed, or does not follow the line before.")
        self._last = link
        self._erasures.note(row, place)
        self._times = [*(self._times[:1] or [iso_time(row.at)]), iso_time(row.at)]
        if row.kind == EventKind.KEY_CHANGED:
            self._follow_hand_over(row)
        elif row.kind in (EventKind.RESTORED, EventKind.BROKEN):
            self._notes.append(f"Event {row.link} says '{row.outcome}': {reason_in(row)}.")

    def _follow_hand_over(self, row: Any) -> None:
        """A new key replaces the old one only if the old one is trusted and has signed for it."""
        with contextlib.suppress(*_WRONG_SHAPE):
            details = json.loads(row.details)
            statement, signature = _of_type(str, details["statement"]), details["signature"]
            what, server, _, _, old, new = json.loads(statement)
            is_ours = (what, server) == ("hand over", self.server) and old in self._keys
            if is_ours and is_signed(old, statement, signature):
                self._keys = self._keys - {old} | {new}
                self._notes.append(f"At {iso_time(row.at)} the key {old} handed over to {new}.")

    def end(self, statement: str, signature: str) -> None:
        head = links.parsed_head(statement)
        is_plain = signature == bytes.fromhex(signature).hex()
        if not (head and is_plain and is_signed(head.public_key, statement, signature)):
            raise _LineError("the signed head was changed.")
        if head.public_key not in self._keys:
            raise _LineError(
                "it is signed with a key that you did not give, or that has handed over. If the "
                "key was replaced, give the export that has the hand-over first, or ask the "
                "operator for the new public key."
            )
        if head.last.number != self._last.number:
            raise _LineError(
                f"the head is signed for event {head.last.number}, but the events before it end "
                f"with {self._last.number}. Lines were dropped or added."
            )
        if (head.server, head.last.hash) != (self.server, self._last.hash):
            raise _LineError("an event before it was changed, and the hashes were made anew.")
        if self._opening["type"] == "purged" and self._opening["after"] > head.purged.number:
            raise _LineError("the export says that retention removed more than this head does.")
        self._erasures.conclude(head.last_erasure, head.erased_until)
        if place := self._erasures.first_unexplained():
            raise _fault(place, "its values were blanked, and no signed erasure explains that.")
        self._head = head
        self._exports += 1

    def in_words(self) -> Iterator[str]:
        first, head = self._after.number + 1, self._head
        if self._times:
            proved = f"events {first} to {self._last.number}, from {' to '.join(self._times)}"
        else:
            proved = f"it has no events, and the chain ended with event {self._last.number}"
        yield f"The export of '{self.server}' verifies: {proved}."
        yield f"It is signed with the key {head.public_key}. Nothing is proved of later events."
        if self._exports > 1:
            yield f"Its {self._exports:,} exports join up."
        if 1 < first <= head.purged.number + 1:
            yield f"Retention has removed the events before {first}."
        elif first > 1:
            yield f"The events before {first} are not in it. Give the earlier exports first."
        if count := self._erasures.by_retention:
            yield f"Events whose values retention has erased: {count:,}."
        if broken := head.last_break:
            yield f"At {iso_time(broken.at)} a server found that {broken.reason}."
        for field, what in [
            ("not_yet_chained", "Events that were not yet chained"),
            ("never_chained", "Records of format 1, which are never chained"),
        ]:
            if count := self._opening.get(field, 0):
                yield f"{what}, and so are left out (the count is not signed): {count}."
        yield from self._notes
        yield from self._erasures.in_words()


def _why_apart(opening: str) -> str:
    if opening == "purged":
        return "It says that retention removed the events in between. Verify the two apart."
    if opening == "restored":
        return "It says that the store was restored in between. Verify the two apart."
    return "An export is missing, doubled or out of order, or the store was restored."


def _fault(place: str, what: str) -> ExportError:
    return ExportError(f"The export does not verify. {place}: {what}")


def _require_same(line: JSON, text: str) -> None:
    if lines.as_text(line) != text:
        raise _LineError("it was changed.")


def _of_type(kind: type[T], value: object) -> T:
    if type(value) is not kind:
        raise TypeError
    return value

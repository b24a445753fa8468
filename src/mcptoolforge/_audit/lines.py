"""The lines of the feed, which is also the export. Each is one JSON object, in ASCII.

An export has a part for each trail: an opening line, the events, and a line with the signed head.
Every line has the cursor from which a reader goes on after it. A verifier writes each line again
from what is signed, and compares the two texts, so nothing in a line escapes the check.
"""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from mcptoolforge._protocol.jsonrpc import JSON, present
from mcptoolforge._store.erasures import iso_time
from mcptoolforge._store.links import EventRow
from mcptoolforge.errors import ConfigurationError

FORMAT = 1
# The types of the line that opens a part. Each type except "start" reports a gap before the part.
OPENINGS = ("start", "purged", "restored", "missing")
HASH_IN_CURSOR = 16
_POSITION = re.compile(
    r"([0-9a-f]{8}):([0-9]{1,18}):([0-9a-f]{0,16}):([0-9]{1,18}):([0-9]{1,18}\.[0-9]{1,20})"
    r":([0-9]{1,18})"
)

# SQLite takes any value in any column, so a changed event may hold bytes.
as_text = json.JSONEncoder(default=repr, separators=(",", ":")).encode


class FeedPosition(NamedTuple):
    """How far a reader has come in one trail."""

    link: int = 0
    # The first digits of the link's hash. If the store has a different hash, it was restored.
    hash: str = ""
    # A restore makes the store reuse links, so these two then say where to go on. The reader has
    # the backup's events up to `number`, and has no event that is later than `at`.
    number: int = 0
    at: float = 0.0
    # The highest event number that the reader got. On PostgreSQL, an event with a lower number may
    # commit later, and so be linked later.
    highest: int = 0

    def moved_to(self, link: int, link_hash: object) -> "FeedPosition":
        is_hash = re.fullmatch("[0-9a-f]{64}", str(link_hash))
        return self._replace(link=link, hash=str(link_hash)[:HASH_IN_CURSOR] if is_hash else "")

    def after_event(self, row: Any) -> "FeedPosition":
        at = row.at if isinstance(row.at, float) and 1 <= row.at < 1e15 else self.at
        moved = self.moved_to(row.link, row.link_hash)
        highest = max(self.highest, row.number)
        return moved._replace(number=row.number, at=max(self.at, at), highest=highest)

    def after_head(self) -> "FeedPosition":
        """A head ends a batch of links, which includes every event that was committed by then."""
        return self._replace(number=max(self.number, self.highest))


def cursor_of(positions: Mapping[str, FeedPosition]) -> str:
    """The keys of `positions` are the marks of the trails."""
    return ",".join(":".join(map(str, (mark, *each))) for mark, each in sorted(positions.items()))


def positions_in(cursor: str) -> dict[str, FeedPosition]:
    positions = {}
    for part in cursor.strip("\ufeff \t\r\n").split(","):
        match = _POSITION.fullmatch(part)
        if not match:
            raise ConfigurationError(
                f"{cursor[:100]!r} is not a cursor. Give the `cursor` of the last line that you "
                "have, or none to begin with the oldest event."
            )
        mark, link, link_hash, number, at, highest = match.groups()
        positions[mark] = FeedPosition(int(link), link_hash, int(number), float(at), int(highest))
    return positions


def breaks_the_sequence(line: JSON, cursor: str | None) -> bool:
    """Whether this line says that a reader who began at `cursor` may miss or repeat events."""
    if line["type"] == "purged":  # A new reader expects only the events that are still kept.
        return cursor is not None and line["trail"] in positions_in(cursor)
    return line["type"] in ("restored", "missing")


def with_checksum(opening: JSON) -> JSON:
    """Most of an opening line is not signed. The checksum detects an edit, but not a forgery."""
    fields = {name: value for name, value in opening.items() if name != "checksum"}
    return fields | {"checksum": hashlib.sha256(as_text(fields).encode()).hexdigest()[:16]}


def head_line(server: str, statement: str, signature: str, cursor: str) -> JSON:
    signed = {"statement": statement, "signature": signature}
    return {"type": "head", "server": server, **signed, "cursor": cursor}


def event_line(row: Any, cursor: str) -> JSON:
    arguments, arguments_text = _decoded(row.arguments)
    details, details_text = _decoded(row.details)
    proof = present(
        at=row.at,
        claim=row.claim,
        hash=row.hash,
        salt=row.salt,
        erased_digest=row.erased_digest,
        link_hash=row.link_hash,
        arguments=arguments_text,
        details=details_text,
    )
    return {
        "type": "event",
        "server": row.server,
        "link": row.link,
        "at": iso_time(row.at, "milliseconds"),
        "kind": row.kind,
        "record": row.record,
        "caller": row.caller,
        "tool": row.tool,
        "arguments": arguments,
        "question": row.question,
        "decision": row.decision,
        "outcome": row.outcome,
        "details": details,
        "erased": row.erased_digest is not None,
        "proof": {"number": row.number, **proof},
        "cursor": cursor,
    }


def _decoded(stored: Any) -> tuple[Any, Any]:
    """The decoded value, and the stored text if encoding the value would give a different text.

    A verifier needs the exact stored text to compute the hash.
    """
    if stored is None:
        return None, None
    try:
        value = json.loads(stored)
        is_exact = value is not None and json.dumps(value, allow_nan=False) == stored
    except (ValueError, TypeError, RecursionError):
        return None, stored
    return value, None if is_exact else stored


def row_in(line: JSON) -> Any:
    """The event as it was stored. A line of another shape raises `LookupError` or `TypeError`."""
    proof = dict(line["proof"])
    columns: JSON = dict.fromkeys(EventRow._fields)
    columns |= {name: proof.get(name) for name in columns}
    for name in ("server", "link", "kind", "record", "caller", "tool", "question"):
        columns[name] = line[name]
    for name in ("arguments", "details"):
        if name not in proof and line[name] is not None:
            columns[name] = json.dumps(line[name])
    return EventRow(**columns | {"decision": line["decision"], "outcome": line["outcome"]})

"""The trail's events. They are only ever appended."""

import enum
import json
import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

from mcptoolforge._store.transactions import Transaction, insert_all


class EventKind(enum.StrEnum):
    # Events of these kinds describe a write in full: who asked for what, and how it was decided.
    ASKED = "asked"
    DECIDED = "decided"
    CLAIMED = "claimed"
    # A whole record of format 1.
    RECORDED = "recorded"
    # More people may now approve the request.
    ESCALATED = "escalated"
    # Events of these kinds say only how a write came out.
    ENDED = "ended"
    REPLIED = "replied"
    SETTLED = "settled"
    # The values of the record's earlier events were erased. `erasures.py` says how it is signed.
    ERASED = "erased"
    # Events of these kinds are not about writes. Each is a whole record, and is listed apart from
    # writes.
    REFUSED = "refused"
    READ = "read"
    RULES_CHANGED = "rules changed"
    REVOKED = "revoked"
    LOGIN_ENDED = "login ended"
    STOPPED = "stopped"
    RESUMED = "resumed"
    ACCOUNT_CONNECTED = "account connected"
    ACCOUNT_DISCONNECTED = "account disconnected"
    BROKEN = "broken"
    RESTORED = "restored"
    KEY_CHANGED = "key changed"
    RETENTION_CHANGED = "retention changed"


READS_AND_REFUSALS = (EventKind.READ, EventKind.REFUSED)
ABOUT_THE_STORE = (
    EventKind.BROKEN,
    EventKind.RESTORED,
    EventKind.KEY_CHANGED,
    EventKind.RETENTION_CHANGED,
)
OTHER_THAN_WRITES = (
    *READS_AND_REFUSALS,
    *ABOUT_THE_STORE,
    EventKind.RULES_CHANGED,
    EventKind.REVOKED,
    EventKind.LOGIN_ENDED,
    EventKind.STOPPED,
    EventKind.RESUMED,
    EventKind.ACCOUNT_CONNECTED,
    EventKind.ACCOUNT_DISCONNECTED,
)


class TrailEvent(NamedTuple):
    kind: EventKind
    # The id of the audit record that the event belongs to.
    record: str
    outcome: str
    caller: str | None = None
    tool: str | None = None
    arguments: str | None = None
    question: str | None = None
    decision: str | None = None
    # The claim whose heartbeat tells whether the run is alive.
    claim: str | None = None
    details: Mapping[str, Any] = {}


COLUMNS = ", ".join(TrailEvent._fields)
_APPEND = f"INSERT INTO mcptoolforge_events (server, at, {COLUMNS}) VALUES {{}}"
_MARKS = f"(?, :now{', ?' * len(TrailEvent._fields)})"
# SQLite before 3.32 takes at most 999 values in one statement.
_ROWS_AT_ONCE = 50


_all_but_details = operator.attrgetter(*TrailEvent._fields[:-1])


def append(transaction: Transaction, server: str, *events: TrailEvent) -> None:
    for start in range(0, len(events), _ROWS_AT_ONCE):
        rows = [_row(server, event) for event in events[start : start + _ROWS_AT_ONCE]]
        insert_all(transaction, _APPEND, _MARKS, rows)
    transaction.last_event = server, events[-1].record, events[-1].kind.value


def of_store(kind: EventKind, record: str, by: str, what: str, outcome: str = "ok") -> TrailEvent:
    """An event that is about the store itself, and so has no tool."""
    return TrailEvent(kind, record, outcome, by, "", "{}", None, kind.value, None, {"result": what})


def from_row(row: Any) -> TrailEvent:
    """`row` has at least the columns in `COLUMNS`."""
    return TrailEvent._make([*_all_but_details(row), json.loads(row.details)])


def _row(server: str, event: TrailEvent) -> tuple[Any, ...]:
    if event.arguments or event.question:
        from mcptoolforge._secrets.records import RecordMasker

        masker = RecordMasker(event.arguments or "{}")
        event = event._replace(
            arguments=event.arguments and masker.arguments, question=masker.quoting(event.question)
        )
    details = json.dumps(event.details) if event.details else "{}"
    return server, event.kind.value, *event[1:-1], details

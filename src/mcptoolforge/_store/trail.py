"""The audit trail as it is read: a record is a view of one run's events."""

import json
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from mcptoolforge._store import events, heartbeat
from mcptoolforge._store.database import Tables, transactional
from mcptoolforge._store.events import Kind, TrailEvent
from mcptoolforge._store.transactions import Transaction

_PAGE = 200
# A record with one of these outcomes is carried on by a later round of its call.
_CARRIED_ON = ("awaiting approval", "client cannot ask", "input required", "started")
_OF_FORMAT_1 = (
    "SELECT 0 AS number, at, 'recorded' AS kind, id AS record, outcome, caller, tool, arguments,"
    " question, decision, id AS claim, '{}' AS details FROM mcptoolforge_audit"
)


class Place(NamedTuple):
    """Where an event stands in the trail's order. Records of format 1 have the number 0."""

    at: float
    number: int
    record: str


class Record(NamedTuple):
    # That of the event that says what the write was: its claim, if it has one.
    place: Place
    caller: str
    tool: str
    arguments: str
    question: str | None
    decision: str
    outcome: str
    details: Mapping[str, Any]

    def as_json(self) -> dict[str, Any]:
        return {
            "at": self.place.at,
            "id": self.place.record,
            "caller": self.caller,
            "tool": self.tool,
            "arguments": json.loads(self.arguments),
            "question": self.question,
            "decision": self.decision,
            "outcome": self.outcome,
            **self.details,
        }


class Trail(Tables):
    """Its reads are for commands too, so they also take a store of format 1."""

    @transactional(writes=True)
    def append(self, transaction: Transaction, event: TrailEvent) -> None:
        events.append(transaction, self.server, event)

    async def newest(self, limit: int) -> list[Record]:
        """The newest records, oldest first."""
        found = []
        async for record in self.records(newest_first=True):
            found.append(record)
            if len(found) == limit:
                break
        return found[::-1]

    async def records(self, newest_first: bool = False) -> AsyncIterator[Record]:
        """Every record, read a page at a time."""
        after: Place | None = None
        while True:
            after, page = await self._page(after, newest_first)
            for record in page:
                yield record
            if after is None:
                return

    @transactional(writes=False)
    def _page(
        self, transaction: Transaction, after: Place | None, newest_first: bool
    ) -> tuple[Place | None, list[Record]]:
        sources = ["SELECT at, 0 AS number, id AS record FROM mcptoolforge_audit WHERE server = ?"]
        if self.database.format == 0:
            return None, []
        if self.database.format > 1:
            sources.append(
                "SELECT at, number, record FROM mcptoolforge_events"
                " WHERE server = ? AND tool IS NOT NULL"
            )
        direction, beyond = ("DESC", "<") if newest_first else ("ASC", ">")
        order = ", ".join(f"{column} {direction}" for column in Place._fields)
        condition = ""
        values: list[object] = [self.server]
        if after:
            condition = f"WHERE at {beyond}= ? AND (at, number, record) {beyond} (?, ?, ?)"
            values += [after.at, *after]
        places = [
            Place._make(row)
            for source in sources
            for row in transaction.rows(
                f"SELECT * FROM ({source}) places {condition} ORDER BY {order} LIMIT {_PAGE}",
                *values,
            )
        ]
        places = sorted(places, reverse=newest_first)[:_PAGE]
        ids = list({place.record for place in places})
        found = {each.place: each for each in read_records(transaction, self.database.format, ids)}
        records = [found[place] for place in places if place in found]
        return (places[-1] if len(places) == _PAGE else None), records


def read_records(transaction: Transaction, format: int, ids: Sequence[str]) -> list[Record]:
    if not ids:
        return []
    marks = ", ".join("?" * len(ids))
    sources = [f"{_OF_FORMAT_1} WHERE id IN ({marks})"]
    if format > 1:
        sources.append(
            f"SELECT number, at, {events.COLUMNS} FROM mcptoolforge_events"
            f" WHERE record IN ({marks})"
        )
    # One statement, so that a run which ends meanwhile is not taken for one that has died.
    rows = transaction.rows(
        f"SELECT e.*, c.result IS NULL AND {heartbeat.is_alive('c.heartbeat')}"
        f" FROM ({' UNION ALL '.join(sources)}) e LEFT JOIN mcptoolforge_claims c ON c.id = e.claim"
        " ORDER BY e.number",
        *(list(ids) * len(sources)),
    )
    histories: dict[str, list[_Happened]] = {}
    for number, at, *fields, details, is_alive in rows:
        event = TrailEvent._make([*fields, json.loads(details)])
        # Format 1 has no heartbeat for a write with no gate, so there it may still be running.
        is_alive = is_alive or (format == 1 and event.outcome == "started")
        happened = _Happened(Place(at, number, event.record), event, bool(is_alive))
        histories.setdefault(event.record, []).append(happened)
    return [record for history in histories.values() for record in _fold(history)]


class _Happened(NamedTuple):
    place: Place
    event: TrailEvent
    is_alive: bool


def _fold(history: Iterable[_Happened]) -> list[Record]:
    """The records that one id's events make. A finished record is never replaced by a later one."""
    records: list[Record] = []
    is_alive = False
    for happened in history:
        event = happened.event
        if event.tool is None:
            if records:
                records[-1] = records[-1]._replace(
                    outcome=event.outcome,
                    question=event.question or records[-1].question,
                    details={**records[-1].details, **event.details},
                )
            continue
        if records and records[-1].outcome in _CARRIED_ON:
            records.pop()
        elif records and event.kind != Kind.CLAIMED:
            continue
        about = str(event.caller), event.tool, str(event.arguments), event.question
        record = Record(happened.place, *about, str(event.decision), event.outcome, event.details)
        records.append(record)
        is_alive = happened.is_alive
    if records and records[-1].outcome in ("running", "started") and not is_alive:
        records[-1] = records[-1]._replace(outcome="unknown")
    return records

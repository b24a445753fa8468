"""The audit trail as it is read: a record is a view of one run's events."""

import itertools
import json
import math
import secrets
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, Literal, NamedTuple, TypeVar

from mcptoolforge._store import events, heartbeat
from mcptoolforge._store.database import Tables, transactional
from mcptoolforge._store.events import OTHER_THAN_WRITES, EventKind, TrailEvent
from mcptoolforge._store.transactions import Transaction

T = TypeVar("T")
View = Literal["writes", "others", "outbound", "all"]

# The name that is recorded when `reconcile`, and not a person, has settled a write.
RECONCILE = "reconcile"
# The optional fields of a record.
DETAILS = (
    *("asked_at", "decided_at", "rule", "grant", "note", "warning"),
    *("result", "effect", "settled", "conflict", "approvers", "client", "unread"),
    *("destinations", "erased", "asked_of"),
)
# An erased record shows this in place of its caller.
ERASED_CALLER = "(erased)"
_PAGE = 200
# One transaction scans this many event numbers.
_SCAN = 50_000
# An event's number is given within this many seconds of its time, even under load.
_LONGEST_TRANSACTION = 600.0
# A record with one of these outcomes is carried on by a later round of its call.
_CARRIED_ON = ("awaiting approval", "client cannot ask", "input required", "started")
_OF_FORMAT_1 = (
    "SELECT 0 AS number, at, 'recorded' AS kind, id AS record, outcome, caller, tool, arguments,"
    " question, decision, id AS claim, '{}' AS details FROM mcptoolforge_audit"
)


def readable_caller(caller: str) -> str:
    is_named = caller.startswith("[")  # A JSON list of issuer and subject, escaped as ASCII.
    return json.dumps(json.loads(caller), ensure_ascii=False) if is_named else caller


class TrailPosition(NamedTuple):
    """Where an event stands in the trail's order. Records of format 1 have the number 0."""

    at: float
    number: int
    record: str


class Record(NamedTuple):
    # The position of the event that describes the write. If the write was claimed, that is the
    # claim's event.
    place: TrailPosition
    kind: str
    caller: str
    tool: str
    arguments: str
    question: str | None
    decision: str
    outcome: str
    claim: str | None
    details: Mapping[str, Any]
    # The time of its newest event.
    changed_at: float
    # Whether a running write waits for its caller to answer a question of the upstream.
    is_paused: bool = False

    def as_json(self) -> dict[str, Any]:
        return {
            "at": self.place.at,
            "id": self.place.record,
            "caller": readable_caller(self.caller),
            "tool": self.tool,
            "arguments": json.loads(self.arguments),
            "question": self.question,
            "decision": self.decision,
            "outcome": self.outcome,
            **dict.fromkeys(DETAILS),
            **self.details,
        }

    @property
    def can_be_settled(self) -> bool:
        """A write that failed can be settled too, since it may have changed something.

        A "no" from `reconcile` can be settled again, but a person's "no" is final.
        """
        if "erased" in self.details:
            return False
        settled = self.details.get("settled")
        if settled and "conflict" not in self.details:
            return bool(settled["by"] == RECONCILE and not settled["happened"])
        is_in_doubt = self.outcome == "error" and not self.details.get("effect")
        return self.kind not in OTHER_THAN_WRITES and (is_in_doubt or self.outcome == "unknown")


class Query(NamedTuple):
    view: View = "writes"
    since: float | None = None
    until: float | None = None
    tools: Sequence[str] = ()
    # Whether a record from before `since` counts if it has an event since then.
    takes_changed: bool = False


class OtherWrite(NamedTuple):
    record: str
    caller: str
    arguments: str
    # False if the write has only been requested.
    has_begun: bool


def other_writes(
    transaction: Transaction,
    server: str,
    record: str,
    tool: str,
    since: float,
    caller: str | None = None,
) -> list[OtherWrite]:
    """The latest writes of this tool since then, apart from the one with this record.

    `caller` is looked for among all of them, however many writes others have made since.
    """
    by_caller, values = ("AND caller = ?", [caller]) if caller else ("", [])
    rows = transaction.rows(
        "SELECT record, caller, arguments, kind FROM mcptoolforge_events"
        " WHERE server = ? AND tool IS NOT NULL AND at >= ? AND tool = ? AND record <> ?"
        f" AND kind IN ('asked', 'claimed') {by_caller} ORDER BY at DESC LIMIT {_PAGE}",
        *(server, since, tool, record, *values),
    )
    return [OtherWrite(e.record, e.caller, e.arguments or "{}", e.kind == "claimed") for e in rows]


class Trail(Tables):
    @transactional(writes=False)
    def other_writes(
        self,
        transaction: Transaction,
        record: str,
        tool: str,
        since: float,
        caller: str | None = None,
    ) -> list[OtherWrite]:
        return other_writes(transaction, self.server, record, tool, since, caller)

    @transactional(writes=True)
    def append(self, transaction: Transaction, *added: TrailEvent) -> None:
        events.append(transaction, self.server, *added)

    @transactional(writes=True)
    def append_once(self, transaction: Transaction, added: Sequence[TrailEvent]) -> None:
        """For new records that are sent again after an error, since that commit may have landed."""
        sql = "SELECT 1 FROM mcptoolforge_events WHERE record = ?"
        if not transaction.rows(sql, added[0].record):
            events.append(transaction, self.server, *added)

    def knows_server(self, transaction: Transaction) -> bool:
        """This also works in a store of an older format, which lacks some of the tables."""
        tables = (f"mcptoolforge_{each}" for each in ("heads", "events", "audit", "records"))
        return any(
            transaction.rows(f"SELECT 1 FROM {table} WHERE server = ? LIMIT 1", self.server)
            for table in filter(transaction.has_table, tables)
        )

    async def note_rules(self, rules: Mapping[str, Any]) -> None:
        text = json.dumps(rules, sort_keys=True)

        def has_changed(transaction: Transaction) -> bool:
            sql = "SELECT rules FROM mcptoolforge_rules WHERE server = ?"
            return text != next((row.rules for row in transaction.rows(sql, self.server)), "{}")

        def note(transaction: Transaction) -> None:
            transaction.lock("rules")
            if has_changed(transaction):
                transaction.change("DELETE FROM mcptoolforge_rules WHERE server = ?", self.server)
                sql = "INSERT INTO mcptoolforge_rules (server, rules) VALUES (?, ?)"
                transaction.change(sql, self.server, text)
                about = "server", "*", text, None, "rules changed"
                event = TrailEvent(EventKind.RULES_CHANGED, secrets.token_hex(16), "ok", *about)
                events.append(transaction, self.server, event)

        if await self.database.run(has_changed, writes=False):
            await self.database.run(note, writes=True)

    async def newest(self, limit: int) -> list[Record]:
        """The newest records of writes, oldest first."""
        found = []
        async for record in self.records(newest_first=True):
            found.append(record)
            if len(found) == limit:
                break
        return found[::-1]

    async def records(
        self, view: View = "writes", newest_first: bool = False
    ) -> AsyncIterator[Record]:
        after: TrailPosition | None = None
        while True:
            read = partial(self._page, Query(view), after, newest_first)
            after, page = await self.database.run(read, writes=False)
            for record in page:
                yield record
            if after is None:
                return

    def stream(self, query: Query, newest_first: bool = False) -> Iterator[Record]:
        """Read records for a command, a page at a time, with no transaction open between pages."""
        parts = [self._begun_in_range(query, newest_first), self._changed(query, newest_first)]
        return itertools.chain(*(parts if newest_first else reversed(parts)))

    def _changed(self, query: Query, newest_first: bool) -> Iterator[Record]:
        """The records from before `since` that have an event in the range, such as a settlement."""
        since = query.since
        if since is None or not query.takes_changed:
            return

        def read(ids: Sequence[str]) -> list[Record]:
            work = partial(read_records, ids=ids, server=self.server)
            found = self.database.transact(work, writes=False)
            found = [each for each in found if each.place.at < since <= each.changed_at]
            return [e for e in _in_view(found, query.view) if _is_among(e.tool, query.tools)]

        ids = list(set(self._ids_changed(since, query.until)))
        places = [each.place for page in _pages_of(ids) for each in read(page)]
        for page in _pages_of(sorted(places, reverse=newest_first)):
            found = {each.place: each for each in read([place.record for place in page])}
            yield from (found[place] for place in page if place in found)

    def _ids_changed(self, since: float, until: float | None) -> Iterator[str]:
        """A record's later events have no index on their time, so they are found by number."""

        def numbers(transaction: Transaction) -> range:
            [row] = transaction.rows(
                "SELECT (SELECT number FROM mcptoolforge_events WHERE server = ?"
                " AND tool IS NOT NULL AND at < ? ORDER BY at DESC LIMIT 1) AS earlier,"
                " (SELECT min(number) FROM mcptoolforge_events) AS oldest,"
                " (SELECT max(number) FROM mcptoolforge_events) AS newest",
                *(self.server, since - _LONGEST_TRANSACTION),
            )
            return range(row.earlier or row.oldest or 0, (row.newest or 0) + 1, _SCAN)

        def scan(first: int, transaction: Transaction) -> list[Any]:
            return transaction.rows(
                "SELECT DISTINCT record FROM mcptoolforge_events e"
                " WHERE number >= ? AND number < ? AND server || '' = ? AND tool IS NULL"
                " AND at >= ? AND at < ? AND ((SELECT min(b.at) FROM mcptoolforge_events b"
                " WHERE b.record = e.record) < ? OR"
                " (SELECT a.at FROM mcptoolforge_audit a WHERE a.id = e.record) < ?)",
                *(first, first + _SCAN, self.server, since, math.inf if until is None else until),
                *(since, since),
            )

        for first in self.database.transact(numbers, writes=False):
            rows = self.database.transact(partial(scan, first), writes=False)
            yield from (row.record for row in rows)

    def _begun_in_range(self, query: Query, newest_first: bool) -> Iterator[Record]:
        after: TrailPosition | None = None
        while True:
            read = partial(self._page, query, after, newest_first)
            after, page = self.database.transact(read, writes=False)
            yield from page
            if after is None:
                return

    def _page(
        self,
        query: Query,
        after: TrailPosition | None,
        newest_first: bool,
        transaction: Transaction,
    ) -> tuple[TrailPosition | None, list[Record]]:
        sources = [
            "SELECT at, number, record, server, tool FROM mcptoolforge_events e"
            # A read that retention has erased is not listed.
            " WHERE tool IS NOT NULL AND (erased_digest IS NULL OR (SELECT count(*)"
            " FROM mcptoolforge_events x WHERE x.record = e.record AND x.kind = 'erased') > 0)"
        ]
        if query.view in ("writes", "all"):
            sources.append(
                "SELECT at, 0 AS number, id AS record, server, tool FROM mcptoolforge_audit"
            )
        direction, beyond = ("DESC", "<") if newest_first else ("ASC", ">")
        order = ", ".join(f"{column} {direction}" for column in TrailPosition._fields)
        conditions: dict[str, Sequence[object]] = {"server = ?": [self.server]}
        if after:
            conditions[f"at {beyond}= ? AND (at, number, record) {beyond} (?, ?, ?)"] = [
                after.at,
                *after,
            ]
        # Give only one bound on each side, or the database may use the wrong one for its index.
        if query.since is not None and (newest_first or not after):
            conditions["at >= ?"] = [query.since]
        if query.until is not None and not (newest_first and after):
            conditions["at < ?"] = [query.until]
        values = [value for each in conditions.values() for value in each]
        rows = [
            (TrailPosition(row.at, row.number, row.record), row.tool)
            for source in sources
            for row in transaction.rows(
                f"SELECT * FROM ({source}) places WHERE {' AND '.join(conditions)}"
                f" ORDER BY {order} LIMIT {_PAGE}",
                *values,
            )
        ]
        rows = sorted(rows, reverse=newest_first)[:_PAGE]
        places = [place for place, tool in rows if _is_among(tool, query.tools)]
        ids = list({place.record for place in places})
        found = {each.place: each for each in read_records(transaction, ids, self.server)}
        records = _in_view([found[place] for place in places if place in found], query.view)
        return (rows[-1][0] if len(rows) == _PAGE else None), records


def _in_view(records: list[Record], view: View) -> list[Record]:
    if view == "all":
        return records
    if view == "outbound":
        return [each for each in records if "destinations" in each.details]
    return [each for each in records if (each.kind in OTHER_THAN_WRITES) == (view == "others")]


def _pages_of(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + _PAGE] for start in range(0, len(items), _PAGE))


def _is_among(tool: str, patterns: Sequence[str]) -> bool:
    return not patterns or any(fnmatchcase(tool, pattern) for pattern in patterns)


def read_records(transaction: Transaction, ids: Sequence[str], server: str) -> list[Record]:
    if not ids:
        return []
    # The server is compared as an expression, so that the database uses the index on the ids.
    marks = ", ".join("?" * len(ids))
    of_these = f"IN ({marks}) AND server || '' = ?"
    sources = [
        f"{_OF_FORMAT_1} WHERE id {of_these}",
        f"SELECT number, at, {events.COLUMNS} FROM mcptoolforge_events WHERE record {of_these}",
    ]
    # One statement reads events and claims, so that a run which ends meanwhile is not taken for one
    # that has died.
    rows = transaction.rows(
        f"SELECT e.*, c.result IS NULL AND {heartbeat.is_alive('c.')} AS is_alive,"
        " c.stage = 'paused' AS is_paused"
        f" FROM ({' UNION ALL '.join(sources)}) e LEFT JOIN mcptoolforge_claims c ON c.id = e.claim"
        " ORDER BY e.number",
        *([*ids, server] * len(sources)),
    )
    histories: dict[str, list[_Happened]] = {}
    for row in rows:
        event = events.from_row(row)
        happened = _Happened(
            TrailPosition(row.at, row.number, row.record),
            event,
            bool(row.is_alive),
            bool(row.is_paused),
        )
        histories.setdefault(event.record, []).append(happened)
    return [record for history in histories.values() for record in _fold(history)]


class _Happened(NamedTuple):
    place: TrailPosition
    event: TrailEvent
    is_alive: bool
    is_paused: bool = False


def _fold(history: Iterable[_Happened]) -> list[Record]:
    """The records that one id's events make. A finished record is never replaced by a later one."""
    records: list[Record] = []
    is_alive = False
    for happened in history:
        event = happened.event
        if event.tool is None:
            if records:
                # An erasure applies to all records with this id. Any other event applies to the
                # last one.
                changed = len(records) if event.kind == EventKind.ERASED else 1
                at = happened.place.at
                records[-changed:] = [
                    _with_news(each, event, at)._replace(changed_at=at)
                    for each in records[-changed:]
                ]
            continue
        earlier: Mapping[str, Any] = {}
        if records and records[-1].outcome in _CARRIED_ON:
            earlier = records.pop().details
        elif records and event.kind in (EventKind.ASKED, EventKind.DECIDED):
            continue
        records.append(_begun(happened, earlier)._replace(is_paused=happened.is_paused))
        is_alive = happened.is_alive
    if records and records[-1].outcome in ("running", "started") and not is_alive:
        records[-1] = records[-1]._replace(outcome="unknown")
    return records


def _begun(happened: _Happened, earlier: Mapping[str, Any]) -> Record:
    event, at = happened.event, happened.place.at
    times = {name: earlier[name] for name in ("asked_at", "decided_at") if name in earlier}
    if event.outcome == "awaiting approval" and event.kind == EventKind.ASKED:
        times = {"asked_at": at}
    elif event.kind in (EventKind.CLAIMED, EventKind.DECIDED) and event.decision != "not asked":
        times.setdefault("decided_at", at)
    about = event.caller or ERASED_CALLER, str(event.tool), event.arguments or "{}", event.question
    decided = str(event.decision), event.outcome, event.claim
    return Record(happened.place, event.kind, *about, *decided, {**times, **event.details}, at)


def _with_news(record: Record, event: TrailEvent, at: float) -> Record:
    """The record, after an event that says only how its write came out."""
    details = dict(record.details)
    if event.kind == EventKind.DECIDED:
        return record._replace(details=details | {"decided_at": at, **event.details})
    if event.kind in (EventKind.REPLIED, EventKind.ESCALATED):
        return record._replace(details=details | dict(event.details))
    if event.kind == EventKind.ERASED:
        erased = {"by": event.caller, "at": at, "reason": event.details.get("reason")}
        return record._replace(details=details | {"erased": erased})
    if event.kind == EventKind.SETTLED:
        said_by = event.details.get("settled") or {"by": ERASED_CALLER, "note": None}
        settled = {**said_by, "at": at, "happened": event.outcome == "ok"}
        details.pop("conflict", None)
        details |= {**event.details, "settled": settled}
    else:
        # The write may have been settled as if its process had died, although it was still running.
        if "settled" in details:
            said = record.outcome, details.pop("effect", None)
            details["conflict"] = said != (event.outcome, event.details.get("effect"))
            details.pop("result", None)
        details |= event.details
    question = event.question or record.question
    return record._replace(outcome=event.outcome, question=question, details=details)

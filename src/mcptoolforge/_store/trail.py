"""The audit trail as it is read: a record is a view of one run's events."""

import json
import secrets
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, Literal, NamedTuple

from mcptoolforge._store import events, heartbeat
from mcptoolforge._store.database import Tables, transactional
from mcptoolforge._store.events import OTHER_THAN_WRITES, EventKind, TrailEvent
from mcptoolforge._store.transactions import Transaction

View = Literal["writes", "others", "outbound", "all"]

# Who has settled a write, when no person has.
RECONCILE = "reconcile"
# What a record may have beside the fields that all have.
DETAILS = (
    *("asked_at", "decided_at", "rule", "grant", "note", "warning"),
    *("result", "effect", "settled", "conflict", "approvers", "client", "unread"),
    "destinations",
)
_PAGE = 200
# A record with one of these outcomes is carried on by a later round of its call.
_CARRIED_ON = ("awaiting approval", "client cannot ask", "input required", "started")
_OF_FORMAT_1 = (
    "SELECT 0 AS number, at, 'recorded' AS kind, id AS record, outcome, caller, tool, arguments,"
    " question, decision, id AS claim, '{}' AS details FROM mcptoolforge_audit"
)


def readable_caller(caller: str) -> str:
    is_named = caller.startswith("[")  # By an issuer and a subject, in escapes.
    return json.dumps(json.loads(caller), ensure_ascii=False) if is_named else caller


class TrailPosition(NamedTuple):
    """Where an event stands in the trail's order. Records of format 1 have the number 0."""

    at: float
    number: int
    record: str


class Record(NamedTuple):
    # That of the event that says what the write was: its claim, if it has one.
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
        """An error may have changed something too, and only a person's "no" is final."""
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


class OtherWrite(NamedTuple):
    record: str
    caller: str
    arguments: str
    # False if it has only been asked for.
    has_begun: bool


def other_writes(
    transaction: Transaction, server: str, record: str, tool: str, since: float
) -> list[OtherWrite]:
    """The latest writes of this tool since then, apart from the one with this record."""
    rows = transaction.rows(
        "SELECT record, caller, arguments, kind FROM mcptoolforge_events"
        " WHERE server = ? AND tool IS NOT NULL AND at >= ? AND tool = ? AND record <> ?"
        f" AND kind IN ('asked', 'claimed') ORDER BY at DESC LIMIT {_PAGE}",
        *(server, since, tool, record),
    )
    return [OtherWrite(e.record, e.caller, e.arguments or "{}", e.kind == "claimed") for e in rows]


class Trail(Tables):
    @transactional(writes=False)
    def other_writes(
        self, transaction: Transaction, record: str, tool: str, since: float
    ) -> list[OtherWrite]:
        return other_writes(transaction, self.server, record, tool, since)

    @transactional(writes=True)
    def append(self, transaction: Transaction, *added: TrailEvent) -> None:
        events.append(transaction, self.server, *added)

    @transactional(writes=False)
    def has_other_write(
        self, transaction: Transaction, record: str, tool: str, since: float, caller: str | None
    ) -> bool:
        """Whether another write of this tool was asked for since then, by `caller` or by anyone."""
        by_caller, values = ("AND caller = ?", [caller]) if caller else ("", [])
        return bool(
            transaction.rows(
                "SELECT 1 FROM mcptoolforge_events WHERE server = ? AND tool IS NOT NULL"
                " AND at >= ? AND tool = ? AND record <> ? AND kind IN ('asked', 'claimed')"
                f" {by_caller} LIMIT 1",
                *(self.server, since, tool, record, *values),
            )
        )

    def knows_server(self, transaction: Transaction) -> bool:
        tables = ("heads", "events", "audit", "records")
        statements = [
            f"SELECT 1 FROM mcptoolforge_{each} WHERE server = ? LIMIT 1" for each in tables
        ]
        return any(transaction.rows(sql, self.server) for sql in statements)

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
        """For a command. It holds one page at a time, and no transaction in between."""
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
            "SELECT at, number, record, server, tool FROM mcptoolforge_events"
            " WHERE tool IS NOT NULL AND erased_digest IS NULL"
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
        records = [found[place] for place in places if place in found]
        if query.view == "outbound":
            records = [each for each in records if "destinations" in each.details]
        elif query.view != "all":
            wants_others = query.view == "others"
            records = [each for each in records if (each.kind in OTHER_THAN_WRITES) == wants_others]
        return (rows[-1][0] if len(rows) == _PAGE else None), records


def _is_among(tool: str, patterns: Sequence[str]) -> bool:
    return not patterns or any(fnmatchcase(tool, pattern) for pattern in patterns)


def read_records(transaction: Transaction, ids: Sequence[str], server: str) -> list[Record]:
    if not ids:
        return []
    # The server is compared as an expression, so that the database goes by the index on the ids.
    marks = ", ".join("?" * len(ids))
    of_these = f"IN ({marks}) AND server || '' = ?"
    sources = [
        f"{_OF_FORMAT_1} WHERE id {of_these}",
        f"SELECT number, at, {events.COLUMNS} FROM mcptoolforge_events WHERE record {of_these}",
    ]
    # One statement, so that a run which ends meanwhile is not taken for one that has died.
    rows = transaction.rows(
        f"SELECT e.*, c.result IS NULL AND {heartbeat.is_alive('c.')} AS is_alive"
        f" FROM ({' UNION ALL '.join(sources)}) e LEFT JOIN mcptoolforge_claims c ON c.id = e.claim"
        " ORDER BY e.number",
        *([*ids, server] * len(sources)),
    )
    histories: dict[str, list[_Happened]] = {}
    for row in rows:
        event = events.from_row(row)
        happened = _Happened(
            TrailPosition(row.at, row.number, row.record), event, bool(row.is_alive)
        )
        histories.setdefault(event.record, []).append(happened)
    return [record for history in histories.values() for record in _fold(history)]


class _Happened(NamedTuple):
    place: TrailPosition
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
                records[-1] = _with_news(records[-1], event, happened.place.at)
            continue
        earlier: Mapping[str, Any] = {}
        if records and records[-1].outcome in _CARRIED_ON:
            earlier = records.pop().details
        elif records and event.kind in (EventKind.ASKED, EventKind.DECIDED):
            continue
        records.append(_begun(happened, earlier))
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
    about = str(event.caller), str(event.tool), str(event.arguments), event.question
    decided = str(event.decision), event.outcome, event.claim
    return Record(happened.place, event.kind, *about, *decided, {**times, **event.details})


def _with_news(record: Record, event: TrailEvent, at: float) -> Record:
    """The record, after an event that says only how its write came out."""
    details = dict(record.details)
    if event.kind == EventKind.DECIDED:
        return record._replace(details=details | {"decided_at": at, **event.details})
    if event.kind == EventKind.REPLIED:
        return record._replace(details=details | dict(event.details))
    if event.kind == EventKind.SETTLED:
        settled = {**event.details["settled"], "at": at, "happened": event.outcome == "ok"}
        details.pop("conflict", None)
        details |= {**event.details, "settled": settled}
    else:
        # The write was settled as if its process had died, and it had not.
        if "settled" in details:
            said = record.outcome, details.pop("effect", None)
            details["conflict"] = said != (event.outcome, event.details.get("effect"))
            details.pop("result", None)
        details |= event.details
    question = event.question or record.question
    return record._replace(outcome=event.outcome, question=question, details=details)

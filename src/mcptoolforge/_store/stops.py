"""Stops: while one stands, no write and no outbound call that it covers may begin.

The transaction that begins such a call reads the stops, under a shared lock. Pressing stop takes
the same lock exclusively. So once a stop is committed, no call that it covers is claimed on any
replica.
"""

import contextlib
import json
import secrets
from collections.abc import Callable, Collection, Iterable, Sequence
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, NamedTuple

from mcptoolforge._protocol.values import moment
from mcptoolforge._secrets.masking import masked_note
from mcptoolforge._store import events, grants, logins
from mcptoolforge._store.database import Database, Tables, transactional
from mcptoolforge._store.events import EventKind, TrailEvent
from mcptoolforge._store.seen_stops import STOPS_LOCK, SeenStops, record_of
from mcptoolforge._store.sqlite import SQLite
from mcptoolforge._store.transactions import Transaction, now_in
from mcptoolforge.errors import StoreError, WritesStoppedError

# In place of a server's name, this covers every server of the store, and those that come later.
EVERY_SERVER = ""
_TRIES_TO_PRESS = 3


class Stoppable(NamedTuple):
    """A write or an outbound call, as a stop sees it."""

    tool: str
    # Each name that its caller goes by, in lower case.
    caller_names: Collection[str]
    # The tool's names without the prefix of its server. A rule may use those too.
    tool_names: Collection[str] = ()


class Stop(NamedTuple):
    id: str
    server: str
    # A name or a subject, as it was typed. None covers every caller.
    caller: str | None
    # A name or a pattern. None covers every tool.
    tool: str | None
    pressed_by: str
    note: str | None = None
    at: float = 0.0
    # `caller` in lower case, and the identity of each login that had that name when stop was
    # pressed. So a person stays stopped if their address changes.
    caller_names: Sequence[str] = ()

    def covers_caller(self, names: Collection[str]) -> bool:
        return self.caller is None or any(name in names for name in self.caller_names)

    def covers_tool(self, tool: str) -> bool:
        return self.tool is None or fnmatchcase(tool, self.tool)

    def covers(self, call: Stoppable) -> bool:
        is_for_tool = any(map(self.covers_tool, (call.tool, *call.tool_names)))
        return is_for_tool and self.covers_caller(call.caller_names)

    @property
    def extent(self) -> str:
        """What it covers, in words."""
        words = "writes and outbound calls"
        if self.tool:
            words += f" of the tool '{self.tool}'"
        if self.caller:
            words += f" by {self.caller}"
        return words if self.tool or self.caller else f"all {words}"

    @property
    def explanation(self) -> str:
        """The message for a caller that the stop covers, and for their approvers."""
        note = f" Their note: {self.note}" if self.note else ""
        return f"An operator stopped {self.extent} at {moment(self.at)}.{note}"


def new_stop(server: str, caller: str | None, tool: str | None, by: str, note: str | None) -> Stop:
    return Stop(secrets.token_hex(8), server, caller, tool, by, masked_note(note))


def names_of_caller(identity: str, *names: object) -> frozenset[str]:
    """The names by which a stop finds a caller: their identity, its subject, and these others."""
    # The inbox knows a token with an `owner_subject` as `subject:OWNER`.
    known = [identity, *names, *(str(name).removeprefix("subject:") for name in names if name)]
    if identity.startswith("["):
        issuer, subject = json.loads(identity)
        # The last two are how `audit` prints a caller.
        known += [
            subject,
            f"{subject} ({issuer})",
            json.dumps([issuer, subject], ensure_ascii=False),
        ]
    return frozenset(name.casefold() for name in known if isinstance(name, str))


def standing(transaction: Transaction, server: str | None) -> list[Stop]:
    """The stops that concern this server, oldest first. With None, those of the whole store."""
    sql = f"SELECT {', '.join(Stop._fields)} FROM mcptoolforge_stops"
    return _stops_among(transaction.rows(sql), server)


def _stops_among(rows: Iterable[Sequence[Any]], server: str | None) -> list[Stop]:
    found = (Stop._make([*columns, json.loads(caller_names)]) for *columns, caller_names in rows)
    wanted = (each for each in found if server is None or each.server in (server, EVERY_SERVER))
    return sorted(wanted, key=lambda each: each.at)


def first_covering(stops: Iterable[Stop], call: Stoppable | None) -> Stop | None:
    return next((each for each in stops if call and each.covers(call)), None)


def refuse_if_covered(stops: Iterable[Stop], call: Stoppable | None) -> None:
    if call and (stop := first_covering(stops, call)):
        raise WritesStoppedError(
            f"Tool '{call.tool}' did not run. {stop.explanation}\nDo not try again, and do not "
            "make the change in another way, until a person says that the stop has ended."
        )


def keep_unchanged(transaction: Transaction) -> None:
    """No stop is pressed until this transaction ends. Call it before taking any other lock."""
    transaction.share_lock(STOPS_LOCK)


def lock(transaction: Transaction) -> None:
    """Wait for the claims that are under way, and keep new ones out until this transaction ends."""
    transaction.lock(STOPS_LOCK)


def press(transaction: Transaction, stop: Stop, servers: Sequence[str]) -> int:
    """Store a stop, and count the grants that it ends. It is recorded in each server's trail."""
    lock(transaction)
    for each in standing(transaction, stop.server):
        is_same = (each.server, each.caller, each.tool) == (stop.server, stop.caller, stop.tool)
        # A stop with a new note is stored beside the first, so that the trail gets that note.
        if is_same and stop.note in (None, each.note):
            return 0
    names = [stop.caller.casefold()] if stop.caller else []
    for identity, person in logins.signed_in(transaction, servers) if stop.caller else ():
        if names[0] in names_of_caller(identity, person):
            names.append(identity.casefold())
    stop = stop._replace(at=now_in(transaction), caller_names=sorted(set(names)))
    marks = ", ".join("?" * len(stop))
    transaction.change(
        f"INSERT INTO mcptoolforge_stops ({', '.join(Stop._fields)}) VALUES ({marks})",
        *(*stop[:-1], json.dumps(stop.caller_names)),
    )
    ended = 0
    for server in servers:
        events.append(transaction, server, _event(EventKind.STOPPED, stop, stop.pressed_by))
        for grant in grants.standing(transaction, server):
            if _ends(stop, grant):
                ended += grants.revoke(transaction, server, grant, stop.pressed_by)
    return ended


def _ends(stop: Stop, grant: grants.StoredGrant) -> bool:
    names = names_of_caller(grant.caller, grant.person, *json.loads(grant.caller_names or "[]"))
    # A grant for a folder or the like may cover other tools than the one that it was given with.
    may_cover_others = grant.covers is not None and grant.counted_calls is not None
    # Where the tool's other names were not stored, the stop may have used one of them.
    if may_cover_others or grant.tool_names is None:
        return stop.covers_caller(names)
    return stop.covers(Stoppable(grant.tool, names, json.loads(grant.tool_names)))


def lift(transaction: Transaction, stop: Stop, servers: Sequence[str], by: str) -> None:
    if transaction.change("DELETE FROM mcptoolforge_stops WHERE id = ?", stop.id):
        for server in servers:
            events.append(transaction, server, _event(EventKind.RESUMED, stop, by))


def _event(kind: EventKind, stop: Stop, by: str) -> TrailEvent:
    arguments = json.dumps({"stop": stop.id, "caller": stop.caller, "tool": stop.tool})
    details = {"result": f"{kind.value.capitalize()} {stop.extent}"}
    if stop.note and kind is EventKind.STOPPED:
        details["note"] = stop.note
    about = by, "", arguments, None, kind.value
    return TrailEvent(kind, record_of(kind, stop.id), kind.value, *about, details=details)


async def show_to_witness(database: Database) -> None:
    """Call this once a stop or its end is committed, so that it is also known after a restore."""
    database.witness.check_soon()
    with contextlib.suppress(StoreError):
        await database.run(lambda transaction: None, writes=True)


class Stops(Tables):
    @transactional(writes=False)
    def standing(self, transaction: Transaction) -> list[Stop]:
        return standing(transaction, self.server)

    @transactional(writes=False)
    def in_force(self, transaction: Transaction) -> list[Stop]:
        """Also the stops that a restore has lost, since the next write puts them back."""
        is_file = isinstance(self.database.backend, SQLite)
        lost = SeenStops(self.database.location if is_file else None).lost_rows(transaction)
        return [*_stops_among(lost, self.server), *standing(transaction, self.server)]

    async def covering(self, call: Stoppable) -> Stop | None:
        return first_covering(await self.standing(), call)

    async def press(self, stop: Stop, servers: Sequence[str]) -> int:
        ended = await self._patiently(partial(press, stop=stop, servers=servers))
        await show_to_witness(self.database)
        return ended

    async def _patiently(self, work: Callable[[Transaction], int]) -> int:
        """A frozen replica may hold the lock for longer than one transaction waits for it."""
        for _ in range(_TRIES_TO_PRESS - 1):
            with contextlib.suppress(StoreError):
                return await self.database.run(work, writes=True)
        return await self.database.run(work, writes=True)

"""Listing and ending sessions, and how each process learns that a session has ended.

Neither listing nor ending needs the encryption keys.

Whoever ends a session changes a mark in the store. Each process reads that mark once a second,
however many tokens are in use. If it has changed, the process empties its cache of callers.
"""

import asyncio
import math
import time
from typing import NamedTuple

from mcptoolforge._approvals.requests import Requests
from mcptoolforge._run.callers import Caller, Principal
from mcptoolforge._run.run import Run
from mcptoolforge._store import logins
from mcptoolforge._store.records import Records
from mcptoolforge._store.store import Store
from mcptoolforge._store.transactions import Transaction

_LOOK_EVERY = 1.0
_MOST_TOKENS = 4096
_UNKNOWN = None, -math.inf


class ListedSession(NamedTuple):
    began: float
    id: str
    subject: str
    person: str
    client: str
    client_id: str
    renewed: float
    ends: float
    issuer: str


async def list_sessions(records: Records) -> list[ListedSession]:
    documents = await records.every(logins.LOGIN_SESSION)
    return sorted(ListedSession(**document["listed"]) for document in documents)


async def end_session(store: Store, session: ListedSession, by: str, reason: str) -> None:
    """End a session, with the requests that were made through it and the person's grants."""

    def end(transaction: Transaction) -> None:
        if logins.end(transaction, store.records.server, session.id, by, reason):
            logins.change_mark(transaction, store.records.server)

    await store.database.run(end, writes=True)
    caller = Caller.of(Principal(session.subject, session.issuer), {}).identity
    await Requests(store).withdraw_all(caller, session.id, "The login of its caller was ended.")
    await store.grants.revoke_all(caller, by)


async def last_ending(records: Records) -> str | None:
    """A value that changes whenever a session is ended."""
    stored = await records.get(*logins.ENDING_MARK)
    return stored["mark"] if stored else None


class CallerCache:
    """The callers whose tokens were checked lately, so that a call need not read the store."""

    def __init__(self, run: Run) -> None:
        self._run = run
        # The key is the whole Authorization header, so that a call need not parse it.
        self._known: dict[bytes, tuple[Caller, float]] = {}
        self._mark: str | None = None
        self._next_look = -math.inf
        self._looking: asyncio.Task[None] | None = None
        # This counts the calls of `forget`. A check that began before the last one is not cached.
        self.round = 0

    def recall(self, authorization: bytes) -> Caller | None:
        caller, until = self._known.get(authorization, _UNKNOWN)
        now = time.monotonic()
        return caller if now < until and now < self._next_look else None

    def remember(self, authorization: bytes, caller: Caller, seconds: float, round: int) -> None:
        if round == self.round:
            self._known.pop(authorization, None)
            if len(self._known) >= _MOST_TOKENS:
                del self._known[next(iter(self._known))]
            self._known[authorization] = caller, time.monotonic() + seconds

    def forget(self) -> None:
        self._known.clear()
        self.round += 1

    async def catch_up(self) -> None:
        """Empty the cache if a session has ended since the mark in the store was last read.

        Concurrent callers share one read, and all of them get its error if it fails.
        """
        if time.monotonic() < self._next_look:
            return
        if self._looking is None or self._looking.done():
            self._looking = asyncio.create_task(self._look())
            self._looking.add_done_callback(lambda done: done.cancelled() or done.exception())
        await asyncio.shield(self._looking)

    async def _look(self) -> None:
        began = time.monotonic()
        mark = await last_ending(self._run.store.records)
        if mark != self._mark:
            self._mark = mark
            self.forget()
        self._next_look = began + _LOOK_EVERY

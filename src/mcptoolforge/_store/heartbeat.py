"""Keeps this process's claims alive, and stores later what could not be stored at once."""

import contextlib
import threading
from collections.abc import Callable

from mcptoolforge._store.database import Database
from mcptoolforge._store.transactions import Transaction
from mcptoolforge.errors import StoreError

EVERY = 1.0
# A run that is silent for this long has an unknown outcome.
LAPSE = 5.0

Work = Callable[[Transaction], object]


def is_alive(table: str = "") -> str:
    """An SQL condition: the claim's write is alive.

    A paused write has a deadline in place of a heartbeat.
    """
    # The absolute difference is used, or a clock that is set back would keep a dead run alive.
    beats = f"abs(:now - {table}heartbeat) < {LAPSE}"
    return f"({beats} OR :now < coalesce({table}paused_until, 0))"


class Heartbeat:
    """Shows that this process's writes are alive.

    It has its own thread, so that it goes on while an async body blocks the loop.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        # Maps the holder's token to the id of each claim that runs in this process.
        self._claims: dict[str, str] = {}
        # Work that the store has refused so far, with how often each is still to be done.
        self._owed: dict[Work, int] = {}
        self._thread: threading.Thread | None = None

    def keep(self, holder: str, claim_id: str) -> None:
        self._claims[holder] = claim_id
        self._start()

    def drop(self, holder: str) -> None:
        self._claims.pop(holder, None)

    def owe(self, work: Work, times: int = 1) -> None:
        """Retry `work` with the next heartbeats, in the order given.

        It must be safe to do twice.
        """
        self._owed[work] = times
        self._start()

    def _start(self) -> None:
        if self._thread is None:
            self._thread = threading.Thread(target=self._beat_until_closed, daemon=True)
            self._thread.start()

    def _beat_until_closed(self) -> None:
        while not self._database.closed.wait(EVERY):
            if self._claims or self._owed:
                with contextlib.suppress(StoreError):
                    self._beat()

    def keeps(self, holder: str) -> bool:
        return holder in self._claims

    def renew(self, transaction: Transaction) -> None:
        """Rows are locked in the order of their ids, as in `mark_ended`, to avoid a deadlock."""
        rows = sorted((claim_id, holder) for holder, claim_id in self._claims.copy().items())
        sql = "UPDATE mcptoolforge_claims SET heartbeat = :now WHERE id = ? AND holder = ?"
        transaction.change_each(sql, rows)

    def _beat(self) -> None:
        owed = list(self._owed.copy())

        def beat(transaction: Transaction) -> None:
            self.renew(transaction)
            for work in owed:
                work(transaction)

        self._database.transact(beat, is_urgent=True)
        for work in owed:
            self._owed[work] -= 1
            if not self._owed[work]:
                del self._owed[work]

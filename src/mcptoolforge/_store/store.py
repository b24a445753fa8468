"""One server's store: its database, and each group of tables."""

import threading
from typing import TYPE_CHECKING

from mcptoolforge._secrets.keys import require_keys
from mcptoolforge._store.chain import TrailChain
from mcptoolforge._store.clock import Clock
from mcptoolforge._store.database import Backend, Database, OpenedBy
from mcptoolforge._store.exposure import Exposures
from mcptoolforge._store.grants import Grants
from mcptoolforge._store.ledger import Ledger
from mcptoolforge._store.locations import POSTGRES_SCHEMES, sqlite_path
from mcptoolforge._store.pins import Pins
from mcptoolforge._store.purging import Purge
from mcptoolforge._store.records import Records
from mcptoolforge._store.retention import Retention
from mcptoolforge._store.sealing import Sealer
from mcptoolforge._store.settling import Settling
from mcptoolforge._store.sqlite import SQLite
from mcptoolforge._store.stops import Stops
from mcptoolforge._store.trail import Trail

if TYPE_CHECKING:
    from mcptoolforge._secrets.ciphers import Cipher

# A long backlog is left to the next process, so that this one can end.
_CHAINING_AT_CLOSE = 0.5


class Store:
    """Connects at its first use, and again after a failure."""

    def __init__(
        self,
        url: str,
        server: str,
        opened_by: OpenedBy,
        audit_days: float | None = None,
        clock: Clock | None = None,
    ) -> None:
        self.url = url
        self.server = server
        self.clock = clock or Clock()
        self.database = Database(_backend(url, self.clock, opened_by), opened_by, server)
        self.ledger = Ledger(self.database, server, self.sealer("claim"))
        self.trail = Trail(self.database, server)
        self.records = Records(self.database, server)
        self.pins = Pins(self.database, server)
        self.exposures = Exposures(self.database, server)
        self.grants = Grants(self.database, server)
        self.stops = Stops(self.database, server)
        self.settling = Settling(self.database, server, self.sealer("claim"))
        self.chain = TrailChain(self.database, server)
        self.retention = Retention(self.database, server, self.chain, audit_days)
        self.purge = Purge(self.database, server, self.retention, self.chain, self.sealer("claim"))
        self.database.on_first_write = self.start_upkeep if opened_by is OpenedBy.SERVER else None
        self._ciphers: dict[tuple[str, str], Cipher] = {}

    def cipher(self, purpose: str, server: str | None = None) -> "Cipher":
        """The cipher for stored data.

        Data can be decrypted only for the same purpose and server.
        """
        context = purpose, server or self.server
        if context not in self._ciphers:
            from mcptoolforge._secrets.ciphers import Cipher

            keys = require_keys(self.database.location)
            self._ciphers[context] = Cipher(keys, ["mcptoolforge store", *context])
        return self._ciphers[context]

    def sealer(self, purpose: str, server: str | None = None) -> Sealer:
        return Sealer(lambda: self.cipher(purpose, server))

    def start_upkeep(self) -> None:
        self.chain.start()
        self.purge.start()

    def close(self) -> None:
        if self.database.location:  # A store in memory is about to vanish, so it needs no chain.
            self.chain.catch_up(_CHAINING_AT_CLOSE)
        self.database.close()

    def close_from_finalizer(self) -> None:
        """Close on a thread of its own, since closing waits for the database.

        The garbage collector may run on any thread, even on a thread that holds the database's
        lock.
        """
        if threading.main_thread().is_alive():
            threading.Thread(target=self.close, name="mcptoolforge-close", daemon=True).start()
        else:  # Python is exiting, and would not wait for a new thread.
            self.close()


def _backend(url: str, clock: Clock, opened_by: OpenedBy) -> Backend:
    if url.startswith(POSTGRES_SCHEMES):
        from mcptoolforge._store.postgres import Postgres

        return Postgres(url, clock, may_be_standby=opened_by is OpenedBy.COMMAND)
    return SQLite(sqlite_path(url), clock)

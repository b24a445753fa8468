"""What must outlast a process. The same SQL runs on memory, SQLite and PostgreSQL."""

from mcptoolforge._store.database import Database
from mcptoolforge._store.ledger import Ledger
from mcptoolforge._store.locations import POSTGRES_SCHEMES, sqlite_path
from mcptoolforge._store.records import Records
from mcptoolforge._store.tasks import TaskRecords


class Store:
    """Connects at its first use, and again after a failure."""

    def __init__(self, url: str, server: str, audit_days: float | None = None) -> None:
        self.database: Database
        if url.startswith(POSTGRES_SCHEMES):
            from mcptoolforge._store.postgres import Postgres

            self.database = Postgres(url)
        else:
            from mcptoolforge._store.sqlite import SQLite

            self.database = SQLite(sqlite_path(url))
        self.ledger = Ledger(self.database, server, audit_days)
        self.records = Records(self.database, server)
        self.tasks = TaskRecords(self.database, server)

    def close(self) -> None:
        self.ledger.stop()
        self.database.close()

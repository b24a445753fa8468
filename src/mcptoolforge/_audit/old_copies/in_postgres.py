"""Rewriting the tables of a PostgreSQL store, with their TOAST tables, indexes and statistics.

`CLUSTER` writes a table to new files, as `VACUUM FULL` does. Unlike `VACUUM FULL`, it can run in a
transaction, so its time limits also apply behind a connection pooler.

The trail's table may be too large for that. Its rows move in batches to a spare table that inherits
from it, where every query still finds them. The trail's table is then truncated, and the rows move
back. So the table keeps its rights and views, and the work can be cut off at any point. No other
table may be rewritten in this way, since a unique key does not hold across two tables, and a claim
could be won twice.
"""

import contextlib
import logging
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import psycopg

from mcptoolforge._audit.old_copies.batches import rows_in_batch
from mcptoolforge._store.transactions import DatabaseConnection, DatabaseError, Transaction
from mcptoolforge.errors import StoreError

T = TypeVar("T")

logger = logging.getLogger("mcptoolforge")

_TRAIL = "mcptoolforge_events"
_SPARE = "mcptoolforge_spare_events"
# The trail's columns that an erasure blanks. No index has them, so setting their type is quick.
_ERASED_COLUMNS = ("caller", "arguments", "question", "details", "salt")
_MOST_ROWS = 2000
_SIZE_OF_EVENT = " + ".join(
    f"coalesce(octet_length({name}), 0)" for name in ("arguments", "question", "details")
)
_PAUSE = 0.25
_MOST_SLOW_TRIES = 3
# Writes queue behind a lock that we wait for or hold, and they fail after four seconds.
_LIMITS = "SET LOCAL lock_timeout = '250ms'", "SET LOCAL statement_timeout = '2s'"


def rewrite(
    connection: DatabaseConnection, tables: Sequence[str], small: int, patience: float
) -> None:
    too_large = []
    with contextlib.closing(connection):
        rewriter = _PostgresRewriter(connection, patience)
        rewriter.require_ownership(tables)
        for table in tables:
            try:
                if table == _TRAIL and rewriter.must_move_trail(small):
                    rewriter.move_trail_out_and_back()
                else:
                    rewriter.rewrite_in_one_step(table)
            except _SlowRewriteError:
                too_large.append(table)
        rewriter.rewrite_statistics(tables)
    if too_large:
        raise StoreError(
            "The values are erased, but old copies remain in tables that cannot be rewritten in "
            "the time that writes can wait. At a quiet time, run: "
            f"VACUUM FULL {', '.join(too_large)}"
        )


class _SlowRewriteError(DatabaseError):
    def __init__(self) -> None:
        super().__init__("the database is too slow")


class _PostgresRewriter:
    def __init__(self, connection: DatabaseConnection, patience: float) -> None:
        self._connection = connection
        self._patience = patience
        self._erased_before = self._new_transaction_id()

    def _value(self, sql: str, *values: object) -> object:
        """Run a query outside a transaction, and return its first value."""
        return self._connection.transact(lambda each: each.rows(sql, *values), False)[0][0]

    def _execute(self, sql: str) -> None:
        self._connection.transact(lambda each: each.change(sql), False)

    def _new_transaction_id(self) -> object:
        return self._value("SELECT (txid_current() % 4294967296)::text")

    def require_ownership(self, tables: Sequence[str]) -> None:
        sql = "SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = ?::text::regclass"
        if not all(self._value(sql, table) for table in tables):
            raise DatabaseError("only the role that owns the tables can rewrite them, so use that")

    def _locked(self, table: str, mode: str, work: Callable[[Transaction], T]) -> T:
        """Run `work` in a short transaction under a lock. Then pause, so that servers can write."""

        def under_lock(transaction: Transaction) -> T:
            # This lock delays no write. PostgreSQL cancels an autovacuum when we wait for it.
            transaction.change(f"LOCK TABLE {table} IN SHARE UPDATE EXCLUSIVE MODE")
            for limit in _LIMITS:
                transaction.change(limit)
            transaction.change(f"LOCK TABLE {table} IN {mode} MODE")
            return work(transaction)

        deadline, slow_tries = time.monotonic() + self._patience, 0
        while True:
            began = time.monotonic()
            try:
                return self._connection.transact(under_lock, True)
            except DatabaseError as error:
                if isinstance(error.__cause__, psycopg.errors.QueryCanceled):
                    slow_tries += 1
                    if slow_tries == _MOST_SLOW_TRIES:
                        raise _SlowRewriteError from None
                elif not isinstance(error.__cause__, psycopg.errors.LockNotAvailable):
                    raise
                elif time.monotonic() > deadline:
                    raise DatabaseError(f"another program is using {table}") from None
            finally:
                time.sleep(time.monotonic() - began)

    def _repeat_until_clean(self, table: str, before: object, rewrite: Callable[[], None]) -> None:
        """Repeat `rewrite` until it keeps no row that was replaced before the transaction `before`.

        A rewrite keeps the old rows that an open transaction may still need, and sets
        `relfrozenxid` to the oldest such transaction.
        """
        sql = "SELECT age(relfrozenxid) <= age(?::text::xid) FROM pg_class WHERE oid = ?::regclass"
        deadline, pause = time.monotonic() + self._patience, _PAUSE
        while True:
            rewrite()
            if self._value(sql, before, table):
                return
            if time.monotonic() > deadline:
                raise DatabaseError(
                    "an older transaction, a standby or a replication slot still needs the old "
                    f"rows of {table}"
                )
            time.sleep(pause)
            pause *= 1.5

    def rewrite_in_one_step(self, table: str) -> None:
        def cluster(transaction: Transaction) -> None:
            sql = (
                "SELECT indexrelid::regclass::text AS name FROM pg_index"
                " WHERE indrelid = ?::regclass AND indisprimary"
            )
            transaction.change(f"CLUSTER {table} USING {transaction.rows(sql, table)[0].name}")
            transaction.change(f"ALTER TABLE {table} SET WITHOUT CLUSTER")

        rewrite = partial(self._locked, table, "ACCESS EXCLUSIVE", cluster)
        self._repeat_until_clean(table, self._erased_before, rewrite)

    def must_move_trail(self, small: int) -> bool:
        """True if the trail is large, or if an earlier erasure was cut off while it moved rows."""
        sql = "SELECT pg_total_relation_size(?::regclass) > ? OR to_regclass(?) IS NOT NULL"
        return bool(self._value(sql, _TRAIL, small, _SPARE))

    def move_trail_out_and_back(self) -> None:
        create = (
            f"CREATE TABLE IF NOT EXISTS {_SPARE} (LIKE {_TRAIL} INCLUDING INDEXES)"
            f" INHERITS ({_TRAIL})"
        )
        self._locked(_TRAIL, "EXCLUSIVE", lambda transaction: transaction.change(create))
        self._move_all(_TRAIL, _SPARE, then=f"TRUNCATE ONLY {_TRAIL}")
        self._move_all(_SPARE, _TRAIL, then=f"DROP TABLE {_SPARE}")

    def _move_all(self, source: str, target: str, then: str) -> None:
        """Writers are locked out of each batch, since an update would miss a row that moves."""

        def move_batch(transaction: Transaction, after: int = -(2**62)) -> int | None:
            """Gives the number after which the next batch begins, or None if this was the last."""
            remaining = f"FROM ONLY {source} WHERE number > {after} ORDER BY number"
            sizes = transaction.rows(
                f"SELECT {_SIZE_OF_EVENT} AS size {remaining} LIMIT {_MOST_ROWS}"
            )
            count = rows_in_batch((row.size for row in sizes), _MOST_ROWS)
            rows = transaction.rows(
                f"WITH moved AS (DELETE FROM ONLY {source}"
                f" WHERE number = ANY (ARRAY(SELECT number {remaining} LIMIT {count})) RETURNING *)"
                f" INSERT INTO {target} OVERRIDING SYSTEM VALUE SELECT * FROM moved"
                " RETURNING number"
            )
            return max(int(row.number) for row in rows) if len(rows) == count else None

        def finish(transaction: Transaction) -> None:
            while transaction.rows(f"SELECT number FROM ONLY {source} ORDER BY number LIMIT 1"):
                move_batch(transaction)
            transaction.change(then)

        last = self._locked(_TRAIL, "EXCLUSIVE", move_batch)
        while last is not None:
            last = self._locked(_TRAIL, "EXCLUSIVE", partial(move_batch, after=last))
        # The first search of the index visits each dead row and marks it, so that later searches
        # skip it. That slow search is done here, while nobody is locked out.
        self._value(f"SELECT min(number) FROM ONLY {source}")
        self._wait_for_older_snapshots()
        self._locked(_TRAIL, "ACCESS EXCLUSIVE", finish)

    def _wait_for_older_snapshots(self) -> None:
        """A backup that began before the rows moved still looks for them in their former table.

        `TRUNCATE` and `DROP TABLE` ignore its snapshot, so it would silently lack those events.
        """
        # Autovacuum, which has no user, reads no rows for anybody.
        sql = (
            "SELECT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database()"
            " AND usesysid IS NOT NULL AND pid <> pg_backend_pid()"
            " AND age(backend_xmin) > age(?::text::xid))"
        )
        moved_before, deadline = self._new_transaction_id(), time.monotonic() + self._patience
        while self._value(sql, moved_before):
            if time.monotonic() > deadline:
                raise DatabaseError(f"an older transaction still needs the old rows of {_TRAIL}")
            time.sleep(_PAUSE)

    def rewrite_statistics(self, tables: Sequence[str]) -> None:
        """Rewrite `pg_statistic`, where the planner keeps samples of each column's values."""
        self._clear_inherited_samples()
        for table in tables:
            if self._value(f"SELECT EXISTS (SELECT FROM {table})"):
                self._execute(f"ANALYZE {table}")
            else:
                self._locked(table, "ACCESS EXCLUSIVE", partial(_forget_samples, table))
        sql = "SELECT pg_has_role(datdba, 'USAGE') FROM pg_database"
        if not self._value(f"{sql} WHERE datname = current_database()"):
            logger.warning(
                "Old samples of values may remain in the files of PostgreSQL's statistics, which "
                "this role may not rewrite. Have the database's owner run: VACUUM FULL pg_statistic"
            )
            return
        vacuum = partial(self._execute, "VACUUM (FULL, SKIP_LOCKED) pg_statistic")
        self._repeat_until_clean("pg_statistic", self._new_transaction_id(), vacuum)

    def _clear_inherited_samples(self) -> None:
        """While the spare table exists, autovacuum keeps a second set of samples, of both tables.

        `ANALYZE` leaves that set alone once no table inherits from the trail.
        """
        sql = (
            "SELECT EXISTS (SELECT FROM pg_stats WHERE inherited AND tablename = ?"
            " AND attname = ANY (?) AND schemaname = ANY (current_schemas(FALSE)))"
        )
        if not self._value(sql, _TRAIL, list(_ERASED_COLUMNS)):
            return
        forget = partial(_forget_samples, _TRAIL, only=_ERASED_COLUMNS)
        try:
            self._locked(_TRAIL, "ACCESS EXCLUSIVE", forget)
        except DatabaseError as error:
            # A column's type cannot be set while a view uses the column.
            if not isinstance(error.__cause__, psycopg.errors.FeatureNotSupported):
                raise
            self._connection.transact(_replace_inherited_samples, True)


def _replace_inherited_samples(transaction: Transaction) -> None:
    """No other transaction sees this table, and none of these statements locks writers out."""
    transaction.change(f"CREATE TABLE {_SPARE}_empty () INHERITS ({_TRAIL})")
    transaction.change(f"ANALYZE {_TRAIL}")
    transaction.change(f"DROP TABLE {_SPARE}_empty")


def _forget_samples(table: str, transaction: Transaction, only: Sequence[str] = ()) -> None:
    """`ANALYZE` keeps the samples of an empty table. Setting a column's type removes them."""
    for row in transaction.rows(
        "SELECT quote_ident(attname) AS name FROM pg_stats JOIN pg_attribute USING (attname)"
        " WHERE attrelid = ?::regclass AND atttypid = 'text'::regtype"
        " AND schemaname = ANY (current_schemas(FALSE)) AND tablename = ?",
        *(table, table),
    ):
        if not only or row.name in only:
            transaction.change(f"ALTER TABLE {table} ALTER COLUMN {row.name} TYPE TEXT")

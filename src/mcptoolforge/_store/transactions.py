"""What the store needs of a database's connection."""

import functools
from collections import namedtuple
from collections.abc import Callable, Sequence
from typing import Any, Literal, Protocol, TypeVar

T = TypeVar("T")


class Transaction(Protocol):
    """In a statement, `?` is a value and `:now` is the database's own clock, in seconds."""

    # The server, the record and the kind of the last event that it appended to the trail.
    last_event: tuple[str, str, str] | None

    @property
    def dialect(self) -> Literal["sqlite", "postgres"]: ...

    def rows(self, sql: str, *values: Any) -> list[Any]:
        """Each row is a named tuple, with the names of the columns."""

    def change(self, sql: str, *values: Any) -> int:
        """Run a statement, and count the rows that it changed."""

    def change_each(self, sql: str, rows: Sequence[Sequence[Any]]) -> int:
        """Run a statement with each of these lists of values, in order and in one round trip."""

    def has_table(self, name: str) -> bool: ...

    def lock(self, *names: str) -> None:
        """Keep out every other transaction that locks one of these, until this one ends.

        The locks are taken in a fixed order, so that two calls cannot wait for each other.
        """

    def share_lock(self, name: str) -> None:
        """Keep out a transaction that calls `lock` with this name, but not one that shares it."""

    def wake_listeners(self) -> None: ...


class DatabaseConnection(Protocol):
    """A connection for one thread. It connects at its first use, and again after a failure."""

    def has_moved(self) -> bool:
        """Whether another database now stands where this one was. If so, it disconnects."""

    def transact(
        self, work: Callable[[Transaction], T], writes: bool, is_shared: bool = False
    ) -> T:
        """Run `work` atomically and durably, or raise `DatabaseError`.

        A transaction that several callers share fails rather than wait long for a row or a name
        that is locked. So one caller's lock does not hold up the others.
        """

    def private_copy(self) -> "DatabaseConnection | None":
        """A temporary copy of the database, which lasts until this connection closes.

        None if this kind of database cannot be copied.
        """

    def interrupt(self) -> None:
        """End a wait that has lasted too long. Another thread calls this."""

    def close(self) -> None: ...


class DatabaseError(Exception):
    """A caller may read `cause`. Only the operator may read `detail`, which can name the place."""

    def __init__(self, cause: str, detail: str = "") -> None:
        super().__init__(cause)
        self.cause = cause
        self.detail = detail


def now_in(transaction: Transaction) -> float:
    """The database's time as a value, since PostgreSQL uses no index to compare with `:now`."""
    return float(transaction.rows("SELECT :now")[0][0])


def named_rows(columns: tuple[str, ...], rows: list[Any]) -> list[Any]:
    return list(map(_row_type(columns)._make, rows))


@functools.lru_cache(maxsize=512)
def _row_type(columns: tuple[str, ...]) -> Any:
    """A column whose name is repeated, or is no identifier, can be read only by its position."""
    return namedtuple("Row", columns, rename=True)


def insert_all(
    transaction: Transaction, sql: str, marks: str, rows: Sequence[Sequence[Any]]
) -> int:
    """Run one INSERT, with `marks` for each row in place of its `{}`.

    That costs far less than a statement for each row, and gives up the GIL only once.
    """
    values = [value for row in rows for value in row]
    return transaction.change(sql.format(", ".join([marks] * len(rows))), *values)

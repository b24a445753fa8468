"""What a claim reserves: its `Once` keys, and its share of each budget.

A reservation lasts for its rule's window, or for as long as its write is running or unknown.
Each budget keeps a running total, so that a claim costs the same however many came before it.
"""

from collections.abc import Sequence
from decimal import Context, Decimal
from typing import NamedTuple

from mcptoolforge._store import heartbeat
from mcptoolforge._store.transactions import Transaction

# Amounts have at most 100 digits on each side of the point, so no sum is rounded.
EXACT = Context(prec=400)
_BATCH = 1000
_FROM_HOLDS = "FROM mcptoolforge_holds h LEFT JOIN mcptoolforge_claims c ON c.id = h.claim"
_IS_OPEN = "(c.id IS NOT NULL AND (c.outcome IS NULL OR c.outcome = 'unknown'))"


class Key(NamedTuple):
    name: str
    seconds: float
    # This digest is the same only for an equal call by the same caller, from the same launch.
    call: str
    # Other names under which the same key may have been taken.
    earlier_names: tuple[str, ...] = ()


class Share(NamedTuple):
    name: str
    seconds: float
    amount: Decimal
    limit: Decimal
    # The amount is added only to the sum `name`. The sums with these names also count against the
    # limit.
    other_names: tuple[str, ...] = ()
    # The sums whose writes may also be counted in another of this share's sums.
    overlapping_names: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return self.name, *self.other_names


class Taken(NamedTuple):
    key: Key
    claim: str
    at: float
    until: float
    is_same_call: bool
    outcome: str


class Exceeded(NamedTuple):
    share: Share
    left: Decimal
    # When some of the budget is free again, and when enough is. None if waiting will not help.
    more_at: float | None
    enough_at: float | None


def find_taken(transaction: Transaction, keys: Sequence[Key]) -> list[Taken]:
    taken = []
    for key in keys:
        names = key.name, *key.earlier_names
        rows = transaction.rows(
            f"SELECT h.claim, h.at, h.until, h.call, c.outcome, {heartbeat.is_alive('c.')}"
            f" {_FROM_HOLDS} WHERE h.name IN ({_marks(names)})"
            f" AND (h.until > :now OR {_IS_OPEN}) ORDER BY h.at",
            *names,
        )
        for claim, at, until, call, outcome, is_alive in rows:
            outcome = outcome or ("running" if is_alive else "unknown")
            taken.append(Taken(key, claim, at, until, call == key.call, outcome))
    return taken


def _marks(names: Sequence[str]) -> str:
    return ", ".join("?" * len(names))


def spent(transaction: Transaction, share: Share) -> Decimal:
    """How much of the budget is used, without lapsed shares, and with each write counted once.

    One statement reads all of this, so that the numbers are from the same moment.
    """
    names = share.names
    sql = (
        f"SELECT total, 1 FROM mcptoolforge_budgets WHERE name IN ({_marks(names)}) UNION ALL"
        f" SELECT h.amount, -1 {_FROM_HOLDS} WHERE h.name IN ({_marks(names)})"
        f" AND h.until <= (SELECT :now) AND NOT {_IS_OPEN}"
    )
    values = [*names, *names]
    if overlapping := share.overlapping_names:
        # If a claim is in several sums, only its first share with an overlapping name counts. CROSS
        # JOIN makes SQLite begin with those shares, so the query is quick however large the other
        # sums are.
        sql += (
            " UNION ALL SELECT amount, -1 FROM (SELECT DISTINCT h.claim, h.name, h.amount"
            " FROM mcptoolforge_holds counted CROSS JOIN mcptoolforge_holds h"
            " LEFT JOIN mcptoolforge_claims c ON c.id = h.claim"
            f" WHERE counted.name IN ({_marks(overlapping)}) AND h.claim = counted.claim"
            f" AND h.name IN ({_marks(names)})"
            f" AND (h.name > counted.name OR h.name NOT IN ({_marks(overlapping)}))"
            f" AND (h.until > (SELECT :now) OR {_IS_OPEN})) repeated"
        )
        values += [*overlapping, *names, *overlapping]
    rows = transaction.rows(sql, *values)
    total = Decimal(0)
    for amount, sign in rows:
        total = EXACT.fma(Decimal(amount), sign, total)
    return total


def find_exceeded(transaction: Transaction, shares: Sequence[Share]) -> Exceeded | None:
    for share in shares:
        left = EXACT.subtract(share.limit, spent(transaction, share))
        if share.amount > max(left, Decimal(0)):
            return _exceeded(transaction, share, left)
    return None


def _exceeded(transaction: Transaction, share: Share, left: Decimal) -> Exceeded:
    coming = transaction.rows(
        "SELECT DISTINCT until, amount, claim FROM mcptoolforge_holds"
        f" WHERE name IN ({_marks(share.names)}) AND until > :now ORDER BY until LIMIT {_BATCH}",
        *share.names,
    )
    free, enough_at = left, None
    for until, amount, _ in coming:
        free = EXACT.add(free, Decimal(amount))
        if free >= share.amount:
            enough_at = until
            break
    return Exceeded(share, max(left, Decimal(0)), coming[0][0] if coming else None, enough_at)


def take_if_within_limits(
    transaction: Transaction, claim: str, keys: Sequence[Key], shares: Sequence[Share], now: float
) -> bool:
    """Take the keys and shares unless a budget would be passed. The caller holds their locks."""
    for share in shares:
        release_lapsed(transaction, now, share.name)
    if find_exceeded(transaction, shares):
        return False
    take(transaction, claim, keys, shares, now)
    return True


def take(
    transaction: Transaction, claim: str, keys: Sequence[Key], shares: Sequence[Share], now: float
) -> None:
    """Take the keys and shares without checking any limit.

    The caller holds their locks. This is also used to reserve again what was wrongly freed.
    """
    sql = (
        "INSERT INTO mcptoolforge_holds (claim, name, at, until, call, amount)"
        " VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
    )
    for key in keys:
        transaction.change(sql, claim, key.name, now, now + key.seconds, key.call, None)
    for share in shares:
        row = claim, share.name, now, now + share.seconds, None, str(share.amount)
        if share.amount and transaction.change(sql, *row):
            _add(transaction, share.name, share.amount)


def _add(transaction: Transaction, name: str, amount: Decimal) -> None:
    rows = transaction.rows("SELECT total FROM mcptoolforge_budgets WHERE name = ?", name)
    total = EXACT.add(Decimal(rows[0][0]), amount) if rows else amount
    if total:
        transaction.change(
            "INSERT INTO mcptoolforge_budgets (name, total) VALUES (?, ?)"
            " ON CONFLICT (name) DO UPDATE SET total = excluded.total",
            name,
            str(total),
        )
    else:
        transaction.change("DELETE FROM mcptoolforge_budgets WHERE name = ?", name)


def free(transaction: Transaction, claim: str) -> None:
    """Free the keys and shares of a write that did not take effect."""
    sql = "SELECT claim, name, amount FROM mcptoolforge_holds WHERE claim = ?"
    _release(transaction, transaction.rows(sql, claim))


def release_lapsed(transaction: Transaction, now: float, name: str | None = None) -> int:
    """Delete a batch of reservations that have lapsed, and subtract them from the totals."""
    of_name, values = ("h.name = ? AND", [name, now]) if name else ("", [now])
    rows = transaction.rows(
        f"SELECT h.claim, h.name, h.amount {_FROM_HOLDS}"
        f" WHERE {of_name} h.until <= ? AND NOT {_IS_OPEN} LIMIT {_BATCH}",
        *values,
    )
    _release(transaction, rows)
    return len(rows)


def _release(transaction: Transaction, rows: Sequence[tuple[str, str, str | None]]) -> None:
    transaction.lock(*(name for _, name, amount in rows if amount is not None))
    freed: dict[str, Decimal] = {}
    for claim, name, amount in rows:
        sql = "DELETE FROM mcptoolforge_holds WHERE claim = ? AND name = ?"
        if transaction.change(sql, claim, name) and amount is not None:
            freed[name] = EXACT.subtract(freed.get(name, Decimal(0)), Decimal(amount))
    for name, change in freed.items():
        _add(transaction, name, change)

"""Counts of what waits for a person."""

from typing import NamedTuple

from mcptoolforge._store.settling import NEEDS_SETTLING
from mcptoolforge._store.transactions import Transaction


class Backlog(NamedTuple):
    # Requests for approval.
    waiting: int
    # Writes that may or may not have taken effect, and that nobody has settled.
    unknown: int


def count_backlog(server: str, transaction: Transaction) -> Backlog:
    """This count reads every claim, since an index for it would slow each write."""
    [(waiting,)] = transaction.rows(
        "SELECT count(*) FROM mcptoolforge_approvals"
        " WHERE server = ? AND status = 'waiting' AND expires > :now",
        server,
    )
    [(unknown,)] = transaction.rows(
        "SELECT count(*) FROM mcptoolforge_claims"
        f" WHERE server = ? AND settled IS NULL AND {NEEDS_SETTLING}",
        server,
    )
    return Backlog(waiting, unknown)

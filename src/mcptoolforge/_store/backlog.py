"""Counts of what waits for a person."""

from typing import NamedTuple

from mcptoolforge._store import heartbeat
from mcptoolforge._store.transactions import Transaction


class Backlog(NamedTuple):
    # Requests for approval.
    waiting: int
    # Writes whose outcome is unknown, and which nobody has settled.
    unknown: int


def count_backlog(server: str, transaction: Transaction) -> Backlog:
    """It reads every claim: an index for it would slow each write."""
    [(waiting,)] = transaction.rows(
        "SELECT count(*) FROM mcptoolforge_approvals"
        " WHERE server = ? AND status = 'waiting' AND expires > :now",
        server,
    )
    # A refusal has no outcome either, but it has a result.
    has_died = f"outcome IS NULL AND result IS NULL AND NOT {heartbeat.is_alive()}"
    [(unknown,)] = transaction.rows(
        "SELECT count(*) FROM mcptoolforge_claims"
        f" WHERE server = ? AND settled IS NULL AND (outcome = 'unknown' OR ({has_died}))",
        server,
    )
    return Backlog(waiting, unknown)

"""The statements on rows of claims that every write makes. Each can serve many writes at once."""

from collections.abc import Sequence

from mcptoolforge._store import heartbeat
from mcptoolforge._store.claims import Claim, Ending, Stage
from mcptoolforge._store.transactions import Transaction, insert_all

_INSERT = (
    "INSERT INTO mcptoolforge_claims"
    " (id, expires, heartbeat, result, server, record, holder, stage, fingerprint, recovery)"
    " VALUES {} ON CONFLICT DO NOTHING"
)
_MARKS = "(?, ?, :now, ?, ?, ?, ?, ?, ?, ?)"
_MARK_ENDED = (
    "UPDATE mcptoolforge_claims SET stage = ?, outcome = ?, result = ?,"
    " fingerprint = ?, recovery = ?"
    " WHERE id = ? AND holder = ? AND stage = 'running' AND settled IS NULL"
)


def insert(transaction: Transaction, server: str, claims: Sequence[Claim], now: float) -> bool:
    """False if any of them is taken. Rows are always locked in the order of their ids."""
    rows = []
    for claim in sorted(claims, key=lambda claim: claim.id):
        stage = Stage.RUNNING if claim.result is None else Stage.ENDED
        kept_until = max(claim.expires, now + claim.kept_for) if claim.kept_for else claim.expires
        # Its result answers equal calls for as long as it holds a key, so it is kept that long.
        for key in claim.needs.keys if claim.needs else ():
            kept_until = max(kept_until, now + key.seconds)
        row = claim.id, kept_until, claim.result, server, claim.event.record, claim.holder
        rows.append((*row, stage.value, claim.fingerprint, claim.recovery))
    return insert_all(transaction, _INSERT, _MARKS, rows) == len(rows)


def mark_ended(transaction: Transaction, ends: Sequence[tuple[Claim, Ending]]) -> bool:
    """False if any of them has ended before, was settled, or is not ours."""
    rows = []
    for claim, ending in sorted(ends, key=lambda end: end[0].id):
        fingerprint = claim.fingerprint if ending.is_in_doubt else None
        recovery = claim.recovery if ending.outcome == "unknown" else None
        row = ending.stage.value, ending.outcome, ending.result, fingerprint, recovery
        rows.append((*row, claim.id, claim.holder))
    return transaction.change_each(_MARK_ENDED, rows) == len(rows)


def find_equal(
    transaction: Transaction, fingerprints: Sequence[str], but: str = ""
) -> list[str | None]:
    """For each, the outcome of the newest such write whose caller may not know how it ended.

    One that is paused has told its caller so, and goes no further unless that caller answers.
    """
    rows = transaction.rows(
        f"SELECT fingerprint, stage, outcome, {heartbeat.is_alive()} FROM mcptoolforge_claims"
        f" WHERE fingerprint IN ({', '.join('?' * len(fingerprints))}) AND id <> ?"
        " AND coalesce(paused_until, 0) <= :now ORDER BY expires",
        *fingerprints,
        but,
    )
    newest = {}
    for fingerprint, stage, outcome, is_alive in rows:
        if stage != Stage.ENDED and is_alive:
            newest[fingerprint] = "running"
        else:
            newest[fingerprint] = outcome or "unknown"
    return [newest.get(each) for each in fingerprints]

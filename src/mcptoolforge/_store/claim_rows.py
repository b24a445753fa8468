"""The SQL on claims that every write runs. Each statement can serve many writes at once."""

from collections.abc import Sequence
from typing import Any

from mcptoolforge._store import heartbeat
from mcptoolforge._store.claims import FOR_GOOD, Claim, ClaimStage, Ending, EqualWrite
from mcptoolforge._store.sealing import Sealer
from mcptoolforge._store.transactions import Transaction, insert_all

# In SQL: the write has ended, and its caller has not got the result.
IS_UNHEARD = f"(fingerprint IS NOT NULL AND warns_until >= {FOR_GOOD})"

_INSERT = (
    "INSERT INTO mcptoolforge_claims (id, expires, heartbeat, result, server, record, holder,"
    " stage, fingerprint, warns_until, recovery) VALUES {} ON CONFLICT DO NOTHING"
)
_MARKS = "(?, ?, :now, ?, ?, ?, ?, ?, ?, :now + ?, ?)"
_MARK_ENDED = (
    "UPDATE mcptoolforge_claims SET stage = ?, outcome = ?, result = ?, ended = :now,"
    " warns_until = :now + ?, recovery = CASE WHEN ? = 1 THEN recovery END"
    " WHERE id = ? AND holder = ? AND stage = 'running' AND settled IS NULL"
)
_MOST_EQUAL_WRITES = 5
_FIND_EQUAL = (
    "SELECT stage, outcome, coalesce(ended, heartbeat) AS at, result IS NOT NULL AS has_result,"
    f" warns_until > :now AS warns, {IS_UNHEARD} AS is_unheard, {heartbeat.is_alive()} AS is_alive"
    " FROM mcptoolforge_claims WHERE fingerprint = ? AND id <> ?"
    f" ORDER BY warns_until DESC LIMIT {_MOST_EQUAL_WRITES}"
)


def insert(
    transaction: Transaction, server: str, claims: Sequence[Claim], now: float, sealer: Sealer
) -> bool:
    """False if any of the claims already exists.

    Rows are locked in the order of their ids, so that no two transactions deadlock.
    """
    rows = []
    for claim in sorted(claims, key=lambda claim: claim.id):
        is_refusal = claim.result is not None
        stage = ClaimStage.ENDED if is_refusal else ClaimStage.RUNNING
        warns_for = float(claim.warns_for) if is_refusal else FOR_GOOD
        row = claim.id, _kept_until(claim, now), sealer.seal(claim.result), server
        rows.append(
            (
                *(*row, claim.event.record, claim.holder, stage.value),
                *(claim.fingerprint, warns_for, sealer.seal(claim.recovery)),
            )
        )
    return insert_all(transaction, _INSERT, _MARKS, rows) == len(rows)


def _kept_until(claim: Claim, now: float) -> float:
    """A result is kept while its write has a `Once` key, so that equal calls can get it."""
    windows = [key.seconds for key in claim.needs.keys] if claim.needs else []
    if claim.kept_for:
        windows.append(claim.kept_for)
    return max([claim.expires, *(now + seconds for seconds in windows)])


def stop_keeping(transaction: Transaction, claim_id: str, expires: float) -> None:
    """Undo a claim's `kept_for`. `expires` is when its confirmation expires."""
    sql = "SELECT max(until) AS until, :now AS now FROM mcptoolforge_holds WHERE claim = ?"
    [row] = transaction.rows(sql, claim_id)
    kept_until = max(expires, row.now, row.until or 0.0)
    sql = "UPDATE mcptoolforge_claims SET expires = ? WHERE id = ? AND expires > ?"
    transaction.change(sql, kept_until, claim_id, kept_until)


def mark_ended(
    transaction: Transaction, ends: Sequence[tuple[Claim, Ending]], sealer: Sealer
) -> bool:
    """False if any of the claims has already ended, was settled, or has another holder."""
    rows = []
    for claim, ending in sorted(ends, key=lambda end: end[0].id):
        row = ending.stage.value, ending.outcome, sealer.seal(ending.result)
        keeps_recovery = int(ending.may_need_settling)
        rows.append((*row, ending.warns_for(claim), keeps_recovery, claim.id, claim.holder))
    return transaction.change_each(_MARK_ENDED, rows) == len(rows)


def find_equal(transaction: Transaction, fingerprint: str, but: str = "") -> list[EqualWrite]:
    """The earlier writes that an equal call must be warned of.

    Those in doubt come first, and then the newest.
    """
    rows = transaction.rows(_FIND_EQUAL, fingerprint, but)
    return [_equal_write(row) for row in rows if row.warns]


def end_warnings_of_successes(transaction: Transaction, fingerprint: str) -> None:
    """Stop warning of equal writes that succeeded, since a person has allowed the repetition."""
    sql = "UPDATE mcptoolforge_claims SET warns_until = 0 WHERE fingerprint = ? AND outcome = 'ok'"
    transaction.change(sql, fingerprint)


def _equal_write(row: Any) -> EqualWrite:
    if row.stage != ClaimStage.ENDED and row.is_alive:
        return EqualWrite("paused" if row.stage == ClaimStage.PAUSED else "running")
    if row.outcome is None:
        return EqualWrite("declined", row.at) if row.has_result else EqualWrite("unknown")
    return EqualWrite(row.outcome, row.at, bool(row.is_unheard))

"""Claims: the table behind "at most once".

A claim is a row whose insertion permits one run of a body. Nothing frees it: it is deleted only
when its outcome is known and its confirmation can no longer be claimed.

A write with no gate has a row here too, for its heartbeat. That row permits nothing.
"""

import json
import logging
import os
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial

from mcptoolforge._store import claim_rows, events, grants, heartbeat, requests, reservations
from mcptoolforge._store.claims import Claim, Ending, Needs, Stage, Standing, Stored, Verdict
from mcptoolforge._store.database import Database, Tables, transactional
from mcptoolforge._store.events import EventKind, TrailEvent
from mcptoolforge._store.schema import FORMAT, Meta
from mcptoolforge._store.transactions import DatabaseError, Transaction
from mcptoolforge._store.workers import SharedWork
from mcptoolforge.errors import StoreError

logger = logging.getLogger("mcptoolforge")

# A commit that we gave up on may still succeed just after the database answers again.
_BEATS_OF_DOUBT = 3


class _RolledBackError(Exception):
    def __init__(self, verdict: Verdict) -> None:
        self.verdict = verdict


class _NotOrdinaryError(Exception):
    """Rolls back a shared transaction. Each of its writes then gets one of its own."""


class Ledger(Tables):
    def __init__(self, database: Database, server: str) -> None:
        super().__init__(database, server)
        self._heartbeat = heartbeat.Heartbeat(database)

    async def keys(self) -> Meta:
        if self.database.meta is None:
            await self.ping()
        assert self.database.meta
        return self.database.meta

    async def secret(self) -> str:
        return (await self.keys()).secret

    @transactional(writes=False)
    def ping(self, transaction: Transaction) -> None:
        transaction.rows("SELECT format FROM mcptoolforge_meta")

    async def claim(self, claim: Claim) -> Verdict:
        """Spend a confirmation: on a run, or with a result, on a refusal."""
        part = SharedWork(self._claim_all, claim) if claim.is_ordinary else None
        verdict = await self._attempt(claim, partial(self._claim, claim=claim), part)
        if verdict is Verdict.EXPIRED:
            self.database.distrust()  # If the store was emptied, it has a new secret.
        if verdict is Verdict.WON and claim.replaces:
            self._heartbeat.drop(claim.replaces.holder)
        return verdict

    def _claim(self, transaction: Transaction, claim: Claim) -> Verdict:
        if not self._insert(transaction, claim):
            return Verdict.TAKEN
        # Check after the insertion, so that we see a purge which removed an earlier claim with this
        # id.
        now, purged_until, secret = _read_meta(transaction)
        if now >= claim.expires or secret != claim.secret:
            self._notice_clocks_apart(now)
            raise _RolledBackError(Verdict.EXPIRED)
        if purged_until >= claim.expires:
            raise _clock_was_ahead(purged_until)
        if claim.needs:
            self._take(transaction, claim, claim.needs, now)
        events.append(transaction, self.server, claim.event)
        if claim.version and not requests.use(transaction, claim.id, claim.version, claim.kept_for):
            raise _RolledBackError(Verdict.WITHDRAWN)
        if claim.replaces:
            transaction.change(
                "UPDATE mcptoolforge_claims SET stage = 'ended', result = '{}', recovery = NULL"
                " WHERE id = ?",
                claim.replaces.id,
            )
        return Verdict.WON

    def _claim_all(self, transaction: Transaction, claims: Sequence[Claim]) -> list[Verdict]:
        """What `_claim` does, for ordinary claims that all win."""
        if not self._insert(transaction, *claims):
            raise _NotOrdinaryError
        now, purged_until, secret = _read_meta(transaction)
        if any(max(now, purged_until) >= each.expires or secret != each.secret for each in claims):
            raise _NotOrdinaryError
        # Lock all names in one call. Every transaction then locks in the same order, and none
        # deadlocks.
        transaction.lock(*(name for claim in claims for name in claim.locked_names))
        for claim in claims:
            if claim.needs:
                self._take(transaction, claim, claim.needs, now)
        events.append(transaction, self.server, *(claim.event for claim in claims))
        return [Verdict.WON] * len(claims)

    def _take(self, transaction: Transaction, claim: Claim, needs: Needs, now: float) -> None:
        """Take what the rules need, under locks.

        Otherwise two claims could both read the same sum.
        """
        transaction.lock(*claim.locked_names)
        is_overtaken = (
            reservations.find_taken(transaction, needs.keys)
            or (needs.no_equal_write and _equal(transaction, str(claim.fingerprint), claim.id))
            or not reservations.take_if_within_limits(
                transaction, claim.id, needs.keys, needs.shares, now
            )
            or (needs.uses_grant and not grants.use(transaction, needs.uses_grant))
        )
        if is_overtaken:
            raise _RolledBackError(Verdict.OVERTAKEN)
        if needs.gives_grant:
            grants.give(transaction, self.server, needs.gives_grant, claim.event)

    @transactional(writes=False)
    def standing(
        self,
        transaction: Transaction,
        needs: Needs,
        fingerprint: str,
        grant_bindings: Sequence[str],
        confirmation_id: str | None,
    ) -> Standing:
        # Look for an equal write first. If one is claimed between these reads, we still see its
        # key.
        equal = _equal(transaction, fingerprint)
        exceeded = reservations.find_exceeded(transaction, needs.shares)
        taken = reservations.find_taken(transaction, needs.keys)
        is_spent = bool(confirmation_id and self._find(transaction, confirmation_id))
        return Standing(is_spent, taken, exceeded, grants.find(transaction, grant_bindings), equal)

    @transactional(writes=False)
    def spent(self, transaction: Transaction, budget: str) -> Decimal:
        return reservations.spent(transaction, budget)

    def _notice_clocks_apart(self, database_time: float) -> None:
        minutes_ahead = round((database_time - self.database.backend.clock.now()) / 60)
        if minutes_ahead >= 1:
            self.database.tell_operator(
                f"The database's clock is {minutes_ahead:,} minutes ahead of this server's, so "
                "confirmations expire that much too early. Set both clocks right."
            )

    async def start_ungated(self, run: Claim, confirmation_id: str | None) -> Verdict:
        """Record that a body starts with no yes. TAKEN if its confirmation is already spent.

        `run` takes up the call's record if that only waits for an answer. Otherwise it is given a
        record of its own, so that no run's record is written over.
        """

        def start(transaction: Transaction) -> Verdict:
            _read_meta(transaction)
            if not (self._insert(transaction, run) or self._resume(transaction, run)):
                other = self._find(transaction, run.id)
                if confirmation_id and other and other.stage == Stage.RUNNING and other.is_alive:
                    return Verdict.BUSY
                suffix = f"-{os.urandom(4).hex()}"
                run.id += suffix
                run.event = run.event._replace(record=run.event.record + suffix, claim=run.id)
                self._insert(transaction, run)
            if confirmation_id and self._find(transaction, confirmation_id):
                raise _RolledBackError(Verdict.TAKEN)
            events.append(transaction, self.server, run.event)
            return Verdict.WON

        return await self._attempt(run, start)

    def _insert(self, transaction: Transaction, *claims: Claim) -> bool:
        return claim_rows.insert(
            transaction, self.server, claims, self.database.backend.clock.now()
        )

    def _resume(self, transaction: Transaction, run: Claim) -> bool:
        sql = (
            "UPDATE mcptoolforge_claims SET stage = 'running', holder = ?, heartbeat = :now,"
            " result = NULL, outcome = NULL, recovery = ? WHERE id = ? AND stage = 'waiting'"
        )
        return bool(transaction.change(sql, run.holder, run.recovery, run.id))

    async def _attempt(
        self, claim: Claim, take: Callable[[Transaction], Verdict], part: SharedWork | None = None
    ) -> Verdict:
        on_doubt = partial(self._disown, claim) if claim.result is None else None
        try:
            verdict = await self.database.run(take, writes=True, part=part, on_doubt=on_doubt)
        except _RolledBackError as rolled_back:
            return rolled_back.verdict
        if verdict is Verdict.WON and claim.result is None:
            self._heartbeat.keep(claim.holder, claim.id)
        return verdict

    def _disown(self, claim: Claim, error: StoreError) -> None:
        """After a commit that may have succeeded unseen, record that the body never ran."""
        text = (
            f"The write did not run, and its confirmation is spent. Make the call afresh. {error}"
        )
        result = json.dumps(
            {"result": {"content": [{"type": "text", "text": text}], "isError": True}}
        )
        ending = Ending(Stage.ENDED, "error", result, details={"effect": "not done"})
        self._heartbeat.owe(partial(self._end, claim=claim, ending=ending), _BEATS_OF_DOUBT)

    async def pause(self, claim: Claim, pause: str, deadline: float) -> None:
        """Release a running claim.

        An answer that comes before the deadline can take it up again.
        """
        sql = (
            "UPDATE mcptoolforge_claims SET stage = 'paused', holder = '', heartbeat = 0,"
            " pause = ?, paused_until = ? WHERE id = ? AND holder = ? AND stage = 'running'"
        )
        values = pause, deadline, claim.id, claim.holder
        await self.database.run(lambda transaction: transaction.change(sql, *values), writes=True)
        self._heartbeat.drop(claim.holder)

    async def resume(self, claim: Claim, pause: str) -> bool:
        """Win the round that `pause` describes. False if another has, or if it is too late."""
        sql = (
            "UPDATE mcptoolforge_claims SET stage = 'running', holder = ?, heartbeat = :now,"
            " pause = NULL, paused_until = NULL"
            " WHERE id = ? AND pause = ? AND :now < paused_until AND settled IS NULL"
        )
        values = claim.holder, claim.id, pause
        has_won = await self.database.run(
            lambda transaction: transaction.change(sql, *values), writes=True
        )
        if has_won:
            self._heartbeat.keep(claim.holder, claim.id)
        return bool(has_won)

    async def finish(self, claim: Claim, ending: Ending) -> None:
        """Store how a run ended. If that fails, the heartbeat keeps trying."""

        def end(transaction: Transaction) -> None:
            if self._end(transaction, claim, ending) or self._find(transaction, claim.id):
                return
            # The store was emptied during the run. The new one gets all of the record.
            self._insert(transaction, claim)
            events.append(transaction, self.server, claim.event)
            self._end(transaction, claim, ending)

        # Freeing keys and shares takes locks of its own.
        part = None if ending.changed_nothing else SharedWork(self._end_all, (claim, ending))
        try:
            await self._insist(end, part)
        finally:
            if ending.stage is not Stage.REPLYING:
                self._heartbeat.drop(claim.holder)

    def _end(self, transaction: Transaction, claim: Claim, ending: Ending) -> bool:
        """False if the end was stored before, or the claim is not ours."""
        if not claim_rows.mark_ended(transaction, [(claim, ending)]):
            if not self._reopen_settled(transaction, claim, ending):
                return False
            claim_rows.mark_ended(transaction, [(claim, ending)])
        if ending.changed_nothing and claim.needs:
            reservations.free(transaction, claim.id)
        events.append(transaction, self.server, ending.event(claim))
        return True

    def _end_all(
        self, transaction: Transaction, ends: Sequence[tuple[Claim, Ending]]
    ) -> list[None]:
        """What `_end` does, for writes that are all still running and that free nothing."""
        if not claim_rows.mark_ended(transaction, ends):
            raise _NotOrdinaryError
        events.append(transaction, self.server, *(ending.event(claim) for claim, ending in ends))
        return [None] * len(ends)

    def _reopen_settled(self, transaction: Transaction, claim: Claim, ending: Ending) -> bool:
        """Reopen a write that was settled while it still ran. What the run itself reports wins."""
        was_settled = ending.outcome != "unknown" and transaction.change(
            "UPDATE mcptoolforge_claims SET settled = NULL"
            " WHERE id = ? AND holder = ? AND stage = 'running' AND settled IS NOT NULL",
            *(claim.id, claim.holder),
        )
        if was_settled:
            logger.warning(
                "The write %s was settled while it still ran. It has now ended as '%s'.",
                *(claim.event.record, ending.outcome),
            )
            needs = claim.needs or Needs()
            transaction.lock(*(each.name for each in needs.shares))
            [(now,)] = transaction.rows("SELECT :now")
            reservations.take(transaction, claim.id, needs.keys, needs.shares, now)
        return bool(was_settled)

    async def store_reply(
        self,
        claim: Claim,
        ending: Ending,
        reply: str | None,
        is_in_doubt: bool,
        excerpt: str | None,
    ) -> None:
        """Middleware has returned. `reply` is None if it changed nothing."""

        def store(transaction: Transaction) -> None:
            self._end(transaction, claim, ending)  # The store may have refused the outcome earlier.
            if transaction.change(
                "UPDATE mcptoolforge_claims SET stage = 'ended', reply = ?, fingerprint = ?"
                " WHERE id = ? AND holder = ? AND stage = 'replying' AND settled IS NULL",
                reply,
                claim.fingerprint if is_in_doubt else None,
                claim.id,
                claim.holder,
            ):
                event = TrailEvent(EventKind.REPLIED, claim.event.record, ending.outcome)
                events.append(transaction, self.server, event._replace(details={"result": excerpt}))

        try:
            await self._insist(store)
        finally:
            self._heartbeat.drop(claim.holder)

    def leave_without_reply(self, claim: Claim) -> None:
        """Middleware will never see this result. A resend need not wait for it."""
        self._heartbeat.drop(claim.holder)
        sql = "UPDATE mcptoolforge_claims SET heartbeat = 0 WHERE id = ?"
        self._heartbeat.owe(lambda transaction: transaction.change(sql, claim.id))

    async def set_fingerprint(self, claim_id: str, fingerprint: str | None) -> None:
        """Whether equal writes are warned of this one, after it has ended."""
        sql = "UPDATE mcptoolforge_claims SET fingerprint = ? WHERE id = ? AND outcome <> 'unknown'"
        await self._insist(lambda transaction: transaction.change(sql, fingerprint, claim_id))

    async def _insist(self, work: heartbeat.Work, part: SharedWork | None = None) -> None:
        try:
            await self.database.run(work, writes=True, part=part)
        except BaseException:
            self._heartbeat.owe(work)
            raise

    @transactional(writes=False)
    def find(self, transaction: Transaction, claim_id: str) -> Stored | None:
        return self._find(transaction, claim_id)

    def _find(self, transaction: Transaction, claim_id: str) -> Stored | None:
        rows = transaction.rows(
            f"SELECT stage, result, reply, {heartbeat.is_alive()}, fingerprint, outcome, settled,"
            " pause"
            " FROM mcptoolforge_claims WHERE id = ?",
            claim_id,
        )
        return Stored._make(rows[0]) if rows else None

    async def find_equal(self, fingerprint: str) -> str | None:
        look = partial(_equal, fingerprint=fingerprint)
        part = SharedWork(claim_rows.find_equal, fingerprint)
        return await self.database.run(look, writes=False, part=part)


def _equal(transaction: Transaction, fingerprint: str, but: str = "") -> str | None:
    return claim_rows.find_equal(transaction, [fingerprint], but)[0]


def _read_meta(transaction: Transaction) -> tuple[float, float, str]:
    """The time, the purge's mark and the secret. After a later migration, no write begins here."""
    sql = "SELECT :now, purged_until, secret FROM mcptoolforge_meta WHERE format = ?"
    for now, purged_until, secret in transaction.rows(sql, FORMAT):
        return now, purged_until, secret
    raise DatabaseError("its format has changed, or its table mcptoolforge_meta is damaged")


def _clock_was_ahead(purged_until: float) -> DatabaseError:
    """The error for a purge mark that lies in the future.

    The mark keeps a purged claim from being won again after the clock is set back.
    """
    until = datetime.fromtimestamp(purged_until, UTC).isoformat(timespec="seconds")
    return DatabaseError(
        "its clock was once far ahead, so every confirmation counts as expired",
        f"That lasts until {until}. To end it now, void the open confirmations: "
        "UPDATE mcptoolforge_meta SET purged_until = 0, secret = '64 NEW RANDOM CHARACTERS'",
    )

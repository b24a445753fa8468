"""Claims: the table behind "at most once".

A claim is a row whose insertion permits one run of a body. Nothing frees it: it is deleted only
when its outcome is known and its confirmation can no longer be claimed.

A write with no gate has a row here too, for its heartbeat. That row permits nothing.
"""

import json
import logging
import os
from collections.abc import Awaitable, Callable, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial

from mcptoolforge._store import claim_rows, events, grants, heartbeat, reservations, stops
from mcptoolforge._store.claims import (
    FOR_GOOD,
    CallStanding,
    Claim,
    ClaimStage,
    Ending,
    Needs,
    Stored,
    Verdict,
)
from mcptoolforge._store.database import Database, Tables, transactional
from mcptoolforge._store.events import EventKind, TrailEvent
from mcptoolforge._store.reservations import Exceeded, Share
from mcptoolforge._store.schema import FORMAT, Meta
from mcptoolforge._store.sealing import Sealer
from mcptoolforge._store.stops import Stoppable
from mcptoolforge._store.transactions import DatabaseError, Transaction, now_in
from mcptoolforge._store.workers import SharedWork
from mcptoolforge.errors import StoreError, WritesStoppedError

logger = logging.getLogger("mcptoolforge")

# A commit that we gave up on may still succeed just after the database answers again.
_BEATS_OF_DOUBT = 3


class _RolledBackError(Exception):
    """Rolls a transaction back. If several writes shared it, each then gets one of its own."""

    def __init__(self, verdict: Verdict) -> None:
        self.verdict = verdict


class Ledger(Tables):
    def __init__(self, database: Database, server: str, sealer: Sealer) -> None:
        super().__init__(database, server)
        self.sealer = sealer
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
        """Use up a confirmation, for a run of the write.

        A claim with a `result` is for a refusal.
        """
        shared = SharedWork(self._claim, claim) if claim.can_share_a_transaction else None
        verdict = await self._attempt(claim, lambda alone: self._claim(alone, [claim])[0], shared)
        if verdict is Verdict.EXPIRED:
            self.database.distrust()  # If the store was emptied, it has a new secret.
        if verdict is Verdict.WON and claim.replaces:
            self._heartbeat.drop(claim.replaces.holder)
        return verdict

    def _claim(self, transaction: Transaction, claims: Sequence[Claim]) -> list[Verdict]:
        """Either all of these claims are won, or the transaction is rolled back."""
        stops.keep_unchanged(transaction)
        if not self._insert(transaction, *claims):
            raise _RolledBackError(Verdict.TAKEN)
        # The check comes after the insertion, so that it sees a purge which has just removed an
        # earlier claim with the same id.
        now, purged_until, secret = _read_meta(transaction)
        for claim in claims:
            if now >= claim.expires or secret != claim.secret:
                self._notice_clocks_apart(now)
                raise _RolledBackError(Verdict.EXPIRED)
            if purged_until >= claim.expires:
                raise _clock_was_ahead(purged_until)
        self._refuse_if_stopped(transaction, *(claim.stoppable for claim in claims))
        # Without these locks, two claims could both read the same sum. They are taken in one call,
        # so that every transaction takes them in the same order, and none deadlocks.
        transaction.lock(*(name for claim in claims for name in claim.locked_names))
        for claim in claims:
            if claim.needs:
                self._take(transaction, claim, claim.needs, now)
            if claim.spend_request and not claim.spend_request(transaction):
                raise _RolledBackError(Verdict.WITHDRAWN)
            if claim.replaces:
                transaction.change(
                    "UPDATE mcptoolforge_claims SET stage = 'ended', result = '{}', recovery = NULL"
                    " WHERE id = ?",
                    claim.replaces.id,
                )
        events.append(transaction, self.server, *(claim.event for claim in claims))
        return [Verdict.WON] * len(claims)

    def _refuse_if_stopped(self, transaction: Transaction, *calls: Stoppable | None) -> None:
        standing = stops.standing(transaction, self.server)
        for call in calls:
            stops.refuse_if_covered(standing, call)

    def _take(self, transaction: Transaction, claim: Claim, needs: Needs, now: float) -> None:
        """Take the keys, the shares and the grant that the rules need."""
        fingerprint = str(claim.fingerprint)
        is_overtaken = (
            reservations.find_taken(transaction, needs.keys)
            or (needs.no_equal_write and claim_rows.find_equal(transaction, fingerprint, claim.id))
            or not reservations.take_if_within_limits(
                transaction, claim.id, needs.keys, needs.shares, now
            )
            or (needs.uses_grant and not grants.use(transaction, needs.uses_grant))
        )
        if is_overtaken:
            raise _RolledBackError(Verdict.OVERTAKEN)
        stoppable = claim.stoppable
        names = (stoppable.caller_names, stoppable.tool_names) if stoppable else ((), ())
        for known in sorted(needs.makes_known, key=lambda each: each.binding):
            grants.give(transaction, self.server, known, claim.event, *names)
        if needs.gives_grant:
            grants.give(transaction, self.server, needs.gives_grant, claim.event, *names)
            if needs.gives_grant.repeats:
                claim_rows.end_warnings_of_successes(transaction, fingerprint)

    @transactional(writes=False)
    def standing(
        self,
        transaction: Transaction,
        needs: Needs,
        fingerprint: str,
        grant_bindings: Sequence[str],
        confirmation_id: str | None,
    ) -> CallStanding:
        # Equal writes are read first, so that if one is claimed between the reads, its key is seen.
        equal = claim_rows.find_equal(transaction, fingerprint)
        exceeded = reservations.find_exceeded(transaction, needs.shares)
        taken = reservations.find_taken(transaction, needs.keys)
        is_spent = bool(confirmation_id and _exists(transaction, confirmation_id))
        given = grants.find(transaction, grant_bindings)
        stopping = stops.standing(transaction, self.server)
        return CallStanding(equal, stopping, is_spent, taken, exceeded, given)

    def standing_without_rules(self, fingerprint: str) -> Awaitable[CallStanding]:
        return self.database.run_with_others(self._standing_of_each, fingerprint, writes=False)

    def _standing_of_each(
        self, transaction: Transaction, fingerprints: Sequence[str]
    ) -> list[CallStanding]:
        stopping = stops.standing(transaction, self.server)
        return [CallStanding(claim_rows.find_equal(transaction, e), stopping) for e in fingerprints]

    @transactional(writes=False)
    def spent(self, transaction: Transaction, share: Share) -> Decimal:
        return reservations.spent(transaction, share)

    @transactional(writes=False)
    def find_exceeded(self, transaction: Transaction, shares: Sequence[Share]) -> Exceeded | None:
        return reservations.find_exceeded(transaction, shares)

    def _notice_clocks_apart(self, database_time: float) -> None:
        minutes_ahead = round((database_time - self.database.backend.clock.now()) / 60)
        if minutes_ahead >= 1:
            self.database.tell_operator(
                f"The database's clock is {minutes_ahead:,} minutes ahead of this server's, so "
                "confirmations expire that much too early. Set both clocks right."
            )

    async def start_ungated(self, run: Claim, confirmation_id: str | None) -> Verdict:
        """Record that a body starts with no yes. TAKEN if its confirmation is already spent.

        `run` continues the call's record if that record only waits for an answer. Otherwise `run`
        gets a new record, so that no earlier run's record is overwritten.
        """

        def start(transaction: Transaction) -> Verdict:
            stops.keep_unchanged(transaction)
            _read_meta(transaction)
            if not (self._insert(transaction, run) or self._resume(transaction, run)):
                other = _find(transaction, run.id)
                if (
                    confirmation_id
                    and other
                    and other.stage == ClaimStage.RUNNING
                    and other.is_alive
                ):
                    return Verdict.BUSY
                suffix = f"-{os.urandom(4).hex()}"
                run.id += suffix
                run.event = run.event._replace(record=run.event.record + suffix, claim=run.id)
                self._insert(transaction, run)
            if confirmation_id and _exists(transaction, confirmation_id):
                raise _RolledBackError(Verdict.TAKEN)
            self._refuse_if_stopped(transaction, run.stoppable)
            events.append(transaction, self.server, run.event)
            return Verdict.WON

        return await self._attempt(run, start)

    @transactional(writes=True)
    def start_outbound_read(
        self, transaction: Transaction, event: TrailEvent, call: Stoppable | None
    ) -> None:
        stops.keep_unchanged(transaction)
        self._refuse_if_stopped(transaction, call)
        events.append(transaction, self.server, event)

    def _insert(self, transaction: Transaction, *claims: Claim) -> bool:
        now = self.database.backend.clock.now()
        return claim_rows.insert(transaction, self.server, claims, now, self.sealer)

    def _resume(self, transaction: Transaction, run: Claim) -> bool:
        sql = (
            "UPDATE mcptoolforge_claims SET stage = 'running', holder = ?, heartbeat = :now,"
            " result = NULL, outcome = NULL, recovery = ? WHERE id = ? AND stage = 'waiting'"
        )
        return bool(transaction.change(sql, run.holder, self.sealer.seal(run.recovery), run.id))

    async def _attempt(
        self, claim: Claim, take: Callable[[Transaction], Verdict], part: SharedWork | None = None
    ) -> Verdict:
        self.sealer.require_key()  # A write must not begin if its result could not be stored.
        on_doubt = partial(self._disown, claim) if claim.result is None else None
        try:
            verdict = await self.database.run(take, writes=True, part=part, on_doubt=on_doubt)
        except _RolledBackError as rolled_back:
            return rolled_back.verdict
        if verdict is Verdict.WON and claim.result is None:
            self._heartbeat.keep(claim.holder, claim.id)
        return verdict

    def _disown(self, claim: Claim, error: StoreError) -> None:
        """Record that the body never ran, in case the claim was committed in spite of the error."""
        text = (
            f"The write did not run, and its confirmation is spent. Make the call afresh. {error}"
        )
        result = json.dumps(
            {"result": {"content": [{"type": "text", "text": text}], "isError": True}}
        )
        ending = Ending(ClaimStage.ENDED, "error", result, details={"effect": "not done"})
        self._heartbeat.owe(partial(self._end_alone, claim=claim, ending=ending), _BEATS_OF_DOUBT)

    async def pause(self, claim: Claim, pause: str, deadline: float) -> None:
        """Release a running claim.

        An answer that comes before the deadline can take it up again.
        """
        sql = (
            "UPDATE mcptoolforge_claims SET stage = 'paused', holder = '', heartbeat = 0,"
            " pause = ?, paused_until = ? WHERE id = ? AND holder = ? AND stage = 'running'"
        )
        values = self.sealer.seal(pause), deadline, claim.id, claim.holder
        await self.database.run(lambda transaction: transaction.change(sql, *values), writes=True)
        self._heartbeat.drop(claim.holder)

    async def resume(self, claim: Claim, pause: str) -> bool:
        """Continue a paused write. False if another process has done so, or if it is too late."""

        def win(transaction: Transaction) -> int:
            stops.keep_unchanged(transaction)
            stored = _find(transaction, claim.id)
            if stored is None or self.sealer.open(stored.pause) != pause:
                return 0
            standing = stops.standing(transaction, self.server)
            if stop := stops.first_covering(standing, claim.stoppable):
                raise WritesStoppedError(
                    f"Tool '{claim.event.tool}' has begun and asked a question, and the answer was "
                    f"not passed on. {stop.explanation}"
                )
            return transaction.change(
                "UPDATE mcptoolforge_claims SET stage = 'running', holder = ?, heartbeat = :now,"
                " pause = NULL, paused_until = NULL"
                " WHERE id = ? AND pause = ? AND :now < paused_until AND settled IS NULL",
                *(claim.holder, claim.id, stored.pause),
            )

        has_won = await self.database.run(win, writes=True)
        if has_won:
            self._heartbeat.keep(claim.holder, claim.id)
        return bool(has_won)

    async def finish(self, claim: Claim, ending: Ending) -> None:
        """Store how a run ended. If that fails, the heartbeat keeps trying."""

        def end(transaction: Transaction) -> None:
            if self._end_alone(transaction, claim, ending) or _exists(transaction, claim.id):
                return
            # The store was emptied during the run, so the whole record is stored again.
            self._insert(transaction, claim)
            events.append(transaction, self.server, claim.event)
            self._end_alone(transaction, claim, ending)

        # Freeing keys and shares takes further locks, so it cannot share a transaction.
        shared = None if ending.changed_nothing else SharedWork(self._end, (claim, ending))
        try:
            await self._insist(end, shared)
        finally:
            if ending.stage is not ClaimStage.REPLYING:
                self._heartbeat.drop(claim.holder)

    def _end(self, transaction: Transaction, ends: Sequence[tuple[Claim, Ending]]) -> list[None]:
        """Store how these writes ended.

        Raises if any of them has already ended, was settled, or has another holder.
        """
        if not claim_rows.mark_ended(transaction, ends, self.sealer):
            raise _RolledBackError(Verdict.TAKEN)
        for claim, ending in ends:
            if ending.changed_nothing and claim.needs:
                reservations.free(transaction, claim.id)
        events.append(transaction, self.server, *(ending.event(claim) for claim, ending in ends))
        return [None] * len(ends)

    def _end_alone(self, transaction: Transaction, claim: Claim, ending: Ending) -> bool:
        """False if the end was stored before, or the claim is not ours."""
        try:
            self._end(transaction, [(claim, ending)])
        except _RolledBackError:
            if not self._reopen_settled(transaction, claim, ending):
                return False
            self._end(transaction, [(claim, ending)])
        return True

    def _reopen_settled(self, transaction: Transaction, claim: Claim, ending: Ending) -> bool:
        """Reopen a write that was settled while it still ran.

        The run's own outcome replaces the settlement.
        """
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
            now = now_in(transaction)
            reservations.take(transaction, claim.id, needs.keys, needs.shares, now)
        return bool(was_settled)

    async def store_reply(
        self, claim: Claim, ending: Ending, reply: str | None, is_unheard: bool, excerpt: str | None
    ) -> None:
        """Store the reply once middleware has returned. `reply` is None if it changed nothing."""
        warns_for = ending._replace(is_unheard=is_unheard).warns_for(claim)

        def store(transaction: Transaction) -> None:
            # Storing the ending may have failed earlier.
            self._end_alone(transaction, claim, ending)
            if transaction.change(
                "UPDATE mcptoolforge_claims SET stage = 'ended', reply = ?, warns_until = :now + ?"
                " WHERE id = ? AND holder = ? AND stage = 'replying' AND settled IS NULL",
                *(self.sealer.seal(reply), warns_for, claim.id, claim.holder),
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

    async def note_unheard(self, claim: Claim, ending: Ending) -> None:
        """The caller left while the ending was being stored, and so never got the result."""
        warns_for = ending._replace(is_unheard=True).warns_for(claim)
        sql = "UPDATE mcptoolforge_claims SET warns_until = :now + ? WHERE id = ?"
        await self._insist(lambda transaction: transaction.change(sql, warns_for, claim.id))

    async def note_heard(self, claim_id: str, warns_for: float) -> None:
        """The caller has now got the result, so equal calls are warned only for the usual time."""
        sql = (
            "UPDATE mcptoolforge_claims SET warns_until = :now + ?"
            f" WHERE id = ? AND outcome <> 'unknown' AND warns_until >= {FOR_GOOD}"
        )
        await self._insist(lambda transaction: transaction.change(sql, float(warns_for), claim_id))

    async def _insist(self, work: heartbeat.Work, part: SharedWork | None = None) -> None:
        try:
            await self.database.run(work, writes=True, part=part)
        except BaseException:
            self._heartbeat.owe(work)
            raise

    def is_spent(self, claim_id: str) -> Awaitable[bool]:
        return self.database.run_with_others(_each_exists, claim_id, writes=False)

    @transactional(writes=False)
    def find(self, transaction: Transaction, claim_id: str) -> Stored | None:
        stored, opened = _find(transaction, claim_id), self.sealer.open
        if stored is None:
            return None
        return stored._replace(
            result=opened(stored.result), reply=opened(stored.reply), pause=opened(stored.pause)
        )


def _each_exists(transaction: Transaction, claim_ids: Sequence[str]) -> list[bool]:
    marks = ", ".join("?" * len(claim_ids))
    sql = f"SELECT id FROM mcptoolforge_claims WHERE id IN ({marks})"
    found = {row.id for row in transaction.rows(sql, *claim_ids)}
    return [each in found for each in claim_ids]


def _exists(transaction: Transaction, claim_id: str) -> bool:
    return _each_exists(transaction, [claim_id])[0]


def _find(transaction: Transaction, claim_id: str) -> Stored | None:
    """The claim as it is stored, with its texts still encrypted."""
    rows = transaction.rows(
        f"SELECT stage, result, reply, {heartbeat.is_alive()} AS is_alive,"
        f" {claim_rows.IS_UNHEARD} AS is_unheard, outcome, settled, pause"
        " FROM mcptoolforge_claims WHERE id = ?",
        claim_id,
    )
    return Stored(**rows[0]._asdict()) if rows else None


def _read_meta(transaction: Transaction) -> tuple[float, float, str]:
    """The time, `purged_until` and the secret.

    Raises if a newer version has migrated the store, so that this process begins no write.
    """
    sql = "SELECT :now, purged_until, secret FROM mcptoolforge_meta WHERE format = ?"
    for now, purged_until, secret in transaction.rows(sql, FORMAT):
        return now, purged_until, secret
    raise DatabaseError("its format has changed, or its table mcptoolforge_meta is damaged")


def _clock_was_ahead(purged_until: float) -> DatabaseError:
    """The error for a `purged_until` that lies in the future.

    That column keeps a purged claim from being won again after the clock is set back.
    """
    until = datetime.fromtimestamp(purged_until, UTC).isoformat(timespec="seconds")
    return DatabaseError(
        "its clock was once far ahead, so every confirmation counts as expired",
        f"That lasts until {until}. To end it now, void the open confirmations: "
        "UPDATE mcptoolforge_meta SET purged_until = 0, secret = '64 NEW RANDOM CHARACTERS'",
    )

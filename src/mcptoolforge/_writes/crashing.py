"""A ledger that acts as if its process died in the next write, for users' tests."""

import enum

from mcptoolforge._store.claims import Claim, Ending, Verdict
from mcptoolforge._store.ledger import Ledger
from mcptoolforge._writes.outcomes import unknown_outcome


class Crash(enum.Enum):
    BEFORE_BODY = "before body"
    AFTER_BODY = "after body"


class CrashingLedger(Ledger):
    planned: Crash | None = None

    async def claim(self, claim: Claim) -> Verdict:
        verdict = await super().claim(claim)
        if self.planned is Crash.BEFORE_BODY and verdict is Verdict.WON and claim.result is None:
            await self._die(claim)
        return verdict

    async def start_ungated(self, run: Claim, confirmation_id: str | None) -> Verdict:
        verdict = await super().start_ungated(run, confirmation_id)
        if self.planned is Crash.BEFORE_BODY and verdict is Verdict.WON:
            await self._die(run)
        return verdict

    async def finish(self, claim: Claim, ending: Ending) -> None:
        if self.planned is Crash.AFTER_BODY and ending.outcome in ("ok", "error", "unknown"):
            await self._die(claim)
        await super().finish(claim, ending)

    async def store_reply(
        self, claim: Claim, ending: Ending, reply: str | None, is_unheard: bool, excerpt: str | None
    ) -> None:
        if self._heartbeat.keeps(claim.holder):
            await super().store_reply(claim, ending, reply, is_unheard, excerpt)

    async def _die(self, claim: Claim) -> None:
        self.planned = None
        self._heartbeat.drop(claim.holder)
        sql = "UPDATE mcptoolforge_claims SET heartbeat = 0 WHERE id = ?"
        await self.database.run(lambda transaction: transaction.change(sql, claim.id), writes=True)
        raise unknown_outcome(str(claim.event.tool))

    async def beat_now(self) -> None:
        """Renew heartbeats after a test has moved the clock, so that running writes stay alive."""
        await self.database.run(self._heartbeat.renew, writes=True)

"""One pass's rows in the ledger and the trail: its claim, and how its run ended."""

import contextlib
import json
import secrets

from mcptoolforge import errors
from mcptoolforge._protocol.jsonrpc import present
from mcptoolforge._protocol.outcomes import Outcome
from mcptoolforge._questions.journal import Spending, expired
from mcptoolforge._run.run import logger
from mcptoolforge._store.claims import Claim, ClaimStage, Ending, Needs, Verdict
from mcptoolforge._store.events import EventKind, TrailEvent
from mcptoolforge._writes import outcomes, pausing
from mcptoolforge._writes.answers import No, Yes
from mcptoolforge._writes.outcomes import Effect, Judged
from mcptoolforge._writes.rule_check import Decided
from mcptoolforge._writes.subject import Subject


class Claimant:
    def __init__(self, subject: Subject, person: str | None, has_middleware: bool) -> None:
        self._subject = subject
        self._call = subject.call
        self._journal = subject.call.open_journal()
        self._ledger = subject.call.run.store.ledger
        # The audit trail names the person, so that they cannot sign in under another identity and
        # settle their own write.
        self._who = present(person=person)
        self._person = person
        self._has_middleware = has_middleware
        # The claim that this pass has won.
        self.claim: Claim | None = None
        # The ledger row for a body that runs with no gate. It only records the run, and permits
        # nothing.
        self._ungated: Claim | None = None
        # The id of the audit record of an outbound read that needed no yes.
        self._outbound_read: str | None = None
        # How the body ended. None until it has ended.
        self._ending: Ending | None = None

    # Before the body.

    async def refuse(self, no: No) -> Verdict:
        subject = self._subject
        subject.question = no.question
        event = subject.event(EventKind.DECIDED, "not run", no.decision, details=no.details)
        refusal = await self._new_claim(event, await self._ledger.secret())
        refusal.stoppable = None
        refusal.result = json.dumps({"refusal": [no.decision, no.text]})
        # Only a decline is a decision against the write, so no other refusal warns an equal call.
        if no.decision != "declined":
            refusal.fingerprint = None
        return await self._spend(refusal)

    async def take(self, yes: Yes, decided: Decided | None, needs: Needs | None) -> Verdict:
        details = yes.details | self._who
        details |= present(
            rule=decided and decided.rule and decided.rule.label,
            grant=needs and needs.gives_grant and needs.gives_grant.id,
        )
        event = self._subject.event(
            EventKind.CLAIMED, "running", yes.decision, self._journal.id, details
        )
        claim = await self._new_claim(event, yes.secret)
        claim.is_repeatable |= bool(decided and decided.may_repeat)
        claim.is_repeatable |= bool(needs and needs.gives_grant and needs.gives_grant.repeats)
        claim.needs, claim.replaces = needs, self._ungated
        claim.spend_request, claim.kept_for = yes.spend_request, yes.kept_for
        claim.recovery = await self._subject.recovery()
        verdict = await self._spend(claim)
        if verdict is Verdict.WON:
            self.claim, self._ungated = claim, None
            self._call.stoppable = claim.stoppable
            self._journal.spending = Spending.CLAIMED
            self._call.has_persons_yes = yes.is_by_a_person
        return verdict

    async def _new_claim(self, event: TrailEvent, secret: str) -> Claim:
        return Claim(
            self._journal.id,
            self._journal.expires,
            event,
            secret,
            stoppable=self._subject.stoppable(self._person),
            fingerprint=await self._subject.fingerprint(),
            warns_for=self._call.run.settings.confirmation_ttl,
            is_repeatable=self._subject.policy.is_idempotent,
        )

    async def _spend(self, claim: Claim) -> Verdict:
        self._journal.spending = Spending.TRIED
        verdict = await self._ledger.claim(claim)
        if verdict is Verdict.EXPIRED:
            raise expired()
        if verdict is Verdict.WITHDRAWN:
            raise errors.ConfirmationError(
                f"Tool '{claim.event.tool}' did not run: its request was withdrawn, or has changed."
            )
        if verdict is Verdict.WON:
            self._call.run.note_decision(claim.event.tool, claim.event.decision)
        return verdict

    async def start_ungated(self, has_confirmation: bool) -> Verdict:
        subject, journal = self._subject, self._journal
        row = f"pass {journal.id}"
        event = subject.event(EventKind.CLAIMED, "started", claim=row, details=self._who)
        run = Claim(row, journal.expires, event, recovery=await subject.recovery())
        run.stoppable = self._call.stoppable = subject.stoppable(self._person)
        verdict = await self._ledger.start_ungated(run, journal.id if has_confirmation else None)
        if verdict is Verdict.WON:
            self._ungated, subject.own_record = run, run.event.record
            self._call.run.note_decision(run.event.tool, run.event.decision)
        return verdict

    async def start_outbound_read(self) -> None:
        """Record an outbound read before it starts, since starting it sends its arguments out."""
        subject = self._subject
        subject.own_record = secrets.token_hex(16)
        event = subject.event(EventKind.READ, "started")
        self._call.stoppable = subject.stoppable(self._person)
        await self._ledger.start_outbound_read(event, self._call.stoppable)
        self._outbound_read = subject.own_record

    async def _end_outbound_read(self, record: str, outcome: str) -> None:
        with contextlib.suppress(errors.StoreError):
            await self._call.run.store.trail.append(TrailEvent(EventKind.ENDED, record, outcome))

    # A target that asks in the middle of its call.

    async def pause(self, needs: pausing.NeedsInput) -> None:
        assert self.claim
        await pausing.pause(self._subject, self.claim, needs)
        self.claim = None

    async def resume(self, pause: str) -> Verdict | None:
        """None if this round brings no answers. The target's questions are then asked again."""
        event = self._subject.event(EventKind.CLAIMED, "running", claim=self._journal.id)
        claim = await self._new_claim(event, "")
        verdict = await pausing.resume(self._subject, claim, pause)
        if verdict is Verdict.WON:
            self.claim, self._call.stoppable = claim, claim.stoppable
        return verdict

    # If no body ran to its end.

    async def abandon(self) -> None:
        """Give up a claim that was won after the body that asked for it had already ended."""
        if self.claim:
            await self._finish(self.claim, Ending(ClaimStage.ENDED, "unknown", outcomes.NO_RESULT))
            self.claim = None

    async def leave_ungated(self, outcome: str) -> None:
        """Close the row of a write with no gate that has stopped before the end of its body."""
        if self._outbound_read:
            await self._end_outbound_read(self._outbound_read, outcome)
        if self._ungated:
            has_ended = outcome in ("error", "not run")
            stage = ClaimStage.ENDED if has_ended else ClaimStage.WAITING
            question = self._subject.question
            await self._finish(
                self._ungated, Ending(stage, outcome, outcomes.NO_RESULT, question=question)
            )

    async def record_refusal(self, error: BaseException) -> None:
        subject, rule = self._subject, None
        if isinstance(error, errors.RuleRefusedError):
            decision, rule = "refused by rule", error.rule
        elif isinstance(error, errors.ToolValidationError):
            decision = "refused by validator"
        elif isinstance(error, errors.WritesStoppedError):
            decision = "refused by stop"
        else:
            return
        reason = outcomes.excerpt_of({"error": {"message": str(error)}}, subject.masker)
        who = self._call.caller.identity, subject.policy.tool, decision
        details = {"rule": rule, "result": reason, "client": self._call.client.name}
        await subject.policy.recorder.refusal(*who, lambda: (subject.recorded()[0], details))

    # After the body and its clean-up.

    async def record(self, judged: Judged) -> None:
        subject, outcome = self._subject, judged.effect.outcome
        # Middleware may remove something from the result. So if there is middleware, the excerpt is
        # made later, from its reply.
        excerpt = None if self._has_middleware else self._excerpt_of(judged.result)
        said = judged.effect.value if judged.effect is Effect.NOT_DONE else None
        details = present(effect=said, result=excerpt)
        if self.claim:
            stage = ClaimStage.REPLYING if self._has_middleware else ClaimStage.ENDED
            is_unheard = self._has_middleware or self._call.is_cut_off
            self._ending = Ending(stage, outcome, judged.result, is_unheard, details)
            await self._finish(self.claim, self._ending)
            if self._call.is_cut_off and not is_unheard:
                with contextlib.suppress(errors.StoreError):
                    await self._ledger.note_unheard(self.claim, self._ending)
        elif self._ungated:
            ending = Ending(ClaimStage.ENDED, outcome, outcomes.NO_RESULT, details=details)
            self._ending = ending._replace(question=subject.question)
            await self._finish(self._ungated, self._ending)
        elif self._outbound_read:
            await self._end_outbound_read(self._outbound_read, outcome)
        elif subject.policy.is_audited:
            await subject.policy.recorder.read(subject.event(EventKind.READ, outcome))

    async def _finish(self, claim: Claim, ending: Ending) -> None:
        try:
            await self._ledger.finish(claim, ending)
        except errors.StoreError as error:
            # The write was made, so its caller gets the result even if the store fails.
            logger.error("The outcome of '%s' is not stored yet. %s", claim.event.tool, error)

    def _excerpt_of(self, stored: str) -> str | None:
        """None for a read, because the trail records who read what but must not copy the data."""
        if not self._subject.policy.is_write:
            return None
        return outcomes.excerpt_of(json.loads(stored), self._subject.masker)

    # After middleware.

    async def record_reply(self, reply: Outcome | BaseException) -> None:
        """Store middleware's version of the body's result, if this pass ran the body."""
        if self._ending is None:
            return
        tool = self._subject.policy.tool
        stored = outcomes.stored_form(self._call, tool, reply)
        excerpt = self._excerpt_of(stored)
        try:
            if self.claim:
                changed = None if stored == self._ending.result else stored
                await self._ledger.store_reply(
                    self.claim, self._ending, changed, self._call.is_cut_off, excerpt
                )
            else:
                record, details = str(self._subject.own_record), {"result": excerpt}
                event = TrailEvent(EventKind.REPLIED, record, "", details=details)
                await self._call.run.store.trail.append(event)
        except errors.StoreError as error:
            logger.error("The reply of '%s' is not stored yet. %s", tool, error)

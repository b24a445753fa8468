"""The gate before a write. It does the I/O of one pass, and feeds each result to the table.

A confirmation has the journal's id. Whatever spends it, a run or a refusal, first inserts the
claim with that id, and whoever finds the claim taken gets what its holder stored.
"""

import asyncio
import contextlib
import json
from collections.abc import Coroutine
from typing import Any, NoReturn

from mcptoolforge import errors
from mcptoolforge._calls.call import Cutoff, Deferrer, Interruption
from mcptoolforge._calls.context import AFTER_CLAIM
from mcptoolforge._calls.threads import on_loop
from mcptoolforge._protocol.jsonrpc import present
from mcptoolforge._questions.journal import Spending, expired
from mcptoolforge._run.run import logger
from mcptoolforge._store.claims import Claim, Ending, Stage, Verdict
from mcptoolforge._store.deciding import why_it_did_not_run
from mcptoolforge._store.events import EventKind
from mcptoolforge._store.requests import Request, Status
from mcptoolforge._store.reservations import Taken
from mcptoolforge._writes import outcomes, pausing, refusals, states, wording
from mcptoolforge._writes.approving import Approving, Held
from mcptoolforge._writes.consent import Consent, Undecided, Yes
from mcptoolforge._writes.outcomes import Effect, Judged
from mcptoolforge._writes.rule_check import Course, Decided, Terms
from mcptoolforge._writes.states import Event, State
from mcptoolforge._writes.subject import Subject

_EVENTS = {
    Verdict.WON: Event.WON,
    Verdict.TAKEN: Event.TAKEN,
    Verdict.BUSY: Event.BUSY,
    Verdict.OVERTAKEN: Event.OVERTAKEN,
}
# What the trail calls a yes that no person gave for this very call.
_DECISIONS = {
    Course.ALLOW: "allowed by rule",
    Course.USE_GRANT: "granted",
    Course.CLAIM_UNASKED: "not asked",
}
_NOT_AWAITED = "ctx.confirm was not awaited, so it did not ask."


class WriteStopped(Interruption):
    """Raised by the gate to end this pass.

    The gate's state and `reason` record why, in case user code catches this.
    """


class Gate:
    def __init__(self, subject: Subject, consent: Consent) -> None:
        self.state = State.OPEN
        self.subject = subject
        self._consent = consent
        self._call = subject.call
        self._journal = subject.call.open_journal()
        self._ledger = subject.call.run.store.ledger
        rulebook = subject.policy.rulebook
        self._terms = Terms(subject, rulebook) if rulebook else None
        self._decided: Decided | None = None
        # The earlier write that answers this call under a `Once` rule.
        self.earlier: Taken | None = None
        self._approving = Approving(subject)
        # An equal call's request, which other people have approved and whose write answers this.
        self.used_request: Request | None = None
        self._yes: Yes | None = None
        self._undecided: Undecided | None = None
        # The claim that this pass has won, and how its run ended.
        self.claim: Claim | None = None
        self.ending: Ending | None = None
        self.effect: Effect | None = None
        self._excerpt: str | None = None
        # The row that a body with no gate runs under.
        self._ungated: Claim | None = None
        # Why `ctx.confirm` stopped the body. It is kept here, where no `except` can swallow it.
        self.reason: BaseException | None = None

    def _feed(self, event: Event) -> None:
        self.state = states.after(self.state, event)

    @property
    def has_claimed(self) -> bool:
        return self.state is State.CLAIMING or self.claim is not None

    def may_cancel(self) -> bool:
        if self._call.cutoff is Cutoff.TIMED_OUT:
            return self.state not in states.OUTLASTS_TIME_OUT
        return self.state not in states.OUTLASTS_CANCELLATION

    def raise_if_stopped(self) -> None:
        if self.reason or self.state not in states.MAY_GO_ON:
            raise WriteStopped

    # Before any of the user's code.

    @property
    def may_be_spent(self) -> bool:
        """False in a first round, whose id nobody else has yet."""
        if self._journal.round or self._journal.spending is not Spending.UNTRIED:
            return True
        return bool(self._consent.approval or self._call.task)

    async def _look_for_claim(self) -> None:
        if self.may_be_spent and await self._ledger.find(self._journal.id):
            self._feed(Event.SPENT)

    async def look_for_answer(self) -> None:
        """After a pass has stopped early, see whether another attempt has answered this call."""
        if self._terms and self._terms.keys:
            await self._terms.look(self._journal.id if self.may_be_spent else None)
            self._notice_earlier(self._terms)
        else:
            await self._look_for_claim()

    async def recall(self) -> None:
        """Find out whether the call is answered already, and spend it if the answer is no."""
        if self.subject.policy.may_be_asked:
            await self._consent.find_approval()
        equal = await self._approving.find_equal() if self._approving.is_possible else None
        if equal:
            await self._answer_with(equal)
            return
        if self.may_be_spent:
            await self.subject.prepared.keep_defaults()
        no = self._consent.no()
        if self._terms and no is None:
            await self._terms.look(self._journal.id if self.may_be_spent else None)
            self._notice_earlier(self._terms)
            return
        if not self._is_first_answer():
            await self._look_for_claim()
        if self.state is State.OPEN and no:
            await self._spend_on(no)

    async def _answer_with(self, equal: Request) -> None:
        await self._look_for_claim()  # A resend of a yes that was spent gets its own result.
        if self.state is State.REPLAY:
            return
        if equal.status == Status.USED:
            self.used_request = equal
            self._feed(Event.SPENT)
        elif equal.status == Status.DECLINED:
            raise errors.ConfirmationDeclinedError(why_it_did_not_run(equal))
        else:
            self.hand_to_task(self._approving.held_in(equal).deferrer)

    def _is_first_answer(self) -> bool:
        """Whether this is the first answer to a question that this process asked.

        It can skip the look-up, since the claim finds out if another process has spent it.
        """
        unanswered = self.subject.policy.unanswered
        if not (unanswered and self._journal.id in unanswered):
            return False
        unanswered.remove(self._journal.id)
        return True

    def _notice_earlier(self, terms: Terms) -> None:
        if not terms.standing.is_spent:
            self.earlier = terms.repeat
        if terms.standing.is_spent or self.earlier:
            self._feed(Event.SPENT)

    async def _spend_on(self, no: refusals.No) -> None:
        self._feed(Event.NO)
        self.subject.question = no.question
        event = self.subject.event(EventKind.DECIDED, "not run", no.decision, details=no.details)
        result = json.dumps({"refusal": [no.decision, no.text]})
        secret = await self._ledger.secret()
        refusal = Claim(self._journal.id, self._journal.expires, event, secret, result=result)
        verdict = await self._spend(refusal)
        self._feed(_EVENTS[verdict])
        if verdict is Verdict.WON:
            raise refusals.ERRORS[no.decision](no.text)

    async def _spend(self, claim: Claim) -> Verdict:
        self._journal.spending = Spending.TRIED
        verdict = await self._ledger.claim(claim)
        if verdict is Verdict.EXPIRED:
            raise expired()
        if verdict is Verdict.WON:
            self._call.run.note_decision(claim.event.tool, claim.event.decision)
        if verdict is Verdict.WITHDRAWN:
            raise errors.ConfirmationError(
                f"Tool '{claim.event.tool}' did not run: its request was withdrawn, or has changed."
            )
        return verdict

    # On the way to the body.

    async def decide(self) -> Course:
        """What the rules and the declaration make of this call. A refusal is raised."""
        if self._terms is None and self._approving.approved:
            return Course.SEEK_APPROVAL
        if self._terms is None:
            return Course.ASK if self.subject.policy.is_gated else Course.NO_GATE
        if self.subject.policy.may_be_asked and self.subject.notice_changes():
            await on_loop(self._call, self.look_again())
        decided = self._decided = await self._terms.decide(await self._consent.was_asked())
        self._approving.refuse_if_nobody_can_approve(decided.approvals)
        if self._approving.approved:
            # An approved request is claimed with its approvers' yes, even if a rule would now allow
            # the call.
            decided = self._decided = Decided(Course.SEEK_APPROVAL, approvals=decided.approvals)
        if decided.course in _DECISIONS:
            keys = await on_loop(self._call, self._ledger.keys())
            details = present(rule=decided.rule and decided.rule.label, grant=decided.grant)
            self._yes = Yes(_DECISIONS[decided.course], keys.secret, details)
            self._feed(Event.YES)
        return decided.course

    async def look_again(self) -> None:
        """After the claim was overtaken, or the validator has changed the arguments."""
        assert self._terms
        await self._terms.look(self._journal.id)
        self._notice_earlier(self._terms)
        self.raise_if_stopped()

    def begin_read(self) -> None:
        self.subject.fix_arguments()
        self._feed(Event.READ)

    async def require_yes(self, question: str) -> None:
        self.subject.question = question
        asking = self.state
        answer = await self._consent.obtain(
            question, self._decided if asking is State.OPEN else None
        )
        # The body has ended, and this is a branch of it that was left running.
        if self.state is not asking:
            raise WriteStopped
        if isinstance(answer, Undecided):
            self._undecided = answer
            self._feed(Event.UNDECIDED)
            raise answer.signal
        self._yes = answer
        self._feed(Event.YES)

    async def require_approval(self, question: str) -> None:
        self.subject.question = question
        rules = self._decided.approvals if self._decided else ()
        answer = await self._approving.obtain(question, rules)
        if isinstance(answer, Held):
            self.hand_to_task(answer.deferrer)
        self._yes = answer
        self._feed(Event.YES)

    def hand_to_task(self, deferrer: Deferrer) -> NoReturn:
        self._feed(Event.HANDED_TO_TASK)
        self._call.hand_to_task(deferrer)

    async def take_claim(self) -> None:
        """Returns only in the state RUNNING, or in OPEN if the rules must be judged again."""
        subject, journal, yes = self.subject, self._journal, self._yes
        assert yes
        subject.fix_arguments()
        needs, details = None, yes.details
        if self._terms and self._decided:
            needs = self._terms.needs(self._decided, yes.is_ticked)
            details = details | present(
                rule=self._decided.rule and self._decided.rule.label,
                grant=needs.gives_grant and needs.gives_grant.id,
            )
        event = subject.event(EventKind.CLAIMED, "running", yes.decision, journal.id, details)
        claim = Claim(journal.id, journal.expires, event, yes.secret, await subject.fingerprint())
        claim.needs, claim.replaces, claim.version = needs, self._ungated, yes.version
        claim.kept_for, claim.recovery = yes.kept_for, await subject.recovery()
        if self._call.interruption:
            self._feed(Event.UNDECIDED)
            raise self._call.interruption
        self._feed(Event.CLAIM)
        verdict = await self._spend(claim)
        # The body has ended, and this is a branch of it that was left running.
        if self.state is not State.CLAIMING:
            if verdict is Verdict.WON:
                await self._store(claim, Ending(Stage.ENDED, "unknown", outcomes.NO_RESULT))
            raise WriteStopped
        self._feed(_EVENTS[verdict])
        if verdict is Verdict.OVERTAKEN:
            return
        if verdict is not Verdict.WON:
            raise WriteStopped
        self.claim, self._ungated = claim, None
        journal.spending = Spending.CLAIMED

    async def start_ungated(self) -> None:
        """Returns only in the state UNGATED."""
        journal, subject = self._journal, self.subject
        subject.fix_arguments()
        has_confirmation = journal.confirmation or self._consent.approval
        while self.state is State.OPEN:
            row = f"pass {journal.id}"
            run = Claim(
                row, journal.expires, subject.event(EventKind.CLAIMED, "started", claim=row)
            )
            run.recovery = await subject.recovery()
            self._feed(Event.NO_GATE)
            verdict = await self._ledger.start_ungated(
                run, journal.id if has_confirmation else None
            )
            self._feed(_EVENTS[verdict])
            if verdict is Verdict.WON:
                self._ungated, subject.own_record = run, run.event.record
                self._call.run.note_decision(run.event.tool, run.event.decision)
            elif verdict is Verdict.BUSY and not self._call.is_cancelled:
                await asyncio.sleep(0.02)
            if self._call.is_cancelled and verdict is not Verdict.TAKEN:
                self._feed(Event.ERROR)
                raise asyncio.CancelledError
        self.raise_if_stopped()

    # A target that asks in the middle of its call.

    async def pause(self, needs: pausing.NeedsInput) -> NoReturn:
        assert self.claim
        paused = await pausing.pause(self.subject, self.claim, needs)
        self._feed(Event.TARGET_ASKED)
        self.claim = None
        pausing.ask(self.subject, paused)

    async def resume(self, stored: str) -> None:
        """For a new gate, which takes its state from the store. Returns only in RUNNING."""
        self.state = State.PAUSED
        self.claim = await pausing.resume(self.subject, stored)
        self._feed(Event.WON if self.claim else Event.TAKEN)
        self.raise_if_stopped()

    # `ctx.confirm`, from inside the user's code.

    def confirm(self, message: str, misuse: str | None) -> Coroutine[Any, Any, None]:
        """Begin `ctx.confirm`.

        This is not async, so that a function which fails to await it is still stopped.
        """
        policy = self.subject.policy
        if policy.is_gated or not policy.is_write:
            misuse = "ctx.confirm is for a write with confirm=False."
        elif policy.rulebook and policy.rulebook.has_limits:
            misuse = (
                "A write with a Once or a Budget is claimed before its body, so it cannot call "
                "ctx.confirm. Give it the rule Ask(when=...) instead."
            )
        elif self._approving.approved:
            misuse = (
                "An approved write is claimed before its body, so it cannot call ctx.confirm. "
                "Give it the rule Ask(when=...) instead."
            )
        elif policy.rulebook and self.state is State.OPEN:
            misuse = "ctx.confirm cannot come before a tool's rules. Call it in the body."
        elif self.has_claimed:
            misuse = misuse or AFTER_CLAIM
        if misuse:
            self.reason = errors.ConfigurationError(misuse)
        if self._call.interruption:
            raise self._call.interruption
        self.raise_if_stopped()
        # This blocks every other branch of the body until the claim is won.
        self._feed(Event.CONFIRM_CALLED)
        self.reason = errors.ConfigurationError(_NOT_AWAITED)
        return self._confirm(wording.from_author(str(message), self.subject.comparable))

    async def _confirm(self, question: str) -> None:
        if self.state is not State.CONFIRMING:
            raise WriteStopped
        self.reason = None
        try:
            await self.require_yes(question)
            await self.subject.prepared.reserve()
            await self.take_claim()
        except Exception as error:
            self.reason = error
            if Event.ERROR in states.TRANSITIONS[self.state]:
                self._feed(Event.ERROR)
            raise WriteStopped from None

    # After the body and its clean-up.

    def notice_question(self) -> None:
        """The user's own code has ended the round with a question."""
        if self.state in (State.OPEN, State.UNGATED, State.READING) and self._journal.pending:
            self._feed(Event.UNDECIDED)

    async def end(self, judged: Judged | None, awaits_reply: bool) -> None:
        """`judged` is how the body ended, if it was not stopped."""
        self._feed(Event.ENDED)
        # With middleware, the excerpt is made later, since middleware may remove something from the
        # result.
        if judged and not awaits_reply:
            self._excerpt = self.excerpt_of(judged.result)
        if self.claim:
            assert judged
            await self._end_claim(self.claim, judged, awaits_reply)
        elif self._ungated:
            await self._store(self._ungated, self._ungated_ending(judged))

    def excerpt_of(self, stored: str) -> str | None:
        """None for a read: the trail says who read what, and is no copy of the data."""
        if not self.subject.policy.is_write:
            return None
        return outcomes.excerpt_of(json.loads(stored), self.subject.secrets)

    async def _end_claim(self, claim: Claim, judged: Judged, awaits_reply: bool) -> None:
        self.effect = judged.effect
        is_in_doubt = awaits_reply or self.is_in_doubt
        stage = Stage.REPLYING if awaits_reply else Stage.ENDED
        details = self._details(judged.effect)
        self.ending = Ending(stage, judged.effect.outcome, judged.result, is_in_doubt, details)
        await self._store(claim, self.ending)
        # The caller left while the outcome was being stored.
        if self.is_in_doubt and not is_in_doubt:
            with contextlib.suppress(errors.StoreError):
                await self._ledger.set_fingerprint(claim.id, claim.fingerprint)

    @property
    def is_in_doubt(self) -> bool:
        """Whether the caller may not know that this write could have taken effect."""
        if self.effect is Effect.NOT_DONE:
            return False
        return self.effect is Effect.UNKNOWN or self._call.is_cut_off

    def _ungated_ending(self, judged: Judged | None) -> Ending:
        stage, outcome, details = Stage.ENDED, "not run", None
        if self.state is State.DONE and judged:
            outcome, details = judged.effect.outcome, self._details(judged.effect)
        elif self.state is State.WAITING:
            stage = Stage.WAITING
            outcome = self._undecided.outcome if self._undecided else "input required"
        elif self.state is State.FAILED and self.subject.question is not None:
            stage, outcome = Stage.WAITING, "input required"  # It stopped at `ctx.confirm`.
        elif self.state is State.FAILED and self.reason:
            outcome, details = "error", None
        return Ending(stage, outcome, outcomes.NO_RESULT, False, details, self.subject.question)

    async def _store(self, claim: Claim, ending: Ending) -> None:
        try:
            await self._ledger.finish(claim, ending)
        # The write was made, so its caller gets the result even if the store fails.
        except errors.StoreError as error:
            logger.error("The outcome of '%s' is not stored yet. %s", claim.event.tool, error)

    def _details(self, effect: Effect) -> dict[str, Any]:
        said = effect.value if effect is Effect.NOT_DONE else None
        return present(effect=said, result=self._excerpt)

"""The gate before a write. It runs the step for each state in `states.py`, until a final state.

A confirmation has the id of the call's journal. A run or a refusal spends the confirmation by first
inserting a claim with that id. An attempt that finds the claim already taken gets the result that
the claim's holder stored.
"""

import asyncio
import contextlib
import functools
from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import Any, NoReturn

from mcptoolforge import errors
from mcptoolforge._calls.call import Cutoff, Deferrer, QuestionAsked
from mcptoolforge._calls.threads import on_loop
from mcptoolforge._outbound.memory import Memory
from mcptoolforge._questions.journal import Spending
from mcptoolforge._store.claims import Verdict
from mcptoolforge._writes import outcomes, pausing, refusals, replay, states
from mcptoolforge._writes.answers import Spent, StoredRequests, Undecided, Yes
from mcptoolforge._writes.claiming import Claimant
from mcptoolforge._writes.confirming import ConfirmFromCode
from mcptoolforge._writes.consent import Consent
from mcptoolforge._writes.outcomes import Judged
from mcptoolforge._writes.progress import PassProgress
from mcptoolforge._writes.replay import Repeat
from mcptoolforge._writes.rule_check import Course, Decided, RuleCheck
from mcptoolforge._writes.states import GateEvent, State
from mcptoolforge._writes.subject import Subject
from mcptoolforge._writes.target import Result

_Step = Callable[["Gate"], Coroutine[Any, Any, GateEvent]]

_EVENT_OF = {
    Verdict.WON: GateEvent.WON,
    Verdict.TAKEN: GateEvent.SPENT,
    Verdict.BUSY: GateEvent.BUSY,
    Verdict.OVERTAKEN: GateEvent.OVERTAKEN,
}
# A call is judged again only after another write has won a race, so only heavy contention reaches
# this limit.
_MOST_JUDGEMENTS = 20
_QUEUED_FOR = 0.02


def _on_loop(step: _Step) -> _Step:
    """Inside sync middleware the gate runs in a thread, and this step needs the event loop."""

    @functools.wraps(step)
    def run(gate: "Gate") -> Coroutine[Any, Any, GateEvent]:
        return on_loop(gate.subject.call, step(gate))

    return run


class Gate:
    # Each of these fields is set by one step before a later step reads it.
    _yes: Yes
    _judged: Judged
    _pause: str
    _spent: Spent
    _answer: Result | Repeat | BaseException

    def __init__(
        self,
        subject: Subject,
        requests: StoredRequests,
        deferrer: Deferrer | None,
        has_middleware: bool,
        claimants: Sequence[Claimant],
    ) -> None:
        """`claimants` has the claimant of every attempt that middleware makes at this call."""
        self.subject = subject
        self.requests = requests
        self.claimant = Claimant(subject, requests.person, has_middleware)
        self._progress = PassProgress(self.claimant)
        self._call = subject.call
        self._journal = subject.call.open_journal()
        self._deferrer = deferrer
        self._claimants = claimants
        self._consent = Consent(subject, requests)
        rulebook = subject.policy.rulebook
        self._rules = RuleCheck(subject, rulebook, requests) if rulebook else None
        self._decided: Decided | None = None
        self._judgements = 0

    async def run(self) -> Result | Repeat:
        while step := _STEPS.get(self._progress.state):
            try:
                event = await step(self)
            except BaseException as error:
                self._answer = error
                is_cut_off = isinstance(error, asyncio.CancelledError | errors.OutcomeUnknownError)
                event = GateEvent.CUT_OFF if is_cut_off else GateEvent.ERROR
            self._progress.feed(event)
        if isinstance(self._answer, BaseException):
            raise self._answer
        return self._answer

    @property
    def has_claimed(self) -> bool:
        return self._progress.has_claimed

    @property
    def has_an_ending(self) -> bool:
        """Whether the caller is told how a run ended, whether this attempt's run or another's."""
        return self._progress.state in (State.DONE, State.REPLAY)

    @property
    def is_a_repeat(self) -> bool:
        return self._progress.state is State.REPLAY

    def may_cancel(self) -> bool:
        """Called when the pass is cancelled. If this returns False, the pass continues."""
        if self._call.cutoff is Cutoff.TIMED_OUT:
            return self._progress.state not in states.OUTLASTS_TIME_OUT
        if self._progress.state is State.UNGATED and self.subject.target.in_thread:
            # A thread cannot be stopped, so the gate stays to record how the body ends.
            self._progress.has_outlived_cancellation = True
            return False
        return self._progress.state not in states.OUTLASTS_CANCELLATION

    # Before any of the user's code.

    @_on_loop
    async def _recall(self) -> GateEvent:
        if self.subject.policy.may_be_asked:
            # Load the store's keys now, because masking secrets needs one.
            await self._call.run.store.ledger.keys()
        found = await self._consent.recall()
        if self._may_be_spent:
            await self.subject.prepared.keep_defaults()
        if self._consent.dialog.no():
            return GateEvent.NO
        if isinstance(found, Undecided) and not await self._find_own_claim():
            self._answer = found.signal
            return GateEvent.UNDECIDED
        spent = await self._find_spent()
        # Prefer the stored request's note to a plain resend, which has no note. A repeat under a
        # `Once` takes priority over both.
        if isinstance(found, Spent) and (spent is None or spent == Spent(found.claim_id)):
            spent = found
        return self._follow_if(spent)

    @property
    def _may_be_spent(self) -> bool:
        """False in a first round, because no other attempt can know the confirmation's id yet."""
        journal = self._journal
        is_known_elsewhere = journal.round or journal.is_shared or self._call.task
        return bool(is_known_elsewhere or journal.spending is not Spending.UNTRIED)

    async def _find_own_claim(self) -> Spent | None:
        ledger, claim_id = self._call.run.store.ledger, self._journal.id
        return Spent(claim_id) if self._may_be_spent and await ledger.is_spent(claim_id) else None

    async def _find_spent(self) -> Spent | None:
        if self._rules is None:
            return await self._find_own_claim()
        await self._rules.look(self._journal.id if self._may_be_spent else None)
        if self._rules.standing.is_spent:
            return Spent(self._journal.id)
        earlier = self._rules.repeat
        if earlier is None:
            return None
        trail, tool = self._call.run.store.trail, self.subject.policy.tool
        since = await trail.other_writes(earlier.claim, tool, earlier.at)
        is_followed = any(each.has_begun for each in since)
        return Spent(earlier.claim, replay.note_under_once(earlier, is_followed))

    def _follow_if(self, spent: Spent | None) -> GateEvent:
        if spent is None:
            return GateEvent.UNANSWERED
        self._spent = spent
        return GateEvent.SPENT

    @_on_loop
    async def _refuse(self) -> GateEvent:
        no = self._consent.dialog.no()
        assert no
        self._answer = refusals.ERRORS[no.decision](no.text)
        return self._event_of(await self.claimant.refuse(no))

    def _event_of(self, verdict: Verdict) -> GateEvent:
        if verdict is Verdict.TAKEN:
            self._spent = Spent(self._journal.id)
        return _EVENT_OF[verdict]

    # With the dependencies open.

    async def _pass(self) -> GateEvent:
        """Open the dependencies, take the steps to the body, run it, and close them again."""
        call, prepared, tool = self._call, self.subject.prepared, self.subject.policy.tool
        is_first_round = not self._may_be_spent
        from_body: BaseException | None = None
        try:
            async with prepared.opened(self._confirmer()):
                while step := _STEPS_TO_THE_BODY.get(self._progress.state):
                    self._progress.feed(await step(self))
                self._progress.raise_unless_in_the_body()
                try:
                    self._answer = result = await prepared.run()
                except pausing.NeedsInput as needs:
                    await self._pause_for(needs)
                except BaseException as error:
                    from_body = error
                    raise
        except BaseException as error:
            self._answer = failure = self._progress.confirm_error or error
            if self._journal.pending:
                self._progress.feed_if_possible(GateEvent.UNDECIDED)
            if self._progress.state not in states.IN_THE_BODY:
                await self._leave_before_the_end(is_first_round)
                if failure is error:
                    raise
                raise failure from None
            self._judged = outcomes.of_error(call, tool, failure, from_body)
        else:
            self._judged = outcomes.of_result(call, tool, result)
        return GateEvent.BODY_ENDED

    async def _leave_before_the_end(self, is_first_round: bool) -> None:
        progress = self._progress
        # A branch of the body that was left running must not go on to claim the write.
        progress.feed_if_possible(GateEvent.CONFIRM_FAILED)
        if progress.state is State.WAITING:
            outcome = progress.undecided.outcome if progress.undecided else "input required"
        elif progress.state is not State.TAKEN and self.subject.question is not None:
            # The body stopped at `ctx.confirm`, and a later round may continue it.
            outcome = "input required"
        else:
            outcome = "error" if progress.confirm_error else "not run"
        await on_loop(self._call, self.claimant.leave_ungated(outcome))
        if progress.state is State.WAITING and is_first_round:
            await self.subject.prepared.keep_defaults()

    async def _validate(self) -> GateEvent:
        await self.subject.prepared.validate()
        return GateEvent.VALID

    async def _judge(self) -> GateEvent:
        """Decide this call from the rules and the tool's declaration. A refusal is raised."""
        policy = self.subject.policy
        if self._rules and policy.may_be_asked and self.subject.notice_changes():
            return GateEvent.OVERTAKEN
        decided = Decided(Course.ASK if policy.is_gated else Course.NO_GATE)
        if self._rules:
            was_asked = await self._consent.was_asked()
            decided = await self._rules.decide(was_asked, self.requests.equal_writes)
        # An approved write is claimed with its approvers' yes, even if a rule would now allow it.
        if self.requests.is_approved_run:
            decided = decided._replace(course=Course.SEEK_APPROVAL, rule=None, offer=None)
        self._decided = decided
        if decided.course in (Course.ASK, Course.SEEK_APPROVAL):
            return GateEvent.NEEDS_YES
        if decided.course is Course.READ:
            return GateEvent.READ
        if decided.course is Course.NO_GATE:
            return GateEvent.NO_GATE if policy.is_write else GateEvent.READ
        secret = await on_loop(self._call, self._call.run.store.ledger.secret())
        self._yes = Yes(decided.course.value, secret, decided.details)
        return GateEvent.YES

    @_on_loop
    async def _look_again(self) -> GateEvent:
        self._judgements += 1
        if self._judgements >= _MOST_JUDGEMENTS:
            tool = self.subject.policy.tool
            raise errors.ToolError(f"Tool '{tool}' is too busy, and did not run. Try again.")
        return self._follow_if(await self._find_spent())

    async def _ask(self) -> GateEvent:
        self.subject.question = await self.subject.prepared.question()
        return await on_loop(self._call, self._obtain(self._decided))

    async def _ask_from_the_body(self) -> GateEvent:
        return await self._obtain(None)

    async def _obtain(self, decided: Decided | None) -> GateEvent:
        assert self.subject.question is not None
        standing = self._rules.standing if self._rules else None
        answer = await self._consent.obtain(self.subject.question, decided, standing)
        if isinstance(answer, Undecided):
            return self._wait(answer)
        self._yes = answer
        return GateEvent.YES

    def _wait(self, undecided: Undecided) -> GateEvent:
        self._progress.undecided = undecided
        return GateEvent.UNDECIDED

    async def _hand_over_or_get_ready(self) -> GateEvent:
        if self._deferrer:
            return self._wait(Undecided(self._call.hand_over(self._deferrer.start), "not run"))
        return await self._get_ready()

    async def _get_ready(self) -> GateEvent:
        call = self._call
        if self.subject.policy.may_be_echoed:
            await on_loop(call, self._note_what_is_sent())
        await self.subject.prepared.reserve()
        if call.task:
            await on_loop(call, call.task.begin(call))
        self.subject.fix_arguments()
        if call.interruption:  # Another branch of the body has asked a question.
            return self._wait(Undecided(call.interruption(), "input required"))
        if self._progress.state is State.MAY_READ and self.subject.destinations is not None:
            await on_loop(call, self.claimant.start_outbound_read())
        return GateEvent.READY

    async def _note_what_is_sent(self) -> None:
        memory = await Memory.of(self._call.run, self._call.caller.identity)
        await memory.note_sent(self.subject.prepared.sent)

    @_on_loop
    async def _claim(self) -> GateEvent:
        needs = None
        if self._rules and self._decided:
            needs = self._rules.needs(self._decided, self._yes)
        verdict = await self.claimant.take(self._yes, self._decided, needs)
        if self._progress.state is not State.CLAIMING:
            # The body ended while this branch was claiming, so no code will use the claim.
            await self.claimant.abandon()
        return self._event_of(verdict)

    @_on_loop
    async def _start_ungated(self) -> GateEvent:
        has_confirmation = bool(self._journal.confirmation or self._journal.is_shared)
        verdict = await self.claimant.start_ungated(has_confirmation)
        if self._call.is_cancelled and verdict is not Verdict.TAKEN:
            raise asyncio.CancelledError
        return self._event_of(verdict)

    @_on_loop
    async def _wait_for_turn(self) -> GateEvent:
        await asyncio.sleep(_QUEUED_FOR)
        return GateEvent.READY

    # A target that asks in the middle of its call.

    async def _pause_for(self, needs: pausing.NeedsInput) -> NoReturn:
        await self.claimant.pause(needs)
        self._progress.feed(GateEvent.TARGET_ASKED)
        raise QuestionAsked

    async def _resume(self) -> GateEvent:
        verdict = await self.claimant.resume(self._pause)
        if verdict is None:
            return self._wait(Undecided(QuestionAsked(), "input required"))
        return _EVENT_OF[verdict]

    # `ctx.confirm`, from inside the user's code.

    def _confirmer(self) -> ConfirmFromCode:
        next_step = self._next_step_of_confirm
        return ConfirmFromCode(self._progress, self.subject, self.requests, next_step)

    def _next_step_of_confirm(self) -> Coroutine[Any, Any, GateEvent] | None:
        step = _STEPS_OF_CONFIRM.get(self._progress.state)
        return step(self) if step else None

    # With the dependencies closed.

    @_on_loop
    async def _record(self) -> GateEvent:
        await self.claimant.record(self._judged)
        return GateEvent.RECORDED

    @_on_loop
    async def _look_for_the_cause(self) -> GateEvent:
        """Check whether the pass failed because another attempt has already made the write.

        For example, a validator may refuse a resend because the first attempt has succeeded.
        """
        error = self._answer
        assert isinstance(error, BaseException)
        # A first round that stopped to ask has just read the store, so it need not read again.
        has_just_looked = self._call.interruption and not self._may_be_spent
        if not (has_just_looked or isinstance(error, errors.StoreError)):
            with contextlib.suppress(errors.StoreError, errors.RuleRefusedError):
                if spent := await self._find_spent():
                    return self._follow_if(spent)
        await self.requests.note_failure(error)
        await self.claimant.record_refusal(error)
        return GateEvent.UNANSWERED

    def _is_reply_ours(self) -> bool:
        return any(each.claim for each in self._claimants)

    @_on_loop
    async def _follow_holder(self) -> GateEvent:
        call, spent = self._call, self._spent
        self._journal.pending.clear()
        call.handover = self._progress.undecided = self._progress.confirm_error = None
        # A task's stored result cannot say that a later write may have undone it.
        if self._deferrer and not spent.note_if_overtaken and await self._deferrer.has_task(call):
            self._answer = call.hand_over(self._deferrer.start)
            return GateEvent.UNDECIDED
        stored = await replay.wait_for_holder(self.subject, spent.claim_id, self._is_reply_ours)
        if not stored.is_paused:
            self._answer = Repeat(spent, stored)
            return GateEvent.HOLDER_ENDED
        if spent.claim_id != self._journal.id:
            raise pausing.held_by_another(self.subject.policy.tool)
        self._pause = str(stored.pause)
        return GateEvent.HOLDER_PAUSED


_STEPS: Mapping[State, _Step] = {
    State.RECALLING: Gate._recall,
    State.REFUSING: Gate._refuse,
    State.OPEN: Gate._pass,
    State.RESUMING: Gate._pass,
    State.RECORDING: Gate._record,
    State.NOT_RUN: Gate._look_for_the_cause,
    State.FOLLOWING: Gate._follow_holder,
}
# `_pass` takes these steps, with the dependencies open.
_STEPS_TO_THE_BODY: Mapping[State, _Step] = {
    State.OPEN: Gate._validate,
    State.JUDGING: Gate._judge,
    State.OVERTAKEN: Gate._look_again,
    State.ASKING: Gate._ask,
    State.GRANTED: Gate._hand_over_or_get_ready,
    State.NEEDS_NO_YES: Gate._hand_over_or_get_ready,
    State.MAY_READ: Gate._hand_over_or_get_ready,
    State.CLAIMING: Gate._claim,
    State.STARTING: Gate._start_ungated,
    State.QUEUED: Gate._wait_for_turn,
    State.RESUMING: Gate._resume,
}
# `ctx.confirm` takes these steps, from inside the user's code.
_STEPS_OF_CONFIRM: Mapping[State, _Step] = {
    State.CONFIRMING: Gate._ask_from_the_body,
    State.CONFIRMED: Gate._get_ready,
    State.CLAIMING: Gate._claim,
}

"""The gate before a write. It takes the step of each state in `states.py`, until one has none.

A confirmation has the journal's id. Whatever spends it, a run or a refusal, first inserts the
claim with that id, and whoever finds the claim taken gets what its holder stored.
"""

import asyncio
import contextlib
import functools
from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import Any, NoReturn

from mcptoolforge import errors
from mcptoolforge._calls.call import Cutoff, Deferrer, Interruption, QuestionAsked
from mcptoolforge._calls.context import AFTER_CLAIM
from mcptoolforge._calls.threads import on_loop
from mcptoolforge._outbound.memory import Memory
from mcptoolforge._questions.journal import Spending
from mcptoolforge._store.claims import Verdict
from mcptoolforge._writes import outcomes, pausing, refusals, replay, states
from mcptoolforge._writes.answers import Spent, StoredRequests, Undecided, Yes
from mcptoolforge._writes.claiming import Claimant
from mcptoolforge._writes.consent import Consent
from mcptoolforge._writes.outcomes import Judged
from mcptoolforge._writes.replay import Repeat
from mcptoolforge._writes.rule_check import Course, Decided, RuleCheck
from mcptoolforge._writes.states import GateEvent, State
from mcptoolforge._writes.subject import Subject
from mcptoolforge._writes.target import Result
from mcptoolforge._writes.wording import authored

_Step = Callable[["Gate"], Coroutine[Any, Any, GateEvent]]

_EVENT_OF = {
    Verdict.WON: GateEvent.WON,
    Verdict.TAKEN: GateEvent.SPENT,
    Verdict.BUSY: GateEvent.BUSY,
    Verdict.OVERTAKEN: GateEvent.OVERTAKEN,
}
# Each new judgement means that another write won a race, so only heavy contention reaches this.
_MOST_JUDGEMENTS = 20
_QUEUED_FOR = 0.02
_NOT_AWAITED = "ctx.confirm was not awaited, so it did not ask."


class UnwindBody(Interruption):
    """Unwinds the user's code. The gate's state records why, in case that code catches this."""


def _on_loop(step: _Step) -> _Step:
    """Inside sync middleware the gate runs in a thread, and this step needs the event loop."""

    @functools.wraps(step)
    def run(gate: "Gate") -> Coroutine[Any, Any, GateEvent]:
        return on_loop(gate.subject.call, step(gate))

    return run


class Gate:
    # The steps set these, each before a later step reads it.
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
        """`claimants` are those of every attempt that middleware makes of this same call."""
        self.state = State.RECALLING
        self.subject = subject
        self.requests = requests
        self.claimant = Claimant(subject, requests.person, has_middleware)
        self._call = subject.call
        self._journal = subject.call.open_journal()
        self._deferrer = deferrer
        self._claimants = claimants
        self._consent = Consent(subject, requests)
        rulebook = subject.policy.rulebook
        self._rules = RuleCheck(subject, rulebook, requests) if rulebook else None
        self._decided: Decided | None = None
        self._judgements = 0
        self._undecided: Undecided | None = None
        # Why `ctx.confirm` stopped the body. It is kept here, where no `except` can swallow it.
        self._confirm_error: BaseException | None = None
        # True if the pass was cancelled while its body, which needs no yes, ran in a thread.
        self.has_outlived_cancellation = False

    async def run(self) -> Result | Repeat:
        while step := _STEPS.get(self.state):
            try:
                event = await step(self)
            except BaseException as error:
                self._answer = error
                is_cut_off = isinstance(error, asyncio.CancelledError | errors.OutcomeUnknownError)
                event = GateEvent.CUT_OFF if is_cut_off else GateEvent.ERROR
            self._feed(event)
        if isinstance(self._answer, BaseException):
            raise self._answer
        return self._answer

    def _feed(self, event: GateEvent) -> None:
        self.state = states.after(self.state, event)

    @property
    def has_claimed(self) -> bool:
        return self.state is State.CLAIMING or self.claimant.claim is not None

    @property
    def has_an_ending(self) -> bool:
        """Whether its caller gets how a run ended, its own or another attempt's."""
        return self.state in (State.DONE, State.REPLAY)

    @property
    def is_a_repeat(self) -> bool:
        return self.state is State.REPLAY

    def may_cancel(self) -> bool:
        """Called when the pass is cancelled. If it gives False, the pass goes on."""
        if self._call.cutoff is Cutoff.TIMED_OUT:
            return self.state not in states.OUTLASTS_TIME_OUT
        if self.state is State.UNGATED and self.subject.target.in_thread:
            # A thread cannot be stopped, so the gate stays to record how the body ends.
            self.has_outlived_cancellation = True
            return False
        return self.state not in states.OUTLASTS_CANCELLATION

    def raise_if_stopped(self) -> None:
        if self._confirm_error or self.state not in states.MAY_GO_ON:
            raise UnwindBody

    # Before any of the user's code.

    @_on_loop
    async def _recall(self) -> GateEvent:
        if self.subject.policy.may_be_asked:
            await self._call.run.store.ledger.keys()  # Secrets are masked with one of these.
        found = await self._consent.recall()
        if self._may_be_spent:
            await self.subject.prepared.keep_defaults()
        if self._consent.dialog.no():
            return GateEvent.NO
        if isinstance(found, Undecided) and not await self._find_own_claim():
            self._answer = found.signal
            return GateEvent.UNDECIDED
        spent = await self._find_spent()
        # The request's own note says more than a plain resend's, and a `Once` overrules both.
        if isinstance(found, Spent) and (spent is None or spent == Spent(found.claim_id)):
            spent = found
        return self._follow_if(spent)

    @property
    def _may_be_spent(self) -> bool:
        """False in a first round, whose id nobody else has yet."""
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
            async with prepared.opened(self):
                while step := _STEPS_TO_THE_BODY.get(self.state):
                    self._feed(await step(self))
                self._raise_unless_in_the_body()
                try:
                    self._answer = result = await prepared.run()
                except pausing.NeedsInput as needs:
                    await self._pause_for(needs)
                except BaseException as error:
                    from_body = error
                    raise
        except BaseException as error:
            self._answer = failure = self._confirm_error or error
            if self._journal.pending and states.can_happen(self.state, GateEvent.UNDECIDED):
                self._feed(GateEvent.UNDECIDED)
            if self.state not in states.IN_THE_BODY:
                await self._leave_before_the_end(is_first_round)
                if failure is error:
                    raise
                raise failure from None
            self._judged = outcomes.of_error(call, tool, failure, from_body)
        else:
            self._judged = outcomes.of_result(call, tool, result)
        return GateEvent.BODY_ENDED

    def _raise_unless_in_the_body(self) -> None:
        if self._undecided:
            raise self._undecided.signal
        self.raise_if_stopped()

    async def _leave_before_the_end(self, is_first_round: bool) -> None:
        # A branch of the body that was left running must not go on to claim the write.
        if states.can_happen(self.state, GateEvent.CONFIRM_FAILED):
            self._feed(GateEvent.CONFIRM_FAILED)
        if self.state is State.WAITING:
            outcome = self._undecided.outcome if self._undecided else "input required"
        elif self.state is not State.TAKEN and self.subject.question is not None:
            outcome = "input required"  # It stopped at `ctx.confirm`, and may be carried on.
        else:
            outcome = "error" if self._confirm_error else "not run"
        await on_loop(self._call, self.claimant.leave_ungated(outcome))
        if self.state is State.WAITING and is_first_round:
            await self.subject.prepared.keep_defaults()

    async def _validate(self) -> GateEvent:
        await self.subject.prepared.validate()
        return GateEvent.VALID

    async def _judge(self) -> GateEvent:
        """What the rules and the declaration make of this call. A refusal is raised."""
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
        self._undecided = undecided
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
        if self.state is State.MAY_READ and self.subject.destinations is not None:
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
        if self.state is not State.CLAIMING:  # The body has ended, and left this branch running.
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
        self._feed(GateEvent.TARGET_ASKED)
        raise QuestionAsked

    async def _resume(self) -> GateEvent:
        verdict = await self.claimant.resume(self._pause)
        if verdict is None:
            return self._wait(Undecided(QuestionAsked(), "input required"))
        return _EVENT_OF[verdict]

    # `ctx.confirm`, from inside the user's code.

    def confirm(self, message: str, misuse: str | None) -> Coroutine[Any, Any, None]:
        """Begin `ctx.confirm`.

        This is not async, so that a function which fails to await it is still stopped.
        """
        misuse = self._why_confirm_cannot_be_used() or misuse
        if misuse is None and self.has_claimed:
            misuse = AFTER_CLAIM
        if misuse:
            self._confirm_error = errors.ConfigurationError(misuse)
        elif self.has_outlived_cancellation:
            self._confirm_error = asyncio.CancelledError()
        if self._call.interruption:
            raise self._call.interruption
        self.raise_if_stopped()
        # This blocks every other branch of the body until the claim is won.
        self._feed(GateEvent.CONFIRM_CALLED)
        self._confirm_error = errors.ConfigurationError(_NOT_AWAITED)
        subject = self.subject
        return self._confirm(authored.from_author(str(message), subject.comparable, subject.masker))

    def _why_confirm_cannot_be_used(self) -> str | None:
        policy = self.subject.policy
        instead = "so it cannot call ctx.confirm. Give it the rule Ask(when=...) instead."
        if policy.is_gated or not policy.is_write:
            return "ctx.confirm is for a write with confirm=False."
        if policy.rulebook and policy.rulebook.has_limits:
            return f"A write with a Once or a Budget is claimed before its body, {instead}"
        if self.requests.is_approved_run:
            return f"An approved write is claimed before its body, {instead}"
        if policy.rulebook and self.state in states.BEFORE_THE_YES:
            return "ctx.confirm cannot come before a tool's rules. Call it in the body."
        return None

    async def _confirm(self, question: str) -> None:
        if self.state is not State.CONFIRMING:
            raise UnwindBody
        self._confirm_error, self.subject.question = None, question
        try:
            while step := _STEPS_OF_CONFIRM.get(began_in := self.state):
                event = await step(self)
                if self.state is not began_in:  # The body has ended, and left this branch running.
                    raise UnwindBody
                self._feed(event)
            # The branch that has won the claim goes on, even if another has misused `ctx.confirm`.
            if self.claimant.claim is None:
                self._raise_unless_in_the_body()
        except Exception as error:
            self._confirm_error = error
            if states.can_happen(self.state, GateEvent.CONFIRM_FAILED):
                self._feed(GateEvent.CONFIRM_FAILED)
            raise UnwindBody from None

    # With the dependencies closed.

    @_on_loop
    async def _record(self) -> GateEvent:
        await self.claimant.record(self._judged)
        return GateEvent.RECORDED

    @_on_loop
    async def _look_for_the_cause(self) -> GateEvent:
        """For example, a validator refuses a resend because the first attempt has succeeded."""
        error = self._answer
        assert isinstance(error, BaseException)
        # A first round has looked in the store just before it asked.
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
        call.handover = self._undecided = self._confirm_error = None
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

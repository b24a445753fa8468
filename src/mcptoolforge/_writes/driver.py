"""One round of a call of a write, in the one order that every write goes through.

already spent? then the stored reply -> dependencies -> validator -> the yes -> a thread
  -> claim -> body -> encoding -> clean-up -> outcome -> middleware returns -> the reply is stored
"""

import asyncio
import contextlib
import json
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, NamedTuple

from mcptoolforge import errors
from mcptoolforge._calls.call import NO_VALUE, Call, Deferrer
from mcptoolforge._calls.threads import detached, is_on_loop, on_loop
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.outcomes import Outcome
from mcptoolforge._run.run import logger
from mcptoolforge._store.claims import Stage, Stored
from mcptoolforge._store.events import EventKind, TrailEvent
from mcptoolforge._writes import outcomes, pausing, replies
from mcptoolforge._writes.consent import Consent, Way, way_for
from mcptoolforge._writes.gate import Gate, WriteStopped
from mcptoolforge._writes.outcomes import Judged
from mcptoolforge._writes.policy import Policy
from mcptoolforge._writes.rule_check import Course, moment
from mcptoolforge._writes.states import State
from mcptoolforge._writes.subject import Subject
from mcptoolforge._writes.target import Prepared, Result, Target

# Each retry means that another write won a race, so this limit is reached only under heavy
# contention.
_MOST_JUDGEMENTS = 20


class _Repeat(NamedTuple):
    # What the first caller got. None if nobody has had a reply, so that middleware makes it.
    reply: str | None
    note: str | None


class Write:
    """One call of a write.

    Middleware may call `attempt` any number of times, and at most one attempt wins the claim.
    """

    def __init__(
        self,
        call: Call,
        policy: Policy,
        target: Target,
        sent: JSON,
        *,
        has_middleware: bool = False,
        deferrer: Deferrer | None = None,
    ) -> None:
        self._call = call
        self._policy = policy
        self._target = target
        self._sent = sent
        self._has_middleware = has_middleware
        self._deferrer = deferrer
        self._ledger = call.run.store.ledger
        self._gates: list[Gate] = []
        # The gate whose run middleware has been shown, by its value or by its error.
        self._shown: Gate | None = None
        self._repeat: _Repeat | None = None

    async def perform(self, through_middleware: Callable[[], Awaitable[Outcome]] | None) -> Outcome:
        """Run the call. After the claim, it goes on with its middleware even if it is cancelled."""
        if self._policy.may_be_asked:
            await self._policy.recorder.note_rules()
        if self._policy.reconciling:
            self._policy.reconciling.watch()
        work = self._with_middleware(through_middleware) if through_middleware else self._alone()
        if self._can_only_ask():
            return await work
        return await detached(self._call, work, self._may_cancel)

    def _can_only_ask(self) -> bool:
        """Whether this round will only ask its question.

        It then claims nothing and runs no user code, so it needs no protection from cancellation.
        """
        is_first_round = not self._call.open_journal().round
        is_simple = self._policy.unanswered is not None
        return is_first_round and is_simple and way_for(self._call) is Way.HOST

    async def _alone(self) -> Outcome:
        result = await self.attempt(self._sent)
        if self._repeat:
            return self._repeated(result.outcome())
        self._call.value = result.value
        return result.outcome()

    async def _with_middleware(self, through: Callable[[], Awaitable[Outcome]]) -> Outcome:
        try:
            reply = await through()
        except BaseException as error:
            is_only_unsendable = self._call.value is not NO_VALUE
            if not (is_only_unsendable and self._repeat and self._repeat.reply):
                await self._keep_reply(error)
                raise
            reply = Outcome({})  # Middleware has returned, so it did not refuse.
        await self._keep_reply(reply)
        return self._repeated(reply) if self._repeat else reply

    def _may_cancel(self) -> bool:
        return all(gate.may_cancel() for gate in self._gates)

    @property
    def _holder(self) -> Gate | None:
        return next((gate for gate in self._gates if gate.claim), None)

    async def attempt(self, sent: JSON) -> Result:
        """Run every step from the arguments to the outcome."""
        call = self._call
        prepared = self._target.prepare(call, sent)
        subject = Subject(call, self._policy, prepared)
        consent = Consent(subject, self._sent)
        gate = Gate(subject, consent)
        self._gates.append(gate)
        try:
            await on_loop(call, self._recall(gate))
            if gate.state is State.OPEN:
                return await self._shielded(self._pass(gate, prepared), gate)
        except BaseException as error:
            if not await self._was_spent_meanwhile(gate, error):
                if gate.state is State.FAILED:
                    await on_loop(call, self._record_refusal(subject, error))
                raise
        if gate.used_request:
            return await on_loop(call, self._replay_approved(gate.used_request.id))
        if isinstance(prepared, pausing.Resumable) and not gate.earlier:
            resumed = await self._resume(subject, consent)
            if resumed:
                return resumed
        claim_id, note = (
            call.open_journal().id,
            replies.AFTER_APPROVAL if consent.approval else None,
        )
        if gate.earlier:
            claim_id, note = gate.earlier.claim, replies.UNDER_ONCE.format(moment(gate.earlier.at))
        return await on_loop(call, self._replay(claim_id, note))

    async def _resume(self, subject: Subject, consent: Consent) -> Result | None:
        """Carry on this call if it is paused. None once it has ended elsewhere."""
        while True:
            stored = await self._wait_for_holder(self._call.open_journal().id)
            if not (stored and stored.pause and stored.is_alive):
                return None
            gate = Gate(subject, consent)
            self._gates.append(gate)
            # If it stops, another answer has won that round.
            with contextlib.suppress(WriteStopped):
                return await self._shielded(self._pass(gate, subject.prepared, stored.pause), gate)

    async def _recall(self, gate: Gate) -> None:
        try:
            await gate.recall()
        except BaseException:
            await gate.end(None, False)
            raise

    async def _record_refusal(self, subject: Subject, error: BaseException) -> None:
        if not isinstance(error, errors.RuleRefusedError | errors.ToolValidationError):
            return
        rule = error.rule if isinstance(error, errors.RuleRefusedError) else None
        decision = "refused by rule" if rule else "refused by validator"
        reason = outcomes.excerpt_of({"error": {"message": str(error)}}, subject.secrets)
        who = self._call.caller.identity, self._policy.tool, decision
        details = {"rule": rule, "result": reason}
        await self._policy.recorder.refusal(*who, lambda: subject.arguments, details)

    async def _shielded(self, work: Coroutine[Any, Any, Result], gate: Gate) -> Result:
        """Middleware may cancel what it wraps, as `wait_for` does. A claimed write goes on."""
        if not self._has_middleware:
            return await work  # The round as a whole is shielded.
        try:
            if not is_on_loop(self._call):  # A thread cannot be cancelled, so it needs no shield.
                result = await work
            else:
                result = await detached(self._call, work, gate.may_cancel)
        except (Exception, SystemExit):
            self._shown = gate if gate.claim else self._shown
            raise
        self._shown = gate if gate.claim else self._shown
        return result

    async def _was_spent_meanwhile(self, gate: Gate, error: BaseException) -> bool:
        """Whether another attempt has spent this confirmation, which would explain the error.

        For example, a validator refuses a resend because the first attempt has just made the write.
        """
        if isinstance(error, asyncio.CancelledError | errors.OutcomeUnknownError):
            return False
        # A first round looked in the store just before it asked, so it need not look again.
        is_fresh = gate.state is State.WAITING and not gate.may_be_spent
        has_stopped = gate.state in (State.WAITING, State.FAILED)
        if has_stopped and not (is_fresh or isinstance(error, errors.StoreError)):
            with contextlib.suppress(errors.StoreError, errors.RuleRefusedError):
                await on_loop(self._call, gate.look_for_answer())
        return gate.state is State.REPLAY

    async def _pass(self, gate: Gate, prepared: Prepared, pause: str | None = None) -> Result:
        call, tool = self._call, self._policy.tool
        is_later_round = gate.may_be_spent
        from_body: BaseException | None = None
        try:
            async with prepared.opened(gate):
                await (gate.resume(pause) if pause else self._reach_body(gate, prepared))
                try:
                    result = await prepared.run()
                except pausing.NeedsInput as needs:
                    await gate.pause(needs)
                except BaseException as error:
                    from_body = error
                    raise
        except BaseException as error:
            failure = gate.reason or error
            gate.notice_question()
            judged = None
            if gate.state in (State.RUNNING, State.UNGATED, State.READING):
                judged = outcomes.of_error(call, tool, failure, from_body)
            await on_loop(call, self._end(gate, judged))
            if gate.state is State.WAITING and not is_later_round:
                await prepared.keep_defaults()
            if failure is error:
                raise
            raise failure from None
        await on_loop(call, self._end(gate, outcomes.of_result(call, tool, result)))
        return result

    async def _end(self, gate: Gate, judged: Judged | None) -> None:
        is_audited_read = gate.state is State.READING and self._policy.is_audited
        await gate.end(judged, self._has_middleware)
        if is_audited_read and judged:
            # Without its result: the trail says who read what, and is no copy of the data.
            await self._policy.recorder.read(
                gate.subject.event(EventKind.READ, judged.effect.outcome)
            )

    async def _reach_body(self, gate: Gate, prepared: Prepared) -> None:
        call = self._call
        await prepared.validate()
        for _ in range(_MOST_JUDGEMENTS):
            course = await gate.decide()
            if course is Course.ASK:
                await on_loop(call, gate.require_yes(await prepared.question()))
            elif course is Course.SEEK_APPROVAL:
                await on_loop(call, gate.require_approval(await prepared.question()))
            if self._deferrer and gate.state is not State.RUNNING:
                gate.hand_to_task(self._deferrer)
            await prepared.reserve()
            if call.task:
                await on_loop(call, call.task.begin(call))
            if gate.state is State.GRANTED:
                await on_loop(call, gate.take_claim())
            elif gate.state is State.OPEN and self._policy.is_write:
                await on_loop(call, gate.start_ungated())
            elif gate.state is State.OPEN:
                gate.begin_read()
            if gate.state is not State.OPEN:
                return
            await on_loop(call, gate.look_again())
        raise errors.ToolError(
            f"Tool '{self._policy.tool}' is too busy, and did not run. Try again."
        )

    async def _replay_approved(self, request_id: str) -> Result:
        run = self._call.run
        result = await self._replay(request_id, replies.AFTER_APPROVAL)
        with contextlib.suppress(errors.StoreError):
            await run.store.deciding.result_heard(request_id, run.settings.confirmation_ttl)
        return result

    async def _replay(self, claim_id: str, note: str | None) -> Result:
        """What the holder of the claim stored."""
        call, journal = self._call, self._call.open_journal()
        journal.pending.clear()
        call.deferrer = call.waiting = None
        if self._deferrer and await self._deferrer.has_task(call):
            call.hand_to_task(self._deferrer)
        stored = await self._wait_for_holder(claim_id)
        if stored and stored.pause and stored.is_alive:
            raise pausing.held_by_another(self._policy.tool)
        if stored and stored.outcome in (None, "unknown") and self._policy.reconciling:
            await self._policy.reconciling.for_resend(claim_id)
            stored = await self._ledger.find(claim_id)
        if stored is None:
            raise outcomes.unknown_outcome(self._policy.tool)
        holder = self._holder
        self._shown = holder or self._shown
        self._repeat = _Repeat(self._reply_of(stored), note)
        if stored.fingerprint and holder is None and not call.is_cut_off:
            # This caller now learns how the write ended, so an equal write needs no warning.
            with contextlib.suppress(errors.StoreError):
                await self._ledger.set_fingerprint(claim_id, None)
        result = replies.stored_result(stored.result, self._policy.tool)
        encoded = replies.repeated(result, note, self._target.output_schema)
        is_new_to_middleware = stored.settled or (stored.stage == Stage.REPLYING and not holder)
        if is_new_to_middleware and not result.get("isError"):
            # Middleware has never seen this result, so it gets it as it would have the first time.
            return Result(self._target.restore(result), encoded)
        return Result(replies.for_middleware(result, note), encoded)

    async def _wait_for_holder(self, claim_id: str) -> Stored | None:
        """Wait while the holder of the claim is alive and running, and return what it stored."""
        pause = 0.005
        while True:
            stored = await self._ledger.find(claim_id)
            if stored is None or stored.settled or stored.pause or not stored.is_alive:
                return stored
            is_replying = stored.stage == Stage.REPLYING and self._holder is None
            if stored.result is not None and not is_replying:
                return stored
            pause = min(pause * 1.5, 0.25)
            await asyncio.sleep(pause)

    def _reply_of(self, stored: Stored) -> str | None:
        if stored.stage == Stage.ENDED and not stored.settled:
            return stored.reply or stored.result
        return None if self._has_middleware else stored.result

    def _repeated(self, reply: Outcome) -> Outcome:
        """The reply for a repeat. A stored reply is sent in place of what middleware returned."""
        assert self._repeat
        self._call.value = NO_VALUE
        if self._repeat.reply is None:
            result = reply.as_json()
        else:
            result = replies.stored_result(self._repeat.reply, self._policy.tool)
        return replies.repeated(result, self._repeat.note, self._target.output_schema)

    async def _keep_reply(self, reply: Outcome | BaseException) -> None:
        """Middleware has returned or raised. Store that for a resend, if this round has run."""
        gate = self._shown
        if gate is None and not isinstance(reply, asyncio.CancelledError):
            await self._keep_excerpt_of_ungated(reply)
        if gate is None or isinstance(reply, asyncio.CancelledError):
            if any(each.has_claimed for each in self._gates):
                self._call.run.spawn(self._leave_without_reply())
            return
        assert gate.claim and gate.ending
        stored = outcomes.stored_form(self._call, self._policy.tool, reply)
        changed = None if stored == gate.ending.result else stored
        excerpt = gate.excerpt_of(stored)
        try:
            await self._ledger.store_reply(
                gate.claim, gate.ending, changed, gate.is_in_doubt, excerpt
            )
        except errors.StoreError as error:
            logger.error("The reply of '%s' is not stored yet. %s", self._policy.tool, error)

    async def _keep_excerpt_of_ungated(self, reply: Outcome | BaseException) -> None:
        for gate in self._gates[-1:]:
            if gate.state is State.DONE and gate.subject.own_record and not gate.claim:
                stored = json.loads(outcomes.stored_form(self._call, self._policy.tool, reply))
                details = {"result": outcomes.excerpt_of(stored, gate.subject.secrets)}
                event = TrailEvent(EventKind.REPLIED, gate.subject.own_record, "", details=details)
                with contextlib.suppress(errors.StoreError):
                    await self._call.run.store.trail.append(event)

    async def _leave_without_reply(self) -> None:
        """Middleware gave up on a run that goes on."""
        await self._call.settled()
        holder = self._holder
        if holder and holder.claim:
            self._ledger.leave_without_reply(holder.claim)

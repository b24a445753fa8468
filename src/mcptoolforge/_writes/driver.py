"""One round of a write: its middleware, and a new gate each time middleware calls the tool."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from mcptoolforge import errors
from mcptoolforge._calls.call import NO_VALUE, Call, Deferrer
from mcptoolforge._calls.threads import detached, is_on_loop, on_loop
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.outcomes import Outcome
from mcptoolforge._store.claims import ClaimStage
from mcptoolforge._writes import replay
from mcptoolforge._writes.answers import FindRequests
from mcptoolforge._writes.claiming import Claimant
from mcptoolforge._writes.gate import Gate
from mcptoolforge._writes.policy import Policy
from mcptoolforge._writes.replay import Repeat
from mcptoolforge._writes.subject import Subject
from mcptoolforge._writes.target import Result, Target


class Write:
    """One call of a write.

    Middleware may call `attempt` any number of times, and at most one attempt wins the claim.
    """

    def __init__(
        self,
        call: Call,
        policy: Policy,
        target: Target,
        find_requests: FindRequests,
        *,
        has_middleware: bool,
        deferrer: Deferrer | None,
    ) -> None:
        self._call = call
        self._policy = policy
        self._target = target
        self._find_requests = find_requests
        self._has_middleware = has_middleware
        self._deferrer = deferrer
        self._gates: list[Gate] = []
        self._claimants: list[Claimant] = []
        # The gate that holds the claim. It is set once middleware has received that gate's result
        # or error.
        self._shown: Gate | None = None
        self._repeat: Repeat | None = None

    async def perform(self, work: Callable[[], Awaitable[Outcome]]) -> Outcome:
        """Run `work`, which is `alone` or the middleware. After the claim it survives a cancel."""
        if self._policy.may_be_asked:
            await self._policy.recorder.note_rules()
        if self._policy.reconciliation:
            self._policy.reconciliation.watch()
        return await detached(self._call, self._reply_after(work), self._may_cancel)

    async def alone(self, sent: JSON) -> Outcome:
        result = await self.attempt(sent)
        self._call.value = result.value
        return result.outcome()

    async def _reply_after(self, work: Callable[[], Awaitable[Outcome]]) -> Outcome:
        try:
            reply = await work()
        except BaseException as error:
            is_only_unsendable = self._call.value is not NO_VALUE
            if not (is_only_unsendable and self._stored_reply):
                await self._conclude(error)
                raise
            reply = Outcome({})  # Middleware returned normally, so it did not refuse the call.
        await self._conclude(reply)
        return self._repeated(reply)

    def _may_cancel(self) -> bool:
        return all(gate.may_cancel() for gate in self._gates)

    @property
    def _holder(self) -> Gate | None:
        return next((gate for gate in self._gates if gate.claimant.claim), None)

    async def attempt(self, sent: JSON) -> Result:
        """Run every step from the arguments to the outcome."""
        subject = Subject(self._call, self._policy, self._target, sent)
        requests = self._find_requests(subject)
        gate = Gate(subject, requests, self._deferrer, self._has_middleware, self._claimants)
        self._claimants.append(gate.claimant)
        self._gates.append(gate)
        try:
            answer = await self._shielded(gate)
        except (Exception, SystemExit):
            self._note_shown(gate)
            raise
        self._note_shown(gate)
        if isinstance(answer, Repeat):
            return await on_loop(self._call, self._replayed(answer))
        return answer

    def _shielded(self, gate: Gate) -> Awaitable[Result | Repeat]:
        """Middleware may cancel what it wraps, as `wait_for` does. A claimed write goes on."""
        # Without middleware the whole round is shielded, and a thread cannot be cancelled.
        if self._has_middleware and is_on_loop(self._call):
            return detached(self._call, gate.run(), gate.may_cancel)
        return gate.run()

    def _note_shown(self, gate: Gate) -> None:
        if gate.claimant.claim or gate.is_a_repeat:
            self._shown = self._holder

    # If another attempt has the claim.

    async def _replayed(self, repeat: Repeat) -> Result:
        """The result that the claim's holder stored, in the form that middleware receives."""
        call, stored, note = self._call, repeat.stored, repeat.spent.note
        self._repeat = repeat
        if stored.is_unheard and self._holder is None and not call.is_cut_off:
            with contextlib.suppress(errors.StoreError):
                warns_for = call.run.settings.confirmation_ttl
                await call.run.store.ledger.note_heard(repeat.spent.claim_id, warns_for)
        result = replay.stored_result(stored.result, self._policy.tool)
        encoded = replay.repeated(result, repeat.spent, self._target.output_schema)
        has_no_reply = stored.stage == ClaimStage.REPLYING and self._holder is None
        if (stored.settled or has_no_reply) and not result.get("isError"):
            # Middleware has never seen this result, so give it the tool's own value, as a first run
            # would.
            return Result(self._target.restore(result), encoded)
        return Result(replay.for_middleware(result, note), encoded)

    @property
    def _stored_reply(self) -> str | None:
        """The reply that the first caller got. None if middleware must still make the reply."""
        if self._repeat is None:
            return None
        stored = self._repeat.stored
        if stored.stage == ClaimStage.ENDED and not stored.settled:
            return stored.reply or stored.result
        return None if self._has_middleware else stored.result

    def _repeated(self, reply: Outcome) -> Outcome:
        """For a repeat, the stored reply is sent in place of what middleware returned."""
        if self._repeat is None:
            return reply
        self._call.value = NO_VALUE
        if self._stored_reply is None:
            result = reply.as_json()
        else:
            result = replay.stored_result(self._stored_reply, self._policy.tool)
        return replay.repeated(result, self._repeat.spent, self._target.output_schema)

    # Once the reply is known.

    async def _conclude(self, reply: Outcome | BaseException) -> None:
        is_cancelled = isinstance(reply, asyncio.CancelledError)
        if self._has_middleware:
            await self._keep_reply(None if is_cancelled else reply)
        if not (is_cancelled or self._call.is_cut_off):
            for gate in self._gates:
                if gate.has_an_ending:
                    await gate.requests.note_told()

    async def _keep_reply(self, reply: Outcome | BaseException | None) -> None:
        """Store what middleware returned or raised, for a resend.

        `reply` is None after a cancel.
        """
        if reply is not None and self._shown:
            await self._shown.claimant.record_reply(reply)
        elif any(gate.has_claimed for gate in self._gates):
            self._call.run.spawn(self._leave_without_reply())
        elif reply is not None and self._gates:
            # The write may have run with no gate.
            await self._gates[-1].claimant.record_reply(reply)

    async def _leave_without_reply(self) -> None:
        """Wait for a write that middleware stopped waiting for, and note that it has no reply."""
        await self._call.settled()
        holder = self._holder
        if holder and holder.claimant.claim:
            self._call.run.store.ledger.leave_without_reply(holder.claimant.claim)

"""A call that stays open at an upstream while its stateless client answers in later rounds.

The call runs once, in its own asyncio task. Each round only waits for the call to end, or to ask
its next question.
"""

import asyncio
import contextvars
import itertools
import secrets

from mcptoolforge._calls.call import Call, Cutoff, Handler, QuestionAsked
from mcptoolforge._client.session import refusal
from mcptoolforge._gateway.messages import as_response
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.outcomes import Outcome

OPEN_CALL = contextvars.ContextVar["OpenCall | None"]("open_call", default=None)
# The key in a journal's `relayed` that names the call which it continues.
OPEN_CALL_KEY = "open call"


class OpenCall:
    def __init__(self, handler: Handler, call: Call) -> None:
        self.token = ""
        self.call = self._first = call
        self.may_ask = True
        self._keys = itertools.count(1)
        self._questions: dict[str, tuple[JSON, asyncio.Future[JSON]]] = {}
        self._early: Outcome | None = None
        self._ending: Outcome | BaseException | None = None
        self._has_next_step = asyncio.Event()
        self._task = call.run.spawn(self._run(handler))

    async def _run(self, handler: Handler) -> None:
        OPEN_CALL.set(self)
        try:
            self._ending = await handler(self._first)
        except BaseException as error:
            self._ending = error
        self._has_next_step.set()

    async def ask(self, method: str, params: JSON) -> JSON:
        if not self.may_ask:
            return refusal("Nobody can be asked this now.")
        key, answer = f"question-{next(self._keys)}", self.call.loop.create_future()
        params = {name: value for name, value in params.items() if name != "elicitationId"}
        self._questions[key] = {"method": method, "params": params}, answer
        self._has_next_step.set()
        try:
            response: JSON = await answer
            return response
        finally:
            del self._questions[key]

    def reply_early(self, outcome: Outcome) -> None:
        """Send `outcome` to the client now.

        The call goes on, and can ask the client nothing more.
        """
        self._early, self.may_ask = outcome, False
        self._has_next_step.set()

    def take_answers(self, call: Call) -> None:
        self.call = call
        # The gate looks at the first round to learn whether the caller is still there.
        self._first.channel = call.channel
        answers = call.open_journal().answers
        for key, (_, answer) in self._questions.items():
            if key in answers and not answer.done():
                answer.set_result(as_response(answers.pop(key)[1]))

    async def next_step(self, call: Call) -> Outcome | dict[str, JSON]:
        """How the call has ended, or the questions that it waits for."""
        while True:
            call.tool, call.value = self._first.tool, self._first.value
            if isinstance(self._ending, BaseException):
                raise self._ending
            outcome = self._early or self._ending
            if outcome:
                return outcome
            asked = {k: each for k, (each, answer) in self._questions.items() if not answer.done()}
            if asked:
                return asked
            self._has_next_step.clear()
            await self._has_next_step.wait()

    def give_up(self) -> None:
        """Cancel the call.

        A claimed write goes on, and its upstream is told that no answer will come.
        """
        self.may_ask = False
        self._first.cutoff = self._first.cutoff or Cutoff.CANCELLED
        for _, answer in self._questions.values():
            if not answer.done():
                answer.set_result(refusal("No answer came in time."))
        self._task.cancel()


class OpenCalls:
    """The calls that wait for a later round."""

    def __init__(self) -> None:
        self._waiting: dict[str, tuple[OpenCall, asyncio.TimerHandle]] = {}

    async def serve(self, handler: Handler, call: Call) -> Outcome:
        token = call.journal.relayed.get(OPEN_CALL_KEY) if call.journal else None
        if token in self._waiting:
            open_call = self._waiting[token][0]
            open_call.take_answers(call)
        else:
            # If this call was open before, a write gives its stored result and anything else is
            # refused.
            open_call = OpenCall(handler, call)
            open_call.may_ask = len(self._waiting) < call.run.settings.max_calls
        try:
            step = await open_call.next_step(call)
        except BaseException as error:
            self._forget(open_call)
            if isinstance(error, asyncio.CancelledError):
                open_call.give_up()
            raise
        if isinstance(step, Outcome):
            self._forget(open_call)
            return step
        self._keep(open_call, call)
        for key, request in step.items():
            call.open_journal().ask(key, OPEN_CALL_KEY, request)
        raise QuestionAsked

    def _keep(self, open_call: OpenCall, call: Call) -> None:
        journal = call.open_journal()
        if not open_call.token:
            open_call.token = secrets.token_hex(16)
            timer = call.loop.call_later(
                journal.expires - call.run.clock.now(), self._expire, open_call
            )
            self._waiting[open_call.token] = open_call, timer
        journal.relayed = {OPEN_CALL_KEY: open_call.token}

    def _forget(self, open_call: OpenCall) -> None:
        if open_call.token in self._waiting:
            self._waiting.pop(open_call.token)[1].cancel()

    def _expire(self, open_call: OpenCall) -> None:
        self._forget(open_call)
        open_call.give_up()

    def give_up_all(self) -> None:
        for open_call, _ in list(self._waiting.values()):
            self._expire(open_call)

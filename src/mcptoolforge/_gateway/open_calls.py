"""A call that stays open at an upstream while its stateless client answers in later rounds.

The call runs once, in a task of its own. A round only waits for its end, or its next question.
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

HELD = contextvars.ContextVar["Held | None"]("held", default=None)
# The key in a journal's `relayed` that names the call which it continues.
TOKEN = "held"


class Held:
    def __init__(self, handler: Handler, call: Call) -> None:
        self.token = ""
        self.call = self._first = call
        self.may_ask = True
        self._keys = itertools.count(1)
        self._questions: dict[str, tuple[JSON, asyncio.Future[JSON]]] = {}
        self._early: Outcome | None = None
        self._ending: Outcome | BaseException | None = None
        self._has_news = asyncio.Event()
        self._task = call.run.spawn(self._run(handler))

    async def _run(self, handler: Handler) -> None:
        HELD.set(self)
        try:
            self._ending = await handler(self._first)
        except BaseException as error:
            self._ending = error
        self._has_news.set()

    async def ask(self, method: str, params: JSON) -> JSON:
        if not self.may_ask:
            return refusal("Nobody can be asked this now.")
        key, answer = f"question-{next(self._keys)}", self.call.loop.create_future()
        params = {name: value for name, value in params.items() if name != "elicitationId"}
        self._questions[key] = {"method": method, "params": params}, answer
        self._has_news.set()
        try:
            response: JSON = await answer
            return response
        finally:
            del self._questions[key]

    def reply_early(self, outcome: Outcome) -> None:
        """The client gets this now, and the call goes on without it."""
        self._early, self.may_ask = outcome, False
        self._has_news.set()

    def take_answers(self, call: Call) -> None:
        self.call = call
        # The gate looks at the first round to learn whether the caller is still there.
        self._first.channel = call.channel
        answers = call.open_journal().answers
        for key, (_, answer) in self._questions.items():
            if key in answers and not answer.done():
                answer.set_result(as_response(answers.pop(key)[1]))

    async def next_news(self, call: Call) -> Outcome | dict[str, JSON]:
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
            self._has_news.clear()
            await self._has_news.wait()

    def give_up(self) -> None:
        """A claimed write goes on, and its upstream hears that no answer will come."""
        self.may_ask = False
        self._first.cutoff = self._first.cutoff or Cutoff.CANCELLED
        for _, answer in self._questions.values():
            if not answer.done():
                answer.set_result(refusal("No answer came in time."))
        self._task.cancel()


class Holding:
    """The calls that wait for a later round."""

    def __init__(self) -> None:
        self._waiting: dict[str, tuple[Held, asyncio.TimerHandle]] = {}

    async def serve(self, handler: Handler, call: Call) -> Outcome:
        token = call.journal.relayed.get(TOKEN) if call.journal else None
        if token in self._waiting:
            held = self._waiting[token][0]
            held.take_answers(call)
        else:
            # If this call was held before, a write gives its stored result and anything else is
            # refused.
            held = Held(handler, call)
            held.may_ask = len(self._waiting) < call.run.settings.max_calls
        try:
            news = await held.next_news(call)
        except BaseException as error:
            self._forget(held)
            if isinstance(error, asyncio.CancelledError):
                held.give_up()
            raise
        if isinstance(news, Outcome):
            self._forget(held)
            return news
        self._keep(held, call)
        for key, request in news.items():
            call.open_journal().ask(key, TOKEN, request)
        raise QuestionAsked

    def _keep(self, held: Held, call: Call) -> None:
        journal = call.open_journal()
        if not held.token:
            held.token = secrets.token_hex(16)
            timer = call.loop.call_later(journal.expires - call.run.clock.now(), self._expire, held)
            self._waiting[held.token] = held, timer
        journal.relayed = {TOKEN: held.token}

    def _forget(self, held: Held) -> None:
        if held.token in self._waiting:
            self._waiting.pop(held.token)[1].cancel()

    def _expire(self, held: Held) -> None:
        self._forget(held)
        held.give_up()

    def give_up_all(self) -> None:
        for held, _ in list(self._waiting.values()):
            self._expire(held)

"""One call while it is at an upstream. Its notifications and questions go only to its caller."""

import asyncio
import secrets
import time
from collections.abc import Sequence

from mcptoolforge._calls.call import Call, CallStage
from mcptoolforge._client.session import refusal
from mcptoolforge._gateway.messages import as_response, without_our_meta
from mcptoolforge._gateway.open_calls import OPEN_CALL
from mcptoolforge._protocol import jsonrpc
from mcptoolforge._protocol.client import Abilities
from mcptoolforge._protocol.jsonrpc import JSON, METHOD_NOT_FOUND
from mcptoolforge._protocol.revisions import LOG_LEVELS
from mcptoolforge._questions.forms import ELICIT
from mcptoolforge.errors import StoreError

# A cancelled call may go on at the upstream. For this long, a question could be from that call.
_AFTER_CANCELLATION = 60.0
_NEEDS = {ELICIT: "elicitation", "sampling/createMessage": "sampling", "roots/list": "roots"}


def can_be_asked(abilities: Abilities, method: str, params: JSON) -> bool:
    declared = abilities.declared(_NEEDS.get(method, ""))
    if declared is None or method != ELICIT:
        return declared is not None
    if params.get("mode") == "url":
        return "url" in declared and "url question" not in abilities.revision.lacks
    return abilities.can_show_forms


class Exchange:
    def __init__(self, call: Call) -> None:
        self._first = call
        self._open_call = OPEN_CALL.get()
        self._unknown_person = object()
        self.open_questions = 0
        # Why an answer was kept from the upstream, if one was.
        self.withheld: str | None = None

    @property
    def call(self) -> Call:
        """The current round of the call, on which the client is listening."""
        return self._open_call.call if self._open_call else self._first

    @property
    def person(self) -> object:
        """Equal for two calls only if the same person is known to be behind both."""
        call = self._first
        if call.run.transport == "stdio":
            return call.caller.identity
        if call.session and call.session.id:
            return call.caller.identity, call.session.id
        return call.caller.identity if call.caller.principal else self._unknown_person

    def on_notification(self, method: str, params: JSON) -> None:
        call = self.call
        if method == "notifications/progress":
            token = call.meta.get("progressToken")
            if token is None:
                return
            params = params | {"progressToken": token}
        elif method == "notifications/message":
            wanted, level = call.client.log_level, params.get("level")
            if wanted is None or level not in LOG_LEVELS[LOG_LEVELS.index(wanted) :]:
                return
        elif method != "notifications/elicitation/complete" or call.client.revision.stateless:
            return
        if self._is_heard(call) and call.channel.can_send and not call.channel.is_congested:
            call.channel.send(jsonrpc.notification(method, without_our_meta(params)))

    def _is_heard(self, call: Call) -> bool:
        if call.method == "initialize":  # On stdio, this call stands for the whole connection.
            return True
        return call.stage is not CallStage.ANSWERED and not call.is_cancelled

    async def ask(self, method: str, params: JSON) -> JSON:
        return await _unless_stopped([self], method, await self.ask_client(method, params))

    async def must_withhold_answers(self) -> bool:
        """True while a stop covers this call, and also if the store cannot say whether one does."""
        call = self._first
        if call.stoppable is None:
            return False
        try:
            stop = await call.run.store.stops.covering(call.stoppable)
            reason = stop.explanation if stop else None
        except StoreError as error:
            reason = str(error)
        self.withheld = reason or self.withheld
        return reason is not None

    async def ask_client(self, method: str, params: JSON) -> JSON:
        call = self.call
        if not can_be_asked(call.abilities, method, params):
            return refusal("The client cannot be asked this.", METHOD_NOT_FOUND)
        params = without_our_meta(params)
        self.open_questions += 1
        try:
            if self._open_call:
                return await self._open_call.ask(method, params)
            if call.client.revision.stateless or not self._is_heard(call):
                return refusal("The client cannot be asked now.")
            return await _ask_over_session(call, method, params)
        finally:
            self.open_questions -= 1


async def _unless_stopped(askers: Sequence[Exchange], method: str, response: JSON) -> JSON:
    """What the upstream gets. After a stop, no answer may let a write that has begun go on."""
    is_a_no = "error" in response or response.get("action") in ("decline", "cancel")
    if is_a_no or method == "roots/list":
        return response
    stopped = [each for each in askers if await each.must_withhold_answers()]
    if not stopped:
        return response
    # A server may take an error to mean that nobody can be asked, and go on without an answer.
    return {"action": "cancel"} if method == ELICIT else refusal("This call has been stopped.")


async def _ask_over_session(call: Call, method: str, params: JSON) -> JSON:
    assert call.session
    question_id, answer = secrets.token_hex(12), call.loop.create_future()
    if params.get("mode") == "url":
        params = {"elicitationId": question_id, **params}
    try:
        if call.session.expect(question_id, answer):
            call.channel.send(jsonrpc.request(question_id, method, params))
        await asyncio.wait([answer], timeout=call.run.settings.confirmation_ttl)
    finally:
        call.session.stop_expecting(question_id)
        if not answer.done() and call.channel.can_send:
            withdrawn = {"requestId": question_id}
            call.channel.send(jsonrpc.notification("notifications/cancelled", withdrawn))
    return as_response(answer.result()) if answer.done() else refusal("No answer came in time.")


class CallerFinder:
    """Finds the caller for a message that names no request. On stdio, no message names one."""

    def __init__(self) -> None:
        self.exchanges: dict[Exchange, None] = {}
        # The one client of a gateway on stdio, if it has made a handshake.
        self.only_client: Exchange | None = None
        self._cancelled: dict[object, float] = {}

    def note_cancelled(self, exchange: Exchange) -> None:
        self._forget_old()
        self._cancelled.pop(exchange.person, None)
        self._cancelled[exchange.person] = time.monotonic() + _AFTER_CANCELLATION

    def _forget_old(self) -> None:
        while self._cancelled:
            person, until = next(iter(self._cancelled.items()))
            if until > time.monotonic():
                return
            del self._cancelled[person]

    def _of_one_person(self) -> list[Exchange]:
        """The calls that a message may belong to. There are none if their callers differ."""
        self._forget_old()
        people = {exchange.person for exchange in self.exchanges} | self._cancelled.keys()
        return list(self.exchanges) if len(people) == 1 else []

    def on_notification(self, method: str, params: JSON) -> None:
        if method == "notifications/progress":
            return  # The request that this progress is for has ended.
        exchange = self.only_client or next(reversed(self._of_one_person()), None)
        if exchange:
            exchange.on_notification(method, params)

    async def ask(self, method: str, params: JSON) -> JSON:
        exchange = self._asker()
        if exchange is None:
            return refusal("The gateway cannot tell which call this question belongs to.")
        # The question names no call, so it may belong to any that is open now.
        askers = list(self.exchanges)
        return await _unless_stopped(askers, method, await exchange.ask_client(method, params))

    def _asker(self) -> Exchange | None:
        if self.only_client:
            return self.only_client
        possible = self._of_one_person()
        if len(possible) > 1:
            # A call that waits for an answer may never get one, and must not block the others.
            possible = [each for each in possible if not each.open_questions]
        return possible[0] if len(possible) == 1 else None

"""One request, sent to an upstream for one caller, and followed to its end."""

import asyncio
import contextlib
import math
import time
from collections.abc import Awaitable, Callable, Mapping

from mcptoolforge._calls import tracing
from mcptoolforge._calls.call import Call, QuestionAsked
from mcptoolforge._client.conversation import follow_task, questions_of
from mcptoolforge._client.errors import (
    BadReplyError,
    ClientError,
    LostError,
    NotSentError,
    RemoteError,
    StatusError,
    remote_error,
)
from mcptoolforge._client.session import ClientSession
from mcptoolforge._gateway import tasks
from mcptoolforge._gateway.connection import UpstreamConnection
from mcptoolforge._gateway.exchange import Exchange, can_be_asked
from mcptoolforge._gateway.messages import outcome_of, passed_meta, without_our_meta
from mcptoolforge._gateway.open_calls import OPEN_CALL_KEY
from mcptoolforge._protocol import revisions
from mcptoolforge._protocol.jsonrpc import INVALID_PARAMS, JSON, present
from mcptoolforge._protocol.outcomes import Outcome
from mcptoolforge._protocol.revisions import TASKS_EXTENSION
from mcptoolforge._questions.forms import elicitation_failure
from mcptoolforge._questions.journal import MOST_ROUNDS, expired
from mcptoolforge._run.run import logger
from mcptoolforge.errors import ElicitationFailedError, MissingCapabilityError, ProtocolError

# In a journal, this key marks an upstream's questions, and holds that upstream's `requestState`.
_RELAYED = "state"
_BETWEEN_EMPTY_ROUNDS = 0.1


class Forwarding(Exchange):
    # The seconds that the upstream may take to answer. It is set only for a claimed write, which no
    # caller can cancel.
    time_limit: float | None = None

    def __init__(
        self,
        connection: UpstreamConnection,
        call: Call,
        method: str,
        params: JSON,
        headers: Mapping[str, str] | None = None,
        session: ClientSession | None = None,
    ) -> None:
        """`session` is for the first attempt, if the caller has only just made it ready."""
        super().__init__(call)
        self.connection = connection
        self._method = method
        self._params = params
        self._headers = headers
        self._first_session = session

    def on_notification(self, method: str, params: JSON) -> None:
        if not self.connection.takes(method, params):
            super().on_notification(method, params)

    async def read(
        self, ready: Callable[[], Awaitable[ClientSession]], *, hands_out_tasks: bool = False
    ) -> Outcome:
        """Send a request that changes nothing.

        If a stateless upstream asks questions, the client gets them, and sends the next round
        itself.
        """
        call = self.call
        again = _answers_in(call) if call.journal else {}
        result = await self.send_when_ready(ready, again)
        kind = result.get("resultType")
        if kind == "input_required":
            journal = call.open_journal()
            for key, request in self.questions_in(result).items():
                journal.ask(key, _RELAYED, request)
            journal.relayed = {_RELAYED: result.get("requestState")}
            raise QuestionAsked
        if kind == "task" and hands_out_tasks:
            return await tasks.handed_out(self.connection.name, call, result)
        if kind == "task":
            result = await self.follow(result, answers=True)
        return outcome_of(call, self._method, result)

    async def send_when_ready(
        self, ready: Callable[[], Awaitable[ClientSession]], again: JSON
    ) -> JSON:
        session = self._first_session or await ready()
        try:
            return await self._send(session, again)
        except NotSentError as error:
            if not self._may_send_again(session, error):
                raise
        return await self._send(await ready(), again)

    def _may_send_again(self, session: ClientSession, error: NotSentError) -> bool:
        if isinstance(error, StatusError) and error.status == 401:
            # The upstream may have done a part of a write, and then had its own request refused.
            return self.time_limit is None and self.connection.renews_credentials
        # If the upstream had just ended or forgotten the session, it cannot have run the request.
        return bool(session.failure) or not self.connection.is_up

    async def _send(self, session: ClientSession, again: JSON) -> JSON:
        """Sends one round. `again` has the answers and the state, if it is not the first."""
        for number in range(MOST_ROUNDS):
            try:
                result = await self._request(session, self._method, self._params | again)
            except NotSentError as error:
                if number == 0:
                    raise
                raise LostError(str(error)) from None  # An earlier round did reach the upstream.
            if result.get("resultType") != "input_required" or result.get("inputRequests"):
                return result
            # The upstream wants no answer, only to be called again with its state.
            if result.get("requestState") is None:
                raise BadReplyError("it needs input, and does not say which")
            again = {"requestState": result["requestState"]}
            await asyncio.sleep(_BETWEEN_EMPTY_ROUNDS)
        raise BadReplyError(f"it was not done after {MOST_ROUNDS} rounds")

    async def _request(self, session: ClientSession, method: str, params: JSON) -> JSON:
        if self.time_limit is None:
            return await self._exchange(session, method, params)
        reply = asyncio.create_task(self._exchange(session, method, params))
        try:
            await self._wait_for(reply, self.time_limit)
        except asyncio.CancelledError:
            reply.cancel()
            raise
        if reply.done():
            return reply.result()
        self.connection.spawn(self._log_late_reply(reply))
        raise LostError("it did not answer in time")

    async def _wait_for(self, reply: asyncio.Task[JSON], time_limit: float) -> None:
        """Wait for the upstream's reply.

        With no time limit, wait for as long as the caller does. No limit applies while a person is
        being asked.
        """
        seconds = time_limit if time_limit < math.inf else self.call.run.settings.confirmation_ttl
        while not reply.done():
            await asyncio.wait([reply], timeout=seconds)
            if not self.open_questions and (time_limit < math.inf or self.call.is_cut_off):
                return

    async def _log_late_reply(self, reply: asyncio.Task[JSON]) -> None:
        """The request stays open for a while, since cancelling it could leave a write half done."""
        with contextlib.suppress(ClientError, TimeoutError):
            result = await asyncio.wait_for(reply, self.call.run.settings.confirmation_ttl)
            logger.warning(
                "The server '%s' has answered a write of '%s' after its time-out, with %s. "
                "Its record says unknown: see `mcptoolforge settle`.",
                self.connection.name,
                self._params.get("name"),
                "an error" if result.get("isError") else "a result",
            )

    async def _exchange(self, session: ClientSession, method: str, params: JSON) -> JSON:
        call = self.call
        sent_meta = call.meta
        meta = passed_meta(sent_meta) if sent_meta else {}
        meta.update(tracing.onward() or tracing.received(call))
        if session.revision.stateless:
            meta[revisions.META_CAPABILITIES] = _capabilities(call)
            if call.client.log_level:
                meta[revisions.META_LOG_LEVEL] = call.client.log_level
        callers = self.connection.callers
        callers.exchanges[self] = None
        try:
            return await session.request(
                method,
                params | {"_meta": meta} if meta else params,
                self,
                wants_progress="progressToken" in sent_meta,
                headers=self._headers if method == self._method else None,
            )
        except (asyncio.CancelledError, LostError):
            callers.note_cancelled(self)
            raise
        finally:
            del callers.exchanges[self]
            self.connection.last_used = time.monotonic()

    async def request(self, method: str, params: JSON) -> JSON:
        """Send a further request about a call that has begun.

        A failure leaves the call's outcome unknown.
        """
        try:
            return await self._request(await self.connection.ready(), method, params)
        except NotSentError as error:
            raise LostError(str(error)) from None

    def questions_in(self, result: JSON) -> dict[str, JSON]:
        questions = questions_of(result)
        for request in questions.values():
            method, params = request["method"], without_our_meta(request["params"])
            request["params"] = params
            if not can_be_asked(self.call.abilities, method, params):
                needed = method.partition("/")[0]
                message = f"This call needs {needed}, and the client does not support that kind."
                raise MissingCapabilityError(message, {needed: {}})
        return questions

    async def follow(self, task: JSON, *, answers: bool) -> JSON:
        """Wait for a task's result.

        With `answers` false, the client answers the task's questions.
        """

        async def answer(key: str, request: JSON) -> JSON:
            response = await self.ask(request["method"], request["params"])
            if "error" in response:
                raise elicitation_failure(response)
            return response

        async def poll(method: str, params: JSON) -> JSON:
            try:
                return await self.request(method, params)
            except RemoteError as error:
                raise LostError(f"it has lost its task ({error.message})") from None

        try:
            ending = await follow_task(poll, task, answer if answers else None)
        except (asyncio.CancelledError, ElicitationFailedError):
            self.call.run.spawn(self._cancel(task))
            raise
        if not isinstance(ending.get("result"), dict):
            raise remote_error(ending.get("error"))
        return dict(ending["result"])

    async def _cancel(self, task: JSON) -> None:
        with contextlib.suppress(ClientError):
            await self.request("tasks/cancel", {"taskId": task.get("taskId")})


def refuse_answer_to_ended_call(call: Call) -> None:
    """Refuse an answer to a call that is no longer open, since sending it would run it again."""
    if call.journal and OPEN_CALL_KEY in call.journal.relayed:
        raise ProtocolError(
            INVALID_PARAMS,
            "The call that asked this has ended, expired, or is open in another process. "
            "The answer was not used.",
        )


def _answers_in(call: Call) -> JSON:
    refuse_answer_to_ended_call(call)
    journal = call.open_journal()
    if _RELAYED not in journal.relayed:
        return present(inputResponses=journal.unsolicited or None)
    if call.run.clock.now() >= journal.expires:
        raise expired()
    keys = [key for key, (asked, _) in journal.answers.items() if asked == _RELAYED]
    responses = {key: journal.answers.pop(key)[1] for key in keys}
    for response in responses.values():
        if isinstance(response, dict) and "error" in response:
            raise elicitation_failure(response)
    return present(inputResponses=responses, requestState=journal.relayed[_RELAYED])


def _capabilities(call: Call) -> JSON:
    abilities = call.abilities
    if abilities.revision.stateless:
        return abilities.capabilities
    capabilities = dict(abilities.capabilities)
    if "form question" in abilities.revision.lacks:
        capabilities.pop("elicitation", None)
    # A handshake client knows no tasks, so we follow them for it.
    extensions = abilities.declared("extensions") or {}
    # A client can show apps even on a connection where it cannot be asked.
    if call.client.shows_apps:
        extensions = call.client.capabilities["extensions"]
    return capabilities | {"extensions": extensions | {TASKS_EXTENSION: {}}}

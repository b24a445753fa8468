"""The task that runs a write which other people have approved.

The task is stored with its request, and waits until the last yes. The call then goes through the
whole pipeline again, so writes run in only one way, and any change since the approval is noticed.
"""

import asyncio
from functools import cached_property

from mcptoolforge import errors
from mcptoolforge._approvals import messages
from mcptoolforge._approvals.changes import NewTask
from mcptoolforge._approvals.ordering import Turn, may_be_about_one_thing
from mcptoolforge._approvals.request import Vote, YesRequest, are_met
from mcptoolforge._approvals.shared import SharedByRun
from mcptoolforge._approvals.states import Status
from mcptoolforge._calls.call import Call
from mcptoolforge._calls.masking import masker_of
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.outcomes import Outcome, error_outcome
from mcptoolforge._protocol.revisions import TASKS_EXTENSION
from mcptoolforge._rules.ruling import RuleFailedError
from mcptoolforge._run.run import Run, logger
from mcptoolforge._secrets.ciphers import Cipher
from mcptoolforge._secrets.keys import require_keys
from mcptoolforge._secrets.masking import Masker
from mcptoolforge._store.sealing import Sealer
from mcptoolforge._store.stops import first_covering
from mcptoolforge._tasks import record
from mcptoolforge._tasks.jobs import Job, Postponed
from mcptoolforge._writes.circumstances import CREDENTIAL_HEADERS

_LONGEST_REASON = 1000
_ANSWERED_BY_MIDDLEWARE = "Middleware answered the call in the tool's place."
_NOBODY_TO_ASK = "It had a question for its caller, who is no longer there to answer."
_OVERTAKEN = (
    "It was approved, and could not run at once. A later write with this tool, which may be about "
    "the same thing, has run since. Approve it again only if it should come after that one."
)
# A write that begins within this many seconds of its approval does not count as delayed.
_WAITS_IN_PLACE = 10.0
# These errors say that the write must not run. Any other error may be temporary, so the write is
# tried again.
_REFUSALS = (
    errors.ToolValidationError,
    errors.RuleRefusedError,
    errors.ConfirmationError,
    errors.ConfigurationError,
)


def _sealer(run: Run) -> Sealer:
    location = run.store.database.location
    return Sealer(lambda: Cipher(require_keys(location), ["mcptoolforge approval", run.name]))


def new_task(shared: SharedByRun, call: Call, request: YesRequest) -> NewTask:
    assert request.task
    task = record.new(request.task, call, shared.host.toolbox.target(call)[0].spec)
    task["request"] = request.id
    task["journal"] |= {"id": request.id, "confirmation": None}
    content = record.stored_call(request.task, call)
    content |= {"request": request.id, "defaults": call.open_journal().made_defaults}
    # The tool's author did not ask for a task, so the call keeps its `_meta` and its headers.
    content["params"]["_meta"] = call.meta | content["params"]["_meta"]
    content["headers"] = {k: v for k, v in call.headers.items() if k not in CREDENTIAL_HEADERS}
    return NewTask(task, _sealer(call.run).seal_document(content))


async def reply_while_waiting(shared: SharedByRun, request: YesRequest, call: Call) -> Outcome:
    """A client with tasks gets the request's task. Any other is told the request's state."""
    assert request.task
    if shared.inbox and shared.inbox.is_for_development:
        # In development only this process runs the task, which may be from before a restart.
        shared.follow_task(request.task)
    if call.task is None and call.abilities.has_extension(TASKS_EXTENSION):
        task = await shared.requests.tasks.find(request.task)
        if task:
            return Outcome(record.summary(task), kind="task")
    since = await call.run.store.trail.other_writes(request.id, request.tool, request.asked)
    is_followed = any(
        each.caller == request.caller
        and may_be_about_one_thing(request.about.arguments, each.arguments)
        for each in since
    )
    raise messages.still_to_come(request, is_followed)


class ConfirmedRun(Job):
    """The task of a write that its caller has confirmed through a request."""

    def __init__(self, shared: SharedByRun, task: JSON, request_id: str) -> None:
        super().__init__(shared.host, task)
        self._shared = shared
        self._request_id = request_id

    async def after_fetching(self) -> None:
        await self._shared.requests.note_told(self._request_id)


class ApprovedRun(ConfirmedRun):
    # The request as this pass found it.
    request: YesRequest | None = None
    # Why the gate stopped before the claim. Middleware may replace or swallow that error.
    failure: BaseException | None = None
    _call: Call | None = None

    @cached_property
    def secrets(self) -> list[str]:
        """The secrets among the arguments, as middleware has left them. The gate adds them."""
        return []

    @property
    def guards_its_body(self) -> bool:
        return True

    def opened(self, stored: JSON) -> JSON:
        content = _sealer(self.host.run).open_document(stored)
        if "sealed" not in stored or content["request"] != self._request_id:
            raise errors.ProtocolError(-32603, "Its stored arguments belong to another request.")
        return content

    async def _approved_request(self) -> YesRequest | None:
        if self.request is None:
            found = (await self._shared.requests.get(self._request_id)).requests
            self.request = next(
                (each for each in found if each.status in (Status.APPROVED, Status.USED)), None
            )
        return self.request

    async def perform(self, call: Call) -> Outcome | Postponed | None:
        self._call, request = call, await self._approved_request()
        if request is None:
            return None
        if request.status is Status.APPROVED:
            standing = await call.run.store.stops.standing()
            if stop := first_covering(standing, request.stoppable):
                return Postponed(f"It runs once the stop has ended. {stop.explanation}")
        try:
            # A write that was already claimed needs no check: the round only returns its stored
            # result.
            if request.status is Status.APPROVED and not await self._check_rights(request, call):
                return None
        except ConnectionError as error:
            logger.error("An approved write waits, since rights cannot be checked: %s", error)
            return Postponed("The rights of the people involved cannot be checked at the moment.")
        except errors.ConfirmationError as refusal:
            return error_outcome(str(refusal))
        if request.status is Status.APPROVED:
            turn = await self._turn_of(request)
            if turn.is_overtaken and (request.about.reason or turn.waited > _WAITS_IN_PLACE):
                await self._ask_again(request, [], _OVERTAKEN)
                return None
            if turn.must_wait:
                return Postponed("A write that was approved before it must run first.")
        return await self._run_round(request, call)

    async def _run_round(self, request: YesRequest, call: Call) -> Outcome | Postponed | None:
        is_unattended = not call.abilities.has_extension(TASKS_EXTENSION)
        if is_unattended and not call.open_journal().answers:
            # Nobody is there to be asked, so no upstream may begin a write that needs an answer.
            call.client.capabilities = {}
        outcome = await super().perform(call)
        if outcome and isinstance(outcome, Outcome):
            if outcome.kind == "input_required":
                return error_outcome(_NOBODY_TO_ASK) if is_unattended else outcome
            if self._may_pass(call) and not await call.run.store.ledger.is_spent(request.id):
                texts = [block.get("text", "") for block in outcome.fields.get("content", [])]
                is_error = outcome.fields.get("isError")
                return Postponed(self._reason(" ".join(texts) if is_error else ""))
        return outcome

    async def _turn_of(self, request: YesRequest) -> Turn:
        """Wait briefly for earlier writes, since they usually end soon and postponing is slower."""
        pause = 0.01
        while True:
            turn = await self._shared.requests.turn_of(request)
            is_behind = turn.follows_a_waiting_write or turn.follows_a_running_write
            if not is_behind or pause > 1:
                return turn
            await asyncio.sleep(pause)
            pause *= 1.5

    async def _ask_again(self, request: YesRequest, kept: list[Vote], reason: str) -> None:
        await self._shared.requests.void_answers(request, kept, reason)
        if self._shared.inbox:
            self._shared.inbox.changed()

    def _may_pass(self, call: Call) -> bool:
        """Whether the round failed for a cause that may go away, such as a database outage."""
        error = self.failure or call.error
        if isinstance(error, RuleFailedError):
            return True
        if isinstance(error, errors.ToolError) and error is call.middleware_error:
            return False  # Middleware has refused the call.
        return error is not None and not isinstance(error, _REFUSALS)

    async def _check_rights(self, request: YesRequest, call: Call) -> bool:
        """Check the rights of the caller and the approvers again.

        Returns False if the request has gone back to its approvers. The call keeps only the rights
        that its caller has now.
        """
        inbox = self._shared.inbox
        if inbox is None:
            raise errors.ConfirmationError("The server no longer has an inbox.")
        caller = await inbox.caller_now(call.caller)
        if caller is None:
            raise errors.ConfirmationError("The login of the person who asked for it has ended.")
        call.caller = caller
        answers = [each.with_rights(await inbox.rights_now(each)) for each in request.answers]
        pairs = zip(request.answers, answers, strict=True)
        lost = [before.name for before, now in pairs if before.rights != now.rights]
        if not lost or are_met(request.about.needs, answers):
            return True
        reason = f"The approval by {' and '.join(lost)} no longer counts: their rights have ended."
        await self._ask_again(request, [each for each in answers if each.rights], reason)
        return False

    def _reason(self, error: str) -> str:
        """An error's text, as approvers may read it."""
        masker = masker_of(self._call) if self._call else Masker()
        masker.remember(self.secrets)
        error = error.removeprefix(f"Tool '{self.task['needs']['tool']}' did not run")
        return masker.excerpt(error.lstrip(".:, "), _LONGEST_REASON)

    async def before_postponing(self, reason: str) -> None:
        if request := await self._approved_request():
            why = f"It could not run yet, and is being tried again. {reason}".strip()
            await self._shared.requests.postpone(request, why)

    async def before_ending(self, error: str | None) -> None:
        """If the task ends without a claim, mark its request as stopped, so that it is not lost."""
        if request := await self._approved_request():
            # Approvers can read the reason, so it must not quote a result that is for the caller.
            reason = _ANSWERED_BY_MIDDLEWARE if error is None else self._reason(error)
            await self._shared.requests.end_task(request, reason)
            if self._shared.inbox:
                self._shared.inbox.changed()

    async def before_cancelling(self) -> None:
        if await self._shared.requests.withdraw(self._request_id, "Its task was cancelled."):
            await self.after_fetching()

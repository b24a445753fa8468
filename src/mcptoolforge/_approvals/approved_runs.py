"""The task of a request for other people's yes: making it, and what comes before it may run."""

import asyncio
import contextlib
from functools import cached_property
from typing import TYPE_CHECKING

from mcptoolforge import errors
from mcptoolforge._calls.call import Call
from mcptoolforge._extensions.extension import Host
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.outcomes import Outcome
from mcptoolforge._protocol.revisions import TASKS_EXTENSION
from mcptoolforge._protocol.values import clipped
from mcptoolforge._run.run import logger
from mcptoolforge._secrets.keys import VARIABLE, find_keys
from mcptoolforge._store.deciding import Queued, why_it_did_not_run
from mcptoolforge._store.requests import OPEN, Request, Status, agreed, are_met
from mcptoolforge._tasks import record
from mcptoolforge._tools.own_names import STATUS_TOOL
from mcptoolforge._writes.outcomes import without_secrets
from mcptoolforge._writes.policy import Draft
from mcptoolforge._writes.rule_check import moment

if TYPE_CHECKING:
    from mcptoolforge._secrets.ciphers import Cipher

_LONGEST_REASON = 1000
_ASK_AGAIN_AFTER = 5.0
_CREDENTIALS = ("authorization", "proxy-authorization", "cookie")


class NotToRunError(Exception):
    """An approved request cannot run. The text says why."""


class HeldTasks:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._run = host.run

    @cached_property
    def _cipher(self) -> "Cipher":
        from mcptoolforge._secrets.ciphers import Cipher

        keys = find_keys(self._run.store.database.location, may_create=True)
        return Cipher(keys, ["mcptoolforge approval", self._run.name])

    async def queue(self, call: Call, request: Request, draft: Draft) -> Request:
        """The request that stands for this call, which an equal call may just have made."""
        assert request.task and self._run.inbox
        store, most = self._run.store, self._run.inbox.most_waiting
        task = record.new(request.task, call, self._host.toolbox.target(call)[0].spec)
        task["request"] = request.id
        task["journal"] |= {"id": request.id, "confirmation": None}
        content = record.request_of(request.task, call)
        content |= {"request": request.id, "defaults": call.kept_defaults}
        # The tool's author did not choose a task, so the call keeps what it came with.
        content["params"]["_meta"] = call.meta | content["params"]["_meta"]
        content["headers"] = {k: v for k, v in call.headers.items() if k not in _CREDENTIALS}
        sealed = {"sealed": self._cipher.seal(content)}
        queued = Queued(draft.binding, request, draft.asked, task, sealed)
        if request.version > 1:
            standing = await store.deciding.ask_again(queued)
        else:
            standing = await store.deciding.queue(queued, most)
        if standing is None:
            raise errors.ConfirmationError(
                f"Tool '{request.tool}' did not run, and no request was made: {most:,} of your "
                "requests already wait for approval. Withdraw some, or wait until they are decided."
            )
        self._run.inbox.changed()
        return standing

    async def approved_request(self, task: JSON) -> Request | None:
        found = (await self._run.store.approvals.get(task["request"])).requests
        return next((each for each in found if each.status in (Status.APPROVED, Status.USED)), None)

    def opened(self, request: Request, stored: JSON) -> JSON:
        content = self._cipher.open(stored["sealed"])
        if content is None or content["request"] != request.id:
            raise NotToRunError(
                f"Its arguments cannot be decrypted. The key that sealed them has left {VARIABLE}."
            )
        return content

    async def may_run(self, request: Request, call: Call) -> bool:
        """False if it has gone back to its approvers. The caller keeps only today's rights."""
        if request.status == Status.USED:
            return True  # The round runs no body, and gives what its claim has stored.
        while True:
            try:
                return await self._still_has_rights(request, call)
            except ConnectionError as error:
                logger.error("An approved write waits, since rights cannot be checked: %s", error)
                await asyncio.sleep(_ASK_AGAIN_AFTER)

    async def _still_has_rights(self, request: Request, call: Call) -> bool:
        inbox = self._run.inbox
        if inbox is None:
            raise NotToRunError("The server no longer has an inbox.")
        caller = await inbox.caller_now(call.caller)
        if caller is None:
            raise NotToRunError("The login of the person who asked for it has ended.")
        call.caller = caller
        answers = [
            each._replace(scopes=sorted(await inbox.scopes_now(each))) for each in request.answers
        ]
        if are_met(request.about.needs, answers):
            return True
        pairs = zip(request.answers, answers, strict=True)
        lost = [before.name for before, now in pairs if list(before.scopes) != now.scopes]
        reason = f"The approval by {' and '.join(lost)} no longer counts: their rights have ended."
        kept = [each for each in answers if each.scopes]
        await self._run.store.deciding.void_answers(request, kept, reason)
        inbox.changed()
        return False

    async def stop_unless_claimed(self, request: Request, call: Call | None, text: str) -> None:
        """Its task has ended, and `text` is what it ended with."""
        secrets = call.task.secrets if call and call.task else []
        with contextlib.suppress(errors.MCPToolForgeError):
            if call:
                served, sent = self._host.toolbox.target(call)
                secrets += served.target.prepare(call, served.without_ignored(sent)).secrets()
        text = text.removeprefix(f"Tool '{request.tool}' did not run").lstrip(".: ")
        reason = clipped(without_secrets(text, secrets), _LONGEST_REASON)
        await self._run.store.deciding.task_ended(request, reason)
        if self._run.inbox:
            self._run.inbox.changed()


class Holder:
    """Answers a call that waits for approvers. With a draft, it first stores the request."""

    def __init__(self, tasks: HeldTasks, request: Request, draft: Draft | None) -> None:
        self._tasks = tasks
        self._request = request
        self._draft = draft

    async def has_task(self, call: Call) -> bool:
        return self._draft is None

    async def start(self, call: Call) -> Outcome:
        request = self._request
        if self._draft:
            request = await self._tasks.queue(call, request, self._draft)
        if request.status not in (*OPEN, Status.USED):
            raise errors.ConfirmationDeclinedError(why_it_did_not_run(request))
        if call.run.inbox and call.run.inbox.is_rehearsal:
            # No other process will take up the task, and it may be from before a restart.
            call.run.inbox.on_release(str(request.task))
        if call.task is None and call.abilities.has_extension(TASKS_EXTENSION):
            task = await call.run.store.tasks.find(str(request.task))
            if task:
                return Outcome(record.summary(task), kind="task")
        raise errors.ApprovalPendingError(_still_to_come(request), request.id)


def _still_to_come(request: Request) -> str:
    how_to_hear = (
        f"To hear how it ends, make the same call again or use {STATUS_TOOL}. "
        f"The request is {request.id}."
    )
    if request.status != Status.WAITING:
        return (
            f"Tool '{request.tool}' was approved, and runs by itself, once. Its result is not "
            f"here yet. {how_to_hear}"
        )
    # Of two rules with one scope, meeting the larger meets both.
    largest = {need.by: need for need in sorted(request.about.needs, key=lambda need: need.people)}
    needs = " and ".join(
        f"{need.by} ({agreed(need, request.answers)} of {need.people} so far)"
        for need in largest.values()
    )
    return (
        f"Tool '{request.tool}' has not run yet. It waits for approval by {needs}, until "
        f"{moment(request.expires)}. If it is approved it will run by itself, once, so do not "
        f"make it in any other way. {how_to_hear}"
    )

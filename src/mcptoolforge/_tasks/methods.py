"""Making a task of a call, and the requests by which its client follows it."""

import re
from collections.abc import Callable
from functools import partial

from mcptoolforge._calls.call import Call
from mcptoolforge._extensions.extension import Host
from mcptoolforge._protocol.jsonrpc import INVALID_PARAMS, JSON, object_param, string_param
from mcptoolforge._protocol.outcomes import Outcome
from mcptoolforge._questions.journal import digest
from mcptoolforge._tasks import record
from mcptoolforge._tasks.runner import Passes
from mcptoolforge.errors import ProtocolError, ToolError


class Requests:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._run = host.run
        self._records = host.run.store.tasks
        self.passes = Passes(host)

    async def _id_for(self, call: Call) -> str:
        """The same for every resend of one confirmation, so that it makes one task."""
        journal, ledger = call.open_journal(), self._run.store.ledger
        task_id = digest(["task", journal.id], await ledger.secret())[:32]
        # If a task ended before its claim, its approval is still good, so an equal call makes a new
        # task.
        while journal.approval_code and (task := await self._records.find(task_id)):
            following = digest(["after", task_id], await ledger.secret())[:32]
            is_open = task["status"] in ("working", "input_required")
            if is_open or (
                await ledger.find(journal.id) and not await self._records.find(following)
            ):
                break
            task_id = following
        return task_id

    async def has_task(self, call: Call) -> bool:
        return await self._records.find(await self._id_for(call)) is not None

    async def start(self, call: Call) -> Outcome:
        task_id, settings = await self._id_for(call), self._run.settings
        wanted = record.new(task_id, call, self._host.toolbox.target(call)[0].spec)
        request = record.request_of(task_id, call)
        task = await self._records.create(wanted, request, settings.task_ttl, settings.max_calls)
        if task is None:
            raise ToolError("The server has too many unfinished tasks. Try again shortly.")
        self.passes.follow(task_id, has_changed=True)
        return Outcome(record.summary(task), kind="task")

    async def handle(self, call: Call) -> Outcome:
        task_id = string_param(call.params, "taskId")
        task = await self._records.find(task_id) if re.fullmatch("[0-9a-f]{32}", task_id) else None
        if task is None or task["owner"] != call.caller.identity:
            raise ProtocolError(INVALID_PARAMS, "Task not found. It may have expired.")
        call.caller.require(task["scopes"])
        if call.method == "tasks/get":
            self.passes.follow(task_id)
            if "request" in task and task["status"] == "completed":
                grace = self._run.settings.confirmation_ttl
                await self._run.store.deciding.result_heard(task["request"], grace)
            return Outcome(record.detail(task))
        change: Callable[[JSON], object] = record.cancel
        if call.method == "tasks/cancel" and "request" in task:
            await self._run.store.deciding.withdraw(task["request"], "Its task was cancelled.")
        if call.method == "tasks/update":
            change = partial(record.answer, responses=object_param(call.params, "inputResponses"))
        await self._records.edit(task_id, change)
        self.passes.follow(task_id, has_changed=True)
        return Outcome({})

"""Turns a call into a task, and handles `tasks/get`, `tasks/update` and `tasks/cancel`."""

import re
from collections.abc import Callable
from functools import partial

from mcptoolforge._calls.call import Call
from mcptoolforge._extensions.extension import Host
from mcptoolforge._protocol.jsonrpc import INVALID_PARAMS, JSON, object_param, string_param
from mcptoolforge._protocol.outcomes import Outcome
from mcptoolforge._questions.journal import digest
from mcptoolforge._tasks import record
from mcptoolforge._tasks.jobs import FindJob
from mcptoolforge._tasks.runner import Runner
from mcptoolforge.errors import ProtocolError, ToolError


class TaskMethods:
    def __init__(self, host: Host, find_job: FindJob) -> None:
        self._host = host
        self._run = host.run
        self._find_job = find_job
        self.runner = Runner(host, find_job)
        self._rows = self.runner.rows
        self._sealer = host.run.store.sealer("task")

    async def _id_for(self, call: Call) -> str:
        """The id is the same for every resend of a confirmation, so that only one task is made."""
        journal, ledger = call.open_journal(), self._run.store.ledger
        task_id = digest(["task", journal.id], await ledger.secret())[:32]
        # Identical calls may share one confirmation. If their task ended before it claimed the
        # write, the confirmation is still unused, so the next identical call gets a new task.
        while journal.is_shared and (task := await self._rows.find(task_id)):
            following = digest(["after", task_id], await ledger.secret())[:32]
            if not record.has_ended(task):
                break
            if await ledger.is_spent(journal.id) and not await self._rows.find(following):
                break
            task_id = following
        return task_id

    async def has_task(self, call: Call) -> bool:
        return await self._rows.find(await self._id_for(call)) is not None

    async def start(self, call: Call) -> Outcome:
        task_id = await self._id_for(call)
        wanted = record.new(task_id, call, self._host.toolbox.target(call)[0].spec)
        sealed = self._sealer.seal_document(record.stored_call(task_id, call))
        task = await self._rows.create(wanted, sealed, self._run.settings.max_calls)
        if task is None:
            raise ToolError("The server has too many unfinished tasks. Try again shortly.")
        self.runner.follow(task_id, has_changed=True)
        return Outcome(record.summary(task), kind="task")

    async def handle(self, call: Call) -> Outcome:
        task_id = string_param(call.params, "taskId")
        task = await self._rows.find(task_id) if re.fullmatch("[0-9a-f]{32}", task_id) else None
        if task is None or task["owner"] != call.caller.identity:
            raise ProtocolError(INVALID_PARAMS, "Task not found. It may have expired.")
        call.caller.require(task["scopes"])
        if call.method == "tasks/get":
            return await self._get(task)
        change: Callable[[JSON], object] = record.cancel
        if call.method == "tasks/update":
            responses = object_param(call.params, "inputResponses")
            change = partial(record.answer, responses=responses, sealer=self._sealer)
        else:
            await self._find_job(task).before_cancelling()
        await self._rows.edit(task_id, change)
        self.runner.follow(task_id, has_changed=True)
        return Outcome({})

    async def _get(self, task: JSON) -> Outcome:
        self.runner.follow(task["id"])
        detail = record.detail(task, self._sealer)
        if record.has_ended(task):
            await self._find_job(task).after_fetching()
        return Outcome(detail)

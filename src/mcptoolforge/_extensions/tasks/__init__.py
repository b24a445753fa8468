"""The tasks extension: a call that goes on after its request has been answered.

A task's state is a record in the store (`state`). It runs in passes (`passes`), each an ordinary
round of its call, which ends with the result or with questions. DBOS (`engine`) gives each pass to
one process, and to another if that one dies.
"""

import re
from collections.abc import Callable
from functools import partial

from mcptoolforge._calls.call import Call, Handler
from mcptoolforge._calls.run import Run
from mcptoolforge._extensions.tasks import state
from mcptoolforge._extensions.tasks.passes import Passes
from mcptoolforge._protocol.jsonrpc import INVALID_PARAMS, JSON, object_param, string_param
from mcptoolforge._protocol.outcomes import Outcome
from mcptoolforge._questions.forms import require_tasks
from mcptoolforge._questions.journal import Journal, digest
from mcptoolforge.errors import ProtocolError, ToolError


class Tasks:
    def __init__(self, run: Run, round: Handler, serves: Callable[[str], bool]) -> None:
        self._run = run
        self._records = run.store.tasks
        self.passes = Passes(run, round, serves)

    async def _id_for(self, call: Call) -> str:
        """The same for every resend of one confirmation, so that it makes one task."""
        journal, ledger = Journal.of(call), self._run.store.ledger
        task_id = digest(["task", journal.id], await ledger.secret())[:32]
        # An approval outlasts a task that ended short of the claim, so an equal call makes another.
        while journal.has_approval and (task := await self._records.find(task_id)):
            following = digest(["after", task_id], await ledger.secret())[:32]
            is_open = task["status"] in ("working", "input_required")
            if is_open or (
                await ledger.find_claim(journal.id) and not await self._records.find(following)
            ):
                break
            task_id = following
        return task_id

    async def exists(self, call: Call) -> bool:
        return await self._records.find(await self._id_for(call)) is not None

    async def start(self, call: Call) -> Outcome:
        task_id, settings = await self._id_for(call), self._run.settings
        wanted = state.new(task_id, call)
        task = await self._records.create(task_id, wanted, settings.task_ttl, settings.max_calls)
        if task is None:
            raise ToolError("The server has too many unfinished tasks. Try again shortly.")
        self.passes.follow(task_id, has_changed=True)
        return Outcome(state.summary(task), kind="task")

    async def handle(self, call: Call) -> Outcome:
        require_tasks(call, call.method)
        task_id = string_param(call.params, "taskId")
        task = await self._records.find(task_id) if re.fullmatch("[0-9a-f]{32}", task_id) else None
        if task is None or task["owner"] != call.caller.identity:
            raise ProtocolError(INVALID_PARAMS, "Task not found. It may have expired.")
        call.caller.require(task["scopes"])
        if call.method == "tasks/get":
            self.passes.follow(task_id)
            return Outcome(state.detail(task))
        change: Callable[[JSON], object] = state.cancel
        if call.method == "tasks/update":
            change = partial(state.answer, responses=object_param(call.params, "inputResponses"))
        await self._records.edit(task_id, change)
        self.passes.follow(task_id, has_changed=True)
        return Outcome({})

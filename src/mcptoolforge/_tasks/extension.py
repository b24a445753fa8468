"""Tasks, as the dispatcher and the tools see them. All the rest is loaded at first need."""

import asyncio
import importlib.util
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from mcptoolforge._calls.call import Call, Deferrer
from mcptoolforge._extensions.extension import Host, Method
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.outcomes import Outcome
from mcptoolforge._protocol.revisions import TASKS_EXTENSION
from mcptoolforge._run.run import logger
from mcptoolforge._tasks.jobs import Job
from mcptoolforge._tools.spec import ToolSpec
from mcptoolforge.errors import ConfigurationError

if TYPE_CHECKING:
    from mcptoolforge._tasks.methods import TaskMethods
    from mcptoolforge._tasks.runner import Runner


class TasksExtension:
    id = TASKS_EXTENSION

    def __init__(self, host: Host) -> None:
        self._host = host
        method = Method(self._handle, named_by="taskId")
        self.methods = dict.fromkeys(("tasks/get", "tasks/update", "tasks/cancel"), method)
        # The approval service replaces these two functions, because it also makes tasks.
        self.find_job: Callable[[JSON], Job] = lambda task: Job(host, task)
        self.has_other_jobs: Callable[[], bool] = lambda: False

    @cached_property
    def has_engine(self) -> bool:
        return importlib.util.find_spec("dbos") is not None

    @cached_property
    def _methods(self) -> "TaskMethods":
        from mcptoolforge._tasks.methods import TaskMethods

        return TaskMethods(self._host, self.find_job)

    @property
    def runner(self) -> "Runner":
        return self._methods.runner

    def _tools(self) -> list[ToolSpec]:
        return [tool for tool in self._host.toolbox.served() if tool.declared.task]

    def capability(self) -> JSON | None:
        is_wanted = self._tools() or self.has_other_jobs()
        return {} if is_wanted and self.has_engine else None

    def check(self) -> None:
        for tool in self._tools():
            if self.has_engine:
                return
            problem = f"Tool '{tool.name}' is a task, and tasks need the extra 'tasks'"
            if tool.declared.task == "required":
                raise ConfigurationError(f"{problem}. Install the package again with it.")
            logger.warning("%s. Without it, the tool runs inline.", problem)

    def start(self) -> None:
        if self.capability() is not None:
            self.runner.watch()

    async def stop(self) -> None:
        if "_methods" in vars(self):
            await asyncio.to_thread(self.runner.stop)

    def deferrer_for(self, call: Call, tool: ToolSpec) -> Deferrer | None:
        if tool.declared.task == "required":
            call.abilities.require_extension(self.id, f"Tool '{tool.name}'")
        if call.task or not (call.abilities.has_extension(self.id) and self.has_engine):
            return None
        return self._methods

    async def _handle(self, call: Call) -> Outcome:
        call.abilities.require_extension(self.id, call.method)
        return await self._methods.handle(call)

"""Tasks, as the dispatcher and the tools see them. All the rest is loaded at first need."""

import asyncio
import importlib.util
from functools import cached_property
from typing import TYPE_CHECKING

from mcptoolforge._calls.call import Call, Deferrer
from mcptoolforge._extensions.extension import Host, Method
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.outcomes import Outcome
from mcptoolforge._protocol.revisions import TASKS_EXTENSION
from mcptoolforge._run.run import logger
from mcptoolforge._tools.spec import ToolSpec
from mcptoolforge.errors import ConfigurationError

if TYPE_CHECKING:
    from mcptoolforge._approvals.approved_runs import HeldTasks
    from mcptoolforge._store.requests import Request
    from mcptoolforge._tasks.methods import Requests
    from mcptoolforge._writes.policy import Draft


class TasksExtension:
    id = TASKS_EXTENSION

    def __init__(self, host: Host) -> None:
        self._host = host
        method = Method(self._handle, named_by="taskId")
        self.methods = dict.fromkeys(("tasks/get", "tasks/update", "tasks/cancel"), method)

    @cached_property
    def _has_engine(self) -> bool:
        return importlib.util.find_spec("dbos") is not None

    @cached_property
    def _requests(self) -> "Requests":
        from mcptoolforge._tasks.methods import Requests

        return Requests(self._host)

    @cached_property
    def _held(self) -> "HeldTasks":
        from mcptoolforge._approvals.approved_runs import HeldTasks

        return HeldTasks(self._host)

    def _tools(self) -> list[ToolSpec]:
        return [tool for tool in self._host.toolbox.served() if tool.declared.task]

    def capability(self) -> JSON | None:
        is_wanted = self._tools() or self._host.toolbox.takes_approvals()
        return {} if is_wanted and self._has_engine else None

    def check(self) -> None:
        run = self._host.run
        if (run.inbox or run.transport != "stdio") and self._host.toolbox.has_approval_rules():
            self._check_approvals()
        for tool in self._tools():
            if self._has_engine:
                return
            problem = f"Tool '{tool.name}' is a task, and tasks need the extra 'tasks'"
            if tool.declared.task == "required":
                raise ConfigurationError(f"{problem}. Install the package again with it.")
            logger.warning("%s. Without it, the tool runs inline.", problem)

    def _check_approvals(self) -> None:
        from mcptoolforge._secrets.keys import HOW_TO_MAKE_ONE, VARIABLE, find_keys

        run, needs = self._host.run, "A tool has an Approval rule, which needs"
        if run.inbox is None:
            raise ConfigurationError(
                f"{needs} an inbox where people can answer. Give the server inbox=Inbox(), "
                "with Inbox from mcptoolforge.approvals, or add the table "
                "[tool.mcptoolforge.inbox] to pyproject.toml."
            )
        if not (self._has_engine and importlib.util.find_spec("cryptography")):
            raise ConfigurationError(
                f"{needs} the extra 'tasks'. Install the package again with it."
            )
        if not find_keys(run.store_url if run.has_remote_store else None, may_create=False):
            raise ConfigurationError(
                f"{needs} a key to encrypt the arguments that wait. On PostgreSQL, set {VARIABLE} "
                f"to the same key on every replica. {HOW_TO_MAKE_ONE}"
            )

    def start(self) -> None:
        run = self._host.run
        if run.inbox:
            run.inbox.on_release = self.follow
        # Requests may wait from before a rule was taken away, so any inbox needs the watch.
        has_inbox = run.inbox is not None and not run.inbox.is_rehearsal
        if self.capability() is not None or (has_inbox and self._has_engine):
            passes = self._requests.passes
            passes.wants_warm_engine = has_inbox and self._host.toolbox.has_approval_rules()
            passes.watch()

    def follow(self, task_id: str) -> None:
        self._requests.passes.follow(task_id, has_changed=True)

    def holder(self, request: "Request", draft: "Draft | None") -> Deferrer:
        from mcptoolforge._approvals.approved_runs import Holder

        self._check_approvals()  # The rule may have come since start-up.
        assert self._host.run.inbox
        self._host.run.inbox.on_release = self.follow
        return Holder(self._held, request, draft)

    async def stop(self) -> None:
        if "_requests" in vars(self):
            await asyncio.to_thread(self._requests.passes.stop)

    def deferrer_for(self, call: Call, tool: ToolSpec) -> Deferrer | None:
        if tool.declared.task == "required":
            call.abilities.require_extension(self.id, f"Tool '{tool.name}'")
        if call.task or not (call.abilities.has_extension(self.id) and self._has_engine):
            return None
        return self._requests

    async def _handle(self, call: Call) -> Outcome:
        call.abilities.require_extension(self.id, call.method)
        return await self._requests.handle(call)

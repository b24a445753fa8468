"""Running the passes of tasks in this process, and seeing that each one that is due is run."""

import asyncio
import contextlib
import contextvars
import os
import threading
import time
from collections.abc import Callable
from functools import partial

from mcptoolforge._approvals.approved_runs import HeldTasks, NotToRunError
from mcptoolforge._calls.call import Call, Cutoff
from mcptoolforge._extensions.extension import Host
from mcptoolforge._protocol import jsonrpc
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.outcomes import Outcome, error_outcome
from mcptoolforge._protocol.revisions import TASKS_EXTENSION
from mcptoolforge._protocol.values import clipped
from mcptoolforge._run.run import logger
from mcptoolforge._store.requests import Request
from mcptoolforge._store.tasks import end
from mcptoolforge._tasks import engine, record
from mcptoolforge._writes.outcomes import unknown_outcome
from mcptoolforge.errors import ConfigurationError, ProtocolError, StoreError, ToolError

MOST_STARTS = 5
_LOOK_EVERY = 1.0
_REPORT_EVERY = 0.25
_CUT_OFF = f"Its task was cut off {MOST_STARTS} times before the write began."
_ANSWERED_BY_MIDDLEWARE = "Middleware answered the call in the tool's place."
_NOBODY_TO_ASK = "It had a question for its caller, who is no longer there to answer."


class Pass:
    """One start of one round of a task's call. It is the call's channel too, for its progress."""

    can_send = True
    is_congested = False
    is_connected = True
    without_elicitation: str
    ask_host: bool
    approved: Request | None = None
    _call: Call | None = None

    def __init__(self, host: Host, task_id: str, number: int) -> None:
        self._host = host
        self._records = host.run.store.tasks
        self._held = HeldTasks(host)
        self._id = task_id
        self._number = number
        # Which start of the pass this is, once it has started. Only the newest one counts.
        self._start: int | None = None
        self._progress: bytes | None = None
        self._may_repeat = True
        self.secrets: list[str] = []

    def send(self, data: bytes) -> None:
        self._progress = data

    def _counts(self, task: JSON | None) -> bool:
        """Whether this start is still the newest.

        A frozen process may wake up after another has started the same pass.
        """
        if task is None or not record.is_on(task, self._number):
            return False
        return self._start is None or task["starts"] == self._start

    async def edit(self, change: Callable[[JSON], object]) -> JSON | None:
        """Change the task, unless it has moved on. If so, or if it is gone, the result is None."""
        has_counted = False

        def guarded(task: JSON) -> None:
            nonlocal has_counted
            has_counted = self._counts(task)
            if has_counted:
                change(task)

        task = await self._records.edit(self._id, guarded)
        return task if has_counted else None

    async def begin(self, call: Call) -> None:
        tool = self._host.toolbox.target(call)[0].spec
        task = await self.edit(partial(record.begin, tool=tool))
        if task is None:
            raise ToolError("The task was cancelled before it began.")
        self._may_repeat = task["body"]["may_repeat"]

    async def _why_not(self, task: JSON) -> str | None:
        """Why this pass must not run, if it must not.

        This is checked before any of the user's code, which could see a half-made write.
        """
        if task["starts"] > MOST_STARTS:
            return f"The task was cut off {MOST_STARTS} times. Its outcome is unknown."
        if task["body"] is None or task["body"]["may_repeat"]:
            return None
        # With a claim, the round runs no body, and gives what was stored.
        has_claim = await self._host.run.store.ledger.find(task["journal"]["id"])
        return None if has_claim else str(unknown_outcome(task["needs"]["tool"]))

    async def run(self) -> None:
        task = await self.edit(lambda task: task.update(starts=task["starts"] + 1))
        if task is None:
            return
        self._start = task["starts"]
        await self._run_round(task)
        # If another start has replaced this one, wait for it. The engine sees both as one workflow,
        # and would take our end for the other's.
        while (task := await self._records.find(self._id)) and record.is_on(task, self._number):
            if self._counts(task):
                break
            await asyncio.sleep(_REPORT_EVERY)

    async def _run_round(self, task: JSON) -> None:
        if "request" in task:
            self.approved = await self._held.approved_request(task)
            if self.approved is None:
                return
        if reason := await self._why_not(task):
            return await self._finish(error_outcome(reason), _CUT_OFF)
        # A task of format 1 holds its own request, and has no `ask_host`.
        stored = task.get("call") or await self._records.request_of(self._id)
        if stored is None:
            return
        self.without_elicitation = task["without_elicitation"]
        self.ask_host = task.get("ask_host", True)
        try:
            content = self._held.opened(self.approved, stored) if self.approved else stored
        except NotToRunError as refusal:
            return await self._finish(error_outcome(str(refusal)))
        call = self._call = record.call_of(task, content, self._host, self)
        call.task = self
        is_unattended = self.approved and not call.abilities.has_extension(TASKS_EXTENSION)
        if is_unattended and not call.open_journal().answers:
            # Nobody is there to be asked, so no upstream may begin a write that needs an answer.
            call.client.capabilities = {}
        work = asyncio.ensure_future(self._round(call))
        try:
            while not (await asyncio.wait([work], timeout=_REPORT_EVERY))[0]:
                if not await self._is_still_wanted():
                    call.cutoff = Cutoff.CANCELLED
                    return
        finally:
            work.cancel()
        try:
            outcome = work.result()
        except ProtocolError as error:
            return await self.fail(error)
        if outcome is None:
            return
        if isinstance(call.error, StoreError) and self._may_repeat:
            return  # The task was accepted, so it waits for the store to come back.
        if outcome.kind != "input_required":
            await self._finish(outcome)
        elif is_unattended:
            await self._finish(error_outcome(_NOBODY_TO_ASK))
        else:
            requests, journal = outcome.fields["inputRequests"], call.open_journal().state()
            await self._store(partial(record.ask, requests=requests, journal=journal))

    async def _round(self, call: Call) -> Outcome | None:
        """None if the task's request has gone back to its approvers."""
        try:
            if self.approved and not await self._held.may_run(self.approved, call):
                return None
        except NotToRunError as refusal:
            return error_outcome(str(refusal))
        return await self._host.round(call)

    async def _finish(self, outcome: Outcome, if_unclaimed: str | None = None) -> None:
        texts = [block.get("text", "") for block in outcome.fields.get("content", [])]
        if not outcome.fields.get(
            "isError"
        ):  # A result is for its caller, and approvers read this.
            texts = [_ANSWERED_BY_MIDDLEWARE]
        await self._store(partial(_complete, outcome=outcome), if_unclaimed or " ".join(texts))

    async def _is_still_wanted(self) -> bool:
        progress, self._progress = self._progress, None
        try:
            if progress is None:
                return self._counts(await self._records.find(self._id))
            message = _described(jsonrpc.decode(progress)["params"])
            return bool(await self.edit(lambda t: t.update(message=message, updated=time.time())))
        except StoreError:
            self._progress = self._progress or progress
            return True

    async def fail(self, error: ProtocolError) -> None:
        described = jsonrpc.error_object(error)
        change = partial(end, status="failed", error=described, message=str(error))
        await self._store(change, str(error))

    async def _store(self, change: Callable[[JSON], object], ending: str | None = None) -> None:
        """Store how the task ended, and keep trying while the store is down."""
        while True:
            with contextlib.suppress(StoreError):
                if ending is not None:
                    await self._end_request(ending)
                await self.edit(change)
                return
            await asyncio.sleep(_LOOK_EVERY)

    async def _end_request(self, ending: str) -> None:
        """An approved request whose task ends with no claim is stopped, and never just lost."""
        if self._start is not None and self.approved is None:
            return
        task = await self._records.find(self._id)
        if task and "request" in task and self._counts(task):
            request = self.approved or await self._held.approved_request(task)
            if request:
                await self._held.stop_unless_claimed(request, self._call, ending)


def _complete(task: JSON, outcome: Outcome) -> None:
    result = jsonrpc.decode(jsonrpc.encode(outcome.as_json()))
    end(task, "completed", result=result | {"resultType": "complete"})


def _described(progress: JSON) -> str:
    count = " of ".join(
        f"{progress[key]:,.15g}" for key in ("progress", "total") if key in progress
    )
    return clipped(progress.get("message") or count, 1000)


class Passes:
    """Over HTTP any replica takes any task. On stdio a process takes only those that its own
    client names: another with the same store may have another folder and environment.
    """

    def __init__(self, host: Host) -> None:
        self._host = host
        self._run = run = host.run
        self.records = run.store.tasks
        self.name = run.name
        self.is_local = run.transport == "stdio"
        self.location: str | None = (
            run.store_url if run.has_remote_store else run.store.database.location
        )
        self._followed: set[str] = set()
        self._unserved: set[str] = set()
        self._nudge = threading.Event()
        self._watcher: threading.Thread | None = None
        self._is_stopped = False
        self.wants_warm_engine = False

    def watch(self) -> None:
        self._loop = asyncio.get_running_loop()
        if self._watcher is None:
            self._watcher = threading.Thread(target=self._keep_looking, daemon=True)
            self._watcher.start()

    def follow(self, task_id: str, has_changed: bool = False) -> None:
        """A client of this run has named this task."""
        if self.is_local:
            self._followed.add(task_id)
        self.watch()
        if has_changed:
            self._nudge.set()

    def _keep_looking(self) -> None:
        if self._run.has_remote_store or os.path.exists(self.location or ""):
            self._run.store.start_upkeep()  # An expired task may hold secrets.
        while not (self._run.is_stopping or self._loop.is_closed()):
            self._nudge.clear()
            try:
                if self._followed or not self.is_local:
                    self._see_to_due()
            except StoreError:
                pass  # Calls that need the store report the error. This loop only tries again.
            except Exception as error:
                if not self._is_stopped:
                    logger.error("Tasks cannot be run at the moment: %s", error)
                    time.sleep(_LOOK_EVERY)
            self._nudge.wait(_LOOK_EVERY)

    def _may_run(self, task_id: str, needs: JSON) -> bool:
        is_ours = task_id in self._followed if self.is_local else not needs["is_local"]
        is_alike = needs["tool_search"] == self._run.settings.tool_search
        return is_ours and is_alike and self._host.toolbox.serves(needs["tool"])

    def _see_to_due(self) -> None:
        found, alive = self.records.due()
        due = {key: needs["pass"] for key, needs in found.items() if self._may_run(key, needs)}
        self._warn_of_unserved(found)
        if not due:
            self._keep_warm()
            return
        try:
            dropped = engine.see_to(self, due, alive)
        except ConfigurationError as error:
            failure = ProtocolError(jsonrpc.INTERNAL_ERROR, str(error))
            for task_id, number in due.items():
                asyncio.run(Pass(self._host, task_id, number).fail(failure))
            return
        for task_id in dropped:
            again = Pass(self._host, task_id, due[task_id])
            if asyncio.run(again.edit(lambda task: task.update({"pass": task["pass"] + 1}))):
                self._nudge.set()

    def _warn_of_unserved(self, due: JSON) -> None:
        """It is left for another replica, which may be of a version that has the tool."""
        for needs in () if self.is_local else due.values():
            tool = needs["tool"]
            if not (needs["is_local"] or tool in self._unserved or self._host.toolbox.serves(tool)):
                self._unserved.add(tool)
                logger.warning(
                    "A task or an approved write waits for the tool '%s', which this process "
                    "does not serve. It ends after task_ttl, unless some process does.",
                    tool,
                )

    def _keep_warm(self) -> None:
        """The engine takes a second to start, and an approved write must not wait for that."""
        if self.wants_warm_engine:
            self.wants_warm_engine = False
            # The error is already logged, and a task that needs the engine fails with it.
            with contextlib.suppress(ConfigurationError):
                engine.join(self, {})

    def perform(self, task_id: str, number: int) -> None:
        """For the engine's thread. If this leaves the pass unfinished, a later one takes over."""
        done = threading.Event()

        def start() -> None:
            if self._run.is_stopping:
                return done.set()
            running = self._run.spawn(self._perform(task_id, number))
            running.add_done_callback(lambda _: done.set())

        self._loop.call_soon_threadsafe(start, context=contextvars.Context())
        while not (done.wait(0.2) or self._is_stopped or self._loop.is_closed()):
            pass

    async def _perform(self, task_id: str, number: int) -> None:
        with contextlib.suppress(StoreError):
            task = await self.records.find(task_id)
            if task and self._may_run(task_id, task["needs"]):
                await Pass(self._host, task_id, number).run()

    def stop(self) -> None:
        self._is_stopped = True
        self._nudge.set()
        engine.leave(self)

"""One start of one pass of a task, in this process."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from functools import partial

from mcptoolforge._calls.call import Call, Cutoff
from mcptoolforge._extensions.extension import Host
from mcptoolforge._protocol import jsonrpc
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.outcomes import Outcome, error_outcome
from mcptoolforge._protocol.values import clipped
from mcptoolforge._store.sealing import MissingKeyError
from mcptoolforge._tasks import record
from mcptoolforge._tasks.jobs import Job, Postponed
from mcptoolforge._tasks.rows import TaskRows
from mcptoolforge._writes.outcomes import unknown_outcome
from mcptoolforge.errors import ProtocolError, StoreError, ToolError

MOST_STARTS = 5
_STORE_AGAIN_AFTER = 1.0
_REPORT_EVERY = 0.25
_WAS_RESTORED = (
    "The task was stopped, since the server's store was restored from a backup. Its write may "
    "already have been made. Check that before you make the call afresh."
)


class Attempt:
    """One attempt at a task. It is also its call's channel, so that it gets the call's progress."""

    can_send = True
    is_congested = False
    is_connected = True

    def __init__(self, host: Host, rows: TaskRows, job: Job, number: int) -> None:
        """`number` is the number of the pass."""
        self._host = host
        self._rows = rows
        self.job = job
        self._id: str = job.task["id"]
        self._number = number
        # A task keeps the settings of the process that made it. Format 1 had no `ask_host`.
        self.without_elicitation: str = job.task["without_elicitation"]
        self.ask_host: bool = job.task.get("ask_host", True)
        # Which start of the pass this is, once it has started. Only the newest one counts.
        self._start: int | None = None
        self._progress: bytes | None = None
        self._may_repeat = True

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
        """Change the task and return it. Return None if it is gone, or this start is outdated."""
        has_counted = False

        def guarded(task: JSON) -> None:
            nonlocal has_counted
            has_counted = self._counts(task)
            if has_counted:
                change(task)

        task = await self._rows.edit(self._id, guarded)
        return task if has_counted else None

    async def begin(self, call: Call) -> None:
        tool, is_guarded = self._host.toolbox.target(call)[0].spec, self.job.guards_its_body
        restored_at = (await self._host.run.store.ledger.keys()).restored_at or 0
        is_from_backup = self.job.task["created"] < restored_at
        if is_from_backup and tool.declared.category == "write" and not is_guarded:
            raise ToolError(_WAS_RESTORED)
        task = await self.edit(partial(record.begin, tool=tool, is_guarded=is_guarded))
        if task is None:
            raise ToolError("The task was cancelled before it began.")
        self._may_repeat = task["body"]["may_repeat"]

    async def run(self) -> None:
        task = await self.edit(lambda task: task.update(starts=task["starts"] + 1))
        if task is None:
            return
        self._start = task["starts"]
        try:
            await self._store_step(await self._round(task))
        except ProtocolError as error:
            await self.fail(error)
        # If another start has replaced this one, wait for it. The engine sees both starts as one
        # workflow, and would take the end of this start as the end of both.
        while (task := await self._rows.find(self._id)) and record.is_on(task, self._number):
            if self._counts(task):
                break
            await asyncio.sleep(_REPORT_EVERY)

    async def _why_not(self, task: JSON) -> str | None:
        """Why this pass must not run, if it must not.

        This is checked before any of the user's code, which could see a half-made write.
        """
        body, tool = task["body"], task["needs"]["tool"]
        if task["starts"] <= MOST_STARTS and (body is None or body["may_repeat"]):
            return None
        # If the write was already claimed, the round does not run the tool again. It returns the
        # stored result.
        if await self._host.run.store.ledger.is_spent(task["journal"]["id"]):
            return None if task["starts"] <= 2 * MOST_STARTS else str(unknown_outcome(tool))
        if body and not body["may_repeat"]:
            return str(unknown_outcome(tool))
        return f"Tool '{tool}' did not finish: its task was cut off {MOST_STARTS} times."

    async def _round(self, task: JSON) -> Outcome | Postponed | None:
        if reason := await self._why_not(task):
            return error_outcome(reason)
        # Format 1 kept the call inside the task.
        stored = task.get("call") or await self._rows.call_of(self._id)
        if stored is None:
            return None
        try:
            call = self._call = record.call_of(task, self.job.opened(stored), self._host, self)
        except MissingKeyError as error:
            return Postponed(str(error))
        call.task = self
        work = asyncio.ensure_future(self.job.perform(call))
        try:
            while not (await asyncio.wait([work], timeout=_REPORT_EVERY))[0]:
                if not await self._is_still_wanted():
                    call.cutoff = Cutoff.CANCELLED
                    return None
        finally:
            work.cancel()
        if isinstance(call.error, StoreError) and self._may_repeat:
            return Postponed(str(call.error))  # The task was accepted, so it waits for the store.
        return work.result()

    async def _store_step(self, step: Outcome | Postponed | None) -> None:
        if isinstance(step, Postponed):
            change = partial(record.postpone, message=f"It will be tried again. {step.reason}")
            await self._store(change, partial(self.job.before_postponing, step.reason))
        elif step and step.kind == "input_required":
            requests, journal = step.fields["inputRequests"], self._call.open_journal().state()
            sealer = self._host.run.store.sealer("task")
            await self._store(
                partial(record.ask, requests=requests, journal=journal, sealer=sealer)
            )
        elif step:
            result = jsonrpc.decode(jsonrpc.encode(step.as_json())) | {"resultType": "complete"}
            texts = [block.get("text", "") for block in result.get("content", [])]
            error = " ".join(texts) if result.get("isError") else None
            change = partial(record.end, status="completed", result=self._sealed(result))
            await self._store(change, partial(self.job.before_ending, error))

    async def fail(self, error: ProtocolError) -> None:
        described = self._sealed(jsonrpc.error_object(error))
        change = partial(record.end, status="failed", error=described, message="The call failed.")
        await self._store(change, partial(self.job.before_ending, str(error)))

    def _sealed(self, document: JSON) -> JSON:
        return self._host.run.store.sealer("task").seal_document(document)

    async def _store(
        self, change: Callable[[JSON], object], first: Callable[[], Awaitable[None]] | None = None
    ) -> None:
        """Store how the pass ended, and keep trying while the store is down."""
        while True:
            with contextlib.suppress(StoreError):
                if first and self._counts(await self._rows.find(self._id)):
                    await first()
                await self.edit(change)
                return
            await asyncio.sleep(_STORE_AGAIN_AFTER)

    async def _is_still_wanted(self) -> bool:
        progress, self._progress = self._progress, None
        try:
            if progress is None:
                return self._counts(await self._rows.find(self._id))
            message = _described(jsonrpc.decode(progress)["params"])
            return bool(await self.edit(lambda t: t.update(message=message, updated=time.time())))
        except StoreError:
            self._progress = self._progress or progress
            return True


def _described(progress: JSON) -> str:
    count = " of ".join(
        f"{progress[key]:,.15g}" for key in ("progress", "total") if key in progress
    )
    return clipped(progress.get("message") or count, 1000)

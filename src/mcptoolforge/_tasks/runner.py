"""Makes sure that each pass that is due is run, by this process or by another."""

import asyncio
import contextlib
import contextvars
import os
import threading
import time

from mcptoolforge._extensions.extension import Host
from mcptoolforge._protocol import jsonrpc
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._run.run import logger
from mcptoolforge._tasks import engine
from mcptoolforge._tasks.attempt import Attempt
from mcptoolforge._tasks.jobs import FindJob
from mcptoolforge._tasks.rows import TaskRows
from mcptoolforge.errors import ConfigurationError, ProtocolError, StoreError

_LOOK_EVERY = 1.0


class Runner:
    """Finds the tasks that are due, and gives them to the engine.

    Over HTTP, any replica takes any task. On stdio, a process takes only the tasks that its own
    client names, because another process with the same store may have a different folder and
    environment.
    """

    def __init__(self, host: Host, find_job: FindJob) -> None:
        self._host = host
        self._find_job = find_job
        self._run = run = host.run
        self.rows = TaskRows(run.store.database, run.name)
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
        """Note that a client of this run has named the task, so that this process may run it."""
        if self.is_local:
            self._followed.add(task_id)
        self.watch()
        if has_changed:
            self._nudge.set()

    def _keep_looking(self) -> None:
        if self._run.has_remote_store or os.path.exists(self.location or ""):
            self._run.store.start_upkeep()  # An expired task may hold secrets.
        # A test client that is used without `with` never stops its run, and only closes its store.
        # So a closed store also ends this loop.
        store_closed = self._run.store.database.closed
        while not (self._run.is_stopping or self._loop.is_closed() or store_closed.is_set()):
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
        if not self._run.is_stopping and store_closed.is_set():
            self.stop()

    def _may_run(self, task_id: str, needs: JSON) -> bool:
        is_ours = task_id in self._followed if self.is_local else not needs["is_local"]
        is_alike = needs["tool_search"] == self._run.settings.tool_search
        return is_ours and is_alike and self._host.toolbox.serves(needs["tool"])

    def _see_to_due(self) -> None:
        found, alive = self.rows.due()
        due = {
            key: engine.DuePass(needs["pass"], needs.get("not_before", 0))
            for key, needs in found.items()
            if self._may_run(key, needs)
        }
        self._warn_of_unserved(found)
        if not due:
            self._keep_warm()
            return
        try:
            dropped = engine.see_to(self, due, alive)
        except ConfigurationError as error:
            failure = ProtocolError(jsonrpc.INTERNAL_ERROR, str(error))
            for task_id, each in due.items():
                asyncio.run(self._fail(task_id, each.number, failure))
            return
        for task_id in dropped:
            asyncio.run(self._start_again(task_id, due[task_id].number))

    async def _attempt(self, task_id: str, number: int) -> Attempt | None:
        task = await self.rows.find(task_id)
        if task is None or not self._may_run(task_id, task["needs"]):
            return None
        return Attempt(self._host, self.rows, self._find_job(task), number)

    async def _fail(self, task_id: str, number: int, failure: ProtocolError) -> None:
        if attempt := await self._attempt(task_id, number):
            await attempt.fail(failure)

    async def _start_again(self, task_id: str, number: int) -> None:
        attempt = await self._attempt(task_id, number)
        if attempt and await attempt.edit(lambda task: task.update({"pass": number + 1})):
            self._nudge.set()

    def _warn_of_unserved(self, due: JSON) -> None:
        """Warns of a due task whose tool is missing here.

        A replica of another version may have it.
        """
        for needs in () if self.is_local else due.values():
            tool = needs["tool"]
            if not (needs["is_local"] or tool in self._unserved or self._host.toolbox.serves(tool)):
                self._unserved.add(tool)
                logger.warning(
                    "A task waits for the tool '%s', which this process does not serve. It ends "
                    "after task_ttl, unless some process does.",
                    tool,
                )

    def _keep_warm(self) -> None:
        """Start the engine early, so that a released task does not wait a second for it."""
        if self.wants_warm_engine:
            self.wants_warm_engine = False
            # The error is already logged, and a task that needs the engine fails with it.
            with contextlib.suppress(ConfigurationError):
                engine.join(self, {})

    def perform(self, task_id: str, number: int) -> None:
        """Run a pass on the event loop, and block the engine's thread until the pass ends.

        If the pass is left unfinished, a later pass takes over.
        """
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
            if attempt := await self._attempt(task_id, number):
                await attempt.run()

    def stop(self) -> None:
        self._is_stopped = True
        self._nudge.set()
        engine.leave(self)

"""Which of the console's calls the server's messages and reports are about.

A message or a report may come after its call has ended, while another call runs.
"""

from typing import Any

from mcptoolforge._cli.dev.feed import Feed
from mcptoolforge._protocol.jsonrpc import JSON

_OUTCOMES_OF_WRITES = ("running", "ok", "error", "unknown")


class Runs:
    """A run is one round of a call, in the server."""

    def __init__(self, feed: Feed) -> None:
        # The run whose output the server now prints, if it knows.
        self.printer: str | None = None
        # The call that the server is answering. A message that names no call belongs to this one.
        self.current_call: int | None = None
        self._feed = feed
        self._newest_call: int | None = None
        self._newest_name: object = None
        self._calls_by_run: dict[str, int | None] = {}
        self._calls_by_task: dict[str, int] = {}
        self._calls_by_request: dict[object, int | None] = {}
        self._writes: set[int | None] = set()
        self._stopped: set[int | None] = set()
        # The calls that have a task. The task reports their end, so their runs' reports are not
        # shown.
        self._with_task: set[int | None] = set()
        self._unfinished_runs: set[str] = set()

    def begin_call(self, call: int, name: object, is_write: bool) -> None:
        self.current_call = self._newest_call = call
        self._newest_name = name
        if is_write:
            self._writes.add(call)

    def begin_task(self, call: int, task_id: str) -> None:
        self._calls_by_task[task_id] = call
        self._with_task.add(call)

    def stop_call(self, call: int) -> None:
        self._stopped.add(call)

    def printing_call(self) -> int | None:
        return self._calls_by_run.get(self.printer) if self.printer else self.current_call

    def call_of_message(self, message: JSON, sent: bool) -> int | None:
        """A reply belongs to the call of its request, and a poll to the call of its task."""
        if "method" not in message and not sent:
            return self._calls_by_request.pop(message.get("id"), self.current_call)
        task_id = message.get("params", {}).get("taskId")
        call = self._calls_by_task.get(task_id, self.current_call)
        if sent and "method" in message and "id" in message:
            self._calls_by_request[message["id"]] = call
        return call

    def show_task(self, task_id: str, polled: JSON) -> None:
        params = {"message": polled.get("statusMessage", "As a task")}
        self._feed.add("progress", call=self._calls_by_task[task_id], params=params)

    def show_late(self, call: int | None, outcome: str, **reply: Any) -> None:
        """Show what has become of work whose call was stopped."""
        if outcome in _OUTCOMES_OF_WRITES and call not in self._writes:
            outcome, reply = "stopped", {}  # A read that went on has changed nothing.
        self._feed.add("late", call=call, outcome=outcome, **reply)

    def on_step(self, step: JSON, task_id: str | None) -> None:
        run = step["run_id"]
        call = self._calls_by_run.setdefault(run, self._call_of_new_run(step, task_id))
        self._feed.add("step", call=call, step=step)
        if step["parent_id"] is not None:
            return
        if step["kind"] == "start":
            self._unfinished_runs.add(run)
            return
        self._unfinished_runs.discard(run)
        if call in self._stopped and step["outcome"] in ("ok", "error"):
            # The cancellation came too late.
            self.on_late(run, step["outcome"])

    def _call_of_new_run(self, step: JSON, task_id: str | None) -> int | None:
        if task_id is None:
            return self._newest_call
        # A host with a handshake is not told the id of the task that runs an approved write.
        by_name = self._newest_call if step["name"] == self._newest_name else None
        return self._calls_by_task.get(task_id, by_name)

    def on_late(self, run: str, outcome: str, **reply: Any) -> None:
        if outcome == "running":
            self._unfinished_runs.add(run)
        else:
            self._unfinished_runs.discard(run)
        call = self._calls_by_run.get(run)
        if call not in self._with_task:
            self.show_late(call, outcome, **reply)

    def end_process(self) -> None:
        for run in list(self._unfinished_runs):
            self.on_late(run, "unknown")
        self.printer = self.current_call = None
        self._calls_by_run.clear()
        self._calls_by_request.clear()
        self._stopped.clear()

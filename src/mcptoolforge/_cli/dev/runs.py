"""Which of the console's calls the server's reports are about. They may come after its end."""

from typing import Any

from mcptoolforge._cli.dev.feed import Feed
from mcptoolforge._protocol.jsonrpc import JSON


class Runs:
    """A run is one round of a call, in the server."""

    def __init__(self, feed: Feed) -> None:
        # The run whose output the server now prints, if it knows.
        self.printer: str | None = None
        self._feed = feed
        self._newest_call: int | None = None
        self._calls: dict[str, int | None] = {}
        self._writes: set[int | None] = set()
        self._stopped: set[int | None] = set()
        self._unfinished_writes: set[str] = set()

    def begin_call(self, call: int, is_write: bool) -> None:
        self._newest_call = call
        if is_write:
            self._writes.add(call)

    def stop_call(self, call: int) -> None:
        self._stopped.add(call)

    def printing_call(self) -> int | None:
        return self._calls.get(self.printer) if self.printer else None

    def on_step(self, step: JSON) -> None:
        call = self._calls.setdefault(step["run_id"], self._newest_call)
        self._feed.add("step", call=call, step=step)
        if step["parent_id"] is not None:
            return
        if step["kind"] == "start" and call in self._writes:
            self._unfinished_writes.add(step["run_id"])
        else:
            self._unfinished_writes.discard(step["run_id"])
        if call in self._stopped and step["outcome"] in ("ok", "error"):
            # The work finished anyway: the cancellation came too late, or it ran as a task.
            self.on_late(step["run_id"], step["outcome"])

    def on_late(self, run: str, outcome: str, **reply: Any) -> None:
        """What has become of work whose call was stopped."""
        if outcome == "running":
            self._unfinished_writes.add(run)
        else:
            self._unfinished_writes.discard(run)
        self._feed.add("late", call=self._calls.get(run), outcome=outcome, **reply)

    def end_process(self) -> None:
        for run in list(self._unfinished_writes):
            self.on_late(run, "unknown")
        self.printer = self._newest_call = None
        self._calls.clear()
        self._writes.clear()
        self._stopped.clear()

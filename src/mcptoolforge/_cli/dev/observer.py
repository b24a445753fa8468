"""In the server's process: which call each step and print belongs to, and how a write ends.

A write may go on after its call is cancelled, and MCP then sends nothing more about it.
"""

import json
import sys
import threading
from collections.abc import Callable

from mcptoolforge._calls.call import Call
from mcptoolforge._calls.spans import current_span
from mcptoolforge._cli.dev.records import MOST_AUDIT_RECORDS
from mcptoolforge._cli.dev.reports import Reporter
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.outcomes import Outcome
from mcptoolforge._run.events import Event
from mcptoolforge._writes.outcomes import stored_form
from mcptoolforge.errors import StoreError


class Observer:
    def __init__(self, reporter: Reporter, call_ended: threading.Event) -> None:
        self._reporter = reporter
        self._call_ended = call_ended
        self._printing = threading.RLock()
        self._printer: str | None = None

    def watch_prints(self) -> None:
        """The stream is changed in place, because log handlers already hold it."""
        file = getattr(sys.stderr.buffer, "raw", sys.stderr.buffer)
        write: Callable[[bytes], int] = file.write

        def write_as_run(data: bytes) -> int:
            span = current_span()
            with self._printing:
                self._name_printer(span.run_id if span else None)
                return write(data)

        file.write = write_as_run  # type: ignore[method-assign]

    def _name_printer(self, run: str | None) -> None:
        """Report which run prints next. Reports and prints share a pipe, so their order is kept."""
        with self._printing:
            if run != self._printer:
                self._printer = run
                self._reporter.send("printer", run)

    def on_event(self, event: Event) -> None:
        span = current_span()
        task_id = span.call.id if span and span.call.task else None
        self._reporter.send("step", {"step": vars(event), "task_id": task_id})
        if span is None or event.parent_id is not None:
            return
        if event.kind == "start":
            # Output that bypasses `sys.stderr`, such as a child process's, belongs to no run.
            self._name_printer(None)
            return
        self._call_ended.set()
        call = span.call
        if event.outcome == "cancelled" and call.lingering and call.journal:
            self._reporter.send("late", {"run": event.run_id, "outcome": "running"})
            call.run.spawn(self._follow(call, call.journal.id, event.run_id))

    async def _follow(self, call: Call, write_id: str, run: str) -> None:
        await call.settled()
        try:
            ending = await _ending(call, write_id)
        except StoreError:
            ending = {"outcome": "unknown"}
        self._reporter.send("late", {"run": run, **ending})
        self._call_ended.set()


async def _ending(call: Call, write_id: str) -> JSON:
    """The write's outcome in the trail, and the result or error that a resend would get."""
    store = call.run.store
    records = await store.trail.newest(MOST_AUDIT_RECORDS)
    outcomes = [each.outcome for each in records if each.place.record == write_id]
    if not outcomes:
        return {"outcome": "not run"}
    stored = await store.ledger.find(write_id)
    reply: JSON = json.loads(stored.result) if stored and stored.result else {}
    return (reply or _unsent_reply(call)) | {"outcome": outcomes[-1]}


def _unsent_reply(call: Call) -> JSON:
    """Take the reply from the finished work, since the store keeps none for an unasked write."""
    for work in call.lingering:
        match None if work.cancelled() else work.result():
            case (Outcome() as reply, None) | (None, Exception() as reply):
                assert call.tool
                return dict(json.loads(stored_form(call, call.tool.name, reply)))
    return {}

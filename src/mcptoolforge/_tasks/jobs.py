"""What a task does. The runner knows a task's work only as a `Job`."""

from collections.abc import Callable
from typing import NamedTuple

from mcptoolforge._calls.call import Call
from mcptoolforge._extensions.extension import Host
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.outcomes import Outcome


class Postponed(NamedTuple):
    """Nothing has run, and the task is to be tried again after a pause."""

    reason: str


class Job:
    """One round of a call that its tool's author made a task. Other kinds of work extend this."""

    def __init__(self, host: Host, task: JSON) -> None:
        self.host = host
        self.task = task

    @property
    def guards_its_body(self) -> bool:
        """True if the call can be made again safely, whatever its tool declares."""
        return False

    def opened(self, stored: JSON) -> JSON:
        """The stored call, decrypted. It raises `MissingKeyError`."""
        return self.host.run.store.sealer("task").open_document(stored)

    async def perform(self, call: Call) -> Outcome | Postponed | None:
        """Run one pass. Returns None if the task was changed elsewhere, so nothing is stored."""
        return await self.host.round(call)

    async def before_postponing(self, reason: str) -> None:
        """The runner calls this, and each method below, at the moment that its name gives."""

    async def before_ending(self, error: str | None) -> None:
        """`error` is None if the call has succeeded."""

    async def before_cancelling(self) -> None:
        pass

    async def after_fetching(self) -> None:
        """The task's client has been told how it ended."""


FindJob = Callable[[JSON], Job]

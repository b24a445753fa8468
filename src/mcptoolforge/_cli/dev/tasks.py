"""Following a call's task, which outlasts a restart of the server, and may outlast a cancel."""

import asyncio
import contextlib
from collections.abc import Callable
from functools import partial

from mcptoolforge._cli.dev.client import ConsoleClient
from mcptoolforge._cli.dev.runs import Runs
from mcptoolforge._client.conversation import follow_task
from mcptoolforge._client.errors import LostError, NotSentError
from mcptoolforge._protocol.jsonrpc import INVALID_PARAMS, JSON
from mcptoolforge.errors import ProtocolError

_UNFINISHED = ("working", "input_required")


class TaskOutOfReachError(Exception):
    """The task cannot be followed. The argument is the outcome that the page shows for that."""


class TaskFollower:
    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._client: ConsoleClient | None = None
        self._has_client = asyncio.Event()

    def use(self, client: ConsoleClient | None) -> None:
        """None while the server is not running."""
        self._client = client
        if client:
            self._has_client.set()
        else:
            self._has_client.clear()

    async def result(self, task: JSON, client: ConsoleClient) -> JSON:
        """`client` passes the task's questions on to the page."""
        show = partial(self._runs.show_task, task["taskId"])
        ending = await follow_task(partial(self._send, show), task, client.answer)
        if "error" in ending:
            raise ProtocolError(**ending["error"])
        return dict(ending["result"])

    async def cancel(self, task: JSON, call: int) -> None:
        """Ask the server to cancel it. A write that has begun goes on, and is followed."""
        status = None

        def note(polled: JSON) -> None:
            nonlocal status
            if polled["status"] in _UNFINISHED and status is None:
                self._runs.show_late(call, "running")
            status = polled["status"]

        try:
            await self._send(note, "tasks/cancel", {"taskId": task["taskId"]})
            ending = await follow_task(partial(self._send, note), task, None)
        except TaskOutOfReachError as error:
            self._runs.show_late(call, str(error))
        except ProtocolError:
            self._runs.show_late(call, "unknown")
        else:
            if status == "cancelled":
                self._runs.show_late(call, "task cancelled")
            else:
                has_failed = "error" in ending or ending["result"].get("isError")
                self._runs.show_late(call, "error" if has_failed else "ok", **ending)

    async def _send(self, on_poll: Callable[[JSON], None], method: str, params: JSON) -> JSON:
        """If the server ends before it answers, the request is sent again after the restart."""
        while True:
            await self._has_client.wait()
            if self._client is None:
                continue
            if not self._client.has_tasks:
                raise TaskOutOfReachError("task not followed")
            with contextlib.suppress(LostError, NotSentError):
                try:
                    result = await self._client.request(method, params)
                except ProtocolError as error:
                    if error.code == INVALID_PARAMS and method != "tasks/update":
                        raise TaskOutOfReachError("task lost") from None
                    raise
                if method == "tasks/get":
                    on_poll(result)
                return result

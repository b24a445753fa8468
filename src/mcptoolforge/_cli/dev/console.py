"""What the pages share: one server, kept running, and one call at a time.

Calls run one at a time, since nothing on stdio says which call a question or a print belongs to.
"""

import asyncio
import itertools
import time
from collections.abc import Coroutine
from typing import Any, NamedTuple

from mcptoolforge._cli.check import findings
from mcptoolforge._cli.dev import apps, digits
from mcptoolforge._cli.dev.client import LISTS, ConsoleClient, summary_of
from mcptoolforge._cli.dev.feed import Feed
from mcptoolforge._cli.dev.inbox import NOT_RUNNING, ServerInbox
from mcptoolforge._cli.dev.process import server_process
from mcptoolforge._cli.dev.questions import Questions
from mcptoolforge._cli.dev.runs import Runs
from mcptoolforge._cli.dev.tasks import TaskFollower, TaskOutOfReachError
from mcptoolforge._cli.target import ChosenServer
from mcptoolforge._cli.terminal import echo
from mcptoolforge._protocol.jsonrpc import JSON, encode, error_object
from mcptoolforge._protocol.revisions import NEWEST, REVISIONS
from mcptoolforge._secrets.masking import Masker
from mcptoolforge._tools.spec import FULL_NAME
from mcptoolforge._version import __version__
from mcptoolforge.errors import ProtocolError

# How much of what a server last printed is shown when it dies.
_LAST_WORDS = 8000


class Pose(NamedTuple):
    """The host that the console poses as."""

    revision: str = NEWEST.version
    asks: bool = True
    apps: bool = True

    @property
    def shows_forms(self) -> bool:
        return self.asks and "form question" not in REVISIONS[self.revision].lacks


class Wanted(NamedTuple):
    """A call that a page asks for."""

    # The page's name for what is called.
    item: str
    method: str
    params: JSON
    from_app: bool


class Console:
    def __init__(self, target: ChosenServer, reloads: bool) -> None:
        self.feed = Feed()
        self.questions = Questions(self.feed)
        self.pages = apps.AppPages()
        self._runs = Runs(self.feed)
        self._follower = TaskFollower(self._runs)
        self._pose = Pose()
        self._target = target
        self._is_stale = asyncio.Event()
        self._lists_changed = asyncio.Event()
        self._client: ConsoleClient | None = None
        self._shown: JSON = {
            **{field: [] for field in LISTS},
            "reloads": reloads,
            "console_version": __version__,
            "revisions": [
                {"version": each.version, "stateless": each.stateless}
                for each in REVISIONS.values()
            ],
        }
        self._contract: JSON = {}
        self._inbox: ServerInbox | None = None
        self._failure: str | None = None
        self._printed = ""
        self._numbers = itertools.count(1)
        self._newest_call = 0
        self._running: asyncio.Task[None] | None = None
        # The server's task that the running call follows.
        self._task: JSON | None = None
        # This event is clear from a cancellation until the server has read that cancellation.
        self._is_caught_up = asyncio.Event()
        self._is_caught_up.set()
        self._background: set[asyncio.Task[None]] = set()

    async def run(self) -> None:
        try:
            while True:
                self._is_stale.clear()
                self._show(status="starting")
                self.feed.set("records", waiting=None, audit=None)
                await self._run_server()
                await self._is_stale.wait()
        finally:
            self.feed.close()

    def restart(self) -> None:
        self._is_stale.set()
        self._use(None)
        self._show(status="starting")

    def _use(self, client: ConsoleClient | None) -> None:
        self._client = client
        self._follower.use(client)

    def pose_as(self, pose: Pose) -> None:
        self._pose = pose
        self.restart()

    async def _run_server(self) -> None:
        self._failure, self._printed = None, ""
        async with server_process(self._target.flags(), self._on_report) as process:

            def send(line: bytes) -> None:
                process.send(digits.restored(line))

            pose = self._pose
            client = ConsoleClient(send, self, REVISIONS[pose.revision], pose.asks, pose.apps)
            process.on_line = client.receive
            ends = (self._keep_listed(client), process.exited.wait(), self._is_stale.wait())
            tasks = [asyncio.create_task(end) for end in ends]
            try:
                await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            finally:
                self._use(None)
                self._show(status="starting")
                for task in tasks:
                    task.cancel()
                await self._leave_call("ended" if process.exited.is_set() else "was restarted")
                client.close()
        self._runs.end_process()
        if not self._is_stale.is_set():
            ended = f"The server exited with code {process.exit_code}."
            echo(self._failure or ended, err=True)
            self._show(status="failed", error=self._failure or f"{ended}\n{self._printed}".strip())

    async def _leave_call(self, what_happened: str) -> None:
        """Stop the running call, unless it follows a task, which the next server takes up."""
        await asyncio.sleep(0)  # A call that has just been started takes its first step.
        reason = f"The server {what_happened} during this call."
        if self.questions.is_open:
            reason += " Its question was closed with no answer. Run it again to be asked again."
        if self._task is None:
            await self._stop_call(reason)

    async def _keep_listed(self, client: ConsoleClient) -> None:
        try:
            await client.connect()
            while True:
                self._lists_changed.clear()
                lists = await client.lists()
                if self._is_stale.is_set():
                    return
                self._show_lists(lists)
                self._use(client)
                await self._lists_changed.wait()
        except ProtocolError as error:
            self._failure = f"The server refused to list what it has: {error.message}"

    def _show_lists(self, lists: dict[str, list[JSON]]) -> None:
        """Show the server's lists, with the facts from the contract that MCP has no field for."""
        contract = self._contract
        declared = {tool["name"]: tool for tool in contract["tools"]}
        for tool in lists["tools"]:
            known = declared.get(tool.get("_meta", {}).get(FULL_NAME, tool["name"]), {})
            keys = "category", "confirm", "scopes", "task", "labels"
            tool |= {key: known.get(key) for key in keys}
        found = [finding._asdict() for finding in findings(contract, lists["tools"])]
        name, version = contract["name"], contract["version"]
        self._shown["is_in_memory"] = contract["is_in_memory"]
        self._show(status="ready", name=name, version=version, findings=found, **lists)

    def _show(self, **changes: Any) -> None:
        self._shown |= changes
        self.feed.set("server", **self._shown, **self._pose._asdict())

    def _on_report(self, kind: str, value: Any) -> None:
        if kind == "contract":
            self._contract = value
        elif kind == "inbox":
            self._inbox = ServerInbox(**value)
        elif kind == "failure":
            self._failure = value
        elif kind == "records":
            self.feed.set("records", **value)
        elif kind == "step":
            self._runs.on_step(**value)
        elif kind == "late":
            self._runs.on_late(**value)
        elif kind == "printer":
            self._runs.printer = value
        elif kind == "output":
            value = Masker().output(value)
            echo(value.removesuffix("\n"), err=True)
            self._printed = (self._printed + value)[-_LAST_WORDS:]
            self.feed.add("output", call=self._runs.printing_call(), text=value)

    def _note(self, kind: str, **fields: Any) -> None:
        self.feed.add(kind, call=self._runs.current_call, **fields)

    def why_no_call(self) -> str | None:
        if self._client is None:
            return NOT_RUNNING
        if self._running:
            return "Another call is running. Wait for it, or cancel it."
        return None

    def start_call(self, wanted: Wanted) -> int:
        """Returns the call's number."""
        assert self._client
        call = self._newest_call = next(self._numbers)
        self.questions.begin_call(wanted.from_app)
        self._running = asyncio.create_task(self._call(self._client, wanted, call))
        self.feed.add("call", call=call, item=wanted.item, revision=self._pose.revision)
        self.feed.set("running", call=call)
        return call

    async def _call(self, client: ConsoleClient, wanted: Wanted, call: int) -> None:
        began = time.perf_counter()
        end: JSON = {"stopped": "The console failed. Its terminal says why."}
        try:
            await self._is_caught_up.wait()
            end = {"result": await self._result(client, wanted, call)}
        except ProtocolError as error:
            end = {"error": error_object(error)}
        except TaskOutOfReachError as error:
            end = {"stopped": "The console has stopped waiting."}
            self._runs.show_late(call, str(error))
        except asyncio.CancelledError as reason:
            end = {"stopped": str(reason)}
            self._runs.stop_call(call)
        finally:
            self.feed.add("end", call=call, duration=time.perf_counter() - began, **end)
            if self._is_caught_up.is_set():
                self._runs.current_call = None
            self._running = self._task = None
            self.feed.set("running", call=None)

    async def _result(self, client: ConsoleClient, wanted: Wanted, call: int) -> JSON:
        is_write = self._tool(wanted).get("category") == "write"
        self._runs.begin_call(call, wanted.params.get("name"), is_write)
        if wanted.method == "tools/call":
            await self._before_tool(client, wanted)
        result = await client.call(wanted.method, wanted.params, call)
        if result.get("resultType") != "task":
            return result
        self._task = result
        self._runs.begin_task(call, result["taskId"])
        return await self._follower.result(result, client)

    def _tool(self, wanted: Wanted) -> JSON:
        """The listing of the tool that is called.

        It is empty if the call is not of a listed tool.
        """
        name = wanted.params.get("name") if wanted.method == "tools/call" else None
        return next((each for each in self._shown["tools"] if each["name"] == name), {})

    async def _before_tool(self, client: ConsoleClient, wanted: Wanted) -> None:
        """What a host of apps does first: it checks an app's call, or loads the tool's app."""
        tool = self._tool(wanted)
        arguments = digits.restored(encode(wanted.params.get("arguments") or {})).decode()
        uri = apps.page_uri(tool)
        if wanted.from_app:
            apps.require_callable_by_app(tool, wanted.params.get("name"))
            if tool["category"] == "write" and not self._server_asks(tool):
                await self.questions.require_leave(tool["name"], arguments)
        elif uri and self._pose.apps:
            try:
                read = await client.call("resources/read", {"uri": uri}, self._newest_call)
                self._note("app", uri=uri, arguments=arguments, **self.pages.add(uri, read))
            except ProtocolError as error:
                self._note("app", uri=uri, error=error.message)

    def _server_asks(self, tool: JSON) -> bool:
        return bool(tool["confirm"] and self._pose.shows_forms and self._contract["asks_host"])

    @property
    def inbox(self) -> ServerInbox | None:
        """None while the server is not running."""
        return self._inbox if self._client else None

    async def cancel(self) -> None:
        # An asyncio task that is cancelled before its first step would never report its end.
        await asyncio.sleep(0)
        running = self._running
        if running is None or running.cancelling():
            return
        if self._task:
            self._runs.show_late(self._newest_call, "stopping")
            self._spawn(self._follower.cancel(self._task, self._newest_call))
        elif self._client and self._is_caught_up.is_set():
            self._is_caught_up.clear()
            self._spawn(self._catch_up(self._client, running))
        await self._stop_call("The call was cancelled.")

    async def _catch_up(self, client: ConsoleClient, cancelled: asyncio.Task[None]) -> None:
        """A tool that blocks the server's event loop keeps logging until its cancellation is read.

        A log message names no call, so the next call is not sent until then.
        """
        await asyncio.wait([cancelled])
        await client.catch_up()
        self._runs.current_call = None
        self._is_caught_up.set()

    async def _stop_call(self, reason: str) -> None:
        if running := self._running:
            running.cancel(reason)
            await asyncio.wait([running])

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)

    async def ask(self, method: str, params: JSON) -> JSON:
        if method == "roots/list":
            return {"roots": [{"uri": self._target.root.as_uri(), "name": self._target.root.name}]}
        return await self.questions.ask(method, params)

    def on_wire(self, *, sent: bool, message: JSON, text: str) -> None:
        if sent:
            text = digits.restored(text.encode()).decode()
        call = self._runs.call_of_message(message, sent)
        self.feed.add("wire", call=call, sent=sent, summary=summary_of(message), text=text)

    def on_notification(self, method: str, params: JSON) -> None:
        if method == "notifications/progress":
            self._note("progress", params=params)
        elif method == "notifications/message":
            self._note("log", params=params)
        elif method.endswith("/list_changed"):
            self._lists_changed.set()

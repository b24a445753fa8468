"""What the pages share: one server, kept running, and one call at a time.

One at a time, because nothing on stdio says which call a question or a printed line belongs to.
"""

import asyncio
import itertools
import time
from typing import Any

from mcptoolforge._cli.check import findings
from mcptoolforge._cli.dev.client import LISTS, Client
from mcptoolforge._cli.dev.feed import Feed
from mcptoolforge._cli.dev.process import server_process
from mcptoolforge._cli.target import Target
from mcptoolforge._cli.terminal import echo
from mcptoolforge._protocol.jsonrpc import JSON, error_object
from mcptoolforge._protocol.revisions import NEWEST, REVISIONS
from mcptoolforge._tools.spec import FULL_NAME
from mcptoolforge.errors import ProtocolError

# How much of what a server last printed is shown when it dies.
_LAST_WORDS = 8000


class Console:
    def __init__(self, target: Target, reloads: bool) -> None:
        self.feed = Feed()
        # The client that the next start poses as.
        self.revision = NEWEST
        self.asks = True
        self._target = target
        self._is_stale = asyncio.Event()
        self._lists_changed = asyncio.Event()
        self._client: Client | None = None
        self._shown: JSON = {
            **{field: [] for field in LISTS},
            "reloads": reloads,
            "revisions": [
                {"version": each.version, "stateless": each.stateless}
                for each in REVISIONS.values()
            ],
        }
        self._contract: JSON = {}
        self._failure: str | None = None
        self._printed = ""
        self._numbers = itertools.count(1)
        self._newest_call = 0
        self._running: asyncio.Task[None] | None = None
        self._one_question = asyncio.Lock()
        self._answers: dict[int, asyncio.Future[JSON]] = {}

    async def run(self) -> None:
        try:
            while True:
                self._is_stale.clear()
                self._show(status="starting", revision=self.revision.version, asks=self.asks)
                await self._run_server()
                await self._is_stale.wait()
        finally:
            self.feed.close()

    def restart(self) -> None:
        self._is_stale.set()

    async def _run_server(self) -> None:
        self._failure, self._printed = None, ""
        async with server_process(self._target.flags(), self._on_report) as process:
            client = Client(process.send, self, self.revision, self.asks)
            process.on_line = client.receive
            ends = (self._keep_listed(client), process.exited.wait(), self._is_stale.wait())
            tasks = [asyncio.create_task(end) for end in ends]
            try:
                await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            finally:
                self._client = None
                self._show(status="starting")
                for task in tasks:
                    task.cancel()
                reason = "ended" if process.exited.is_set() else "was restarted"
                await self.cancel(f"The server {reason} during this call.")
                client.close()
        if not self._is_stale.is_set():
            ended = f"The server exited with code {process.exit_code}."
            echo(self._failure or ended, err=True)
            self._show(status="failed", error=self._failure or f"{ended}\n{self._printed}".strip())

    async def _keep_listed(self, client: Client) -> None:
        try:
            await client.connect()
            while True:
                self._lists_changed.clear()
                self._show_lists(await client.lists())
                self._client = client
                await self._lists_changed.wait()
        except ProtocolError as error:
            self._failure = f"The server refused to list what it has: {error.message}"

    def _show_lists(self, lists: dict[str, list[JSON]]) -> None:
        """The lists are the wire's. The contract adds what the protocol has no field for."""
        contract = self._contract
        declared = {tool["name"]: tool for tool in contract["tools"]}
        for tool in lists["tools"]:
            known = declared.get(tool.get("_meta", {}).get(FULL_NAME, tool["name"]), {})
            tool |= {key: known.get(key) for key in ("category", "confirm", "scopes", "task")}
        found = [finding._asdict() for finding in findings(contract, lists["tools"])]
        name, version = contract["name"], contract["version"]
        self._show(status="ready", name=name, version=version, findings=found, **lists)

    def _show(self, **changes: Any) -> None:
        self._shown |= changes
        self.feed.set("server", **self._shown)

    def _on_report(self, kind: str, value: Any) -> None:
        if kind == "contract":
            self._contract = value
        elif kind == "failure":
            self._failure = value
        elif kind == "records":
            self.feed.set("records", **value)
        elif kind == "step":
            # A claimed write goes on after its call is cancelled, and so do its steps.
            self.feed.add("step", call=self._newest_call, step=value)
        elif kind == "output":
            echo(value.removesuffix("\n"), err=True)
            self._printed = (self._printed + value)[-_LAST_WORDS:]
            self._note("output", text=value)

    def _note(self, kind: str, **fields: Any) -> None:
        self.feed.add(kind, call=self._running and self._newest_call, **fields)

    def start_call(self, item: str, method: str, params: JSON) -> str | None:
        """`item` is the page's name for what is called. Returns why not, if it cannot start."""
        if self._client is None:
            return "The server is not running."
        if self._running:
            return "Another call is running. Wait for it, or cancel it."
        self._newest_call = next(self._numbers)
        self._running = asyncio.create_task(self._call(self._client, method, params))
        self._note("call", item=item, revision=self._shown["revision"])
        self.feed.set("running", call=self._newest_call)
        return None

    async def _call(self, client: Client, method: str, params: JSON) -> None:
        began = time.perf_counter()
        end: JSON = {"stopped": "The console failed. Its terminal says why."}
        try:
            end = {"result": await client.call(method, params, self._newest_call)}
        except ProtocolError as error:
            end = {"error": error_object(error)}
        except asyncio.CancelledError as reason:
            end = {"stopped": str(reason)}
        finally:
            self._note("end", duration=time.perf_counter() - began, **end)
            self._running = None
            self.feed.set("running", call=None)

    async def cancel(self, reason: str) -> None:
        # A task that is cancelled before its first step would never report its end.
        await asyncio.sleep(0)
        if running := self._running:
            running.cancel(reason)
            await asyncio.wait([running])

    def answer(self, question: int, response: JSON) -> bool:
        waiting = self._answers.pop(question, None)
        if waiting is None or waiting.done():
            return False
        waiting.set_result(response)
        return True

    async def ask(self, method: str, params: JSON) -> JSON:
        if method == "roots/list":
            return {"roots": [{"uri": self._target.root.as_uri(), "name": self._target.root.name}]}
        async with self._one_question:
            number = next(self._numbers)
            self._answers[number] = asyncio.get_running_loop().create_future()
            self.feed.set("question", question={"id": number, "method": method, "params": params})
            try:
                return await self._answers[number]
            finally:
                self._answers.pop(number, None)
                self.feed.set("question", question=None)

    def on_wire(self, *, sent: bool, summary: str, text: str) -> None:
        self._note("wire", sent=sent, summary=summary, text=text)

    def on_notification(self, method: str, params: JSON) -> None:
        if method == "notifications/progress":
            self._note("progress", params=params)
        elif method == "notifications/tasks":
            self._note("progress", params={"message": params.get("statusMessage", "As a task")})
        elif method == "notifications/message":
            self._note("log", params=params)
        elif method.endswith("/list_changed"):
            self._lists_changed.set()

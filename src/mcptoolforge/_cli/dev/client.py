"""An MCP client for either era, as a host would be one."""

import asyncio
import itertools
from collections.abc import Callable
from typing import Any, Protocol

from mcptoolforge._protocol import revisions
from mcptoolforge._protocol.jsonrpc import INTERNAL_ERROR, JSON, decode, encode, present
from mcptoolforge._protocol.revisions import Revision
from mcptoolforge._version import __version__
from mcptoolforge.errors import ProtocolError

# The field of each list's result, with its method and the capability that offers it.
LISTS = {
    "tools": ("tools/list", "tools"),
    "resources": ("resources/list", "resources"),
    "resourceTemplates": ("resources/templates/list", "resources"),
    "prompts": ("prompts/list", "prompts"),
}
_INFO = {"name": "mcptoolforge-console", "version": __version__}


class Host(Protocol):
    """What a client shows things to, and gets its answers from."""

    def on_wire(self, *, sent: bool, summary: str, text: str) -> None: ...

    def on_notification(self, method: str, params: JSON) -> None: ...

    async def ask(self, method: str, params: JSON) -> JSON:
        """The response to a question, or `{"error": ...}`."""


class Client:
    def __init__(
        self, send: Callable[[bytes], None], host: Host, revision: Revision, asks: bool
    ) -> None:
        self._write = send
        self._host = host
        self._revision = revision
        self._capabilities: JSON = {}
        if asks:
            self._capabilities |= {"sampling": {}, "roots": {}}
        if asks and "form question" not in revision.lacks:
            has_modes = "url question" not in revision.lacks
            self._capabilities["elicitation"] = {"form": {}, "url": {}} if has_modes else {}
        if revision.stateless:
            self._capabilities["extensions"] = {revisions.TASKS_EXTENSION: {}}
        self._offered: JSON = {}
        self._ids = itertools.count(1)
        self._replies: dict[Any, asyncio.Future[JSON]] = {}
        self._answering: set[asyncio.Task[None]] = set()

    async def connect(self) -> None:
        if self._revision.stateless:
            self._offered = (await self._request("server/discover", {}))["capabilities"]
            wanted = {f"{capability}ListChanged": True for _, capability in LISTS.values()}
            self._begin("subscriptions/listen", {"notifications": wanted})
            return
        hello = {
            "protocolVersion": self._revision.version,
            "capabilities": self._capabilities,
            "clientInfo": _INFO,
        }
        self._offered = (await self._request("initialize", hello))["capabilities"]
        self._send(method="notifications/initialized")
        if "logging" in self._offered:
            await self._request("logging/setLevel", {"level": "debug"})

    async def lists(self) -> dict[str, list[JSON]]:
        found: dict[str, list[JSON]] = {field: [] for field in LISTS}
        for field, (method, capability) in LISTS.items():
            params: JSON | None = {} if capability in self._offered else None
            while params is not None:
                page = await self._request(method, params)
                found[field] += page[field]
                params = present(cursor=page.get("nextCursor")) or None
        return found

    async def call(self, method: str, params: JSON, progress_token: int) -> JSON:
        """The final result, after every round of questions, and after a task has ended."""
        params = {**params, "_meta": {"progressToken": progress_token}}
        try:
            result = await self._request(method, params)
            while result.get("resultType") == "input_required":
                answers = await self._answers(result.get("inputRequests", {}))
                again = present(inputResponses=answers, requestState=result.get("requestState"))
                result = await self._request(method, params | again)
            return await self._follow(result) if result.get("resultType") == "task" else result
        finally:
            for unanswered in self._answering:
                unanswered.cancel()

    async def _answers(self, requests: JSON) -> JSON:
        return {
            key: await self._host.ask(request["method"], request.get("params", {}))
            for key, request in requests.items()
        }

    async def _follow(self, task: JSON) -> JSON:
        named = {"taskId": task["taskId"]}
        answered: set[str] = set()
        try:
            while True:
                task = await self._request("tasks/get", named)
                if task["status"] not in ("working", "input_required"):
                    break
                self._host.on_notification("notifications/tasks", task)
                asked = task.get("inputRequests", {})
                if fresh := {key: asked[key] for key in asked if key not in answered}:
                    answers = await self._answers(fresh)
                    await self._request("tasks/update", named | {"inputResponses": answers})
                    answered.update(fresh)
                await asyncio.sleep(task.get("pollIntervalMs", 1000) / 1000)
        except asyncio.CancelledError:
            self._begin("tasks/cancel", named)
            raise
        if task["status"] != "completed":
            cancelled = {"code": INTERNAL_ERROR, "message": "The task was cancelled."}
            raise _failure(task.get("error", cancelled))
        return dict(task["result"])

    async def _request(self, method: str, params: JSON) -> JSON:
        request_id = self._begin(method, params)
        self._replies[request_id] = asyncio.get_running_loop().create_future()
        try:
            reply = await self._replies[request_id]
        except asyncio.CancelledError:
            if method in revisions.TARGET_PARAM:
                self._send(method="notifications/cancelled", params={"requestId": request_id})
            raise
        finally:
            del self._replies[request_id]
        if "error" in reply:
            raise _failure(reply["error"])
        return dict(reply["result"])

    def _begin(self, method: str, params: JSON) -> int:
        if self._revision.stateless:
            meta = {
                revisions.META_VERSION: self._revision.version,
                revisions.META_CLIENT: _INFO,
                revisions.META_CAPABILITIES: self._capabilities,
                revisions.META_LOG_LEVEL: "debug",
            }
            params = {**params, "_meta": params.get("_meta", {}) | meta}
        self._send(id=(request_id := next(self._ids)), method=method, params=params)
        return request_id

    def _send(self, **message: Any) -> None:
        line = encode({"jsonrpc": "2.0", **message})
        self._host.on_wire(sent=True, summary=_summary(message), text=line.decode())
        self._write(line)

    def receive(self, line: bytes) -> None:
        message = decode(line)
        self._host.on_wire(sent=False, summary=_summary(message), text=line.decode())
        if "method" not in message:
            reply = self._replies.get(message.get("id"))
            if reply and not reply.done():
                reply.set_result(message)
        elif "id" in message:
            self._answering.add(answering := asyncio.create_task(self._answer(message)))
            answering.add_done_callback(self._answering.discard)
        else:
            self._host.on_notification(message["method"], message.get("params", {}))

    async def _answer(self, request: JSON) -> None:
        response = await self._host.ask(request["method"], request.get("params", {}))
        reply = {"error": response["error"]} if "error" in response else {"result": response}
        self._send(id=request["id"], **reply)


def _failure(error: JSON) -> ProtocolError:
    return ProtocolError(error["code"], error["message"], error.get("data"))


def _summary(message: JSON) -> str:
    kind = message.get("method") or ("error" if "error" in message else "result")
    if message.get("result", {}).get("resultType") in ("input_required", "task"):
        kind = message["result"]["resultType"]
    return f"{kind} #{message['id']}" if "id" in message else str(kind)

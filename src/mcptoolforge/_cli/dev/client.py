"""The console as a host: what it declares, and what it shows of the wire."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping
from typing import Protocol

from mcptoolforge._client.conversation import LISTS, through_rounds, whole_list
from mcptoolforge._client.errors import ClientError, RemoteError
from mcptoolforge._client.link import Link, Receiver
from mcptoolforge._client.session import INFO, ClientSession, SessionListener
from mcptoolforge._protocol import revisions
from mcptoolforge._protocol.apps import APPS_EXTENSION, PAGE_TYPE
from mcptoolforge._protocol.jsonrpc import JSON, decode, encode
from mcptoolforge._protocol.revisions import Revision
from mcptoolforge.errors import ProtocolError

__all__ = ["LISTS", "ConsoleClient", "summary_of"]


class ConsoleListener(SessionListener, Protocol):
    def on_wire(self, *, sent: bool, message: JSON, text: str) -> None: ...


class _ShownLink(Link):
    """The console starts and stops the process itself."""

    def __init__(self, write: Callable[[bytes], None], host: ConsoleListener) -> None:
        self._write = write
        self._host = host

    async def open(self, receiver: Receiver) -> None:
        pass

    def send(self, message: JSON, headers: Mapping[str, str] | None = None) -> None:
        line = encode(message)
        self._host.on_wire(sent=True, message=message, text=line.decode())
        self._write(line)


class ConsoleClient:
    def __init__(
        self,
        send: Callable[[bytes], None],
        host: ConsoleListener,
        revision: Revision,
        asks: bool,
        apps: bool,
    ) -> None:
        self._host = host
        self._revision = revision
        info = INFO | {"name": "mcptoolforge-console"}
        capabilities = _capabilities(revision, asks, apps)
        self._session = ClientSession(_ShownLink(send, host), host, capabilities, info)
        self.has_tasks = revision.stateless

    def receive(self, line: bytes) -> None:
        self._host.on_wire(sent=False, message=decode(line), text=line.decode())
        self._session.receive(line)

    async def connect(self) -> None:
        try:
            await self._session.open(self._revision)
        except RemoteError as error:
            raise ProtocolError(error.code, error.message, error.data) from None
        if self._revision.stateless:
            wanted = {f"{capability}ListChanged": True for _, capability in LISTS.values()}
            listen = self._try("subscriptions/listen", {"notifications": wanted})
            self._listening = asyncio.create_task(listen)
        elif self._session.declares("logging"):
            await self.request("logging/setLevel", {"level": "debug"})

    async def lists(self) -> dict[str, list[JSON]]:
        return {
            field: await whole_list(self.request, field) if self._session.declares(needs) else []
            for field, (_, needs) in LISTS.items()
        }

    async def call(self, method: str, params: JSON, progress_token: int) -> JSON:
        """The result after every round of questions. It may be a task."""
        params = {**params, "_meta": {"progressToken": progress_token}}
        try:
            return await through_rounds(self.request, method, params, self.answer)
        finally:
            self._session.drop_questions()

    async def answer(self, key: str, request: JSON) -> JSON:
        return await self._host.ask(request["method"], request["params"])

    async def request(self, method: str, params: JSON) -> JSON:
        if self._revision.stateless:
            params = params | {
                "_meta": params.get("_meta", {}) | {revisions.META_LOG_LEVEL: "debug"}
            }
        try:
            return await self._session.request(method, params)
        except RemoteError as error:
            raise ProtocolError(error.code, error.message, error.data) from None

    async def catch_up(self) -> None:
        """Wait until the server has read all that was sent to it."""
        await self._try("server/discover" if self._revision.stateless else "ping", {})

    async def _try(self, method: str, params: JSON) -> None:
        with contextlib.suppress(ProtocolError, ClientError):
            await self.request(method, params)

    def close(self) -> None:
        self._session.lose("the server has ended")


def _capabilities(revision: Revision, asks: bool, apps: bool) -> JSON:
    capabilities: JSON = {}
    if asks:
        capabilities |= {"sampling": {}, "roots": {}}
    if asks and "form question" not in revision.lacks:
        has_modes = "url question" not in revision.lacks
        capabilities["elicitation"] = {"form": {}, "url": {}} if has_modes else {}
    if revision.stateless:
        capabilities["extensions"] = {revisions.TASKS_EXTENSION: {}}
    if apps:
        capabilities.setdefault("extensions", {})[APPS_EXTENSION] = {"mimeTypes": [PAGE_TYPE]}
    return capabilities


def summary_of(message: JSON) -> str:
    kind = message.get("method") or ("error" if "error" in message else "result")
    if message.get("result", {}).get("resultType") in ("input_required", "task"):
        kind = message["result"]["resultType"]
    return f"{kind} #{message['id']}" if "id" in message else str(kind)

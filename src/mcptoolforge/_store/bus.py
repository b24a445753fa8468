"""Messages between the replicas of one server, through their store."""

import asyncio
import contextlib
import secrets
import threading
from collections.abc import Callable

from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._store.records import Records
from mcptoolforge.errors import StoreError


class Bus:
    def __init__(self, records: Records) -> None:
        self._records = records
        self._replica = secrets.token_hex(8)
        self._receivers: dict[str, Callable[[JSON], None]] = {}
        self._listening: asyncio.Event | None = None
        self._stopped = threading.Event()

    async def publish(self, topic: str, body: JSON) -> None:
        """Send `body` to every replica except this one."""
        await self._records.publish({"topic": topic, "from": self._replica, "body": body})

    async def listen(self, topic: str, receiver: Callable[[JSON], None]) -> None:
        """Once this returns, `receiver` gets whatever is published while the store is up."""
        self._receivers[topic] = receiver
        if self._listening is None:
            self._listening = asyncio.Event()
            arguments = asyncio.get_running_loop(), self._listening
            threading.Thread(target=self._receive, args=arguments, daemon=True).start()
        await self._listening.wait()

    def _receive(self, loop: asyncio.AbstractEventLoop, listening: asyncio.Event) -> None:
        newest: int | None = None
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            while not self._stopped.is_set():
                try:
                    newest, messages = self._records.receive(newest)
                except StoreError:
                    loop.call_soon_threadsafe(listening.set)
                    self._stopped.wait(0.5)
                    continue
                if not listening.is_set():
                    loop.call_soon_threadsafe(listening.set)
                for message in messages:
                    receiver = self._receivers.get(message["topic"])
                    if receiver and message["from"] != self._replica:
                        loop.call_soon_threadsafe(receiver, message["body"])

    def close(self) -> None:
        self._stopped.set()

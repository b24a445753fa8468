"""One run of a server, from start-up to shutdown: what all its calls share."""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable, Coroutine
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from mcptoolforge._protocol.content import EmbeddedResource
from mcptoolforge._runtime.call import Call
from mcptoolforge._runtime.settings import Settings

if TYPE_CHECKING:
    from mcptoolforge._runtime.events import Subscriber
    from mcptoolforge._store import Store

T = TypeVar("T")

logger = logging.getLogger("mcptoolforge")

MOST_THREADS = 64


class Run:
    read_resource: Callable[[Call, str], Awaitable[EmbeddedResource]]

    def __init__(self, name: str, entrypoint: str, settings: Settings) -> None:
        self.name = name
        self.entrypoint = entrypoint
        self.settings = settings
        self.subscribers: list[Subscriber] = []
        # What each server's lifespan yielded: the root's, and those of mounted ones.
        self.lifespans: dict[object, Any] = {}
        self.overrides: list[dict[Callable[..., Any], Callable[..., Any]]] = []
        self.threads = asyncio.Semaphore(MOST_THREADS)
        # Work that shutdown waits for, though no request may be waiting for it.
        self.background: set[asyncio.Future[Any]] = set()
        self.transport = "stdio"

    @property
    def store_url(self) -> str | None:
        """The store that was asked for, if any was."""
        return self.settings.store or os.environ.get("MCPTOOLFORGE_STORE") or None

    @cached_property
    def store(self) -> "Store":
        from mcptoolforge._store import Store
        from mcptoolforge._store.locations import default_url

        url = self.store_url or default_url(self.name, self.entrypoint)
        return Store(url, self.name, self.settings.audit_retention_days)

    @property
    def has_opened_store(self) -> bool:
        return "store" in vars(self)

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self.background.add(task)
        task.add_done_callback(self.background.discard)
        return task

    def close(self) -> None:
        if self.has_opened_store:
            self.store.close()

"""One run of a server, from start-up to shutdown: what all its calls share."""

import asyncio
import logging
import os
import time
from collections.abc import Callable, Coroutine
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from mcptoolforge._run.events import Subscriber
from mcptoolforge._run.launch import Launch
from mcptoolforge._run.pool import ThreadPool
from mcptoolforge._run.settings import Settings
from mcptoolforge._store.clock import Clock

if TYPE_CHECKING:
    from mcptoolforge._run.auth_service import AuthService
    from mcptoolforge._run.authenticator import CallerAuthenticator
    from mcptoolforge._run.protected import ProtectedEntry, SharedRules
    from mcptoolforge._store.bus import Bus
    from mcptoolforge._store.store import Store

T = TypeVar("T")

logger = logging.getLogger("mcptoolforge")


class Run:
    def __init__(
        self,
        name: str,
        entrypoint: str,
        settings: Settings,
        protected: "ProtectedEntry | None" = None,
    ) -> None:
        # Set if a host started this server from an entry that `protect` wrote.
        self.protected = protected
        self.entrypoint = entrypoint
        self.settings = settings
        # The server's name in the store. In the shared store it includes the host, because entries
        # of several hosts may have the same name.
        self.name = str(protected) if self.uses_shared_store else name
        self.shared_rules: SharedRules | None = None
        self.launch = Launch(entrypoint)
        self.clock = Clock()
        # The bytes of each rules file that are in force.
        self.rules_files: dict[Path, bytes] = {}
        # Gives all the scopes that a tool, resource or prompt needs. The dispatcher sets it.
        self.scopes_of: Callable[[Any], tuple[str, ...]]
        self.subscribers: list[Subscriber] = []
        # Subscribers that environment variables turned on, and that no server declared.
        self.own_subscribers: list[Subscriber] = []
        # What each server's lifespan yielded: the root's, and those of mounted ones.
        self.lifespans: dict[object, Any] = {}
        self.overrides: list[dict[Callable[..., Any], Callable[..., Any]]] = []
        # For metrics, this function gets the tool and the decision of each claim and each refusal.
        self.on_decision: Callable[[str, str], None] | None = None
        # By caller, the untrusted results of writes that the store could not take yet.
        self.unstored_exposures: dict[str, str] = {}
        # The patterns under the key `secrets` of rules files: the root's, and mounted servers'.
        self.secret_names: dict[object, tuple[str, ...]] = {}
        self.threads = ThreadPool()
        # Work that shutdown waits for, though no request may be waiting for it.
        self.background: set[asyncio.Future[Any]] = set()
        self.transport = "stdio"
        # Set by the HTTP transport, if `auth` is a provider.
        self.auth: AuthService | None = None
        # Set by the HTTP transport, if there is any `auth`.
        self.authenticator: CallerAuthenticator | None = None
        # Set over HTTP if there is an `inbox`, and by the console and the test client.
        self.has_inbox = False
        self.has_workers = False
        # Set by the stdio transport, whose one connection lasts as long as the run.
        self.has_one_client = False
        # The gateway sets this once it has served an upstream's own page (an MCP App). That page
        # may stay open in the host after its tool is gone.
        self.has_served_foreign_app = False
        self._owns_store = True
        # When shutdown stops waiting, once it has begun.
        self.deadline: float | None = None

    @property
    def is_stopping(self) -> bool:
        return self.deadline is not None

    @property
    def without_elicitation(self) -> str:
        default = "approve" if self.transport == "stdio" or self.has_inbox else "refuse"
        return self.settings.without_elicitation or default

    @property
    def may_show_cards(self) -> bool:
        """Whether cards may be shown in the host.

        Over HTTP the operator must turn cards on, because a remote host sees the card's secret.
        """
        if self.has_served_foreign_app:
            return False
        default = "approve" if self.transport == "stdio" else None
        return (self.settings.without_elicitation or default) in ("approve", "page")

    @property
    def launch_digest(self) -> str | None:
        """None over HTTP: replicas differ in their environment, and are still one server."""
        return self.launch.digest if self.transport == "stdio" else None

    @property
    def ask_host(self) -> bool:
        return bool(self.settings.ask_host)

    @property
    def time_left(self) -> float:
        return max((self.deadline or 0) - time.monotonic(), 0)

    @property
    def store_url(self) -> str | None:
        """The store that was asked for, if any was."""
        return self.settings.store or os.environ.get("MCPTOOLFORGE_STORE") or None

    @cached_property
    def store(self) -> "Store":
        from mcptoolforge._store.database import OpenedBy
        from mcptoolforge._store.store import Store

        days = self.settings.audit_retention_days
        return Store(self.where_store_is(), self.name, OpenedBy.SERVER, days, self.clock)

    @property
    def has_opened_store(self) -> bool:
        return "store" in vars(self)

    def where_store_is(self) -> str:
        from mcptoolforge._store.locations import default_url, shared_url

        if self.uses_shared_store:
            return shared_url()
        return self.store_url or default_url(self.name, self.entrypoint)

    @property
    def uses_shared_store(self) -> bool:
        return self.protected is not None and not self.store_url

    @cached_property
    def earlier_stores(self) -> "list[Store]":
        """Where a protected server kept its keys, budgets and pins before, the likeliest first."""
        if not (self.protected and self.uses_shared_store):
            return []
        from mcptoolforge._store.database import OpenedBy
        from mcptoolforge._store.finding import earlier_places
        from mcptoolforge._store.store import Store

        places = earlier_places(self.protected.name, self.entrypoint, self.protected.former_name)
        return [Store(url, name, OpenedBy.SERVER, clock=self.clock) for url, name in places]

    @property
    def has_remote_store(self) -> bool:
        return (self.store_url or "").startswith(("postgresql://", "postgres://"))

    @property
    def has_replicas(self) -> bool:
        """Whether other processes may serve the same clients."""
        return self.has_workers or (self.has_remote_store and self.transport != "stdio")

    @cached_property
    def bus(self) -> "Bus":
        from mcptoolforge._store.bus import Bus

        return Bus(self.store.records)

    def borrow_store(self, store: "Store") -> None:
        """Use a store that outlasts this run."""
        self.store, self.clock, self._owns_store = store, store.clock, False

    def note_decision(self, tool: str | None, decision: str | None) -> None:
        if self.on_decision and tool and decision:
            self.on_decision(tool, decision)

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self.background.add(task)
        task.add_done_callback(self.background.discard)
        return task

    def close(self) -> None:
        if "bus" in vars(self):
            self.bus.close()
        if self._owns_store and self.has_opened_store:
            self.store.close()
        for store in vars(self).get("earlier_stores", ()):
            store.close()


def show_logs() -> None:
    """Send the log to stderr, unless the program has set up logging itself."""
    if not logger.hasHandlers():
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        logger.addHandler(handler)
        logger.setLevel(logger.level or logging.INFO)

"""The interface through which a gateway serves other servers' entries."""

import enum
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Protocol

from mcptoolforge._calls.call import Handler
from mcptoolforge._catalog.registry import Registry
from mcptoolforge._catalog.resources import Resources
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._run.callers import Caller
from mcptoolforge._run.run import Run
from mcptoolforge._tools.guarding import Guards

if TYPE_CHECKING:
    from mcptoolforge._catalog.access import Access
    from mcptoolforge._store.store import Store


class Purpose(enum.Enum):
    SERVE = enum.auto()
    # A command wants to see what is offered. Nothing is called, and the store is not used.
    LOOK = enum.auto()


class RulesCheck(Protocol):
    def __call__(self, *, trusts_lists: bool = False) -> bool:
        """Raises `ConfigurationError` for a rule that fits no tool. False if it cannot tell yet."""


class Relay(Protocol):
    def instructions_for(self, caller: Caller, access: "Access") -> str | None:
        """The instructions of the other servers that this caller may use."""

    @property
    def extensions(self) -> JSON:
        """The extensions that the other servers declare."""

    def apply_rules_files(self, run: Run) -> None:
        """Apply the top-level keys of the rules files again, after the files have changed."""

    def health(self) -> dict[str, str]: ...

    def prefixes(self) -> dict[str, str]:
        """Maps each upstream's name to the prefix of its tool names."""

    def addresses(self) -> set[tuple[str, str]]:
        """The name and the URL of each upstream that has a URL."""

    def prefixes_of_down(self) -> dict[str, str]:
        """Maps the tool name prefix of each upstream that is down to that upstream's name."""

    def wrap(
        self,
        root: Registry,
        handlers: dict[str, Handler],
        guards: Guards,
        access: "Access",
        resources: Resources,
    ) -> None:
        """Wrap the handlers of one run of `root` in the relay's, and add extensions' methods."""

    def connected(self, run: Run, purpose: Purpose) -> AbstractAsyncContextManager[None]: ...

    async def wait_for_rules(self, check: RulesCheck) -> None:
        """Wait for a slow server, if the rules do not fit the tools that are known without it."""

    def after_first_listing(self, notify: Callable[[], None]) -> None:
        """Call `notify` when the tools of an upstream with people's accounts first become known."""

    async def show_stored_tools(self, store: "Store") -> None:
        """Add the tools that people have listed with their own accounts. Nothing is stored."""

    def begin_stopping(self) -> None: ...

"""The interface between the dispatcher and extensions of the protocol."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

from mcptoolforge._calls.call import Call, Handler
from mcptoolforge._catalog.registry import Registry
from mcptoolforge._catalog.resources import Resources
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.outcomes import Outcome
from mcptoolforge._run.run import Run
from mcptoolforge._tools.toolbox import Toolbox


class Host(Protocol):
    """The dispatcher, as an extension sees it."""

    @property
    def run(self) -> Run: ...

    @property
    def registry(self) -> Registry: ...

    @property
    def toolbox(self) -> Toolbox: ...

    @property
    def resources(self) -> Resources: ...

    async def round(self, call: Call) -> Outcome:
        """Makes one pass of a call, and raises only `ProtocolError`, or a cancellation."""


class Method(NamedTuple):
    handle: Handler
    # The parameter that clients mirror in the header Mcp-Name, if there is one.
    named_by: str | None = None


class Extension(Protocol):
    """An extension of the protocol. Each loads its code on first use, so an unused one is free."""

    @property
    def id(self) -> str: ...

    @property
    def methods(self) -> Mapping[str, Method]:
        """The extension's methods, which are served only to the revisions that have extensions."""

    def capability(self) -> JSON | None:
        """What the server declares under the id. None while it has no use for the extension."""

    def check(self) -> None:
        """Raise `ConfigurationError` if the server's declarations cannot work."""

    def start(self) -> None: ...

    async def stop(self) -> None: ...

"""A server's own lists, as code for the other frameworks reads them."""

import re
from collections.abc import Callable, Generator, Iterable
from types import SimpleNamespace

from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._tools.spec import Tool

_OPTIONAL = ("title", "description", "annotations", "icons", "outputSchema", "mimeType", "_meta")


def as_listed(wire: JSON) -> SimpleNamespace:
    """A list item with each field under two names: camelCase, as in SDK 1, and snake_case."""
    fields = dict.fromkeys(_OPTIONAL) | wire
    pythonic = {re.sub("([A-Z])", r"_\1", key).lower().lstrip("_"): fields[key] for key in fields}
    listed = SimpleNamespace(**fields | pythonic)
    listed.tags = set((listed.meta or {}).get("tags", ()))
    if "inputSchema" in wire:
        listed.parameters = wire["inputSchema"]
    return listed


class AwaitableTools(list[Tool]):
    """A list of our `Tool` objects. Awaiting it gives the tools in the other frameworks' form."""

    def __init__(self, tools: Iterable[Tool], listed: Callable[[], list[SimpleNamespace]]) -> None:
        super().__init__(tools)
        self._listed = listed

    def __await__(self) -> Generator[None, None, list[SimpleNamespace]]:
        yield
        return self._listed()

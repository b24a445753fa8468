"""The settings of an `Inbox`, once they have been checked."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from mcptoolforge._calls.callers import Principal
from mcptoolforge._inbox.notices.destinations import Destination


class Config(NamedTuple):
    auth: Any = None
    destinations: Sequence[Destination] = ()
    settle: str | None = None
    # The server's public address, without the inbox's own path.
    url: str | None = None
    identify: Callable[[Principal], str | None] | None = None
    most_waiting: int = 100

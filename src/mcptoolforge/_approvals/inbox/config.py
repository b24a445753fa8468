"""The settings of an `Inbox`, once they have been checked."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from mcptoolforge._approvals.notices.destinations import Destination
from mcptoolforge._run.callers import Principal


class Config(NamedTuple):
    auth: Any = None
    destinations: Sequence[Destination] = ()
    settle: str | None = None
    # The server's public address, without the inbox's own path.
    url: str | None = None
    identify: Callable[[Principal], str | None] | None = None
    most_waiting: int = 100

"""Where the inbox is, and the settings of an `Inbox` once they have been checked."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from mcptoolforge._run.callers import Principal

if TYPE_CHECKING:
    from mcptoolforge._approvals.notices.destinations import Destination

INBOX_PATH = "/approvals"
# The files of the inbox's page, which the card and the console use too.
STATIC = Path(__file__).with_name("static")


class InboxConfig(NamedTuple):
    auth: Any = None
    destinations: "Sequence[Destination]" = ()
    settle: str | None = None
    # The server's public address, without the inbox's own path.
    url: str | None = None
    identify: Callable[[Principal], str | None] | None = None
    most_waiting: int = 100
    # The prefix that `identify` puts before a subject. Only the built-in `identify` has one.
    subject_prefix: str = ""

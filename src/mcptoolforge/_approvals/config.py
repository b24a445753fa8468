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
    # What `identify` puts before a person's subject, if it is the server's own and not the user's.
    subject_prefix: str = ""

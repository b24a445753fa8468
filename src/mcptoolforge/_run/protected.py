"""Which entry of which host a protected server is."""

import re
from typing import NamedTuple

# For an entry that version 0.2.0 wrote, if the hosts' files do not show whose it is.
UNKNOWN_HOST = "unknown"
_IN_STORE = re.compile(r"(.*?) \(([a-z][a-z-]*)(?: in (.+))?\)", re.DOTALL)


class ProtectedEntry(NamedTuple):
    """This stays the same when the entry's command, arguments or variables change."""

    host: str
    name: str
    # The project's folder, if the entry is not for all of the user's projects.
    folder: str | None = None

    def __str__(self) -> str:
        """The name under which the shared store keeps all that belongs to this entry."""
        place = f"{self.host} in {self.folder}" if self.folder else self.host
        return f"{self.name} ({place})"

    @classmethod
    def parse(cls, text: str) -> "ProtectedEntry | None":
        """The reverse of `str`. None for the name of any other server."""
        found = _IN_STORE.fullmatch(text)
        return cls(found[2], found[1], found[3]) if found else None

"""Which entry of which host a protected server is."""

import re
from collections.abc import Awaitable, Callable
from typing import NamedTuple, Protocol

# The host's name for an entry that version 0.2.0 wrote, if no host's file shows whose entry it is.
UNKNOWN_HOST = "unknown"
_IN_STORE = re.compile(r"(.*?) \(([a-z][a-z-]*)(?: in (.+))?\)", re.DOTALL)


class ProtectedEntry(NamedTuple):
    """Identifies an entry, even after its command, arguments or variables have changed."""

    host: str
    name: str
    # The project's folder, if the entry is not for all of the user's projects.
    folder: str | None = None

    def __str__(self) -> str:
        """The name under which the shared store keeps all that belongs to this entry."""
        return f"{self.name} ({self.place})"

    @property
    def place(self) -> str:
        return f"{self.host} in {self.folder}" if self.folder else self.host

    @property
    def former_name(self) -> str | None:
        """The entry's name in the shared store from before `protect` recorded its host."""
        return None if self.host == UNKNOWN_HOST else str(ProtectedEntry(UNKNOWN_HOST, self.name))

    @classmethod
    def parse(cls, text: str) -> "ProtectedEntry | None":
        """The reverse of `str`. None for the name of any other server."""
        found = _IN_STORE.fullmatch(text)
        return cls(found[2], found[1], found[3]) if found else None


class SharedRules(Protocol):
    """The rules file of all protected servers, as `_rules/shared_watch.py` keeps it in force."""

    @property
    def suspension(self) -> str | None: ...

    def stop_writing(self) -> None: ...

    def note_tools(self, tools: dict[str, list[str]]) -> None: ...

    def note_failure(self, failure: str | None) -> None: ...

    def begin(
        self, apply: Callable[[], None], find_labels: Callable[[], dict[str, list[str]]]
    ) -> None: ...

    async def keep(self, record: Callable[[], Awaitable[None]]) -> None: ...

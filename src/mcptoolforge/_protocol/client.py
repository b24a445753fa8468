"""What a client has said of itself, and what follows from that."""

from collections.abc import Callable
from typing import NamedTuple

from mcptoolforge._protocol.apps import APPS_EXTENSION, PAGE_TYPE
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.revisions import Revision
from mcptoolforge._protocol.values import clipped, one_line
from mcptoolforge.errors import MissingCapabilityError

_LONGEST_NAME = 100


class Client:
    """What a client says of itself, in one request's `_meta`, or from a handshake."""

    __slots__ = ("capabilities", "info", "log_level", "on_roots_changed", "revision")

    def __init__(
        self, revision: Revision, capabilities: JSON, info: object, log_level: str | None
    ) -> None:
        self.revision = revision
        self.capabilities = capabilities
        self.info = info
        self.log_level = log_level
        self.on_roots_changed: Callable[[], None] | None = None

    @property
    def name(self) -> str | None:
        """The name and version that the client gives itself, for the trail."""
        if not (isinstance(self.info, dict) and isinstance(self.info.get("name"), str)):
            return None
        version = self.info.get("version")
        words = [self.info["name"], version] if isinstance(version, str) else [self.info["name"]]
        return one_line(clipped(" ".join(words), _LONGEST_NAME))

    @property
    def shows_apps(self) -> bool:
        """Whether the client shows apps.

        Unlike other extensions, this one may be declared in any revision.
        """
        extensions = self.capabilities.get("extensions")
        if not isinstance(extensions, dict):
            return False
        declared = extensions.get(APPS_EXTENSION)
        if not isinstance(declared, dict):
            return False
        types = declared.get("mimeTypes", [PAGE_TYPE])
        return isinstance(types, list) and PAGE_TYPE in types


class Abilities(NamedTuple):
    """What can be asked of the client during one call."""

    revision: Revision
    capabilities: JSON

    def declared(self, capability: str) -> JSON | None:
        found = self.capabilities.get(capability)
        return found if isinstance(found, dict) else None

    @property
    def can_show_forms(self) -> bool:
        modes = self.declared("elicitation")
        if modes is None or "form question" in self.revision.lacks:
            return False
        return "form" in modes or "url" not in modes

    @property
    def can_open_urls(self) -> bool:
        modes = self.declared("elicitation") or ()
        return "url" in modes and "url question" not in self.revision.lacks

    def has_extension(self, extension: str) -> bool:
        if "extensions" in self.revision.lacks:
            return False
        return extension in (self.declared("extensions") or {})

    def require_extension(self, extension: str, subject: str) -> None:
        if not self.has_extension(extension):
            message = f"{subject} needs a client that declares the extension {extension}."
            raise MissingCapabilityError(message, {"extensions": {extension: {}}})

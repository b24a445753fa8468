"""Encrypting what the store must keep whole for a time, such as results and arguments."""

import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from mcptoolforge.errors import StoreError

if TYPE_CHECKING:
    from mcptoolforge._secrets.ciphers import Cipher


class MissingKeyError(StoreError):
    """Something was encrypted with a key that this process lacks. Another replica may have it."""

    def __init__(self) -> None:
        super().__init__(
            "The store cannot be used for this call: its data is encrypted with a key that this "
            "process lacks. The server's operator can add that key to the store's key file, or "
            "to MCPTOOLFORGE_KEYS if that is set."
        )


class Sealer:
    def __init__(self, cipher: "Callable[[], Cipher]") -> None:
        """`cipher` is called at the first use, since it reads the keys and loads a library."""
        self._cipher = cipher

    def require_key(self) -> None:
        self._cipher()

    def seal(self, text: str | None) -> str | None:
        return None if text is None else self._cipher().seal_text(text)

    def open(self, stored: str | None) -> str | None:
        """JSON is returned as it is, since formats 1 and 2 stored it unencrypted."""
        if stored is None or stored.startswith(("{", "[")):
            return stored
        text = self._cipher().open_text(stored)
        if text is None:
            raise MissingKeyError
        return text

    def seal_document(self, document: dict[str, Any]) -> dict[str, Any]:
        return {"sealed": self.seal(json.dumps(document))}

    def open_document(self, stored: dict[str, Any]) -> dict[str, Any]:
        if "sealed" not in stored:
            return stored  # Formats 1 and 2 stored it unencrypted.
        return dict(json.loads(str(self.open(stored["sealed"]))))

"""Encryption with the operator's keys. The newest key seals, and any key opens."""

import base64
import json
from collections.abc import Sequence
from typing import Any

from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF


class Cipher:
    def __init__(self, keys: Sequence[str], context: Sequence[str]) -> None:
        """What is sealed opens only in the same `context`, even if the keys are shared."""
        info = json.dumps(list(context)).encode()
        derived = [HKDF(SHA256(), 32, None, info).derive(key.encode()) for key in keys]
        self._fernet = MultiFernet([Fernet(base64.urlsafe_b64encode(key)) for key in derived])

    def seal(self, content: dict[str, Any]) -> str:
        text = json.dumps(content, separators=(",", ":"))
        return self._fernet.encrypt(text.encode()).decode().rstrip("=")

    def open(self, sealed: str) -> dict[str, Any] | None:
        try:
            padded = sealed + "=" * (-len(sealed) % 4)
            content: dict[str, Any] = json.loads(self._fernet.decrypt(padded))
        except (InvalidToken, ValueError):
            return None
        return content

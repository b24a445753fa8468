"""Encryption for what a login stores or hands out."""

import enum
import hashlib
from functools import cached_property

from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._run.run import Run
from mcptoolforge._secrets.ciphers import Cipher
from mcptoolforge._secrets.keys import require_keys


class Use(enum.Enum):
    """What a value is sealed for. Each use has its own keys, so a value opens for no other use."""

    ACCESS = "access token"
    REFRESH = "refresh token"
    CLIENT = "client id"
    CODE = "code"
    CONSENT = "consent"
    COOKIE = "cookie"
    SESSION = "session"
    SIGN_IN = "sign-in"
    SIGN_IN_COOKIE = "sign-in cookie"


class Seals:
    def __init__(self, run: Run, context: list[str]) -> None:
        """What is sealed opens only in the same `context`, even if the keys are shared."""
        self._run = run
        self._context = context
        # This reads only the environment. A SQLite store gets its key file at the first need.
        require_keys(run.store_url if run.has_remote_store else None)

    @cached_property
    def _ciphers(self) -> dict[Use, Cipher]:
        keys = require_keys(self._run.store.database.location)
        return {use: Cipher(keys, ["mcptoolforge login", use.value, *self._context]) for use in Use}

    def seal(self, use: Use, content: JSON) -> str:
        return self._ciphers[use].seal(content)

    def open(self, use: Use, sealed: str) -> JSON | None:
        return self._ciphers[use].open(sealed)


def digest(secret: str) -> str:
    """Hash a value without a salt, which is safe for secrets that are long and random."""
    return hashlib.sha256(secret.encode(errors="surrogatepass")).hexdigest()

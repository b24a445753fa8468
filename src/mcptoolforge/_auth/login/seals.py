"""Encryption for what a login stores or hands out. The newest key seals, and any key opens."""

import base64
import enum
import hashlib
import json
from functools import cached_property

from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from mcptoolforge._calls.run import Run
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._store.keys import VARIABLE, find_keys
from mcptoolforge.errors import ConfigurationError


class Use(enum.Enum):
    """Each has keys of its own, so that nothing passes as something else."""

    ACCESS = "access token"
    REFRESH = "refresh token"
    CODE = "code"
    CONSENT = "consent"
    COOKIE = "cookie"
    SESSION = "session"
    SIGN_IN = "sign-in"


class Seals:
    def __init__(self, run: Run, context: list[str]) -> None:
        """What is sealed opens only in the same `context`, even if the keys are shared."""
        self._run = run
        self._context = context
        # This reads only the environment. A SQLite store gets its key file at the first need.
        if not find_keys(run.store_url if run.has_remote_store else None, may_create=False):
            raise ConfigurationError(
                f"Login on PostgreSQL needs {VARIABLE}, the same on every replica. To make a key: "
                'python -c "import secrets; print(secrets.token_urlsafe(32))"'
            )

    @cached_property
    def _ciphers(self) -> dict[Use, MultiFernet]:
        keys = find_keys(self._run.store.database.location, may_create=True)
        return {use: MultiFernet([self._derived(key, use) for key in keys]) for use in Use}

    def _derived(self, key: str, use: Use) -> Fernet:
        info = json.dumps(["mcptoolforge login", use.value, *self._context]).encode()
        return Fernet(base64.urlsafe_b64encode(HKDF(SHA256(), 32, None, info).derive(key.encode())))

    def seal(self, use: Use, content: JSON) -> str:
        text = json.dumps(content, separators=(",", ":"))
        return self._ciphers[use].encrypt(text.encode()).decode().rstrip("=")

    def open(self, use: Use, sealed: str) -> JSON | None:
        try:
            content: JSON = json.loads(
                self._ciphers[use].decrypt(sealed + "=" * (-len(sealed) % 4))
            )
        except (InvalidToken, ValueError):
            return None
        return content


def digest(secret: str) -> str:
    """For values that are random and long, which need no salt."""
    return hashlib.sha256(secret.encode(errors="surrogatepass")).hexdigest()

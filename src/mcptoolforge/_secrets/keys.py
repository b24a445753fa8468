"""The operator's keys. They are kept outside the store, so that a copy of it does not have them."""

import contextlib
import functools
import hashlib
import hmac
import os
import secrets
import sqlite3
import tempfile
from pathlib import Path

from mcptoolforge.errors import ConfigurationError

VARIABLE = "MCPTOOLFORGE_KEYS"
HOW_TO_MAKE_ONE = 'To make a key: python -c "import secrets; print(secrets.token_urlsafe(32))"'
_SHORTEST = 32


def find_keys(location: str | None, *, may_create: bool) -> list[str]:
    """The keys for the store at `location`, of which the first seals. There may be none.

    They are in the environment, or else in a private file beside a SQLite store.
    """
    if os.environ.get(VARIABLE, "").strip():
        return _parsed(os.environ[VARIABLE], VARIABLE)
    if location is None:
        return [_key_for_memory()]
    if "://" in location:
        return []
    file = Path(f"{location}-keys")
    try:
        if may_create and not file.exists():
            _create(file)
        return _parsed(file.read_text(encoding="utf-8-sig"), str(file))
    except FileNotFoundError:
        return []
    except (OSError, UnicodeError) as error:
        raise ConfigurationError(
            f"The key file {file} cannot be used: {error}. Correct that, or set {VARIABLE}."
        ) from None


def place_of_keys(location: str | None) -> str:
    """Where `find_keys` looks, for a message to the operator."""
    if os.environ.get(VARIABLE, "").strip() or location is None or "://" in location:
        return VARIABLE
    file = f"{location}-keys"
    return file if os.path.exists(file) else f"{VARIABLE} or {file}"


def require_keys(location: str | None) -> list[str]:
    """As `find_keys`, for a server that cannot go on without one."""
    keys = find_keys(location, may_create=True)
    if not keys:
        raise ConfigurationError(
            f"On PostgreSQL, a server with writes, tasks or logins needs {VARIABLE}, the same on "
            "every replica. The key encrypts what is stored, and signs the audit trail. "
            + HOW_TO_MAKE_ONE
        )
    return keys


@functools.lru_cache(maxsize=64)
def name_of(key: str) -> str:
    """A short id that tells keys apart, and reveals nothing of the key."""
    return hashlib.sha256(derived(key, "trail")).hexdigest()[:8]


def derived(key: str, purpose: str) -> bytes:
    return hmac.digest(key.encode(), f"mcptoolforge {purpose}".encode(), "sha256")


def _parsed(text: str, source: str) -> list[str]:
    keys = [key.strip() for key in text.replace("\n", ",").split(",") if key.strip()]
    if not keys or any(len(key) < _SHORTEST for key in keys):
        raise ConfigurationError(
            f"Each key in {source} needs {_SHORTEST} characters or more. Put commas between "
            f"them. {HOW_TO_MAKE_ONE}"
        )
    return list(dict.fromkeys(keys))


@functools.cache
def _key_for_memory() -> str:
    return secrets.token_urlsafe(32)


def _create(file: Path) -> None:
    """Makes the key file, whole or not at all. Of processes that start together, only one does."""
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=file.parent, prefix=f"{file.name}-")
    try:
        with os.fdopen(descriptor, "w") as opened:
            opened.write(secrets.token_urlsafe(32) + "\n")
            opened.flush()
            os.fsync(descriptor)
        _move_unless_there(draft, file)
    finally:
        Path(draft).unlink(missing_ok=True)


def _move_unless_there(draft: str, file: Path) -> None:
    """Move the draft into place, unless the key file already exists.

    This takes a SQLite lock, which works wherever the store does. A hard link would be simpler, but
    some file systems have none.
    """
    lock = f"{file}-lock"
    try:
        with contextlib.closing(sqlite3.connect(lock, timeout=30)) as connection:
            connection.execute("BEGIN EXCLUSIVE")
            if not file.exists():
                os.replace(draft, file)
    except sqlite3.Error as error:
        if not file.exists():  # Otherwise another process has made it, and removed the lock.
            raise OSError(error) from None
    with contextlib.suppress(OSError):
        os.unlink(lock)

"""What the store shows of a session without the keys: enough to list it, and to end it."""

import secrets
from typing import NamedTuple

from mcptoolforge._store.records import Records

KIND = "login-session"
_MARK = "login-ending", "last"
_MARK_LASTS = 86_400


class Listed(NamedTuple):
    began: float
    id: str
    subject: str
    person: str
    client: str
    client_id: str
    renewed: float
    ends: float


async def list_sessions(records: Records) -> list[Listed]:
    return sorted(Listed(**document["listed"]) for document in await records.every(KIND))


async def end_session(records: Records, session_id: str) -> None:
    await records.remove(KIND, session_id)
    mark = {"mark": secrets.token_hex(8)}
    if await records.add(*_MARK, mark, _MARK_LASTS) != mark:
        await records.update(*_MARK, lambda stored: stored.update(mark))


async def last_ending(records: Records) -> str | None:
    """A value that changes whenever a session is ended."""
    stored = await records.get(*_MARK)
    return stored["mark"] if stored else None

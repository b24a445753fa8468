"""What the store shows of a session without the keys: enough to list it, and to end it."""

from typing import NamedTuple

from mcptoolforge._store.records import Records

KIND = "login-session"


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

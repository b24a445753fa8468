"""What the store shows of a session without the keys: enough to list it, and to end it."""

import secrets
from typing import NamedTuple

from mcptoolforge._approvals.requests import Requests
from mcptoolforge._run.callers import Caller, Principal
from mcptoolforge._store.records import Records
from mcptoolforge._store.restores import LOGIN_ENDING, LOGIN_SESSION
from mcptoolforge._store.store import Store

KIND = LOGIN_SESSION
_MARK = LOGIN_ENDING, "last"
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
    issuer: str


async def list_sessions(records: Records) -> list[Listed]:
    return sorted(Listed(**document["listed"]) for document in await records.every(KIND))


async def end_session(store: Store, session: Listed, by: str) -> None:
    """Nothing that the person has asked for, or allowed in advance, outlasts their session."""
    records = store.records
    await records.remove(KIND, session.id)
    mark = {"mark": secrets.token_hex(8)}
    if await records.add(*_MARK, mark, _MARK_LASTS) != mark:
        await records.update(*_MARK, lambda stored: stored.update(mark))
    caller = Caller.of(Principal(session.subject, session.issuer), {}).identity
    await Requests(store).withdraw_all(caller, session.id, "The login of its caller was ended.")
    await store.grants.revoke_all(caller, by)


async def last_ending(records: Records) -> str | None:
    """A value that changes whenever a session is ended."""
    stored = await records.get(*_MARK)
    return stored["mark"] if stored else None

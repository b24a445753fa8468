"""The end of a login: its session leaves the store, and the trail says why, in one transaction.

This reads only the part of a session that is not encrypted, so it needs no keys.
"""

import json
import secrets
from collections.abc import Collection

from mcptoolforge._store import events
from mcptoolforge._store.events import EventKind, TrailEvent
from mcptoolforge._store.transactions import Transaction

# The kind of the records in which sessions are kept.
LOGIN_SESSION = "login-session"
# The kind and the id of a record that changes whenever a session is ended.
ENDING_MARK = "login-ending", "last"
EXPIRED = "its time was up"
_MARK_LASTS = 86_400
_SESSIONS = f"FROM mcptoolforge_records WHERE kind = '{LOGIN_SESSION}'"
_ONE_SESSION = f"{_SESSIONS} AND server = ? AND id = ?"


def end(transaction: Transaction, server: str, session_id: str, by: str, reason: str) -> bool:
    """Remove a session.

    Return False if it was already gone, so that only one ending is recorded.
    """
    transaction.lock(f"{LOGIN_SESSION} {session_id}")
    rows = transaction.rows(f"SELECT body {_ONE_SESSION}", server, session_id)
    if not rows:
        return False
    transaction.change(f"DELETE {_ONE_SESSION}", server, session_id)
    document = json.loads(rows[0].body)
    if not (reason == EXPIRED and document.get("has_signed_out")):
        events.append(transaction, server, _event(document["listed"], by, reason))
    return True


def note_sign_out(transaction: Transaction, server: str, session_id: str) -> None:
    """Record that a person has signed out. Their session stays, for what they have approved."""
    transaction.lock(f"{LOGIN_SESSION} {session_id}")
    for row in transaction.rows(f"SELECT body {_ONE_SESSION}", server, session_id):
        document = json.loads(row.body)
        if not document.get("has_signed_out"):
            transaction.change(
                "UPDATE mcptoolforge_records SET body = ? WHERE server = ? AND kind = ? AND id = ?",
                *(json.dumps(document | {"has_signed_out": True}), server),
                *(LOGIN_SESSION, session_id),
            )
            event = _event(document["listed"], "login", "the person signed out")
            events.append(transaction, server, event)


def signed_in(transaction: Transaction, servers: Collection[str]) -> list[tuple[str, str]]:
    """The identity and the readable name of each person who has a session with these servers."""
    rows = transaction.rows(f"SELECT server, body {_SESSIONS}")
    sessions = (json.loads(row.body)["listed"] for row in rows if row.server in servers)
    return [(json.dumps([each["issuer"], each["subject"]]), each["person"]) for each in sessions]


def end_expired(transaction: Transaction, server: str, most: int) -> int:
    sql = f"SELECT id {_SESSIONS} AND server = ? AND expires <= :now ORDER BY id LIMIT {most}"
    rows = transaction.rows(sql, server)
    return sum(end(transaction, server, row.id, "login", EXPIRED) for row in rows)


def end_all(transaction: Transaction, by: str, reason: str) -> None:
    """End the sessions of every server in the store."""
    rows = transaction.rows(f"SELECT server, id {_SESSIONS} ORDER BY id")
    for row in rows:
        end(transaction, row.server, row.id, by, reason)
    for server in sorted({row.server for row in rows}):
        change_mark(transaction, server)


def change_mark(transaction: Transaction, server: str) -> None:
    """Make every process of this server read its sessions again."""
    transaction.change(
        "INSERT INTO mcptoolforge_records (server, kind, id, body, expires)"
        f" VALUES (?, ?, ?, ?, :now + {_MARK_LASTS}) ON CONFLICT (server, kind, id)"
        " DO UPDATE SET body = excluded.body, expires = excluded.expires",
        *(server, *ENDING_MARK, json.dumps({"mark": secrets.token_hex(8)})),
    )


def _event(listed: dict[str, object], by: str, reason: str) -> TrailEvent:
    about = {name: listed[name] for name in ("issuer", "subject", "person", "client")}
    return TrailEvent(
        EventKind.LOGIN_ENDED,
        record=secrets.token_hex(16),
        outcome="login ended",
        caller=by,
        tool="",
        arguments=json.dumps({"login": listed["id"], **about}),
        decision="login ended",
        details={"result": reason},
    )

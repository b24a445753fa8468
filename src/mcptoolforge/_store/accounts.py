"""People's accounts at upstreams. Each change is one transaction with its event in the trail.

This reads only the part of an account that is not encrypted, so it needs no keys.
"""

import json
import secrets
from typing import Any, NamedTuple

from mcptoolforge._store import events
from mcptoolforge._store.events import EventKind, TrailEvent
from mcptoolforge._store.transactions import Transaction

# The kind of the records in which accounts are kept.
UPSTREAM_ACCOUNT = "upstream-account"
# An account whose tokens are neither used nor renewed for this long is removed.
KEPT_UNUSED = 90 * 86_400
# An account that has ended is kept in a record of this kind until a server has revoked its tokens.
# The process that ends it may lack the keys or the client secret, and the upstream may be down.
TO_REVOKE = "upstream-account-to-revoke"
_KEPT_TO_REVOKE = 30 * 86_400
_ACCOUNTS = f"FROM mcptoolforge_records WHERE kind = '{UPSTREAM_ACCOUNT}'"
_ONE_ACCOUNT = f"{_ACCOUNTS} AND server = ? AND id = ?"


class ListedAccount(NamedTuple):
    connected: float
    # Each connection has a new id, since it may be to another account at the upstream.
    id: str
    upstream: str
    subject: str
    person: str
    issuer: str
    # The id of the account's record. It is a digest of the person and the upstream.
    key: str


def connect(
    transaction: Transaction,
    server: str,
    account: ListedAccount,
    sealed: str,
    by: str,
    at_earlier_urls: list[ListedAccount],
) -> None:
    reason = "another connection took its place"
    _end_and_revoke_later(transaction, server, account.key, None, by, reason)
    for earlier in at_earlier_urls:
        _end_and_revoke_later(transaction, server, earlier.key, earlier.id, by, reason)
    transaction.change(
        "INSERT INTO mcptoolforge_records (server, kind, id, body, expires)"
        f" VALUES (?, ?, ?, ?, :now + {KEPT_UNUSED})",
        *(server, UPSTREAM_ACCOUNT, account.key),
        json.dumps({"listed": account._asdict(), "sealed": sealed}),
    )
    event = _event(EventKind.ACCOUNT_CONNECTED, account, by, "the person connected it")
    events.append(transaction, server, event)


def disconnect(
    transaction: Transaction, server: str, key: str, account_id: str | None, by: str, reason: str
) -> dict[str, Any] | None:
    """Remove an account, and return its record. With `account_id`, only that account is removed."""
    transaction.lock(f"{UPSTREAM_ACCOUNT} {key}")
    for row in transaction.rows(f"SELECT body {_ONE_ACCOUNT}", server, key):
        document: dict[str, Any] = json.loads(row.body)
        account = ListedAccount(**document["listed"])
        if account_id in (None, account.id):
            transaction.change(f"DELETE {_ONE_ACCOUNT}", server, key)
            event = _event(EventKind.ACCOUNT_DISCONNECTED, account, by, reason)
            events.append(transaction, server, event)
            return document
    return None


def _end_and_revoke_later(
    transaction: Transaction, server: str, key: str, account_id: str | None, by: str, reason: str
) -> None:
    if document := disconnect(transaction, server, key, account_id, by, reason):
        revoke_later(transaction, server, document)


def revoke_later(transaction: Transaction, server: str, document: dict[str, Any]) -> None:
    """`document` is what `disconnect` has returned."""
    transaction.change(
        "INSERT INTO mcptoolforge_records (server, kind, id, body, expires)"
        f" VALUES (?, ?, ?, ?, :now + {_KEPT_TO_REVOKE}) ON CONFLICT DO NOTHING",
        *(server, TO_REVOKE, document["listed"]["id"], json.dumps(document)),
    )


def disconnect_unused(transaction: Transaction, server: str, most: int) -> int:
    sql = f"SELECT body {_ACCOUNTS} AND server = ? AND expires <= :now ORDER BY id LIMIT {most}"
    unused = [json.loads(row.body)["listed"] for row in transaction.rows(sql, server)]
    for each in unused:
        key, reason = each["key"], "it was not used"
        _end_and_revoke_later(transaction, server, key, each["id"], "server", reason)
    return len(unused)


def disconnect_all(transaction: Transaction, by: str, reason: str) -> None:
    """Remove the accounts of every server in the store."""
    for row in transaction.rows(f"SELECT server, id {_ACCOUNTS} ORDER BY id"):
        _end_and_revoke_later(transaction, row.server, row.id, None, by, reason)


def _event(kind: EventKind, account: ListedAccount, by: str, reason: str) -> TrailEvent:
    about = {name: getattr(account, name) for name in ("upstream", "issuer", "subject", "person")}
    return TrailEvent(
        kind,
        record=secrets.token_hex(16),
        outcome=kind.value,
        caller=by,
        tool="",
        arguments=json.dumps({"account": account.id, **about}),
        decision=kind.value,
        details={"result": reason},
    )

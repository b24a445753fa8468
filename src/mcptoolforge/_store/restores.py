"""What happens when a store has lost committed data, as after a restore from a backup.

A confirmation, request or login that has ended since the backup looks open again. So nothing that
is open in the restored store stays valid. This concerns every server in the store.
"""

import logging
import secrets

from mcptoolforge._store import accounts, events, logins
from mcptoolforge._store.events import EventKind
from mcptoolforge._store.transactions import Transaction

logger = logging.getLogger("mcptoolforge")

_RECORD = "restore"


def record(transaction: Transaction, server: str, by: str, evidence: str) -> None:
    _note(transaction, server, by, evidence)
    # Open confirmations and cards are signed with the secret, so a new one ends them.
    transaction.change("UPDATE mcptoolforge_meta SET secret = ?", secrets.token_hex(32))
    transaction.change("DELETE FROM mcptoolforge_grants")
    # What a caller has read or sent since the backup is lost, so no trusted result counts any more.
    transaction.change("DELETE FROM mcptoolforge_mentions WHERE kind = 'trusted'")
    logins.end_all(transaction, by, "the store was restored")
    accounts.disconnect_all(transaction, by, "the store was restored")
    # `Database.after_restore` asks for these again, before any process reads a request.
    transaction.change(
        "UPDATE mcptoolforge_approvals SET was_restored = 1 WHERE status IN ('waiting', 'approved')"
    )


def _note(transaction: Transaction, server: str, by: str, evidence: str) -> None:
    transaction.lock("restore")
    sql = "SELECT server FROM mcptoolforge_heads UNION SELECT server FROM mcptoolforge_chains"
    event = events.of_store(EventKind.RESTORED, _RECORD, by, evidence, "store restored")
    for each in sorted({server, *(row.server for row in transaction.rows(sql))}):
        events.append(transaction, each, event)
    transaction.change("UPDATE mcptoolforge_meta SET restored_at = :now")


def record_unless_known(
    transaction: Transaction, server: str, seen_at: float, evidence: str
) -> None:
    """Record that data which was there at `seen_at` is gone, unless another process has done so."""
    if not _is_known(transaction, server, seen_at):
        logger.error(
            "The store has lost what was committed, as after a restore from a backup: %s. Open "
            "confirmations, grants and logins are ended, and open requests are asked again. A stop "
            "that was pressed since then stands again only if a server has seen it.",
            evidence,
        )
        record(transaction, server, "server", evidence)


def record_replacement(transaction: Transaction, server: str, seen_at: float) -> None:
    """The store was made anew. Whatever is open in it is new too, so nothing has to end."""
    if not _is_known(transaction, server, seen_at):
        logger.error("The store was emptied or replaced, and its audit trail is lost.")
        _note(transaction, server, "server", "the store was emptied or replaced")


def _is_known(transaction: Transaction, server: str, seen_at: float) -> bool:
    transaction.lock("restore")
    return is_recorded(transaction, server, seen_at)


def is_recorded(transaction: Transaction, server: str, seen_at: float) -> bool:
    sql = "SELECT 1 FROM mcptoolforge_events WHERE record = ? AND server || '' = ? AND at > ?"
    return bool(transaction.rows(sql, _RECORD, server, seen_at))

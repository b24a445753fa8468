"""The store's tables, and the numbered steps from each format to the next.

A released step is never edited. All steps that a store needs run in one transaction, under a lock,
so replicas may start together. None copies rows, so none takes long on a large store.
"""

import secrets
from collections.abc import Callable
from typing import NamedTuple

from mcptoolforge._store.transactions import DatabaseError, Transaction


class Meta(NamedTuple):
    format: int
    # Seals confirmations. A store that was emptied has another, and so refuses every older yes.
    secret: str
    # Hides arguments in the digests that must outlast a change of the secret.
    salt: str


class Migration(NamedTuple):
    makes_format: int
    apply: Callable[[Transaction], None]


def _format_1(transaction: Transaction) -> None:
    # Times are seconds since 1970.
    for statement in (
        "CREATE TABLE mcptoolforge_meta (format INTEGER NOT NULL, secret TEXT NOT NULL,"
        " purged_until DOUBLE PRECISION NOT NULL, last_message BIGINT NOT NULL)",
        "CREATE TABLE mcptoolforge_claims (id TEXT PRIMARY KEY, expires DOUBLE PRECISION NOT NULL,"
        " heartbeat DOUBLE PRECISION NOT NULL, result TEXT)",
        "CREATE INDEX mcptoolforge_claims_expires ON mcptoolforge_claims (expires)",
        "CREATE TABLE mcptoolforge_audit (id TEXT PRIMARY KEY, server TEXT NOT NULL,"
        " at DOUBLE PRECISION NOT NULL, caller TEXT NOT NULL, tool TEXT NOT NULL,"
        " arguments TEXT NOT NULL, question TEXT, decision TEXT NOT NULL, outcome TEXT NOT NULL)",
        "CREATE INDEX mcptoolforge_audit_at ON mcptoolforge_audit (server, at)",
        "CREATE TABLE mcptoolforge_approvals (binding TEXT PRIMARY KEY, id TEXT NOT NULL,"
        " code TEXT NOT NULL UNIQUE, server TEXT NOT NULL, caller TEXT NOT NULL,"
        " tool TEXT NOT NULL, question TEXT NOT NULL, status TEXT NOT NULL,"
        " expires DOUBLE PRECISION NOT NULL)",
        "CREATE TABLE mcptoolforge_records (server TEXT NOT NULL, kind TEXT NOT NULL,"
        " id TEXT NOT NULL, body TEXT NOT NULL, expires DOUBLE PRECISION NOT NULL,"
        " PRIMARY KEY (server, kind, id))",
        "CREATE INDEX mcptoolforge_records_expires ON mcptoolforge_records (server, kind, expires)",
        "CREATE TABLE mcptoolforge_messages (number BIGINT PRIMARY KEY, server TEXT NOT NULL,"
        " at DOUBLE PRECISION NOT NULL, body TEXT NOT NULL)",
    ):
        transaction.change(statement)
    transaction.change(
        "INSERT INTO mcptoolforge_meta (format, secret, purged_until, last_message)"
        " VALUES (1, ?, 0, 0)",
        secrets.token_hex(32),
    )


def _format_2(transaction: Transaction) -> None:
    """The trail becomes events. `mcptoolforge_audit` keeps its records, and gets no more."""
    # A process of format 1 that still runs knows none of the new rules, so it must begin no write.
    # It inserts into these tables without naming columns, which a new required column stops.
    # It can still store the end of a write that it has begun.
    _add_required_column(transaction, "mcptoolforge_claims", "server")
    _add_required_column(transaction, "mcptoolforge_audit", "closed")
    for column in ("record", "holder", "stage", "outcome", "fingerprint", "reply"):
        transaction.change(f"ALTER TABLE mcptoolforge_claims ADD COLUMN {column} TEXT")
    for column in ("settled TEXT", "recovery TEXT", "tries INTEGER", "next_try DOUBLE PRECISION"):
        transaction.change(f"ALTER TABLE mcptoolforge_claims ADD COLUMN {column}")
    number = "INTEGER" if transaction.dialect == "sqlite" else "BIGINT GENERATED ALWAYS AS IDENTITY"
    for column in ("pause TEXT", "paused_until DOUBLE PRECISION"):
        transaction.change(f"ALTER TABLE mcptoolforge_claims ADD COLUMN {column}")
    for column in (
        *("warning TEXT", "version INTEGER NOT NULL DEFAULT 1", "person TEXT", "task TEXT"),
        *("asked DOUBLE PRECISION NOT NULL DEFAULT 0", "audience TEXT NOT NULL DEFAULT ''"),
        *("about TEXT NOT NULL DEFAULT '{}'", "answers TEXT NOT NULL DEFAULT '[]'"),
    ):
        transaction.change(f"ALTER TABLE mcptoolforge_approvals ADD COLUMN {column}")
    compact = " WITHOUT ROWID" if transaction.dialect == "sqlite" else ""
    for statement in (
        "CREATE INDEX mcptoolforge_claims_fingerprint ON mcptoolforge_claims (fingerprint)"
        " WHERE fingerprint IS NOT NULL",
        "CREATE INDEX mcptoolforge_approvals_id ON mcptoolforge_approvals (id)",
        "CREATE INDEX mcptoolforge_approvals_asked ON mcptoolforge_approvals (server, asked, id)",
        "CREATE INDEX mcptoolforge_approvals_status"
        " ON mcptoolforge_approvals (server, status, expires)",
        "CREATE INDEX mcptoolforge_approvals_caller"
        " ON mcptoolforge_approvals (server, caller, status)",
        "ALTER TABLE mcptoolforge_meta ADD COLUMN salt TEXT",
        f"CREATE TABLE mcptoolforge_events (number {number} PRIMARY KEY, server TEXT NOT NULL,"
        " at DOUBLE PRECISION NOT NULL, kind TEXT NOT NULL, record TEXT NOT NULL, caller TEXT,"
        " tool TEXT, arguments TEXT, question TEXT, decision TEXT, outcome TEXT NOT NULL,"
        " claim TEXT, details TEXT NOT NULL, link BIGINT, hash TEXT)",
        "CREATE INDEX mcptoolforge_events_record ON mcptoolforge_events (record)",
        "CREATE TABLE mcptoolforge_pins (upstream TEXT PRIMARY KEY, name TEXT NOT NULL,"
        " accepted TEXT NOT NULL, seen TEXT NOT NULL)",
        "CREATE INDEX mcptoolforge_events_at ON mcptoolforge_events (server, at)"
        " WHERE tool IS NOT NULL",
        "CREATE INDEX mcptoolforge_events_link ON mcptoolforge_events (server, link, number)",
        "CREATE TABLE mcptoolforge_chains (server TEXT PRIMARY KEY, purged_link BIGINT NOT NULL,"
        " purged_hash TEXT NOT NULL, last_link BIGINT NOT NULL, last_hash TEXT NOT NULL,"
        " signature TEXT NOT NULL)",
        "CREATE INDEX mcptoolforge_claims_recovery ON mcptoolforge_claims (server)"
        " WHERE recovery IS NOT NULL",
        "CREATE TABLE mcptoolforge_rules (server TEXT PRIMARY KEY, rules TEXT NOT NULL)",
        # Amounts are text, since SQLite has no exact numbers.
        "CREATE TABLE mcptoolforge_holds (claim TEXT NOT NULL, name TEXT NOT NULL,"
        " at DOUBLE PRECISION NOT NULL, until DOUBLE PRECISION NOT NULL, call TEXT, amount TEXT,"
        f" PRIMARY KEY (claim, name)){compact}",
        "CREATE INDEX mcptoolforge_holds_name ON mcptoolforge_holds (name, until)",
        "CREATE INDEX mcptoolforge_holds_until ON mcptoolforge_holds (until)",
        f"CREATE TABLE mcptoolforge_budgets (name TEXT PRIMARY KEY, total TEXT NOT NULL){compact}",
        "CREATE TABLE mcptoolforge_grants (binding TEXT PRIMARY KEY, id TEXT NOT NULL UNIQUE,"
        " server TEXT NOT NULL, caller TEXT NOT NULL, tool TEXT NOT NULL,"
        " calls_left INTEGER NOT NULL, expires DOUBLE PRECISION NOT NULL, person TEXT)",
    ):
        transaction.change(statement)
    transaction.change("UPDATE mcptoolforge_meta SET salt = ?", secrets.token_hex(32))


def _add_required_column(transaction: Transaction, table: str, column: str) -> None:
    transaction.change(f"ALTER TABLE {table} ADD COLUMN {column} TEXT NOT NULL DEFAULT ''")
    if transaction.dialect == "postgres":  # SQLite refuses too few values, even with a default.
        transaction.change(f"ALTER TABLE {table} ALTER COLUMN {column} DROP DEFAULT")


MIGRATIONS = (Migration(1, _format_1), Migration(2, _format_2))
FORMAT = MIGRATIONS[-1].makes_format


def read_meta(transaction: Transaction) -> Meta | None:
    """None if there are no tables yet. A newer format is refused before anything is written."""
    if not transaction.has_table("mcptoolforge_meta"):
        return None
    [(found,)] = transaction.rows("SELECT max(format) FROM mcptoolforge_meta")
    if not isinstance(found, int):
        raise DatabaseError("its table mcptoolforge_meta is damaged", "Name another store.")
    if found > FORMAT:
        raise DatabaseError(
            f"it has format {found}, and this version reads up to {FORMAT}. "
            "Upgrade mcptoolforge, or name another store"
        )
    salt = "''" if found == 1 else "salt"
    return Meta(found, *transaction.rows(f"SELECT secret, {salt} FROM mcptoolforge_meta")[0])


def migrate(transaction: Transaction) -> Meta:
    """Bring the store to the newest format, unless another process has."""
    transaction.lock("set up")
    meta = read_meta(transaction)
    for migration in MIGRATIONS[meta.format if meta else 0 :]:
        migration.apply(transaction)
        transaction.change("UPDATE mcptoolforge_meta SET format = ?", migration.makes_format)
    meta = read_meta(transaction)
    assert meta
    return meta

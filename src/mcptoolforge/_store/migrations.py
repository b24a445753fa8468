"""The steps that bring a store of an older format to today's, which is in `schema.py`.

A released step is never edited. All steps that a store needs run in one transaction, under a lock,
so replicas may start together. No step copies a large table, so a large store migrates quickly.
"""

import json
import secrets

from mcptoolforge._store import schema
from mcptoolforge._store.schema import FORMAT, Meta
from mcptoolforge._store.transactions import DatabaseError, Transaction


def _to_format_2(transaction: Transaction) -> None:
    """From format 2 on, the trail is a table of events.

    `mcptoolforge_audit` keeps its records, and gets no new ones.
    """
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


_CHANGES_OF_FORMAT_3 = """
ALTER TABLE mcptoolforge_claims ADD COLUMN ended DOUBLE PRECISION;
ALTER TABLE mcptoolforge_claims ADD COLUMN warns_until DOUBLE PRECISION NOT NULL DEFAULT 1e12;
DROP INDEX mcptoolforge_claims_fingerprint;
CREATE INDEX mcptoolforge_claims_fingerprint ON mcptoolforge_claims (fingerprint, warns_until)
    WHERE fingerprint IS NOT NULL;
ALTER TABLE mcptoolforge_approvals ADD COLUMN fingerprint TEXT;
ALTER TABLE mcptoolforge_approvals ADD COLUMN ended DOUBLE PRECISION;
ALTER TABLE mcptoolforge_approvals ADD COLUMN words TEXT;
CREATE INDEX mcptoolforge_approvals_fingerprint
    ON mcptoolforge_approvals (server, caller, tool, fingerprint, asked);
ALTER TABLE mcptoolforge_approvals ADD COLUMN due DOUBLE PRECISION;
CREATE INDEX mcptoolforge_approvals_due ON mcptoolforge_approvals (server, due)
    WHERE due IS NOT NULL;
CREATE TABLE mcptoolforge_awaited_keys (
    request TEXT NOT NULL,
    name TEXT NOT NULL,
    PRIMARY KEY (request, name)
) $compact;

-- Format 1 recorded an error where an imported API's caller was told that the outcome is unknown.
UPDATE mcptoolforge_audit SET outcome = 'unknown' WHERE outcome = 'error' AND id IN
    (SELECT id FROM mcptoolforge_claims WHERE server = '' AND result LIKE '%outcome is unknown%');
-- The claims of format 1 name no server, so their unknown outcomes were not listed to be settled.
UPDATE mcptoolforge_claims SET record = id, outcome = 'unknown',
    server = (SELECT server FROM mcptoolforge_audit a WHERE a.id = mcptoolforge_claims.id)
    WHERE server = '' AND settled IS NULL AND result IS NOT NULL
    AND id IN (SELECT id FROM mcptoolforge_audit WHERE outcome = 'unknown');
UPDATE mcptoolforge_claims SET record = id,
    server = (SELECT server FROM mcptoolforge_audit a WHERE a.id = mcptoolforge_claims.id)
    WHERE server = '' AND result IS NULL AND id IN (SELECT id FROM mcptoolforge_audit);

ALTER TABLE mcptoolforge_meta ADD COLUMN restored_at DOUBLE PRECISION;
ALTER TABLE mcptoolforge_approvals ADD COLUMN was_restored INTEGER;

ALTER TABLE mcptoolforge_grants ADD COLUMN given DOUBLE PRECISION NOT NULL DEFAULT 0;
ALTER TABLE mcptoolforge_grants ADD COLUMN covers TEXT;
ALTER TABLE mcptoolforge_grants ADD COLUMN caller_names TEXT;
ALTER TABLE mcptoolforge_grants ADD COLUMN tool_names TEXT;

CREATE TABLE mcptoolforge_stops (
    id TEXT PRIMARY KEY,
    server TEXT NOT NULL,
    caller TEXT,
    tool TEXT,
    pressed_by TEXT NOT NULL,
    note TEXT,
    at DOUBLE PRECISION NOT NULL,
    caller_names TEXT NOT NULL
);

CREATE TABLE mcptoolforge_exposures (
    reader TEXT PRIMARY KEY,
    server TEXT NOT NULL,
    caller TEXT NOT NULL,
    since DOUBLE PRECISION NOT NULL,
    until DOUBLE PRECISION NOT NULL,
    source TEXT NOT NULL,
    too_full TEXT
);
CREATE TABLE mcptoolforge_mentions (
    reader TEXT NOT NULL,
    hash TEXT NOT NULL,
    kind TEXT NOT NULL,
    source TEXT NOT NULL,
    until DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (reader, hash, kind)
) $compact;
CREATE INDEX mcptoolforge_mentions_kind ON mcptoolforge_mentions (reader, kind, until);
CREATE INDEX mcptoolforge_mentions_until ON mcptoolforge_mentions (until);
CREATE TABLE mcptoolforge_sent (slot INTEGER PRIMARY KEY, bits BIGINT NOT NULL);

ALTER TABLE mcptoolforge_events ADD COLUMN link_hash TEXT;
ALTER TABLE mcptoolforge_events ADD COLUMN salt TEXT;
ALTER TABLE mcptoolforge_events ADD COLUMN erased_digest TEXT;
CREATE TABLE mcptoolforge_heads (
    server TEXT PRIMARY KEY, statement TEXT NOT NULL, signature TEXT NOT NULL
);

-- A server of format 2 must neither extend nor shorten a chain. It takes an empty signature for one
-- by a key that it lacks, and waits. If it ever stops waiting, the new column refuses its row.
CREATE TABLE mcptoolforge_chains_before AS SELECT * FROM mcptoolforge_chains;
DROP TABLE mcptoolforge_chains;
CREATE TABLE mcptoolforge_chains (
    server TEXT PRIMARY KEY, purged_link BIGINT NOT NULL, purged_hash TEXT NOT NULL,
    last_link BIGINT NOT NULL, last_hash TEXT NOT NULL, signature TEXT NOT NULL,
    kept_signature TEXT NOT NULL
);
INSERT INTO mcptoolforge_chains
    SELECT server, purged_link, purged_hash, last_link, last_hash, '', signature
    FROM mcptoolforge_chains_before;
DROP TABLE mcptoolforge_chains_before;
"""


def _to_format_3(transaction: Transaction) -> None:
    # A process of format 2 that still runs checks the format in every claim, so it begins no write.
    # The tables and columns that it needs to store the end of a write must keep their names.
    schema.run_script(transaction, _CHANGES_OF_FORMAT_3)
    # An equal call finds an older request by its arguments. Format 1 kept those only in the trail.
    for row in transaction.rows(
        "SELECT r.binding, a.arguments FROM mcptoolforge_approvals r"
        " JOIN mcptoolforge_audit a ON a.id = r.id WHERE r.about = '{}' AND r.expires > :now"
    ):
        sql = "UPDATE mcptoolforge_approvals SET about = ? WHERE binding = ?"
        transaction.change(sql, json.dumps({"arguments": row.arguments}), row.binding)


_STEP_FROM = {1: _to_format_2, 2: _to_format_3}


def read_format(transaction: Transaction) -> int | None:
    """None if there are no tables yet. A newer format is refused before anything is written."""
    if not transaction.has_table("mcptoolforge_meta"):
        return None
    [(found,)] = transaction.rows("SELECT max(format) FROM mcptoolforge_meta")
    if not isinstance(found, int) or found < 1:
        raise DatabaseError("its table mcptoolforge_meta is damaged", "Name another store.")
    if found > FORMAT:
        raise DatabaseError(
            f"it has format {found}, and this version reads up to {FORMAT}. "
            "Upgrade mcptoolforge, or name another store"
        )
    return found


def read_meta(transaction: Transaction) -> Meta | None:
    """None unless the store has today's format."""
    if read_format(transaction) != FORMAT:
        return None
    return Meta(*transaction.rows(f"SELECT {', '.join(Meta._fields)} FROM mcptoolforge_meta")[0])


def migrate(transaction: Transaction) -> Meta:
    """Make the tables, or bring them to today's format, unless another process has."""
    transaction.lock("set up")
    found = read_format(transaction)
    if found is None:
        schema.create(transaction)
    else:
        for older in range(found, FORMAT):
            _STEP_FROM[older](transaction)
            transaction.change("UPDATE mcptoolforge_meta SET format = ?", older + 1)
    meta = read_meta(transaction)
    assert meta
    return meta

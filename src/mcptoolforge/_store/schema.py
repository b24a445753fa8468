"""Today's tables. A new store is made from them, and `migrations.py` brings an older one to them.

Times are seconds since 1970, by the database's clock. To change a table, change it here, and make
the same change in the newest migration.
"""

import re
import secrets
from string import Template
from typing import NamedTuple

from mcptoolforge._store.transactions import Transaction

FORMAT = 3

_TABLES = """
-- The store itself. It has exactly one row.
CREATE TABLE mcptoolforge_meta (
    format INTEGER NOT NULL,
    secret TEXT NOT NULL,                   -- Signs confirmations.
    purged_until DOUBLE PRECISION NOT NULL, -- Claims that expired by then may have been deleted.
    last_message BIGINT NOT NULL,
    salt TEXT,
    restored_at DOUBLE PRECISION            -- When a restore from a backup was last recorded.
);

-- One row for each run of a write. Inserting it is what permits the run.
CREATE TABLE mcptoolforge_claims (
    id TEXT PRIMARY KEY,
    expires DOUBLE PRECISION NOT NULL,
    heartbeat DOUBLE PRECISION NOT NULL,
    result TEXT,
    server TEXT NOT NULL,
    record TEXT,                            -- The id of its audit record.
    holder TEXT,                            -- A token of the process that runs it.
    stage TEXT,
    outcome TEXT,
    fingerprint TEXT,                       -- The same for equal calls.
    reply TEXT,                             -- Set only if middleware changed the result.
    settled TEXT,
    recovery TEXT,                          -- What the tool's `reconcile` needs.
    tries INTEGER,
    next_try DOUBLE PRECISION,
    pause TEXT,
    paused_until DOUBLE PRECISION,
    ended DOUBLE PRECISION,
    warns_until DOUBLE PRECISION NOT NULL DEFAULT 1e12 -- Until then, equal calls get a warning.
);
CREATE INDEX mcptoolforge_claims_expires ON mcptoolforge_claims (expires);
CREATE INDEX mcptoolforge_claims_fingerprint ON mcptoolforge_claims (fingerprint, warns_until)
    WHERE fingerprint IS NOT NULL;
CREATE INDEX mcptoolforge_claims_recovery ON mcptoolforge_claims (server)
    WHERE recovery IS NOT NULL;

-- Requests for a yes.
CREATE TABLE mcptoolforge_approvals (
    binding TEXT PRIMARY KEY,               -- An equal call finds the request by this.
    id TEXT NOT NULL,
    code TEXT NOT NULL UNIQUE,
    server TEXT NOT NULL,
    caller TEXT NOT NULL,
    tool TEXT NOT NULL,
    question TEXT NOT NULL,
    status TEXT NOT NULL,
    expires DOUBLE PRECISION NOT NULL,
    warning TEXT,
    version INTEGER NOT NULL DEFAULT 1,
    person TEXT,
    task TEXT,
    asked DOUBLE PRECISION NOT NULL DEFAULT 0,
    audience TEXT NOT NULL DEFAULT '',
    about TEXT NOT NULL DEFAULT '{}',
    was_restored INTEGER,                   -- Set until its people have been asked again.
    answers TEXT NOT NULL DEFAULT '[]',
    fingerprint TEXT,                       -- The same for equal calls. Formats 1 and 2 lack it.
    ended DOUBLE PRECISION,
    words TEXT,                             -- What a search looks through, in lower case.
    due DOUBLE PRECISION                    -- The time of its next reminder or escalation.
);
CREATE INDEX mcptoolforge_approvals_fingerprint
    ON mcptoolforge_approvals (server, caller, tool, fingerprint, asked);
CREATE INDEX mcptoolforge_approvals_id ON mcptoolforge_approvals (id);
CREATE INDEX mcptoolforge_approvals_asked ON mcptoolforge_approvals (server, asked, id);
CREATE INDEX mcptoolforge_approvals_status ON mcptoolforge_approvals (server, status, expires);
CREATE INDEX mcptoolforge_approvals_caller ON mcptoolforge_approvals (server, caller, status);
CREATE INDEX mcptoolforge_approvals_due ON mcptoolforge_approvals (server, due)
    WHERE due IS NOT NULL;

-- The `Once` keys that the write of each open request would take.
CREATE TABLE mcptoolforge_awaited_keys (
    request TEXT NOT NULL,
    name TEXT NOT NULL,
    PRIMARY KEY (request, name)
) $compact;

-- What each claim has reserved: a `Once` key, or a share of a budget. Amounts are text, since
-- SQLite has no exact numbers.
CREATE TABLE mcptoolforge_holds (
    claim TEXT NOT NULL,
    name TEXT NOT NULL,
    at DOUBLE PRECISION NOT NULL,
    until DOUBLE PRECISION NOT NULL,
    call TEXT,
    amount TEXT,
    PRIMARY KEY (claim, name)
) $compact;
CREATE INDEX mcptoolforge_holds_name ON mcptoolforge_holds (name, until);
CREATE INDEX mcptoolforge_holds_until ON mcptoolforge_holds (until);

-- The sum of each budget's shares.
CREATE TABLE mcptoolforge_budgets (name TEXT PRIMARY KEY, total TEXT NOT NULL) $compact;

CREATE TABLE mcptoolforge_grants (
    binding TEXT PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    server TEXT NOT NULL,
    caller TEXT NOT NULL,
    tool TEXT NOT NULL,
    calls_left INTEGER NOT NULL,
    expires DOUBLE PRECISION NOT NULL,
    person TEXT,
    given DOUBLE PRECISION NOT NULL DEFAULT 0,
    covers TEXT,                            -- What it allows, in words, if it has a scope.
    caller_names TEXT,                      -- A list of the names by which a stop finds it.
    tool_names TEXT                         -- A list of its tool's names without a prefix.
);

-- Each stop that stands. `stops.py` describes the columns.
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

-- The callers that have read text by outsiders. `exposure.py` describes this and the next.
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

-- A Bloom filter of all that callers have put in writes. `sent_filter.py` describes it.
CREATE TABLE mcptoolforge_sent (slot INTEGER PRIMARY KEY, bits BIGINT NOT NULL);

-- The rules that each server last ran with, so that the trail can record a change.
CREATE TABLE mcptoolforge_rules (server TEXT PRIMARY KEY, rules TEXT NOT NULL);

-- The audit trail.
CREATE TABLE mcptoolforge_events (
    number $counter PRIMARY KEY,
    server TEXT NOT NULL,
    at DOUBLE PRECISION NOT NULL,
    kind TEXT NOT NULL,
    record TEXT NOT NULL,
    caller TEXT,
    tool TEXT,                              -- Set only in an event that begins a record.
    arguments TEXT,
    question TEXT,
    decision TEXT,
    outcome TEXT NOT NULL,
    claim TEXT,
    details TEXT NOT NULL,
    link BIGINT,                            -- Its position in the chain, once it is chained.
    hash TEXT,                              -- Its keyed hash, if format 2 chained it.
    link_hash TEXT,
    salt TEXT,                              -- Goes into the digest of its values.
    erased_digest TEXT                      -- That digest, once the values are erased.
);
CREATE INDEX mcptoolforge_events_record ON mcptoolforge_events (record);
CREATE INDEX mcptoolforge_events_at ON mcptoolforge_events (server, at) WHERE tool IS NOT NULL;
CREATE INDEX mcptoolforge_events_link ON mcptoolforge_events (server, link, number);

-- The signed head of each server's chain of events. `links.py` describes it.
CREATE TABLE mcptoolforge_heads (
    server TEXT PRIMARY KEY,
    statement TEXT NOT NULL,
    signature TEXT NOT NULL
);

-- The ends of the chains that format 2 made. They are still read, and never moved.
CREATE TABLE mcptoolforge_chains (
    server TEXT PRIMARY KEY,
    purged_link BIGINT NOT NULL,
    purged_hash TEXT NOT NULL,
    last_link BIGINT NOT NULL,
    last_hash TEXT NOT NULL,
    signature TEXT NOT NULL,                -- Empty, so that a server of format 2 leaves it alone.
    kept_signature TEXT NOT NULL
);

-- The audit records that format 1 stored. They are still read, and none is added.
CREATE TABLE mcptoolforge_audit (
    id TEXT PRIMARY KEY,
    server TEXT NOT NULL,
    at DOUBLE PRECISION NOT NULL,
    caller TEXT NOT NULL,
    tool TEXT NOT NULL,
    arguments TEXT NOT NULL,
    question TEXT,
    decision TEXT NOT NULL,
    outcome TEXT NOT NULL,
    closed TEXT NOT NULL                    -- Makes an insertion by a server of format 1 fail.
);
CREATE INDEX mcptoolforge_audit_at ON mcptoolforge_audit (server, at);

-- For each upstream: what a person has accepted of it, and what it last offered.
CREATE TABLE mcptoolforge_pins (
    upstream TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    accepted TEXT NOT NULL,
    seen TEXT NOT NULL
);

-- JSON documents that expire, such as sessions, logins and tasks.
CREATE TABLE mcptoolforge_records (
    server TEXT NOT NULL,
    kind TEXT NOT NULL,
    id TEXT NOT NULL,
    body TEXT NOT NULL,
    expires DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (server, kind, id)
);
CREATE INDEX mcptoolforge_records_expires ON mcptoolforge_records (server, kind, expires);

-- Messages between replicas.
CREATE TABLE mcptoolforge_messages (
    number BIGINT PRIMARY KEY,
    server TEXT NOT NULL,
    at DOUBLE PRECISION NOT NULL,
    body TEXT NOT NULL
);
"""

_DIALECTS = {
    "sqlite": {"counter": "INTEGER", "compact": "WITHOUT ROWID"},
    "postgres": {"counter": "BIGINT GENERATED ALWAYS AS IDENTITY", "compact": ""},
}


class Meta(NamedTuple):
    format: int
    # Signs confirmations. A store that was emptied has a new secret, and so refuses every older
    # yes.
    secret: str
    # Hides arguments in the digests that must outlast a change of the secret.
    salt: str
    # When a restore from a backup was last recorded. Writes before then may be missing.
    restored_at: float | None


def create(transaction: Transaction) -> None:
    run_script(transaction, _TABLES)
    transaction.change(
        "INSERT INTO mcptoolforge_meta (format, secret, salt, purged_until, last_message)"
        " VALUES (?, ?, ?, 0, 0)",
        *(FORMAT, secrets.token_hex(32), secrets.token_hex(32)),
    )


def servers(transaction: Transaction) -> list[str]:
    """The name of every server that has a trail, a request or a grant in this store."""
    tables = ("heads", "events", "audit", "approvals", "grants")
    sql = " UNION ".join(f"SELECT DISTINCT server FROM mcptoolforge_{each}" for each in tables)
    return sorted(server for (server,) in transaction.rows(sql))


def run_script(transaction: Transaction, script: str) -> None:
    """Run statements that end in semicolons. They may use `$counter` and `$compact`."""
    without_comments = re.sub("--.*", "", script)
    in_dialect = Template(without_comments).substitute(_DIALECTS[transaction.dialect])
    for statement in in_dialect.split(";"):
        if statement.strip():
            transaction.change(statement)

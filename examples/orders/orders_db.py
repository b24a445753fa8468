"""The desk's SQLite database. It makes and fills itself; ORDERS_DB says where."""

import contextlib
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path

import platformdirs

SCHEMA = """
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS orders (
    id INTEGER PRIMARY KEY,
    customer TEXT NOT NULL COLLATE NOCASE,
    item TEXT NOT NULL,
    status TEXT NOT NULL,
    total_cents INTEGER NOT NULL,
    refunded_cents INTEGER NOT NULL DEFAULT 0 CHECK (refunded_cents <= total_cents)
);
CREATE TABLE IF NOT EXISTS refunds (
    id INTEGER PRIMARY KEY,
    order_id INTEGER NOT NULL REFERENCES orders,
    cents INTEGER NOT NULL,
    idempotency_key TEXT NOT NULL UNIQUE
);
INSERT OR IGNORE INTO orders (id, customer, item, status, total_cents) VALUES
    (1001, 'cafe@example.com', 'Espresso grinder', 'delivered', 24900),
    (1002, 'cafe@example.com', 'Milk jug', 'shipped', 1850),
    (1003, 'library@example.com', 'Reading lamp', 'delivered', 6400),
    (1004, 'library@example.com', 'Book trolley', 'cancelled', 18000),
    (1005, 'studio@example.com', 'Easel', 'delivered', 9225),
    (1006, 'studio@example.com', 'Set of brushes', 'paid', 3199);
COMMIT;
"""


def location() -> Path:
    default = platformdirs.user_data_path("mcptoolforge-orders", appauthor=False) / "orders.db"
    return Path(os.environ.get("ORDERS_DB") or default)


def create() -> None:
    location().parent.mkdir(parents=True, exist_ok=True)
    with contextlib.closing(sqlite3.connect(location())) as db:
        db.executescript(SCHEMA)


def connect() -> Iterator[sqlite3.Connection]:
    """A connection for one call, committed if the call succeeds and rolled back if not."""
    with contextlib.closing(sqlite3.connect(location())) as db, db:
        db.row_factory = sqlite3.Row
        yield db

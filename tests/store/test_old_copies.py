"""After an erasure no file of the database has the values, and servers could write meanwhile."""

import contextlib
import json
import random
import re
import sqlite3

import pytest
from store.test_erasure import MARKER, all_that_is_stored, erase
from store.test_erasure import nothing_hides as nothing_hides
from store.test_verifying import bank as bank
from store.trails import EVENTS, only_sqlite, success
from store.trails import shop as shop

from mcptoolforge._audit import old_copies
from mcptoolforge._audit.old_copies import batches, in_sqlite
from mcptoolforge.audit import AuditTrail
from mcptoolforge.rules import Allow

only_postgres = pytest.mark.parametrize("shop", ["postgres"], indirect=True)


@pytest.fixture
def after_each_step(shop, monkeypatch):
    """The store counts as large. The functions in this list run wherever the erasure pauses."""
    actions = []
    module = in_sqlite
    if shop.store.startswith("postgres"):
        from mcptoolforge._audit.old_copies import in_postgres as module

    class Time:
        monotonic = staticmethod(module.time.monotonic)

        def sleep(seconds):
            for action in actions:
                action()

    monkeypatch.setattr(old_copies, "_SMALL", 0)
    monkeypatch.setattr(module, "_MOST_ROWS", 20)
    monkeypatch.setattr(batches, "_MOST_BYTES", 30_000)
    monkeypatch.setattr(module, "time", Time)
    return actions


def fill(shop):
    """Some values are so long that they are kept apart from their rows."""
    client, noise = shop.start(Allow()), random.Random(1)
    for number in range(60):
        name = MARKER if number % 10 == 0 else "somebody"
        padding = noise.randbytes(noise.choice([10, 200, 3000])).hex()
        client.call_tool("address", {"customer": f"{name} {padding} {name}"})
    client._store.chain.catch_up()
    shop.edit("ANALYZE")
    assert MARKER.encode() in all_that_is_stored(shop)
    return client


def tables_and_indexes(shop):
    if shop.store.startswith("postgres"):
        return sorted(
            shop.edit("SELECT relname, relacl::text FROM pg_class WHERE relname ~ '^mcp'")
        )
    found = shop.edit("SELECT name, tbl_name, coalesce(sql, '') FROM sqlite_master")
    return sorted((name, table, re.sub(r'[\s"]', "", sql)) for name, table, sql in found)


def once_rows_are_copied(shop, steps, action):
    """Only the steps count at which a spare table exists, since the first ones may be repeated."""
    left = iter(range(steps))

    def count():
        if "_spare_" in str(tables_and_indexes(shop)) and next(left, None) is None:
            action()

    return count


def test_a_small_store_is_rewritten(shop, nothing_hides):
    fill(shop)
    success(erase(shop, "--containing", MARKER))
    assert MARKER.encode() not in all_that_is_stored(shop)


def test_a_large_store_takes_writes_between_the_steps(shop, nothing_hides, after_each_step):
    client = fill(shop)
    shop.edit(f"CREATE VIEW mcp_report AS SELECT kind FROM {EVENTS}")
    before = tables_and_indexes(shop)

    def write():
        client.call_tool("refund", {"order": len(shop.paid)})
        client._store.chain.catch_up()

    after_each_step.append(write)
    success(erase(shop, "--containing", MARKER))
    assert MARKER.encode() not in all_that_is_stored(shop)
    assert tables_and_indexes(shop) == before
    assert len(shop.paid) > 15
    for rows in ("mcp_report WHERE kind = 'claimed'", "mcptoolforge_claims WHERE outcome = 'ok'"):
        assert shop.edit(f"SELECT count(*) FROM {rows}") == [(len(shop.paid),)]
    success(shop.audit("--verify"))


@pytest.mark.parametrize("steps", [2, 8])
def test_an_erasure_that_is_cut_off_loses_nothing(shop, nothing_hides, after_each_step, steps):
    client, trail = fill(shop), AuditTrail("shop", shop.store)
    before = tables_and_indexes(shop)
    after_each_step.append(once_rows_are_copied(shop, steps, lambda: pytest.fail("Cut off.")))
    with pytest.raises(pytest.fail.Exception):
        trail.erase(trail.find(MARKER)[0]["id"], by="me")
    after_each_step.clear()
    assert tables_and_indexes(shop) != before
    client.call_tool("refund")
    success(shop.audit("--verify"))
    assert "erased: 5." in success(erase(shop, "--containing", MARKER))
    assert MARKER.encode() not in all_that_is_stored(shop)
    assert tables_and_indexes(shop) == before
    assert len(trail.find("somebody")) == 54


def test_two_erasures_at_once_lose_nothing(shop, nothing_hides, after_each_step):
    client, trail = fill(shop), AuditTrail("shop", shop.store)
    first, *others = (each["id"] for each in trail.find(MARKER))

    def overtake():
        after_each_step.clear()
        trail.erase(*others, by="me")
        client.call_tool("refund")

    after_each_step.append(once_rows_are_copied(shop, 1, overtake))
    assert "Run the same erasure again" in erase(shop, first).stderr
    assert MARKER.encode() not in all_that_is_stored(shop)
    assert len(trail.find("somebody")) == 54
    success(shop.audit("--verify"))


@only_sqlite
def test_what_a_server_deleted_earlier_is_cleared_too(shop, nothing_hides, after_each_step):
    shop.serve(1)
    with contextlib.closing(sqlite3.connect(shop.store, isolation_level=None)) as connection:
        connection.execute(
            "INSERT INTO mcptoolforge_messages VALUES (1, '', 0, ?)", [MARKER * 10**5]
        )
        connection.execute("DELETE FROM mcptoolforge_messages")
    assert MARKER.encode() in all_that_is_stored(shop)
    success(erase(shop, "--containing", MARKER))
    assert MARKER.encode() not in all_that_is_stored(shop)


def test_a_large_store_of_format_2_keeps_its_tables(shop, bank, after_each_step):
    first, *_ = (
        e["id"] for e in json.loads(success(bank("audit", "--json"))) if e["outcome"] == "ok"
    )
    before = tables_and_indexes(shop)
    success(bank("erase", first, "--yes"))
    assert tables_and_indexes(shop) == before
    assert "erased the record" in success(bank("audit", "--verify"))


@only_postgres
def test_a_table_that_takes_too_long_is_named_and_the_rest_are_rewritten(shop):
    fill(shop)
    # Only a rebuild of this index is slow, and PostgreSQL reports that as it does a time limit.
    shop.edit(
        "CREATE FUNCTION slow(n bigint) RETURNS bigint IMMUTABLE LANGUAGE plpgsql"
        " AS 'BEGIN RETURN n; END'",
        "INSERT INTO mcptoolforge_messages VALUES (1, '', 1e12, '{}')",
        "CREATE INDEX ON mcptoolforge_messages (slow(number))",
        "CREATE OR REPLACE FUNCTION slow(n bigint) RETURNS bigint IMMUTABLE LANGUAGE plpgsql"
        " AS 'BEGIN IF current_query() LIKE ''CLUSTER%'' THEN RAISE query_canceled; END IF;"
        " RETURN n; END'",
    )
    said = erase(shop, "--containing", MARKER)
    assert said.exit_code == 1 and said.stderr.endswith("VACUUM FULL mcptoolforge_messages\n")
    assert MARKER.encode() not in all_that_is_stored(shop)


@only_postgres
def test_the_samples_of_a_table_that_is_now_empty_go_too(shop):
    shop.serve(1)
    shop.edit(
        "INSERT INTO mcptoolforge_messages"
        f" SELECT n, '', 0, '{MARKER}' FROM generate_series(1, 5) n",
        "ANALYZE",
        "DELETE FROM mcptoolforge_messages",
    )
    success(erase(shop, "--containing", MARKER))
    assert MARKER.encode() not in all_that_is_stored(shop)


@only_postgres
@pytest.mark.parametrize("viewed", ["kind", "*"])
def test_samples_that_were_taken_while_rows_moved_go_too(shop, after_each_step, viewed):
    client = shop.start()
    for customer in ("first", MARKER, "last"):
        client.call_tool("address", {"customer": customer})
    shop.edit(f"CREATE VIEW mcp_report AS SELECT {viewed} FROM {EVENTS}")
    # An index that was built again would have locked writers out for long on a large trail.
    indexes = f"SELECT indexrelid FROM pg_index WHERE indrelid = '{EVENTS}'::regclass ORDER BY 1"
    before = shop.edit(indexes)
    after_each_step.append(once_rows_are_copied(shop, 0, lambda: shop.edit(f"ANALYZE {EVENTS}")))
    success(erase(shop, "--containing", "first"))
    after_each_step.clear()
    success(erase(shop, "--containing", MARKER))
    assert MARKER.encode() not in all_that_is_stored(shop)
    assert shop.edit(indexes) == before


@only_postgres
@pytest.mark.parametrize(
    "statement",
    ["SELECT 1", f"SELECT 1 FROM {EVENTS}"],
)
def test_a_transaction_that_keeps_old_rows_is_reported(shop, monkeypatch, statement):
    import psycopg

    client = fill(shop)
    with psycopg.connect(shop.store) as reader, monkeypatch.context() as patch:
        patch.setattr(old_copies, "_PATIENCE", 0)
        reader.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        reader.execute(statement)
        hindered = erase(shop, "--containing", MARKER)
        assert hindered.exit_code == 1 and "Run the same erasure again" in hindered.stderr
        assert MARKER.encode() in all_that_is_stored(shop)
        client.call_tool("refund")
    success(erase(shop, "--containing", MARKER))
    assert MARKER.encode() not in all_that_is_stored(shop)


@only_postgres
def test_a_backup_that_has_begun_still_finds_the_whole_trail(shop, monkeypatch, after_each_step):
    """A backup takes its snapshot first, and locks the tables later."""
    import psycopg

    fill(shop)
    count = f"SELECT count(*) FROM {EVENTS}"
    before = shop.edit(count)
    with psycopg.connect(shop.store) as backup, monkeypatch.context() as patch:
        patch.setattr(old_copies, "_PATIENCE", 0)
        backup.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        backup.execute("SELECT 1")
        assert "Run the same erasure again" in erase(shop, "--containing", MARKER).stderr
        assert backup.execute(count).fetchall() == before
    success(erase(shop, "--containing", MARKER))
    assert MARKER.encode() not in all_that_is_stored(shop)

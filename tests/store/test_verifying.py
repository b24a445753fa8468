"""`audit --verify` and `--checkpoint`, against stores that someone has edited."""

import json
import shutil

import pytest
from store import since_format_2
from store.test_formats import fixture_of, restore
from store.trails import EVENTS, NEW_KEY, failure, only_sqlite, success
from store.trails import shop as shop
from support.project_cli import BANK, invoke, spawn, write
from support.stdio import wait_until

from mcptoolforge._store import chain, links
from mcptoolforge.rules import Allow

HEADS = "mcptoolforge_heads"
STRIP = (
    f"UPDATE {EVENTS} SET link = NULL, link_hash = NULL, caller = 'someone else'",
    f"DELETE FROM {HEADS}",
)


def test_the_first_event_that_was_changed_removed_or_moved_is_named(shop):
    shop.serve(3)
    assert "verifies: 7 events" in success(shop.audit("--verify"))
    change = f"UPDATE {EVENTS} SET"
    # Each is further forward than the last, so each is the first fault in its turn.
    for statement, told in [
        (f"DELETE FROM {EVENTS} WHERE link = 7", "Event 7 was removed"),
        (f"{change} arguments = '{{}}' WHERE link = 6", "Event 6 (claimed, record"),
        (f"{change} link = 9 - link WHERE link IN (4, 5)", "Event 4 (ended, record"),
        (f"DELETE FROM {EVENTS} WHERE link = 3", "Event 3 was removed"),
        (f"{change} at = at - 1 WHERE link = 2", "Event 2 (claimed, record"),
        (f"{change} server = 'other' WHERE link = 1", "Event 1 was removed"),
        (f"UPDATE {HEADS} SET statement = replace(statement, '[0,', '[6,')", "head was changed"),
        (f"UPDATE {HEADS} SET statement = 'x'", "head was changed"),
        (f"DELETE FROM {HEADS}", "head was removed"),
    ]:
        shop.edit(statement)
        assert told in failure(shop.audit("--verify")), statement


@only_sqlite
def test_the_chain_covers_every_column_of_an_event(shop):
    shop.serve(1)
    columns = shop.edit(f"SELECT name FROM pragma_table_info('{EVENTS}')")
    shop.edit(f"CREATE TABLE sound AS SELECT * FROM {EVENTS} WHERE link = 2")
    for (column,) in columns:
        for value in ["99"] if column == "number" else ["'x'", "1.5", "x'00'"]:
            shop.edit(f"UPDATE {EVENTS} SET {column} = {value} WHERE link = 2")
            assert "does not verify" in failure(shop.audit("--verify")), column
            shop.edit(
                f"DELETE FROM {EVENTS} WHERE number IN (2, 99)",
                f"INSERT INTO {EVENTS} SELECT * FROM sound",
            )
    success(shop.audit("--verify"))


def test_hashes_that_were_made_anew_do_not_match_the_signed_head(shop):
    shop.serve(2)
    shop.edit(f"UPDATE {EVENTS} SET arguments = '{{}}' WHERE link = 2")

    def rehash(transaction):
        last = links.ChainLink()
        for row in transaction.rows(f"{links.SELECT_EVENTS} ORDER BY link"):
            last = links.link_after(last, row)
            sql = f"UPDATE {EVENTS} SET link_hash = ? WHERE link = ?"
            transaction.change(sql, last.hash, last.number)

    shop.start()._store.database.transact(rehash)
    assert "hashes after it were made anew" in failure(shop.audit("--verify"))


def test_a_checkpoint_finds_an_end_that_was_put_back(shop):
    shop.serve(1)
    first = success(shop.audit("--verify", "--checkpoint"))
    shop.edit(f"CREATE TABLE earlier AS SELECT * FROM {HEADS}")
    shop.serve(1)
    kept = f"\ufeff# March\n{first}\n{success(shop.audit('--checkpoint'))}".replace("\n", "\r\n")
    assert "checkpoint at event 5" in success(shop.audit("--verify", kept))
    shop.edit(f"DELETE FROM {HEADS}", f"INSERT INTO {HEADS} SELECT * FROM earlier")
    assert "put back to event 3" in failure(shop.audit("--verify"))
    shop.edit(f"DELETE FROM {EVENTS} WHERE link > 3")
    if not shop.store.startswith("postgres"):
        assert "has lost what a server committed" in failure(shop.audit("--verify"))
    shop.forget_what_was_seen()
    success(shop.audit("--verify"))
    assert "cut off: event 4 is missing, up to 5" in failure(shop.audit("--verify", kept))
    shop.serve(2)
    assert "made anew" in failure(shop.audit("--verify", kept))


def test_a_running_server_reports_a_chain_that_was_stripped(shop, caplog):
    client = shop.start(Allow())
    client.call_tool("refund")
    client._store.chain.catch_up()
    shop.edit(*STRIP)
    client.call_tool("refund", {"order": 2})
    client._store.chain.catch_up()
    assert "the chain was removed from its events" in failure(shop.audit("--verify"))
    assert "chain is broken" in caplog.text
    assert "was removed" in success(shop.audit("--view", "others", "--outcome", "chain broken"))
    accepted = success(shop.audit("--checkpoint"))
    assert "the chain was removed" in success(shop.audit("--verify", accepted))


@only_sqlite
def test_so_does_the_next_server_on_sqlite(shop):
    shop.serve(1)
    shop.edit(*STRIP)
    shop.serve(1)
    assert "the chain was removed from its events" in failure(shop.audit("--verify"))


def test_a_server_that_never_saw_the_chain_says_that_it_began_late(shop, caplog):
    shop.serve(1, days_ago=1)
    kept = success(shop.audit("--checkpoint"))
    shop.edit(*STRIP)
    shop.forget_what_was_seen()
    assert "chain was removed" in failure(shop.audit("--verify", kept))
    shop.serve(1)
    assert "old events with no chain" in caplog.text
    assert "done before then to 3 events" in success(shop.audit("--verify"))
    assert "made anew" in failure(shop.audit("--verify", kept))


def test_an_appended_event_waits_for_a_server_and_is_then_chained(shop):
    shop.serve(1)
    columns = "server, at, kind, record, outcome, details"
    shop.edit(f"INSERT INTO {EVENTS} ({columns}) VALUES ('shop', 2e9, 'ended', 'x', 'ok', '{{}}')")
    assert "leaves out 1 event" in shop.audit("--checkpoint").stderr
    assert "1 event is not yet chained" in success(shop.audit("--verify"))
    shop.serve(1)
    assert "verifies: 6 events" in success(shop.audit("--verify"))


def test_neither_a_write_nor_the_end_of_a_process_waits_for_a_long_backlog(shop):
    def unchained():
        return shop.edit(f"SELECT count(*) FROM {EVENTS} WHERE link IS NULL")[0][0]

    shop.serve(1)
    shop.edit(
        f"INSERT INTO {EVENTS} (server, at, kind, record, outcome, details)"
        " WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 60000)"
        " SELECT 'shop', i, 'ended', 'old' || i, 'ok', '{}' FROM n"
    )
    client = shop.start(Allow())
    client.call_tool("refund", {"order": 2})
    wait_until(lambda: unchained() < 60_000)
    client.call_tool("refund", {"order": 3})
    client._store.close()
    assert unchained() > 0
    success(shop.audit("--verify"))


@only_sqlite
def test_records_of_format_1_are_counted_apart(shop):
    shop.serve(1)
    shop.edit(
        "INSERT INTO mcptoolforge_audit"
        " (id, server, at, caller, tool, arguments, decision, outcome, closed)"
        " VALUES ('early', 'shop', 1e9, 'local', 'refund', '{}', 'accepted', 'ok', '')"
    )
    assert "early" in success(shop.audit())
    said = success(shop.audit("--verify"))
    assert "verifies: 3 events" in said and "never chained: 1." in said


@pytest.fixture
def bank(shop, monkeypatch):
    """Runs commands on the trail of the server `bank` in the released store of format 2."""
    if shop.store.startswith("postgresql"):
        restore(2, shop.store)
    else:
        shutil.copy(fixture_of(2, "sqlite"), shop.store)
    shop.start().audit()  # This migrates the store, and chains nothing.
    monkeypatch.setenv("MCPTOOLFORGE_KEYS", since_format_2.KEY)
    monkeypatch.setattr(chain, "BATCH", 4)
    return lambda command, *flags: shop.command(command, *flags, "--name", "bank")


def test_a_chain_of_format_2_verifies_and_outlives_its_key(bank, monkeypatch):
    kept = success(bank("audit", "--verify", "--checkpoint"))
    assert kept.startswith("checkpoint-1:")
    monkeypatch.setenv("MCPTOOLFORGE_KEYS", f"{NEW_KEY},{since_format_2.KEY}")
    success(bank("keys", "--retire"))
    assert "agrees with the checkpoint" in success(bank("audit", "--verify", kept))
    monkeypatch.setenv("MCPTOOLFORGE_KEYS", NEW_KEY)
    assert "proves nothing without the key" in success(bank("audit", "--verify", kept))
    assert json.loads(success(bank("audit", "--json")))


def test_an_edit_in_format_2_is_not_signed_anew_in_silence(shop, bank, monkeypatch):
    shop.edit(f"UPDATE {EVENTS} SET outcome = 'edited' WHERE server = 'bank' AND link = 6")
    assert "Event 6 (" in failure(bank("audit", "--verify"))
    monkeypatch.setenv("MCPTOOLFORGE_KEYS", f"{NEW_KEY},{since_format_2.KEY}")
    success(bank("keys", "--retire"))
    monkeypatch.setenv("MCPTOOLFORGE_KEYS", NEW_KEY)
    assert "from 5 to 8, did not verify" in failure(bank("audit", "--verify"))


def test_nothing_passes_for_want_of_a_trail_or_a_checkpoint(shop):
    assert "No events of 'shop'" in failure(shop.audit("--verify"))
    shop.serve(1)
    kept = success(shop.audit("--checkpoint"))
    assert "No events of 'shpo'" in failure(shop.audit("--verify", "--name", "shpo"))
    assert "not of this trail" in failure(shop.audit("--verify", kept, "--name", "shpo"))
    for flags in ([""], [kept[:-5]], ["--since", "1d"], ["--json"]):
        assert shop.audit("--verify", *flags).exit_code == 2


def test_a_running_server_chains_by_itself(shop):
    shop.start().call_tool("refund")
    wait_until(lambda: "verifies: 2 events" in shop.audit("--verify").stdout)


def test_a_process_chains_before_it_ends(tmp_path):
    write(tmp_path, {"server.py": BANK})
    assert spawn("call", "pay", "amount=1", "--yes", cwd=tmp_path).returncode == 0
    assert "0 events are not yet chained" in success(invoke("audit", "--verify", cwd=tmp_path))

"""`audit --verify` and `--checkpoint`, against stores that someone has edited."""

import contextlib
import os
import sqlite3
from pathlib import Path

import pytest
from support.project_cli import BANK, invoke, spawn, write
from support.stdio import wait_until

from mcptoolforge.rules import Allow

OLD_KEY, NEW_KEY = "old " * 9, "новый ключ " * 3 + "!"
EVENTS = "mcptoolforge_events"


@pytest.fixture(autouse=True)
def keyed(monkeypatch):
    monkeypatch.setenv("MCPTOOLFORGE_KEYS", OLD_KEY)


@pytest.fixture
def audit(store, tmp_path):
    return lambda *flags: invoke("audit", "--store", store, "--name", "shop", *flags, cwd=tmp_path)


@pytest.fixture
def serve(shop, store):
    """One life of a server. Each write makes two events, after one for the first life's rules."""

    def serve(writes, days_ago=0, retention=None):
        client = shop(Allow(), settings={"store": store, "audit_retention_days": retention})
        client._store.clock.ahead = -days_ago * 86_400
        for order in range(writes):
            client.call_tool("refund", {"order": order})
        if retention:
            client._store.purge.run()
        client._store.close()

    return serve


def edit(store, *statements):
    """As someone who can write to the database. Gives the last statement's rows."""
    if store.startswith("postgresql"):
        import psycopg

        connection = psycopg.connect(store)
    else:
        connection = sqlite3.connect(store)
    with contextlib.closing(connection):
        for statement in statements:
            cursor = connection.execute(statement)
        rows = cursor.fetchall() if cursor.description else None
        connection.commit()
    return rows


def failure(result):
    assert (result.exit_code, result.stdout) == (1, "")
    return result.stderr


def success(result):
    assert result.exit_code == 0, result.stderr
    return result.stdout


def test_the_first_event_that_was_changed_removed_or_moved_is_named(serve, audit, store):
    serve(3)
    assert "verifies: 7 events" in success(audit("--verify"))
    change = f"UPDATE {EVENTS} SET"
    # Each is further forward than the last, so each is the first fault in its turn.
    for statement, told in [
        (f"DELETE FROM {EVENTS} WHERE link = 7", "Event 7 was removed"),
        (f"{change} arguments = '{{}}' WHERE link = 6", "Event 6 (claimed, record"),
        (f"{change} link = 9 - link WHERE link IN (4, 5)", "Event 4 (ended, record"),
        (f"DELETE FROM {EVENTS} WHERE link = 3", "Event 3 was removed"),
        (f"{change} at = at - 1 WHERE link = 2", "Event 2 (claimed, record"),
        (f"{change} server = 'other' WHERE link = 1", "Event 1 was removed"),
        ("UPDATE mcptoolforge_chains SET purged_link = 6", "ends was changed"),
        ("DELETE FROM mcptoolforge_chains", "ends was removed"),
    ]:
        edit(store, statement)
        assert told in failure(audit("--verify")), statement


@pytest.mark.parametrize("store", ["sqlite"], indirect=True)
@pytest.mark.parametrize("change", ["link = 'x'", "link = 1.5", "at = 'x'", "hash = x'00'"])
def test_a_value_of_the_wrong_type_is_a_fault_like_any_other(serve, audit, store, change):
    serve(1)
    edit(store, f"UPDATE {EVENTS} SET {change} WHERE link = 2")
    assert "does not verify" in failure(audit("--verify"))


def test_retention_is_no_fault_and_hides_none(serve, audit, store):
    serve(1, days_ago=10)
    expired = success(audit("--checkpoint"))
    serve(1, days_ago=9)
    at_the_edge = success(audit("--checkpoint"))
    serve(2, retention=5)
    said = success(audit("--verify", at_the_edge))
    assert "verifies: 4 events" in said and "removed the first 5 events" in said
    assert "agrees with the checkpoint at event 5" in said
    assert "proves nothing" in success(audit("--verify", expired))
    assert "made anew" in failure(audit("--verify", at_the_edge[:-9] + "0" * 8))
    edit(store, f"DELETE FROM {EVENTS} WHERE link = 6")
    assert "Event 6 was removed" in failure(audit("--verify"))


def test_an_event_that_was_aged_so_that_retention_takes_it_is_missed(serve, audit, store):
    serve(1)
    edit(store, f"UPDATE {EVENTS} SET at = 1 WHERE link <= 2")
    serve(1, retention=5)
    assert "retention removed did not verify" in failure(audit("--verify"))
    assert "did not verify" in success(audit("--view", "others", "--outcome", "chain broken"))


def test_only_a_checkpoint_finds_an_end_that_was_put_back(serve, audit, store):
    serve(1)
    first = success(audit("--verify", "--checkpoint"))
    edit(store, "CREATE TABLE earlier AS SELECT * FROM mcptoolforge_chains")
    serve(1)
    kept = f"\ufeff# March\n{first}\n{success(audit('--checkpoint'))}".replace("\n", "\r\n")
    assert "checkpoint at event 5" in success(audit("--verify", kept))
    edit(
        store,
        "DELETE FROM mcptoolforge_chains",
        "INSERT INTO mcptoolforge_chains SELECT * FROM earlier",
    )
    assert "put back to event 3" in failure(audit("--verify"))
    edit(store, f"DELETE FROM {EVENTS} WHERE link > 3")
    success(audit("--verify"))
    assert "cut off: event 4 is missing, up to 5" in failure(audit("--verify", kept))
    serve(2)
    assert "made anew" in failure(audit("--verify", kept))


def test_only_a_checkpoint_finds_a_chain_that_was_stripped(serve, audit, store):
    serve(1)
    kept = success(audit("--checkpoint"))
    stripped = f"UPDATE {EVENTS} SET link = NULL, hash = NULL, caller = 'someone else'"
    edit(store, stripped, "DELETE FROM mcptoolforge_chains")
    assert "chain was removed" in failure(audit("--verify", kept))
    serve(1)
    success(audit("--verify"))
    assert "made anew" in failure(audit("--verify", kept))


def test_an_appended_event_waits_for_a_server_and_is_then_chained(serve, audit, store):
    serve(1)
    columns = "server, at, kind, record, outcome, details"
    edit(
        store, f"INSERT INTO {EVENTS} ({columns}) VALUES ('shop', 2e9, 'ended', 'x', 'ok', '{{}}')"
    )
    assert "leaves out 1 event" in audit("--checkpoint").stderr
    assert "1 event is not yet chained" in success(audit("--verify"))
    serve(1)
    assert "verifies: 6 events" in success(audit("--verify"))


@pytest.mark.parametrize("store", ["sqlite"], indirect=True)
def test_records_of_format_1_are_counted_apart(serve, audit, store):
    serve(1)
    edit(
        store,
        "INSERT INTO mcptoolforge_audit"
        " (id, server, at, caller, tool, arguments, decision, outcome)"
        " VALUES ('early', 'shop', 1e9, 'local', 'refund', '{}', 'accepted', 'ok')",
    )
    assert "early" in success(audit())
    said = success(audit("--verify"))
    assert "verifies: 3 events" in said and "never chained: 1." in said


def test_an_old_key_is_needed_until_retention_has_taken_its_events(serve, audit, monkeypatch):
    serve(1, days_ago=10)
    monkeypatch.setenv("MCPTOOLFORGE_KEYS", f"{NEW_KEY}, {OLD_KEY}")
    serve(1)
    success(audit("--verify"))
    with monkeypatch.context() as without_old:
        without_old.setenv("MCPTOOLFORGE_KEYS", NEW_KEY)
        assert "each older key" in failure(audit("--verify"))
    serve(1, retention=5)
    monkeypatch.setenv("MCPTOOLFORGE_KEYS", NEW_KEY)
    assert "verifies: 4 events" in success(audit("--verify"))


def test_a_replica_that_lacks_the_newest_key_leaves_the_chain_alone(serve, audit, monkeypatch):
    both = f"{NEW_KEY},{OLD_KEY}"
    for keys in (both, OLD_KEY):
        monkeypatch.setenv("MCPTOOLFORGE_KEYS", keys)
        serve(1)
    monkeypatch.setenv("MCPTOOLFORGE_KEYS", both)
    assert "2 events are not yet chained" in success(audit("--verify"))
    serve(1)
    assert "verifies: 7 events" in success(audit("--verify"))


def test_without_the_variable_only_sqlite_has_a_key(serve, audit, store, monkeypatch):
    monkeypatch.delenv("MCPTOOLFORGE_KEYS")
    serve(1)
    if store.startswith("postgresql"):
        assert "not chained" in failure(audit("--verify"))
        assert "not chained" in failure(audit("--checkpoint"))
        return
    success(audit("--verify"))
    file = Path(f"{store}-keys")
    assert os.name == "nt" or file.stat().st_mode & 0o777 == 0o600
    key = file.read_text()
    file.unlink()
    assert "no key here" in failure(audit("--verify"))
    assert not file.exists()
    monkeypatch.setenv("MCPTOOLFORGE_KEYS", f"{NEW_KEY},{key}")
    serve(1)
    assert "verifies: 5 events" in success(audit("--verify"))
    monkeypatch.setenv("MCPTOOLFORGE_KEYS", "short")
    assert "32 characters" in failure(audit("--verify"))


def test_nothing_passes_for_want_of_a_trail_or_a_checkpoint(serve, audit):
    assert "No events of 'shop'" in failure(audit("--verify"))
    serve(1)
    kept = success(audit("--checkpoint"))
    assert "No events of 'shpo'" in failure(audit("--verify", "--name", "shpo"))
    assert "not of this trail" in failure(audit("--verify", kept, "--name", "shpo"))
    for flags in ([""], [kept[:-5]], ["--since", "1d"], ["--json"]):
        assert audit("--verify", *flags).exit_code == 2


def test_a_running_server_chains_by_itself(shop, audit, store):
    shop(settings={"store": store}).call_tool("refund")
    wait_until(lambda: "verifies: 2 events" in audit("--verify").stdout)


def test_a_process_chains_before_it_ends(tmp_path):
    write(tmp_path, {"server.py": BANK})
    assert spawn("call", "pay", "amount=1", "--yes", cwd=tmp_path).returncode == 0
    assert "0 events are not yet chained" in success(invoke("audit", "--verify", cwd=tmp_path))

"""Where the file is, and what a write does when the file cannot be used."""

import contextlib
import gc
import os
import sqlite3
import stat
import sys
import weakref
from pathlib import Path

import pytest
from support.rounds import begin, send
from support.spec import STATELESS, each_era
from support.stdio import DEADLINE, wait_until

from mcptoolforge import ConfigurationError, MCPServer, StoreError
from mcptoolforge._store import chain, heartbeat, sqlite
from mcptoolforge._store.locations import state_folder
from mcptoolforge.testing import MCPTestClient

paid = []
server = MCPServer("shop")
server.add_read(lambda: "free", "price")
server.add_write(lambda note="": paid.append(note) or "paid", "pay")
server.add_write(lambda note="": paid.append(note) or "paid", "log", confirm=False)


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "_LOCK_WAIT", 0.5)
    paid.clear()
    return tmp_path / "store.db"


def client_on(store, **options):
    return patient(MCPTestClient(server, store=store and str(store), answers="accept", **options))


def patient(client):
    """Only the wait for a lock is short. A busy machine may need longer for a transaction."""
    client._store.database._patience = DEADLINE
    return client


def test_each_name_and_entrypoint_has_a_private_file_made_at_first_need(tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_state_path", lambda *_, **__: tmp_path / "state")
    source = "server = MCPServer(name); server.add_write(lambda: 1, 'pay')"
    client_on(None).call_tool("price")
    assert not state_folder().exists()
    for name, script in [("demo", "a.py"), ("demo", "a.py"), ("demo", "b.py"), ("../é", "a.py")]:
        module = {"MCPServer": MCPServer, "name": name, "__file__": str(tmp_path / script)}
        exec(source, module)
        MCPTestClient(module["server"], store=None, answers="accept").call_tool("pay")
    assert len(list(state_folder().glob("*.db"))) == 3
    if sys.platform != "win32":
        paths = [state_folder(), *state_folder().iterdir()]
        assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in paths} == {0}


def test_the_setting_wins_over_the_environment(file, monkeypatch):
    monkeypatch.chdir(file.parent)
    monkeypatch.setenv("MCPTOOLFORGE_STORE", "sqlite:///from environment.db")
    client_on(file).call_tool("pay")
    assert [path.name for path in Path().glob("*.db")] == ["store.db"]
    client_on(None).call_tool("pay")
    assert Path("from environment.db").exists()


@pytest.mark.parametrize(
    "url",
    [
        "mysql://user:hunter2@localhost/db",
        "postgresql:/user:hunter2@localhost/db",
        "host=localhost password=hunter2",
        "sqlite://store.db",
        "sqlite:store.db",
        "sqlite:///",
        ":memory:",
        "memory:",
    ],
)
def test_an_unknown_url_is_refused_and_not_quoted(url, file, monkeypatch):
    monkeypatch.chdir(file.parent)
    with pytest.raises(ConfigurationError, match="Use sqlite:///PATH") as refusal:
        client_on(url).call_tool("pay")
    assert "hunter2" not in str(refusal.value)
    assert os.listdir() == []


def set_up(file):
    client = client_on(file)
    with contextlib.closing(client._store) as store:
        store.database.transact(lambda transaction: None)


@contextlib.contextmanager
def locked(file):
    with contextlib.closing(sqlite3.connect(file, check_same_thread=False)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


@contextlib.contextmanager
def rewritten(file, change):
    sound = file.read_bytes()
    file.write_bytes(change(sound))
    yield
    file.write_bytes(sound)


@contextlib.contextmanager
def emptied(file):
    with rewritten(file, lambda data: data):
        with contextlib.closing(sqlite3.connect(file, isolation_level=None)) as other:
            other.execute("DELETE FROM mcptoolforge_meta")
        yield


TROUBLES = {
    "locked": locked,
    # Byte 18 of the header makes a file read-only for every user, root included.
    "readonly": lambda file: rewritten(file, lambda data: data[:18] + b"\x03" + data[19:]),
    "not a database": lambda file: rewritten(file, lambda data: b"notes\n" * 1000),
    "malformed": lambda file: rewritten(file, lambda data: data[:4096].ljust(len(data), b"\xff")),
    "damaged": emptied,
}


@each_era
@pytest.mark.parametrize("cause", TROUBLES)
def test_a_write_does_not_run_until_the_store_is_mended(file, revision, cause, caplog):
    set_up(file)
    client = client_on(file, revision=revision)
    with TROUBLES[cause](file):
        for tool in ("pay", "log"):
            with pytest.raises(StoreError):
                client.call_tool(tool)
            message = client.last_result["content"][0]["text"]
            assert cause in message
            assert file.name not in message
            assert str(file) in caplog.text
        assert (client.call_tool("price"), paid) == ("free", [])
    assert client.call_tool("pay") == "paid"


@each_era
def test_a_full_store_stops_the_write_and_keeps_the_yes(file, revision):
    client = client_on(file, revision=revision)
    client._store.database.transact(lambda each: each.rows("PRAGMA max_page_count = 1"))
    with pytest.raises(StoreError, match="full"):
        client.call_tool("pay", {"note": "x" * 50_000})
    assert paid == []
    if revision == STATELESS:  # The limit has gone with its connection.
        assert client.resend() == "paid"


def test_reads_need_no_writable_disk(file):
    file.write_text("a file where the folder should be")
    client = client_on(file / "store.db")
    assert client.call_tool("price") == "free"
    with pytest.raises(StoreError, match="MCPTOOLFORGE_STORE"):
        client.call_tool("pay")
    assert paid == []


def test_a_result_that_cannot_be_stored_is_sent_and_stored_later(file, monkeypatch, caplog):
    monkeypatch.setattr(heartbeat, "EVERY", 0.01)
    bank = MCPServer("bank")
    with contextlib.ExitStack() as lock:
        bank.add_write(lambda: lock.enter_context(locked(file)) or "paid", "pay")
        client = patient(MCPTestClient(bank, store=str(file), answers="accept"))
        assert client.call_tool("pay") == "paid"
    assert "not stored yet" in caplog.text
    wait_until(lambda: client.audit()[0]["outcome"] == "ok")
    assert client.resend() == "paid"


async def test_deleting_the_store_frees_no_yes(file):
    client = client_on(file)
    yes = (await begin(client, "pay")).answered()
    await send(client, yes)
    client._store.close()
    file.unlink()
    assert (await send(client_on(file), yes)).code == -32602
    assert paid == [""]


def test_a_client_that_is_collected_inside_a_write_to_its_file_does_not_wait_for_it(
    file, monkeypatch, caplog
):
    """The collector runs on any thread, even one in the middle of another client's transaction."""
    # With no ticks and no retention, only closing the store chains its events.
    monkeypatch.setattr(chain, "_EVERY", 600)
    monkeypatch.setattr(sqlite, "_LOCK_WAIT", 20)

    def unchained():
        with contextlib.closing(sqlite3.connect(file)) as connection:
            sql = "SELECT count(*) FROM mcptoolforge_events WHERE link IS NULL"
            return connection.execute(sql).fetchone()[0]

    def is_collected():
        gc.collect()
        return reference() is None

    client = client_on(file, audit_retention_days=None)
    reference = weakref.ref(client)
    client.call_tool("pay")
    assert unchained()
    with locked(file):
        del client
        wait_until(is_collected)
    wait_until(lambda: not unchained())
    assert "cannot be used" not in caplog.text


@pytest.mark.skipif(sys.platform != "linux", reason="it stands in for Linux's list of mounts")
@pytest.mark.parametrize(
    ("kind", "mode"), [("ext4", "wal"), ("nfs4", "delete"), ("fuse.sshfs", "delete")]
)
def test_a_store_on_a_network_folder_has_no_write_ahead_log(file, monkeypatch, kind, mode):
    home = file.parent.resolve() / "my home"
    set_up(home / "store.db")  # As an earlier release left it.
    mounts = file.parent / "mounts"
    place = str(home).replace(" ", r"\040")
    mounts.write_text(
        f"/dev/a / ext4 rw 0 0\nauto {place} autofs rw 0 0\nfar:/ {place} {kind} rw 0 0\n"
    )
    monkeypatch.setattr("mcptoolforge._store.disks._MOUNTS", mounts)
    client = client_on(home / "store.db")
    assert client.call_tool("pay") == "paid"
    assert client._store.database.transact(lambda each: each.rows("PRAGMA journal_mode")) == [
        (mode,)
    ]
    assert (home / "store.db-shm").exists() == (mode == "wal")

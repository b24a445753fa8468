"""Reads are recorded after their callers have their results."""

import contextlib
import json
import sqlite3

from gateway.harness import Upstream, tool
from support.stdio import StdioServer, wait_until

from mcptoolforge._gateway import read_log
from mcptoolforge._store import sqlite
from mcptoolforge.gateway import from_mcp
from mcptoolforge.testing import MCPTestClient


def recorded_numbers(store):
    with contextlib.closing(sqlite3.connect(store)) as database:
        query = "SELECT record, arguments FROM mcptoolforge_events WHERE kind = 'read'"
        by_record = dict(database.execute(f"{query} ORDER BY number"))
    return [json.loads(arguments)["number"] for arguments in by_record.values()]


def test_reads_that_come_while_a_batch_is_stored_are_recorded_too(tmp_path):
    upstream, store = Upstream(tmp_path / "upstream"), tmp_path / "store.db"
    upstream.offer(tool("look"))
    with upstream.gateway("--store", str(store)) as gateway:
        sent = 0
        while sent < 600 or not recorded_numbers(store):
            gateway.call("look", number=sent)
            sent += 1
        wait_until(lambda: len(recorded_numbers(store)) >= sent)
        assert recorded_numbers(store) == list(range(sent))


def test_a_read_whose_commit_landed_unseen_is_recorded_once(tmp_path, monkeypatch):
    upstream, store = Upstream(tmp_path / "upstream"), tmp_path / "store.db"
    upstream.offer(tool("look"))
    run, lost = sqlite._SQLiteConnection._run, []

    def lose_the_first_commit_of_a_read(self, connection, work, writes):
        value = run(self, connection, work, writes)
        if writes and not lost and recorded_numbers(store):
            lost.append(True)
            raise sqlite3.OperationalError("disk I/O error")
        return value

    with MCPTestClient(from_mcp(upstream.command), store=store) as client:
        monkeypatch.setattr(sqlite._SQLiteConnection, "_run", lose_the_first_commit_of_a_read)
        client.call_tool("look", {"number": 1})
        wait_until(lambda: lost)
        client.call_tool("look", {"number": 2})
    with contextlib.closing(sqlite3.connect(store)) as database:
        reads = "SELECT count(*) FROM mcptoolforge_events WHERE kind = 'read'"
        assert database.execute(reads).fetchone() == (2,)
    assert recorded_numbers(store) == [1, 2]


def test_the_trail_counts_the_reads_that_could_not_wait_for_the_store(tmp_path, monkeypatch):
    upstream, store = Upstream(tmp_path / "upstream"), tmp_path / "store.db"
    upstream.offer(tool("look"))
    monkeypatch.setattr(read_log, "_MOST_WAITING", 2)

    def reads():
        return [each for each in client.audit("others") if each["decision"] != "rules changed"]

    with MCPTestClient(from_mcp(upstream.command), store=store) as client:
        client.call_tool("look", {"number": 0})
        wait_until(reads)
        with contextlib.closing(sqlite3.connect(store)) as other:
            other.execute("BEGIN IMMEDIATE")
            for number in range(1, 6):
                client.call_tool("look", {"number": number})
        wait_until(lambda: len(reads()) == 4)
        *kept, gap = reads()
    assert [each["arguments"]["number"] for each in kept] == [0, 1, 2]
    assert gap["decision"] == "reads not recorded"
    assert gap["result"].startswith("3 read(s) from ")


def test_a_gateway_to_a_command_imports_nothing_for_the_web_or_for_editing_files(tmp_path):
    upstream = Upstream(tmp_path / "upstream")
    upstream.offer(tool("look"))
    with StdioServer("-X", "importtime", "-m", "mcptoolforge", "run", *upstream.flags) as gateway:
        gateway.call("look")
        imported = {line.rpartition("|")[2].strip() for line in gateway.stderr.splitlines()}
    assert "mcptoolforge._gateway.read_log" in imported
    assert not imported & {"httpx2", "starlette", "tomlkit", "pydantic.networks"}

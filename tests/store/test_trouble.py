"""A store that hangs, vanishes or is set up wrongly: nobody waits long, and the log says why."""

import asyncio
import contextlib
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import pytest
from support.http_server import HttpServer, Response
from support.jobs import FILE as WORKSHOP
from support.jobs import TASKS, Workshop, confirmed, poll, text_of
from support.office import ASKS, FILE, Office
from support.ports import free_port
from support.postgres import PASSWORD, Postgres
from support.rounds import begin, send
from support.stdio import StdioServer, wait_until

from mcptoolforge import MCPServer, StoreError
from mcptoolforge._store import sqlite
from mcptoolforge.testing import MCPTestClient


@pytest.fixture
def paid():
    return []


@pytest.fixture
def server(paid):
    server = MCPServer("shop")
    server.add_write(lambda note="": paid.append(note) or f"paid {note}", "pay")
    return server


@pytest.mark.skipif(sys.platform == "win32", reason="it needs SIGSTOP")
def test_a_paused_database_holds_up_nothing_for_long(tmp_path):
    with Postgres() as postgres:
        office = Office(tmp_path, postgres.new_database())
        with HttpServer.run("--file", FILE, env=office.env) as server:
            known, client = server.client("2025-11-25"), server.client(capabilities=ASKS)
            client.result("tools/call", confirmed(client, "pay", what="before"))
            yes = confirmed(client, "pay", what="rent")
            with postgres.paused():  # Each of these would otherwise wait for the end of this block.
                write = client.request("tools/call", yes)
                assert Response("GET", server.root + "/health").json()["store"] == "down"
                assert text_of(known.call("price")) == "free"
                assert "does not answer" in text_of(write.result)
                assert str(postgres.port) not in text_of(write.result)
            assert text_of(client.result("tools/call", yes)) == "rent"
    assert office.done == ["before", "rent"]


async def test_callers_behind_a_lock_are_refused_together(server, paid, tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "_LOCK_WAIT", 1)
    client = MCPTestClient(server, store=str(tmp_path / "store.db"))
    yeses = [(await begin(client, "pay", note=str(n))).answered() for n in range(8)]
    with contextlib.closing(sqlite3.connect(tmp_path / "store.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        sends = [asyncio.create_task(send(client, yes)) for yes in yeses]
        await asyncio.wait(sends, return_when=asyncio.FIRST_COMPLETED)
        await asyncio.wait(sends, timeout=2)
    # One that still waited when the lock went would now have run.
    assert all("locked" in each.text for each in await asyncio.gather(*sends))
    assert paid == []
    assert (await send(client, yeses[0])).text == "paid 0"


@pytest.mark.skipif(sys.platform == "win32", reason="an open file cannot be deleted")
@pytest.mark.parametrize("pattern", ["store.db", "store.db*"])
async def test_a_deleted_file_is_noticed_and_a_new_one_begun(server, paid, tmp_path, pattern):
    began, go_on = threading.Event(), threading.Event()
    server.add_write(lambda: began.set() or go_on.wait(30), "slow")
    store = str(tmp_path / "store.db")
    client, twin = (MCPTestClient(server, store=store, answers="accept") for _ in range(2))
    spent = (await begin(twin, "pay", note="old")).answered()
    await send(twin, spent)
    running = asyncio.create_task(client.call_tool_async("slow"))
    await asyncio.to_thread(began.wait, 30)
    for file in list(tmp_path.glob(pattern)):
        file.unlink(missing_ok=True)
    for each in (MCPTestClient(server, store=store, answers="accept"), client, twin):
        assert await each.call_tool_async("pay", {"note": "new"}) == "paid new"
    go_on.set()
    await running
    assert (await send(twin, spent)).code == -32602
    records = await MCPTestClient(server, store=store).audit_async()
    assert [(each["tool"], each["outcome"]) for each in records] == [
        *[("pay", "ok")] * 3,
        ("slow", "ok"),
    ]


@pytest.mark.skipif(sys.platform == "win32", reason="an open file cannot be deleted")
@pytest.mark.parametrize("deleted", [["store.db"], ["store.db", "store.db-shm"]])
async def test_servers_that_meet_a_deleted_file_together_all_go_on(server, tmp_path, deleted):
    store = str(tmp_path / "store.db")
    clients = [MCPTestClient(server, store=store, answers="accept") for _ in range(4)]
    await clients[0].call_tool_async("pay")
    for turn in range(40):
        for name in deleted:
            (tmp_path / name).unlink()
        notes = [f"{turn}.{number}" for number in range(len(clients))]
        calls = (
            each.call_tool_async("pay", {"note": note})
            for each, note in zip(clients, notes, strict=True)
        )
        assert await asyncio.gather(*calls) == [f"paid {note}" for note in notes]
        assert len(await clients[0].audit_async()) == len(clients)


@pytest.mark.parametrize("wrong", ["forge:", PASSWORD])
def test_a_wrong_role_or_password_is_named_but_not_the_place(server, postgres, caplog, wrong):
    url = postgres.new_database().replace(wrong, "x" + wrong)
    with pytest.raises(StoreError, match="role or its password is wrong") as refusal:
        MCPTestClient(server, store=url, answers="accept").call_tool("pay")
    assert not {"127.0.0.1", "forge"} & set(str(refusal.value).replace('"', " ").split())
    assert "password authentication failed" in caplog.text


def test_a_sql_ascii_database_works(tmp_path, postgres):
    shop = Workshop(tmp_path, postgres.new_database("ENCODING 'SQL_ASCII' TEMPLATE template0"))
    shop.release("日本")
    arguments = "-m", "mcptoolforge", "run", "--file", WORKSHOP
    with StdioServer(*arguments, capabilities=TASKS, env=shop.env) as server:
        task = server.result("tools/call", confirmed(server, "paying_task", name="日本"))
        assert text_of(poll(server, task)["result"]) == "日本"


def test_a_task_fails_if_its_engine_may_not_make_a_schema(tmp_path, postgres):
    import psycopg

    url = postgres.new_database()
    role = f"limited_{url.rpartition('/')[2]}"
    with psycopg.connect(url, autocommit=True) as admin:
        admin.execute(f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'")
        admin.execute(f"GRANT ALL ON SCHEMA public TO {role}")
    shop = Workshop(tmp_path, url.replace("forge:", f"{role}:"))
    arguments = "-m", "mcptoolforge", "run", "--file", WORKSHOP
    with StdioServer(*arguments, capabilities=TASKS, env=shop.env) as server:
        task = poll(server, server.call("plain_task", name="a"))
        assert (task["status"], role in str(task)) == ("failed", False)
        assert "mcptoolforge_dbos" in server.stderr


def test_a_task_fails_if_sqlite_is_too_old_for_its_engine(monkeypatch, caplog):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 31, 1))
    server = MCPServer()
    server.add_tool(lambda: 1, "job", task="required")
    with MCPTestClient(server) as client, pytest.raises(Exception, match="engine cannot start"):
        client.call_tool("job")
    assert "SQLite 3.35" in caplog.text


@contextlib.contextmanager
def pgbouncer(postgres):
    program = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
    if program is None:
        is_required = os.environ.get("MCPTOOLFORGE_TEST_REQUIRE_SERVICES")
        (pytest.fail if is_required else pytest.skip)("PgBouncer is not installed")
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        Path(folder, "users").write_text(f'"forge" "{PASSWORD}"\n')
        Path(folder, "ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = scram-sha-256\nauth_file = {folder}/users\n"
            "pool_mode = transaction\ndefault_pool_size = 2\n"
        )
        user = {"user": "nobody"} if os.geteuid() == 0 else {}
        with subprocess.Popen([program, "-q", f"{folder}/ini"], **user) as process:

            def is_listening():
                with socket.socket() as client:
                    return client.connect_ex(("127.0.0.1", port)) == 0

            try:
                wait_until(is_listening)
                yield port
            finally:
                process.kill()


def test_writes_work_behind_a_pooler_in_transaction_mode_and_the_log_names_it(tmp_path, postgres):
    with pgbouncer(postgres) as port:
        office = Office(tmp_path, postgres.new_database().replace(str(postgres.port), str(port)))
        with office.start(capabilities=ASKS) as server:
            yeses = [confirmed(server, "pay", what=str(number)) for number in range(30)]
            sent = [server.send("tools/call", yes) for yes in yeses * 2]
            texts = [text_of(server.reply(each)["result"]) for each in sent]
            assert texts == [str(number) for number in range(30)] * 2
            assert "pooler in transaction mode" in server.stderr
    assert len(office.done) == 30

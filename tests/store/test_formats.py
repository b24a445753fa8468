"""What a release stored opens, whole, in every later one. The fixtures are never rewritten.

Each fixture is the one before it, migrated and filled again, so that it has rows in every table.
For a new format, give `fill` and `check` a module like `since_format_3`, and make its four files
with: PYTHONPATH=tests python -m store.test_formats
"""

import asyncio
import gc
import json
import re
import shutil
import sqlite3
import subprocess
import tempfile
import threading
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
from click.testing import CliRunner
from pydantic import Field
from store import since_format_2, since_format_3
from support.postgres import Postgres, postgres  # noqa: F401
from support.rounds import CAN_ASK, NO, YES, begin, send

from mcptoolforge import ApprovalRequiredError, Context, MCPServer
from mcptoolforge._cli import main
from mcptoolforge._run.launch import Launch
from mcptoolforge._store.schema import FORMAT
from mcptoolforge.testing import MCPTestClient

FIXTURES = Path(__file__).with_name("fixtures")
RELEASED = range(1, FORMAT + 1)
TASKS = CAN_ASK | {"extensions": {"io.modelcontextprotocol/tasks": {}}}


def name_in(number):
    """Each format's shop is a server of its own."""
    return "shop" if number == 1 else f"shop {number}"


def shop(store, number, made, era):
    """Nothing that it stores expires in our time."""
    server = MCPServer(name_in(number), **since_format_2.LASTING)

    @server.write(confirm="Pay {amount}?")
    def pay(amount: int, reference: str = Field(default_factory=lambda: era)) -> str:
        made.append(amount)
        return f"paid {amount}, {reference}"

    @server.tool(task=True)
    async def greet(ctx: Context) -> str:
        return f"hello {(await ctx.elicit('Name?', str, key='name')).data}"

    return MCPTestClient(server, store=store)


async def settled(client, task_id):
    while True:
        task = (await send(client, {"taskId": task_id}, TASKS, "tasks/get")).result
        if task["status"] != "working":
            return task
        await asyncio.sleep(0.05)


async def greeted(client, task_id, name):
    answers = {"name": YES | {"content": {"value": name}}}
    await send(client, {"taskId": task_id, "inputResponses": answers}, TASKS, "tasks/update")
    return (await settled(client, task_id))["result"]["content"][0]["text"]


async def fill(store):
    """Gives what a client of that release would still hold."""
    async with shop(store, FORMAT, [], "then") as client:
        held = {
            "spent": (await begin(client, "pay", amount=1)).answered(),
            "declined": (await begin(client, "pay", amount=2)).answered(NO),
            "unspent": (await begin(client, "pay", amount=3)).answered(),
        }
        await send(client, held["spent"])
        await send(client, held["declined"])
        with pytest.raises(ApprovalRequiredError) as waiting:
            await client.call_tool_async("pay", {"amount": 4})
        held["code"] = waiting.value.code
        for name in ("finished", "asking"):
            held[name] = (await send(client, {"name": "greet"}, TASKS)).result["taskId"]
            await settled(client, held[name])
        await greeted(client, held["finished"], "Ann")
    return held | await since_format_3.fill(store)


async def check_shop(store, number, held):
    async with shop(store, number, made := [], "now") as client:
        outcomes = [(each["decision"], each["outcome"]) for each in await client.audit_async()]
        assert outcomes == [
            ("accepted", "ok"),
            ("declined", "not run"),
            ("not asked", "awaiting approval"),
        ]
        spent = await send(client, held["spent"])
        assert (spent.text, spent.is_repeat) == ("paid 1, then", True)
        overruled = held["declined"] | {"inputResponses": {"confirm": YES}}
        assert "declined" in (await send(client, overruled)).text
        unspent = await send(client, held["unspent"])
        if "requestState" in unspent.result:  # An open question may be asked again.
            unspent = await send(client, unspent.answered())
        assert unspent.text == "paid 3, then"
        await client.approve_async(held["code"])
        assert await client.call_tool_async("pay", {"amount": 4}) == "paid 4, then"
        assert made == [3, 4]
        assert await greeted(client, held["finished"], "Eve") == "hello Ann"
        assert await greeted(client, held["asking"], "Bo") == "hello Bo"


def fixture_of(number, suffix):
    return FIXTURES / f"format-{number}.{suffix}"


def held_with(number, suffix):
    return json.loads(fixture_of(number, f"{suffix}.json").read_text())


def restore(number, url):
    with psycopg.connect(url) as connection:
        connection.execute(fixture_of(number, "sql").read_text())
    return url


async def check(store, number, suffix):
    for earlier in range(1, number + 1):
        await check_shop(store, earlier, held_with(earlier, suffix))
    if number < 2:
        return
    names = [name_in(number), "bank"]
    await since_format_2.check(store, held_with(2, suffix))
    if number >= 3:
        names += ["depot", "desk"]
        await since_format_3.check(store, held_with(3, suffix))
    for name in names:
        arguments = ["audit", "--verify", "--store", store, "--name", name]
        verified = await asyncio.to_thread(CliRunner().invoke, main, arguments)
        assert verified.exit_code == 0, verified.output


def set_up_as_then(monkeypatch):
    """A waiting request belongs to its launch, which would be another on each machine."""
    monkeypatch.setattr(Launch, "digest", "the same launch")
    monkeypatch.setenv("MCPTOOLFORGE_KEYS", since_format_2.KEY)


@pytest.fixture(params=RELEASED)
def number(request, monkeypatch, private_state):
    if request.param > 1:  # Format 1 knew of no launch and no key.
        set_up_as_then(monkeypatch)
    return request.param


async def test_a_sqlite_store_opens_whole(tmp_path, number):
    await check(shutil.copy(fixture_of(number, "sqlite"), str(tmp_path)), number, "sqlite")


async def test_a_postgres_dump_opens_whole(postgres, number):  # noqa: F811
    await check(restore(number, postgres.new_database()), number, "sql")


def tables_in(url):
    """The columns and indexes. Defaults are left out, since SQLite cannot drop one."""
    if url.startswith("postgres"):
        with psycopg.connect(url) as connection:
            return sorted(
                connection.execute(
                    "SELECT table_name::text, concat_ws(' ', column_name, data_type, is_nullable,"
                    " is_identity, column_default) FROM information_schema.columns"
                    " WHERE table_schema = 'public'"
                    " UNION SELECT tablename, indexdef FROM pg_indexes WHERE schemaname = 'public'"
                )
            )
    with closing(sqlite3.connect(url)) as connection:
        found = connection.execute(
            "SELECT m.name, c.name, c.type, c.[notnull], c.pk, m.sql LIKE '%WITHOUT ROWID%'"
            " FROM sqlite_master m, pragma_table_info(m.name) c"
        ).fetchall()
        indexes = connection.execute("SELECT name, sql FROM sqlite_master WHERE type = 'index'")
        return sorted(found) + sorted((name, (sql or "").split()) for name, sql in indexes)


def new_and_restored(request, tmp_path, kind, number):
    if kind == "sqlite":
        return str(tmp_path / "new.db"), shutil.copy(fixture_of(number, "sqlite"), str(tmp_path))
    database = request.getfixturevalue("postgres")
    return database.new_database(), restore(number, database.new_database())


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
async def test_a_migrated_store_has_the_tables_of_a_new_one(
    request, tmp_path, open_store, number, kind
):
    new, migrated = new_and_restored(request, tmp_path, kind, number)
    for url in (new, migrated):
        await open_store(url).ledger.ping()
    assert tables_in(migrated) == tables_in(new) != []


def row_counts_in(url):
    connect, names = sqlite3.connect, "SELECT name FROM sqlite_master WHERE type = 'table'"
    if url.startswith("postgres"):
        connect = psycopg.connect
        names = "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"
    with closing(connect(url)) as connection:
        return {
            name: connection.execute(f"SELECT count(*) FROM {name}").fetchone()[0]
            for (name,) in connection.execute(names).fetchall()
        }


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
async def test_the_newest_fixture_has_todays_tables_and_rows_in_each(
    request, tmp_path, open_store, kind
):
    new, newest = new_and_restored(request, tmp_path, kind, FORMAT)
    await open_store(new).ledger.ping()
    assert tables_in(newest) == tables_in(new) != []
    assert [name for name, count in row_counts_in(newest).items() if not count] == []


@pytest.mark.parametrize("suffix", ["sqlite", "sql"])
def test_the_newest_fixture_has_nothing_private_in_clear(suffix):
    stored = fixture_of(FORMAT, suffix).read_bytes()
    assert [text for text in since_format_3.NEVER_IN_CLEAR if text.encode() in stored] == []


def write_fixtures():
    def keep(suffix, store):
        held = json.dumps(asyncio.run(fill(store)), indent=1)
        gc.collect()  # That closes the test clients' stores, each on a thread.
        for thread in threading.enumerate():
            if thread.name == "mcptoolforge-close":
                thread.join()
        with fixture_of(FORMAT, f"{suffix}.json").open("x") as file:
            file.write(held + "\n")
        return fixture_of(FORMAT, suffix)

    set_up_as_then(pytest.MonkeyPatch())
    with tempfile.TemporaryDirectory() as folder:
        target = keep("sqlite", store := shutil.copy(fixture_of(FORMAT - 1, "sqlite"), folder))
        with closing(sqlite3.connect(store)) as connection:
            connection.execute("VACUUM INTO ?", [str(target)])
    with Postgres() as database:
        target = keep("sql", url := restore(FORMAT - 1, database.new_database()))
        command = ["pg_dump", "--inserts", "--no-owner", "--schema=public", url]
        dump = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        statements = re.sub(r"^(--|\\|CREATE SCHEMA|COMMENT ON).*", "", dump, flags=re.MULTILINE)
        target.write_text(re.sub(r"\n+", "\n", statements).lstrip())


if __name__ == "__main__":
    write_fixtures()

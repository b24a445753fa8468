"""What a release stored opens, whole, in every later one. The fixtures are never rewritten.

When a new format is released, add its own with: PYTHONPATH=tests python tests/store/test_formats.py
"""

import asyncio
import json
import re
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
from pydantic import Field
from support.postgres import Postgres, postgres  # noqa: F401
from support.rounds import CAN_ASK, NO, YES, begin, send

from mcptoolforge import ApprovalRequiredError, Context, MCPServer
from mcptoolforge._store.formats import FORMAT
from mcptoolforge.testing import MCPTestClient

FIXTURES = Path(__file__).with_name("fixtures")
RELEASED = [1]
CENTURY = 100 * 365 * 86_400
TASKS = CAN_ASK | {"extensions": {"io.modelcontextprotocol/tasks": {}}}


def shop(store, made, era):
    """Nothing that it stores expires in our time."""
    lasting = {"confirmation_ttl": CENTURY, "task_ttl": CENTURY, "audit_retention_days": None}
    server = MCPServer("shop", **lasting)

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
    async with shop(store, [], "then") as client:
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
    return held


async def check(store, held):
    async with shop(store, made := [], "now") as client:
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
        assert (await send(client, held["unspent"])).text == "paid 3, then"
        await client.approve_async(held["code"])
        assert await client.call_tool_async("pay", {"amount": 4}) == "paid 4, then"
        assert made == [3, 4]
        assert await greeted(client, held["finished"], "Eve") == "hello Ann"
        assert await greeted(client, held["asking"], "Bo") == "hello Bo"


def held_with(fixture):
    return json.loads(fixture.with_name(f"{fixture.name}.json").read_text())


@pytest.mark.parametrize("number", RELEASED)
async def test_a_sqlite_store_opens_whole(tmp_path, number):
    fixture = FIXTURES / f"format-{number}.sqlite"
    await check(shutil.copy(fixture, str(tmp_path)), held_with(fixture))


@pytest.mark.parametrize("number", RELEASED)
async def test_a_postgres_dump_opens_whole(postgres, number):  # noqa: F811
    fixture, url = FIXTURES / f"format-{number}.sql", postgres.new_database()
    with psycopg.connect(url) as connection:
        connection.execute(fixture.read_text())
    await check(url, held_with(fixture))


def write_fixtures():
    def keep(suffix, store):
        held = json.dumps(asyncio.run(fill(store)), indent=1)
        with (FIXTURES / f"format-{FORMAT}.{suffix}.json").open("x") as file:
            file.write(held + "\n")
        return FIXTURES / f"format-{FORMAT}.{suffix}"

    with tempfile.TemporaryDirectory() as folder:
        target = keep("sqlite", store := f"{folder}/store.db")
        with closing(sqlite3.connect(store)) as connection:
            connection.execute("VACUUM INTO ?", [str(target)])
    with Postgres() as database:
        target = keep("sql", url := database.new_database())
        command = ["pg_dump", "--inserts", "--no-owner", "--schema=public", url]
        dump = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        statements = re.sub(r"^(--|\\|CREATE SCHEMA|COMMENT ON).*", "", dump, flags=re.MULTILINE)
        target.write_text(re.sub(r"\n+", "\n", statements).lstrip())


if __name__ == "__main__":
    write_fixtures()

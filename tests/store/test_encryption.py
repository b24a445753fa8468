"""What the store must keep whole for a time is in none of its files in clear."""

import json
import sqlite3
from contextlib import closing

import pytest
from pydantic import BaseModel, Field
from support.stored import bytes_in

from mcptoolforge import Context, MCPServer, OutcomeUnknownError
from mcptoolforge.testing import MCPTestClient

# It looks like no secret, so only encryption or middleware can keep it out of the store.
PRIVATE = "the patient has gout"


def is_in_the_store(folder, text):
    return text.encode() in bytes_in(folder)


@pytest.fixture
def server():
    server = MCPServer("clinic")

    @server.middleware
    async def hide(context, call_next):
        await call_next()
        return "noted"

    return server


@pytest.mark.parametrize("task", [False, "required"])
def test_a_result_that_middleware_removed_is_encrypted(server, tmp_path, task):
    server.add_write(lambda: PRIVATE, "note", task=task)
    with MCPTestClient(server, answers="accept", store=tmp_path / "store.db") as client:
        assert client.call_tool("note") == "noted"
        assert client.resend() == "noted"
        assert is_in_the_store(tmp_path, "noted")
        assert not is_in_the_store(tmp_path, PRIVATE)


def test_a_tasks_arguments_and_result_are_encrypted(tmp_path):
    server = MCPServer("clinic")
    server.add_read(lambda text: text.upper(), "look", task="required")
    with MCPTestClient(server, store=tmp_path / "store.db") as client:
        assert client.call_tool("look", {"text": PRIVATE}) == PRIVATE.upper()
        assert is_in_the_store(tmp_path, "look")
        assert not is_in_the_store(tmp_path, PRIVATE)
        assert not is_in_the_store(tmp_path, PRIVATE.upper())


def test_what_reconcile_needs_and_made_defaults_are_encrypted(tmp_path):
    server, found = MCPServer("clinic"), []

    @server.write(confirm="Note it?", reconcile=lambda password: found.append(password) or "noted")
    def note(password: str = Field(default_factory=lambda: PRIVATE)) -> str:
        return "noted"

    with MCPTestClient(server, answers="accept", store=tmp_path / "store.db") as client:
        client.crash_next_write()
        with pytest.raises(OutcomeUnknownError):
            client.call_tool("note")
        assert not is_in_the_store(tmp_path, PRIVATE)
        assert client.resend() == "noted"
    assert found == [PRIVATE]


def test_what_a_task_was_told_is_encrypted(tmp_path):
    server = MCPServer("clinic")

    class Finding(BaseModel):
        text: str

    @server.read(task="required")
    async def ask(ctx: Context) -> bool:
        await ctx.elicit("What is it?", Finding)
        await ctx.elicit("And what else?", Finding)
        return is_in_the_store(tmp_path, PRIVATE)

    with MCPTestClient(server, answers={"text": PRIVATE}, store=tmp_path / "store.db") as client:
        assert client.call_tool("ask") is False
        assert len(client.asked) == 2


def test_upkeep_encrypts_what_format_2_kept_for_reconcile(tmp_path):
    server, store = MCPServer("clinic"), tmp_path / "store.db"
    server.add_write(lambda text: "noted", "note", reconcile=lambda text: text)

    def run(sql, *values):
        with closing(sqlite3.connect(store)) as connection, connection:
            return connection.execute(sql, values).fetchall()

    with MCPTestClient(server, answers="accept", store=store) as client:
        client.crash_next_write()
        with pytest.raises(OutcomeUnknownError):
            client.call_tool("note", {"text": PRIVATE})
        [(sealed,)] = run("SELECT recovery FROM mcptoolforge_claims")
        clear = client._store.sealer("claim").open(sealed)
        assert json.loads(clear)["arguments"]
        run("UPDATE mcptoolforge_claims SET recovery = ?", clear)
        client._store.purge.run()
        assert PRIVATE not in str(run("SELECT recovery FROM mcptoolforge_claims"))
        assert client.resend() == PRIVATE

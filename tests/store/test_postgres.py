"""Outages, and the URL's password."""

import asyncio
import logging

import pytest
from support.postgres import PASSWORD
from support.rounds import begin, send
from support.stdio import until

from mcptoolforge import ApprovalRequiredError, ConfigurationError, MCPServer, StoreError
from mcptoolforge._store import heartbeat
from mcptoolforge.testing import MCPTestClient

psycopg = pytest.importorskip("psycopg")


@pytest.fixture
def paid():
    return []


@pytest.fixture
def server(paid, caplog):
    for name in ("mcptoolforge", "psycopg"):
        caplog.set_level(logging.DEBUG, name)
    server = MCPServer("shop")
    server.add_read(lambda: "free", "price")
    server.add_write(lambda: paid.append(1) or f"paid {len(paid)}", "pay")
    return server


async def once_recovered(client, params):
    async def reply_unless_down():
        reply = await send(client, params)
        return "cannot be used" not in reply.text and reply

    return await until(reply_unless_down)


async def test_an_outage_stops_only_writes_and_mends_itself(server, paid, postgres, caplog):
    client = MCPTestClient(server, store=postgres.new_database())
    spent, held = [(await begin(client, "pay")).answered() for _ in range(2)]
    await send(client, spent)
    postgres.stop()
    for refusal in await asyncio.gather(*(send(client, yes) for yes in [spent, held] * 10)):
        assert "the database is down" in refusal.text
        assert PASSWORD not in refusal.text
    assert (await client.call_tool_async("price"), paid) == ("free", [1])
    postgres.start()
    assert (await once_recovered(client, spent)).text == "paid 1"
    assert (await once_recovered(client, held)).text == "paid 2"
    assert "127.0.0.1" in caplog.text
    assert PASSWORD not in caplog.text


async def test_a_write_that_ends_in_an_outage_is_answered_and_stored_later(
    server, postgres, monkeypatch
):
    monkeypatch.setattr(heartbeat, "EVERY", 0.05)
    monkeypatch.setattr(heartbeat, "LAPSE", 60.0)
    server.add_write(lambda: postgres.stop() or "paid", "pay_and_crash")
    client = MCPTestClient(server, store=postgres.new_database())
    yes = (await begin(client, "pay_and_crash")).answered()
    assert (await send(client, yes)).text == "paid"
    postgres.start()
    repeat = await once_recovered(client, yes)
    assert (repeat.text, repeat.is_repeat) == ("paid", True)


async def test_connections_that_died_while_idle_cost_no_call(server, postgres):
    url = postgres.new_database()
    client = MCPTestClient(server, store=url, answers="accept")
    await asyncio.gather(*(client.call_tool_async("pay") for _ in range(8)))
    with psycopg.connect(url) as admin:
        admin.execute(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity"
            " WHERE datname = current_database() AND pid <> pg_backend_pid()"
        )
    assert await client.call_tool_async("pay") == "paid 9"


@pytest.mark.parametrize("is_set_up_by_another", [False, True])
async def test_an_emptied_database_frees_no_yes_and_is_taken_up_again(
    server, paid, postgres, is_set_up_by_another
):
    url = postgres.new_database()
    client = MCPTestClient(server, store=url)
    old = (await begin(client, "pay")).answered()
    await send(client, old)
    with psycopg.connect(url) as admin:
        admin.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    if is_set_up_by_another:
        await MCPTestClient(server, store=url).audit_async()
    for _ in range(3):
        await send(client, old)
    assert paid == [1]
    assert await client.call_tool_async("pay", answers="accept") == "paid 2"


def test_no_message_holds_the_password(server, postgres, caplog):
    url = postgres.new_database()
    in_query = url.replace(f":{PASSWORD}", "") + f"?password={PASSWORD}"
    for store in (url, in_query):
        with pytest.raises(ApprovalRequiredError, match="--store postgresql://forge@") as waiting:
            MCPTestClient(server, store=store).call_tool("pay")
        assert PASSWORD not in str(waiting.value)
    wrong = MCPTestClient(server, store=url.replace(PASSWORD, PASSWORD + "!"))
    with pytest.raises(StoreError, match="refuses the login") as refusal:
        wrong.call_tool("pay")
    assert "password authentication failed" in caplog.text
    assert PASSWORD not in f"{refusal.value} {caplog.text}"


@pytest.mark.parametrize(
    "tail", [*(each + "@localhost" for each in ("@", "/", "?", "?x=y", "#", "%z", "/?user=")), ""]
)
def test_a_url_that_could_be_misread_is_refused_and_not_quoted(server, monkeypatch, tail):
    monkeypatch.setattr("psycopg.connect", None)  # Nothing connects.
    url = f"postgresql://forge:{PASSWORD}{tail}/db"
    with pytest.raises(ConfigurationError, match="Percent-encode") as refusal:
        MCPTestClient(server, store=url)
    assert PASSWORD not in str(refusal.value)

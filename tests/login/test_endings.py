"""However a login ends, the trail says so, once."""

import asyncio
import json
import sqlite3
from contextlib import closing

import pytest
from click.testing import CliRunner
from login.office import URL, login_at, office
from support.stdio import wait_until

from mcptoolforge._cli import main
from mcptoolforge.approvals import Inbox


@pytest.fixture
def command(store):
    async def command(*arguments):
        flags = [*arguments, "--store", store, "--name", "office"]
        ended = await asyncio.to_thread(CliRunner().invoke, main, flags)
        assert ended.exit_code == 0, ended.output
        return ended.stdout

    return command


async def endings(command):
    records = json.loads(
        await command("audit", "--view", "others", "--outcome", "login ended", "--json")
    )
    return [(each["arguments"]["subject"], each["result"]) for each in records]


async def test_each_ending_is_recorded_with_its_reason(host, provider, command, clock, store):
    revoked = await host.log_in()
    for _ in range(2):
        await host.post("revoke", token=revoked["access_token"])
    await host.log_in()
    await command("sessions", "--end", "ann")
    expired = await host.log_in()
    clock.ahead = 31 * 86_400
    for _ in range(2):
        await host.refresh(expired)
    clock.ahead, provider.at_the_keyboard = 0, "bob"
    removed = await host.log_in()
    provider.people["bob"] = {}
    await host.refresh(removed)
    provider.at_the_keyboard = "ann"
    await host.log_in()
    await command("restored", "--yes")
    assert await endings(command) == [
        ("ann", "its client revoked it"),
        ("ann", "an operator ended it"),
        ("ann", "its time was up"),
        ("bob", "`allow` no longer lets the person in"),
        ("ann", "the store was restored"),
    ]
    assert "login ended" in await command("audit", "--view", "others")
    # The server chains its events a moment after it has stored them.
    verify = ["audit", "--verify", "--store", store, "--name", "office"]
    await asyncio.to_thread(wait_until, lambda: CliRunner().invoke(main, verify).exit_code == 0, 60)


async def test_signing_out_and_expiring_unused_are_recorded(start, provider, store, command):
    host = await start(office(login_at(provider), inbox=Inbox()))
    await host.browser.get("/approvals", headers={"Accept": "text/html"}, follow_redirects=True)
    await host.browser.post("/approvals/api/sign-out", json={}, headers={"Origin": URL})
    provider.at_the_keyboard = "bob"
    await host.log_in()
    with closing(sqlite3.connect(store, timeout=30)) as database, database:
        database.execute("UPDATE mcptoolforge_records SET expires = 1 WHERE kind = 'login-session'")
    await (await start()).register()  # A server purges when it opens its store.
    async with asyncio.timeout(30):
        while len(found := await endings(command)) < 2:
            await asyncio.sleep(0.05)
    assert found == [("ann", "the person signed out"), ("bob", "its time was up")]

"""A shop whose trail the tests fill, edit and verify."""

import contextlib
import sqlite3

import pytest
from support.project_cli import invoke

from mcptoolforge import MCPServer
from mcptoolforge.rules import Allow
from mcptoolforge.testing import MCPTestClient

OLD_KEY, NEW_KEY = "old " * 9, "новый ключ " * 3 + "!"
EVENTS = "mcptoolforge_events"
DAY = 86_400


class Shop:
    def __init__(self, store, folder):
        self.store, self.folder = store, folder
        self.paid, self.clients = [], []

    def start(self, *rules, days_ago=0, answers="accept", confirm=True, **settings):
        server = MCPServer("shop")

        @server.write(rules=rules, confirm=confirm)
        def refund(order: int = 1, amount: int = 10) -> str:
            self.paid.append(order)
            return f"refund {len(self.paid)}"

        server.add_read(lambda customer="": "an address", "address", audit=True)
        client = MCPTestClient(server, store=self.store, answers=answers, **settings)
        client._store.clock.ahead = -days_ago * DAY
        self.clients.append(client)
        return client

    def serve(self, writes, *, reads=0, days_ago=0, **settings):
        """One life of a server. A write makes two events, after one for the first life's rules."""
        client = self.start(Allow(), days_ago=days_ago, **settings)
        for order in range(writes):
            client.call_tool("refund", {"order": order})
        for _ in range(reads):
            client.call_tool("address", {"customer": "Ann Private"})
        client._store.purge.run()
        client._store.chain.catch_up()
        client._store.close()

    def command(self, name, *flags):
        return invoke(name, "--store", self.store, "--name", "shop", *flags, cwd=self.folder)

    def audit(self, *flags):
        return self.command("audit", *flags)

    def edit(self, *statements):
        """As someone who can write to the database. Gives the last statement's rows."""
        if self.store.startswith("postgresql"):
            import psycopg

            connection = psycopg.connect(self.store)
        else:
            connection = sqlite3.connect(self.store)
        with contextlib.closing(connection):
            for statement in statements:
                cursor = connection.execute(statement)
            rows = cursor.fetchall() if cursor.description else None
            connection.commit()
        return rows

    def forget_what_was_seen(self):
        """As on PostgreSQL, where a new process knows only what the store says."""
        for file in self.folder.glob("*-seen-*"):
            file.unlink(missing_ok=True)


@pytest.fixture(params=["sqlite", "postgres"])
def shop(request, tmp_path, monkeypatch):
    store = str(tmp_path / "store.db")
    if request.param == "postgres":
        store = request.getfixturevalue("postgres").new_database()
    monkeypatch.setenv("MCPTOOLFORGE_KEYS", OLD_KEY)
    shop = Shop(store, tmp_path)
    yield shop
    for client in shop.clients:
        client._store.close()


only_sqlite = pytest.mark.parametrize("shop", ["sqlite"], indirect=True)


def failure(result):
    assert (result.exit_code, result.stdout) == (1, "")
    return result.stderr


def success(result):
    assert result.exit_code == 0, result.stderr
    return result.stdout

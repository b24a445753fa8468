from decimal import Decimal

import pytest
from support.postgres import postgres as postgres

from mcptoolforge import MCPServer
from mcptoolforge.testing import MCPTestClient


@pytest.fixture
def paid():
    return []


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, tmp_path):
    if request.param == "postgres":
        return request.getfixturevalue("postgres").new_database()
    return str(tmp_path / "store.db")


@pytest.fixture
def shop(paid):
    """Makes a client of a server whose `refund` has these rules. `during` runs in the body."""
    clients = []

    def shop(*rules, during=lambda: None, answers="accept", settings=None, **options):
        server = MCPServer("shop")
        options.setdefault("confirm", "Refund {amount} on {order}?")

        @server.write(rules=rules, **options)
        def refund(order: int = 1, amount: Decimal = Decimal(10)) -> str:
            paid.append((order, amount))
            during()
            return f"refund {len(paid)}"

        clients.append(MCPTestClient(server, answers=answers, **settings or {}))
        return clients[-1]

    yield shop
    for client in clients:
        client._store.close()

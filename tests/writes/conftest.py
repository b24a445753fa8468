import pytest

from mcptoolforge import MCPServer
from mcptoolforge.testing import MCPTestClient


@pytest.fixture
def paid():
    """One entry for each run of a body."""
    return []


@pytest.fixture
def server(paid):
    """Its validator refuses an order that is refunded, as a real one would."""
    server = MCPServer("shop")

    def refundable(order: int):
        if order in paid:
            raise ValueError(f"Order {order} is already refunded.")

    @server.write(confirm="Refund order {order}?", validate=refundable)
    def refund(order: int) -> str:
        paid.append(order)
        return f"refund {len(paid)}"

    @server.write(confirm="Tip {amount}?")
    async def tip(amount: int = 1) -> str:
        paid.append(amount)
        return f"tip {len(paid)}"

    return server


@pytest.fixture
def client(server):
    return MCPTestClient(server, answers="accept")

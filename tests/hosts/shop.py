"""The server that each host is given. Tests copy it into a folder of their own."""

import time
from pathlib import Path

from mcptoolforge import MCPServer

server = MCPServer("shop")
REFUNDS = Path(__file__).with_name("refunds.txt")


@server.read
def stock(item: str, seconds: float = 0) -> str:
    """Count an item, which may take some seconds."""
    time.sleep(seconds)
    return f"7 of {item} in stock"


@server.write(confirm="Refund {amount} euros?")
def refund(amount: int) -> str:
    """Refund a sum."""
    with REFUNDS.open("a") as file:
        print(amount, file=file)
    return f"refunded {amount}"

"""The desk over HTTP, where finance approves large refunds. `make demo-inbox` runs this.

Each sign-in is a token that is made at the start. A real desk would use `Login`.
"""

import asyncio
import contextlib
import os
import secrets
import socket
import tempfile
import threading
from pathlib import Path

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from server import Database, Order, find_orders, server

from mcptoolforge import Context, Preview, Principal
from mcptoolforge.approvals import Inbox
from mcptoolforge.rules import Approval

# The model has a token of its own, which the inbox does not take.
MODEL_TOKEN, SUPPORT_TOKEN, FINANCE_TOKEN = (secrets.token_urlsafe(16) for _ in range(3))
CALLERS = {MODEL_TOKEN: Principal("support", scopes=["orders:refund"])}
PEOPLE = {
    SUPPORT_TOKEN: Principal("support"),
    FINANCE_TOKEN: Principal("finance", scopes=["finance"]),
}
CALLS = [
    ("refund_customer", {"customer": "studio@example.com"}),
    ("refund", {"order_id": 1001, "amount": "180.00"}),
]


def open_orders(customer: str, db: Database) -> list[Order]:
    return [
        order
        for order in find_orders(customer, db)
        if order.customer == customer
        and order.status != "cancelled"
        and order.refunded < order.total
    ]


def has_open_orders(customer: str, db: Database) -> None:
    if not open_orders(customer, db):
        raise ValueError("Nothing is left to refund to that address.")


def preview(customer: str, db: Database) -> Preview:
    rows = [
        {"Order": order.id, "Item": order.item, "Refund": order.total - order.refunded}
        for order in open_orders(customer, db)
    ]
    total = sum(row["Refund"] for row in rows)
    return Preview(f"Refund {total} to {customer}?", table=rows)


@server.write(
    confirm=preview,
    validate=has_open_orders,
    scopes=["orders:refund"],
    rules=[Approval(by="finance")],
)
def refund_customer(customer: str, db: Database, ctx: Context) -> list[int]:
    """Pay back what is left of all of a customer's orders, and give their numbers.

    Args:
        customer: Their whole email address.
    """
    orders = open_orders(customer, db)
    for order in orders:
        cents = int((order.total - order.refunded) * 100)
        db.execute(
            "UPDATE orders SET refunded_cents = refunded_cents + ? WHERE id = ?", [cents, order.id]
        )
        db.execute(
            "INSERT INTO refunds (order_id, cents, idempotency_key) VALUES (?, ?, ?)",
            [order.id, cents, f"{ctx.idempotency_key}/{order.id}"],
        )
    return [order.id for order in orders]


async def play_the_model(site: str) -> None:
    headers = {"Authorization": f"Bearer {MODEL_TOKEN}"}
    async with httpx2.AsyncClient(headers=headers, timeout=60, trust_env=False) as http:
        while True:
            with contextlib.suppress(httpx2.ConnectError):  # The server is still starting.
                await http.get(f"{site}/health")
                break
            await asyncio.sleep(0.1)
        async with Client(streamable_http_client(f"{site}/mcp", http_client=http)) as client:
            for tool, arguments in CALLS:
                result = await client.call_tool(tool, arguments)
                print(f"model> {tool}({arguments})\nserver> {result.content[0].text}\n")
    print(
        "Open each in a tab of its own:\n\n"
        f"  Finance, who approves:  {site}/approvals#key={FINANCE_TOKEN}\n"
        f"  Support, who asked:     {site}/approvals#key={SUPPORT_TOKEN}\n\n"
        f"A host can make more calls at {site}/mcp, with the bearer token {MODEL_TOKEN}\n"
        "Ctrl+C stops the server, and deletes its data.",
        flush=True,
    )


def main() -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    model = threading.Thread(
        target=asyncio.run, args=[play_the_model(f"http://127.0.0.1:{port}")], daemon=True
    )
    model.start()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        os.environ["ORDERS_DB"] = str(Path(folder, "orders.db"))
        server.run(
            "http",
            port=port,
            store=Path(folder, "store.db"),
            rules=Path(__file__).with_name("approvals.toml"),
            auth=CALLERS.get,
            inbox=Inbox(auth=PEOPLE.get, settle="finance", identify=lambda who: who.subject),
        )


if __name__ == "__main__":
    main()

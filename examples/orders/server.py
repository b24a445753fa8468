"""A support desk: look up orders, and refund them once a person has said yes."""

import csv
import importlib.util
import io
import os
import sqlite3
from decimal import Decimal
from typing import Annotated, Literal

import orders_db
from orders_chart import charts
from pydantic import BaseModel, Field

from mcptoolforge import Context, Depends, MCPServer, NotDoneError, ToolError
from mcptoolforge.rules import Allow, Ask, Budget, Deny, Grant, Once

Database = Annotated[sqlite3.Connection, Depends(orders_db.connect)]
OrderId = Annotated[int, Field(gt=0, lt=10**9, description="The order's number.")]
Status = Literal["paid", "shipped", "delivered", "cancelled"]


class Order(BaseModel):
    id: int
    customer: str
    item: str
    status: Status
    total: Decimal
    refunded: Decimal


class Refund(BaseModel):
    id: int
    order_id: int
    amount: Decimal


def verifier():
    """Over HTTP, callers need a JWT once the environment names a key to check it with."""
    jwks_uri, public_key = os.getenv("ORDERS_JWKS_URI"), os.getenv("ORDERS_JWT_PUBLIC_KEY")
    if not (jwks_uri or public_key):
        return None
    from mcptoolforge.auth import JWTVerifier

    return JWTVerifier(
        jwks_uri=jwks_uri,
        public_key=public_key,
        issuer=os.environ["ORDERS_JWT_ISSUER"],
        audience=os.environ["ORDERS_JWT_AUDIENCE"],
    )


server = MCPServer(
    "orders",
    version="1.0",
    instructions="A support desk. Look an order up before you offer to refund it.",
    auth=verifier(),
)
server.on_startup(orders_db.create)


def money(cents: int) -> Decimal:
    return Decimal(cents).scaleb(-2)


def to_order(row: sqlite3.Row) -> Order:
    return Order(**row, total=money(row["total_cents"]), refunded=money(row["refunded_cents"]))


@server.resource("orders://{order_id}")
def order(order_id: OrderId, db: Database) -> Order | None:
    """One order, with what has been refunded on it."""
    row = db.execute("SELECT * FROM orders WHERE id = ?", [order_id]).fetchone()
    return to_order(row) if row else None


@server.read
def find_orders(customer: str, db: Database, status: Status | None = None) -> list[Order]:
    """Find a customer's orders.

    Args:
        customer: Their email address, or a part of it.
        status: Only orders in this state.
    """
    rows = db.execute(
        "SELECT * FROM orders WHERE instr(lower(customer), lower(?))"
        " AND status = coalesce(?, status) ORDER BY id",
        [customer, status],
    )
    return [to_order(row) for row in rows]


@server.read
def get_order(order_id: OrderId, db: Database) -> Order:
    """Get one order by its number."""
    if found := order(order_id, db):
        return found
    raise ToolError(f"There is no order {order_id}. find_orders lists a customer's orders.")


def refundable(order_id: int, amount: Decimal, db: Database) -> None:
    found = get_order(order_id, db)
    if found.status == "cancelled":
        raise ValueError(f"Order {order_id} was cancelled before it was charged.")
    if amount > found.total - found.refunded:
        raise ValueError(f"Only {found.total - found.refunded} is left on order {order_id}.")


def is_undelivered(order_id: int, db: Database) -> bool:
    return get_order(order_id, db).status != "delivered"


def find_refund(idempotency_key: str, db: Database) -> Refund | None:
    """After a crash, this tells whether the refund was made."""
    sql = "SELECT * FROM refunds WHERE idempotency_key = ?"
    row = db.execute(sql, [idempotency_key]).fetchone()
    return (
        Refund(id=row["id"], order_id=row["order_id"], amount=money(row["cents"])) if row else None
    )


@server.write(
    confirm="Refund {amount} on order {order_id}?",
    validate=refundable,
    scopes=["orders:refund"],
    rules=[
        # Small change needs no question, unless the order is still on its way.
        Allow(when=lambda amount: amount < 1),
        Ask(when=is_undelivered),
        Deny("Refunds stop at 1,000. Pass it to finance.", when=lambda amount: amount > 1000),
        Once("order_id", "amount", within="10m"),
        Budget("amount", 5000, within="1d"),
        Grant(calls=40, within="1h"),
    ],
    reconcile=find_refund,
)
def refund(
    order_id: OrderId,
    amount: Annotated[Decimal, Field(gt=0, decimal_places=2)],
    db: Database,
    ctx: Context,
) -> Refund:
    """Pay back all or part of an order.

    Args:
        amount: How much, such as 12.50.
    """
    cents = int(amount * 100)
    # Two different confirmations can both pass the validator, so the database has the last word.
    if not db.execute(
        "UPDATE orders SET refunded_cents = refunded_cents + :cents"
        " WHERE id = :id AND refunded_cents + :cents <= total_cents",
        {"id": order_id, "cents": cents},
    ).rowcount:
        raise NotDoneError(f"Another refund on order {order_id} came first. Nothing was paid.")
    # A real desk would also hand this key to its payment provider.
    [(refund_id,)] = db.execute(
        "INSERT INTO refunds (order_id, cents, idempotency_key) VALUES (?, ?, ?) RETURNING id",
        [order_id, cents, ctx.idempotency_key],
    )
    return Refund(id=refund_id, order_id=order_id, amount=money(cents))


@server.read(task=True)
def export_orders(db: Database, ctx: Context) -> str:
    """Export every order as CSV."""
    rows = db.execute("SELECT * FROM orders ORDER BY id").fetchall()
    text = io.StringIO()
    writer = csv.DictWriter(text, list(Order.model_fields), lineterminator="\n")
    writer.writeheader()
    for done, row in enumerate(rows, 1):
        writer.writerow(to_order(row).model_dump())
        ctx.report_progress(done, len(rows), f"Exported order {row['id']}")
    return text.getvalue()


server.mount(charts, scopes=[])  # A refund needs a scope, but every caller may see the chart.

# The desk runs without the `agents` extra too. An API key is needed only when triage is called.
if importlib.util.find_spec("pydantic_ai"):
    from orders_agents import triage

    server.add_read(triage)


@server.prompt
def draft_reply(order_id: OrderId, db: Database, tone: Literal["warm", "formal"] = "warm") -> str:
    """Draft a reply to the customer about an order.

    Args:
        tone: How the reply should sound.
    """
    facts = get_order(order_id, db).model_dump_json()
    return f"Write a short, {tone} reply to the customer about this order:\n{facts}"


if __name__ == "__main__":
    server.run()

"""A chart of refunds. A host that shows no apps gets the same figures as plain data."""

import sqlite3
from decimal import Decimal
from typing import Annotated

import orders_db
from pydantic import BaseModel

from mcptoolforge import Depends, MCPServer
from mcptoolforge.apps import App

Database = Annotated[sqlite3.Connection, Depends(orders_db.connect)]

charts = MCPServer("orders")


class Bar(BaseModel):
    order_id: int
    item: str
    total: Decimal
    refunded: Decimal


@charts.read(app=App("chart.html", prefers_border=True))
def refunds_chart(db: Database) -> list[Bar]:
    """Chart how much of each order has been refunded."""
    rows = db.execute("SELECT * FROM orders WHERE status != 'cancelled' ORDER BY id")
    return [
        Bar(
            order_id=row["id"],
            item=row["item"],
            total=Decimal(row["total_cents"]).scaleb(-2),
            refunded=Decimal(row["refunded_cents"]).scaleb(-2),
        )
        for row in rows
    ]


@charts.read(visibility=["app"])
def order_refunds(order_id: int, db: Database) -> list[Decimal]:
    """List the refunds behind one bar of the chart.

    Args:
        order_id: The order's number.
    """
    rows = db.execute("SELECT cents FROM refunds WHERE order_id = ? ORDER BY id", [order_id])
    return [Decimal(row["cents"]).scaleb(-2) for row in rows]

"""The 20 tools that every Python server in the benchmark serves, or those of BENCH_MODULE."""

import importlib
import os
from typing import Literal

from pydantic import BaseModel


class Row(BaseModel):
    id: int
    customer: str
    total: float
    paid: bool


ROWS = [Row(id=n, customer=f"customer-{n}", total=n * 1.25, paid=n % 2 == 0) for n in range(100)]


async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def add_sync(a: int, b: int) -> int:
    """Add two numbers, in a thread."""
    return a + b


async def rows(count: int) -> list[Row]:
    """The first rows of a table."""
    return ROWS[:count]


async def echo(text: str) -> str:
    """Give a text back."""
    return text


def search(number):
    async def tool(
        query: str,
        limit: int = 10,
        order: Literal["newest", "oldest"] = "newest",
        tags: list[str] | None = None,
    ) -> str:
        """Search one collection.

        Args:
            query: What to look for.
            limit: How many to give at most.
        """
        return query

    tool.__name__ = f"search_{number}"
    return tool


def tools(count=20):
    if module := os.environ.get("BENCH_MODULE"):
        return importlib.import_module(module).TOOLS
    return [add, add_sync, rows, echo, *map(search, range(count - 4))]

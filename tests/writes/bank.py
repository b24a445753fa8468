"""A server for real processes. It notes each step in a file, and can halt at one of them."""

import os
import time
from pathlib import Path

from mcptoolforge import Context, Depends, MCPServer
from mcptoolforge._store import events
from mcptoolforge._store.ledger import Ledger

FOLDER = Path(os.environ["BANK"])
server = MCPServer("bank", store=str(FOLDER / "store.db"))


def step(name):
    with (FOLDER / "steps").open("a") as steps:
        steps.write(name + "\n")
    while os.environ.get("HALT_AT") == name and not (FOLDER / "go on").exists():
        time.sleep(0.01)


def transaction(order: str):
    step(f"{order} begin")
    yield
    step(f"{order} commit")


@server.write(confirm="Refund {order}?", validate=lambda order: step(f"{order} validate"))
def refund(order: str, db=Depends(transaction)) -> str:
    step(f"{order} body")
    return f"refunded {order} in {os.getpid()}"


@server.tool
async def greet(ctx: Context) -> str:
    answer = await ctx.elicit("Which city?", str)
    return f"Hello, {answer.data}"


@server.middleware
async def last_step(context, call_next):
    result = await call_next()
    step(f"{context.arguments.get('order')} stored")
    return result


# Two moments that no code of a user's can reach: just inside the claim, and just after it.
def append(transaction, server, event, append=events.append):
    append(transaction, server, event)
    if event.kind == "claimed":
        step("claiming")


async def claim(self, *arguments, claim=Ledger.claim):
    verdict = await claim(self, *arguments)
    step("claimed")
    return verdict


if __name__ == "__main__":
    events.append, Ledger.claim = append, claim
    server.run()

"""A server for tests of tasks and replicas. What its tools do goes to files in $WORKSHOP."""

import asyncio
import os
import time
from pathlib import Path

from mcptoolforge import Context, Depends, MCPServer, Principal, ProtocolError, Question, ToolError

FOLDER = Path(os.environ.get("WORKSHOP", "."))


async def verify(token):
    subject, _, scopes = token.partition(":")
    return Principal(subject, scopes=scopes.split(","))


server = MCPServer(
    "workshop",
    auth=verify if os.environ.get("WORKSHOP_AUTH") else None,
    shutdown_timeout=1,
    task_ttl=float(os.environ.get("WORKSHOP_TTL", 600)),
)


def note(name, text=None):
    with (FOLDER / name).open("a") as file:
        file.write(f"{os.getpid() if text is None else text}\n")


async def held(name):
    """Say that this has begun, and wait until the test lets it end."""
    note(f"{name}.began")
    try:
        while not (FOLDER / f"{name}.go").exists():
            await asyncio.sleep(0.02)
    except asyncio.CancelledError:
        note(f"{name}.cancelled")
        raise
    note(f"{name}.ended")
    return name


server.add_read(held, "read_task", task=True)
server.add_tool(held, "plain_task", task=True)
server.add_tool(held, "idempotent_task", task=True, annotations={"idempotentHint": True})
server.add_tool(held, "required_task", task="required")
server.add_tool(held, "scoped_task", task=True, scopes=["jobs"])
server.add_tool(held, "single_task", task=True, max_concurrency=1)
server.add_tool(held, "hold")


def is_new(name: str):
    return not (FOLDER / f"{name}.began").exists()


server.add_write(held, "checked_task", task=True, confirm=False, validate=is_new)


@server.write(task=True, confirm="Pay {name}?")
async def paying_task(name: str) -> str:
    return await held(name)


@server.write(confirm="Pay {name}?")
async def pay(name: str) -> str:
    return await held(name)


@server.write(confirm="Refund {order}?")
def refund(order: int) -> int:
    time.sleep(0.005)
    note("refunds", order)
    time.sleep(0.005)
    return order


@server.read(task=True)
def counting_task(name: str, ctx: Context) -> int:
    ctx.report_progress(1, 3)
    while not (FOLDER / f"{name}.next").exists():
        time.sleep(0.02)
    ctx.report_progress(2, 3, "Nearly there")
    while not ctx.cancelled:
        time.sleep(0.02)
    note(f"{name}.cancelled")
    return 0


@server.tool(task=True)
def failing_task(how: str) -> None:
    raise {"tool": ToolError("No luck"), "protocol": ProtocolError(-32001, "Broken")}.get(
        how, KeyError("a secret")
    )


async def branch(ctx: Context):
    return (await ctx.elicit("Which branch?", str, key="branch")).data


@server.tool(task=True)
async def asking_task(ctx: Context, branch: str = Depends(branch)) -> str:
    name, age = await ctx.ask(
        Question.form("Name?", str, key="name"), Question.form("Age?", int, key="age")
    )
    return f"{branch} {name.data} {age.data}"


@server.write(task=True, confirm=False)
async def confirming_task(name: str, ctx: Context) -> str:
    await ctx.confirm(f"Pay {name}?")
    note(f"{name}.ended")
    return name


@server.tool(task=True)
def whoami(ctx: Context) -> str:
    return ctx.principal.subject


@server.tool
async def chatty(name: str, ctx: Context) -> str:
    ctx.report_progress(1)
    ctx.debug("Small talk")
    await held(name)
    ctx.report_progress(2)
    return name


@server.tool
async def pid() -> int:
    return os.getpid()


@server.tool
def touch(uri: str) -> None:
    server.notify_resource_updated(uri)


@server.resource("notes://{name}")
def notes(name: str) -> str:
    return name

"""The server that the console's tests look at."""

import asyncio
import base64
import datetime
import os
import sys
import time
from decimal import Decimal
from typing import Literal

from pydantic import BaseModel, Field, field_validator

from mcptoolforge import Context, Image, MCPServer, Preview, ProtocolError, ToolError

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="  # noqa: E501

server = MCPServer("showcase", version="1.2")
paid = []


class Address(BaseModel):
    city: str
    floor: int = 0


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int


class Dog(BaseModel):
    kind: Literal["dog"]
    tricks: list[str] = []


class Node(BaseModel):
    label: str
    child: "Node | None" = None


class Seat(BaseModel):
    name: str
    row: int = 7
    side: Literal["window", "aisle"]


class Card(BaseModel):
    number: str
    holder: str = ""


class Bank(BaseModel):
    holder: str = ""
    iban: str


class Tip(BaseModel):
    name: str
    amount: Decimal
    people: int = Field(1, ge=1)

    @field_validator("name")
    @classmethod
    def is_somebody(cls, name):
        if name == "nobody":
            raise ValueError("That is nobody.")
        return name


@server.read
def add(a: int, b: int = 1) -> int:
    """Sum two integers."""
    return a + b


@server.read
def ship(
    to: Address,
    price: Decimal,
    day: datetime.date,
    speed: Literal["slow", "fast"],
    gift: bool = False,
    sizes: list[int] | None = None,
    extras: list[Literal["card", "wrap"]] | None = None,
    labels: dict[str, int] | None = None,
    pet: Cat | Dog | None = None,
    tree: Node | None = None,
) -> str:
    """Quote a parcel.

    Args:
        price: What the contents are worth.
    """
    return f"{to.city} {price} {day} {speed} {gift} {sizes} {extras} {labels} {pet!r} {tree!r}"


@server.write(confirm="Pay {payee}?")
def pay(payee: str) -> str:
    """Send money."""
    paid.append(payee)
    return f"payments to {payee}: {paid.count(payee)}"


@server.read
def payments(payee: str) -> str:
    """Count what was sent."""
    return f"{payee} has {paid.count(payee)}"


@server.tool
async def book(ctx: Context) -> str:
    """Reserve a seat."""
    answer = await ctx.elicit("Which seat?", Seat)
    return f"{answer.action} {answer.data!r}"


@server.tool
async def visit(url: str, ctx: Context) -> str:
    """Have the person open a page."""
    return f"visit: {(await ctx.elicit_url('Sign in', url)).action}"


@server.tool
async def consult(ctx: Context) -> str:
    """Ask the host's model and its roots."""
    [root] = await ctx.list_roots()
    return f"{(await ctx.sample('Name a colour')).content} in {root.name}"


@server.read
async def crawl(ctx: Context) -> str:
    """Report progress, and never finish."""
    ctx.report_progress(1, 4, "first page")
    try:
        await asyncio.Event().wait()
    finally:
        print("the crawl was stopped")
    return ""


@server.read
def stages(ctx: Context) -> str:
    """Go through nested steps."""
    with ctx.step("fetch", rows=3), ctx.step("decode"):
        ctx.warning("a logged warning")
        print("a printed line", file=sys.stderr)
    return "staged"


@server.read
def picture() -> Image:
    """Draw a pixel."""
    return Image(data=base64.b64decode(PIXEL), mime_type="image/png")


@server.write(description=MARKUP, title=MARKUP, confirm=MARKUP)
def markup(ctx: Context, text: str = Field(MARKUP, description=MARKUP)) -> str:
    with ctx.step(MARKUP, note=MARKUP):
        ctx.info(MARKUP)
        print(MARKUP)
    return text


@server.tool
def refuse(as_protocol_error: bool = False) -> str:
    """Fail."""
    raise ProtocolError(4001, "not today") if as_protocol_error else ToolError("out of stock")


@server.tool
def grow() -> str:
    """Register another tool."""
    server.add_read(lambda: "new", name="sprout", description="Added while running.")
    return "grown"


@server.tool
def undescribed() -> str:
    return ""


@server.read
def charge(
    method: Card | Bank | None = None,
    limit: Decimal | None = Decimal(5),
    memo: str = "thanks",
    notify: list[Literal["mail", "text"]] = ["mail"],  # noqa: B006
    tags: list[str] = ["new"],  # noqa: B006
) -> str:
    """Take values that are easy to get wrong."""
    return f"{method!r} {limit} {memo!r} {notify} {tags}"


@server.write(confirm=False)
async def tip(ctx: Context) -> str:
    """Ask a question, and then for a confirmation."""
    answer = (await ctx.elicit("How much?", Tip)).data
    await ctx.confirm(f"Tip {answer.name} {answer.amount}?")
    return f"tipped {answer.amount}"


@server.tool
async def trust(ctx: Context) -> str:
    """Ask as a confirmation does that has a warning and a tick."""
    fields = {"note": {"type": "string"}, "always": {"type": "boolean", "default": False}}
    answer = await ctx.elicit("Beware.\n\nGo on?", {"type": "object", "properties": fields})
    return f"{answer.action} {answer.data}"


@server.write
def delete_user(name: str) -> str:
    """Remove a user that get_user has found."""
    return name


@server.read
def get_user_list() -> str:
    """List the users."""
    return ""


@server.read
def get_user() -> str:
    """Find a user."""
    return ""


async def wait_for_file(name):
    while not os.path.exists(name):
        await asyncio.sleep(0.01)


async def slowly(until: str, ctx: Context) -> str:
    """Go on until a file exists."""
    ctx.report_progress(1, 2, "begun")
    await wait_for_file(until)
    with ctx.step("late step"):
        print("a late print")
    if until.endswith("fails"):
        raise ToolError("it went wrong")
    return "it is done"


server.add_write(slowly, name="slow_write", confirm="Begin?")
server.add_write(slowly, name="slow_cut_off", confirm=False)


@server.write(confirm=False)
def slow_ungated(until: str, ctx: Context) -> str:
    """Go on in a thread, which nothing can stop."""
    return asyncio.run(slowly(until, ctx))


@server.read
async def block(until: str, ctx: Context) -> str:
    """Block the event loop, so that the server reads no cancellation."""
    print("blocking")
    while not os.path.exists(until):
        time.sleep(0.01)
    ctx.info("logged by block")
    print("printed by block")
    return "unblocked"


STAFF = [{"name": "山田 花子", "net": "1,250.00"}, {"name": "a | b", "net": "7.50"}]


@server.write(confirm=lambda: Preview("Pay them?", table=STAFF, diff="@@ -1 +1 @@\n-old\n+new"))
def payroll() -> str:
    """Ask with a table and a diff."""
    return "paid"


@server.read
async def chatter(lines: int, ctx: Context, until: str = ".", length: int = 1) -> str:
    """Log many lines, and one more when a file exists."""
    for line in range(lines):
        ctx.info(f"line {line}")
    await wait_for_file(until)
    ctx.info("the last line")
    return "x" * length


@server.tool
def define(name: str, schema: dict) -> str:
    """Register a tool that has any schema."""
    server.add_read(lambda **_: "taken", name=name, description="Made.", input_schema=schema)
    return name


@server.resource("notes://today")
def today() -> str:
    """The note of the day."""
    return "water the plants"


@server.resource("notes://by/{author}")
def notes_by(author: str) -> str:
    """Someone's notes."""
    return f"notes of {author}"


@server.prompt
def review(topic: str) -> str:
    """Ask for a review."""
    return f"Please review {topic}"

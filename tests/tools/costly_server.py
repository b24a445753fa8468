"""Tools whose arguments could cost far more than their size, under caps on memory and time."""

import resource
from decimal import Decimal
from fractions import Fraction
from typing import Annotated, Literal

from pydantic import BaseModel, Field, TypeAdapter

from mcptoolforge import MCPServer


class Line(BaseModel):
    sku: str
    name: str
    count: int
    price: float
    note: str


class Order(BaseModel):
    lines: list[Line] | None


class Add(BaseModel):
    op: Literal["add"]
    of: "list[Add | Mul | int]"


class Mul(BaseModel):
    op: Literal["mul"]
    of: "list[Add | Mul | int]"


class Leaf(BaseModel):
    op: Literal["leaf"]


class Neg(BaseModel):
    op: Literal["neg"]
    of: "list[Annotated[Neg | Leaf, Field(discriminator='op')]]"


server = MCPServer("costly")


def add(name, kind):
    def fn(x) -> str:
        return "ran"

    fn.__annotations__["x"] = kind
    server.add_tool(fn, name)


def add_with_schema(name, model):
    schema = TypeAdapter(model).json_schema()
    definitions = schema.pop("$defs")
    whole = {"type": "object", "properties": {"x": schema}, "$defs": definitions}
    server.add_tool(lambda x: "ran", name, input_schema=whole)


for name, kind in {"lines": list[Line], "order": Order, "tree": Add | Mul}.items():
    add(name, kind)
    add_with_schema(f"{name}_by_schema", kind)
add("by_name", dict[str, Line])
add("grouped", dict[str, list[Line]])
add("tagged", Neg)
add("amount", Decimal)
add("shares", list[Fraction])

resource.setrlimit(resource.RLIMIT_CPU, (20, 20))


@server.tool
def peak_megabytes() -> int:
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if "VmHWM" in line) // 1024


resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
server.run()

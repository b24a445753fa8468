import collections
import datetime as dt
import ipaddress
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, NewType
from uuid import UUID

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis_jsonschema import from_schema
from pydantic import (
    AfterValidator,
    Base64Bytes,
    BaseModel,
    BeforeValidator,
    Field,
    HttpUrl,
    SecretStr,
)
from support.shapes import Account, Box, Cat, Color, Pair, Pet, Point, Priority, Shelf, Tree

from mcptoolforge import ProtocolError


def add(a: int, b: int) -> int:
    return a + b


def test_the_three_exact_messages_come_together(serve):
    assert set(serve(add, name="add").error(a="one", c=1).splitlines()) == {
        "Tool 'add': missing required parameter 'b'",
        "Tool 'add': parameter 'a' expected integer, received str",
        "Tool 'add': unexpected parameter 'c'",
    }


def test_a_mistyped_name_gets_a_suggestion(serve):
    assert "parameter 'citty'. Did you mean 'city'?" in serve(lambda city="": 1).error(citty="")


@pytest.mark.parametrize(
    ("kind", "sent", "received"),
    [
        (float, 1, 1.0),
        (int, 10**30, 10**30),
        (dt.date, "2030-01-02", dt.date(2030, 1, 2)),
        (dt.datetime, "2030-01-02T03:00:00Z", dt.datetime(2030, 1, 2, 3, tzinfo=dt.UTC)),
        (dt.timedelta, "PT1H", dt.timedelta(hours=1)),
        (Annotated[dt.date, BeforeValidator(str.strip)], " 2030-01-02", dt.date(2030, 1, 2)),
        (Decimal, 1.1, Decimal("1.1")),
        (UUID, str(UUID(int=1)), UUID(int=1)),
        (Path, "a/b", Path("a/b")),
        (HttpUrl, "https://example.com", HttpUrl("https://example.com")),
        (ipaddress.IPv4Address, "192.0.2.1", ipaddress.IPv4Address("192.0.2.1")),
        (SecretStr, "key", SecretStr("key")),
        (bytes, "aGk=", b"aGk="),
        (Base64Bytes, "aGk=", b"hi"),
        (Annotated[str, Field(pattern=re.compile("^(?!x)"))], "y", "y"),
        (NewType("Id", int), 1, 1),
        (Color, "red", Color.RED),
        (Priority, 1, Priority.LOW),
        (tuple[int, str], [1, "a"], (1, "a")),
        (Pair, [1, "a"], Pair(1, "a")),
        (set[int], [1], {1}),
        (collections.deque[int], [1], collections.deque([1])),
        (Iterable[int] | None, [1], [1]),
        (Collection[str], ["a"], ["a"]),
        (dict[int, Color], {"1": "red"}, {1: Color.RED}),
        (Box, {"size": 1}, Box(1)),
        (Shelf, {"movies": [{"title": "Up"}]}, {"movies": [{"title": "Up"}]}),
        (Pet, {"kind": "cat", "lives": 9}, Cat(lives=9)),
        # A parameter that takes strings gets its string untouched.
        *((str | None, text, text) for text in ["null", "7", " [1] ", ""]),
        (int | str, "7", "7"),
        (list[int] | str, "[1]", "[1]"),
        (Any, "{}", "{}"),
    ],
    ids=lambda value: str(value)[:30],
)
@pytest.mark.parametrize("strict", [False, True])
def test_the_function_gets_the_type_that_it_declares(taking, kind, sent, received, strict):
    served = taking(kind, strict=strict)
    served.text(x=sent)
    assert [(value, type(value)) for value in served.received] == [(received, type(received))]


@pytest.mark.parametrize(
    ("declared", "sent", "received"),
    [
        ([int], "7", 7),
        ([int], 7.0, 7),
        ([int], 2.0**53 - 1, 2**53 - 1),
        ([float], "1.5", 1.5),
        ([bool], "false", False),
        ([Priority], "2", Priority.HIGH),
        ([list[int]], "[1, 2]", [1, 2]),
        ([list[int]], ["1", 2.0], [1, 2]),
        ([Point], '{"x": "1"}', Point(x=1)),
        ([Point], {"x": 1, "y": None}, Point(x=1)),
        ([int, 3], None, 3),
        ([str, "all"], None, "all"),
        ([int | None, 3], "null", None),
    ],
)
def test_what_hosts_send_is_repaired_unless_strict(taking, declared, sent, received):
    served = taking(*declared)
    served.text(x=sent)
    assert [(value, type(value)) for value in served.received] == [(received, type(received))]
    assert "parameter 'x" in taking(*declared, strict=True).error(x=sent)


def test_one_repair_does_not_touch_the_other_arguments(serve):
    def fn(n: int, code: int | str, anything, limit: int | None = 5):
        return [n, code, anything, limit]

    assert serve(fn).value(n="1", code="2", anything="[3]", limit=None) == [1, "2", "[3]", None]


class Closed(BaseModel, extra="forbid"):
    status: str = ""


def even(n):
    if n % 2:
        raise ValueError("it must be even")
    return n


@pytest.mark.parametrize(
    ("kind", "sent", "problem"),
    [
        (int, True, "'x' expected integer, received bool"),
        (float, True, "'x' expected number, received bool"),
        (Priority, True, "'x' must be one of 1, 2"),
        (list[Literal[0, 1]], [False], "'x[0]' must be one of 0, 1"),
        (int, 7.5, "'x' expected integer, received float"),
        (int, 2.0**53, "'x' expected integer, received float"),
        (int, "007", "'x' expected integer, received str"),
        (int, None, "'x' expected integer, received null"),
        (float, "NaN", "'x' expected number, received str"),
        (float, "1e999", "'x' expected number, received str"),
        (bool, 1, "'x' expected boolean, received int"),
        (str, 1, "'x' expected string, received int"),
        (list[str], "a", "'x' expected array, received str"),
        (int | str, [], "'x' expected integer or string, received list"),
        (Iterable[int] | None, [1, "a"], "'x[1]' expected integer, received str"),
        (Color, "RED", '\'x\' must be one of "red", "green"'),
        (Annotated[int, Field(le=5)], 6, "'x' is invalid: it should be less than or equal to 5"),
        (Annotated[int, AfterValidator(even)], 1, "'x' is invalid: it must be even"),
        (list[Point], [{"x": 1}, {}], "'x[1].x'"),
        (Pet, {"kind": "dog", "bark": 1}, "'x.bark' expected string, received int"),
        (Tree, {"name": "", "children": [{"name": 1}]}, "'x.children[0].name' expected string"),
        (Closed, {"staus": ""}, "'x.staus'. Did you mean 'status'?"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_call_never_reaches_the_function(taking, kind, sent, problem):
    served = taking(kind)
    [line] = served.error(x=sent).splitlines()
    assert f"parameter {problem}" in line
    assert served.received == []


@pytest.mark.parametrize(("problems", "lines"), [(50, 50), (51, 51), (5000, 51)])
def test_fifty_problems_are_listed(taking, problems, lines):
    text = taking(list[int]).error(x=["a"] * problems)
    assert len(text.splitlines()) == lines
    assert ("more problems" in text) == (problems > 50)


@pytest.mark.parametrize("more", [{}, {"arguments": None}, {"arguments": "{}"}])
def test_arguments_may_be_absent(serve, more):
    result = serve(lambda n=1: n).client.request("tools/call", {"name": "t", **more})
    assert result["structuredContent"] == {"value": 1}


@pytest.mark.parametrize("arguments", [[], 1, "x", "[]"])
def test_arguments_that_are_no_object_are_the_clients_error(serve, arguments):
    with pytest.raises(ProtocolError) as refusal:
        serve(lambda: 1).client.request("tools/call", {"name": "t", "arguments": arguments})
    assert refusal.value.code == -32602


def test_keys_that_a_host_adds_are_dropped_unless_the_tool_takes_them(serve):
    served = serve(add, {"ignore_arguments": ["sessionId", "b"]})
    assert served.text(a=1, b=2, sessionId="s") == "3"
    assert "unexpected parameter 'other'" in served.error(a=1, b=2, other="s")


def test_calls_do_not_share_a_mutable_default(serve):
    def fn(seen: list[int] = []):  # noqa: B006
        seen.append(1)
        return seen

    served = serve(fn)
    assert served.value() == served.value() == [1]


def declared_only(schema):
    if not isinstance(schema, dict):
        return [declared_only(each) for each in schema] if isinstance(schema, list) else schema
    closed = {key: declared_only(value) for key, value in schema.items()}
    if "prefixItems" in closed:  # The generator knows only the older spelling.
        closed["items"] = closed.pop("prefixItems")
    return {"additionalProperties": False} | closed if "properties" in schema else closed


def scalars(a: int, b: float, c: bool, d: str, e: Decimal, f: bytes, g: Any = None): ...
def choices(a: Color, b: Priority, c: Literal[1, "1", None], d: int | str | None = None): ...
def times(a: dt.date, b: dt.datetime, c: dt.time | None = None): ...
def bounded(a: Annotated[int, Field(gt=0, le=9)], b: str = Field("a", max_length=3)): ...
def containers(a: set[int], b: Pair, c: Mapping[str, Sequence[float]], d: dict[Color, int]): ...
def objects(a: Point, b: Box, c: Shelf, d: list[Pet], e: Account | None = None): ...


@pytest.mark.parametrize("fn", [scalars, choices, times, bounded, containers, objects])
def test_arguments_that_fit_the_advertised_schema_are_accepted(serve, fn):
    served = serve(fn)

    @settings(
        max_examples=25,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(from_schema(declared_only(served.tool.input_schema)))
    def accepted(arguments):
        assert served.text(**arguments) == "null"

    accepted()

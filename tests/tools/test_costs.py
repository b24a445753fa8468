"""Small arguments get a quick refusal or a bounded cost."""

import datetime
import sys
from decimal import Decimal
from pathlib import Path

import pytest
from pydantic import BaseModel, model_validator
from support.stdio import StdioServer


@pytest.fixture(scope="module")
def server():
    if sys.platform != "linux":
        pytest.skip("The caps on memory and time are Linux's")
    with StdioServer(Path(__file__).with_name("costly_server.py")) as server:
        yield server


def reply(server, tool, x):
    text = server.call(tool, x=x)["content"][0]["text"]
    assert server.call("peak_megabytes")["structuredContent"]["value"] < 200
    assert len(text) < 20_000
    return text


def nested(depth, leaf, op="add"):
    for _ in range(depth):
        leaf = {"op": op, "of": [leaf]}
    return leaf


MANY = [{}] * 150_000


@pytest.mark.parametrize(
    ("tool", "x", "problem"),
    [
        ("lines", MANY, "missing required parameter 'x[0].sku'"),
        ("order", {"lines": MANY}, "missing required parameter 'x.lines[0].sku'"),
        ("by_name", {str(n): {} for n in range(100_000)}, "missing required parameter 'x.0.sku'"),
        ("grouped", {"k" * 400_000: [{}] * 900}, "[0].sku'"),
        ("lines_by_schema", MANY, "missing required parameter 'x[0].sku'"),
        ("order_by_schema", {"lines": MANY}, "do not fit the input schema"),
        ("tree", nested(14, "a"), "received str"),
        ("tree", nested(14, {"op": "div"}), "fits none of its types"),
        ("tree", nested(60, "a"), "nested too deeply"),
        ("tree", nested(60, 1), "nested too deeply"),
        ("tree", nested(10, {"op": "add", "of": MANY}), "nested too deeply"),
        ("tree_by_schema", nested(14, "a"), "received str"),
        ("tree_by_schema", nested(60, "a"), "nested too deeply"),
        ("amount", "1e30000000", "its exponent must be within"),
        ("amount", " 1E-3_0_000_000 ", "its exponent must be within"),
        ("amount", "1e" + "\u0663" * 8, "its exponent must be within"),
        ("shares", ["1/2", "1e300000000"], "'x[1]' is invalid: its exponent"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_it_is_refused(server, tool, x, problem):
    assert problem in reply(server, tool, x)


def test_good_arguments_of_those_kinds_pass(server):
    line = {"sku": "a", "name": "b", "count": "1", "price": 1, "note": ""}
    for tool, x in [
        ("lines", [line] * 2000),
        ("lines_by_schema", [line] * 2000),
        ("tree", nested(14, 1, "mul")),
        ("tree", {"op": "add", "of": [nested(2, 1)] * 2000}),
        ("tagged", nested(60, {"op": "leaf"}, "neg")),
        ("amount", "1e0300"),
    ]:
        assert reply(server, tool, x) == "ran"


def test_text_that_only_looks_like_a_number_passes(taking):
    served = taking(str | Decimal)
    served.call(x="12e45678")
    assert served.received == ["12e45678"]


def test_a_long_list_is_held_to_the_same_rules_as_a_short_one(taking):
    class Visit(BaseModel):
        day: datetime.date
        guests: int

        @model_validator(mode="before")
        @classmethod
        def unchanged(cls, data):
            return data

    served = taking(list[Visit])
    visits = [{"day": "2026-01-02", "guests": 1}] * 1000
    assert not served.call(x=visits).get("isError")
    last = {"day": "2026-01-02", "guests": True}
    assert "'x[1000].guests' expected integer" in served.error(x=[*visits, last])

import datetime as dt
import json
import math
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Any, NoReturn

import pytest
from pydantic import (
    AnyUrl,
    AwareDatetime,
    Base64Bytes,
    BaseModel,
    Field,
    PlainSerializer,
    SecretStr,
    field_serializer,
    model_serializer,
)
from support.shapes import Account, Box, Cat, Color, Movie, Pair, Pet, Point, Shelf, Tree

from mcptoolforge import Audio, EmbeddedResource, File, Image, ResourceLink, ToolResult

# In base64 this is "+/8=", and in the URL-safe kind "-_8=".
RAW = b"\xfb\xff"
NOON = dt.datetime(2030, 1, 2, 12)
ORIGIN = {"x": 0, "y": 0}


class Blob(BaseModel):
    data: bytes = RAW


class Private(Point):
    password: str = "secret"


class OwnEncodings(BaseModel):
    plain: bytes = RAW
    encoded: Base64Bytes = RAW
    by_method: bytes = RAW
    by_note: Annotated[bytes, PlainSerializer(bytes.hex, return_type=str)] = RAW

    @field_serializer("by_method")
    def as_hex(self, value):
        return value.hex()


class AllHex(BaseModel, ser_json_bytes="hex"):
    parts: list[bytes] = [RAW]


class Stamped(BaseModel):
    at: dt.date

    @field_serializer("at")
    def as_year(self, value):
        return value.year


class Flattened(Point):
    @model_serializer
    def as_pair(self):
        return {"at": [self.x, self.y]}


class BareNaN(BaseModel, ser_json_inf_nan="constants"):
    ratio: float | None


OWN = {"plain": "+/8=", "encoded": "+/8=", "by_method": "fbff", "by_note": "fbff"}


@pytest.mark.parametrize("kind", [str, Annotated[str, "The text."], Any])
def test_a_string_is_text_and_nothing_more(giving, kind):
    served = giving(kind, '{"a": 1}')
    assert (served.text(), served.tool.output_schema) == ('{"a": 1}', None)
    assert "structuredContent" not in served.call()


@pytest.mark.parametrize(
    ("kind", "value", "structured"),
    [
        (int, 3, {"value": 3}),
        (bool, False, {"value": False}),
        (None, None, {"value": None}),
        (list[int], [], {"items": []}),
        (set[int], {1}, {"items": [1]}),
        (Pair, Pair(1, "a"), {"items": [1, "a"]}),
        (dict[int, Color], {1: Color.RED}, {"1": "red"}),
        (Box, Box(1), {"size": 1, "labels": []}),
        (Movie, {"title": "Up"}, {"title": "Up"}),
        (Shelf, {}, {}),
        (Pet, Cat(lives=9), {"kind": "cat", "lives": 9}),
        (list[Tree], [Tree(name="a")], {"items": [{"name": "a", "children": []}]}),
        (Account, Account(userId=1, password="x"), {"userId": 1, "balance": 0, "is_empty": True}),
        (dt.datetime, NOON, {"value": "2030-01-02T12:00:00"}),
        (AwareDatetime, NOON.replace(tzinfo=dt.UTC), {"value": "2030-01-02T12:00:00Z"}),
        (dt.time, NOON.time(), {"value": "12:00:00"}),
        (AnyUrl, AnyUrl("https://example.com/?a|b"), {"value": "https://example.com/?a|b"}),
        (Decimal, Decimal("1.10"), {"value": "1.10"}),
        (SecretStr, SecretStr("key"), {"value": "**********"}),
        (float | None, math.nan, {"value": None}),
        (BareNaN, BareNaN(ratio=math.inf), {"ratio": None}),
        (bytes, RAW, {"value": "+/8="}),
        (list[Blob], [Blob()], {"items": [{"data": "+/8="}]}),
        (dict[str, Any], {"a": [b"hi", Blob()]}, {"a": ["aGk=", {"data": "+/8="}]}),
        (OwnEncodings, OwnEncodings(), OWN),
        (AllHex, AllHex(), {"parts": ["fbff"]}),
        (Stamped, Stamped(at=NOON.date()), {"at": 2030}),
        (Flattened, Flattened(x=1), {"at": [1, 0]}),
        (dict[str, str], {"\ud800": "a\udfff"}, {"\ufffd": "a\ufffd"}),
        (Movie, {"title": "\ud800"}, {"title": "\ufffd"}),
        (list[Path], [Path("a\udcff")], {"items": ["a\ufffd"]}),
        (list[str], {"a": 1}.keys(), {"items": ["a"]}),
        (list[int], range(2), {"items": [0, 1]}),
    ],
)
@pytest.mark.parametrize("is_declared", [True, False])
def test_text_and_structured_content_say_the_same(giving, kind, value, structured, is_declared):
    served = giving(kind if is_declared else Any, value)
    assert served.call()["structuredContent"] == structured
    assert json.loads(served.text()) == structured.get("items", structured.get("value", structured))


@pytest.mark.parametrize(
    ("kind", "value", "text", "structured"),
    [
        (list[int], None, "[]", {"items": []}),
        (list[int] | None, None, "[]", {"items": []}),
        (Point | None, None, "null", {"value": None}),
        (Point | None, Point(x=0), '{"x":0,"y":0}', {"value": ORIGIN}),
        (str | None, "a", "a", {"value": "a"}),
        (int, "3", "3", {"value": 3}),
        (Point, Private(x=0), '{"x":0,"y":0}', ORIGIN),
        (Point, {"x": 0, "password": "secret"}, '{"x":0,"y":0}', ORIGIN),
        (Point, SimpleNamespace(x=0, password="secret"), '{"x":0,"y":0}', ORIGIN),
        (list[int], (n for n in [1]), "[1]", {"items": [1]}),
        (Iterator[Point], iter([{"x": 0}]), '[{"x":0,"y":0}]', {"items": [ORIGIN]}),
        (NoReturn, 1, "1", {"value": 1}),
    ],
)
def test_a_value_is_fitted_to_the_return_type(giving, kind, value, text, structured):
    result = giving(kind, value).call()
    assert (result["content"][0]["text"], result["structuredContent"]) == (text, structured)


def test_a_lone_surrogate_in_text_is_replaced(giving):
    assert giving(str, "a\ud83d 😀").text() == "a\ufffd 😀"


class Handle:
    def __repr__(self):
        return "secret"


CYCLE = []
CYCLE.append(CYCLE)


@pytest.mark.parametrize(
    ("kind", "value", "problem"),
    [
        (Any, {"rows": [1, Handle()]}, "'result.rows[1]' has the type Handle"),
        (dict[str, Any], {"a": Handle()}, "'result.a' has the type Handle"),
        (Any, ValueError("secret"), "'result' has the type ValueError"),
        (Any, CYCLE, "refers to itself"),
        (list, [Image(RAW)], "list[str | Image]"),
        (Point, {"x": "secret"}, "'result.x' does not fit"),
        (Point, None, "'result' does not fit"),
        (Box, Box("secret"), "'result.size' does not fit"),
        (Box, {"size": 1, "labels": map(str, [1])}, "'result.labels' is an iterator"),
        (list[float], [1.0, math.nan], "'result[1]' does not fit"),
        (AwareDatetime, NOON, "date-time"),
        (Annotated[int, Field(gt=0)], 0, "'result' does not fit"),
        (Point, ToolResult("only text"), "output schema"),
        (Point, ToolResult(structured_content={"x": "secret"}), "'result.x' does not fit"),
        (Any, ToolResult("a", meta={"b": Handle()}), "'result.meta.b'"),
    ],
)
def test_what_cannot_be_sent_is_an_error_with_its_path(giving, kind, value, problem):
    text = giving(kind, value).error()
    assert "did run" in text and problem in text and "secret" not in text


def test_content_of_every_kind(giving):
    parts = [
        "Look:",
        Image(RAW, format="jpg"),
        Audio(RAW),
        File(RAW, name="a b.pdf"),
        ResourceLink("notes://a", "a"),
        EmbeddedResource("notes://b", "Text."),
        {"data": b"hi"},
    ]
    served = giving(list[str | Image], parts)
    assert served.tool.output_schema is None
    file = {"uri": "file:///a%20b.pdf", "mimeType": "application/pdf", "blob": "+/8="}
    assert served.call()["content"] == [
        {"type": "text", "text": "Look:"},
        {"type": "image", "data": "+/8=", "mimeType": "image/jpeg"},
        {"type": "audio", "data": "+/8=", "mimeType": "audio/wav"},
        {"type": "resource", "resource": file},
        {"type": "resource_link", "uri": "notes://a", "name": "a"},
        {"type": "resource", "resource": {"uri": "notes://b", "text": "Text."}},
        {"type": "text", "text": '{"data":"aGk="}'},
    ]


@pytest.mark.parametrize(("kind", "mime_type"), [(Image, "image/gif"), (Audio, "audio/wav")])
def test_media_from_a_path(giving, tmp_path, kind, mime_type):
    path = tmp_path / mime_type.replace("/", ".")
    path.write_bytes(RAW)
    [block] = giving(kind, kind(path=path)).call()["content"]
    assert (block["data"], block["mimeType"]) == ("+/8=", mime_type)


def test_a_tool_result_gives_full_control(giving):
    result = giving(ToolResult, ToolResult("Done.", {"n": 1}, meta={"trace": "t"})).call()
    assert result["content"] == [{"type": "text", "text": "Done."}]
    assert (result["structuredContent"], result["_meta"]["trace"]) == ({"n": 1}, "t")
    assert giving(Point, ToolResult(structured_content={"x": 1})).text() == '{"x":1}'
    assert giving(Point, ToolResult("No.", is_error=True)).error() == "No."


@pytest.mark.parametrize(
    ("kind", "value", "size"),
    [
        (str, "é" * 50, 100),
        (list[str], ["a" * 50], 64),
        (Any, ToolResult(["a" * 50, EmbeddedResource("notes://a", "b" * 50), Image(RAW)]), 100),
    ],
)
def test_the_size_counts_the_data_once_in_bytes(giving, kind, value, size):
    assert not giving(kind, value, max_result_bytes=size).call().get("isError")
    assert f"it is {size} bytes" in giving(kind, value, max_result_bytes=size - 1).error()


def test_the_limit_is_a_million_bytes_unless_lifted(giving):
    text = "The start. ".ljust(1_000_000, "x")
    assert giving(str, text).text() == text
    error = giving(str, text + "x").error()
    assert all(part in error for part in ("1,000,001 bytes", "Narrow the request", "The start."))
    assert len(error) < 1000
    assert giving(str, text * 2, max_result_bytes=None).text() == text * 2

import json
from typing import Annotated, Any, Literal

import pytest
from pydantic import BaseModel, Field, SecretStr, create_model
from support.shapes import Color, Pair, Pet, Point, Shelf, Tree
from typing_extensions import Doc

from mcptoolforge import ToolRegistrationError

INTEGER, STRING = {"type": "integer"}, {"type": "string"}
POINT = {
    "type": "object",
    "properties": {"x": INTEGER, "y": {"type": "integer", "default": 0}},
    "required": ["x"],
}


def test_the_schema_is_exactly_this(serve):
    def find(city: str, days: int = 3): ...

    assert json.dumps(serve(find).tool.input_schema, separators=(",", ":")) == (
        '{"type":"object","properties":{"city":{"type":"string"},'
        '"days":{"type":"integer","default":3}},"required":["city"]}'
    )


def test_a_tool_without_parameters_still_has_properties(serve):
    assert serve(lambda: 1).tool.input_schema == {"type": "object", "properties": {}}


@pytest.mark.parametrize(
    ("declared", "expected"),
    [
        ((str | None, None), STRING),
        ((Point | None, None), POINT),
        ((Literal["a", "b"] | None, None), {"type": "string", "enum": ["a", "b"]}),
        ((int | str | None, None), {"anyOf": [INTEGER, STRING]}),
        ((int | None, 5), {"anyOf": [INTEGER, {"type": "null"}], "default": 5}),
        ((Color, Color.RED), {"type": "string", "enum": ["red", "green"], "default": "red"}),
        ((list, Field(default_factory=list)), {"type": "array", "items": {}}),
        ((int, Field(3, gt=0)), {"type": "integer", "exclusiveMinimum": 0, "default": 3}),
        ((float, float("inf")), {"type": "number"}),
        ((Any, object()), {}),
    ],
)
def test_optional_parameters(taking, declared, expected):
    assert taking(*declared).tool.input_schema == {"type": "object", "properties": {"x": expected}}


def test_a_secret_default_is_not_shown(taking):
    assert "default" not in taking(SecretStr, SecretStr("key")).tool.input_schema["properties"]["x"]


def nodes(schema):
    if isinstance(schema, dict):
        yield schema
        schema = [
            *schema.get("properties", {}).values(),
            *(value for key, value in schema.items() if key != "properties"),
        ]
    for child in schema if isinstance(schema, list) else ():
        yield from nodes(child)


@pytest.mark.parametrize(
    "kind",
    [list, tuple, tuple[int, str], Pair, set[Color], Pet, Shelf, dict[Color, Point], int | None],
    ids=str,
)
def test_schemas_are_portable(taking, giving, kind):
    for schema in (taking(kind).tool.input_schema, giving(kind, None).tool.output_schema):
        assert schema["type"] == "object"
        for node in nodes(schema):
            assert not node.keys() & {"title", "$ref", "$defs", "discriminator"}
            assert not isinstance(node.get("type"), list)
            assert node.get("type") != "array" or "items" in node


def test_only_a_cycle_has_a_reference(serve):
    def fn(tree: Tree, start: Point, end: Point): ...

    schema = serve(fn).tool.input_schema
    assert list(schema["$defs"]) == ["Tree"]
    assert schema["properties"]["start"] == schema["properties"]["end"] == POINT
    assert {node["$ref"] for node in nodes(schema) if "$ref" in node} == {"#/$defs/Tree"}


def test_shared_models_do_not_grow_exponentially(taking):
    model = Point
    for level in range(25):
        model = create_model(f"Level{level}", left=(model, ...), right=(model, ...))
    assert len(json.dumps(taking(model).tool.input_schema)) < 1_000_000


def test_the_authors_titles_and_a_field_called_title_stay(taking):
    class Book(BaseModel):
        title: str = Field(title="Name")

    book = taking(Book).tool.input_schema["properties"]["x"]
    assert book["properties"] == {"title": {"type": "string", "title": "Name"}}


def descriptions(tool):
    return {name: each.get("description") for name, each in tool.input_schema["properties"].items()}


def test_an_annotation_and_the_docstring_both_describe_a_parameter(serve):
    def fn(
        a: Annotated[int, "A."],
        b: Annotated[int, Field(description="B.")],
        c: Annotated[int, Doc("C.")],
        d: int = Field(description="D."),
        e: Annotated[int, "E."] | None = None,
    ):
        """Sum.

        Args:
            a: In cents.
            d: D
        """

    expected = {name: f"{name.upper()}." for name in "abcde"} | {"a": "A.\nIn cents."}
    assert descriptions(serve(fn).tool) == expected


STYLES = {
    "google": "Args:\n    a (dict(x: y)): The first,\n        at length.\n    b:\n        Else: 2.",
    "bullets": "Parameters:\n    - `a`: The first, at length.\n    - **b** (int): Else: 2.",
    "dashes": "Args:\n    a - The first, at length.\n    b -- Else: 2.",
    "flat": "Args:\na: The first, at length.\nb: Else: 2.",
    "numpy": "Parameters\n----------\na : int\n    The first,\n    at length.\nb\n    Else: 2.",
    "sphinx": ":param int a: The first,\n    at length.\n:param b: Else: 2.\n:type b: int",
    "bare": "a: The first,\n    at length.\nb (int): Else: 2.",
}


@pytest.mark.parametrize("section", STYLES.values(), ids=STYLES)
@pytest.mark.parametrize(
    ("layout", "prose"),
    [
        ("Sum.\n\n{}\n\nUse it sparingly.", "Sum.\n\nUse it sparingly."),
        ("Sum.\n{}", "Sum."),
        ("\n{}", "No description provided."),
    ],
)
def test_docstring_styles(serve, section, layout, prose):
    def fn(a, b): ...

    fn.__doc__ = layout.format(section).replace("\n", "\n    ")
    tool = serve(fn).tool
    assert descriptions(tool) == {"a": "The first, at length.", "b": "Else: 2."}
    assert tool.description == prose


def test_no_prose_is_lost(serve):
    def fn(a):
        """Sum.

        Note: it rounds.

        Args:
            a: The first.
            All are in cents.

        Returns:
            The sum.
        """

    expected = "Sum.\n\nNote: it rounds.\n\nAll are in cents.\n\nReturns:\n    The sum."
    assert serve(fn).tool.description == expected


def header(kind, name):
    return Annotated[kind, Field(json_schema_extra={"x-mcp-header": name})]


def test_a_header_mark_is_advertised(taking):
    marked = taking(header(str, "Region")).tool.input_schema["properties"]["x"]
    assert marked == {"type": "string", "x-mcp-header": "Region"}


@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        (header(str, "A B"), "valid header name"),
        (header(float, "A"), "a str, an int or a bool"),
        (list[header(str, "A")], "only on a property"),
        (create_model("Two", a=header(str, "A"), b=header(str, "a")), "the same"),
    ],
)
def test_a_header_mark_that_clients_would_refuse_is_refused(taking, kind, reason):
    with pytest.raises(ToolRegistrationError, match=reason):
        taking(kind)

"""Tools share the schemas of their types, and none of them can tell."""

import datetime
import enum
import json
from decimal import Decimal
from inspect import Parameter, Signature
from typing import Annotated, Any, Literal

import pytest
from annotated_types import Ge, Gt, Len, MaxLen
from pydantic import BaseModel, ConfigDict, Field, HttpUrl, SecretStr, create_model
from support.shapes import Box, Color, Movie, Pair, Pet, Point, Tree

from mcptoolforge import MCPServer, ToolRegistrationError
from mcptoolforge.schema import generate_json_schema

NONE = Parameter.empty


def function_of(**declared):
    def fn(**arguments):
        return sorted(arguments)

    fn.__signature__ = Signature(
        Parameter(name, Parameter.KEYWORD_ONLY, annotation=kind, default=default)
        for name, (kind, default) in declared.items()
    )
    return fn


def schema_of(**declared):
    return MCPServer().add_tool(function_of(**declared)).input_schema


@pytest.mark.parametrize(
    "kind",
    [
        *(int, str, float, bytes, Any, Decimal, datetime.date, SecretStr, HttpUrl),
        *(int | str, str | None, list[int], tuple[int, str], dict[int, Point], Literal["a", 1]),
        *(Color, Point, Point | None, Box, Movie, Pair, Pet, Tree),
        *(Literal["a"], Literal["b", "a"], Literal["a", "é"], Literal["a", "b"] | None),
        Annotated[int, Field(gt=0, ge=1, lt=10, le=9)],
        Annotated[float | None, Field(le=1.5), Gt(0)],
        Annotated[str | None, Field(max_length=3, min_length=1)],
        Annotated[int, Ge(1), Ge(2)],
        Annotated[float, Field(le=float("inf"))],
        Annotated[int, Ge(1), "How many."],
        Annotated[list[str], Len(1, 3)],
        Annotated[str, Field(title="Code", description="", pattern="a+", examples=["aa"])],
        Annotated[Point, Field(description="Where.")],
    ],
)
def test_a_parameter_is_listed_alike_whoever_writes_the_schema(kind):
    # With an alias among the parameters, pydantic writes the whole schema.
    aliased = (int, Field(0, alias="another"))
    defaults = [NONE, None, 1, "é", float("inf"), Color.RED, {"b", "a"}, Point(x=1), object()]
    for default in [*defaults, Field(description="Why."), Field(default_factory=list)]:
        whole = schema_of(x=(kind, default), other=aliased)
        del whole["properties"]["another"]
        assert json.dumps(schema_of(x=(kind, default))) == json.dumps(whole), default


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (int | str, str | int),
        (list[Literal["a", "b"]], list[Literal["b", "a"]]),
        (Literal[1], Literal[True]),
        (Annotated[float, Field(ge=1)], Annotated[float, Field(ge=1.0)]),
    ],
)
def test_types_that_python_takes_for_equal_keep_their_own_schemas(first, second):
    assert json.dumps(schema_of(x=(first, NONE))) != json.dumps(schema_of(x=(second, NONE)))


def test_two_models_with_one_name_stay_apart():
    other = create_model("Point", z=(str, ...))
    properties = schema_of(a=(Point, NONE), b=(other, NONE))["properties"]
    assert [list(each["properties"]) for each in properties.values()] == [["x", "y"], ["z"]]


def test_a_model_that_writes_its_own_schema_is_asked_for_each_tool():
    tables = ["orders"]

    class Query(BaseModel):
        model_config = ConfigDict(json_schema_extra=lambda s: s.update(examples=list(tables)))

    for expected in (["orders"], ["orders", "users"]):
        assert schema_of(x=(list[Query], NONE))["properties"]["x"]["items"]["examples"] == expected
        tables.append("users")


def test_a_rebuilt_model_is_read_again():
    model = create_model("Note", text=(str, ...))
    assert "additionalProperties" not in schema_of(x=(model, NONE))["properties"]["x"]
    model.model_config["extra"] = "forbid"
    model.model_rebuild(force=True)
    assert schema_of(x=(model, NONE))["properties"]["x"]["additionalProperties"] is False


def test_changing_one_schema_changes_no_other():
    size = enum.Enum("Size", {"S": "s"})
    generate_json_schema(function_of(x=(size, NONE)))["properties"]["x"]["enum"].append("xl")
    assert schema_of(x=(size, NONE))["properties"]["x"]["enum"] == ["s"]


@pytest.mark.parametrize(
    "kind",
    [
        Annotated[str, Field(pattern="(?<=a)b")],
        Annotated[str, MaxLen(-1)],
        Annotated[str | None, MaxLen("3")],
        Annotated[int, Ge(0.5)],
        Annotated[float, Ge("a")],
    ],
)
def test_a_bad_constraint_is_refused_each_time_at_registration(kind):
    for _ in range(2):
        with pytest.raises(ToolRegistrationError, match="parameter 'x' has"):
            schema_of(fine=(str, NONE), x=(kind, NONE))


def test_a_validator_is_built_at_the_first_call_and_a_type_is_read_once(serve):
    built = []

    class Stamp(BaseModel):
        @classmethod
        def __get_pydantic_core_schema__(cls, source, handler):
            built.append(source)
            return handler(source)

    built.clear()
    tools = [serve(function_of(**{name: (Stamp, NONE)})) for name in "abc"]
    for served in tools:
        served.client.list_tools()
    assert len(built) == 1
    assert [tools[1].value(b={}) for _ in range(2)] == [["b"], ["b"]]
    assert len(built) == 2

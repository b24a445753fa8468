from typing import Annotated, Literal, Optional

import jsonschema_rs
import pytest
from pydantic import BaseModel, Field

from mcptoolforge import Context, Depends
from mcptoolforge.errors import ConfigurationError
from mcptoolforge.schema import generate_json_schema, python_type_to_json_schema


class Node(BaseModel):
    """A part of a tree."""

    label: str | None = None
    children: list["Node"] = []


@pytest.mark.parametrize(
    ("kind", "schema"),
    [
        (str, {"type": "string"}),
        (int, {"type": "integer"}),
        (float, {"type": "number"}),
        (bool, {"type": "boolean"}),
        (type(None), {"type": "null"}),
        (list[int], {"type": "array", "items": {"type": "integer"}}),
        (dict[str, float], {"type": "object", "additionalProperties": {"type": "number"}}),
        (str | None, {"type": ["string", "null"]}),
        (Optional[str], {"type": ["string", "null"]}),  # noqa: UP045
        (
            list[int | None] | None,
            {"type": ["array", "null"], "items": {"type": ["integer", "null"]}},
        ),
        (int | str, {"anyOf": [{"type": "integer"}, {"type": "string"}]}),
        (Annotated[int, Field(ge=1)], {"type": "integer", "minimum": 1}),
        (Node, Node.model_json_schema()),
    ],
)
def test_the_schema_of_a_type(kind, schema):
    assert python_type_to_json_schema(kind) == schema


@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [
        (Literal["a", "b"] | None, None, "c"),
        (Literal["a"] | None, None, "c"),
        (Node | None, None, 1),
        (list[Node], [{"children": [{"label": None}]}], [{"children": [{"label": 1}]}]),
    ],
)
def test_a_schema_accepts_what_its_type_does(kind, good, bad):
    validator = jsonschema_rs.validator_for(python_type_to_json_schema(kind), offline=True)
    assert validator.is_valid(good)
    assert not validator.is_valid(bad)


def test_the_schema_of_a_function_has_descriptions_and_no_defaults():
    def search(
        query: str, ctx: Context, limit: int = 5, default: str | None = None, db=Depends(lambda: 1)
    ):
        """Search.

        query: What to look for
        limit: How many
        """

    assert generate_json_schema(search) == {
        "type": "object",
        "properties": {
            "query": {"type": "string", "description": "What to look for"},
            "limit": {"type": "integer", "description": "How many"},
            "default": {"type": ["string", "null"]},
        },
        "required": ["query"],
    }


def test_required_is_left_out_when_nothing_is():
    assert generate_json_schema(lambda: None) == {"type": "object", "properties": {}}


def test_a_recursive_parameter_keeps_its_definitions():
    def walk(tree: Node): ...

    validator = jsonschema_rs.validator_for(generate_json_schema(walk), offline=True)
    assert validator.is_valid({"tree": {"children": [{}]}})
    assert not validator.is_valid({"tree": {"children": [1]}})


def test_what_has_no_schema_is_refused_with_the_reason():
    class Connection: ...

    def query(connection: Connection): ...

    with pytest.raises(ConfigurationError, match=r"Connection.*no JSON form"):
        python_type_to_json_schema(Connection)
    with pytest.raises(ConfigurationError, match="'query': parameter 'connection' has no JSON"):
        generate_json_schema(query)

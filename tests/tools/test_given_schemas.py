"""`input_schema=` and `output_schema=`, as a model or written by hand."""

import copy
import dataclasses
import itertools
import json

import pytest
from pydantic import BaseModel, Field
from support.shapes import Movie, Point, Tree

from mcptoolforge import ToolRegistrationError

INTEGER = {"type": "integer"}


def schema_of(properties, **more):
    return {"type": "object", "properties": properties, **more}


def keywords(**received):
    return received


def test_a_models_fields_are_the_arguments(serve):
    class Change(BaseModel):
        id: int
        note: str | None = None
        size: int = 1

    served = serve(lambda change: change, input_schema=Change)
    assert list(served.tool.input_schema["properties"]) == ["id", "note", "size"]
    change = served.value(id="1", note=None, size=None)
    assert (change, change.model_fields_set) == (Change(id=1), {"id", "note"})
    assert "unexpected parameter 'sise'. Did you mean 'size'?" in served.error(id=1, sise=2)


def test_a_default_factory_runs_for_each_call(serve):
    numbers = itertools.count()

    class Ticket(BaseModel):
        number: int = Field(default_factory=lambda: next(numbers))

    def in_field(number: int = Field(default_factory=lambda: next(numbers))):
        return number

    for served in (serve(lambda ticket: ticket.number, input_schema=Ticket), serve(in_field)):
        assert served.tool.input_schema == schema_of({"number": INTEGER})
        assert served.value() + 1 == served.value()


@dataclasses.dataclass(slots=True)
class Slotted:
    title: str


@pytest.mark.parametrize("model", [Slotted, Movie])
def test_a_dataclass_or_a_typed_dict_will_do(serve, model):
    served = serve(lambda it: it, input_schema=model, validate=lambda title: title == "Up")
    assert served.value(title="Up") == model(title="Up")
    assert "validator" in served.error(title="Down")


def test_a_recursive_model_has_an_object_at_the_root(serve):
    served = serve(lambda tree: tree.children[0].name, input_schema=Tree)
    assert served.tool.input_schema["required"] == ["name"]
    assert served.text(name="a", children=[{"name": "b"}]) == "b"


def test_a_written_schema_is_advertised_unchanged_and_enforced(serve):
    schema = schema_of(
        {"n": {"$ref": "#/$defs/small"}, "note": {"type": ["string", "null"], "title": "Note"}},
        required=["n"],
        additionalProperties=False,
        **{"$defs": {"small": {"type": "integer", "maximum": 5}}},
    )
    served = serve(keywords, input_schema=schema)
    assert json.dumps(served.client.list_tools()[0].input_schema) == json.dumps(schema)
    assert [served.text(n=n) for n in (5, 5.0, "5")] == ['{"n":5}'] * 3
    assert "parameter 'n' is invalid" in served.error(n=6)
    assert set(served.error(note=1, nots=1).splitlines()) == {
        "Tool 't': missing required parameter 'n'",
        "Tool 't': parameter 'note' expected string, received int",
        "Tool 't': unexpected parameter 'nots'. Did you mean 'note'?",
    }


def test_a_value_that_fits_a_written_schema_is_never_repaired(serve):
    schema = schema_of({"code": {"anyOf": [INTEGER, {"maxLength": 3}]}})
    assert serve(keywords, input_schema=schema).value(code="5") == {"code": "5"}


def test_a_reference_is_never_fetched(serve, tmp_path):
    target = tmp_path / "schema.json"
    target.write_text(json.dumps(INTEGER))
    with pytest.raises(ToolRegistrationError, match="nothing is fetched"):
        serve(keywords, input_schema=schema_of({"n": {"$ref": target.as_uri()}}))


def test_property_names_become_identifiers(serve):
    names = {
        "from": "from_2",
        "from_": "from_",
        "class": "class_",
        "user-id": "user_id_2",
        "user.id": "user_id_3",
        "user_id": "user_id",
        "2fa": "_2fa",
        "$top": "_top",
    }
    served = serve(keywords, input_schema=schema_of({name: {"type": "string"} for name in names}))
    assert list(served.tool.input_schema["properties"]) == list(names)
    assert served.value(**names) == {identifier: identifier for identifier in names.values()}
    assert "unexpected parameter 'from_2'" in served.error(from_2="unchecked")


def test_an_absent_property_takes_a_fresh_default(serve):
    def fn(seen, other, own=3):
        seen.append(1)
        return [seen, other, own]

    schema = schema_of({"seen": {"type": "array", "default": []}, "other": {}, "own": {}})
    served = serve(fn, input_schema=copy.deepcopy(schema))
    assert served.value() == served.value() == [[1], None, 3]
    assert served.tool.input_schema == schema


def test_a_property_may_be_only_required(serve):
    assert serve(lambda n: n, input_schema={"type": "object", "required": ["n"]}).value(n=1) == 1


@pytest.mark.parametrize(
    ("schema", "reason"),
    [
        ({"type": "array"}, '"type": "object"'),
        (schema_of({"a": {"type": "int"}, "b": {}}), "at /properties/a/type"),
        (schema_of({"a": True, "b": {}}), "true or false"),
        (schema_of({"a": {}}), "'b' is not in input_schema"),
        (schema_of({"a": {}, "b": {}, "c-d": {}}), "add a plain parameter 'c_d'"),
        (Point, "exactly one parameter"),
    ],
)
def test_a_schema_that_cannot_work_is_refused(serve, schema, reason):
    with pytest.raises(ToolRegistrationError, match=reason):
        serve(lambda a, b: None, input_schema=schema)


def test_a_written_output_schema_is_enforced(serve):
    schema = schema_of({"n": INTEGER}, required=["n"])
    served = serve(keywords, output_schema=schema)
    assert served.tool.output_schema == schema
    assert served.call(n=1)["structuredContent"] == {"n": 1}
    assert "'result.n' does not fit the output schema" in served.error(n="one")


def test_a_written_output_schema_keeps_its_references_under_the_object_root(serve):
    schema = {"type": "array", "items": {"$ref": "#/definitions/n"}, "definitions": {"n": INTEGER}}
    assert serve(lambda: [1], output_schema=schema).call()["structuredContent"] == {"items": [1]}


def test_a_type_can_be_the_output_schema(serve):
    assert serve(keywords, output_schema=Point).call(x=1)["structuredContent"] == {"x": 1, "y": 0}

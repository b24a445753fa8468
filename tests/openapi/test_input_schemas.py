"""The input schemas of operations."""

import json

import jsonschema_rs
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.http_service import INTEGER, STRING, UNUSED_URL, body, one, parameter, record, ref

from mcptoolforge import ConfigurationError, ToolValidationError
from mcptoolforge.openapi import from_openapi

NULL = {"type": "null"}
OR_NULL = {"description": "May be null."}


def posting(schema, **schemas):
    return one("post", requestBody=body(schema), schemas=schemas)


def schema_of(description):
    return from_openapi(description, UNUSED_URL).get_tool("op").input_schema


@pytest.mark.parametrize(
    ("described", "advertised"),
    [
        ({"type": "string", "nullable": True}, STRING | OR_NULL),
        ({"type": ["string", "integer", "null"]}, {"anyOf": [STRING, INTEGER]} | OR_NULL),
        ({"enum": ["a", None]}, {"enum": ["a"]} | OR_NULL),
        (
            {"type": "array", "items": {"type": ["string", "null"]}},
            {"type": "array", "items": STRING},
        ),
        ({"oneOf": [STRING, INTEGER, ref("Nothing")]}, {"anyOf": [STRING, INTEGER]} | OR_NULL),
        ({"enum": ["a", "b", "a", 1, 1.0, True]}, {"enum": ["a", "b", 1, True]}),
        (STRING | {"pattern": "^(?!x).*$"}, STRING),
        (STRING | {"pattern": "^(?:x)+$"}, STRING | {"pattern": "^(?:x)+$"}),
        (
            record("@id", **{"@id": STRING, "a b": STRING, "c": STRING}),
            record(c=STRING) | {"description": 'Also takes "@id" (required), "a b".'},
        ),
        ({"oneOf": [STRING, INTEGER]}, {"anyOf": [STRING, INTEGER]}),
        ({"type": "array"}, {"type": "array", "items": {}}),
        (STRING | {"enum": [1, True]}, STRING | {"enum": ["1", "true"]}),
        (record("b", a=STRING) | {"additionalProperties": False}, record("b", a=STRING)),
        ({"const": 3}, {"enum": [3]}),
        ({"type": "integer", "format": "int64", "title": "N", "example": 1, "xml": {}}, INTEGER),
        ({"minimum": 1, "exclusiveMinimum": True}, {"exclusiveMinimum": 1}),
        ({"maximum": 1, "exclusiveMaximum": False}, {"maximum": 1}),
        ({"type": "string", "pattern": "(", "required": True, "maxLength": "9"}, STRING),
        (
            {"allOf": [{"type": "number", "minimum": 1}, {"type": "integer", "minimum": 5}]},
            {"type": "integer", "minimum": 5},
        ),
        ({"allOf": [ref("Id")], "description": "Mine"}, INTEGER | {"description": "Mine"}),
        ({"$ref": "#/components/schemas/a~1b/allOf/0"}, STRING),
    ],
)
def test_a_schema_is_made_portable(described, advertised):
    schemas = {"Id": INTEGER | {"description": "An id"}, "a/b": {"allOf": [STRING]}}
    schemas["Nothing"] = NULL
    assert schema_of(posting(record("x", x=described), **schemas)) == record("x", x=advertised)


@pytest.mark.parametrize(
    "nullable",
    [STRING | {"nullable": True}, {"type": ["string", "null"]}, {"anyOf": [STRING, NULL]}],
)
def test_an_optional_nullable_field_is_shown_plain_and_still_takes_null(connect, service, nullable):
    description = posting(record(note=nullable, size=INTEGER, inner=ref("I")), I=record(a=nullable))
    assert schema_of(description) == record(note=STRING, size=INTEGER, inner=record(a=STRING))
    connect(description).call_tool("op", {"note": None, "size": None, "inner": {"a": None}})
    assert json.loads(service.last.body) == {"note": None, "inner": {"a": None}}


def test_all_of_is_merged_and_read_only_fields_are_left_out():
    base = record("id", "name", id=ref("Id"), name=STRING)
    pet = {
        "allOf": [ref("Base"), record("age", age=INTEGER, name={"maxLength": 9}, owner=ref("Base"))]
    }
    assert schema_of(posting(pet, Base=base, Id=INTEGER | {"readOnly": True})) == record(
        "name",
        "age",
        name=STRING | {"maxLength": 9},
        age=INTEGER,
        owner=record("name", name=STRING),
    )


def test_fields_may_be_named_like_keywords():
    fields = dict.fromkeys(("properties", "nullable", "allOf", "readOnly", "discriminator"), STRING)
    assert schema_of(posting(record(x=record(**fields)))) == record(x=record(**fields))
    odd = schema_of(posting(record(x=record(**{"$ref": STRING}))))
    assert odd["properties"]["x"]["description"] == 'Also takes "$ref".'


def test_a_cycle_is_cut_where_it_repeats_and_is_enforced(connect, service):
    child = {"allOf": [ref("Node"), record(rank=INTEGER)]}
    description = posting(ref("Node"), Node=record("name", name=STRING, child=child))
    repeated = schema_of(description)["properties"]["child"]["properties"]["child"]
    assert repeated == {"type": "object", "description": "[cut: has the form of child]"}
    client = connect(description)
    tree = {"name": "a", "child": {"name": "b", "child": {"name": "c", "rank": 1}}}
    client.call_tool("op", tree)
    assert json.loads(service.last.body) == tree
    with pytest.raises(ToolValidationError, match=r"child\.child\.name"):
        client.call_tool("op", {"name": "a", "child": {"name": "b", "child": {}}})


def test_a_union_whose_members_inherit_from_it_ends():
    description = posting(
        ref("Pet"),
        Pet=record(kind=STRING) | {"oneOf": [ref("Cat"), ref("Dog")]},
        Cat={"allOf": [ref("Pet"), record(lives=INTEGER)]},
        Dog={"allOf": [ref("Pet"), record(bark=STRING)]},
    )
    members = [record(kind=STRING, lives=INTEGER), record(kind=STRING, bark=STRING)]
    assert schema_of(description) == record("body", body=record(kind=STRING) | {"anyOf": members})


def test_unions_that_only_name_each_other_do_not_hang_a_call(connect, service):
    schemas = {"A": {"anyOf": [ref("B"), STRING]}, "B": {"anyOf": [ref("A"), INTEGER]}}
    connect(posting(ref("A"), **schemas)).call_tool("op", {"body": 3})
    assert service.last.body == b"3"


def test_shared_schemas_do_not_grow_exponentially():
    schemas = {f"S{n}": record(a=ref(f"S{n + 1}"), b=ref(f"S{n + 1}")) for n in range(40)}
    assert len(json.dumps(schema_of(posting(ref("S0"), **schemas, S40=STRING)))) < 6000


def test_equal_names_are_kept_apart(connect, service):
    places = [parameter("id", each) for each in ("cookie", "header", "query", "path")]
    fields = record(id=STRING, query_id=STRING)
    client = connect(one("put", "/things/{id}", *places, requestBody=body(fields)))
    sent = {"id": "p", "query_id_2": "q", "body_id": "b", "query_id": "own"}
    client.call_tool("op", sent | {"header_id": "h", "cookie_id": "c"})
    assert service.last.target == "/things/p?id=q"
    assert json.loads(service.last.body) == {"id": "b", "query_id": "own"}
    assert (service.last.headers["id"], service.last.headers["Cookie"]) == ("h", "id=c")


def test_any_parameter_name_becomes_one_that_hosts_take(connect, service):
    names = ["$top", "top", "page[size]", "from", "a-b", "a_b", "ctx", "self", "列", "n" * 80]
    description = one("get", "/things", *map(parameter, names))
    arguments = ["query_top", "top", "page_size", *names[3:8], "value", "n" * 64]
    assert list(schema_of(description)["properties"]) == arguments
    connect(description).call_tool("op", {name: str(n) for n, name in enumerate(arguments)})
    assert service.last.target == (
        "/things?%24top=0&top=1&page%5Bsize%5D=2&from=3&a-b=4&a_b=5&ctx=6&self=7&%E5%88%97=8&"
        + "n" * 80
        + "=9"
    )


def test_names_that_had_to_change_say_what_they_are(connect, service):
    names = ["Sent", "Sent<", "Sent>"]
    description = one("get", "/", *(parameter(name, description="A day.") for name in names))
    described = {
        name: each["description"] for name, each in schema_of(description)["properties"].items()
    }
    assert described == {
        "Sent": "A day.",
        "query_Sent": "Sent as `Sent<` in the query. A day.",
        "query_Sent_2": "Sent as `Sent>` in the query. A day.",
    }
    connect(description).call_tool("op", {"query_Sent_2": "1"})
    assert service.last.target == "/?Sent%3E=1"


def test_a_required_nullable_field_and_a_look_ahead_are_left_to_the_service(connect, service):
    fields = record("a", a=STRING | {"nullable": True}, b=STRING | {"pattern": "^(?!x)"})
    connect(posting(fields)).call_tool("op", {"a": None, "b": "x"})
    assert json.loads(service.last.body) == {"a": None, "b": "x"}


@pytest.mark.parametrize(
    "port", [STRING | {"format": "int-or-string"}, {"x-kubernetes-int-or-string": True}]
)
def test_int_or_string_takes_both(connect, service, port):
    client = connect(posting(record(port=ref("Port")), Port=port))
    for value in (8080, "http", "8080"):
        client.call_tool("op", {"port": value})
        assert json.loads(service.last.body) == {"port": value}
    with pytest.raises(ToolValidationError, match="port"):
        client.call_tool("op", {"port": True})


def shapes(body_schema, **discriminator):
    return posting(
        body_schema,
        Shape=record("kind", kind=STRING)
        | {"discriminator": {"propertyName": "kind"} | discriminator},
        Disc={"allOf": [ref("Shape"), record("radius", radius=INTEGER)]},
        Ring={"allOf": [ref("Disc"), record(hole=INTEGER)]},
        Group={"allOf": [ref("Shape"), record(parts={"type": "array", "items": ref("Shape")})]},
        Dot={"allOf": [ref("Shape")]},
    )


def test_a_discriminators_parent_offers_its_subtypes(connect, service):
    description = shapes(ref("Shape"), mapping={"disc": "#/components/schemas/Disc", "dot": "Dot"})
    offered = schema_of(description)["properties"]
    assert offered.keys() == {"kind", "radius", "hole", "parts"}
    assert all(f'"{each}"' in offered["kind"]["description"] for each in ("disc", "dot", "Group"))
    assert offered["radius"]["description"] == 'Required if kind is "disc" or "Ring".'
    assert offered["hole"]["description"] == 'Only if kind is "Ring".'
    assert "radius" in offered["parts"]["items"]["properties"]
    client = connect(description)
    for sent in ({"kind": "disc", "radius": 2}, {"kind": "Group", "parts": [{"kind": "dot"}]}):
        client.call_tool("op", sent)
        assert json.loads(service.last.body) == sent
    with pytest.raises(ToolValidationError, match=r"parts\[0\]\.radius"):
        client.call_tool("op", {"kind": "Group", "parts": [{"kind": "disc", "radius": "wide"}]})


def test_a_subtype_offers_its_own_subtypes_and_not_its_siblings():
    offered = schema_of(shapes(record(dot=ref("Dot"), disc=ref("Disc"))))["properties"]
    assert offered["disc"]["properties"].keys() == {"kind", "radius", "hole"}
    assert offered["dot"]["properties"].keys() == {"kind"}


def test_an_operation_overrides_the_parameters_of_its_path():
    description = one("get", "/{a}/{b}", parameter("n", schema=INTEGER, description="Count"))
    description["components"]["parameters"] = {"A": parameter("a", "path", INTEGER)}
    shared = [parameter("n"), {"$ref": "#/components/parameters/A"}]
    description["paths"]["/{a}/{b}"]["parameters"] = shared
    expected = record("a", "b", a=INTEGER, b=STRING, n=INTEGER | {"description": "Count"})
    assert schema_of(description) == expected


def test_an_unknown_argument_is_refused(connect, service):
    with pytest.raises(ToolValidationError, match="unexpected parameter 'limt'"):
        connect(one("get", "/things", parameter("limit"))).call_tool("op", {"limt": "1"})
    assert service.received == []


NAMED = st.sampled_from("ABC").map(ref)
ODD = st.sampled_from([None, True, -1, 1.5, "string", "null", [], ["a"], ["array", "null"], {}])
KEYWORDS = (
    "type nullable required enum const minimum maxItems pattern default readOnly format items"
)
KEYWORDS += " properties allOf oneOf additionalProperties description prefixItems discriminator"
SCHEMAS = st.recursive(
    NAMED | st.dictionaries(st.sampled_from(KEYWORDS.split()), ODD, max_size=4),
    lambda inner: (
        st.builds(lambda a, b: record("a", a=a, b=b), inner, inner)
        | st.dictionaries(st.sampled_from(["items", "additionalProperties"]), inner)
        | st.dictionaries(
            st.sampled_from(["allOf", "anyOf", "oneOf", "prefixItems"]), st.lists(inner, max_size=3)
        )
    ),
    max_leaves=6,
)


@settings(derandomize=True, max_examples=60, deadline=None, suppress_health_check=list(HealthCheck))
@given(SCHEMAS, SCHEMAS, SCHEMAS, SCHEMAS)
def test_any_tangle_of_schemas_gives_a_valid_portable_one(root, a, b, c):
    try:
        schema = schema_of(posting(root, A=a, B=b, C=c))
    except ConfigurationError as error:
        assert "leads only to itself" in str(error)
        return
    jsonschema_rs.Draft7Validator(schema)
    jsonschema_rs.Draft202012Validator(schema)
    assert schema.keys() <= {"type", "properties", "required", "description"}
    text = json.dumps(schema)
    assert '"type": [' not in text and '"$ref"' not in text
    assert ', {"type": "null"}]' not in text

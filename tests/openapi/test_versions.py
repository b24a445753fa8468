"""Swagger 2.0 and OpenAPI 3.2."""

import base64
import json

import pytest
from support.http_service import INTEGER, STRING, body, describe, one, parameter, record, reply

from mcptoolforge.openapi import from_openapi
from mcptoolforge.testing import MCPTestClient

FORM = "application/x-www-form-urlencoded"
BYTES = b"\x00\xff"
BASE64 = base64.b64encode(BYTES).decode()


def swagger(method, *parameters, path="/things", **top):
    operation = {"operationId": "op", "parameters": list(parameters)}
    return {"swagger": "2.0", "paths": {path: {method: operation}}, **top}


def typed(name, location, kind="string", **more):
    return {"name": name, "in": location, "type": kind, **more}


@pytest.mark.parametrize(
    ("more", "query"),
    [
        ({}, "n=1,2"),
        ({"collectionFormat": "multi"}, "n=1&n=2"),
        ({"collectionFormat": "ssv"}, "n=1%202"),
        ({"collectionFormat": "tsv"}, "n=1%092"),
        ({"collectionFormat": "pipes"}, "n=1%7C2"),
    ],
)
@pytest.mark.parametrize("location", ["query", "formData"])
def test_collection_formats(connect, service, more, query, location):
    client = connect(swagger("post", typed("n", location, "array", items=INTEGER, **more)))
    client.call_tool("op", {"n": [1, 2]})
    assert (service.last.target.partition("?")[2] or service.last.body.decode()) == query


def test_a_body_its_definitions_and_shared_parameters(connect, service):
    pet = record("kind", kind=STRING, note=STRING | {"x-nullable": True}) | {
        "discriminator": "kind"
    }
    description = swagger(
        "put",
        {"$ref": "#/parameters/Id"},
        {"name": "pet", "in": "body", "required": True, "schema": {"$ref": "#/definitions/Pet"}},
        path="/pets/{id}",
        consumes=["text/plain", "application/json"],
        parameters={"Id": typed("id", "path", "integer", minimum=1, description="Which")},
        definitions={
            "Pet": pet,
            "Cat": {"allOf": [{"$ref": "#/definitions/Pet"}, record(lives=INTEGER)]},
        },
    )
    client = connect(description)
    schema = client.list_tools()[0].input_schema
    assert schema["required"] == ["id", "kind"]
    assert schema["properties"]["id"] == INTEGER | {"minimum": 1, "description": "Which"}
    client.call_tool("op", {"id": 7, "kind": "Cat", "lives": 9, "note": None})
    assert service.last.target == "/pets/7"
    assert json.loads(service.last.body) == {"kind": "Cat", "lives": 9, "note": None}


def test_a_file_makes_a_form_multipart(connect, service):
    fields = [typed("photo", "formData", "file"), typed("label", "formData")]
    connect(swagger("post", *fields, consumes=[FORM])).call_tool("op", {"photo": BASE64})
    assert service.last.headers.get_content_type() == "multipart/form-data"
    assert BYTES in service.last.body


def test_an_upload_is_not_sent_as_the_json_that_the_rest_consumes(connect, service):
    archive = {"name": "tar", "in": "body", "schema": STRING | {"format": "binary"}}
    client = connect(swagger("post", archive, consumes=["application/json"]))
    client.call_tool("op", {"body": BASE64})
    assert service.last.body == BYTES


def test_where_a_swagger_service_is(service):
    relative = swagger("get", basePath="/v1", schemes=["https", "http"])
    service.routes["/swagger.json"] = reply(relative)
    absolute = relative | {"host": service.url.removeprefix("http://"), "schemes": ["http"]}
    for arguments in (
        [f"{service.url}/swagger.json"],
        [absolute],
        [relative, service.url],
        [relative, f"{service.url}/v1/"],
    ):
        with MCPTestClient(from_openapi(*arguments)) as client:
            client.call_tool("op", {})
        assert service.last.target == "/v1/things"


def test_the_methods_of_3_2(connect, service):
    search = {"content": {"application/json": {"$ref": "#/components/mediaTypes/Search"}}}
    item = {
        "query": {"operationId": "search", "requestBody": search},
        "additionalOperations": {"PURGE": {"operationId": "purge"}},
    }
    description = describe({"/things": item}, "3.2.0")
    description["components"]["mediaTypes"] = {"Search": {"schema": record(word=STRING)}}
    client = connect(description)
    client.call_tool("search", {"word": "a"})
    assert client.asked == []
    client.call_tool("purge", {})
    assert len(client.asked) == 1
    received = [(each.method, each.body) for each in service.received]
    assert received == [("QUERY", b'{"word":"a"}'), ("PURGE", b"")]


def whole_query(media_type):
    return {
        "name": "q",
        "in": "querystring",
        "content": body(record(a=STRING), media_type)["content"],
    }


def test_the_parameters_of_3_2(connect, service):
    cookie = parameter("c", "cookie", style="cookie")
    client = connect(one("get", "/", whole_query(FORM), cookie, version="3.2.0"))
    client.call_tool("op", {"q": {"a": "x y"}, "c": "a=%20; admin=1"})
    assert service.last.target == "/?a=x%20y"
    assert service.last.headers["Cookie"] == "c=a=%20%3B%20admin=1"


def test_what_cannot_be_done_of_3_2_is_skipped_by_name(connect, caplog):
    item = {
        "get": {"operationId": "fine"},
        "put": {"operationId": "jsonQuery", "parameters": [whole_query("application/json")]},
        "post": {
            "operationId": "mixed",
            "requestBody": body({}, "multipart/mixed", itemEncoding={}),
        },
        "additionalOperations": {
            "CONNECT": {"operationId": "tunnel"},
            "A B": {"operationId": "odd"},
        },
    }
    client = connect(describe({"/things": item}, "3.2.0"))
    assert [tool.name for tool in client.list_tools()] == ["fine"]
    for name in ("jsonQuery", "mixed", "tunnel", "odd"):
        assert f"Skipped {name}" in caplog.text

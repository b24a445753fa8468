import base64
import dataclasses
import json
from typing import Annotated

import pytest
from pydantic import BaseModel, SecretStr
from support import spec

from mcptoolforge import (
    EmbeddedResource,
    Principal,
    ProtocolError,
    ResourceAlreadyRegisteredError,
    ResourceExecutionError,
    ResourceNotFoundError,
    ResourceRegistrationError,
)
from mcptoolforge.testing import MCPTestClient


class Order(BaseModel):
    id: int


@dataclasses.dataclass
class Point:
    x: int


def test_name_and_description_come_from_the_function(server, client):
    @server.resource("notes://today")
    def today():
        """What is on today."""
        return "rain"

    @server.resource("notes://old", name="Old", title="T", description="D", mime_type="text/csv")
    async def old():
        return "a,b"

    server.add_resource("notes://quick", lambda: "")
    first, second, third = client.list_resources()
    assert (first.uri, first.name, first.mime_type) == ("notes://today", "today", None)
    assert first.description == "What is on today."
    assert (second.name, second.title, second.description) == ("Old", "T", "D")
    assert (third.name, third.description) == ("notes://quick", "No description provided.")
    assert client.read_resource("notes://old") == EmbeddedResource("notes://old", "a,b", "text/csv")
    assert today() == "rain"


@pytest.mark.parametrize("text", ["", "é\r\n\u2028😀", '{"a": 1}'])
def test_a_str_is_text_with_no_mime_type(server, client, text):
    server.add_resource("notes://a", lambda: text)
    assert client.read_resource("notes://a").text == text
    assert client.last_result["contents"] == [{"uri": "notes://a", "text": text}]


@pytest.mark.parametrize(
    ("value", "data"),
    [
        ({"a": "é"}, {"a": "é"}),
        ([], []),
        (Order(id=1), {"id": 1}),
        ([Point(2)], [{"x": 2}]),
        ({"key": SecretStr("hunter2")}, {"key": "**********"}),
    ],
)
def test_data_is_json_text(server, client, value, data):
    server.add_resource("data://a", lambda: value)
    server.add_resource("data://b", lambda: value, mime_type="application/ld+json")
    read = client.read_resource("data://a")
    assert (json.loads(read.text), read.mime_type, read.blob) == (data, "application/json", None)
    assert client.read_resource("data://b").mime_type == "application/ld+json"


def test_bytes_are_a_blob(server, client):
    server.add_resource("data://a", lambda: b"\xfb\xff\x00")
    read = client.read_resource("data://a")
    assert base64.b64decode(read.blob, validate=True) == b"\xfb\xff\x00"
    assert (read.text, read.mime_type) == (None, None)


@pytest.mark.parametrize("value", [None, 3, True, {1}, object(), {"a": object()}])
def test_any_other_result_is_an_error(server, client, value):
    server.add_resource("data://a", lambda: value)
    with pytest.raises(ResourceExecutionError, match="Return a str, bytes"):
        client.read_resource("data://a")


@pytest.mark.parametrize(
    ("declared", "listed"),
    [
        (dict[str, int], "application/json"),
        (Order | None, "application/json"),
        (Annotated[list[Order], "all"], "application/json"),
        (dict | str, None),
        (EmbeddedResource, None),
        (None, None),
    ],
)
def test_the_return_type_tells_the_listing_of_json(server, client, declared, listed):
    @server.resource("data://a")
    def data() -> declared: ...

    assert client.list_resources()[0].mime_type == listed


@pytest.mark.parametrize("uri", ["", "today", "/a/b", "notes://", "://a", "notes://a b", None])
def test_a_uri_needs_a_scheme_and_a_host_or_path(server, uri):
    with pytest.raises(ResourceRegistrationError, match="needs a scheme"):
        server.add_resource(uri, lambda: "")


@pytest.mark.parametrize("uri", ["file:///a.txt", "urn:isbn:1", "https://Shop.test", "a://b?c=1"])
def test_a_uri_stays_as_it_was_written(server, client, uri):
    server.add_resource(uri, lambda: "")
    assert client.list_resources()[0].uri == client.read_resource(uri).uri == uri


def test_a_client_may_encode_letters_beyond_ascii(server, client):
    server.add_resource("menu://café", lambda: "open")
    server.add_resource("menu://café/{dish}", lambda dish: dish)
    assert client.read_resource("menu://caf%C3%A9").text == "open"
    assert client.read_resource("menu://caf%c3%a9/cr%C3%AApe%2541").text == "crêpe%41"


def test_a_duplicate_is_refused_until_the_first_is_removed(server, client):
    server.add_resource("notes://a", lambda: "first")
    with pytest.raises(ResourceAlreadyRegisteredError, match="notes://a"):
        server.add_resource("notes://a", lambda: "second")
    assert client.read_resource("notes://a").text == "first"
    server.remove_resource("notes://a")
    assert client.list_resources() == []
    server.add_resource("notes://a", lambda: "second")
    assert client.read_resource("notes://a").text == "second"


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"mimetype": "a/b"}, "Did you mean 'mime_type'"),
        ({"name": " "}, "name must be text"),
        ({"tags": "one"}, "tags must be a list"),
        ({"meta": {"a": object()}}, "meta must be a dict of JSON"),
        ({"annotations": 1}, "annotations must be a dict"),
    ],
)
def test_a_bad_option_is_named(server, options, said):
    with pytest.raises(ResourceRegistrationError, match=said):
        server.add_resource("notes://a", lambda: "", **options)


def test_the_decorator_cannot_be_bare(server):
    with pytest.raises(ResourceRegistrationError, match="needs a URI"):
        server.resource(lambda: "")


@spec.each_revision
def test_not_found_has_the_code_of_its_revision(client, revision):
    with pytest.raises(ResourceNotFoundError) as caught:
        client.read_resource("notes://none")
    assert caught.value.code == (-32602 if revision == spec.STATELESS else -32002)
    assert caught.value.data == {"uri": "notes://none"}


def test_a_function_can_say_not_found_in_its_own_words(server, client):
    @server.resource("notes://a")
    def note():
        raise ResourceNotFoundError("It was archived.")

    with pytest.raises(ResourceNotFoundError, match="archived") as caught:
        client.read_resource("notes://a")
    assert caught.value.data == {"uri": "notes://a"}


@pytest.mark.parametrize("params", [{}, {"uri": 1}, {"uri": None}])
def test_a_read_needs_a_uri(client, params):
    with pytest.raises(ProtocolError, match="uri") as caught:
        client.request("resources/read", params)
    assert caught.value.code == -32602


def test_scopes_hide_and_guard_every_spelling(server, revision):
    server.add_resource("pay://é", lambda: "1", scopes=["pay"])
    server.add_resource("pay://of/{who}", lambda who: "2", scopes=["pay"])
    guest = MCPTestClient(server, revision=revision, principal=Principal("guest"))
    assert guest.list_resources() == guest.list_resource_templates() == []
    for uri in ("pay://é", "pay://%C3%A9", "pay://of/x"):
        with pytest.raises(ProtocolError, match="insufficient_scope"):
            guest.read_resource(uri)
    clerk = MCPTestClient(server, revision=revision, principal=Principal("clerk", scopes=["pay"]))
    assert clerk.read_resource("pay://of/x").text == "2"

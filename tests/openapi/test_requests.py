"""What the service receives."""

import base64
import json
import re
from contextvars import ContextVar
from email import message_from_bytes

import httpx2
import pytest
from support.http_service import INTEGER, STRING, body, one, parameter, record, reply
from support.secret_samples import MASK

from mcptoolforge import (
    ConfigurationError,
    ConfirmationDeclinedError,
    Principal,
    ToolValidationError,
)
from mcptoolforge.openapi import from_openapi
from mcptoolforge.testing import MCPTestClient

COLORS = ["blue", "black"]
RGB = {"R": 100, "G": 200}
BYTES = bytes(range(256))
BASE64 = base64.b64encode(BYTES).decode()
FILE = {"type": "string", "format": "binary"}
FORM = "application/x-www-form-urlencoded"
ITEM = one("get", "/things/{id}/name", parameter("id", "path"))


@pytest.mark.parametrize(
    ("style", "explode", "expected"),
    [
        (None, None, ["blue", "blue,black", "R,100,G,200"]),
        ("simple", True, ["blue", "blue,black", "R=100,G=200"]),
        ("label", False, [".blue", ".blue,black", ".R,100,G,200"]),
        ("label", True, [".blue", ".blue.black", ".R=100.G=200"]),
        ("matrix", False, [";c=blue", ";c=blue,black", ";c=R,100,G,200"]),
        ("matrix", True, [";c=blue", ";c=blue;c=black", ";R=100;G=200"]),
    ],
)
def test_path_styles(connect, service, style, explode, expected):
    more = {"style": style, "explode": explode} if style else {}
    client = connect(one("get", "/{c}", parameter("c", "path", {}, **more)))
    for value in ("blue", COLORS, RGB):
        client.call_tool("op", {"c": value})
    assert [each.target[1:] for each in service.received] == expected


@pytest.mark.parametrize(
    ("more", "value", "expected"),
    [
        ({}, COLORS, "c=blue&c=black"),
        ({}, RGB, "R=100&G=200"),
        ({}, True, "c=true"),
        ({}, "", "c="),
        ({}, "a&b=c#d+é /", "c=a%26b%3Dc%23d%2B%C3%A9%20%2F"),
        ({"allowReserved": True}, "a/b:c&d#e", "c=a/b:c%26d%23e"),
        ({"explode": False}, ["a,b", "c"], "c=a%2Cb,c"),
        ({"explode": False}, RGB, "c=R,100,G,200"),
        ({"style": "spaceDelimited"}, COLORS, "c=blue%20black"),
        ({"style": "pipeDelimited"}, COLORS, "c=blue%7Cblack"),
        ({"style": "pipeDelimited", "explode": True}, COLORS, "c=blue&c=black"),
        ({"style": "deepObject"}, {"a": 1, "b": {"c": 2}}, "c%5Ba%5D=1&c%5Bb%5D%5Bc%5D=2"),
        ({"content": {"application/json": {}}}, {"a": 1}, "c=%7B%22a%22%3A1%7D"),
    ],
)
def test_query_styles(connect, service, more, value, expected):
    connect(one("get", "/", parameter("c", "query", {}, **more))).call_tool("op", {"c": value})
    assert service.last.target == f"/?{expected}"


def test_header_and_cookie_styles(connect, service):
    described = [parameter("X-A", "header", {}), parameter("X-B", "header", {}, explode=True)]
    client = connect(
        one("get", "/", *described, parameter("c", "cookie")), headers={"Cookie": "s=1"}
    )
    client.call_tool("op", {"X-A": COLORS, "X-B": RGB, "c": "x; s=2\r\n"})
    headers = service.last.headers
    assert (headers["X-A"], headers["X-B"]) == ("blue,black", "R=100,G=200")
    assert headers["Cookie"] == "s=1; c=x%3B%20s%3D2%0D%0A"


def test_what_is_left_out_is_not_sent(connect, service):
    described = [parameter("a", schema=INTEGER | {"default": 5}), parameter("b", schema={})]
    connect(one("get", "/", *described)).call_tool("op", {"b": None})
    assert service.last.target == "/"


@pytest.mark.parametrize("value", ["", ".", "..", "../admin", "..\\admin", "1/secret", "/"])
def test_a_path_value_cannot_leave_its_segment(connect, service, value):
    with pytest.raises(ToolValidationError, match="parameter 'id'"):
        connect(ITEM).call_tool("op", {"id": value})
    assert service.received == []


def test_a_path_value_is_escaped(connect, service):
    connect(ITEM).call_tool("op", {"id": "%2e?a#b;{id} é"})
    assert service.last.target == "/things/%252e%3Fa%23b%3B%7Bid%7D%20%C3%A9/name"


@pytest.mark.parametrize("value", ["a\r\nX-Admin: 1", "a\nb", "a\n", "a\x00", "é"])
def test_a_header_value_cannot_add_a_header(connect, service, value):
    client = connect(one("post", "/", parameter("X-Note", "header")))
    with pytest.raises(ToolValidationError, match="X-Note"):
        client.call_tool("op", {"X-Note": value})
    assert (service.received, client.asked) == ([], [])


def test_a_url_that_is_too_long_is_refused(connect):
    with pytest.raises(ToolValidationError, match="too long"):
        connect(ITEM).call_tool("op", {"id": "x" * 70_000})


def test_what_the_server_supplies_is_hidden_from_the_model(connect, service):
    names = ["x-key", "X-Team", "Authorization", "Host", "Content-Length", "Idempotency-Key"]
    described = [*(parameter(name, "header") for name in names), parameter("key")]
    given = httpx2.AsyncClient(
        base_url=f"{service.url}/v1", headers={"X-Team": "t"}, params={"key": "k"}, auth=("u", "p")
    )
    description = one("post", "/things", *described, parameter("filter", schema={}))
    client = connect(description, base_url=None, client=given, headers={"X-Key": "secret"})
    assert list(client.list_tools()[0].input_schema["properties"]) == ["filter"]
    client.call_tool("op", {"filter": {"key": "mine", "q": "a b"}})
    assert service.last.target == "/v1/things?q=a%20b&key=k"
    assert [service.last.headers[name] for name in names[:3]] == ["secret", "t", "Basic dTpw"]
    assert client.asked[0].message == f"Send POST {service.url}/v1/things?q=a%20b with no body?"


@pytest.mark.parametrize(
    "options", [{"headers": {"X-Key": "secret\nX: y"}}, {"headers": {"A B": "c"}}, {"client": "x"}]
)
def test_unusable_headers_and_clients_are_refused_at_once(connect, options):
    with pytest.raises(ConfigurationError) as refusal:
        connect(ITEM, **options)
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize("method", ["get", "post"])
@pytest.mark.parametrize("revision", ["2026-07-28", "2025-11-25"])
def test_middleware_can_choose_a_credential_for_each_caller(service, method, revision):
    current = ContextVar("current")

    def sign(request):
        request.headers["Authorization"] = current.get()
        return request

    for name in ("first", "second"):
        server = from_openapi(one(method), service.url, client=httpx2.AsyncClient(auth=sign))

        @server.middleware
        async def choose(context, next_callable):
            current.set(f"token of {context.principal.subject}")
            return await next_callable()

        options = {"principal": Principal(name), "revision": revision, "answers": "accept"}
        with MCPTestClient(server, **options) as client:
            client.call_tool("op", {})
        assert service.last.headers["Authorization"] == f"token of {name}"


def test_no_cookie_is_kept_for_the_next_caller(connect, service):
    service.routes["/things"] = reply({}, Set_Cookie="session=first")
    client = connect(one())
    client.call_tool("op", {})
    client.call_tool("op", {})
    assert service.last.headers["Cookie"] is None


@pytest.mark.parametrize(
    ("first", "then_sent"), [(Principal("ann"), "own=1"), (None, "own=1; session=first")]
)
def test_a_given_client_keeps_no_cookie_of_a_person(connect, service, first, then_sent):
    service.routes["/things"] = reply({}, Set_Cookie="session=first")
    client = connect(one(), client=httpx2.AsyncClient(cookies={"own": "1"}))
    (client.as_caller(first) if first else client).call_tool("op", {})
    client.as_caller(Principal("bob")).call_tool("op", {})
    assert service.last.headers["Cookie"] == then_sent


@pytest.mark.parametrize(
    ("media_type", "schema", "value", "sent"),
    [
        ("application/json", {"type": "array", "items": INTEGER}, [1, 2], b"[1,2]"),
        ("application/merge-patch+json", {"type": "object"}, {"a": None}, b'{"a":null}'),
        ("text/plain", STRING, "é\r\n", "é\r\n".encode()),
        ("application/xml", record(a=STRING), "<a/>", b"<a/>"),
        ("application/octet-stream", FILE, BASE64, BYTES),
        ("image/png", {}, BASE64, BYTES),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_whole_body_is_one_argument(connect, service, media_type, schema, value, sent):
    connect(one("post", requestBody=body(schema, media_type))).call_tool("op", {"body": value})
    assert (service.last.headers["Content-Type"], service.last.body) == (media_type, sent)


def test_a_body_that_the_service_takes_as_base64_stays_so(connect, service):
    described = body(STRING | {"format": "byte"}, "application/octet-stream")
    client = connect(one("put", requestBody=described))
    client.call_tool("op", {"body": BASE64})
    assert service.last.body == BASE64.encode()
    assert "256 bytes" in client.asked[0].message


JSON_PATCH, MERGE_PATCH = "application/json-patch+json", "application/merge-patch+json"
STEPS = [{"op": "remove", "path": "/a"}]


def patching(schema, *media_types):
    content = {each: {"schema": schema} for each in media_types}
    return one("patch", requestBody={"required": True, "content": content})


@pytest.mark.parametrize("offered", [(JSON_PATCH, MERGE_PATCH), (MERGE_PATCH, JSON_PATCH)])
@pytest.mark.parametrize(
    ("schema", "arguments"),
    [({"type": "object"}, {"body": {"a": 1}}), (record("a", a=INTEGER), {"a": 1})],
)
def test_an_object_is_a_merge_patch_and_an_array_a_json_patch(
    connect, service, offered, schema, arguments
):
    client = connect(patching(schema, *offered))
    client.call_tool("op", arguments)
    client.call_tool("op", {"body": STEPS})
    sent = [(each.headers["Content-Type"], json.loads(each.body)) for each in service.received]
    assert sent == [(MERGE_PATCH, {"a": 1}), (JSON_PATCH, STEPS)]


def test_a_json_patch_and_fields_do_not_go_together(connect):
    client = connect(patching(record(a=INTEGER), JSON_PATCH, MERGE_PATCH))
    with pytest.raises(ToolValidationError, match="not both"):
        client.call_tool("op", {"a": 1, "body": STEPS})


VERSIONED = "application/vnd.pets+json;version=2"


@pytest.mark.parametrize(
    "schema", [{"default": VERSIONED}, {"enum": [VERSIONED]}, {"const": VERSIONED}]
)
@pytest.mark.parametrize("own_client", [False, True])
def test_a_required_accept_is_sent(connect, service, schema, own_client):
    description = one("get", "/", parameter("Accept", "header", schema, required=True))
    client = connect(description, client=httpx2.AsyncClient() if own_client else None)
    assert client.list_tools()[0].input_schema["properties"] == {}
    client.call_tool("op", {})
    connect(description, headers={"Accept": "mine"}).call_tool("op", {})
    assert [each.headers["Accept"] for each in service.received] == [VERSIONED, "mine"]


def test_a_required_accept_with_no_known_value_is_an_argument(connect, service):
    client = connect(one("get", "/", parameter("Accept", "header", required=True)))
    client.call_tool("op", {"Accept": VERSIONED})
    assert service.last.headers["Accept"] == VERSIONED


def token_form():
    return body(record("token", token=STRING | {"description": "Authentication token."}), FORM)


@pytest.mark.parametrize(
    "description",
    [
        one("post", "/", parameter("token", required=True)),
        one("post", "/", parameter("token", "header", required=True)),
        one("post", "/", requestBody=token_form()),
    ],
)
def test_the_model_is_not_asked_for_a_credential_that_the_operator_gave(
    connect, service, description
):
    assert connect(description).list_tools()[0].input_schema["required"] == ["token"]
    client = connect(description, headers={"Authorization": "Bearer x"})
    assert client.list_tools()[0].input_schema == {"type": "object", "properties": {}}
    client.call_tool("op", {})
    assert "token" not in f"{service.last.target} {service.last.headers} {service.last.body}"
    client.call_tool("op", {"token": "hunter2"})
    assert "hunter2" in f"{service.last.target} {service.last.headers} {service.last.body}"
    assert "hunter2" not in f"{client.asked} {client.audit()}"


def test_a_token_that_is_data_is_still_asked_for(connect):
    description = one("get", "/verify", parameter("token", required=True))
    description["paths"]["/me"] = {"get": {"parameters": [parameter("key")]}}
    scheme = {"type": "apiKey", "in": "query", "name": "key"}
    description["components"]["securitySchemes"] = {"key": scheme}
    tools = connect(description, headers={"Authorization": "Bearer x"}).list_tools()
    assert [list(tool.input_schema["properties"]) for tool in tools] == [["token"], []]


def test_bytes_must_be_base64(connect):
    client = connect(one("put", requestBody=body(FILE, "*/*")))
    with pytest.raises(ToolValidationError, match="base64"):
        client.call_tool("op", {"body": "/etc/hosts!"})
    assert client.asked == []


def test_a_form(connect, service):
    schema = record(a=STRING, b={}, c={}, d={}, e={})
    encoding = {"c": {"explode": False}, "d": {"style": "deepObject"}}
    media_type = "application/x-www-form-urlencoded"
    client = connect(one("post", requestBody=body(schema, media_type, encoding=encoding)))
    client.call_tool("op", {"a": "x&y", "b": [1, 2], "c": [1, 2], "d": {"k": 1}, "e": {"k": 1}})
    assert service.last.headers["Content-Type"] == media_type
    assert service.last.body == b"a=x%26y&b=1&b=2&c=1,2&d%5Bk%5D=1&e=%7B%22k%22%3A1%7D"


def test_a_multipart_form(connect, service):
    schema = record(n=INTEGER, meta={}, photo=FILE, pages={"type": "array", "items": FILE})
    encoding = {"photo": {"contentType": "image/png"}}
    client = connect(
        one("post", requestBody=body(schema, "multipart/form-data", encoding=encoding))
    )
    files = {"photo": BASE64, "pages": ["YQ==", "Yg=="], "pages_filename": ["a.txt"]}
    client.call_tool("op", {"n": 1, "meta": {"k": 1}, **files})
    head = f"Content-Type: {service.last.headers['Content-Type']}\r\n\r\n".encode()
    parts = [
        (part.get_filename(), part["Content-Type"], part.get_payload(decode=True))
        for part in message_from_bytes(head + service.last.body).get_payload()
    ]
    assert parts == [
        (None, None, b"1"),
        (None, "application/json", b'{"k":1}'),
        ("photo", "image/png", BYTES),
        ("a.txt", "text/plain", b"a"),
        ("pages", "application/octet-stream", b"b"),
    ]
    assert '"photo":"256 bytes"' in client.asked[0].message


def test_an_optional_body_is_sent_whole_or_not_at_all(connect, service):
    client = connect(one("post", requestBody=body(record("a", a=STRING, b=STRING), required=False)))
    client.call_tool("op", {})
    with pytest.raises(ToolValidationError, match="missing required parameter 'a'"):
        client.call_tool("op", {"b": "x"})
    connect(one("post", requestBody=body(record(a=STRING)))).call_tool("op", {})
    assert [each.body for each in service.received] == [b"", b"{}"]


def test_the_question_shows_the_request_and_no_secret(connect, service):
    fields = record(note=STRING, pin=STRING | {"format": "password"})
    described = [parameter("id", "path"), parameter("force"), parameter("If-Match", "header")]
    description = one("patch", "/things/{id}", *described, requestBody=body(fields))
    base_url = service.url.replace("//", "//user:hunter2@")
    client = connect(description, base_url=base_url, headers={"X-Key": "hunter2"})
    arguments = {"id": "7", "force": "y", "If-Match": "v1", "note": "a\n[b](c)", "pin": "hunter2"}
    client.call_tool("op", arguments)
    assert re.sub(MASK, "**********", client.asked[0].message) == (
        f'Send PATCH {service.url}/things/7?force=y with the headers {{"If-Match": "v1"}} '
        'and the body {"note":"a\\n[b]\\(c)","pin":"**********"}?'
    )
    assert json.loads(service.last.body) == {"note": "a\n[b](c)", "pin": "hunter2"}
    assert "hunter2" not in str(client.audit())


def test_each_yes_is_one_request_with_its_own_key(connect, service):
    client = connect(one("delete"))
    with pytest.raises(ConfirmationDeclinedError):
        client.call_tool("op", {}, answers="decline")
    client.call_tool("op", {})
    client.resend()
    client.call_tool("op", {})
    first, second = (each.headers["Idempotency-Key"] for each in service.received)
    assert first and second and first != second


def test_a_post_that_only_searches_is_not_asked_about(connect, service):
    client = connect(one("post"), category=lambda operation: "read")
    client.call_tool("op", {})
    assert client.asked == []
    assert (service.last.method, service.last.headers["Idempotency-Key"]) == ("POST", None)


@pytest.mark.parametrize(("method", "is_shown"), [("post", True), ("patch", False)])
def test_a_question_shows_the_defaults_that_the_service_will_use(
    connect, service, method, is_shown
):
    fields = {"id": INTEGER, "percent": INTEGER | {"default": 100}}
    body = {"content": {"application/json": {"schema": {"properties": fields}}}}
    client = connect(one(method, "/", requestBody=body))
    client.call_tool("op", {"id": 7})
    assert ("percent" in client.asked[0].message) == is_shown
    assert service.last.body == b'{"id":7}'

"""What the service receives."""

import base64
import json
from email import message_from_bytes

import httpx2
import pytest
from support.http_service import INTEGER, STRING, body, one, parameter, record, reply

from mcptoolforge import ConfigurationError, ConfirmationDeclinedError, ToolValidationError

COLORS = ["blue", "black"]
RGB = {"R": 100, "G": 200}
BYTES = bytes(range(256))
BASE64 = base64.b64encode(BYTES).decode()
FILE = {"type": "string", "format": "binary"}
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


def test_a_path_parameter_may_declare_that_it_holds_slashes(connect, service):
    client = connect(one("get", "/files/{p}", parameter("p", "path") | {"x-multi-segment": True}))
    client.call_tool("op", {"p": "docs/a.md"})
    with pytest.raises(ToolValidationError):
        client.call_tool("op", {"p": "docs/../../admin"})
    assert [each.target for each in service.received] == ["/files/docs%2Fa.md"]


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


def test_no_cookie_is_kept_for_the_next_caller(connect, service):
    service.routes["/things"] = reply({}, Set_Cookie="session=first")
    client = connect(one())
    client.call_tool("op", {})
    client.call_tool("op", {})
    assert service.last.headers["Cookie"] is None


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
    assert client.asked[0].message == (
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

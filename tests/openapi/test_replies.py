"""What the model is told of a reply, or of the lack of one."""

import base64
import gzip
import socket

import httpx2
import pytest
from support.http_service import INTEGER, body, one, record, reply

from mcptoolforge import MCPServer, NotDoneError, OutcomeUnknownError, ToolExecutionError
from mcptoolforge.openapi import from_openapi
from mcptoolforge.testing import MCPTestClient

BYTES = bytes(range(256))


def result_of(client):
    return client.request("tools/call", {"name": "op", "arguments": {}})


def stall(handler):
    handler.server.ending.wait()


def endless(handler):
    handler.send_response(200)
    handler.end_headers()
    while not handler.server.ending.is_set():
        handler.wfile.write(b"more " * 10_000)


def test_a_reply_that_differs_from_its_schema_still_arrives(connect, service):
    service.routes["/things"] = reply([{"id": "seven"}])
    client = connect(one(responses={"200": body(record("id", id=INTEGER))}))
    assert client.call_tool("op", {}) == [{"id": "seven"}]
    assert result_of(client)["structuredContent"] == {"items": [{"id": "seven"}]}
    assert "outputSchema" not in client.request("tools/list", {})["tools"][0]


@pytest.mark.parametrize(
    ("answer", "text"),
    [
        (reply(status=204), "204 No Content"),
        (reply(status=201, Location="/things/7"), "201 Created (Location: /things/7)"),
        (reply(b"caf\xe9", content_type="text/plain; charset=latin-1"), "café"),
        (reply(b"plain", content_type="text/plain; charset=unheard-of"), "plain"),
        (reply(b"plain", content_type="text/plain; charset=hex"), "plain"),
        (reply(b"{oops", content_type="application/json"), "{oops"),
        (reply(b"\xef\xbb\xbf[1, 2]", content_type="application/json"), "[1,2]"),
        (reply(b"--- a", content_type="application/vnd.diff"), "--- a"),
        (reply({"type": "text", "text": "data"}), '{"type":"text","text":"data"}'),
    ],
)
def test_text_and_empty_replies(connect, service, answer, text):
    service.routes["/things"] = answer
    result = result_of(connect(one()))
    assert result["content"] == [{"type": "text", "text": text}]
    assert not result.get("isError")


@pytest.mark.parametrize(
    ("media_type", "kind"),
    [("image/png", "image"), ("audio/wav", "audio"), ("application/zip", "resource")],
)
def test_binary_replies(connect, service, media_type, kind):
    service.routes["/things"] = reply(BYTES, content_type=media_type)
    [block] = result_of(connect(one()))["content"]
    inner = block.get("resource", block)
    assert (block["type"], inner["mimeType"]) == (kind, media_type)
    assert base64.b64decode(inner.get("blob") or inner["data"]) == BYTES


@pytest.mark.parametrize("method", ["get", "post"])
def test_an_error_has_the_status_and_the_start_of_the_body(connect, service, method):
    service.routes["/things"] = reply(b"Too busy. " * 10_000, 503, Retry_After="7")
    result = result_of(connect(one(method)))
    text = result["content"][0]["text"]
    assert result["isError"] and len(text) < 2500
    assert "503 Service Unavailable. Retry-After: 7. Its body begins: Too busy." in text
    assert len(service.received) == 1


@pytest.mark.parametrize(("method", "advice"), [("get", "Narrow"), ("post", "do not repeat")])
def test_reading_stops_at_the_result_limit(connect, service, method, advice):
    service.routes["/things"] = endless
    with pytest.raises(ToolExecutionError, match=f"limit of 5,000 bytes.*{advice}.*more more"):
        connect(one(method), max_result_bytes=5000).call_tool("op", {})


def test_the_limit_is_on_the_uncompressed_reply(connect, service):
    service.routes["/things"] = reply(gzip.compress(b"x" * 5_000_000), Content_Encoding="gzip")
    with pytest.raises(ToolExecutionError, match="limit of 1,000,000 bytes"):
        connect(one()).call_tool("op", {})


def test_json_that_only_just_fits_is_sent_as_text(connect, service):
    service.routes["/things"] = reply(["x" * 4995])
    result = result_of(connect(one(), max_result_bytes=5000))
    assert result["content"][0]["text"] == f'["{"x" * 4995}"]'
    assert "structuredContent" not in result


def test_a_read_times_out(connect, service):
    service.routes["/things"] = stall
    with pytest.raises(ToolExecutionError, match="timed out"):
        connect(one(), timeout=0.1).call_tool("op", {})


def test_a_write_that_times_out_has_an_unknown_outcome_and_is_not_retried(connect, service):
    service.routes["/things"] = stall
    given = httpx2.AsyncClient(timeout=httpx2.Timeout(60, read=0.1))
    client = connect(one("post"), client=given)
    with pytest.raises(OutcomeUnknownError, match=r"timed out.*not retried"):
        client.call_tool("op", {})
    assert len(service.received) <= 1


def test_a_write_whose_connection_drops_is_not_retried(connect, service):
    service.routes["/things"] = lambda handler: None
    client = connect(one("post"))
    with pytest.raises(OutcomeUnknownError, match="not retried"):
        client.call_tool("op", {})
    with pytest.raises(ToolExecutionError, match="outcome is unknown"):
        client.resend()
    assert len(service.received) == 1


def test_a_write_whose_reply_is_cut_short_says_that_it_arrived(connect, service):
    service.routes["/things"] = reply(b"part", 201, **{"Content-Length": "100"})
    with pytest.raises(ToolExecutionError, match=r"answered 201.*reached it"):
        connect(one("post")).call_tool("op", {})


def test_a_service_that_is_down_was_sent_nothing(connect):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        client = connect(one("post"), base_url=f"http://127.0.0.1:{deaf.getsockname()[1]}")
        with pytest.raises(NotDoneError, match="Nothing was sent") as failure:
            client.call_tool("op", {})
    assert isinstance(failure.value, ToolExecutionError)


@pytest.mark.parametrize(
    ("status", "outcome"),
    [(502, "unknown"), (504, "unknown"), (408, "unknown"), (524, "unknown"), (503, "error")],
)
def test_a_gateway_that_gave_up_on_a_write_leaves_its_outcome_unknown(
    connect, service, status, outcome
):
    service.routes["/things"] = reply(status=status)
    client = connect(one("post"))
    with pytest.raises(ToolExecutionError, match=str(status)):
        client.call_tool("op", {})
    assert outcome in [row["outcome"] for row in client.audit()]


def test_credentials_follow_a_redirect_only_within_the_origin(connect, service, elsewhere):
    async def sign(request):
        request.headers["X-Signature"] = "secret"

    service.routes["/things"] = reply(status=301, Location="/moved")
    service.routes["/moved"] = reply(status=307, Location=f"{elsewhere.url}/a")
    elsewhere.routes["/a"] = reply(status=302, Location="/b")
    given = httpx2.AsyncClient(
        headers={"X-Team": "secret"},
        params={"key": "secret"},
        auth=("user", "secret"),
        event_hooks={"request": [sign]},
        follow_redirects=True,
    )
    client = connect(one(), client=given, headers={"X-Key": "secret", "Cookie": "s=secret"})
    assert client.call_tool("op", {}) == {"ok": True}
    for name in ("X-Key", "X-Team", "X-Signature", "Cookie", "Authorization"):
        assert service.last.headers[name]
        assert [each.headers[name] for each in elsewhere.received] == [None, None]
    assert [each.target for each in elsewhere.received] == ["/a", "/b"]


def test_a_body_does_not_follow_a_redirect_to_another_origin(connect, service, elsewhere):
    service.routes["/things"] = reply(status=307, Location=elsewhere.url)
    with pytest.raises(ToolExecutionError, match="not followed"):
        connect(one("post"), category=lambda operation: "read").call_tool("op", {})
    assert elsewhere.received == []


@pytest.mark.parametrize("scheme", ["ftp://", "unheard-of:"])
def test_a_redirect_is_followed_only_to_http(connect, service, elsewhere, scheme):
    service.routes["/things"] = reply(status=302, Location=elsewhere.url.replace("http://", scheme))
    result = result_of(connect(one()))
    assert result["isError"] and "log reference" not in result["content"][0]["text"]
    assert elsewhere.received == []


def test_a_mounted_service_keeps_its_result_limit(service):
    service.routes["/things"] = endless
    parent = MCPServer("parent")
    parent.mount(from_openapi(one(), service.url, max_result_bytes=5000), prefix="pets")
    with MCPTestClient(parent) as client, pytest.raises(ToolExecutionError, match="5,000 bytes"):
        client.call_tool("pets_op", {})


def test_redirects_end(connect, service):
    service.routes["/things"] = reply(status=302, Location="/things")
    with pytest.raises(ToolExecutionError, match=r"302 Found.*not followed"):
        connect(one()).call_tool("op", {})


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_a_write_follows_no_redirect(connect, service, status):
    service.routes["/things"] = reply(status=status, Location="/other")
    result = result_of(connect(one("post"), client=httpx2.AsyncClient(follow_redirects=True)))
    assert "Location: /other" in result["content"][0]["text"]
    assert result.get("isError", False) == (status != 303)
    assert len(service.received) == 1

"""What every request gets, and the stateless revision's own rules."""

import base64
import json

import pytest
from support.http_server import Response
from support.spec import STATELESS, each_era, each_revision

ADD = {"name": "add", "arguments": {"a": 1, "b": 2}}
VERSION = "io.modelcontextprotocol/protocolVersion"


def encoded(text):
    return f"=?base64?{base64.b64encode(text.encode()).decode()}?="


@each_revision
@pytest.mark.parametrize("end", ["", "/", "?from=test"])
def test_one_url_serves_every_revision_and_a_quiet_call_is_json(server, revision, end):
    client = server.client(revision)
    client.url += end
    response = client.start_call("add", a=1, b=2)
    assert (response.status, response.headers["content-type"]) == (200, "application/json")
    assert response.result["content"][0]["text"] == "3"


@each_era
@pytest.mark.parametrize(
    ("accept", "is_stream"),
    [
        (None, False),
        ("*/*", False),
        ("application/*", False),
        ("Application/JSON; charset=utf-8", False),
        ("text/html, */*;q=0.8", False),
        ("text/event-stream;q=0.1, application/json", False),
        ("text/event-stream", True),
        ("text/*", True),
        ("application/json;q=0.0, */*", True),
    ],
)
def test_any_accept_that_allows_a_form_is_served(server, revision, accept, is_stream):
    response = server.client(revision, headers={"Accept": accept}).start_call("add", a=1, b=2)
    assert (response.is_stream, response.result["content"][0]["text"]) == (is_stream, "3")


@each_era
def test_progress_makes_a_stream_with_keep_alives(server, revision, key):
    response = server.client(revision).start_call("hold", key=key, loud=True)
    assert response.message()["params"]["progress"] == 1
    assert response.headers["x-accel-buffering"] == "no"
    assert response.event() == (None, None, "")
    server.release(key)
    assert [each.get("method") for each in response.messages] == ["notifications/progress", None]


@each_era
def test_a_client_that_takes_only_json_gets_no_progress(server, revision, key):
    client = server.client(revision, headers={"Accept": "application/json"})
    response = client.start_call("hold", key=key, loud=True, seconds=0)
    assert response.json()["result"]["content"][0]["text"] == key


@each_era
@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Accept": "text/html"}, 406),
        ({"Content-Type": "text/plain"}, 415),
        ({"Content-Type": None}, 415),
        ({"Content-Type": "Application/JSON; charset=utf-8"}, 200),
        ({"Content-Type": "application/json \t"}, 200),
    ],
)
def test_media_types(server, revision, headers, status):
    assert server.client(revision).request("tools/call", ADD, headers).status == status


@each_era
@pytest.mark.parametrize(
    ("body", "code"),
    [
        (b"", -32700),
        (b"{", -32700),
        (b'"\xff"', -32700),
        (b"7", -32600),
        (b"[]", -32600),
        (b"{}", -32600),
        (b'{"jsonrpc": "2.0", "id": null, "method": "tools/list"}', -32600),
    ],
)
def test_what_is_no_message_is_400(server, revision, body, code):
    response = server.client(revision).send("POST", body)
    assert (response.status, response.error["code"]) == (400, code)


@each_era
def test_a_chunked_body_is_read(server, revision):
    client = server.client(revision, headers={"Mcp-Method": "tools/call", "Mcp-Name": "add"})
    body = json.dumps(client.message("tools/call", ADD)).encode()
    assert client.send("POST", iter([body[:9], body[9:]])).result["content"][0]["text"] == "3"


@each_era
def test_a_function_sees_its_own_requests_headers(server, revision):
    client = server.client(revision, headers={"x-tag": "first"})
    client.headers["x-tag"] = "second"
    assert client.call("who")["structuredContent"] == {"subject": None, "tag": "second"}


@pytest.mark.parametrize("name", ["MCP-Protocol-Version", "Mcp-Method", "Mcp-Name"])
@pytest.mark.parametrize("value", [None, "", "2025-11-25", "ADD", "\xe9"])
def test_a_header_that_is_missing_or_differs_is_400(server, name, value):
    response = server.client().request("tools/call", ADD, {name: value}, id="mine")
    assert (response.status, response.error["code"], response.json()["id"]) == (400, -32020, "mine")
    assert name in response.error["message"]


@each_era
def test_space_around_a_header_value_is_no_part_of_it(server, revision):
    client = server.client(revision, headers={"Mcp-Method": "tools/call", "Mcp-Name": "add"})
    client.headers["Host"] = f"localhost:{server.port}"
    padded = {name: f"  {value} \t" for name, value in client.headers.items() if value}
    assert client.request("tools/call", ADD, padded).result["content"][0]["text"] == "3"


def test_a_header_sent_twice_must_agree_both_times(server):
    for first, second, status in [("pay", "add", 400), ("add", "pay", 400), ("add", "add", 200)]:
        twice = {"Mcp-Name": first, "mcp-name": second}
        assert server.client().request("tools/call", ADD, twice).status == status


def test_a_name_beyond_ascii_comes_encoded(server):
    uri = "open://世界"
    response = server.client().request("resources/read", {"uri": uri}, {"Mcp-Name": encoded(uri)})
    assert response.result["contents"][0]["text"] == "世界"


@pytest.mark.parametrize(
    ("name", "value", "header", "status"),
    [
        ("region", "west", "west", 200),
        ("region", "", "", 200),
        ("region", " é\n", encoded(" é\n"), 200),
        ("region", "=?base64?x?=", encoded("=?base64?x?="), 200),
        ("region", "=?BASE64?eA==?=", "=?BASE64?eA==?=", 200),
        ("region", "west", "east", 400),
        ("region", "west", None, 400),
        ("region", None, "west", 400),
        ("region", "é", "é", 400),
        ("region", "x", "=?base64?eA?=", 400),
        ("shard", 42, "42", 200),
        ("shard", 42, "42.0", 200),
        ("shard", 42, "4_2", 400),
        ("shard", 2**53 + 1, str(2**53), 400),
        ("dry", True, "true", 200),
        ("dry", True, "True", 400),
        ("dry", False, "true", 400),
    ],
)
def test_a_mirrored_parameter_must_match(server, name, value, header, status):
    params = {"name": "route", "arguments": {} if value is None else {name: value}}
    response = server.client().request("tools/call", params, {f"Mcp-Param-{name}": header})
    assert response.status == status
    assert status == 200 or response.error["code"] == -32020


def test_an_unknown_version_is_400_and_lists_the_known(server):
    params, headers = {"_meta": {VERSION: "2099-01-01"}}, {"MCP-Protocol-Version": "2099-01-01"}
    response = server.client().request("tools/list", params, headers)
    assert (response.status, response.error["code"]) == (400, -32022)
    assert STATELESS in response.error["data"]["supported"]


@pytest.mark.parametrize("method", ["nothing", "initialize", "ping", "logging/setLevel"])
def test_a_method_that_the_revision_lacks_is_404(server, method):
    response = server.client().request(method)
    assert (response.status, response.error["code"]) == (404, -32601)


def test_a_request_with_no_meta_is_400(server):
    response = server.client().send("POST", {"jsonrpc": "2.0", "id": 1, "method": "tools/list"})
    assert (response.status, response.error["code"]) == (400, -32602)


def test_a_stateless_request_has_no_session(server):
    client = server.client()
    response = client.request("tools/call", ADD, {"Mcp-Session-Id": "x", "Last-Event-ID": "x-1"})
    assert (response.status, response.headers["mcp-session-id"]) == (200, None)
    assert [client.send(verb).status for verb in ("GET", "DELETE", "PUT")] == [405] * 3
    notified = client.notify("notifications/cancelled", {"requestId": 1})
    assert (notified.status, notified.text) == (202, "")


@pytest.mark.parametrize("loud", [False, True])
def test_a_disconnect_cancels_a_stateless_call(server, key, loud):
    with server.client().start_call("hold", key=key, loud=loud):
        server.wait_for(key, "started")
    server.wait_for(key, "cancelled")
    assert "ERROR" not in server.stderr


def test_a_subscription_is_a_stream(server, key):
    client, uri = server.client(), f"open://{key}"
    wanted = {"notifications": {"resourceSubscriptions": [uri]}}
    with client.request("subscriptions/listen", wanted) as stream:
        assert stream.message()["method"] == "notifications/subscriptions/acknowledged"
        client.call("touch", uri=uri)
        assert stream.message()["params"]["uri"] == uri
        assert stream.last_event_id is None


def test_health_custom_routes_and_the_rest(server):
    health = Response("GET", f"{server.root}/health", headers={"Host": "balancer.example.com"})
    assert health.json() == {"status": "ok"}
    assert Response("HEAD", f"{server.root}/health").status == 200
    assert Response("POST", f"{server.root}/release/a%20b").json() == {"key": "a b"}
    assert Response("GET", f"{server.root}/release/a").status == 405
    assert Response("GET", f"{server.root}/gone").status == 410
    for path in ("/", "/mcp/more", "/debug/tools/list", "/.well-known/oauth-protected-resource"):
        absent = Response("GET", server.root + path)
        assert absent.status == 404 and "endpoint is /mcp" in absent.text


def test_an_offer_of_http_2_is_ignored_and_any_other_refused_with_the_remedy(server):
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAQ"}
    assert server.client(headers=offer).result("tools/list")["tools"]
    response = server.client(headers=offer | {"Upgrade": "other"}).send("POST")
    assert response.status == 400 and "HTTP/1.1" in response.error["message"]

"""A server with `auth`: challenges, metadata, scopes, and what belongs to whom."""

import re

import httpx2
import pytest
from support.http_server import Response
from support.spec import HANDSHAKES, each_era

from mcptoolforge import InsufficientScopeError, MCPServer, Principal
from mcptoolforge.testing import MCPTestClient

WELL_KNOWN = "/.well-known/oauth-protected-resource"
TOPIC = {
    "ref": {"type": "ref/prompt", "name": "recall"},
    "argument": {"name": "topic", "value": ""},
}


def challenge_of(response):
    assert response.headers["www-authenticate"].startswith("Bearer ")
    return dict(re.findall(r'(\w+)="([^"]*)"', response.headers["www-authenticate"]))


@pytest.mark.parametrize("verb", ["POST", "GET", "DELETE"])
@pytest.mark.parametrize(
    ("header", "error"),
    [(None, None), ("Basic YW5u", None), ("Bearer ", None), ("Bearer eve", "invalid_token")],
)
def test_401_points_to_the_metadata(guarded, verb, header, error):
    url = f"{guarded.url}?access_token=ann"
    response = Response(verb, url, headers={"Authorization": header})
    assert (response.status, challenge_of(response).get("error")) == (401, error)
    assert challenge_of(response)["resource_metadata"] == f"{guarded.root}{WELL_KNOWN}/mcp"


def test_the_metadata_and_the_routes_need_no_token(guarded):
    assert Response("GET", f"{guarded.root}{WELL_KNOWN}/mcp").json() == {
        "resource": guarded.url,
        "resource_name": "served",
        "authorization_servers": ["https://login.example.com"],
        "scopes_supported": ["erase", "notes"],
        "bearer_methods_supported": ["header"],
    }
    assert Response("GET", f"{guarded.root}/health").status == 200
    assert guarded.states()["starts"] == 1


@pytest.mark.parametrize(
    ("resource", "path"),
    [
        ("https://MCP.example.com", ""),
        ("https://mcp.example.com/", ""),
        ("https://mcp.example.com:8443/team/mcp/", "/team/mcp"),
    ],
)
async def test_the_resource_is_exactly_as_configured(resource, path):
    app = MCPServer(auth=lambda token: None, resource_url=resource).http_app()
    async with app.lifespan(), httpx2.AsyncClient(transport=httpx2.ASGITransport(app)) as client:
        url = challenge_of(await client.post("http://localhost/mcp"))["resource_metadata"]
        assert url == "/".join(resource.split("/")[:3]) + WELL_KNOWN + path
        assert (await client.get(url)).json()["resource"] == resource


def test_a_verifier_that_fails_is_503(serve):
    with serve(auth=True) as server:
        for token, logged in [("down", "the provider is away"), ("broken", "Principal or None")]:
            response = server.client(token=token).request("tools/list")
            assert (response.status, response.headers["retry-after"]) == (503, "1")
            assert logged in server.stderr and logged not in response.text
            assert ("Traceback" in server.stderr) == (token == "broken")


@each_era
@pytest.mark.parametrize(("token", "sees"), [("guest", False), ("ann", True), ("root", True)])
def test_what_needs_a_scope_is_shown_only_with_it(guarded, revision, token, sees):
    client = guarded.client(revision, token=token)
    for name, response in [
        ("read_notes", client.request("tools/list")),
        ("notes://all", client.request("resources/list")),
        ("recall", client.request("prompts/list")),
        ("plans", client.request("completion/complete", TOPIC)),
        ("read_notes", client.start_call("read_nots")),
        ("recall", client.request("prompts/get", {"name": "recal"})),
    ]:
        assert (name in response.text) == sees


@each_era
@pytest.mark.parametrize(
    "accept", ["application/json, text/event-stream", "text/event-stream, application/json"]
)
@pytest.mark.parametrize(
    ("token", "method", "params", "scopes"),
    [
        ("ann", "tools/call", {"name": "erase_notes", "arguments": {"x": 1}}, {"notes", "erase"}),
        ("guest", "resources/read", {"uri": "notes://all"}, {"notes"}),
        ("guest", "prompts/get", {"name": "recall"}, {"notes"}),
    ],
)
def test_using_it_is_403_before_anything_else(
    guarded, revision, accept, token, method, params, scopes
):
    client = guarded.client(revision, token=token, capabilities={"elicitation": {}})
    response = client.request(method, params, {"Accept": accept})
    challenge = challenge_of(response)
    assert (response.status, challenge["error"]) == (403, "insufficient_scope")
    assert set(challenge["scope"].split()) == scopes and "resource_metadata" in challenge
    assert all(scope in response.error["message"] for scope in scopes)


@each_era
def test_a_function_can_ask_for_a_scope_made_from_an_argument(guarded, revision):
    response = guarded.client(revision, token="ann").start_call("open_folder", name='"é"\r\n')
    assert response.status == 403
    assert challenge_of(response)["scope"] == "folder:%22%C3%A9%22%0D%0A"


def test_a_scope_implies_others(guarded):
    client = guarded.client(token="root", capabilities={"elicitation": {}})
    assert "The validator ran" in client.call("erase_notes")["content"][0]["text"]


def test_what_depends_on_the_caller_is_private(guarded):
    client = guarded.client(token="guest")
    for method in ("tools/list", "prompts/list", "resources/list"):
        assert client.result(method)["cacheScope"] == "private"
    assert client.result("resources/read", {"uri": "open://a"})["cacheScope"] == "private"


@each_era
def test_each_request_has_its_own_principal(guarded, revision):
    clients = {token: guarded.client(revision, token=token) for token in ("ann", "bob")}
    calls = [(token, clients[token].start_call("who")) for token in ("ann", "bob") * 5]
    assert all(call.result["structuredContent"]["subject"] == token for token, call in calls)


def test_a_session_belongs_to_its_caller(guarded):
    client = guarded.client(HANDSHAKES[0], token="ann")
    for header, status in [("Bearer bob", 404), (None, 401)]:
        client.headers["Authorization"] = header
        tries = client.request("ping"), client.listen(), client.send("DELETE")
        assert [each.status for each in tries] == [status] * 3
    client.headers["Authorization"] = "bearer  ann"
    assert client.result("ping") == {}


def test_a_confirmation_is_bound_to_its_caller(guarded):
    ann, bob = (guarded.client(token=t, capabilities={"elicitation": {}}) for t in ("ann", "bob"))
    asked = ann.call("pay", amount=5)
    again = {
        "name": "pay",
        "arguments": {"amount": 5},
        "requestState": asked["requestState"],
        "inputResponses": {key: {"action": "accept"} for key in asked["inputRequests"]},
    }
    assert bob.request("tools/call", again).error["code"] == -32602
    assert ann.result("tools/call", again)["content"][0]["text"] == "paid 5"


def test_the_test_client_acts_as_a_caller_or_as_the_trusted_local_user():
    server = MCPServer(auth=lambda token: None)
    server.add_read(lambda: "a note", "read_notes", scopes=["notes"])
    for principal in (None, Principal("ann", scopes=["notes"])):
        assert MCPTestClient(server, principal=principal).call_tool("read_notes") == "a note"
    with pytest.raises(InsufficientScopeError, match="notes"):
        MCPTestClient(server, principal=Principal("guest")).call_tool("read_notes")

"""Host, Origin and CORS, and what may listen beyond loopback."""

import httpx2
import pytest
from support.http_server import Response

from mcptoolforge import ConfigurationError, MCPServer
from mcptoolforge.auth import BearerTokens

APP = "https://app.example.com"


@pytest.mark.parametrize(
    ("headers", "setting"),
    [
        ({"Origin": "https://other.example.com"}, "allowed_origins"),
        ({"Origin": "null"}, "allowed_origins"),
        ({"Origin": "http://localhost.example.com"}, "allowed_origins"),
        ({"Origin": "http://localhost@example.com"}, "allowed_origins"),
        ({"Host": "other.example.com"}, "allowed_hosts"),
        ({"Host": "127.0.0.1.example.com"}, "allowed_hosts"),
        ({"Host": "other.example.com", "Origin": "http://other.example.com"}, "allowed_hosts"),
    ],
)
def test_a_foreign_source_is_403_and_the_setting_is_named(server, headers, setting):
    for response in (
        server.client(headers=headers).request("tools/list"),
        Response("GET", f"{server.root}/states", headers=headers),
    ):
        assert response.status == 403 and setting in response.error["message"]


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:1", "127.0.0.1:8000", "[::1]:8000"])
def test_loopback_is_allowed_by_any_name(server, host):
    headers = {"Host": host, "Origin": f"http://{host}"}
    assert server.client(headers=headers).request("tools/list").status == 200


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "mcp.example.com:8443"}, 200),
        ({"Host": "mcp.example.com", "Origin": "https://mcp.example.com"}, 200),
        ({"Origin": APP}, 200),
        ({"Origin": "https://a.preview.example.com"}, 200),
        ({"Origin": "http://app.example.com"}, 403),
        ({"Origin": APP + ".example.org"}, 403),
        ({"Host": "mcp.example.com.example.org"}, 403),
        ({"Host": "mcp.example.com", "Origin": "http://localhost"}, 403),
    ],
)
def test_the_settings_widen_what_is_allowed(guarded, headers, status):
    assert guarded.client(token="ann", headers=headers).request("tools/list").status == status


def test_a_preflight_comes_before_auth_and_a_page_can_read_a_refusal(guarded):
    asked = {
        "Origin": APP,
        "Access-Control-Request-Method": "DELETE",
        "Access-Control-Request-Headers": "authorization, mcp-param-region",
    }
    preflight = Response("OPTIONS", guarded.url, headers=asked)
    assert (preflight.status, preflight.headers["access-control-allow-origin"]) == (200, APP)
    assert "mcp-param-region" in preflight.headers["access-control-allow-headers"]
    foreign = Response("OPTIONS", guarded.url, headers=asked | {"Origin": "https://example.org"})
    assert (foreign.status, foreign.headers["access-control-allow-origin"]) == (403, None)
    for token, status in [(None, 401), ("ann", 200)]:
        response = guarded.client(token=token, headers={"Origin": APP}).request("tools/list")
        assert (response.status, response.headers["access-control-allow-origin"]) == (status, APP)
        exposed = response.headers["access-control-expose-headers"]
        assert "WWW-Authenticate" in exposed and "Mcp-Session-Id" in exposed


async def test_beyond_loopback_any_host_is_served_but_no_page_of_it():
    app = MCPServer().http_app()
    async with app.lifespan(), httpx2.AsyncClient(transport=httpx2.ASGITransport(app)) as client:
        assert (await client.get(f"{APP}/mcp")).status_code == 405
        assert (await client.get(f"{APP}/mcp", headers={"Origin": APP})).status_code == 403


@pytest.mark.parametrize(
    "options",
    [
        {"allowed_origins": ["app.example.com"]},
        {"allowed_origins": [APP + "/page"]},
        {"allowed_hosts": [APP]},
        {"resource_url": "example.com/mcp"},
        {"resource_url": APP + "/mcp#part"},
        {"resource_url": "https://[example/mcp"},
    ],
)
def test_a_setting_that_could_never_match_is_refused(options):
    with pytest.raises(ConfigurationError, match=f"{next(iter(options))} cannot hold"):
        MCPServer().http_app(**options)


@pytest.mark.parametrize(
    ("kind", "options", "ending", "warns"),
    [
        ("write", {}, "--allow-anonymous", False),
        ("write", {"allow_anonymous": True}, "Cannot listen", True),
        ("write", {"auth": BearerTokens({"t": []})}, "Cannot listen", False),
        ("read", {}, "Cannot listen", True),
    ],
)
def test_listening_beyond_loopback(kind, options, ending, warns, caplog):
    server = MCPServer(**options)
    getattr(server, kind)("act")(lambda: None)
    # There is no such port, so nothing is ever opened to the network.
    with pytest.raises(SystemExit, match=ending):
        server.run("http", host="0.0.0.0", port=70_000)
    assert ("with no auth" in caplog.text) == warns

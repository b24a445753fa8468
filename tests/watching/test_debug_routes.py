import tracemalloc

import pytest
from starlette.testclient import TestClient

from mcptoolforge import MCPServer, MemoryProfiler, Principal
from mcptoolforge.testing import MCPTestClient

TOOLS, MEMORY = PATHS = ("/debug/tools/list", "/debug/memory/stats")


@pytest.fixture
def server():
    server = MCPServer("shop")
    server.add_read(lambda text: text, name="echo", description="Say it back.")
    server.add_read(lambda: 1, name="salaries", scopes=["admin"])
    server.add_write(lambda: 1, name="pay")
    return server


def web(server, **options):
    return TestClient(server.http_app(**options), base_url="http://127.0.0.1")


def names(response):
    return [tool["name"] for tool in response.json()["tools"]]


def test_they_are_off_by_default(server):
    with web(server) as client:
        assert [client.get(path).status_code for path in PATHS] == [404, 404]


def test_the_list_has_the_tools_that_are_served(server):
    with web(server, debug_routes=True, read_only=True) as client:
        [tool] = client.get(TOOLS).json()["tools"]
    assert (tool["name"], tool["description"]) == ("echo", "Say it back.")
    assert tool["inputSchema"]["required"] == ["text"]


def test_the_memory_stats_are_the_profilers(server):
    with web(server, debug_routes=True) as client:
        without = client.get(MEMORY).json()
        server.on_event(MemoryProfiler())
        try:
            MCPTestClient(server).call_tool("echo", {"text": "a"})
            stats = client.get(MEMORY).json()
        finally:
            tracemalloc.stop()
    assert without.keys() == {"enabled", "request_count", "current_memory_mb", "peak_memory_mb"}
    assert (without["enabled"], stats["enabled"], stats["request_count"]) == (False, True, 1)
    assert 0 < stats["current_memory_mb"] <= stats["peak_memory_mb"]


def test_they_are_behind_auth(server):
    callers = {"clerk": Principal("clerk"), "boss": Principal("boss", scopes=["admin"])}
    with web(server, debug_routes=True, auth=callers.get) as client:

        def get(path, token):
            return client.get(path, headers={"Authorization": f"Bearer {token}"})

        for path in PATHS:
            replies = client.get(path), get(path, "wrong"), get(path, "clerk")
            assert [reply.status_code for reply in replies] == [401, 401, 200]
        assert names(get(TOOLS, "clerk")) == ["echo", "pay"]
        assert names(get(TOOLS, "boss")) == ["echo", "salaries", "pay"]

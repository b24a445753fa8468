import asyncio
import threading

import pytest
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.testclient import TestClient
from support.http_server import HttpServer, Response
from support.stdio import wait_until

from mcptoolforge import MCPServer
from mcptoolforge.errors import ConfigurationError

READY, NOT_READY = (200, {"status": "ready"}), (503, {"status": "not ready"})
POD = {"Host": "10.1.2.3:8000"}
# For checks that are meant to end, however busy the machine is.
AMPLE = 60


def web(server, **options):
    return TestClient(server.http_app(**options), base_url="http://127.0.0.1")


def probe(client):
    response = client.get("/ready", headers=POD)
    return response.status_code, response.json()


def test_a_probe_needs_no_token_and_no_allowed_host():
    with web(MCPServer(), auth=lambda token: None, allowed_hosts=["mcp.example.com"]) as client:
        assert probe(client) == READY


def test_only_the_log_says_what_failed_and_it_says_so_once(caplog):
    server, runs = MCPServer("shop"), []

    @server.health_check(timeout=AMPLE)
    def database():
        runs.append(1)
        if len(runs) < 3:
            raise OSError("db.internal refused")

    with web(server) as client:
        assert probe(client) == NOT_READY
        assert client.get("/health").status_code == 200
        wait_until(lambda: probe(client) == READY)
    assert caplog.text.count("'database' of 'shop' fails: it raised OSError: db.internal") == 1


async def cancelled():
    raise asyncio.CancelledError


@pytest.mark.parametrize(
    ("check", "answer"),
    [
        (lambda: None, READY),
        (lambda: True, READY),
        (lambda: False, NOT_READY),
        (lambda: asyncio.sleep(0, False), NOT_READY),
        (lambda: asyncio.sleep(0, "pong"), READY),
        (cancelled, NOT_READY),
    ],
)
def test_what_a_check_gives_decides(check, answer):
    server = MCPServer()
    assert server.health_check(check, timeout=AMPLE) is check
    with web(server) as client:
        assert probe(client) == answer


def test_a_mounted_servers_check_counts_and_gets_its_own_lifespan():
    async def lifespan():
        yield "pool"

    parent, child, seen = MCPServer("parent"), MCPServer("child", lifespan=lifespan), []
    parent.health_check(lambda: True, timeout=AMPLE)
    parent.mount(child, prefix="child")

    @child.health_check(timeout=AMPLE)
    async def database(pool):
        seen.append(pool)
        return False

    app = parent.http_app()
    with TestClient(Starlette(routes=app.routes, lifespan=app.lifespan)) as client:
        assert probe(client) == NOT_READY
    assert seen == ["pool"]


def test_a_stuck_thread_fails_and_is_not_started_again(caplog):
    server, release, runs = MCPServer(), threading.Event(), []
    server.health_check(lambda: runs.append(1) or release.wait(), timeout=0.05)
    with web(server) as client:
        assert [probe(client) for _ in range(5)] == [NOT_READY] * 5
        assert wait_until(lambda: runs) == [1]
        release.set()
        wait_until(lambda: probe(client) == READY, 60)
    assert "did not end in 0.05 s" in caplog.text


def test_a_slow_async_check_is_cancelled():
    server, ended = MCPServer(), []

    @server.health_check(timeout=0.05)
    async def slow():
        try:
            await asyncio.Event().wait()
        finally:
            ended.append(1)

    with web(server) as client:
        assert probe(client) == NOT_READY
        wait_until(lambda: ended)


def test_a_stuck_check_does_not_keep_the_process_alive(tmp_path):
    (tmp_path / "server.py").write_text(
        "import threading\nfrom mcptoolforge import MCPServer\nserver = MCPServer()\n"
        "server.health_check(lambda: threading.Event().wait(), timeout=0.05)\n"
    )
    with HttpServer.run(cwd=tmp_path) as server:
        assert Response("GET", server.root + "/ready", headers=POD).status == 503
    assert server.process.returncode is not None


def test_a_route_of_that_name_keeps_its_answer_and_its_host_check():
    server = MCPServer()
    server.custom_route("/ready")(lambda request: PlainTextResponse("mine"))
    with web(server) as client:
        assert client.get("/ready").text == "mine"
        assert client.get("/ready", headers=POD).status_code == 403


@pytest.mark.parametrize(
    ("check", "timeout", "message"),
    [
        ("database", 1, "must be a function"),
        (lambda a, b: True, 1, "must take no argument, or one"),
        (lambda: True, 0, "timeout must be a number above 0"),
    ],
)
def test_a_mistake_is_reported_at_once(check, timeout, message):
    with pytest.raises(ConfigurationError, match=message):
        MCPServer().health_check(check, timeout=timeout)

"""The ways to start the server: by itself, inside another app, and behind nginx."""

import contextlib
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from support.http_server import Client, HttpServer, Response
from support.ports import free_port
from support.project_cli import missing
from support.spec import HANDSHAKES, each_era
from support.stdio import DEADLINE, wait_until

from mcptoolforge import MCPServer

HERE = Path(__file__).parent
NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
http {{
  access_log off;
  client_body_temp_path .; proxy_temp_path .;
  fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
  server {{
    listen 127.0.0.1:{port};
    location / {{
      proxy_pass {upstream};
      proxy_set_header Host $http_host;
      proxy_set_header X-Forwarded-Proto https;
    }}
  }}
}}
"""


def metadata_url(refusal):
    return re.search(r'resource_metadata="(.*?)"', refusal.headers["www-authenticate"])[1]


def test_run_from_python():
    with HttpServer(HERE / "served.py", "streamable-http", "/v1/tools") as server:
        assert server.url == f"{server.root}/v1/tools"
        assert server.client().call("add", a=1, b=2)["content"][0]["text"] == "3"
        with pytest.raises(SystemExit, match="Choose another --host or --port"):
            MCPServer().run("http", port=server.port)


def test_the_app_on_a_plain_asgi_server(tmp_path):
    (tmp_path / "main.py").write_text("from served import server\napp = server.http_app()\n")
    flags = "--port", 0, "--lifespan", "on", "--http", "h11", "--no-access-log"
    with HttpServer(
        "-m", "uvicorn", "main:app", *flags, cwd=tmp_path, env={"PYTHONPATH": HERE}
    ) as server:
        stream = Client(f"{server.root}/mcp", HANDSHAKES[0]).listen()
        assert stream.is_stream
        if sys.platform != "win32":
            server.process.terminate()
            assert stream.messages == []
            server.process.wait(DEADLINE)
            assert "The shutdown hook ran" in server.stderr


@pytest.fixture(scope="module", params=["fastapi", "starlette"])
def parent(request):
    with HttpServer(HERE / "parent.py", request.param) as server:
        yield server


def test_a_mounted_app_starts_once_at_its_first_requests(parent):
    firsts = [Response("GET", f"{parent.root}/lazy/states") for _ in range(5)]
    assert [each.json()["starts"] for each in firsts] == [1] * 5


@each_era
@pytest.mark.parametrize(
    "path", ["/lazy/mcp", "/lazy/mcp/", "/bare/", "/joined/mcp", "/joined/mcp/"]
)
def test_a_mounted_app_serves(parent, revision, path, key):
    client = Client(parent.root + path, revision, token="ann")
    assert client.call("add", a=1, b=2)["content"][0]["text"] == "3"
    assert len(client.start_call("hold", key=key, loud=True, seconds=0).messages) == 3


@pytest.mark.parametrize("loud", [False, True])
def test_a_disconnect_reaches_a_mounted_app(parent, key, loud):
    def state():
        return Response("GET", f"{parent.root}/lazy/states").json().get(key)

    with Client(f"{parent.root}/lazy/mcp").start_call("hold", key=key, loud=loud):
        wait_until(state)
    wait_until(lambda: state() == "cancelled")


@pytest.mark.parametrize(
    ("path", "metadata"),
    [
        ("/joined/mcp", "/.well-known/oauth-protected-resource/joined/mcp"),
        ("/guarded/mcp", "/guarded/.well-known/oauth-protected-resource"),
    ],
)
def test_a_mounted_apps_metadata_is_found(parent, path, metadata):
    assert metadata_url(Response("POST", parent.root + path)) == parent.root + metadata
    assert Response("GET", parent.root + metadata).json()["resource"] == parent.root + path


def test_a_mounted_app_checks_the_host_and_reports_a_failed_start(parent):
    foreign = Client(f"{parent.root}/lazy/mcp", headers={"Host": "example.com"})
    assert foreign.request("tools/list").status == 403
    assert Client(f"{parent.root}/broken/mcp").request("tools/list").status == 503
    assert "ZeroDivisionError" in parent.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_a_parent_stops_with_streams_open_and_runs_the_hooks_of_its_lifespan():
    with HttpServer(HERE / "parent.py", "starlette") as parent:
        urls = [f"{parent.root}/{name}/mcp" for name in ("lazy", "joined")]
        streams = [Client(url, HANDSHAKES[0], token="ann").listen() for url in urls]
        assert all(stream.is_stream for stream in streams)
        parent.process.terminate()
        assert [stream.messages for stream in streams] == [[], []]
        parent.process.wait(DEADLINE)
        assert "The shutdown hook ran" in parent.stderr and "Traceback" not in parent.stderr


@pytest.fixture(scope="module")
def proxy(guarded, tmp_path_factory):
    if not (nginx := shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")):
        missing("nginx is not installed")
    folder = tmp_path_factory.mktemp("nginx")
    port = free_port()
    (folder / "nginx.conf").write_text(NGINX.format(port=port, upstream=guarded.root))

    def is_up():
        assert process.poll() is None
        with contextlib.suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
            return True

    with subprocess.Popen([nginx, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as process:
        try:
            wait_until(is_up)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


@each_era
def test_behind_nginx_a_stream_is_not_held_back(guarded, proxy, revision, key):
    client = Client(f"{proxy}/mcp", revision, token="ann", headers={"Host": "mcp.example.com"})
    call = client.start_call("hold", key=key, loud=True)
    assert call.message()["params"]["progress"] == 1
    guarded.release(key)
    assert call.result["content"][0]["text"] == key


def test_behind_nginx_the_public_address_is_used_and_a_disconnect_cancels(guarded, proxy, key):
    refusal = Response("POST", f"{proxy}/mcp", headers={"Host": "mcp.example.com"})
    assert (
        metadata_url(refusal) == "https://mcp.example.com/.well-known/oauth-protected-resource/mcp"
    )
    assert "allowed_hosts" in Response("POST", f"{proxy}/mcp", headers={"Host": "example.org"}).text
    with Client(f"{proxy}/mcp", token="ann").start_call("hold", key=key):
        guarded.wait_for(key, "started")
    guarded.wait_for(key, "cancelled")


@pytest.mark.parametrize("end", ["terminate", "kill"])
def test_workers_finish_their_calls_when_their_parent_ends(serve, tmp_path, key, end):
    with serve("--workers", 2, "--store", tmp_path / "shared.db") as server:
        wait_until(lambda: server.stderr.count("Serving") == 2)
        call = server.client().start_call("hold", key=key, loud=True, seconds=1)
        assert call.message()["params"]["progress"] == 1
        getattr(server.process, end)()
        assert call.result["content"][0]["text"] == key
        wait_until(lambda: server.stderr.count("The shutdown hook ran") == 2)

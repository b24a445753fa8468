"""A login that `pyproject.toml` sets up, and `mcptoolforge sessions`."""

import asyncio
import json
import os
import subprocess
import sys

import pytest
from login.office import URL, error_of
from login.provider import SECRET
from support.http_server import HttpServer, Response
from support.project_cli import COMMAND, invoke

from mcptoolforge import ConfigurationError
from mcptoolforge._cli.target import choose_target
from mcptoolforge._project.table import read_project

TABLE = """
[tool.mcptoolforge]
name = "office"
store = "store.db"

[tool.mcptoolforge.auth]
client_id = "office"
url = "https://office.test"
allow = ["*@example.com"]
roles = { Finance = ["orders:refund"] }
"""
SERVER = """
from mcptoolforge import Context, MCPServer

server = MCPServer()

@server.read
def whoami(ctx: Context) -> str:
    return " ".join([ctx.principal.subject, *ctx.principal.scopes])
"""


@pytest.fixture
def project(tmp_path, provider):
    (tmp_path / "pyproject.toml").write_text(f'{TABLE}issuer = "{provider.url}/"\n')
    (tmp_path / "server.py").write_text(SERVER)
    return tmp_path


def run(project, *arguments):
    env = {name: value for name, value in os.environ.items() if "CLIENT_SECRET" not in name}
    command = [*COMMAND, *arguments]
    return subprocess.run(command, cwd=project, env=env, capture_output=True, text=True)


async def test_logins_are_listed_and_ended(project, provider, start, monkeypatch, clock):
    monkeypatch.chdir(project)
    monkeypatch.setenv("MCPTOOLFORGE_CLIENT_SECRET", SECRET + "\r\n")
    host = await start(choose_target({}).load())

    async def sessions(*arguments):
        no_secret = {"MCPTOOLFORGE_CLIENT_SECRET": None}
        return await asyncio.to_thread(invoke, "sessions", *arguments, cwd=project, env=no_secret)

    assert "No logins" in (await sessions()).stdout
    ann = [await host.log_in(), await host.log_in()]
    provider.at_the_keyboard = "bob"
    bob = await host.log_in()
    assert await host.call(ann[0]) == "ann orders:refund"
    listed = json.loads((await sessions("--json")).stdout)
    assert [(each["subject"], each["client"]) for each in listed] == [
        (name, "Desk") for name in ("ann", "ann", "bob")
    ]
    assert "No login" in (await sessions("--end", "nobody")).stderr
    assert (await sessions("--end", "ann@example.com")).stdout.count("Ann@example.com") == 2
    clock.ahead = 1
    assert [await host.call(each) for each in (*ann, bob)] == [401, 401, "bob"]
    assert (await sessions("--end", listed[2]["id"])).exit_code == 0
    assert error_of(await host.refresh(bob)) == "invalid_grant"


def test_only_serving_over_http_needs_the_secret(project):
    assert "whoami" in run(project, "list").stdout
    ended = run(project, "run", "--transport", "http", "--port", "0")
    assert ended.returncode == 1 and "Set MCPTOOLFORGE_CLIENT_SECRET" in ended.stderr
    assert "Traceback" not in ended.stderr


def test_workers_get_the_table(project):
    env = {"MCPTOOLFORGE_CLIENT_SECRET": SECRET}
    with HttpServer.run("--workers", "2", env=env, cwd=project) as server:
        metadata = Response("GET", f"{server.root}/.well-known/oauth-authorization-server")
        assert metadata.json()["issuer"] == URL


@pytest.mark.parametrize("source", ["--mcp", "--openapi"])
def test_a_server_with_no_python_takes_the_table(project, source):
    (project / "upstream.py").write_text(
        "from mcptoolforge import MCPServer\nserver = MCPServer()\n"
        "server.add_read(lambda: 'pong', 'ping')\nserver.run()"
    )
    paths = {"/ping": {"get": {"operationId": "ping"}}}
    (project / "api.json").write_text(json.dumps({"openapi": "3.1.0", "paths": paths}))
    flags = {
        "--mcp": ["--mcp", sys.executable, "--mcp-arg", "upstream.py"],
        "--openapi": ["--openapi", "api.json", "--base-url", "http://127.0.0.1"],
    }[source]
    with HttpServer.run(*flags, env={"MCPTOOLFORGE_CLIENT_SECRET": SECRET}, cwd=project) as server:
        assert server.client().request("tools/list").status == 401
        metadata = Response("GET", f"{server.root}/.well-known/oauth-authorization-server")
        assert metadata.json()["issuer"] == URL


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("", "'auth.issuer' is required"),
        ("client_secret = 'hush'", "out of this file"),
        ("isuer = 'x'", "no key 'isuer'.*issuer"),
        ("issuer = 7", "issuer must be"),
        ("provider = 'gitlab'", "'openid' or 'github'"),
        ("provider = 'github'", "'Finance' cannot name someone at GitHub"),
    ],
)
def test_a_table_that_cannot_work_is_refused(tmp_path, more, message):
    (tmp_path / "pyproject.toml").write_text(TABLE + more)
    with pytest.raises(ConfigurationError, match=message) as caught:
        read_project(tmp_path)
    assert "hush" not in str(caught.value)


def test_a_gateway_with_no_python_takes_an_inbox_from_the_table(project):
    (project / "upstream.py").write_text(
        "from mcptoolforge import MCPServer\nserver = MCPServer()\n"
        "server.add_write(lambda: 'paid', 'pay', confirm=False)\nserver.run()"
    )
    (project / "rules.toml").write_text('[[rules]]\nrule = "approval"\nby = "orders:refund"\n')
    flags = "--mcp", f'"{sys.executable}" upstream.py', "--rules", "rules.toml"
    file = project / "pyproject.toml"
    login = file.read_text()
    file.write_text(f'{login}[tool.mcptoolforge.inbox]\nnotify = ["json://127.0.0.1:1"]\n')
    assert "inbox.notify_env" in invoke("list", *flags, cwd=project).stderr

    file.write_text(f'{login}[tool.mcptoolforge.inbox]\nnotify_env = "NOTIFY"\n')
    assert "pay" in invoke("list", *flags, cwd=project).stdout
    env = {"MCPTOOLFORGE_CLIENT_SECRET": SECRET}
    with pytest.raises(AssertionError, match="Set NOTIFY"):
        HttpServer.run(*flags, env=env, cwd=project)
    with HttpServer.run(*flags, env=env | {"NOTIFY": "json://127.0.0.1:1"}, cwd=project) as server:
        refused = Response("GET", f"{server.root}/approvals/api/requests")
        assert (refused.status, refused.json()["sign_in"]) == (401, "login")

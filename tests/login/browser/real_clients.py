"""`make test-login`: oidc-provider, nginx, two replicas, Chromium, and real clients."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from console.conftest import browser  # noqa: F401
from login.provider import SECRET
from support.http_server import HttpServer, Response
from support.http_service import running_service
from support.nginx import nginx
from support.ports import free_port
from support.postgres import Postgres
from support.project_cli import REPOSITORY
from support.stdio import wait_until

HERE = Path(__file__).parent
PACKAGES = REPOSITORY / ".tools/login"
NODE_TOOLS = REPOSITORY / ".tools/node_modules"
NODE = NODE_TOOLS / ".bin/node"
CLIENTS = {
    "python": [sys.executable, HERE / "client.py"],
    "typescript": [NODE, HERE / "client.mjs"],
}
PROJECT = """
[tool.mcptoolforge]
name = "office"

[tool.mcptoolforge.auth]
issuer = "{issuer}"
client_id = "office"
url = "{url}"
allow = ["*@example.com"]
roles = {{ Finance = ["orders:refund"] }}
token_lifetime = {token_lifetime}
"""
SERVER = """
from mcptoolforge import Context, MCPServer
from starlette.responses import PlainTextResponse

server = MCPServer()

@server.read(scopes=["orders:refund"])
async def whoami(ctx: Context) -> str:
    assert await ctx.provider_token()
    return ctx.principal.subject

@server.custom_route("/report", scopes=["orders:refund"])
def report(request):
    return PlainTextResponse(f"A report for {request.state.principal.subject}")
"""


@contextlib.contextmanager
def started(*command):
    """With an empty environment, so that no proxy or credential of the user's is used."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(list(map(str, command)), cwd=PACKAGES, env={}, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


class Deployment:
    def __init__(self, stack, folder, server=SERVER):
        self._ports, provider_port = [free_port(), free_port()], free_port()
        self._folder = folder
        self._replicas = stack.enter_context(contextlib.ExitStack())
        self._env = {
            "MCPTOOLFORGE_STORE": stack.enter_context(Postgres()).new_database(),
            "MCPTOOLFORGE_KEYS": "k" * 32,
            "MCPTOOLFORGE_CLIENT_SECRET": SECRET,
        }
        self.url = stack.enter_context(nginx(self._ports))
        self.issuer = f"http://127.0.0.1:{provider_port}"
        self.back = stack.enter_context(running_service()).url + "/back"
        callback = f"{self.url}/oauth/callback"
        provider = stack.enter_context(
            started(NODE, HERE / "provider.mjs", provider_port, callback)
        )
        assert "listening\n" in provider.stdout
        stack.callback(self._replicas.close)
        (folder / "server.py").write_text(server)
        self.restart()

    def restart(self, token_lifetime=900):
        self._replicas.close()
        table = PROJECT.format(issuer=self.issuer, url=self.url, token_lifetime=token_lifetime)
        (self._folder / "pyproject.toml").write_text(table)
        self.replicas = [None] * len(self._ports)
        for number in range(len(self._ports)):
            self.start(number)
        wait_until(lambda: Response("GET", f"{self.url}/health").status == 200)

    def start(self, number):
        replica = HttpServer.run(port=self._ports[number], env=self._env, cwd=self._folder)
        self.replicas[number] = self._replicas.enter_context(replica)

    def kill(self, number):
        self.replicas[number].process.kill()
        self.replicas[number].process.wait()


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield Deployment(stack, tmp_path_factory.mktemp("office"))


@pytest.fixture
def new_page(browser):  # noqa: F811
    """A page in a browser of its own, which reaches only loopback."""
    with contextlib.ExitStack() as stack:

        def new_page():
            page = stack.enter_context(contextlib.closing(browser.new_page()))
            page.set_default_timeout(60_000)
            # The provider's own pages name a web font.
            page.route(lambda url: not url.startswith("http://127.0.0.1:"), lambda to: to.abort())
            return page

        yield new_page


def sign_in_at_provider(page, name):
    page.fill("[name=login]", name)
    page.fill("[name=password]", "any")
    page.get_by_role("button", name="Sign-in").click()
    page.get_by_role("button", name="Continue").click()


def consent(page, url, name):
    page.goto(url)
    page.reload()
    page.get_by_role("button", name="Allow").click()
    sign_in_at_provider(page, name)


def test_the_official_clients_log_in_and_outlast_a_restart_and_a_refresh(
    deployment, new_page, tmp_path
):
    cases = [(client, mode) for client in CLIENTS for mode in ("legacy", "auto")]

    def client_of(client, mode):
        file = tmp_path / f"{client}-{mode}.json"
        return started(*CLIENTS[client], f"{deployment.url}/mcp", mode, file, deployment.back)

    def tokens_of(client, mode):
        return json.loads((tmp_path / f"{client}-{mode}.json").read_text())["tokens"]

    def assert_called(process, client, mode):
        report = json.loads(process.stdout.readline())
        assert report.get("texts") == [f"{client}-{mode}"] * 2, report
        assert (report["revision"] < "2026") == (mode == "legacy")

    def has_expired(tokens):
        headers = {"Authorization": f"Bearer {tokens['access_token']}"}
        return Response("GET", f"{deployment.url}/report", headers=headers).status == 401

    assert "registration_endpoint" not in (
        Response("GET", f"{deployment.issuer}/.well-known/openid-configuration").json()
    )
    deployment.restart(token_lifetime=8)
    for client, mode in cases:
        with client_of(client, mode) as process:
            page = new_page()
            consent(page, json.loads(process.stdout.readline())["open"], f"{client}-{mode}")
            page.wait_for_url(f"{deployment.back}?*")
            print(page.url, file=process.stdin, flush=True)
            assert_called(process, client, mode)

    deployment.restart()
    for case in cases:
        before = tokens_of(*case)
        wait_until(lambda before=before: has_expired(before), 30)
        with client_of(*case) as process:
            assert_called(process, *case)
        assert tokens_of(*case)["refresh_token"] != before["refresh_token"]

    deployment.restart()
    for case in cases:
        before = tokens_of(*case)
        with client_of(*case) as process:
            assert_called(process, *case)
        assert tokens_of(*case) == before


def register(deployment, redirect_uri, name="Desk"):
    metadata = {"client_name": name, "redirect_uris": [redirect_uri]}
    metadata["token_endpoint_auth_method"] = "none"
    return Response("POST", f"{deployment.url}/oauth/register", metadata).json()["client_id"]


def test_the_conformance_suites_authorization_server_scenarios(deployment, new_page, tmp_path):
    port = free_port()
    client_id = register(deployment, f"http://127.0.0.1:{port}/callback")
    suite = os.path.realpath(NODE_TOOLS / ".bin/conformance")
    flags = "--url", deployment.url, "--client-id", client_id, "--port", port, "-o", tmp_path
    with started(
        NODE, suite, "authorization", *flags, "--resource", f"{deployment.url}/mcp"
    ) as run:
        url = next(line for line in run.stdout if line.startswith(f"{deployment.url}/oauth/"))
        consent(new_page(), url.strip(), "ann")
        output = run.stdout.read()
        assert run.wait() == 0, output
    checks = [
        each for file in tmp_path.rglob("checks.json") for each in json.loads(file.read_text())
    ]
    assert {each["id"]: each["status"] for each in checks} == {
        "authorization-server-metadata": "SUCCESS",
        "authorization-server-metadata-cimd": "SUCCESS",
        "authorization-code-grant": "SUCCESS",
    }


def test_in_a_browser_a_name_is_text_and_a_stranger_is_told_no(deployment, new_page):
    name = "<img src=x><b>Desk</b>"
    query = f"client_id={register(deployment, deployment.back, name)}&response_type=code"
    url = f"{deployment.url}/oauth/authorize?{query}&code_challenge_method=S256&code_challenge="
    page, problems = new_page(), []
    page.on("console", lambda line: "Security Policy" in line.text and problems.append(line.text))
    page.goto(url + "a" * 43)
    assert name in page.inner_text("main") and not problems
    page.get_by_role("button", name="Deny").click()
    page.wait_for_url(f"{deployment.back}?error=access_denied*")
    consent(page, url + "a" * 43, "stranger")
    page.get_by_role("heading", name="You are not allowed").wait_for()
    page.get_by_role("link", name="Use another account").click()
    sign_in_at_provider(page, "ann")
    page.wait_for_url(f"{deployment.back}?code=*")


def test_a_browser_signs_in_for_a_route_until_the_person_is_removed(deployment, new_page):
    deployment.restart(token_lifetime=1)
    page = new_page()
    page.goto(f"{deployment.url}/report")
    sign_in_at_provider(page, "leaver")
    page.get_by_text("A report for leaver").wait_for()
    assert Response("GET", f"{deployment.issuer}/remove?name=leaver").status == 200
    wait_until(lambda: page.request.get(f"{deployment.url}/report").status == 401)

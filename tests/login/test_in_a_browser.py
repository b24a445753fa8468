"""The pages at which a sign-in stops, and `mcptoolforge login`, in Chromium."""

import contextlib
import os
import re
import subprocess
import sys

import pytest
from console.conftest import browser  # noqa: F401
from inbox.harness import AXE, serious_faults
from login.provider import SECRET
from playwright.sync_api import expect
from support.http_server import HttpServer
from support.http_service import reply
from support.ports import free_port
from support.project_cli import COMMAND

SERVER = """
from mcptoolforge import MCPServer
from mcptoolforge.auth import Login

login = Login({issuer!r}, client_id="office", allow=["*@example.com"], **{more!r})
server = MCPServer("office", auth=login, store="store.db")
server.add_read(lambda: "pong", "ping")
"""

pytestmark = [
    pytest.mark.timeout(300),
    pytest.mark.skipif(sys.platform == "win32", reason="its browser is a POSIX command line"),
]


@pytest.fixture
def page(browser):  # noqa: F811
    with contextlib.closing(browser.new_page()) as page:
        page.set_default_timeout(60_000)
        yield page


@pytest.fixture
def log_in(tmp_path, provider, page):
    """Runs the command, and opens the address that it prints."""
    port = free_port()
    source = SERVER.format(
        issuer=provider.url, more={"client_secret": SECRET, "url": f"http://127.0.0.1:{port}"}
    )
    (tmp_path / "server.py").write_text(source)
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(HttpServer.run("--file", "server.py", port=port, cwd=tmp_path))

        def log_in():
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            env = os.environ | {"BROWSER": "true"}
            command = subprocess.Popen([*COMMAND, "login", server.url], env=env, **pipes)
            stack.enter_context(command)
            stack.callback(command.kill)
            page.goto(re.search(r"go to (\S+)", command.stderr.readline())[1])
            return command

        yield log_in


def test_deny_is_told_and_ends_the_command(log_in, page):
    command = log_in()
    page.get_by_role("button", name="Deny").click()
    expect(page.get_by_role("heading")).to_have_text("Access was denied")
    said = command.stderr.read()
    assert command.wait() == 1 and "was denied" in said and "go to" not in said


@pytest.mark.skipif(not AXE.exists(), reason="`make test-console` installs axe-core")
def test_axe_finds_no_serious_fault_on_any_page(log_in, page, provider):
    def check(title):
        expect(page.get_by_role("heading")).to_contain_text(title)
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            assert serious_faults(page) == [], (title, scheme)

    working = dict(provider.routes)
    provider.people["bob"]["email_verified"], provider.at_the_keyboard = False, "bob"
    log_in()
    check("office")
    provider.routes["/.well-known/openid-configuration"] = reply(status=502)
    page.get_by_role("button", name="Allow").click()
    check("is unavailable")
    provider.routes |= working
    page.get_by_role("link", name="Try again").click()
    check("You are not allowed")
    provider.at_the_keyboard = "ann"
    page.get_by_role("link", name="Use another account").click()
    check("You are signed in")


def test_a_person_tries_again_and_changes_account(log_in, page, provider):
    heading, again = page.get_by_role("heading"), page.get_by_role("link", name="Try again")
    working = dict(provider.routes)
    provider.people["bob"]["email_verified"], provider.at_the_keyboard = False, "bob"
    command = log_in()
    provider.routes["/.well-known/openid-configuration"] = reply(status=502)
    page.get_by_role("button", name="Allow").click()
    expect(heading).to_have_text("The identity provider is unavailable")

    provider.routes |= working | {"/token": reply(status=502)}
    again.click()
    page.wait_for_url("**/oauth/callback?code=*")
    page.reload()
    expect(heading).to_have_text("The identity provider is unavailable")

    provider.routes |= working
    again.click()
    expect(heading).to_have_text("You are not allowed to use this server")
    expect(page.locator("main")).to_contain_text(
        "bob@example.com. The identity provider has not verified"
    )

    provider.at_the_keyboard = "ann"
    page.get_by_role("link", name="Use another account").click()
    expect(heading).to_have_text("You are signed in")
    assert "login" in provider.asked[-1]["prompt"].split()
    assert "Signed in to" in command.stdout.read() and command.wait() == 0

    second = log_in()
    page.get_by_role("button", name="Allow").click()
    assert "Signed in to" in second.stdout.read()

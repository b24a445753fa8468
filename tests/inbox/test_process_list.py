"""Nothing on a real browser's command line is enough to confirm a write."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys

import httpx2
import pytest
from console.harness import PATIENCE, running_dev
from gateway.test_login import service  # noqa: F401
from inbox.harness import DEPOT, button, done
from playwright.sync_api import expect
from support.project_cli import spawn
from support.stdio import StdioServer, wait_until

pytestmark = pytest.mark.skipif(os.name == "nt", reason="the browser here is a shell script")


class Desktop:
    """Its BROWSER starts a real Chromium, which the test then watches."""

    def __init__(self, folder, chromium, browser):
        self._folder = folder
        self._driver = browser.browser_type
        script = folder / "browser"
        script.write_text(
            f'#!/bin/sh\necho $$ > "{folder}/pid"\n'
            f'exec "{chromium}" --headless --no-sandbox --no-first-run --remote-debugging-port=0 '
            "--disable-background-networking --no-proxy-server "
            '--host-resolver-rules="MAP * ~NOTFOUND, EXCLUDE 127.0.0.1" '
            f'--user-data-dir="{folder}/profile" "$1"\n'
        )
        script.chmod(0o755)
        self.env = {"BROWSER": str(script)}

    def page(self):
        file = self._folder / "profile" / "DevToolsActivePort"
        wait_until(lambda: file.exists() and "\n" in file.read_text(), PATIENCE)
        window = self._driver.connect_over_cdp(f"http://127.0.0.1:{file.read_text().split()[0]}")
        [context] = window.contexts
        return context.pages[0] if context.pages else context.wait_for_event("page")

    def processes(self):
        """The command lines of the browser, and of all else that was started from this folder."""
        listed = subprocess.run(["ps", "-eww", "-o", "args"], capture_output=True, text=True)
        return "\n".join(line for line in listed.stdout.splitlines() if str(self._folder) in line)

    def assert_shows_nothing_of_use(self, secret):
        processes = self.processes()
        assert secret not in processes
        [address] = set(re.findall(r"http://127\.0\.0\.1:\S+", processes))
        replies = [httpx2.request(each, address, trust_env=False) for each in ("GET", "POST")]
        assert replies[1].status_code == 410
        assert not [each for each in replies if secret in f"{each.headers} {each.text}"]

    def close(self):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            os.kill(int((self._folder / "pid").read_text()), signal.SIGTERM)


@pytest.fixture
def desktop(tmp_path, browser):
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    with contextlib.closing(Desktop(tmp_path, chromium, browser)) as desktop:
        yield desktop


def depot(folder, way, env):
    command = "-m", "mcptoolforge", "run", "--file", DEPOT, "--without-elicitation", way
    return StdioServer(*command, "--store", folder / "store.db", env=env, cwd=folder)


def approve_after_a_look_at_the_process_list(desktop):
    page = desktop.page()
    expect(button(page, "Confirm")).to_be_visible()
    [key] = json.loads(page.evaluate("JSON.stringify(Object.values(sessionStorage))"))
    desktop.assert_shows_nothing_of_use(key)
    button(page, "Confirm").click()
    return page


def test_the_local_page(desktop, tmp_path):
    with depot(tmp_path, "page", desktop.env) as server:
        call = server.start_call("ship", item="tea")
        page = approve_after_a_look_at_the_process_list(desktop)
        expect(page.get_by_text("You can close this page")).to_be_visible()
        if server.reply(call)["result"].get("isError"):  # A slow browser outlasts the open call.
            server.call("ship", item="tea")
    assert done(tmp_path, "tea") == ["ship tea"]


def test_the_inbox_command(desktop, tmp_path):
    import pty

    keyboard, terminal = pty.openpty()
    command = [sys.executable, "-m", "mcptoolforge", "inbox", "--file", DEPOT]
    command += ["--store", tmp_path / "store.db"]
    with depot(tmp_path, "approve", {}) as server:
        assert server.call("ship", item="tea")["isError"]
        with subprocess.Popen(command, env=os.environ | desktop.env, stdin=terminal) as inbox:
            try:
                page = approve_after_a_look_at_the_process_list(desktop)
                expect(page.get_by_text("Confirmed, not run yet").first).to_be_visible()
            finally:
                inbox.terminate()
        server.call("ship", item="tea")
    assert done(tmp_path, "tea") == ["ship tea"]
    os.close(keyboard)
    os.close(terminal)


def test_the_console(desktop, tmp_path, monkeypatch):
    monkeypatch.setenv("BROWSER", desktop.env["BROWSER"])
    with running_dev(tmp_path, "--file", DEPOT, "--open") as dev:
        expect(desktop.page().locator("#status")).to_contain_text("Ready")
        desktop.assert_shows_nothing_of_use(dev.token)


def test_signing_in_to_an_upstream(desktop, tmp_path, service):  # noqa: F811
    signed_in = spawn("login", f"{service.root}/mcp", cwd=tmp_path, env=desktop.env)
    assert "Signed in" in signed_in.stdout, signed_in.stderr
    [state] = re.findall(r"[?&]state=([^&\s]+)", signed_in.stderr)
    processes = desktop.processes()
    assert "/open/" in processes and state not in processes

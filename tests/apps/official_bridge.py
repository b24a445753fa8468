"""`make test-apps`: our pages in Chromium, under the bridge of @modelcontextprotocol/ext-apps."""

import contextlib
import json
import sys
from pathlib import Path

import pytest
from console.conftest import browser, page, window  # noqa: F401
from playwright.sync_api import expect
from support.http_server import HttpServer
from support.project_cli import REPOSITORY, spawn

ORDERS = REPOSITORY / "examples/orders"
TILL = Path(__file__).with_name("till.py")
HOST = REPOSITORY / ".tools/apps/host.js"


@pytest.fixture
def show(page, tmp_path):  # noqa: F811
    """Serves with these flags, calls the tool, and gives the host's page and the app's frame."""
    with contextlib.ExitStack() as stack:

        def show(tool, *flags):
            server = stack.enter_context(HttpServer.run(*flags, cwd=tmp_path))
            page.route("**/host", lambda route: route.fulfill(body="<p>", content_type="text/html"))
            page.goto(f"{server.root}/host")
            page.add_script_tag(path=HOST)
            page.evaluate("name => showApp(name)", tool)
            return page, page.frames[1]

        yield show
        page.goto("about:blank")


def test_the_chart_of_refunds(show, tmp_path, monkeypatch):
    monkeypatch.setenv("ORDERS_DB", str(tmp_path / "orders.db"))
    refund = "refund", "order_id=1003", "amount=16.00", "--yes"
    assert spawn("call", "--root", ORDERS, *refund, cwd=tmp_path).returncode == 0
    host, app = show("refunds_chart", "--root", ORDERS)

    expect(app.get_by_role("button")).to_have_count(5)
    lamp = app.get_by_role("button", name="1003 Reading lamp")
    expect(lamp).to_contain_text("16.00 of 64.00")
    widths = [lamp.locator(part).bounding_box()["width"] for part in (".refunded", ".total")]
    assert widths[0] / widths[1] == pytest.approx(0.25, abs=0.01)
    lamp.click()
    expect(app.get_by_role("status")).to_have_text("Refunds on order 1003: 16.00")

    height = app.evaluate("Math.ceil(document.body.getBoundingClientRect().height)")
    expect(host.locator("iframe")).to_have_css("height", f"{height}px")
    expect(app.locator("html")).to_have_css("color-scheme", "light")
    dark = {"theme": "dark", "styles": {"variables": {"--color-text-primary": "rgb(1, 2, 3)"}}}
    host.evaluate("context => bridge.setHostContext(context)", dark)
    expect(app.locator("html")).to_have_css("color-scheme", "dark")
    expect(lamp).to_have_css("color", "rgb(1, 2, 3)")


def test_the_chart_behind_a_gateway_that_gives_it_a_prefix(show, tmp_path):
    env = {"ORDERS_DB": str(tmp_path / "orders.db")}
    servers = {
        "desk": {"command": sys.executable, "args": [str(ORDERS / "server.py")], "env": env},
        "shop": {"command": sys.executable, "args": [str(TILL)]},
    }
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    _, app = show("desk_refunds_chart", "--mcp-config", "mcp.json")
    app.get_by_role("button", name="1003 Reading lamp").click()
    expect(app.get_by_role("status")).to_have_text("Refunds on order 1003: none")


def test_a_mounted_page_writes_through_the_gate_and_speaks_to_the_host(show):
    host, app = show("eu_count", "--file", TILL)
    for answer, left in [("decline", 5), ("accept", 0)]:
        host.evaluate("answer => window.answer = answer", answer)
        app.evaluate("app.callTool('empty')")
        assert app.evaluate("app.callTool('count')")["structuredContent"] == {"value": left}
    assert "Unknown tool" in app.evaluate("app.callTool('none').catch(error => error.message)")
    assert app.evaluate("app.readResource('notes://today')")["contents"][0]["text"] == "Quiet"
    app.evaluate("app.openLink('https://example.com/').then(() => app.sendMessage('Hello'))")
    *questions, link, message = host.evaluate("heard")
    assert ["Empty the till?" in question for question in questions] == [True, True]
    assert link == {"url": "https://example.com/"}
    assert message == {"role": "user", "content": [{"type": "text", "text": "Hello"}]}

    # A message that the host did not send is not heard.
    forged = {"jsonrpc": "2.0", "method": "ui/notifications/tool-result", "params": {}}
    app.evaluate("message => postMessage(message, '*')", forged)
    host.evaluate("bridge.sendToolCancelled({reason: 'Enough'})")
    host.evaluate("bridge.teardownResource({})")
    assert app.evaluate("seen") == [
        ["input", {}],
        ["result", {"value": 5}],
        ["cancel", "Enough"],
        ["teardown", None],
    ]

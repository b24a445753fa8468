"""The console as a host of MCP Apps."""

import http.server
import threading

import pytest
from console.harness import HANDSHAKE, STATELESS, Person, running_dev
from playwright.sync_api import expect

PAGE = """<!doctype html>
<p id="input"></p><p id="result"></p><p id="answer"></p>
<div style="height: 300px; color: var(--color-text-primary)">Tall</div>
<script>
  const show = (id, text) => (document.getElementById(id).textContent = text);
  const app = mcptoolforge.connect({
    onInput: (sent) => show("input", JSON.stringify(sent)),
    onResult: (result) => show("result", result.content[0].text),
    onCancel: (reason) => show("result", reason),
    onTeardown: () => console.log("torn down"),
  });
  const text = (name, sent) =>
    app.callTool(name, sent).then((result) => result.content[0].text, (error) => error.message);
  window.call = async (...names) => {
    show("answer", "");
    show("answer", (await Promise.all(names.map((name) => text(name, {})))).join(" | "));
  };
</script>
"""
SERVER = """
import asyncio
from mcptoolforge import MCPServer
from mcptoolforge.apps import App

server = MCPServer("shop", store="memory://")
page = App("page.html", connect_domains=[ORIGIN])
sold = []

@server.read(app=page)
async def stock(item: str = "mugs") -> str:
    if item == "never":
        await asyncio.Event().wait()
    return f"12 {item}"

@server.read(app=App("gone.html"))
def lost() -> str:
    return "a plain result"

@server.read(visibility=["app"])
def sales() -> str:
    return f"sold {len(sold)}"

@server.read(visibility=["model"])
def private() -> str:
    return "not for apps"

def sell() -> str:
    sold.append(1)
    return "one is sold"

server.add_write(sell, name="gated", confirm="Sell one?")
server.add_write(sell, name="ungated", confirm=False)
"""


class Anyone(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Access-Control-Allow-Origin", "*")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def origin():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Anyone) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="module")
def shop(tmp_path_factory, origin):
    folder = tmp_path_factory.mktemp("shop")
    (folder / "server.py").write_text(SERVER.replace("ORIGIN", repr(origin)))
    for name in ("page.html", "gone.html"):
        (folder / name).write_text(PAGE)
    with running_dev(folder) as dev:
        dev.wait_for("server", status="ready")
        yield dev


@pytest.fixture
def person(page, shop):
    return Person(page, shop)


def open_app(person, item):
    person.run("stock", item=item)
    app = person.page.frame_locator("#app figure:not([hidden]) iframe")
    expect(app.locator("#input")).to_have_text(f'{{"item":"{item}"}}')
    return app


def call(app, *names):
    app.locator("body").evaluate("(_, names) => void call(...names)", list(names))
    return app.locator("#answer")


def test_an_app_gets_the_call_the_theme_and_its_size_and_is_torn_down(person):
    app = open_app(person, "cups")
    expect(app.locator("#result")).to_have_text("12 cups")
    person.sees("12 cups")
    person.page.wait_for_function("() => document.querySelector('iframe').clientHeight > 300")
    expect(app.get_by_text("Tall")).to_have_css("color", "rgb(29, 35, 48)")
    person.page.emulate_media(color_scheme="dark")
    expect(app.get_by_text("Tall")).to_have_css("color", "rgb(227, 230, 235)")
    app.locator("body").evaluate("() => app.sendMessage('Order more')")
    person.page.get_by_text("App messages").click()
    expect(person.page.locator("#app")).to_contain_text("Order more")
    person.page.reload()
    expect(app.locator("#result")).to_have_text("12 cups")

    # The page waits only so long for the app's answer, so its clock is stopped.
    person.page.evaluate("() => void (window.setTimeout = () => {})")
    with person.page.expect_console_message(lambda line: line.text == "torn down"):
        person.open("Log")
    expect(person.page.locator("iframe")).to_have_count(0)


def test_an_app_hears_that_its_call_was_cancelled(person):
    app = open_app(person, "never")
    person.press("Cancel call")
    expect(app.locator("#result")).to_have_text("The call was cancelled.")


def test_an_app_calls_only_the_tools_that_are_for_it(person):
    expect(call(open_app(person, "jugs"), "sales", "private", "stock", "missing")).to_have_text(
        "sold 0 | The server offers no tool 'private' to an app. | 12 mugs"
        " | The server offers no tool 'missing' to an app."
    )
    person.sees("12 jugs")


@pytest.mark.parametrize(
    ("tool", "question", "refusal"),
    [("gated", "Sell one?", "declined"), ("ungated", "Run the write ungated?", "did not allow")],
)
def test_a_write_from_an_app_is_asked_about_in_the_consoles_dialog(
    person, shop, tool, question, refusal
):
    app = open_app(person, tool)
    person.sees(f"12 {tool}")
    before = int(shop.call("sales").split()[1])
    answer = call(app, tool)
    expect(person.dialog).to_contain_text(question)
    expect(person.dialog).to_contain_text("the app made this call")
    person.press("Decline")
    expect(answer).to_contain_text(refusal)
    call(app, tool, "sales")
    person.press("Confirm")
    expect(answer).to_have_text(f"one is sold | sold {before + 1}")


def test_an_app_reaches_only_what_it_declared(browser, shop, origin):
    # Not the usual page, on which a refusal by the policy fails the test.
    with browser.new_page() as page:
        body = open_app(Person(page, shop), "pots").locator("body")
        fetch = "(_, url) => fetch(url, {mode: 'no-cors'}).then(() => 'reached', () => 'refused')"
        assert body.evaluate(fetch, origin) == "reached"
        assert body.evaluate(fetch, f"http://127.0.0.1:{shop.port}/static/icon.svg") == "refused"
        assert body.evaluate("() => [origin, document.referrer.includes('token')]") == [
            "null",
            False,
        ]
        with pytest.raises(Exception, match="SecurityError"):
            body.evaluate("() => parent.location.search")
    assert shop.request("/app/unknown", Authorization=None)[0] == 404


def test_a_page_that_cannot_be_read_is_reported_beside_the_result(person, shop):
    (shop.folder / "gone.html").unlink()
    person.run("lost")
    person.sees("a plain result")
    expect(person.page.locator("#app")).to_contain_text("The app cannot be shown.")
    (shop.folder / "gone.html").write_text(PAGE)


@pytest.mark.parametrize("revision", [HANDSHAKE, STATELESS])
def test_the_console_poses_as_a_host_with_apps_or_without(person, revision):
    person.pose(revision, apps=True)
    expect(open_app(person, revision).locator("#result")).to_have_text(f"12 {revision}")
    person.open("sales")
    expect(person.page.locator(".heading")).to_contain_text("only for apps")
    person.pose(revision, apps=False)
    expect(person.link("sales")).to_be_hidden()
    person.run("stock", item="plain")
    person.sees("12 plain")
    expect(person.page.locator("iframe")).to_have_count(0)

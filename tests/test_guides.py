"""The guides in the manual, followed from top to bottom."""

import shutil
from pathlib import Path

import pytest
from login.office import URL, Host
from login.provider import SECRET, Provider
from playwright.sync_api import sync_playwright
from support.http_service import running_service
from support.postgres import postgres  # noqa: F401
from support.project_cli import missing
from support.reader import reading

from mcptoolforge._cli.target import choose_target

DOCS = Path(__file__).parents[1] / "docs"

pytestmark = pytest.mark.timeout(300)


def page(name, own_values=None):
    text = (DOCS / f"{name}.md").read_text("utf-8")
    for example, own in (own_values or {}).items():
        assert example in text
        text = text.replace(example, own)
    return text


def need(program):
    return shutil.which(program) or missing(f"{program} is not installed")


@pytest.fixture
def reader(tmp_path):
    (tmp_path / "start").mkdir()
    with reading(tmp_path / "start") as reader:
        yield reader


def test_a_page_that_shows_the_wrong_output_fails(reader):
    with pytest.raises(AssertionError, match="echo one"):
        reader.follow("```console\n$ echo one\ntwo\n```")


def test_the_tutorial(reader):
    chromium = need("chromium")
    as_ann, as_bob = page("tutorial").split("Now be Bob.")
    reader.follow(as_ann)
    ledger = reader.folder / "refunds.txt"
    assert ledger.read_text() == "1 15\n2 8\n"

    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=chromium).new_page()
        tab.goto(f"http://127.0.0.1:{reader.port}/approvals")
        tab.get_by_label("token").fill("bob-token")
        tab.keyboard.press("Enter")
        tab.get_by_role("button", name="Approve").click()
        tab.get_by_text("Done").first.wait_for(timeout=60_000)

    reader.follow(as_bob)
    assert ledger.read_text() == "1 15\n2 8\n3 900\n"


def test_a_postgresql_transaction(reader, postgres):  # noqa: F811
    need("psql")
    database = postgres.new_database()
    reader.follow(page("writes", {"postgresql://localhost/shop": database}))


def test_protecting_a_host(reader):
    reader.follow(page("how-to-protect"))
    assert not (reader.folder / "old.draft").exists()
    assert "mcptoolforge" not in (reader.folder / ".cursor/mcp.json").read_text()


async def test_deploying_with_login(reader, monkeypatch):
    need("curl")
    with running_service() as service:
        provider = Provider(service)
        provider.people["ann"]["groups"] = ["Editors"]
        own_values = {
            "https://login.example.com": provider.url,
            "https://mcp.example.com": URL,
            'client_id = "notes"': 'client_id = "office"',
            '"the provider\'s secret"': f'"{SECRET}"',
        }
        reader.follow(page("auth", own_values))

        # In place of the proxy, requests for the public address go to the project in this process.
        monkeypatch.chdir(reader.folder)
        for name in ("MCPTOOLFORGE_CLIENT_SECRET", "MCPTOOLFORGE_KEYS"):
            monkeypatch.setenv(name, reader.env[name])
        app = choose_target({}).load().http_app()
        async with app.lifespan():
            host = Host(app)
            assert "'text'" in await host.call(await host.log_in(), "add_note")
            provider.at_the_keyboard = "bob"
            bob = await host.log_in()
            assert await host.call(bob, "add_note") == 403
            assert await host.call(bob, "list_notes") == "[]"

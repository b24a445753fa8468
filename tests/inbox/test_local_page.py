"""`without_elicitation="page"`. A script takes the address, and the browser then opens it."""

import os

import pytest
from inbox.harness import DEPOT, button, done, serious_faults, slip
from inbox.standings import STORIES, Place
from playwright.sync_api import expect
from support.browsers import redeemed
from support.stdio import StdioServer, wait_until

pytestmark = pytest.mark.skipif(os.name == "nt", reason="the browser here is a shell script")


class Laptop(StdioServer):
    def __init__(self, folder):
        self.folder, self._opened = folder, folder / "opened"
        self._opened.touch()
        script = folder / "browser"
        script.write_text('#!/bin/sh\necho "$1" >> opened\n')
        script.chmod(0o755)
        flags = "--file", DEPOT, "--store", "store.db", "--without-elicitation", "page"
        super().__init__("-m", "mcptoolforge", "run", *flags, env={"BROWSER": script}, cwd=folder)

    def tabs(self):
        """The addresses that a browser has been started with."""
        return self._opened.read_text().split("\n")[:-1]

    def tab(self, number=0):
        wait_until(lambda: len(self.tabs()) > number, 60)
        return self.tabs()[number]

    def text_of(self, call, tool, item):
        """On a very slow machine the call is no longer held, and so is made again."""
        text = self.reply(call)["result"]["content"][0]["text"]
        if "in a terminal" in text:
            text = self.call(tool, item=item)["content"][0]["text"]
        return text


@pytest.fixture
def server(tmp_path):
    with Laptop(tmp_path) as server:
        yield server


def test_a_yes_gives_the_result_and_the_page_knows_it_though_the_host_exits(server, page):
    call = server.start_call("reprice", item="jam")
    page.goto(server.tab())
    expect(page.get_by_role("row").nth(1).get_by_role("cell")).to_have_text(["jam", "4", "5"])
    assert "key=" not in page.url
    assert page.context.cookies() == []
    expect(page.get_by_role("navigation")).to_be_hidden()

    page.reload()
    expect(button(page, "Confirm")).to_be_visible()
    assert serious_faults(page) == []
    button(page, "Confirm").click()
    assert server.text_of(call, "reprice", "jam") == "Did reprice jam"
    server.finish()
    expect(slip(page, "Reprice jam?").get_by_role("status")).to_have_text("Done")
    expect(page.get_by_text("You can close this page")).to_be_visible()
    assert done(server.folder, "jam") == ["reprice jam"]


def test_writes_that_wait_together_share_one_page(server, page):
    items = [f"box{number}" for number in range(7)]
    calls = [server.start_call("ship", item=item) for item in items]
    page.set_viewport_size({"width": 900, "height": 2600})
    page.goto(server.tab())
    button(page, "Select 7 seen").click()
    unwanted = slip(page, "Ship box6?")
    unwanted.get_by_label("Select").uncheck()
    button(page, "Confirm 6").click()
    unwanted.get_by_label("Note").fill("Not before Friday.")
    button(unwanted, "Decline").click()
    texts = [server.text_of(call, "ship", item) for call, item in zip(calls, items, strict=True)]
    assert texts[:6] == [f"Did ship {item}" for item in items[:6]]
    assert "Not before Friday." in texts[6]
    assert (done(server.folder, "box6"), len(server.tabs())) == ([], 1)


def test_the_page_offers_a_grant(server, page):
    call = server.start_call("ship", item="one")
    page.goto(server.tab())
    page.get_by_label("Also allow my next 5 calls of 'ship'").check()
    button(page, "Confirm").click()
    assert server.text_of(call, "ship", "one") == "Did ship one"
    assert server.call("ship", item="two")["content"][0]["text"] == "Did ship two"


def test_a_second_tab_works_and_a_closed_page_opens_again(server, page, window):
    first_call = server.start_call("ship", item="tea")
    address = redeemed(server.tab())
    page.goto(address.partition("#")[0])
    expect(page.get_by_text("Ask for the write again")).to_be_visible()
    expect(page.locator("body")).not_to_contain_text("tea")

    with window.new_page() as first:
        first.goto(address)
        expect(slip(first, "Ship tea?")).to_be_visible()
        page.reload()
        expect(slip(page, "Ship tea?")).to_be_visible()
    page.goto("about:blank")
    assert "has been opened" not in str(server.reply(first_call))

    call = server.start_call("ship", item="tea")
    page.goto(server.tab(1))
    button(page, "Confirm").click()
    assert server.text_of(call, "ship", "tea") == "Did ship tea"


def test_when_the_server_dies_the_page_says_so_and_offers_no_button(server, page):
    (server.folder / "slow.busy").touch()
    for item in ("slow", "unanswered"):
        server.start_call("attempt", item=item)
    page.goto(server.tab())
    slow, unanswered = slip(page, "Try slow?"), slip(page, "Try unanswered?")
    expect(unanswered).to_be_visible()
    button(slow, "Confirm").click()
    expect(slow.get_by_role("status")).to_have_text("Running")
    server.process.kill()
    expect(page.locator(".verdict")).to_have_text(["The server has gone"] * 2)
    expect(slow).to_contain_text("mcptoolforge audit")
    expect(unanswered).to_contain_text("Ask for the write again")
    expect(page.locator(".slip").get_by_role("button")).to_have_count(0)
    assert serious_faults(page) == []


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    with Laptop(tmp_path_factory.mktemp("laptop")) as server:
        call = server.start_call("ship", item="first")
        server.address = redeemed(server.tab())
        server.notify("notifications/cancelled", {"requestId": call})
        yield server


@pytest.mark.parametrize("story", STORIES)
def test_the_words_are_true(shared_server, page, story):
    server = shared_server

    def ask(item):
        """The model's call is cancelled, so that a story can decide when the write is tried."""
        call = server.start_call("attempt", item=item)
        page.goto(server.address)
        expect(slip(page, f"Try {item}?")).to_be_visible()
        server.notify("notifications/cancelled", {"requestId": call})
        return slip(page, f"Try {item}?")

    def confirm(shown, item):
        button(shown, "Confirm").click()
        expect(shown.get_by_role("status")).to_have_text("Confirmed, not run yet")
        server.start_call("attempt", item=item)

    story(Place(server.folder, ask, confirm))

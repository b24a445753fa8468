"""`without_elicitation="page"`. A script takes the address, and Chromium then opens it."""

import os

import pytest
from inbox.harness import DEPOT, button, done, slip
from playwright.sync_api import expect
from support.browsers import redeemed
from support.stdio import StdioServer, wait_until

pytestmark = pytest.mark.skipif(os.name == "nt", reason="the browser here is a shell script")


@pytest.fixture
def server(tmp_path):
    script = tmp_path / "browser"
    script.write_text('#!/bin/sh\necho "$1" > opening && mv opening opened\n')
    script.chmod(0o755)
    command = "-m", "mcptoolforge", "run", "--file", DEPOT, "--without-elicitation", "page"
    with StdioServer(*command, env={"BROWSER": script}, cwd=tmp_path) as server:
        yield server


def link_in(folder):
    wait_until((folder / "opened").exists, 60)
    return (folder / "opened").read_text().strip()


def text_of(server, call, tool, item):
    """On a very slow machine the call is no longer held, and so is made again."""
    text = server.reply(call)["result"]["content"][0]["text"]
    if "in a terminal" in text:
        text = server.call(tool, item=item)["content"][0]["text"]
    return text


def test_a_yes_on_the_page_gives_the_result(server, page, tmp_path):
    call = server.start_call("reprice", item="jam")
    page.goto(link_in(tmp_path))
    expect(page.get_by_role("row").nth(1).get_by_role("cell")).to_have_text(["jam", "4", "5"])
    assert "key" not in page.url
    assert page.context.cookies() == []
    expect(page.get_by_role("navigation")).to_be_hidden()

    page.reload()
    button(page, "Approve").click()
    assert text_of(server, call, "reprice", "jam") == "Did reprice jam"
    expect(slip(page, "Reprice jam?").get_by_role("status")).to_have_text("Done")
    expect(page.get_by_text("You can close this page")).to_be_visible()
    assert done(tmp_path, "jam") == ["reprice jam"]


def test_a_no_reaches_the_model_with_its_note(server, page, tmp_path):
    call = server.start_call("ship", item="tea")
    page.goto(link_in(tmp_path))
    page.get_by_label("Note").fill("Not before Friday.")
    button(page, "Decline").click()
    assert "Not before Friday." in text_of(server, call, "ship", "tea")
    assert done(tmp_path, "tea") == []


def test_without_its_key_the_page_shows_nothing(server, page, tmp_path):
    server.start_call("ship", item="tea")
    page.goto(redeemed(link_in(tmp_path)).partition("#")[0])
    expect(page.get_by_text("This page cannot be opened")).to_be_visible()
    expect(page.locator("body")).not_to_contain_text("tea")


def test_the_page_offers_a_grant(server, page, tmp_path):
    call = server.start_call("ship", item="one")
    page.goto(link_in(tmp_path))
    page.get_by_label("Also allow my next 5 calls of 'ship'").check()
    button(page, "Approve").click()
    assert text_of(server, call, "ship", "one") == "Did ship one"
    assert server.call("ship", item="two")["content"][0]["text"] == "Did ship two"

"""`make test-apps`: the confirmation card in Chromium, under the official host bridge."""

import pytest
from apps.official_bridge import HOST
from console.conftest import browser, page, window  # noqa: F401
from inbox.harness import DEPOT, button, done, serious_faults
from inbox.standings import STORIES, Place
from playwright.sync_api import expect
from support.http_server import HttpServer


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("depot")


@pytest.fixture(scope="module")
def server(folder):
    flags = "--file", DEPOT, "--store", "store.db", "--without-elicitation", "approve"
    with HttpServer.run(*flags, cwd=folder) as server:
        yield server


class Chat:
    """A host that has apps and cannot ask."""

    def __init__(self, page, server):  # noqa: F811
        self._page = page
        self._url = f"{server.root}/host"
        page.route("**/host", lambda route: route.fulfill(body="<p>", content_type="text/html"))

    def call(self, tool, item):
        self._call = [tool, {"canAsk": False, "input": {"item": item}}]
        card = self.reopen()
        self.result = self._call[1]["result"] = self._page.evaluate("result")
        return card

    def reopen(self):
        """The card is given the result that it had at first, and no call is made."""
        self._page.goto(self._url)
        self._page.add_script_tag(path=HOST)
        self._page.evaluate("call => showApp(...call)", self._call)
        return self._page.frames[1]

    def told_model(self):
        self._page.wait_for_function("heard.length === 2")
        return [each["content"][0]["text"] for each in self._page.evaluate("heard")]

    def heard(self):
        return self._page.evaluate("heard")


@pytest.fixture
def chat(page, server):  # noqa: F811
    return Chat(page, server)


def test_confirm_runs_the_write_once_and_a_reopened_chat_shows_it_answered(chat, folder):
    card = chat.call("ship", "tea")
    assert " approve " in chat.result["content"][0]["text"]
    expect(card.locator(".question")).to_have_text("Ship tea?")
    assert done(folder, "tea") == []
    button(card, "Confirm").dblclick()
    expect(card.get_by_label("Result")).to_have_text("Did ship tea")
    expect(card.get_by_role("status")).to_have_text("Done")
    report, deed = chat.told_model()
    assert "Did ship tea" in report
    assert deed == "I confirmed the call of ship in its card."
    assert chat.result["_meta"]["mcptoolforge/card"]["ticket"] not in report

    card = chat.reopen()
    expect(card.get_by_role("status")).to_have_text("Done")
    expect(card.get_by_label("Result")).to_contain_text("Did ship tea")
    expect(card.get_by_role("button")).to_have_count(0)
    assert (chat.heard(), done(folder, "tea")) == ([], ["ship tea"])


def test_decline_tells_the_model_the_note(chat, folder):
    card = chat.call("ship", "<b>coal</b>")
    expect(card.locator(".question")).to_contain_text("b>coal")
    expect(card.locator("b")).to_have_count(0)
    card.get_by_label("Note").fill("We have enough.")
    button(card, "Decline").click()
    expect(card.get_by_role("status")).to_have_text("Declined")
    report, deed = chat.told_model()
    assert "We have enough." in report
    assert deed == "I declined the call of ship in its card."

    card = chat.reopen()
    expect(card.get_by_role("status")).to_have_text("Declined")
    expect(card.get_by_role("button")).to_have_count(0)
    assert done(folder, "<b>coal</b>") == []


def test_a_preview_is_drawn_as_a_table_and_a_diff(chat, folder):
    card = chat.call("reprice", "jam")
    expect(card.locator(".question")).to_have_text("Reprice jam?")
    expect(card.locator("th")).to_have_text(["item", "old", "new"])
    expect(card.get_by_role("row").nth(1).get_by_role("cell")).to_have_text(["jam", "4", "5"])
    expect(card.locator(".diff .removed")).to_have_text("-jam 4")
    expect(card.locator(".diff .added")).to_have_text("+jam 5")
    expect(button(card, "Confirm")).to_be_visible()
    assert serious_faults(card) == []
    button(card, "Confirm").click()
    expect(card.get_by_label("Result")).to_have_text("Did reprice jam")


def test_a_question_that_has_changed_is_not_confirmed_unread(chat, folder):
    (folder / "rate").write_text("1.1")
    card = chat.call("convert", "euros")
    (folder / "rate").write_text("9.9")
    button(card, "Confirm").click()
    expect(card.locator(".question")).to_have_text("Convert euros at 9.9?")
    expect(card.get_by_role("button", name="Confirm")).to_be_disabled()
    assert (chat.heard(), done(folder, "euros")) == ([], [])
    button(card, "I have read the new version").click()
    button(card, "Confirm").click()
    expect(card.get_by_label("Result")).to_have_text("Did convert euros")


@pytest.mark.parametrize("story", STORIES)
def test_the_words_are_true(chat, folder, story):
    def ask(item):
        return chat.call("attempt", item).locator("main")

    story(Place(folder, ask, lambda card, item: button(card, "Confirm").click()))

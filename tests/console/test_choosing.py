"""Only what the person chose is run."""

import pytest
from playwright.sync_api import expect

# No person is this quick, so the test does not depend on the speed of the machine.
CLICK_AT_ONCE = """() => {
    const dialog = document.querySelector("dialog");
    new MutationObserver(() => {
        const yes = dialog.querySelector(".primary");
        if (yes?.textContent === "Confirm" && !window.wasClicked) {
            window.wasClicked = true;
            yes.click();
        }
    }).observe(dialog, { childList: true });
}"""


def click_again(person, name):
    """The second click of a double-click, however long it took to come."""
    button = person.page.get_by_role("button", name=name, exact=True)
    expect(button).to_be_enabled()
    button.hover()
    person.page.mouse.down(click_count=2)
    person.page.mouse.up(click_count=2)


def test_a_click_that_was_meant_for_a_question_does_not_confirm_what_follows(person):
    person.run("tip")
    person.field("name").fill("Ada")
    person.field("amount").fill("2")
    person.page.evaluate(CLICK_AT_ONCE)
    person.press("Send")
    expect(person.dialog).to_contain_text("Tip Ada 2?")
    assert person.page.evaluate("window.wasClicked")
    click_again(person, "Confirm")
    person.field("Note").press("Enter")
    person.field("Note").press("Control+Enter")
    person.press("Decline")
    person.sees("declined")


def test_a_confirmation_with_a_warning_and_a_tick_is_still_a_confirmation(person):
    person.run("trust")
    expect(person.dialog.get_by_role("button", name="Decline")).to_be_focused()
    assert "Beware.\n\nGo on?" in person.dialog.inner_text()
    person.press("Confirm")
    person.sees("accept {'always': False}")


@pytest.mark.parametrize(
    ("query", "opened"),
    [("get_user", "get_user"), (" GET_USER", "get_user"), ("get_us", "get_user_list")],
)
def test_a_name_comes_before_a_description(person, query, opened):
    expect(person.link("add")).to_be_visible()
    person.field("Search").fill(query)
    expect(person.page.locator("#catalog a").last).to_contain_text("delete_user")
    person.field("Search").press("Enter")
    expect(person.page.locator("article h2")).to_have_text(opened)


def test_a_plain_enter_runs_nothing(person, showcase):
    before = showcase.newest()
    expect(person.link("add")).to_be_visible()
    person.field("Search").fill("get_user")
    for _ in range(2):
        person.page.keyboard.press("Enter")
    person.field("Search").clear()
    person.open("charge")
    person.field("memo").fill("one line")
    for name in ("memo", "mail", "Kind of method"):
        person.field(name).press("Enter")
    person.field("memo").press("Control+Enter")
    person.sees("'one line'")
    assert [each["params"]["name"] for each in showcase.sent(before)] == ["charge"]


def test_a_double_click_runs_once(person, showcase):
    before = showcase.newest()
    person.run("add", a="40")
    person.sees("41")
    click_again(person, "Run")
    person.field("a").fill("50")
    person.press("Run")
    person.sees("51")
    assert len(showcase.sent(before)) == 2


def test_the_run_keys_do_nothing_in_the_search_box_or_at_another_link(person, showcase):
    person.open("add")
    person.field("a").fill("1")
    before = showcase.newest()
    for elsewhere in (person.field("Search"), person.field("Pose as"), person.link("ship")):
        elsewhere.dispatch_event("keydown", {"key": "Enter", "ctrlKey": True})
    person.field("Search").press("Control+Enter")
    person.field("a").fill("41")
    person.link("add").press("Control+Enter")
    person.sees("42")
    assert len(showcase.sent(before)) == 1

"""People at the inbox of a real server, in Chromium."""

import os
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from inbox.harness import Depot, button, done, serious_faults, slip
from inbox.standings import STORIES, Place, Request
from playwright.sync_api import expect
from support.stdio import wait_until

BOB, CAROL, OPS = "inbox-bob-finance", "inbox-carol-finance", "inbox-olga-ops"
MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
needs_chromium = pytest.mark.skipif(
    "INBOX_BROWSER" in os.environ, reason="it needs Chromium's touch screen or its console"
)


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Depot(tmp_path_factory.mktemp("depot")) as depot:
        yield depot


@pytest.fixture
def depot(running):
    """Nothing waits when a test begins."""
    yield running
    confirmed = running.api("inbox-ann", "requests?status=approved&tool=ship")["requests"]
    for request in [*running.api("inbox-ann", "requests?limit=200")["requests"], *confirmed]:
        decision = "withdraw" if request["can_withdraw"] else "decline"
        running.decide("inbox-ann", request["id"], decision, request["version"])


def test_a_token_is_asked_for_and_kept_until_signing_out(depot, page):
    page.goto(f"{depot.root}/approvals")
    page.get_by_label("Token").fill("agent-ann")
    button(page, "Sign in").click()
    expect(page.get_by_role("alert").filter(has_text="not valid for this inbox")).to_be_visible()
    expect(page.get_by_role("link")).to_have_count(0)
    assert serious_faults(page) == []

    depot.open(page, BOB)
    page.reload()
    expect(page.get_by_text("Nothing waits for you")).to_be_visible()
    button(page, "Sign out").click()
    expect(page.get_by_label("Token")).to_be_focused()
    page.reload()
    expect(page.get_by_label("Token")).to_be_visible()


def test_a_named_approver_reads_who_else_may_answer_later(depot, page):
    depot.open(page, BOB)
    depot.ask("lend", "ladder", owner="bob")
    ladder = slip(page, "Lend ladder?")
    expect(ladder).to_contain_text("Needs 'bob': 0 of 1 agreed")
    expect(ladder).to_contain_text(re.compile(r"From .*\d.*, ops may answer too"))
    button(ladder, "Approve").click()
    expect(ladder.get_by_role("status")).to_have_text("Done")
    expect(ladder).not_to_contain_text("may answer too")


def test_a_request_arrives_by_itself_and_runs_once_approved(depot, page):
    depot.open(page, BOB)
    expect(page.get_by_text("Nothing waits for you")).to_be_visible()
    request = depot.ask("refund", "lamp")
    lamp = slip(page, "Refund lamp?")
    for fact in ("ann asked", '"item": "lamp"', "Needs finance: 0 of 1 agreed", "24 hours left"):
        expect(lamp).to_contain_text(fact)
    expect(page).to_have_title("(1) Approvals · depot")

    lamp.get_by_label("Note").fill("The receipt is in order.")
    button(lamp, "Approve").click()
    expect(lamp.get_by_role("status")).to_have_text("Done")
    expect(lamp.get_by_role("button")).to_have_count(0)
    assert done(depot.folder, "lamp") == ["refund lamp"]
    [answer] = depot.api(BOB, f"requests/{request}")["answers"]
    assert (answer["person"], answer["note"]) == ("bob", "The receipt is in order.")

    button(page, "Clear the answered ones").click()
    expect(page.get_by_text("Nothing waits for you")).to_be_visible()


def test_somebody_elses_answer_shows_and_a_typed_note_stays(depot, page):
    request = depot.ask("reprice_all", "jam")
    depot.open(page, BOB, f"?request={request}")
    jam = slip(page, "Reprice jam?")
    jam.get_by_label("Note").fill("Half a thought")
    depot.decide(CAROL, request, "approve")
    expect(jam).to_contain_text("1 of 2 agreed")
    assert [depot.api(each, "counts")["to_decide"] for each in (BOB, CAROL)] == [1, 0]
    expect(jam).to_contain_text("carol approved")
    expect(jam.get_by_label("Note")).to_have_value("Half a thought")
    assert done(depot.folder, "jam") == []
    button(jam, "Approve").click()
    expect(jam.get_by_role("status")).to_have_text("Done")
    assert done(depot.folder, "jam") == ["reprice_all jam"]


def test_the_caller_can_only_withdraw_and_a_stranger_sees_nothing(depot, page):
    request = depot.ask("refund", "easel")
    depot.open(page, "inbox-eve-sales", f"?request={request}")
    expect(page.get_by_text("This request cannot be shown")).to_be_visible()
    button(page, "Sign out").click()

    depot.open(page, "inbox-ann-finance")
    easel = slip(page, "Refund easel?")
    expect(easel.get_by_role("button")).to_have_text(["Withdraw"])
    expect(easel.get_by_label("Note")).to_have_count(0)
    button(easel, "Withdraw").click()
    expect(easel.get_by_role("status")).to_have_text("Withdrawn")


def test_a_question_that_changes_must_be_read_again(depot, page):
    (depot.folder / "rate").write_text("1.1")
    depot.call("convert", "euros")
    depot.open(page, "inbox-ann")
    euros = slip(page, "Convert euros")
    expect(button(euros, "Confirm")).to_be_visible()
    (depot.folder / "rate").write_text("9.9")
    depot.call("convert", "euros")
    expect(euros.locator(".question")).to_have_text("Convert euros at 9.9?")
    expect(euros.get_by_role("button", name="Confirm")).to_be_disabled()
    button(euros, "I have read the new version").click()
    button(euros, "Confirm").click()
    expect(euros.get_by_role("status")).to_have_text("Confirmed, not run yet")
    expect(euros.get_by_text("when the same call is made again")).to_be_visible()
    assert depot.call("convert", "euros") == "Did convert euros"


def test_a_double_click_decides_one_request(depot, page):
    requests = [depot.ask("refund", item) for item in ("first", "second")]
    depot.open(page, BOB)
    posts = []
    page.on("request", lambda sent: sent.method == "POST" and posts.append(sent.url))
    approve = button(slip(page, "Refund first?"), "Approve")
    box = approve.bounding_box()
    approve.dblclick()
    expect(slip(page, "Refund first?").get_by_role("status")).to_have_text("Done")
    # A slow second click finds no other request's button there either.
    page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    expect(button(slip(page, "Refund second?"), "Approve")).to_be_visible()
    assert posts == [f"{depot.root}/approvals/api/requests/{requests[0]}"]


def test_by_keyboard_alone(depot, page):
    for item in ("kettle", "teapot"):
        depot.ask("refund", item)
    depot.open(page, BOB)
    teapot = slip(page, "Refund teapot?")
    expect(button(teapot, "Decline")).to_be_visible()
    for key in "jj":
        page.keyboard.press(key)
    expect(teapot).to_be_focused()
    page.keyboard.press("Enter")  # It answers nothing here.
    for _ in ("Arguments", "Select", "Note"):
        page.keyboard.press("Tab")
    page.keyboard.type("just ask jack")
    page.keyboard.press("Tab")
    expect(button(teapot, "Decline")).to_be_focused()
    page.keyboard.press("Enter")
    expect(teapot.get_by_role("status")).to_have_text("Declined")
    expect(teapot).to_be_focused()
    assert "Their note: just ask jack" in depot.call("refund", "teapot")
    page.keyboard.press("k")
    expect(slip(page, "Refund kettle?")).to_be_focused()


@needs_chromium
@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_on_a_phone(depot, browser, scheme):
    depot.ask("reprice_all", scheme + "x" * 300)
    phone = {"viewport": {"width": 320, "height": 640}, "has_touch": True, "is_mobile": True}
    with browser.new_context(color_scheme=scheme, **phone) as context:
        page = context.new_page()
        page.set_default_timeout(60_000)
        depot.open(page, BOB)
        approve = button(page, "Approve")
        assert approve.bounding_box()["height"] >= 44
        assert page.evaluate("document.documentElement.scrollWidth") == 320
        for link in page.get_by_role("navigation").get_by_role("link").all():
            expect(link).to_be_in_viewport(ratio=1)
        background = {"light": "rgb(255, 255, 255)", "dark": "rgb(23, 25, 29)"}[scheme]
        expect(page.locator(".slip")).to_have_css("background-color", background)
        assert serious_faults(page) == []
        approve.tap()
        expect(page.locator(".slip")).to_contain_text("1 of 2 agreed")


def test_hostile_text_stays_text_and_hidden_characters_show(depot, page):
    request = depot.ask("refund", MARKUP, reason="pay \u202eevil\u200b\U000e0041")
    depot.ask("reprice_all", MARKUP)
    answer = {"decision": "decline", "version": 1, "note": f"{MARKUP}\u2066\x1b"}
    depot.open(page, BOB)
    expect(page.get_by_role("cell").first).to_have_text(MARKUP)
    depot.api(CAROL, f"requests/{request}", answer)
    hostile = slip(page, "Refund")
    expect(hostile.locator("pre")).to_contain_text(f'"item": "{MARKUP}"')
    expect(hostile.locator(".said .description")).to_have_text(f"{MARKUP}U+2066U+001B")
    expect(hostile.locator("pre")).to_contain_text("pay U+202EevilU+200BU+E0041")
    expect(page.locator("main").locator("img, b")).to_have_count(0)
    assert not re.search("[\u202e\u200b\u2066]", page.locator("body").text_content())


@needs_chromium
def test_it_cannot_be_framed(depot, window):
    with window.new_page() as page:
        page.goto(f"{depot.root}/health")
        with page.expect_console_message(lambda line: "frame-ancestors" in line.text):
            page.set_content(f'<iframe src="{depot.root}/approvals"></iframe>')


def test_an_unknown_outcome_is_settled_by_somebody_else(depot, page):
    depot.call("wire", "rent")
    depot.open(page, "inbox-ann-ops", "#unknown")
    rent = slip(page, "rent")
    expect(rent).to_contain_text("Somebody else must settle this one.")
    expect(rent.get_by_role("button")).to_have_count(0)
    button(page, "Sign out").click()

    depot.open(page, OPS, "#unknown")
    rent.get_by_label("Note").fill("It is on the statement.")
    button(rent, "It happened").click()
    expect(rent).to_contain_text("olga found that it took effect. Their note: It is on the")
    assert "rent" not in str(depot.api(OPS, "unknown"))


def test_a_grant_is_revoked(depot, page):
    model = depot.client(token="agent-ann", capabilities={"elicitation": {}})
    params = {"name": "ship", "arguments": {"item": "one"}}
    asked = model.result("tools/call", params)
    yes = dict.fromkeys(asked["inputRequests"], {"action": "accept", "content": {"grant": True}})  # noqa: RUF024
    model.result(
        "tools/call", params | {"requestState": asked["requestState"], "inputResponses": yes}
    )
    assert depot.call("ship", "two") == "Did ship two"

    depot.open(page, OPS)
    page.get_by_role("link", name="Grants").click()
    grant = slip(page, "has 4 calls left")
    expect(button(grant, "Revoke")).to_be_visible()
    assert serious_faults(page) == []
    button(grant, "Revoke").click()
    expect(slip(page, "ship")).to_contain_text("Revoked")
    assert "did not run" in depot.call("ship", "three")


def test_a_known_destination_has_no_number_of_calls(depot, page):
    model = depot.client(token="agent-ann", capabilities={"elicitation": {}})
    params = {"name": "tell", "arguments": {"item": "bob@else.example"}}
    asked = model.result("tools/call", params)
    yes = {key: {"action": "accept", "content": {}} for key in asked["inputRequests"]}
    model.result(
        "tools/call", params | {"requestState": asked["requestState"], "inputResponses": yes}
    )
    depot.open(page, OPS)
    page.get_by_role("link", name="Grants").click()
    button(slip(page, "has allowed sending to bob@else.example"), "Revoke").click()
    expect(slip(page, "tell")).to_contain_text("Revoked")


def test_the_history_is_filtered_and_a_row_opens(depot, page):
    asked = {item: depot.ask("refund", item, caller="dora") for item in ("paid", "refused")}
    depot.decide(BOB, asked["refused"], "decline")
    depot.decide(BOB, depot.ask("reprice_all", "kept", caller="dora"), "decline")
    depot.decide(BOB, asked["paid"], "approve")
    wait_until(lambda: done(depot.folder, "paid"))

    depot.open(page, "inbox-dora-finance")
    page.get_by_role("link", name="History").click()
    page.get_by_label("Asked by me").check()
    rows = page.locator(".gist")
    expect(rows).to_have_text(["Refund paid?", "Reprice kept?", "Refund refused?"])
    page.get_by_label("Status").select_option("Declined")
    expect(rows).to_have_text(["Reprice kept?", "Refund refused?"])
    page.get_by_label("Search").fill("REFU")
    expect(rows).to_have_text(["Refund refused?"])
    page.reload()
    expect(rows).to_have_text(["Refund refused?"])
    rows.click()
    expect(slip(page, "Refund refused?")).to_contain_text("bob declined")
    assert serious_faults(page) == []


def test_a_server_that_does_not_answer_is_named_and_no_answer_is_lost(depot, page):
    depot.ask("refund", "stool")
    depot.open(page, BOB)
    stool = slip(page, "Refund stool?")
    stool.get_by_label("Note").fill("Fine by me.")
    page.route("**/api/**", lambda route: route.abort())
    button(stool, "Approve").click()
    expect(stool.get_by_role("alert")).to_have_text("The server does not answer.")
    expect(page.locator("#trouble")).to_contain_text("Trying again.")
    page.unroute("**/api/**")
    expect(page.locator("#trouble")).to_be_hidden()
    button(stool, "Approve").click()
    expect(stool.locator(".said")).to_contain_text("Fine by me.")


def test_an_answer_whose_reply_is_lost_shows_only_what_became_of_it(depot, page):
    request = depot.ask("refund", "bench")
    depot.open(page, BOB)

    def lose_the_reply(route):
        if route.request.method != "POST":
            return route.continue_()
        depot.api(BOB, f"requests/{request}", {"decision": "approve", "version": 1, "note": "Yes."})
        return route.abort()

    page.route("**/api/requests/*", lose_the_reply)
    bench = slip(page, "Refund bench?")
    bench.get_by_label("Note").fill("Yes.")
    button(bench, "Approve").click()
    expect(bench.get_by_role("status")).to_have_text("Done")
    expect(bench).not_to_contain_text("does not answer")
    expect(bench.get_by_label("Note")).to_have_count(0)


@pytest.mark.parametrize("story", STORIES)
def test_the_words_for_a_confirmed_write_are_true(depot, page, story):
    def ask(item):
        depot.open(page, "inbox-ann", f"?request={depot.ask('attempt', item)}")
        return slip(page, f"Try {item}?")

    def confirm(shown, item):
        button(shown, "Confirm").click()
        expect(shown.get_by_role("status")).to_have_text("Confirmed, not run yet")
        model.submit(depot.call, "attempt", item)

    with ThreadPoolExecutor(1) as model:
        story(Place(depot.folder, ask, confirm))
    assert serious_faults(page) == []


def test_the_words_for_an_approved_write_are_true(depot, page):
    def ask(item):
        depot.ask("attempt_together", item)
        return slip(page, f"Try {item}?")

    depot.open(page, BOB)
    place = Place(depot.folder, ask, lambda shown, item: button(shown, "Approve").click())
    delayed, refused, late = (Request(place, item) for item in ("delayed", "barred", "late"))
    outage = delayed.mark("outage")
    delayed.confirm()
    delayed.says("Approved, being tried again", "It could not run yet", "approved")
    outage.unlink()
    refused.mark("closed")
    refused.confirm()
    refused.says("Approved, but stopped", "The order is closed.", "stopped")
    late.sql("UPDATE mcptoolforge_approvals SET expires = 1 WHERE question = ?")
    late.says("Expired", "It was not approved in time.", "expired")
    delayed.says("Done", "", "used", "ok")


def test_with_many_waiting_the_urgent_come_first_and_any_can_be_found(depot, page):
    for number in range(50):
        depot.ask("refund", f"crate {number}")
    depot.ask("hurry", "Ärmel")
    depot.ask("refund", "my own", caller="bob")
    depot.open(page, BOB)
    questions = page.locator(".question")
    expect(questions.first).to_have_text("Ärmel ships to Oslo?")
    expect(page).to_have_title("(51) Approvals · depot")

    page.get_by_role("link", name="Next page").click()
    expect(questions).to_have_text(["Refund crate 49?", "Refund my own?"])
    button(slip(page, "crate 49"), "Decline").click()
    button(slip(page, "my own"), "Withdraw").click()
    expect(page.get_by_role("status").filter(has_text="Withdrawn")).to_be_visible()
    button(page, "Clear the answered ones").click()
    expect(questions).to_have_count(50)

    page.get_by_label("Search").fill("ann äRM")
    expect(questions).to_have_text(["Ärmel ships to Oslo?"])
    page.get_by_label("Search").fill("nothing like it")
    expect(page.get_by_text("No request matches")).to_be_visible()


def test_only_what_was_seen_is_answered_together(depot, page):
    (depot.folder / "rate").write_text("1.1")
    for tool, item in (("ship", "nuts"), ("convert", "yen"), ("ship", "bolts"), ("pay", "May")):
        depot.call(tool, item)
    page.set_viewport_size({"width": 900, "height": 1300})
    depot.open(page, "inbox-ann")
    button(page, "Select 3 seen").click()
    expect(button(page, "Confirm 3")).to_be_visible()
    assert serious_faults(page) == []

    (depot.folder / "rate").write_text("9.9")
    depot.call("convert", "yen")
    page.locator(".together").get_by_label("Note").fill("Both are fine.")
    button(page, "Confirm 2").click()
    expect(page.locator(".verdict")).to_have_text(["Confirmed, not run yet"] * 2)
    confirmed = depot.api("inbox-ann", "requests?status=approved&tool=ship")["requests"]
    assert [each["answers"][0]["note"] for each in confirmed] == ["Both are fine."] * 2
    waiting = depot.api("inbox-ann", "requests")["requests"]
    assert [each["tool"] for each in waiting] == ["pay", "convert"]


def test_on_a_phone_no_part_of_a_write_is_hidden_and_its_result_stays_in_view(depot, page):
    page.set_viewport_size({"width": 360, "height": 640})
    depot.open(page, "inbox-ann", f"?request={depot.ask('pay', 'June')}")
    expect(page.locator("table.stacked")).to_be_visible()
    expect(page.locator("td").last).to_contain_text("250,00")
    is_cut = "e => e.scrollWidth > e.clientWidth + 1 || e.scrollHeight > e.clientHeight + 1"
    assert [each.evaluate(is_cut) for each in page.locator(".frame").all()] == [False, False]
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    button(page, "Confirm").click()
    expect(page.locator(".verdict")).to_be_in_viewport(ratio=1)
    depot.call("pay", "June")
    expect(page.get_by_label("Result")).to_be_in_viewport(ratio=1)
    expect(page.locator(".verdict")).to_be_in_viewport(ratio=1)


def test_a_failed_write_that_keeps_a_key_is_shown_whole_to_be_settled(depot, page):
    model = depot.client(token="agent-ann", capabilities={"elicitation": {}})
    params = {"name": "pay", "arguments": {"item": "failed-July"}}
    asked = model.result("tools/call", params)
    yes = {key: {"action": "accept", "content": {}} for key in asked["inputRequests"]}
    model.result(
        "tools/call", params | {"requestState": asked["requestState"], "inputResponses": yes}
    )
    writes = depot.api(OPS, "unknown")["writes"]
    depot.open(page, OPS, "#unknown")
    expect(page.get_by_role("link", name=f"To settle {len(writes)}")).to_be_visible()
    july = slip(page, "Pay <b>failed-July?")
    for fact in (writes[-1]["id"], "Ran, and failed", "Its error: The bank hung up."):
        expect(july).to_contain_text(fact)
    expect(july.locator(".byline time")).to_contain_text(re.compile(r"\d:\d\d:\d\d"))
    expect(july.locator("tbody tr")).to_have_count(40)
    expect(july.locator("td").first).to_have_text("Person|1")
    expect(july.locator(".added").last).to_have_text("+the last line")
    expect(button(july, "It did not happen")).to_be_visible()
    assert serious_faults(page) == []
    button(july, "It did not happen").click()
    expect(july.get_by_role("status")).to_have_text("Nothing changed")


def test_a_typed_note_outlasts_back_and_reload_but_not_signing_out(depot, page):
    depot.ask("refund", "vase")
    depot.open(page, BOB)
    note = slip(page, "Refund vase?").get_by_label("Note")
    note.fill("Half a thought")
    page.get_by_role("link", name="History").click()
    expect(page.get_by_label("Status")).to_be_visible()
    page.evaluate("history.back()")
    expect(note).to_have_value("Half a thought")
    page.reload()
    expect(note).to_have_value("Half a thought")
    button(page, "Sign out").click()
    depot.open(page, CAROL)
    expect(note).to_have_value("")


def test_somebody_whom_the_server_cannot_identify_can_sign_out(depot, page):
    depot.open(page, "inbox-stranger")
    expect(page.get_by_text("cannot tell which person you are")).to_be_visible()
    button(page, "Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()


FROM_LEFT_TO_RIGHT = """(element, words) => {
  const leftOf = (word) => {
    const texts = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
    while (!texts.nextNode().data.includes(word));
    const range = new Range();
    const start = texts.currentNode.data.indexOf(word);
    range.setStart(texts.currentNode, start);
    range.setEnd(texts.currentNode, start + word.length);
    return range.getBoundingClientRect().left;
  };
  return words.sort((one, other) => leftOf(one) - leftOf(other));
}"""


def test_text_in_any_script_reads_in_its_own_order(depot, page):
    first, last = "שלום", "עולם"
    ordinary = "می\u200cخواهم 👩\u200d💻 ❤\ufe0f"  # noqa: RUF001
    request = depot.ask("hurry", f"{first} Anna {last}")
    depot.api(BOB, f"requests/{request}", {"decision": "decline", "version": 1, "note": ordinary})
    depot.open(page, BOB, f"?request={request}")
    words = [first, "Anna", last]
    in_question = page.locator(".question").evaluate(FROM_LEFT_TO_RIGHT, [*words, "ships"])
    assert in_question == [last, "Anna", first, "ships"]
    in_arguments = page.locator("pre").evaluate(FROM_LEFT_TO_RIGHT, [*words, "item"])
    assert in_arguments == ["item", last, "Anna", first]
    assert page.locator(".said .description").text_content() == ordinary


def test_an_operator_stops_writes_and_withdraws_one_of_them_on_resuming(depot, page):
    requests = [depot.ask("refund", item) for item in ("anvil", MARKUP)]
    depot.open(page, OPS)
    page.get_by_role("link", name="Stop").click()
    page.get_by_label("Note for callers").fill(MARKUP)
    button(page, "Stop").click()
    expect(page.locator("#stops")).to_contain_text("Stopped: all writes and outbound calls")
    assert f"Their note: {MARKUP}" in depot.call("refund", "rope")
    depot.decide(BOB, requests[1], "approve")
    page.get_by_label("onerror").check()
    depot.decide(BOB, requests[0], "approve")
    expect(page.get_by_text("2 approved writes will run")).to_be_visible()
    assert serious_faults(page) == []
    expect(page.locator("main img")).to_have_count(0)

    expect(page.get_by_label("onerror")).to_be_checked()
    button(page, "Resume").click()
    expect(page.locator("#stops")).to_be_empty()
    wait_until(lambda: done(depot.folder, "anvil"))
    assert depot.api(BOB, f"requests/{requests[1]}")["status"] == "withdrawn"


def test_a_stop_for_a_mistyped_name_is_pointed_out(depot, page):
    depot.ask("refund", "bellows")
    depot.open(page, OPS)
    page.get_by_role("link", name="Stop").click()
    page.get_by_label("Only this tool").fill("refnud")
    button(page, "Stop").click()
    expect(page.get_by_role("alert")).to_contain_text("Did you mean 'refund'")
    assert serious_faults(page) == []
    button(page, "Resume").click()
    expect(page.locator("#stops")).to_be_empty()

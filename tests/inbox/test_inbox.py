"""People at the inbox of a real server, in Chromium."""

import re

import pytest
from inbox.harness import DEPOT, button, done, slip
from playwright.sync_api import expect
from support.http_server import HttpServer, Response
from support.stdio import wait_until

BOB, CAROL, OPS = "inbox-bob-finance", "inbox-carol-finance", "inbox-olga-ops"
MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"


class Depot(HttpServer):
    def __init__(self, folder):
        self.folder = folder
        flags = "--transport", "http", "--port", 0, "--file", DEPOT, "--store", "store.db"
        super().__init__("-m", "mcptoolforge", "run", *flags, env={"HAS_INBOX": 1}, cwd=folder)

    def call(self, tool, item, caller="ann", **more):
        result = self.client(token=f"agent-{caller}").call(tool, item=item, **more)
        return result["content"][0]["text"]

    def ask(self, tool, item, **more):
        """The id of the request."""
        return re.search(r"request(?: is |=)([\w-]+)", self.call(tool, item, **more))[1]

    def api(self, token, path, body=None):
        url, headers = f"{self.root}/approvals/api/{path}", {"Authorization": f"Bearer {token}"}
        response = Response("POST" if body else "GET", url, body, headers)
        assert response.status == 200, response.text
        return response.json()

    def decide(self, token, request, decision, version=1):
        return self.api(token, f"requests/{request}", {"decision": decision, "version": version})

    def open(self, page, token, place=""):
        page.goto(f"{self.root}/approvals{place}")
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        expect(page.get_by_role("button", name="Sign out")).to_be_visible()


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Depot(tmp_path_factory.mktemp("depot")) as depot:
        yield depot


@pytest.fixture
def depot(running):
    """Nothing waits when a test begins."""
    yield running
    for request in running.api("inbox-ann", "requests")["requests"]:
        decision = "withdraw" if request["can_withdraw"] else "decline"
        running.decide("inbox-ann", request["id"], decision, request["version"])


def test_a_token_is_asked_for_and_kept_until_signing_out(depot, page):
    page.goto(f"{depot.root}/approvals")
    page.get_by_label("Token").fill("agent-ann")
    button(page, "Sign in").click()
    expect(page.get_by_role("alert").filter(has_text="not valid for this inbox")).to_be_visible()
    expect(page.get_by_role("link")).to_have_count(0)

    depot.open(page, BOB)
    page.reload()
    expect(page.get_by_text("Nothing waits for you")).to_be_visible()
    button(page, "Sign out").click()
    expect(page.get_by_label("Token")).to_be_focused()
    page.reload()
    expect(page.get_by_label("Token")).to_be_visible()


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
    expect(button(euros, "Approve")).to_be_visible()
    (depot.folder / "rate").write_text("9.9")
    depot.call("convert", "euros")
    expect(euros.locator(".question")).to_have_text("Convert euros at 9.9?")
    expect(euros.get_by_role("button", name="Approve")).to_be_disabled()
    button(euros, "I have read the new version").click()
    button(euros, "Approve").click()
    expect(euros.get_by_role("status")).to_have_text("Approved, not run yet")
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
    for _ in ("Arguments", "Note"):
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
    expect(rent).to_contain_text("Settled: it happened")
    assert depot.api(OPS, "unknown") == {"writes": []}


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
    button(grant, "Revoke").click()
    expect(slip(page, "ship")).to_contain_text("Revoked")
    assert "did not run" in depot.call("ship", "three")


def test_the_history_is_filtered_and_a_row_opens(depot, page):
    asked = {item: depot.ask("refund", item, caller="dora") for item in ("paid", "refused")}
    depot.decide(BOB, asked["paid"], "approve")
    depot.decide(BOB, asked["refused"], "decline")
    depot.decide(BOB, depot.ask("reprice_all", "kept", caller="dora"), "decline")
    wait_until(lambda: done(depot.folder, "paid"))

    depot.open(page, "inbox-dora-finance")
    page.get_by_role("link", name="History").click()
    page.get_by_label("Asked by me").check()
    rows = page.locator(".gist")
    expect(rows).to_have_text(["Reprice kept?", "Refund refused?", "Refund paid?"])
    page.get_by_label("Status").select_option("Declined")
    expect(rows).to_have_text(["Reprice kept?", "Refund refused?"])
    page.get_by_label("Tool").fill("refund")
    page.keyboard.press("Enter")
    expect(rows).to_have_text(["Refund refused?"])
    page.reload()
    expect(rows).to_have_text(["Refund refused?"])
    rows.click()
    expect(slip(page, "Refund refused?")).to_contain_text("bob declined")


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

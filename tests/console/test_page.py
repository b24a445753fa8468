import json

import pytest
from console.harness import HANDSHAKE, STATELESS
from console.showcase import MARKUP
from playwright.sync_api import expect


def test_the_list_marks_reads_and_writes_and_can_be_searched(person):
    expect(person.link("add")).to_contain_text("read")
    expect(person.link("pay")).to_contain_text("write")
    expect(person.link("book")).to_have_text("book")
    person.field("Search").fill("NOTE")
    links = person.page.locator("#catalog a")
    expect(links).to_have_text(["notes://today", "notes://by/{author}"])
    person.field("Search").fill("money write")
    expect(links).to_have_text(["paywrite"])
    person.field("Search").fill("(")
    expect(person.page.locator("#catalog")).not_to_contain_text("review")


def test_a_form_is_built_from_the_schema_and_fills_the_raw_view(person):
    person.open("ship")
    expect(person.field("price")).to_have_accessible_description(
        "decimal · required What the contents are worth."
    )
    for label, text in [("city", "Oslo"), ("price", "19.90"), ("day", "2030-01-02")]:
        person.field(label).fill(text)
    person.field("speed").select_option(label="fast")
    person.field("gift").select_option(label="true")
    for size in ("4", "5"):
        person.press("Add to sizes")
        person.page.keyboard.type(size)
    person.press("Remove sizes 1")
    person.field("wrap").check()
    person.field("labels").fill('{"x": 1}')
    person.field("Kind of pet").select_option(label="cat")
    person.field("lives").fill("9")
    person.press("Set tree")
    person.page.keyboard.type("top")
    assert json.loads(person.raw.input_value()) == {
        "to": {"city": "Oslo"},
        "price": "19.90",
        "day": "2030-01-02",
        "speed": "fast",
        "gift": True,
        "sizes": [5],
        "extras": ["wrap"],
        "labels": {"x": 1},
        "pet": {"kind": "cat", "lives": 9},
        "tree": {"label": "top"},
    }
    person.press("Run")
    person.sees("Oslo 19.90 2030-01-02 fast True [5] ['wrap'] {'x': 1} Cat(kind='cat', lives=9)")


def test_the_raw_view_fills_the_form_and_is_what_is_sent(person):
    person.open("add")
    person.raw.fill('{"a": 1,')
    person.press("Run")
    expect(person.page.locator("form .problem")).to_contain_text("JSON")
    person.raw.fill('{"a": 9007199254740993, "c": null}')
    expect(person.field("a")).to_have_value("9007199254740993")
    person.field("b").fill("2")
    person.press("Run")
    person.sees("unexpected parameter 'c'")
    person.raw.fill('{"a": 9007199254740993, "b": 2}')
    person.press("Run")
    expect(person.panel.locator("pre")).to_have_text(
        ["9007199254740995", '{ "value": 9007199254740995 }']
    )


def test_resources_prompts_images_and_errors_are_shown(person):
    person.run("notes://today", "Read")
    person.sees("water the plants")
    person.run("notes://by/{author}", "Read", author="a b&c")
    person.sees("notes of a b&c")
    person.run("review", "Get", topic="the plan")
    person.sees("Please review the plan")
    person.run("picture")
    expect(person.panel.get_by_role("img")).to_have_js_property("naturalWidth", 1)
    person.run("refuse")
    person.sees("out of stock")
    expect(person.page.locator(".summary .badge")).to_have_text("error")
    person.field("as_protocol_error").select_option(label="true")
    person.press("Run")
    person.sees("Protocol error 4001")


def test_markup_stays_text_everywhere(person):
    main, made = person.page.locator("main"), person.page.locator("img, b")
    person.run("markup")
    expect(person.dialog).to_contain_text("<b>bold</b>")
    expect(person.page.locator(".heading .description")).to_have_text(MARKUP)
    assert made.count() == 0
    person.press("Confirm")
    for tab in ("Result", "Timeline", "Logs", "Wire"):
        expect(person.tab(tab)).to_contain_text("<img src=x")
        assert made.count() == 0
    for panel in ("Audit trail", "Log"):
        person.open(panel)
        expect(main).to_contain_text("<img src=x")
        assert made.count() == 0


def test_the_browser_would_refuse_markup_too(person):
    with pytest.raises(Exception, match="TrustedHTML"):
        person.page.evaluate("document.body.innerHTML = '<b>bold</b>'")


def test_a_confirmed_write_takes_only_the_keyboard(person):
    keyboard = person.page.keyboard
    person.pose(STATELESS)
    keyboard.press("/")
    keyboard.type("money")
    keyboard.press("ArrowDown")
    keyboard.press("Enter")
    keyboard.type("keys")
    keyboard.press("Control+Enter")
    expect(person.dialog.get_by_role("button", name="Decline")).to_be_focused()
    expect(person.dialog.get_by_role("button", name="Confirm")).to_be_enabled()
    keyboard.press("Tab")
    keyboard.press("Enter")
    person.sees("payments to keys: 1")
    expect(person.field("payee")).to_be_focused()
    for key in ("Tab", "Tab", "Tab", "ArrowRight"):
        keyboard.press(key)
    expect(person.page.get_by_role("tab", selected=True)).to_have_text("Timeline")


def test_the_page_follows_the_systems_colours_and_fits_a_narrow_window(person):
    person.open("ship")
    backgrounds = []
    for scheme in ("light", "dark"):
        person.page.emulate_media(color_scheme=scheme)
        colour = person.page.evaluate("getComputedStyle(document.body).backgroundColor")
        backgrounds.append(int(colour.removeprefix("rgb(").split(",")[0]))
    assert backgrounds[0] > 200 > 50 > backgrounds[1]
    person.page.set_viewport_size({"width": 380, "height": 700})
    assert person.page.evaluate("document.documentElement.scrollWidth") <= 380


def test_run_and_the_focused_field_stay_in_sight_in_a_long_form(person):
    person.page.set_viewport_size({"width": 1000, "height": 500})
    person.open("ship")
    run = person.page.get_by_role("button", name="Run")
    expect(run).to_be_in_viewport(ratio=1)
    person.field("city").focus()
    for _ in range(5):
        person.page.keyboard.press("Tab")
        field = person.page.locator(":focus").bounding_box()
        assert field["y"] + field["height"] <= run.bounding_box()["y"]


def test_checks_findings_are_listed(person):
    person.open("Check")
    card = person.page.get_by_role("listitem").filter(has_text="tool undescribed")
    expect(card.locator(".badge")).to_have_text("warning")
    expect(card).to_contain_text("It has no description")
    expect(card).to_contain_text("Give the function a docstring")


def test_a_question_outlives_a_refresh_of_the_page(person):
    person.run("pay", payee="later")
    expect(person.dialog).to_be_visible()
    person.page.reload()
    person.press("Confirm")
    person.sees("payments to later: 1")


def test_pages_to_open_sampling_and_roots(person, showcase):
    person.run("visit", url="https://example.com/sign-in")
    expect(person.dialog.get_by_role("link")).to_have_attribute(
        "href", "https://example.com/sign-in"
    )
    person.press("Accept")
    person.sees("visit: accept")
    person.run("visit", url="javascript://x/%0Aalert(1)")
    expect(person.dialog).to_contain_text("javascript://x/%0Aalert(1)")
    assert person.dialog.locator("[href]").count() == 0
    person.press("Decline")
    person.sees("visit: decline")
    person.run("consult")
    expect(person.dialog).to_contain_text("Name a colour")
    person.field("The model's reply").fill("teal")
    person.press("Send")
    person.sees(f"teal in {showcase.folder.name}")


@pytest.mark.parametrize("revision", [STATELESS, HANDSHAKE], scope="class")
class TestEitherEra:
    @pytest.fixture(autouse=True)
    def posing(self, person, revision):
        person.pose(revision)

    def test_only_a_yes_runs_a_write(self, person, revision):
        person.run("pay", payee=revision)
        expect(person.dialog).to_contain_text(f"Pay {revision}?")
        person.press("Decline")
        person.sees("declined")
        person.press("Run")
        expect(person.dialog).to_be_visible()
        person.page.keyboard.press("Escape")
        expect(person.dialog).to_be_hidden()
        person.press("Run")
        person.press("Confirm")
        person.sees(f"payments to {revision}: 1")

        asked = "input_required" if revision == STATELESS else "elicitation/create"
        message = person.tab("Wire").locator("details", has_text=f"{asked} #")
        message.locator("summary").click()
        expect(message.locator("pre")).to_contain_text(f'Pay {revision}?"')
        person.open("Audit trail")
        rows = person.page.get_by_role("row").filter(has_text=f"Pay {revision}?")
        expect(rows.locator("td:nth-child(4)")).to_have_text(["accepted", "cancelled", "declined"])

    def test_a_question_is_a_form(self, person):
        person.run("book")
        expect(person.field("row")).to_have_value("7")
        person.field("name").fill("A")
        person.press("Send")
        expect(person.field("side")).to_be_focused()
        person.field("side").select_option(label="aisle")
        person.press("Send")
        person.sees("accept Seat(name='A', row=7, side='aisle')")

    def test_progress_is_shown_and_a_call_can_be_cancelled(self, person):
        person.run("crawl")
        expect(person.page.locator(".progress")).to_have_text("1 of 4 · first page")
        expect(person.page.get_by_role("progressbar")).to_have_js_property("position", 0.25)
        person.press("Cancel call")
        person.sees("The call was cancelled")
        expect(person.tab("Timeline").get_by_role("listitem").first).to_contain_text("cancelled")

    def test_steps_and_logs_are_shown(self, person, revision):
        person.run("stages")
        expect(person.page.locator(".summary")).to_contain_text(revision)
        person.sees("staged")
        steps = person.tab("Timeline").get_by_role("listitem")
        expect(steps).to_contain_text(["stages", "fetch rows=3", "decode"])
        expect(person.tab("Logs")).to_contain_text("a logged warning")
        person.sees("a printed line")

    def test_a_tool_that_is_added_while_running_appears(self, person):
        person.run("grow")
        person.run("sprout")
        person.sees("new")

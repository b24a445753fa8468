"""What is sent is what was typed."""

import pytest
from console.harness import Number
from playwright.sync_api import expect

AMOUNT = "99999999999999.99"


def row(person, name):
    return person.page.locator(".field").filter(has=person.field(name)).last


def test_the_kinds_of_a_union_have_names_and_the_right_one_comes_back(person):
    person.open("charge")
    kind = person.field("Kind of method")
    expect(kind.locator("option")).to_have_text(
        ["with number, holder", "with iban, holder", "(left out)"]
    )
    kind.select_option(label="with iban, holder")
    person.field("iban").fill("NO93")
    person.open("add")
    person.open("charge")
    expect(person.field("iban")).to_have_value("NO93")
    expect(person.field("number")).to_be_hidden()
    assert person.sends() == {"method": {"iban": "NO93"}}


@pytest.mark.parametrize("digits", [AMOUNT, "19.90", "1e400", "-0", "123456789012345678901234"])
def test_a_number_keeps_its_digits_in_a_browser_with_no_help_for_that(person, digits):
    person.page.add_init_script("""
        const parse = JSON.parse;
        JSON.parse = (text, reviver) => parse(text, reviver && ((key, v) => reviver(key, v)));
        delete JSON.rawJSON;
    """)
    person.page.reload()
    person.open("add")
    person.raw.fill(f'{{"a": {digits}}}')
    expect(person.field("a")).to_have_value(digits)
    person.field("b").fill(digits)
    assert person.sends() == {"a": Number(digits), "b": Number(digits)}
    message = person.tab("Wire").locator("details").first
    message.locator("summary").click()
    expect(message.locator("pre")).to_contain_text(f'"a": {digits},')


def test_a_decimal_that_may_be_none_reaches_the_tool_whole(person):
    person.open("charge")
    person.field("Kind of limit").select_option(label="decimal")
    person.page.get_by_role("textbox", name="limit").fill(AMOUNT)
    person.press("Run")
    person.sees(f"None {AMOUNT} ")
    person.field("Kind of limit").select_option(label="null")
    assert person.sends() == {"limit": None}


def test_a_rejected_answer_stays_with_its_reason_and_a_decimal_arrives_whole(person):
    person.run("tip")
    for label, text in [("name", "nobody"), ("amount", AMOUNT), ("people", "0")]:
        person.field(label).fill(text)
    person.press("Send")
    reason = person.dialog.get_by_role("alert")
    expect(reason).to_contain_text("people: the value is less than the minimum of 1")
    assert "amount" not in reason.inner_text()
    expect(person.field("amount")).to_have_value(AMOUNT)
    person.field("people").fill("2")
    person.press("Send")
    expect(reason).to_contain_text("its own code may have refused it")
    person.field("name").fill("Ada")
    person.page.reload()
    expect(person.field("name")).to_have_value("Ada")
    person.press("Send")
    person.press("Confirm")
    person.sees(f"tipped {AMOUNT}")


def test_empty_and_left_out_can_both_be_sent_and_look_different(person):
    person.open("charge")
    states = [row(person, name).locator(".state") for name in ("memo", "notify", "tags")]
    for state in states:
        expect(state).to_have_text("left out")
    expect(person.field("memo")).to_have_css("border-top-style", "dashed")
    expect(row(person, "notify").get_by_text('default: ["mail"]')).to_be_visible()
    person.field("mail").check()
    person.field("mail").uncheck()
    person.press("Make empty memo")
    person.press("Make empty tags")
    for state in states:
        expect(state).to_have_text("empty")
    expect(person.field("memo")).to_have_css("border-top-style", "solid")
    assert person.sends() == {"memo": "", "notify": [], "tags": []}
    person.field("memo").press("Backspace")
    person.press("Leave out notify")
    person.press("Leave out tags")
    assert person.sends() == {}


def test_raw_json_with_a_typo_is_kept_until_it_is_corrected_or_discarded(person):
    typo = '{"a": 1, "b": 22,'
    person.open("add")
    person.field("a").fill("7")
    person.raw.fill(typo)
    expect(person.field("a")).to_be_disabled()
    person.page.reload()
    expect(person.raw).to_have_value(typo)
    expect(person.field("a")).to_be_disabled()
    person.press("Discard the raw edits")
    person.field("b").fill("2")
    assert person.sends() == {"a": Number("7"), "b": Number("2")}


def test_what_is_sent_as_text_or_is_not_in_the_schema_is_pointed_out(person):
    person.open("add")
    person.raw.fill('{"c": 1}')
    expect(row(person, "c")).to_contain_text("The schema does not have this field.")
    person.field("a").fill("1,5")
    expect(row(person, "a").get_by_text("This is not a number")).to_be_visible()
    person.field("a").fill("15")
    expect(row(person, "a").get_by_text("This is not a number")).to_be_hidden()


def test_keys_of_digits_are_sent_in_the_order_typed(person):
    person.open("ship")
    person.raw.fill('{"labels": {"b": 1, "10": 2, "2": 3}, "7": {"3": 0, "\\u0031": 0}, "5": 0}')
    for _ in ("as typed", "as the form has rewritten it"):
        sent = person.sends()
        assert list(sent)[:3] == ["labels", "7", "5"]
        assert (list(sent["labels"]), list(sent["7"])) == (["b", "10", "2"], ["3", "1"])
        person.field("city").fill("Oslo")

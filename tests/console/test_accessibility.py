"""axe-core finds no serious fault on any page of the console."""

import pytest
from console.harness import STATELESS
from inbox.harness import AXE, serious_faults
from playwright.sync_api import expect

pytestmark = [
    pytest.mark.skipif(not AXE.exists(), reason="`make test-console` installs axe-core"),
    pytest.mark.timeout(300),
]


@pytest.mark.parametrize(("scheme", "width"), [("light", 1200), ("dark", 390)])
def test_no_page_has_a_serious_fault(person, showcase, scheme, width):
    page, faults = person.page, {}
    page.emulate_media(color_scheme=scheme)
    page.set_viewport_size({"width": width, "height": 600})

    def check(name):
        if found := serious_faults(page):
            faults[name] = found

    person.open("ship")
    person.press("Run")
    person.sees("missing required")
    check("a form and an error")
    person.raw.fill("{")
    check("a locked form")

    person.run("stages")
    person.sees("staged")
    for tab in ("Result", "Timeline", "Wire", "Logs"):
        person.tab(tab)
        check(tab)
    person.tab("Result")

    for tool in ("payroll", "book"):
        person.run(tool)
        expect(page.get_by_role("button", name="Decline")).to_be_enabled()
        check(f"the dialog of {tool}")
        person.press("Decline")
        person.sees("decline")

    person.run("crawl")
    expect(page.locator(".progress")).to_contain_text("first page")
    check("a running call")
    person.press("Cancel call")

    person.pose(STATELESS, asks=False, apps=False)
    person.run("pay", payee=scheme)
    person.sees("did not run")
    shown = {"Approvals": scheme, "Audit trail": scheme, "Check": "undescribed", "Log": "sent"}
    for title, text in shown.items():
        person.open(title)
        expect(page.locator("main")).to_contain_text(text)
        check(title)
    person.pose(STATELESS)

    page.goto(showcase.url.partition("?")[0])
    check("no token")
    assert faults == {}

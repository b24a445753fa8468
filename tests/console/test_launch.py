"""One `dev` session is one launch, however often its server restarts."""

import pytest
from console.harness import STATELESS, Person, running_dev
from inbox.harness import button, slip
from playwright.sync_api import expect

SERVER = """
from mcptoolforge import MCPServer

server = MCPServer("till")

@server.write(confirm="Pay {payee}?")
def pay(payee: str) -> str:
    with open("ledger", "a") as ledger:
        print("paid", payee, file=ledger)
    return f"paid {payee}"
"""


@pytest.fixture(scope="module")
def till(tmp_path_factory):
    folder = tmp_path_factory.mktemp("till")
    (folder / "server.py").write_text(SERVER)
    (folder / "ledger").touch()
    with running_dev(folder, "--store", "store.db") as dev:
        dev.wait_for("server", status="ready")
        yield dev


def restart(person, dev, how):
    before = dev.newest()
    if how == "save":
        pytest.importorskip("watchfiles")
        with (dev.folder / "server.py").open("a") as file:
            file.write("# Saved.\n")
    else:
        person.press("Restart")
    person.wait_until_ready(before)
    expect(person.status).to_contain_text("Ready")


def times(dev, line):
    return (dev.folder / "ledger").read_text().splitlines().count(line)


@pytest.mark.parametrize("how", ["save", "button"])
def test_a_yes_on_the_page_outlasts_a_restart(page, till, how):
    person = Person(page, till)
    person.pose(STATELESS, asks=False, apps=False)
    person.run("pay", payee=how)
    person.sees("did not run")
    person.open("Approvals")
    request = slip(page, f"Pay {how}?")
    button(request, "Confirm").click()
    expect(request).to_contain_text("runs when the same call is made again")
    restart(person, till, how)
    assert till.call("pay", payee=how) == f"paid {how}"
    assert times(till, f"paid {how}") == 1


def test_a_card_that_is_confirmed_after_a_restart_pays_once(page, till):
    person = Person(page, till)
    person.pose(STATELESS, asks=False)
    person.run("pay", payee="Ann")
    card = page.frame_locator("iframe")
    expect(button(card, "Confirm")).to_be_visible()
    restart(person, till, "button")
    button(card, "Confirm").click()
    expect(card.get_by_label("Result")).to_have_text("paid Ann")
    assert times(till, "paid Ann") == 1

"""The Approvals page's buttons, for the caller's own yes and for other people's."""

import contextlib
import sqlite3

import pytest
from console.harness import HANDSHAKE, STATELESS, Person, running_dev
from inbox.harness import button, slip
from playwright.sync_api import expect

pytest.importorskip("dbos", reason="needs the tasks extra")

SERVER = """
from mcptoolforge import MCPServer
from mcptoolforge.rules import Approval

server = MCPServer("office")

@server.write(confirm="Ship {item}?")
def ship(item: str) -> str:
    return f"shipped {item}"

@server.write(confirm="Refund {item}?", rules=[Approval(by="finance", count=2)])
def refund(item: str) -> str:
    with open("ledger", "a") as ledger:
        print(item, file=ledger)
    return f"refunded {item}"
"""


@pytest.fixture(scope="module")
def office(tmp_path_factory):
    folder = tmp_path_factory.mktemp("office")
    (folder / "server.py").write_text(SERVER)
    with running_dev(folder, "--store", "store.db") as dev:
        dev.wait_for("server", status="ready")
        yield dev


@pytest.fixture
def person(page, office):
    yield Person(page, office)
    office.request("/api/cancel", {})


def audit_row(person, question):
    person.open("Audit trail")
    return person.page.get_by_role("row").filter(has_text=question)


def test_the_developer_plays_each_approver(person, office):
    person.pose(STATELESS)
    person.run("refund", item="lamp")
    person.open("Approvals")
    lamp = slip(person.page, "Refund lamp?")
    expect(lamp).to_contain_text("You play the approvers")
    button(lamp, "Approve").dblclick()
    expect(lamp).to_contain_text("1 of 2 agreed")
    assert not (office.folder / "ledger").exists()
    button(lamp, "Approve").click()
    expect(lamp.get_by_role("status")).to_have_text("Done")
    person.open("refund")
    person.sees("refunded lamp")
    assert (office.folder / "ledger").read_text() == "lamp\n"


def test_a_request_outlasts_a_restart_and_is_declined_with_a_note(person):
    person.pose(HANDSHAKE)
    person.run("refund", item="easel")
    person.sees("has not run yet")
    person.pose(STATELESS)
    person.open("Approvals")
    easel = slip(person.page, "Refund easel?")
    easel.get_by_label("Note").fill("No receipt.")
    button(easel, "Decline").click()
    expect(easel.get_by_role("status")).to_have_text("Declined")
    expect(audit_row(person, "Refund easel?")).to_contain_text("Note: No receipt.")


def test_a_request_that_expires_ends_its_call(person, office):
    person.pose(STATELESS)
    person.run("refund", item="stool")
    person.open("Approvals")
    stool = slip(person.page, "Refund stool?")
    expect(button(stool, "Approve")).to_be_visible()
    with contextlib.closing(sqlite3.connect(office.folder / "store.db", 60)) as store, store:
        store.execute("UPDATE mcptoolforge_approvals SET expires = 1 WHERE status = 'waiting'")
    expect(stool.get_by_role("status")).to_have_text("Expired")
    expect(audit_row(person, "Refund stool?")).to_contain_text("expired")
    person.open("refund")
    person.sees("Nobody approved it in time")


def test_the_callers_own_yes_is_given_on_the_page_or_in_the_card(person):
    person.pose(STATELESS, asks=False, apps=False)
    person.run("ship", item="tea")
    person.sees("did not run")
    person.open("Approvals")
    tea = slip(person.page, "Ship tea?")
    button(tea, "Confirm").click()
    expect(tea.get_by_role("status")).to_have_text("Confirmed, not run yet")
    person.run("ship", item="tea")
    person.sees("shipped tea")

    person.pose(STATELESS, asks=False)
    person.run("ship", item="jam")
    card = person.page.frame_locator("iframe")
    button(card, "Confirm").click()
    expect(card.get_by_label("Result")).to_have_text("shipped jam")


def test_an_answer_to_no_request_is_refused(office):
    office.wait_for("server", status="ready")
    status, _, text = office.request("/approvals/api/requests/x", {"decision": "approve"})
    assert (status, "There is no such request" in text) == (404, True)

"""A task is followed to its end, past a cancellation and past a restart."""

import pytest
from console.harness import Person, running_dev
from inbox.harness import button, slip
from playwright.sync_api import expect

pytest.importorskip("dbos", reason="needs the tasks extra")

SERVER = """
import asyncio, os
from mcptoolforge import Context, MCPServer
from mcptoolforge.rules import Approval

server = MCPServer("exporter")

async def work(until: str, ctx: Context) -> str:
    ctx.report_progress(1, 2, "half done")
    while not os.path.exists(until):
        await asyncio.sleep(0.01)
    print("a late print")
    return "exported"

server.add_write(work, name="export", confirm="Export?", task="required")
server.add_read(work, name="survey", task="required")

@server.write(confirm="Refund {item}?", rules=[Approval(by="finance")])
def refund(item: str) -> str:
    return f"refunded {item}"
"""


@pytest.fixture(scope="module")
def exporter(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exporter")
    (folder / "server.py").write_text(SERVER)
    with running_dev(folder, "--store", "store.db") as dev:
        dev.wait_for("server", status="ready")
        yield dev


@pytest.fixture
def person(page, exporter):
    yield Person(page, exporter)
    exporter.request("/api/cancel", {})


def begin_export(person, until):
    person.run("export", until=until)
    person.press("Confirm")
    expect(person.page.locator(".progress")).to_contain_text("half done")


def ask_for_refund(person, item):
    person.run("refund", item=item)
    expect(person.link("Approvals")).to_contain_text("1")
    expect(person.tab("Wire")).to_contain_text("tasks/get")
    person.tab("Result")


def save(dev):
    before = dev.newest()
    (dev.folder / "server.py").write_text(f"{SERVER}\n# {before}")
    dev.wait_for("server", before, status="ready")


def test_a_task_is_confirmed_and_followed_to_its_end(person, exporter):
    begin_export(person, "go")
    (exporter.folder / "go").touch()
    person.sees("exported")
    expect(person.tab("Wire")).to_contain_text("tasks/get")


def test_a_cancelled_write_is_still_running_and_then_has_its_result(person, exporter):
    begin_export(person, "later")
    person.press("Cancel call")
    expect(person.outcome).to_have_text("still running")

    before = exporter.newest()
    person.run("survey", until="never")
    expect(person.page.locator(".progress")).to_contain_text("half done")
    (exporter.folder / "later").touch()
    exporter.wait_for("late", before, outcome="ok")
    person.press("Cancel call")
    expect(person.outcome).to_have_text("stopped")
    expect(person.tab("Logs")).not_to_contain_text("a late print")
    wire = [each for each in exporter.entries(before) if each["kind"] == "wire"]
    [result] = [each for each in wire if "exported" in each["text"]]
    assert result["call"] == exporter.wait_for("call", before)["call"] - 1

    person.open("export")
    expect(person.outcome).to_have_text("ok")
    person.sees("a late print")
    expect(person.tab("Result")).to_contain_text("exported")


def test_a_save_leaves_a_request_waiting_and_its_call_gets_the_result(person, exporter):
    ask_for_refund(person, "lamp")
    save(exporter)
    expect(person.outcome).to_have_text("running")
    person.open("Approvals")
    button(slip(person.page, "Refund lamp?"), "Approve").click()
    person.open("refund")
    person.sees("refunded lamp")


def test_cancel_says_that_it_has_withdrawn_the_request(person):
    ask_for_refund(person, "desk")
    person.press("Cancel call")
    person.sees("any request that waited for it was withdrawn")
    expect(person.outcome).to_have_text("stopped")
    expect(person.link("Approvals")).to_have_text("Approvals")


def test_a_host_with_a_handshake_leaves_the_request_waiting(person):
    ask_for_refund(person, "sofa")
    person.pose("2025-11-25")
    expect(person.outcome).to_have_text("not followed")
    expect(person.link("Approvals")).to_contain_text("1")


def test_a_save_that_empties_a_memory_store_says_so(page, tmp_path):
    (tmp_path / "server.py").write_text(SERVER)
    with running_dev(tmp_path, "--store", "memory://") as dev:
        person = Person(page, dev)
        ask_for_refund(person, "vase")
        save(dev)
        person.sees("no longer has this call's task, or any request that waited for it")
        person.open("Approvals")
        expect(page.locator("main")).to_contain_text("a restart drops every request that waits")

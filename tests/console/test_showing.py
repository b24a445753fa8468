"""What the pages say is so, and what matters is in sight."""

import contextlib
import os
import shlex
import sqlite3
import subprocess
import sys

import pytest
from console.harness import HANDSHAKE, PATIENCE, STATELESS
from playwright.sync_api import expect


@pytest.mark.parametrize(
    ("tool", "ending", "outcome", "result"),
    [
        ("slow_write", "works", "ok", "it is done"),
        ("slow_write", "fails", "error", "it went wrong"),
        ("slow_ungated", "works", "ok", "it is done"),
        ("slow_ungated", "fails", "error", "it went wrong"),
    ],
)
def test_a_write_that_outlives_cancel_shows_its_own_end(
    person, showcase, tool, ending, outcome, result
):
    go = f"{tool}-{ending}"
    person.run(tool, until=go)
    if tool == "slow_write":
        person.press("Confirm")
    expect(person.page.locator(".progress")).to_contain_text("begun")
    person.press("Cancel call")
    expect(person.outcome).to_have_text("still running")
    expect(person.page.get_by_role("button", name="Run")).to_be_focused()

    before = showcase.newest()
    person.run("crawl")
    expect(person.page.locator(".progress")).to_contain_text("first page")
    (showcase.folder / go).touch()
    showcase.wait_for("late", before, outcome=outcome)
    person.press("Cancel call")
    expect(person.tab("Logs")).to_contain_text("the crawl was stopped")
    expect(person.panel).not_to_contain_text("late")
    expect(person.tab("Timeline")).not_to_contain_text("late")
    expect(person.outcome).to_have_text("stopped")

    person.open(tool)
    expect(person.outcome).to_have_text(outcome)
    expect(person.tab("Result")).to_contain_text(result)
    expect(person.tab("Timeline")).to_contain_text("late step")
    expect(person.tab("Logs")).to_contain_text("a late print")


def test_a_write_that_is_cut_off_is_not_called_stopped(person):
    person.run("slow_cut_off", until="never")
    expect(person.page.locator(".progress")).to_contain_text("begun")
    person.press("Cancel call")
    expect(person.outcome).to_have_text("unknown")
    person.sees("Check whether it took effect")


def test_a_read_that_blocks_is_stopped_and_keeps_its_own_log(person, showcase):
    person.run("block", until="unblocked")
    expect(person.tab("Logs")).to_contain_text("blocking")
    person.press("Cancel call")
    expect(person.outcome).to_have_text("stopped")
    person.run("stages")
    expect(person.outcome).to_have_text("running")
    (showcase.folder / "unblocked").touch()
    expect(person.outcome).to_have_text("ok")
    person.sees("a printed line")
    expect(person.panel).not_to_contain_text("block")
    expect(person.tab("Wire")).not_to_contain_text("block")

    person.open("block")
    expect(person.tab("Logs").locator("pre")).to_have_count(3)
    expect(person.tab("Result")).to_have_text("The call was cancelled.")
    expect(person.outcome).to_have_text("stopped")


@pytest.mark.parametrize("no", ["Decline", "Cancel"])
def test_the_note_with_a_no_is_kept_and_told_to_the_model(person, no):
    person.run("pay", payee=f"noted {no}")
    person.field("Note").fill("Wrong account.")
    person.press(no)
    person.sees("Their note: Wrong account.")
    person.open("Audit trail")
    row = person.page.get_by_role("row").filter(has_text=f"Pay noted {no}?")
    expect(row).to_contain_text("Note: Wrong account.")


def test_a_table_lines_up_in_the_dialog_and_in_the_trail(person):
    def check(within):
        table = within.get_by_role("group", name="Table")
        expect(table.locator("td")).to_have_text(["山田 花子", "1,250.00", '"a | b"', "7.50"])
        boxes = [cell.bounding_box() for cell in table.locator(".amount").all()]
        assert len(boxes) == 3 and len({box["x"] for box in boxes}) == 1
        expect(within.locator(".added")).to_have_text("+new")
        expect(within).not_to_contain_text("```")

    person.run("payroll")
    check(person.dialog)
    person.press("Decline")
    person.open("Audit trail")
    check(person.page.locator("main"))


def test_a_restart_says_that_it_has_closed_a_question(person):
    person.run("pay", payee="interrupted")
    expect(person.dialog).to_be_visible()
    person.page.locator("#restart").dispatch_event("click")
    person.sees("Its question was closed with no answer.")
    expect(person.status).to_contain_text("Ready")


# What "Pose as" shows each time that the server's status is drawn.
NOTE_POSES = """() => {
    window.poses = [];
    const note = () => window.poses.push(document.querySelector("#revision").value);
    new MutationObserver(note).observe(document.querySelector("#status"), { childList: true });
}"""


def test_a_write_that_outlives_a_restart_shows_its_end_and_the_pose_holds(person, showcase):
    person.run("slow_write", until="restarted")
    person.press("Confirm")
    expect(person.page.locator(".progress")).to_contain_text("begun")
    person.page.evaluate(NOTE_POSES)
    before = showcase.newest()
    person.field("Pose as").select_option(HANDSHAKE)
    showcase.wait_for("late", before, outcome="running")
    (showcase.folder / "restarted").touch()
    person.sees("it is done")
    expect(person.outcome).to_have_text("ok")
    expect(person.status).to_contain_text("Ready")
    assert set(person.page.evaluate("window.poses")) == {HANDSHAKE}
    person.pose(STATELESS)


def approve_in_a_terminal(command, folder):
    """With no virtual environment on the path."""
    keyboard, terminal = os.openpty()
    with (
        open(keyboard, "r+b", buffering=0) as screen,
        open(terminal) as stream,
        subprocess.Popen(
            shlex.split(command), cwd=folder, env={}, stdin=stream, stdout=stream, stderr=stream
        ) as process,
    ):
        stream.close()
        shown = b""
        while b"[y/" not in shown:
            shown += screen.read(1000)
        screen.write(b"y\n")
        assert process.wait(PATIENCE) == 0


@pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX terminal")
def test_a_request_for_approval_is_followed_from_its_command_to_its_end(person, showcase, tmp_path):
    def outcome(payee):
        return person.page.get_by_role("row").filter(has_text=f"Pay {payee}?").locator(".badge")

    person.pose(STATELESS, asks=False, apps=False)
    person.run("pay", payee="unasked")
    person.sees(" approve ")
    [command] = [line for line in person.panel.inner_text().splitlines() if " approve " in line]
    person.run("pay", payee="forgotten")
    expect(person.link("Approvals")).to_contain_text("2")

    person.open("Audit trail")
    expect(outcome("unasked")).to_have_text("awaiting approval")
    approve_in_a_terminal(command, tmp_path)
    expect(outcome("unasked")).to_have_text("approved, not yet run")
    with contextlib.closing(sqlite3.connect(showcase.folder / "store.db")) as store, store:
        store.execute("UPDATE mcptoolforge_approvals SET expires = 1 WHERE status = 'waiting'")
    expect(outcome("forgotten")).to_have_text("expired")
    person.run("pay", payee="unasked")
    person.sees("payments to unasked: 1")
    person.open("Audit trail")
    expect(outcome("unasked")).to_have_text("ok")
    person.pose(STATELESS)


def test_an_error_comes_into_sight_under_a_long_form(person):
    person.page.set_viewport_size({"width": 1000, "height": 500})
    person.open("ship")
    person.field("city").press("Control+Enter")
    expect(person.panel.get_by_text("missing required parameter")).to_be_in_viewport()
    person.raw.fill("{")
    person.page.locator("article h2").scroll_into_view_if_needed()
    expect(person.page.locator("form .problem")).to_be_in_viewport(ratio=1)


def test_the_focus_stays_after_show_all_and_as_lines_arrive(person, showcase):
    person.run("chatter", lines="1", until="more", length="100001")
    summary = person.tab("Wire").locator("summary").first
    summary.focus()
    (showcase.folder / "more").touch()
    expect(person.outcome).to_have_text("ok")
    expect(summary).to_be_focused()
    person.tab("Result").get_by_role("button", name="Show all").first.click()
    expect(person.panel.locator("pre").first).to_be_focused()

    person.open("Log")
    summary = person.page.locator("summary").first
    summary.focus()
    showcase.call("payments", payee="a new line")
    expect(person.page.locator("main")).to_contain_text("a new line has 0")
    expect(summary).to_be_focused()


def test_a_refresh_keeps_the_arguments(person):
    person.open("ship")
    person.field("city").fill("Oslo")
    person.page.reload()
    expect(person.field("city")).to_have_value("Oslo")


def test_every_page_fits_a_phone(person, showcase):
    name = showcase.call("define", name="long_" * 20, schema={"type": "object"})
    person.page.set_viewport_size({"width": 390, "height": 700})
    person.run("pay", payee="w" * 200)
    person.press("Decline")
    person.sees("declined")
    pages = {"Audit trail": "w" * 200, "Check": name, "Log": "tools/call", "charge": "memo"}
    for title, text in (pages | {name: name}).items():
        person.open(title)
        expect(person.page.locator("main")).to_contain_text(text)
        overflow = "node => node.scrollWidth - node.clientWidth"
        assert person.page.locator("html").evaluate(overflow) == 0, title
        assert person.page.locator("main").evaluate(overflow) == 0, title


# Last, since every page that opens after it has all those lines to read.
def test_a_log_says_that_it_has_dropped_lines(person, showcase):
    person.run("chatter", lines="1")
    expect(person.tab("Logs")).to_contain_text("the last line")
    expect(person.panel).not_to_contain_text("dropped")
    person.tab("Result")
    person.run("chatter", lines="5001")
    expect(person.tab("Logs")).to_contain_text("Earlier entries were dropped")
    person.open("Log")
    expect(person.page.locator("main")).to_contain_text("Earlier entries were dropped")
    # The console has forgotten some too, and tells a page that opens now.
    assert showcase.wait_for("gap")


def test_a_refresh_keeps_each_result_however_much_was_logged(person):
    person.run("stages")
    person.sees("staged")
    person.run("chatter", lines="6000", length="7")
    person.sees("xxxxxxx")
    person.page.reload()
    person.sees("xxxxxxx")
    expect(person.tab("Timeline").get_by_role("listitem")).to_contain_text(["ok"])
    person.open("stages")
    expect(person.panel.get_by_role("listitem")).to_contain_text(["stages", "fetch", "decode"])
    expect(person.tab("Logs")).to_contain_text("Earlier entries were dropped")
    expect(person.tab("Result")).to_contain_text("staged")

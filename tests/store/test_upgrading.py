"""The real first release and today's code, on one store."""

import asyncio
import contextlib
import re

import pytest
from support.jobs import confirmed, text_of
from support.office import ASKS, Office
from support.release import first_release as first_release
from support.stdio import wait_until

from mcptoolforge._cli.stores import opened

pytestmark = pytest.mark.parametrize("url", ["sqlite", "postgres"], indirect=True)


def format_of(office):
    with contextlib.closing(opened(office.store)) as store:
        asyncio.run(store.approvals.waiting())
        return store.database.format


@pytest.mark.parametrize("tool", ["pay", "log"])
def test_a_process_of_format_1_ends_its_write_and_begins_no_other(
    url, tmp_path, first_release, tool
):
    office = Office(tmp_path, url)
    with office.start(env=first_release, capabilities=ASKS) as old:
        for number in range(7):  # Enough for PostgreSQL's driver to prepare the statements.
            old.result("tools/call", confirmed(old, "pay", what=str(number)))
        late = confirmed(old, "pay", what="late")
        running = old.send("tools/call", confirmed(old, "pay", what="running", hold=True))
        office.wait_for("running")
        with office.start(capabilities=ASKS) as new:
            assert text_of(new.call("log", what="new")) == "new"
            office.go_on()
            assert text_of(old.reply(running)["result"]) == "running"
            params = late if tool == "pay" else {"name": "log", "arguments": {"what": "late"}}
            assert "cannot be used" in text_of(old.result("tools/call", params))
            assert "late" not in office.done
            assert text_of(new.result("tools/call", late)) == "late"
    assert office.audit() == [("accepted", "ok")] * 8 + [("not asked", "ok"), ("accepted", "ok")]


def test_commands_leave_format_1_as_it_is_and_its_approvals_hold(url, tmp_path, first_release):
    office = Office(tmp_path, url)
    assert office.audit() == []
    with office.start(env=first_release) as old:
        waiting = {what: old.call("pay", what=what) for what in ("now", "never", "later")}
        assert len(re.findall("Pay .*", office.command("approve").stdout)) == 3
        for what, result in waiting.items():
            office.approve(result, what != "never")
        assert office.audit()[1] == ("declined", "not run")
        assert text_of(old.call("pay", what="now")) == "now"
        old.start_call("log", what="cut off", hold=True)
        office.wait_for("cut off")
    assert format_of(office) == 1
    with office.start(env={"ANOTHER": "launch"}) as new:
        assert text_of(new.call("pay", what="later")) == "later"
        assert new.call("pay", what="now")["_meta"]["mcptoolforge/repeat"]
        assert "declined" in text_of(new.call("pay", what="never"))
    assert format_of(office) == 2
    assert sorted(office.audit()) == [
        *[("approved", "ok")] * 2,
        ("declined", "not run"),
        ("not asked", "unknown"),
    ]


def test_old_records_are_purged_while_writes_go_on(url, tmp_path, first_release):
    office = Office(tmp_path, url)
    with office.start(env=first_release) as old:
        old.call("log", what="recent")
    with contextlib.closing(opened(url)) as store:
        fill = (
            "INSERT INTO mcptoolforge_audit WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL"
            " SELECT i + 1 FROM n WHERE i < 20000)"
            " SELECT 'old' || i, 'office', i, 'local', 'pay', '{}', NULL, 'accepted', 'ok' FROM n"
        )
        store.database.transact(lambda each: each.change(fill))

        def left():
            count = "SELECT count(*) FROM mcptoolforge_audit"
            return store.database.transact(lambda each: each.rows(count), writes=False)[0][0]

        with office.start() as new:
            assert text_of(new.call("log", what="new")) == "new"
            wait_until(lambda: left() == 1, 60)

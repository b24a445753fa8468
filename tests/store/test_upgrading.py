"""The real earlier releases and today's code, on one store."""

import contextlib
import sqlite3

import psycopg
import pytest
from support.jobs import confirmed, text_of
from support.office import ASKS, FILE, Office
from support.release import first_release as first_release
from support.release import older_release as older_release
from support.stdio import wait_until

from mcptoolforge._cli.stores import opened
from mcptoolforge.errors import StoreError

pytestmark = pytest.mark.parametrize("url", ["sqlite", "postgres"], indirect=True)


def sql(url, statement):
    """Runs it in the store as it is, whatever its format."""
    is_postgres = url.startswith("postgres")
    connect = psycopg.connect if is_postgres else sqlite3.connect
    with contextlib.closing(connect(url.removeprefix("sqlite:///"))) as connection:
        cursor = connection.execute(statement)
        rows = cursor.description and cursor.fetchall()
        connection.commit()
        return rows


def format_of(url):
    return sql(url, "SELECT format FROM mcptoolforge_meta")[0][0]


@pytest.mark.parametrize("tool", ["pay", "log"])
def test_an_older_process_ends_its_write_and_begins_no_other(url, tmp_path, older_release, tool):
    office = Office(tmp_path, url)
    with office.start(env=older_release[1], capabilities=ASKS) as old:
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
            verify = ("audit", "--file", FILE, "--verify")
            wait_until(lambda: "\n0 events are not yet" in office.command(*verify).stdout, 60)
    assert office.audit() == [("accepted", "ok")] * 8 + [("not asked", "ok"), ("accepted", "ok")]


def test_commands_leave_an_older_server_running(url, tmp_path, older_release):
    number, environment = older_release
    office = Office(tmp_path, url)
    assert office.audit() == []
    with office.start(env=environment) as old:
        old.call("log", what="before")
        old.call("pay", what="waits")
        listed = office.command("approve", "--store", url)
        if url.startswith("sqlite"):
            assert "Pay waits" in listed.stdout
            assert office.audit() == [("not asked", "ok"), ("not asked", "awaiting approval")]
        else:
            assert "Start an upgraded server first" in listed.stderr
        with contextlib.closing(opened(url)) as store, pytest.raises(StoreError, match="upgraded"):
            store.database.check_can_be_changed()
        assert text_of(old.call("log", what="after")) == "after"
    assert format_of(url) == number


def test_old_records_are_purged_while_writes_go_on(url, tmp_path, first_release):
    office = Office(tmp_path, url)
    with office.start(env=first_release) as old:
        old.call("log", what="recent")
    sql(
        url,
        "INSERT INTO mcptoolforge_audit WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL"
        " SELECT i + 1 FROM n WHERE i < 20000)"
        " SELECT 'old' || i, 'office', i, 'local', 'pay', '{}', NULL, 'accepted', 'ok' FROM n",
    )
    with office.start() as new:
        new.call("log", what="upgrade")
    assert sql(url, "SELECT count(*) FROM mcptoolforge_audit") == [(20001,)]
    assert office.command("retention", "--file", FILE, "--days", "90", "--yes").exit_code == 0
    with office.start() as new:
        assert text_of(new.call("log", what="new")) == "new"
        wait_until(lambda: sql(url, "SELECT count(*) FROM mcptoolforge_audit") == [(1,)], 60)


def test_a_waiting_request_survives_the_upgrade_and_runs_once(url, tmp_path, older_release):
    office = Office(tmp_path, url)
    with office.start(env=older_release[1]) as old:
        waiting = old.call("pay", what="waits")
    with office.start() as new:
        assert text_of(new.call("log", what="new")) == "new"
        office.approve(waiting)
        assert text_of(new.call("pay", what="waits")) == "waits"
        assert "must confirm" in text_of(new.call("pay", what="waits"))
    assert office.done == ["new", "waits"]

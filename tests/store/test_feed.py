"""`audit --events`: a reader who goes on from its cursor gets each event once."""

import json
import shutil
import time

import pytest
from store.trails import EVENTS, failure, only_sqlite, success
from store.trails import shop as shop
from support.project_cli import invoke

from mcptoolforge import ConfigurationError, MCPServer, OutcomeUnknownError
from mcptoolforge._store import chain
from mcptoolforge.audit import AuditTrail
from mcptoolforge.rules import Allow
from mcptoolforge.testing import MCPTestClient

TABLES = ("events", "heads")


def feed(shop, cursor=None, status=0):
    result = shop.audit("--events", *(["--after", cursor] if cursor else []))
    assert result.exit_code == status, result.stderr
    return list(map(json.loads, result.stdout.splitlines()))


def events_in(lines):
    return [line for line in lines if line["type"] == "event"]


def links_in(lines):
    return [line["link"] for line in events_in(lines)]


def test_a_reader_can_go_on_after_any_line(shop, monkeypatch):
    monkeypatch.setattr(chain, "BATCH", 2)
    shop.serve(2, reads=1)
    lines = feed(shop)
    assert [line["type"] for line in lines] == ["start", *["event"] * 6, "head"]
    claimed = lines[2]
    assert (claimed["kind"], claimed["tool"]) == ("claimed", "refund")
    assert claimed["arguments"] == {"order": 0, "amount": 10}
    for count, line in enumerate(lines, 1):
        rest = feed(shop, f"\ufeff{line['cursor']}\r\n")
        assert events_in(lines[:count] + rest) == events_in(lines)
    assert list(AuditTrail("shop", shop.store).events()) == lines


@pytest.mark.parametrize("shop", ["postgres"], indirect=True)
def test_an_event_that_commits_after_a_later_one_is_not_missed(shop):
    import psycopg

    shop.serve(1)
    with psycopg.connect(shop.store) as slow:
        slow.execute(
            f"INSERT INTO {EVENTS} (server, at, kind, record, outcome, details)"
            f" VALUES ('shop', {time.time()}, 'a kind of the future', 'slow', 'ok', '{{}}')"
        )
        shop.serve(1)
        before = feed(shop)
    [late] = events_in(feed(shop, before[-1]["cursor"]))
    assert (late["kind"], late["link"]) == ("a kind of the future", 6)
    assert late["proof"]["number"] < before[-2]["proof"]["number"]


def test_one_cursor_covers_every_server_in_a_store(shop):
    def everything(*flags):
        result = invoke("audit", "--events", "--store", shop.store, *flags, cwd=shop.folder)
        return list(map(json.loads, success(result).splitlines()))

    def named(lines):
        return sorted((line["server"], line["link"]) for line in events_in(lines))

    shop.serve(1)
    first = everything()
    bank = MCPServer("bank")
    bank.add_write(lambda: "paid", "pay")
    client = MCPTestClient(bank, store=shop.store, answers="accept")
    shop.clients.append(client)
    client.call_tool("pay")
    client._store.chain.catch_up()
    shop.serve(1)
    second = everything("--after", first[-1]["cursor"])
    assert named(second) == [("bank", 1), ("bank", 2), ("shop", 4), ("shop", 5)]
    for count, line in enumerate(second, 1):
        assert named(second[:count] + everything("--after", line["cursor"])) == named(second)
    assert "not here" in failure(shop.audit("--events", "--after", second[-1]["cursor"]))


def test_a_purge_is_told_once(shop):
    shop.serve(2, days_ago=10)
    lines = feed(shop)
    success(shop.command("retention", "--days", "5", "--yes"))
    shop.serve(1)
    result = shop.audit("--events", "--after", lines[2]["cursor"])
    assert "Retention has removed events 3 to 5" in result.stderr
    rest = feed(shop, lines[2]["cursor"], status=3)
    assert feed(shop)[0]["type"] == "purged"
    assert (rest[0]["type"], links_in(rest)) == ("purged", [6, 7, 8])
    for cursor in (rest[0]["cursor"], lines[-1]["cursor"]):
        again = feed(shop, cursor)
        assert (again[0]["type"], links_in(again)) == ("start", [6, 7, 8])


def test_so_is_a_purge_while_the_feed_is_read(shop, monkeypatch):
    shop.serve(2, days_ago=10)
    success(shop.command("retention", "--days", "5", "--yes"))
    monkeypatch.setattr(chain, "BATCH", 2)
    lines = AuditTrail("shop", shop.store).events()
    got = [next(lines) for _ in range(3)]
    shop.serve(0, reads=1)
    got += lines
    assert [line["type"] for line in got] == ["start", "event", "event", "purged", "event", "head"]
    assert "events 3 to 5" in got[3]["message"]


def test_an_event_that_somebody_removed_is_not_skipped_in_silence(shop):
    shop.serve(2)
    shop.edit(f"DELETE FROM {EVENTS} WHERE link IN (2, 5)")
    lines = feed(shop, status=3)
    types = [line["type"] for line in lines]
    assert types == ["start", "event", "missing", "event", "event", "missing", "head"]
    assert links_in(feed(shop, lines[2]["cursor"], status=3)) == [3, 4]


def named(lines):
    return [(line["record"], line["kind"]) for line in events_in(lines)]


def back_up(shop):
    shop.edit(*(f"CREATE TABLE old_{e} AS SELECT * FROM mcptoolforge_{e}" for e in TABLES))


def restore(shop):
    overriding = "OVERRIDING SYSTEM VALUE" if shop.store.startswith("postgres") else ""
    shop.edit(
        *(f"DELETE FROM mcptoolforge_{each}" for each in TABLES),
        f"INSERT INTO {EVENTS} {overriding} SELECT * FROM old_events",
        "INSERT INTO mcptoolforge_heads SELECT * FROM old_heads",
    )
    shop.forget_what_was_seen()


@pytest.mark.parametrize("shop", ["postgres"], indirect=True)
def test_events_that_committed_out_of_order_do_not_come_again_after_a_restore(shop, caplog):
    import psycopg

    def event(record):
        return (
            f"INSERT INTO {EVENTS} (server, at, kind, record, outcome, details)"
            f" VALUES ('shop', {time.time()}, 'ended', '{record}', 'ok', '{{}}')"
        )

    shop.serve(1)
    with psycopg.connect(shop.store) as slow:
        slow.execute(event("late"))
        slow.execute(event("later"))
        shop.serve(1)
    back_up(shop)
    before = feed(shop)
    assert named(before)[-2:] == [("late", "ended"), ("later", "ended")]
    restore(shop)
    shop.serve(1)
    after = feed(shop, before[-1]["cursor"], status=3)
    assert sorted(named(before + after)) == sorted(named(feed(shop)))
    # A reader who stopped between the two late events misses neither.
    assert ("later", "ended") in named(feed(shop, before[-3]["cursor"], status=3))
    AuditTrail("shop", shop.store).export(shop.folder / "export", before[-1]["cursor"])
    assert "as after a restore" in caplog.text


def test_a_reader_with_no_key_waits_until_a_restored_store_is_chained(shop, monkeypatch):
    shop.serve(1)
    shop.edit(
        f"INSERT INTO {EVENTS} (server, at, kind, record, outcome, details)"
        f" VALUES ('shop', {time.time()}, 'ended', 'waiting', 'ok', '{{}}')"
    )
    back_up(shop)
    before = feed(shop)
    restore(shop)
    with monkeypatch.context() as patch:
        patch.delenv("MCPTOOLFORGE_KEYS")
        assert "was restored" in failure(shop.audit("--events", "--after", before[-1]["cursor"]))
    shop.serve(1)
    assert named(before + feed(shop, before[-1]["cursor"], status=3)) == named(feed(shop))


@pytest.mark.parametrize("writes_since", [0, 1, 4])
def test_after_a_restore_a_reader_gets_just_the_events_that_it_lacks(shop, writes_since):
    shop.serve(1)
    # The backup has an event that is not chained yet, and so gets another hash the second time.
    shop.edit(
        f"INSERT INTO {EVENTS} (server, at, kind, record, outcome, details)"
        f" VALUES ('shop', {time.time()}, 'ended', 'waiting', 'ok', '{{}}')"
    )
    back_up(shop)
    shop.serve(2)
    before = feed(shop)
    restore(shop)
    shop.serve(writes_since)
    after = feed(shop, before[-1]["cursor"], status=3)
    assert after[0]["type"] == "restored"
    assert named(after) == [each for each in named(feed(shop)) if each not in named(before)]
    assert len(named(after)) == 2 * writes_since
    shop.serve(1)
    later = feed(shop, after[-1]["cursor"])
    assert (later[0]["type"], len(named(later))) == ("start", 2)


@only_sqlite
def test_a_cursor_of_a_store_that_was_replaced_is_refused(shop):
    shop.serve(1)
    cursor = feed(shop)[-1]["cursor"]
    shutil.move(shop.store, shop.folder / "old.db")
    assert "No events are chained" in failure(shop.audit("--events"))
    with pytest.raises(ConfigurationError, match="Nothing of 'shop'"):
        next(AuditTrail("shop", shop.store).events())
    shop.serve(3)
    assert "removed or replaced" in failure(shop.audit("--events", "--after", cursor))
    for wrong in ("", "7", cursor[:20]):
        assert "is not a cursor" in failure(shop.audit("--events", "--after", wrong))
    assert shop.audit("--events", "--since", "1h").exit_code == 2


def test_a_later_event_brings_its_record_into_an_export(shop):
    def ids(*flags):
        return [each["id"] for each in json.loads(success(shop.audit("--json", *flags)))]

    client = shop.start(Allow(), days_ago=3)
    for order in (1, 2):
        client.crash_next_write()
        with pytest.raises(OutcomeUnknownError):
            client.call_tool("refund", {"order": order})
    first, second = (each["id"] for each in client.audit())
    client.advance("2d")
    client.settle(second, happened=True)
    client.advance("1d")
    assert ids("--since", "2h") == []
    client.settle(first, happened=False)
    client.call_tool("refund", {"order": 3})
    third = client.audit()[-1]["id"]
    assert ids("--since", "2h") == ids("--since", "2h", "--limit", "3") == [first, third]
    assert ids("--since", "2h", "--limit", "1") == [third]
    assert ids("--since", "2d", "--until", "2h") == [second]
    assert ids("--since", "2h", "--tool", "other") == []
    assert ids("--since", "4d") == [first, second, third]


@only_sqlite
def test_a_server_with_no_signed_head_is_not_left_out_in_silence(shop):
    def everything():
        return invoke("audit", "--events", "--store", shop.store, cwd=shop.folder)

    shop.serve(1)
    shop.edit(
        f"INSERT INTO {EVENTS} (server, at, kind, record, outcome, details)"
        " VALUES ('bank', 1, 'ended', 'r', 'ok', '{}')"
    )
    done = everything()
    assert (done.exit_code, "The events of 'bank' are left out" in done.stderr) == (0, True)
    shop.edit(f"UPDATE {EVENTS} SET link = 1 WHERE server = 'bank'")
    assert "The head of the trail of 'bank' was changed or removed" in failure(everything())

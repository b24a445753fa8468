"""The trail is kept for good, unless its owner sets a limit."""

import json

import pytest
from store.trails import DAY, EVENTS, failure, only_sqlite, success
from store.trails import shop as shop
from support.rounds import begin

from mcptoolforge import Context, MCPServer, errors
from mcptoolforge.testing import MCPTestClient


def writes_in(shop):
    return len(json.loads(success(shop.audit("--json"))))


def test_neither_the_default_nor_a_stray_setting_deletes_an_old_trail(shop, caplog):
    shop.serve(1, days_ago=400)
    shop.serve(1)
    shop.serve(1, audit_retention_days=1)
    assert writes_in(shop) == 3
    assert "mcptoolforge retention --days 1" in caplog.text
    assert "kept for good" in success(shop.command("retention"))


def test_a_setting_limits_a_new_trail_and_can_only_lengthen_that(shop):
    shop.serve(1, days_ago=40, audit_retention_days=30)
    shop.serve(1, days_ago=20, audit_retention_days=30)
    shop.serve(1)  # The owner may have removed the setting, so this process deletes nothing.
    assert writes_in(shop) == 3
    shop.serve(0, reads=1, audit_retention_days=10)
    assert writes_in(shop) == 2
    shop.serve(0, reads=1, audit_retention_days=60)
    shop.serve(0, reads=1, days_ago=-20, audit_retention_days=30)
    assert writes_in(shop) == 2
    assert "kept for 60 days" in success(shop.audit("--verify"))


def test_a_limit_for_reads_does_not_revive_that_of_a_removed_setting(shop):
    shop.serve(1, days_ago=40, audit_retention_days=30)
    assert "30 days by a server that has the setting" in success(shop.command("retention"))
    assert "add --days 30 or" in failure(shop.command("retention", "--read-days", "60", "--yes"))
    success(shop.command("retention", "--read-days", "60", "--days", "forever"))
    shop.serve(1)
    assert writes_in(shop) == 2


def test_the_command_asks_before_a_loss_which_is_then_no_fault_and_hides_none(shop):
    shop.serve(1, days_ago=10)
    expired = success(shop.audit("--checkpoint"))
    shop.serve(1, days_ago=9)
    at_the_edge = success(shop.audit("--checkpoint"))
    assert "will be lost: 5. Nothing was changed" in failure(
        shop.command("retention", "--days", "5")
    )
    success(shop.command("retention", "--days", "5", "--yes"))
    assert "kept for 5 days" in success(shop.audit("--view", "others"))
    shop.serve(2)
    said = success(shop.audit("--verify", at_the_edge))
    assert "verifies: 5 events" in said and "removed the first 5 events" in said
    assert "agrees with the checkpoint at event 5" in said
    assert "proves nothing" in success(shop.audit("--verify", expired))
    assert "made anew" in failure(shop.audit("--verify", at_the_edge[:-9] + "0" * 8))
    assert "for good" in success(shop.command("retention", "--days", "forever"))
    shop.edit(f"DELETE FROM {EVENTS} WHERE link = 6")
    assert "Event 6 was removed" in failure(shop.audit("--verify"))


def test_an_unsettled_write_holds_retention_back_until_it_is_settled(shop, caplog):
    shop.serve(1, days_ago=41)
    client = shop.start(days_ago=40)
    client.crash_next_write()
    with pytest.raises(errors.OutcomeUnknownError):
        client.call_tool("refund", {"order": 7})
    client.call_tool("refund", {"order": 8})
    client._store.close()
    said = success(shop.command("retention", "--days", "30", "--yes"))
    shop.serve(1)
    [unknown] = json.loads(success(shop.audit("--outcome", "unknown", "--json")))
    assert f"hold retention back: 1. The oldest is {unknown['id']}." in said
    assert f"hold retention back: 1. The oldest is {unknown['id']}." in caplog.text
    assert writes_in(shop) == 3
    shop.start().settle(unknown["id"], happened=True)
    assert "hold retention back" not in success(shop.command("retention"))
    shop.serve(0, reads=1)
    assert writes_in(shop) == 1
    success(shop.audit("--verify"))


def test_an_open_request_holds_retention_back_so_that_an_erasure_finds_it(shop):
    client = shop.start(days_ago=8, answers=None, confirmation_ttl=14 * DAY)
    with pytest.raises(errors.ApprovalRequiredError):
        client.call_tool("refund", {"order": 4711})
    client._store.close()
    assert "hold retention back: 1." in success(shop.command("retention", "--days", "7", "--yes"))
    shop.serve(1)
    assert "its request is open" in failure(shop.command("erase", "--containing", "4711", "--yes"))
    shop.serve(0, reads=1, days_ago=-15)
    assert "awaiting approval" not in success(shop.audit("--json"))


def test_an_unsettled_write_of_format_1_is_kept_too(shop):
    shop.serve(1)
    shop.edit(
        "INSERT INTO mcptoolforge_audit"
        " (id, server, at, caller, tool, arguments, decision, outcome, closed) VALUES"
        " ('open', 'shop', 1e9, 'local', 'refund', '{}', 'accepted', 'unknown', ''),"
        " ('done', 'shop', 1e9, 'local', 'refund', '{}', 'accepted', 'ok', '')",
        "INSERT INTO mcptoolforge_claims (id, expires, heartbeat, result, server, record, outcome)"
        " VALUES ('open', 1e9, 1e9, '{}', 'shop', 'open', 'unknown')",
    )
    assert "The oldest is open." in success(shop.command("retention", "--days", "30", "--yes"))
    shop.serve(1)
    assert shop.edit("SELECT id FROM mcptoolforge_audit") == [("open",)]


async def test_a_question_that_was_abandoned_does_not_hold_retention_back(shop):
    server = MCPServer("shop")

    @server.write(confirm=False)
    async def rename(ctx: Context) -> None:
        await ctx.elicit("Name?", str, key="name")

    shop.clients.append(client := MCPTestClient(server, store=shop.store))
    client._store.clock.ahead = -40 * DAY
    await begin(client, "rename")
    client._store.close()
    assert shop.edit("SELECT stage FROM mcptoolforge_claims") == [("waiting",)]
    assert "retention back" not in success(shop.command("retention", "--days", "30", "--yes"))
    client = shop.start()
    await client.call_tool_async("refund")
    client._store.purge.run()
    assert writes_in(shop) == 1


def test_a_trail_that_retention_has_emptied_is_no_restore(shop):
    shop.serve(1, days_ago=10, audit_retention_days=5)
    client = shop.start(audit_retention_days=5)
    client._store.start_upkeep()
    client._store.purge.run()
    client.call_tool("refund")
    assert (len(client.audit()), client.audit("others")[0]["decision"]) == (1, "rules changed")
    assert "store restored" not in success(shop.audit("--view", "others"))


def test_an_event_that_was_aged_so_that_retention_takes_it_is_missed(shop):
    shop.serve(1, audit_retention_days=5)
    shop.edit(f"UPDATE {EVENTS} SET at = 1 WHERE link <= 2")
    shop.serve(1, audit_retention_days=5)
    assert "retention removed did not verify" in failure(shop.audit("--verify"))


def test_a_limit_that_was_edited_in_the_store_deletes_nothing(shop):
    shop.serve(1, days_ago=10)
    limited = "replace(statement, '[null, null, false]', '[1, null, true]')"
    shop.edit(f"UPDATE mcptoolforge_heads SET statement = {limited}")
    assert "for 1 day" in success(shop.command("retention"))
    shop.serve(1)
    assert writes_in(shop) == 2
    assert "head was changed" in failure(shop.audit("--verify"))


def test_reads_can_have_a_shorter_life_and_the_chain_still_verifies(shop):
    shop.serve(1, reads=2, days_ago=10)
    kept = success(shop.audit("--checkpoint"))
    success(shop.command("retention", "--read-days", "5", "--yes"))
    shop.serve(1, reads=1)
    records = json.loads(success(shop.audit("--view", "all", "--json")))
    assert [each["tool"] for each in records if each["tool"] not in "*"] == [
        *("refund", "refund", "address")
    ]
    assert shop.edit(f"SELECT count(*) FROM {EVENTS} WHERE arguments LIKE '%Private%'") == [(1,)]
    assert "erased the values of 2 events" in success(shop.audit("--verify", kept))


@only_sqlite
def test_a_wrong_limit_or_name_is_refused(shop):
    assert "no store yet" in failure(shop.command("retention"))
    shop.serve(1)
    for days in ("0", "-1", "nan", "inf", "soon"):
        assert shop.command("retention", "--days", days).exit_code == 2
    assert "nothing of 'shpo'" in failure(
        shop.command("retention", "--days", "9", "--name", "shpo")
    )

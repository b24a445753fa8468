"""One suite for memory, SQLite and PostgreSQL. Time passes here by moving the stored times."""

import asyncio
import functools
import threading
import time

import pytest
from support.rounds import begin, send
from support.stdio import wait_until
from support.stored import files_in

from mcptoolforge import ApprovalRequiredError, MCPServer, StoreError
from mcptoolforge._approvals.request import YesRequest
from mcptoolforge._approvals.requests import Requests
from mcptoolforge._approvals.states import Status
from mcptoolforge._store import events, heartbeat, purging
from mcptoolforge._store.claims import Claim, ClaimStage, Ending
from mcptoolforge._store.events import EventKind, TrailEvent
from mcptoolforge._store.records import Records
from mcptoolforge._store.trail import Trail
from mcptoolforge.testing import MCPTestClient

DAY = 86_400


def sql(store, statement, *values):
    return store.database.transact(lambda transaction: transaction.change(statement, *values))


def event(id, decision="accepted", outcome="running"):
    return TrailEvent(
        EventKind.CLAIMED, id, outcome, "local", "pay", "{}", "Pay 100%, or ?", decision, id
    )


async def made(store, id, seconds=60, decision="accepted", result=None):
    secret = await store.ledger.secret()
    return Claim(id, time.time() + seconds, event(id, decision), secret, result=result)


async def claim(store, *arguments, **keywords):
    return (await store.ledger.claim(await made(store, *arguments, **keywords))).name.lower()


async def outcomes(store):
    return {each.place.record: each.outcome async for each in store.trail.records()}


async def test_a_confirmed_and_an_approved_write_through_the_server(url):
    server, paid = MCPServer("shop"), []
    server.add_write(lambda note: paid.append(note) or f"{note} {len(paid)}", "pay")
    client, note = MCPTestClient(server, store=url), "50%s ? :now \x00 日本"
    yes = (await begin(client, "pay", note=note)).answered()
    replies = await asyncio.gather(*(send(client, yes) for _ in range(10)))
    assert {reply.text for reply in replies} == {f"{note} 1"}
    with pytest.raises(ApprovalRequiredError) as waiting:
        await client.call_tool_async("pay", {"note": note})
    await client.approve_async(waiting.value.code)
    await asyncio.gather(*(client.call_tool_async("pay", {"note": note}) for _ in range(10)))
    assert paid == [note, note]
    assert [each["decision"] for each in await client.audit_async()] == ["accepted", "approved"]


async def test_one_of_many_claims_wins_and_all_see_its_result(store, replica):
    tries = [(each, await made(each, "a")) for each in [store, replica] * 10]
    verdicts = await asyncio.gather(*(each.ledger.claim(one) for each, one in tries))
    assert sorted(verdict.name for verdict in verdicts) == ["TAKEN"] * 19 + ["WON"]
    running = await replica.ledger.find("a")
    assert (running.result, running.is_alive) == (None, True)
    for each, one in tries:  # Only the winner's word counts.
        is_winner = verdicts[tries.index((each, one))].name == "WON"
        await each.ledger.finish(
            one, Ending(ClaimStage.ENDED, "ok" if is_winner else "error", one.holder)
        )
        if is_winner:
            winner = one.holder
    assert (await replica.ledger.find("a")).result == winner
    assert await claim(replica, "a") == "taken"
    assert await outcomes(replica) == {"a": "ok"}

    assert await claim(store, "late", seconds=-1) == "expired"
    foreign = Claim("b", time.time() + 60, event("b"), "another key")
    assert (await store.ledger.claim(foreign)).name == "EXPIRED"
    assert await store.ledger.find("late") is await store.ledger.find("b") is None


@pytest.mark.parametrize("shift", [-3600, 3600], ids=["lapsed", "clock set back"])
async def test_a_silent_run_is_unknown_and_never_free(store, shift, monkeypatch):
    monkeypatch.setattr(heartbeat, "EVERY", 3600)
    await claim(store, "a")
    sql(store, "UPDATE mcptoolforge_claims SET heartbeat = heartbeat + ?", shift)
    assert not (await store.ledger.find("a")).is_alive
    assert await outcomes(store) == {"a": "unknown"}
    assert await claim(store, "a") == "taken"


async def test_the_heartbeat_goes_on_while_a_body_blocks_the_loop(store, monkeypatch):
    monkeypatch.setattr(heartbeat, "EVERY", 0.01)
    await claim(store, "a")
    sql(store, "UPDATE mcptoolforge_claims SET heartbeat = 0")
    wait_until(lambda: sql(store, "UPDATE mcptoolforge_claims SET id = id WHERE heartbeat > 0"))
    assert (await store.ledger.find("a")).is_alive


async def test_a_purge_frees_no_claim_even_if_the_clock_is_then_set_back(
    store, monkeypatch, caplog
):
    done = await made(store, "done", result="paid")
    await store.ledger.claim(done)
    await claim(store, "running")
    await claim(store, "fresh", seconds=120, result="paid")
    store.purge.run()
    assert await store.ledger.find("done")
    with monkeypatch.context() as jump:  # To the purge, it is a day and 90 seconds later.
        jump.setattr(purging, "KEPT_AFTER_EXPIRY", -90.0)
        store.purge.run()
    kept = [id for id in ("done", "running", "fresh") if await store.ledger.find(id)]
    assert kept == ["running", "fresh"]
    with pytest.raises(StoreError, match="clock was once far ahead"):
        await store.ledger.claim(done)
    assert "UPDATE mcptoolforge_meta SET purged_until = 0" in caplog.text
    assert await claim(store, "new", seconds=120) == "won"


async def test_audit_records_are_kept_for_their_own_servers_retention(open_store, url):
    store = open_store(url, audit_days=90)
    store.clock.ahead = -91 * DAY
    forever = Trail(store.database, "bank")
    await forever.append(event("other server"))
    store.purge.run()
    for id, days in (("old", 91), ("recent", 89), ("new", 0)):
        store.clock.ahead = -days * DAY
        await store.trail.append(event(id, outcome="ok"))
    await store.trail.append(event("new", "declined", "not run")._replace(kind=EventKind.DECIDED))
    store.purge.run()
    assert list((await outcomes(store)).items()) == [("recent", "ok"), ("new", "ok")]
    assert [each.place.record for each in await store.trail.newest(1)] == ["new"]
    assert len(await forever.newest(10)) == 1


async def test_the_trail_is_read_whole_across_its_pages_and_formats(store):
    def fill(transaction):
        for number in range(450):  # Many share a moment, which a page must not end in.
            transaction.change(
                "INSERT INTO mcptoolforge_audit (id, server, at, caller, tool, arguments, decision,"
                " outcome, closed)"
                " VALUES (?, 'shop', ?, 'local', 'pay', '{}', 'accepted', 'ok', '')",
                f"old {number:03}",
                moment + number // 300,
            )
            events.append(transaction, "shop", event(f"new {number:03}", outcome="ok"))

    moment = time.time() - 100
    store.database.transact(fill)
    expected = [f"{era} {number:03}" for era in ("old", "new") for number in range(450)]
    assert list(await outcomes(store)) == expected
    assert [each.place.record for each in await store.trail.newest(700)] == expected[200:]


async def test_an_approval_is_answered_once_and_consumed_with_its_claim(store, replica):
    here, there = Requests(store), Requests(replica)

    def request(requests, binding, name, seconds=60):
        about = "shop", "local", "pay", "?", Status.WAITING, time.time() + seconds
        return requests.open(YesRequest(name, name, binding, *about), None, 100)

    await request(here, "expired", "x", seconds=-1)
    racing = (request(each, "call", str(n)) for n, each in enumerate([here, there] * 4))
    ids = {each.id for each in await asyncio.gather(*racing)}
    [waiting] = await there.to_confirm()
    assert ids == {waiting.id}
    answers = (each.answer_code(waiting.code, True) for each in [here, there] * 2)
    assert sum(await asyncio.gather(*answers)) == 1
    wanted = await made(store, waiting.id, decision="approved")
    wanted.spend_request = functools.partial(here.spend, seen=waiting)
    await store.ledger.claim(wanted)
    assert [each.status for each in (await there.get(waiting.id)).requests] == ["used"]


async def test_a_transaction_that_fails_leaves_nothing(store, caplog):
    def work(transaction):
        transaction.change(
            "INSERT INTO mcptoolforge_claims (id, expires, heartbeat, server)"
            " VALUES ('a', 0, 0, '')"
        )
        transaction.rows("SELECT absent FROM mcptoolforge_claims")

    with pytest.raises(StoreError):
        store.database.transact(work)
    assert "absent" in caplog.text
    assert await claim(store, "a") == "won"


async def test_records(store, replica):
    records = store.records
    assert await records.add("kind", "a", {"n": 0}, 60) == {"n": 0}
    assert await replica.records.add("kind", "a", {"n": 9}, 60) == {"n": 0}
    assert await Records(store.database, "bank").get("kind", "a") is None

    def count(body):
        body["n"] += 1

    await asyncio.gather(
        *(each.records.update("kind", "a", count) for each in [store, replica] * 8)
    )
    assert await records.get("kind", "a") == {"n": 16}
    assert await records.count("kind") == 1
    assert await records.extend("kind", "a", -1)
    assert await records.get("kind", "a") is None
    assert not await records.extend("kind", "a", 60)
    assert await records.add("kind", "a", {"n": 1}, 60) == {"n": 1}
    await records.remove("kind", "a")
    assert await records.count("kind") == 0


async def test_a_record_that_takes_the_place_of_one_as_it_expires_is_really_stored(store):
    records = store.records
    for key in map(str, range(150)):
        await records.add("lock", key, {"holder": "dead"}, 0.004)
        while await records.add("lock", key, {"holder": "next"}, 60) != {"holder": "next"}:
            pass
        assert await records.get("lock", key) == {"holder": "next"}


async def test_messages_of_any_size_reach_a_replica_in_order(store, replica):
    sent = [{"number": number, "text": "x" * 20_000} for number in range(5)]
    seen, received = replica.records.receive(None)
    await Records(store.database, "bank").publish({"other": "server"})
    for message in sent:
        await store.records.publish(message)
    assert replica.records.receive(seen)[1] == sent
    assert received == []


@pytest.mark.parametrize("url", ["sqlite", "postgres"], indirect=True)
def test_replicas_that_start_together_set_up_once(url, open_store):
    stores, line, secrets = [open_store(url) for _ in range(6)], threading.Barrier(6), []

    def start(store):
        line.wait()
        secrets.append(asyncio.run(store.ledger.secret()))

    threads = [threading.Thread(target=start, args=[store]) for store in stores]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert secrets == [secrets[0]] * 6
    assert sql(stores[0], "UPDATE mcptoolforge_meta SET format = format") == 1


@pytest.mark.parametrize("url", ["sqlite", "postgres"], indirect=True)
async def test_a_newer_format_is_refused_untouched(url, store, open_store, tmp_path):
    def contents():
        tables = ("meta", "claims", "events", "approvals", "records")
        rows = connection.transact(
            lambda each: [each.rows(f"SELECT * FROM mcptoolforge_{name}") for name in tables], False
        )
        files = files_in(tmp_path).items()
        return rows, {name: data for name, data in files if not name.endswith(("-shm", "-keys"))}

    store.database.on_first_write = None
    sql(store, "UPDATE mcptoolforge_meta SET format = format")
    connection = store.database.backend.connection()
    connection.transact(lambda each: each.change("UPDATE mcptoolforge_meta SET format = 99"), True)
    before, older = contents(), open_store(url)
    for _ in range(2):
        with pytest.raises(StoreError, match=r"format 99, .* Upgrade"):
            await older.trail.append(event("a"))
    with pytest.raises(StoreError, match="format has changed"):  # It was open before.
        await claim(store, "a")
    assert contents() == before
    connection.close()

"""One suite for memory, SQLite and PostgreSQL. Time passes here by moving the stored times."""

import asyncio
import threading
import time

import pytest
from support.rounds import begin, send
from support.stdio import wait_until

from mcptoolforge import ApprovalRequiredError, MCPServer, StoreError
from mcptoolforge._store import ledger as ledger_module
from mcptoolforge._store.ledger import Approval, AuditEntry, Ledger
from mcptoolforge._store.records import Records
from mcptoolforge.testing import MCPTestClient

DAY = 86_400


def sql(store, statement, *values):
    return store.database.transact(lambda transaction: transaction.change(statement, *values))


def entry(id, decision="accepted", outcome="running"):
    return AuditEntry(id, "local", "pay", "{}", "Pay 100%, or ?", decision, outcome)


async def claim(store, id, seconds=60, decision="accepted", result=None):
    secret = await store.ledger.secret()
    return await store.ledger.claim(entry(id, decision), time.time() + seconds, secret, result)


async def outcomes(store):
    return {each.id: each.outcome for _, each in await store.ledger.audit_trail(100)}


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
    verdicts = await asyncio.gather(*(claim(each, "a") for each in [store, replica] * 10))
    assert sorted(verdicts) == ["taken"] * 19 + ["won"]
    assert await replica.ledger.find_claim("a") == (None, True)
    await store.ledger.finish("a", "paid", "ok")
    assert await replica.ledger.find_claim("a") == ("paid", False)
    assert await claim(replica, "a") == "taken"
    assert await outcomes(replica) == {"a": "ok"}

    assert await claim(store, "late", seconds=-1) == "expired"
    assert await store.ledger.claim(entry("b"), time.time() + 60, "another key") == "expired"
    assert await store.ledger.find_claim("late") is await store.ledger.find_claim("b") is None


@pytest.mark.parametrize("shift", [-3600, 3600], ids=["lapsed", "clock set back"])
async def test_a_silent_run_is_unknown_and_never_free(store, shift):
    await claim(store, "a")
    store.ledger.stop()
    sql(store, "UPDATE mcptoolforge_claims SET heartbeat = heartbeat + ?", shift)
    assert await store.ledger.find_claim("a") == (None, False)
    assert await outcomes(store) == {"a": "unknown"}
    assert await claim(store, "a") == "taken"


async def test_the_heartbeat_goes_on_while_a_body_blocks_the_loop(store, monkeypatch):
    monkeypatch.setattr(ledger_module, "HEARTBEAT", 0.01)
    await claim(store, "a")
    sql(store, "UPDATE mcptoolforge_claims SET heartbeat = 0")
    wait_until(lambda: sql(store, "UPDATE mcptoolforge_claims SET id = id WHERE heartbeat > 0"))
    assert await store.ledger.find_claim("a") == (None, True)


async def test_a_purge_frees_no_claim_even_if_the_clock_is_then_set_back(store, monkeypatch):
    expires, secret = time.time() + 60, await store.ledger.secret()
    await store.ledger.claim(entry("done"), expires, secret, "paid")
    await store.ledger.claim(entry("running"), expires, secret)
    await claim(store, "fresh", seconds=120, result="paid")
    await store.ledger.purge()
    assert await store.ledger.find_claim("done")
    with monkeypatch.context() as jump:  # To the purge, it is a day and 90 seconds later.
        jump.setattr(ledger_module, "KEPT_AFTER_EXPIRY", -90.0)
        await store.ledger.purge()
    kept = [id for id in ("done", "running", "fresh") if await store.ledger.find_claim(id)]
    assert kept == ["running", "fresh"]
    assert await store.ledger.claim(entry("done"), expires, secret) == "expired"
    assert await claim(store, "new", seconds=120) == "won"


async def test_audit_records_are_kept_for_their_own_servers_retention(store):
    forever = Ledger(store.database, "bank", None)
    await forever.audit(entry("other server"))
    for id, days in (("old", 91), ("recent", 89), ("new", 0)):
        await store.ledger.audit(entry(id, outcome="ok"))
        sql(store, "UPDATE mcptoolforge_audit SET at = at - ? WHERE id = ?", days * DAY, id)
    sql(store, "UPDATE mcptoolforge_audit SET at = 0 WHERE server = 'bank'")
    await forever.purge()
    await Ledger(store.database, "shop", 90).audit(entry("new", "declined", "not run"))
    assert list((await outcomes(store)).items()) == [("recent", "ok"), ("new", "ok")]
    assert [each.id for _, each in await store.ledger.audit_trail(1)] == ["new"]
    assert len(await forever.audit_trail(10)) == 1


async def test_an_approval_is_answered_once_and_consumed_with_its_claim(store, replica):
    def wanted(name, seconds=60):
        return Approval(name, name, "shop", "local", "pay", "?", "waiting", time.time() + seconds)

    await store.ledger.request_approval("expired", wanted("x", seconds=-1))
    requests = (
        each.ledger.request_approval("call", wanted(str(number)))
        for number, each in enumerate([store, replica] * 4)
    )
    [approval] = set(await asyncio.gather(*requests))
    assert await replica.ledger.waiting() == [approval]
    assert sql(store, "DELETE FROM mcptoolforge_approvals WHERE binding = 'expired'") == 0
    answers = (each.ledger.decide(approval.code, True) for each in [store, replica] * 2)
    assert sum(await asyncio.gather(*answers)) == 1
    await claim(store, approval.id, decision="approved")
    assert (await replica.ledger.find_approval("call")).status == "used"


async def test_a_transaction_that_fails_leaves_nothing(store):
    def work(transaction):
        transaction.change("INSERT INTO mcptoolforge_claims VALUES ('a', 0, 0, NULL)")
        transaction.rows("SELECT absent FROM mcptoolforge_claims")

    with pytest.raises(StoreError, match="absent"):
        store.database.transact(work)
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
        tables = ("meta", "claims", "audit", "approvals", "records")
        rows = store.database.transact(
            lambda each: [each.rows(f"SELECT * FROM mcptoolforge_{name}") for name in tables],
            writes=False,
        )
        files = sorted(set(tmp_path.iterdir()) - set(tmp_path.glob("*-shm")))
        return rows, [file.read_bytes() for file in files]

    sql(store, "UPDATE mcptoolforge_meta SET format = 99")
    before, older = contents(), open_store(url)
    for _ in range(2):
        with pytest.raises(StoreError, match=r"format 99, .* Upgrade"):
            await older.ledger.audit(entry("a"))
    assert contents() == before

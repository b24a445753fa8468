"""Claims and outcomes that wait at the same time share a transaction, and nothing else."""

import asyncio
import contextlib
import threading
import time
from decimal import Decimal

import psycopg
import pytest

from mcptoolforge import StoreError
from mcptoolforge._store.claims import Claim, ClaimStage, Ending, Needs, Verdict
from mcptoolforge._store.database import OpenedBy
from mcptoolforge._store.events import EventKind, TrailEvent
from mcptoolforge._store.reservations import Key, Share
from mcptoolforge._store.store import Store
from mcptoolforge._store.transactions import DatabaseError

OK = Ending(ClaimStage.ENDED, "ok", "{}")


@pytest.fixture
async def store(store):
    """With no upkeep and no heartbeat, so that every commit is one that the test asked for."""
    store.database.on_first_write = None
    store.ledger._heartbeat._start = lambda: None
    await store.ledger.ping()
    return store


def claim_of(store, id, seconds=60, **more):
    event = TrailEvent(
        EventKind.CLAIMED, id, "running", "local", "pay", "{}", "Pay?", "accepted", id
    )
    return Claim(id, time.time() + seconds, event, store.database.meta.secret, **more)


@contextlib.asynccontextmanager
async def busy(store):
    """Occupies every thread that writes, so that the jobs of the block wait in the queue."""
    count, done = store.database.backend.writers, threading.Event()
    all_taken = threading.Barrier(count + 1)

    def occupy(transaction):
        all_taken.wait(30)
        done.wait(30)
        raise InterruptedError  # So it commits nothing.

    jobs = [asyncio.create_task(store.database.run(occupy, writes=True)) for _ in range(count)]
    await asyncio.to_thread(all_taken.wait, 30)
    try:
        yield
        await asyncio.sleep(0.01)
    finally:
        done.set()
        await asyncio.gather(*jobs, return_exceptions=True)


async def together(store, jobs):
    async with busy(store):
        results = asyncio.gather(*jobs, return_exceptions=True)
    return await results


async def claim_together(store, claims):
    return await together(store, [store.ledger.claim(each) for each in claims])


async def stored(store, sql):
    rows = await store.database.run(lambda transaction: transaction.rows(sql), writes=False)
    return sorted(each for (each,) in rows)


async def claimed(store):
    """Each claim has its row and exactly one event, or neither."""
    ids = await stored(store, "SELECT id FROM mcptoolforge_claims")
    sql = "SELECT record FROM mcptoolforge_events WHERE kind = 'claimed'"
    assert await stored(store, sql) == ids
    return ids


async def test_claims_take_one_commit_and_so_do_their_outcomes(store):
    claims = [claim_of(store, id) for id in "abcdefgh"]
    assert await claim_together(store, claims) == [Verdict.WON] * 8
    assert store.database.writes == 1
    endings = [OK._replace(result=each.id) for each in claims]
    await together(store, map(store.ledger.finish, claims, endings))
    assert store.database.writes == 2
    assert [(await store.ledger.find(id)).result for id in "abcdefgh"] == list("abcdefgh")


async def test_more_claims_than_one_statement_takes_are_all_won(store):
    claims = [claim_of(store, f"{number:03}") for number in range(150)]
    assert await claim_together(store, claims) == [Verdict.WON] * 150
    assert await claimed(store) == [each.id for each in claims]


async def test_the_time_for_which_the_loop_is_blocked_is_not_blamed_on_the_store(store):
    store.database.transact(lambda transaction: None)  # This makes the tables.
    store.database._patience = 1.0
    claiming = asyncio.create_task(store.ledger.claim(claim_of(store, "a")))
    await asyncio.sleep(0)
    time.sleep(1.1)
    assert await claiming is Verdict.WON


async def test_a_claim_fails_at_once_if_the_store_closes_in_its_turn(store):
    claiming = asyncio.create_task(store.ledger.claim(claim_of(store, "a")))
    await asyncio.sleep(0)
    store.database.close()
    with pytest.raises(StoreError, match="shutting down"):
        await claiming


@pytest.mark.parametrize("url", ["sqlite", "postgres"], indirect=True)
async def test_no_claim_is_won_before_the_commit(store, replica):
    is_inserted, may_commit = threading.Event(), threading.Event()
    claim_all = store.ledger._claim

    def claim_and_wait(transaction, claims):
        verdicts = claim_all(transaction, claims)
        is_inserted.set()
        may_commit.wait(30)
        return verdicts

    store.ledger._claim = claim_and_wait
    async with busy(store):
        tasks = [asyncio.create_task(store.ledger.claim(claim_of(store, id))) for id in "abc"]
    await asyncio.to_thread(is_inserted.wait, 30)
    assert await claimed(replica) == []
    assert not any(task.done() for task in tasks)
    may_commit.set()
    await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    assert await claimed(replica) == ["a", "b", "c"]


async def test_a_claim_that_loses_undoes_no_other(store):
    await store.ledger.claim(claim_of(store, "spent"))
    claims = [claim_of(store, id) for id in ("a", "spent", "b")] + [claim_of(store, "old", -1)]
    verdicts = await claim_together(store, claims)
    assert verdicts == [Verdict.WON, Verdict.TAKEN, Verdict.WON, Verdict.EXPIRED]
    assert await claimed(store) == ["a", "b", "spent"]


@pytest.mark.parametrize("change", [{"expires": 1.0}, {"secret": "that of an emptied store"}])
async def test_a_void_yes_does_not_win_with_its_company(store, change):
    claims = [claim_of(store, id) for id in "abc"]
    vars(claims[1]).update(change)
    assert await claim_together(store, claims) == [Verdict.WON, Verdict.EXPIRED, Verdict.WON]
    assert await claimed(store) == ["a", "c"]


async def test_a_claim_that_the_database_refuses_fails_alone(store):
    claims = [claim_of(store, id) for id in "abc"]
    claims[1].event = claims[1].event._replace(outcome=None)
    first, refused, last = await claim_together(store, claims)
    assert first is last is Verdict.WON
    assert isinstance(refused, StoreError)
    assert await claimed(store) == ["a", "c"]


async def test_one_confirmation_wins_once_in_one_transaction(store):
    verdicts = await claim_together(store, [claim_of(store, "a") for _ in range(5)])
    assert (verdicts.count(Verdict.WON), verdicts.count(Verdict.TAKEN)) == (1, 4)
    assert await claimed(store) == ["a"]


@pytest.mark.parametrize(
    ("needs", "winners"),
    [
        (Needs(keys=[Key("order 1", 60, "call")]), 1),
        (Needs(no_equal_write=True), 1),
        (Needs(shares=[Share("money", 60, Decimal(4), Decimal(13))]), 3),
        (Needs(shares=[Share("money", 60, Decimal(4), Decimal(20))]), 5),
    ],
)
async def test_claims_in_one_transaction_see_what_the_others_take(store, needs, winners):
    claims = [claim_of(store, id, needs=needs, fingerprint="equal") for id in "abcde"]
    verdicts = await claim_together(store, claims)
    won = [each.id for each, got in zip(claims, verdicts, strict=True) if got is Verdict.WON]
    assert (len(won), verdicts.count(Verdict.OVERTAKEN)) == (winners, 5 - winners)
    assert await claimed(store) == won
    assert await store.ledger.spent(
        Share("money", 60, Decimal(0), Decimal(0))
    ) == 4 * winners * len(needs.shares)


async def test_an_outcome_that_was_stored_before_is_not_stored_again(store):
    claims = [claim_of(store, id) for id in "abc"]
    await claim_together(store, claims)
    await store.ledger.finish(claims[1], OK)
    await together(store, [store.ledger.finish(each, OK) for each in claims])
    sql = "SELECT record FROM mcptoolforge_events WHERE kind = 'ended'"
    assert await stored(store, sql) == ["a", "b", "c"]


async def test_a_commit_in_doubt_wins_nothing_and_is_recorded_as_not_run(store):
    lane = store.database._writing
    perform = lane._perform

    def lose_the_answer(batch):
        values = perform(batch)
        if batch.is_shared:
            raise DatabaseError("the connection was lost")
        return values

    lane._perform = lose_the_answer
    verdicts = await claim_together(store, [claim_of(store, id) for id in "abc"])
    assert [type(each) for each in verdicts] == [StoreError] * 3
    await asyncio.to_thread(store.ledger._heartbeat._beat)
    for id in "abc":
        assert "The write did not run" in (await store.ledger.find(id)).result


@pytest.mark.parametrize("url", ["postgres"], indirect=True)
async def test_a_locked_row_holds_up_only_its_own_write(store, url):
    claims = [claim_of(store, id) for id in "abc"]
    await claim_together(store, claims)
    with psycopg.connect(url) as other:
        other.execute("SELECT 1 FROM mcptoolforge_claims WHERE id = 'b' FOR UPDATE")
        async with busy(store):
            a, b, c = (asyncio.create_task(store.ledger.finish(each, OK)) for each in claims)
        await asyncio.gather(a, c)
        assert not b.done()
    await b
    assert await stored(store, "SELECT outcome FROM mcptoolforge_claims") == ["ok"] * 3


async def test_a_job_for_which_no_thread_can_start_never_runs_later(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    ran = []
    with contextlib.closing(Store("memory://", "shop", OpenedBy.SERVER)) as fresh:
        with monkeypatch.context() as patch:
            patch.setattr(threading.Thread, "start", refuse)
            with pytest.raises(StoreError, match="no thread"):
                await fresh.database.run(lambda transaction: ran.append("first"), writes=True)
        await fresh.database.run(lambda transaction: ran.append("second"), writes=True)
    assert ran == ["second"]

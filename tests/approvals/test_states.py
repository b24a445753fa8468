"""Every state of a request with every event, in the table and in a real store."""

import itertools
import time

import pytest

from mcptoolforge._approvals import rows, states
from mcptoolforge._approvals.changes import RequestChanges
from mcptoolforge._approvals.request import About, Vote, YesRequest
from mcptoolforge._approvals.requests import Requests
from mcptoolforge._approvals.states import RequestEvent, Status
from mcptoolforge._store.database import OpenedBy
from mcptoolforge._store.store import Store

# Written out apart from the table, so that a change to one must be made in the other too.
EXPECTED = {
    "waiting": {
        "AGREED": "waiting",
        "ALL_AGREED": "approved",
        "DECLINED": "declined",
        "CHANGED": "waiting",
        "VOIDED": "waiting",
        "WITHDRAWN": "withdrawn",
        "LAPSED": "expired",
    },
    "approved": {
        "CLAIMED": "used",
        "CHANGED": "waiting",
        "VOIDED": "waiting",
        "POSTPONED": "approved",
        "WITHDRAWN": "withdrawn",
        "LAPSED": "expired",
        "REFUSED": "stopped",
    },
}


@pytest.fixture(scope="module")
def store():
    store = Store("memory://", "shop", OpenedBy.SERVER)
    yield store
    store.close()


@pytest.mark.parametrize(("status", "event"), list(itertools.product(Status, RequestEvent)))
async def test_an_event_changes_the_store_only_as_the_table_says(store, status, event):
    requests, name = Requests(store), f"{status}-{event.name}"
    about = "shop", "local", "pay", "Pay?", status, time.time() + 600
    lists = {
        "about": About([], scopes=[], earlier_approvers=[], caller_names=[], tool_names=[]),
        "answers": [Vote(False, "test", scopes=[], names=[])],
    }
    before = YesRequest(name, name, name, *about, asked=time.time(), **lists)

    def move(transaction):
        rows.insert(transaction, before)
        return RequestChanges(transaction, requests.tasks).move(before, event)

    moved = store.database.transact(move)
    expected = EXPECTED.get(status, {}).get(event.name)
    [stored] = (await requests.get(name)).requests
    assert stored == (moved or before)
    assert (moved and moved.status) == expected
    assert (stored.ended is not None) == (expected not in (None, *states.OPEN))
    recorded = [each async for each in store.trail.records() if each.place.record == name]
    if expected in ("declined", "withdrawn", "expired", "stopped"):
        assert [(each.decision, each.outcome) for each in recorded] == [(expected, "not run")]
    elif expected is None:
        assert recorded == []


def test_a_write_runs_only_after_all_have_agreed():
    def ways_into(wanted):
        pairs = itertools.product(Status, RequestEvent)
        return {pair for pair in pairs if states.after(*pair) is wanted and pair[0] is not wanted}

    assert ways_into(Status.USED) == {(Status.APPROVED, RequestEvent.CLAIMED)}
    assert ways_into(Status.APPROVED) == {(Status.WAITING, RequestEvent.ALL_AGREED)}

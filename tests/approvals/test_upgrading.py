"""Requests for other people's yes that the second release stored."""

import pytest
from approvals.test_over_http import BOB, Branch
from support.release import COMMITS, release
from support.stdio import wait_until


@pytest.fixture(scope="module")
def second_release():
    return release(COMMITS[2])


def test_they_wait_run_once_and_are_told_after_the_upgrade(tmp_path, second_release):
    with Branch.start(tmp_path, **second_release) as old:
        ran, waits = old.ask(1), old.ask(2)
        old.decide(BOB, ran)
        wait_until(lambda: old.api(BOB, f"requests/{ran}").json()["outcome"] == "ok")
    with Branch.start(tmp_path) as new:
        assert new.ask(2) == waits
        assert new.decide(BOB, waits).status_code == 200
        wait_until(lambda: new.made(2))
        told = new.client(token="agent-ann").call("refund", order_id=1, amount=900)
        assert "Refunded 900" in str(told["content"])
        assert new.ask(1) != ran
    assert (new.made(1), new.made(2)) == (["ann 1 900"], ["ann 2 900"])


def test_another_secret_is_another_request_after_the_upgrade(tmp_path, second_release):
    def charge(branch, card):
        branch.client(token="agent-ann").call("charge", card=card)
        return len(branch.api(BOB, "requests").json()["requests"])

    with Branch.start(tmp_path, **second_release) as old:
        assert charge(old, "CARD-A") == 1
    with Branch.start(tmp_path) as new:
        assert (charge(new, "CARD-A"), charge(new, "CARD-B")) == (1, 2)

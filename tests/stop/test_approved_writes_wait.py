"""A stop and the inbox, against a real process."""

import pytest
from approvals.test_over_http import BOB, Branch
from support.project_cli import COMMAND, invoke, on_terminal
from support.stdio import wait_until

OPS = "inbox-olga-ops"


@pytest.fixture(scope="module")
def branch(tmp_path_factory):
    with Branch.start(folder := tmp_path_factory.mktemp("branch")) as branch:
        branch.folder = folder
        yield branch


def approve_and_see_it_wait(branch, request):
    assert branch.decide(BOB, request).status_code == 200
    shown = lambda: branch.api(BOB, f"requests/{request}").json()  # noqa: E731
    assert "An operator stopped" in wait_until(lambda: shown()["reason"])
    assert shown()["status"] == "approved"


def told(branch, order_id):
    result = branch.client(token="agent-ann").call("refund", order_id=order_id, amount=900)
    return result["content"][0]["text"]


def test_resume_lists_what_waits_and_withdraws_what_is_chosen(branch):
    requests = [branch.ask(order_id) for order_id in (1, 2)]
    store = "--store", branch.folder / "store.db"
    assert invoke("stop", *store, cwd=branch.folder).exit_code == 0
    for request in requests:
        approve_and_see_it_wait(branch, request)
    assert "An operator stopped all writes" in told(branch, 1)
    assert "An operator stopped all writes" in told(branch, 3)
    assert branch.api(BOB, "requests").json()["requests"] == []

    done = on_terminal([*COMMAND, "resume", *store], cwd=branch.folder, typed="9\n2\ny\n")
    assert done.returncode == 0, done.stderr
    assert "1. refund for ann: Refund 900 on order 1?" in done.stderr
    assert "1 approved write(s) will run, and 1 will be withdrawn" in done.stderr
    assert wait_until(lambda: branch.made(1)) == ["ann 1 900"]
    assert "withdrew it after a stop" in told(branch, 2)
    assert branch.made(2) == []


def test_only_operators_stop_and_resume_and_only_what_they_have_seen(branch):
    first, second = branch.ask(11), branch.ask(12)
    assert branch.api(BOB, "stops", {"caller": "ann"}).status_code == 403
    assert branch.api("agent-ann", "stops", {"caller": "ann"}).status_code == 401
    [stop] = branch.api(OPS, "stops", {"caller": "ann"}).json()["stops"]
    assert branch.api(BOB, "counts").json()["stops"] == []
    assert len(branch.api("inbox-ann", "counts").json()["stops"]) == 1
    for request in (first, second):
        approve_and_see_it_wait(branch, request)

    path, both = f"stops/{stop['id']}", {"seen": [first, second]}
    assert branch.api(BOB, path, both).status_code == 403
    assert branch.api("inbox-ann-ops", path, both).status_code == 403
    assert branch.api(OPS, path, {"seen": [first]}).status_code == 409
    [stop] = branch.api(OPS, "stops").json()["stops"]
    assert [each["id"] for each in stop["will_run"]] == [first, second]
    assert branch.api(OPS, path, both | {"withdraw": [first]}).json() == {"stops": []}
    assert wait_until(lambda: branch.made(12)) == ["ann 12 900"]
    assert branch.made(11) == []


@pytest.mark.parametrize("name", ["zoe", "zoe@example.com", "Zoe99"])
def test_nobody_ends_a_stop_that_names_them_in_any_way(branch, name):
    [stop] = branch.api(OPS, "stops", {"caller": name}).json()["stops"]
    path = f"stops/{stop['id']}"
    assert branch.api("named-zoe-ops", path, {"seen": []}).status_code == 403
    assert branch.api(OPS, path, {"seen": []}).json() == {"stops": []}


def test_a_write_is_withdrawn_even_if_another_stop_holds_it_too(branch):
    request = branch.ask(21)
    [first] = branch.api(OPS, "stops", {"caller": "ann"}).json()["stops"]
    approve_and_see_it_wait(branch, request)
    branch.api(OPS, "stops", {"tool": "refund"})
    decided = {"seen": [request], "withdraw": [request]}
    [second] = branch.api(OPS, f"stops/{first['id']}", decided).json()["stops"]
    assert branch.api(OPS, f"stops/{second['id']}", {"seen": []}).json() == {"stops": []}
    assert "withdrew it after a stop" in told(branch, 21)

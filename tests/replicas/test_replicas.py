import contextlib
import os
import signal
import subprocess
import sys

import psycopg
import pytest
from support.http_server import HttpServer, Response
from support.jobs import ASKS, FILE, TASKS, YES, Workshop, confirmed, poll, text_of
from support.postgres import PASSWORD, Postgres
from support.stdio import wait_until

OLDER = "2025-11-25"


@pytest.fixture(scope="module")
def postgres():
    with Postgres() as running:
        yield running


@pytest.fixture(scope="module")
def shop(tmp_path_factory, postgres):
    return Workshop(tmp_path_factory.mktemp("shop"), postgres.new_database())


def replica(shop, *flags):
    return HttpServer.run("--file", FILE, *flags, env=shop.env)


@pytest.fixture(scope="module")
def replicas(shop):
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(replica(shop)) for _ in range(3)]


def at(client, server):
    client.url = server.url
    return client


def test_a_live_run_on_another_replica_is_waited_for(replicas, shop):
    client = replicas[0].client(capabilities=ASKS)
    params = confirmed(client, "pay", name="live")
    responses = [at(client, each).request("tools/call", params) for each in replicas * 2]
    shop.wait_for("live.began")
    shop.release("live")
    assert [text_of(each.result) for each in responses] == ["live"] * 6
    assert len(shop.lines("live.began")) == 1


def test_a_dead_replica_leaves_an_unknown_write_and_tasks_to_take_over(tmp_path, postgres):
    address = f"127.0.0.1:{postgres.port}"  # Twice, as a URL with a standby has two hosts.
    shop = Workshop(tmp_path, postgres.new_database().replace(address, f"{address},{address}"))
    with replica(shop) as doomed:
        client = doomed.client(capabilities=TASKS)
        task = client.call("read_task", name="export")
        params = confirmed(client, "pay", name="dead")
        with client.request("tools/call", params):
            shop.wait_for("dead.began")
            shop.wait_for("export.began")
            doomed.process.kill()
            doomed.process.wait()
    shop.release("dead")
    shop.release("export")
    with replica(shop) as heir:
        assert "outcome unknown" in text_of(at(client, heir).result("tools/call", params))
        assert text_of(poll(client, task)["result"]) == "export"
    assert (len(shop.lines("dead.began")), len(shop.lines("export.began"))) == (1, 2)


def test_a_task_is_polled_and_cancelled_anywhere(replicas, shop):
    client = replicas[0].client(capabilities=TASKS)
    task = client.call("plain_task", name="roaming")
    shop.wait_for("roaming.began")
    at(client, replicas[1]).result("tasks/cancel", {"taskId": task["taskId"]})
    assert poll(at(client, replicas[2]), task)["status"] == "cancelled"
    assert len(shop.wait_for("roaming.cancelled")) == 1


def test_a_handshake_a_call_and_its_answer_on_three_replicas(replicas, shop):
    shop.release("three")
    client = replicas[0].client(OLDER, capabilities=ASKS)
    call = at(client, replicas[1]).start_call("pay", name="three")
    question = call.message()
    assert at(client, replicas[2]).answer(question, YES).status == 202
    assert at(client, replicas[0]).answer(question, YES).status == 202
    assert text_of(call.result) == "three"
    assert shop.lines("three.began") == [str(replicas[1].process.pid)]


def test_only_the_answer_to_an_open_question_is_written_to_the_store(replicas, shop):
    shop.release("junk")
    client = replicas[0].client(OLDER, capabilities=ASKS)
    call = client.start_call("pay", name="junk")
    question = call.message()
    at(client, replicas[1])
    for size in (10, 100_000):
        junk = {"junk": "JUNK" * size}
        assert client.answer({"id": "a" * 24}, junk).status == 202
        assert client.notify("notifications/cancelled", {"requestId": 99} | junk).status == 202
    assert client.notify("notifications/cancelled", {"requestId": "JUNK" * 1000}).status == 202
    assert client.answer(question, YES).status == 202
    assert text_of(call.result) == "junk"
    assert client.answer(question, junk).status == 202
    assert client.send("DELETE").status == 200
    with psycopg.connect(shop.env["MCPTOOLFORGE_STORE"]) as store:
        bodies = str(store.execute("SELECT body FROM mcptoolforge_messages").fetchall())
    assert (question["id"] in bodies, "JUNK" in bodies) == (True, False)


def test_a_cancellation_finds_its_call(replicas, shop):
    client = replicas[0].client(OLDER)
    params = {"name": "hold", "arguments": {"name": "unwanted"}}
    call = at(client, replicas[1]).request("tools/call", params, id="mine")
    shop.wait_for("unwanted.began")
    at(client, replicas[2]).notify("notifications/cancelled", {"requestId": "mine"})
    assert call.messages == [] and shop.wait_for("unwanted.cancelled")


def test_a_stream_is_resumed_on_another_replica_at_the_level_set_on_a_third(replicas, shop):
    client = replicas[0].client(OLDER)
    at(client, replicas[2]).result("logging/setLevel", {"level": "debug"})
    with at(client, replicas[0]).start_call("chatty", name="resumed") as call:
        assert call.message()["params"]["progress"] == 1
    resumed = at(client, replicas[1]).listen(call.last_event_id)
    assert resumed.message()["params"]["data"] == "Small talk"
    shop.release("resumed")
    assert resumed.message()["params"]["progress"] == 2
    assert text_of(resumed.result) == "resumed"


def test_a_deleted_session_is_gone_everywhere(replicas):
    client = replicas[0].client(OLDER)
    stream = at(client, replicas[1]).listen()
    assert stream.status == 200
    assert at(client, replicas[2]).send("DELETE").status == 200
    assert stream.messages == []
    assert [at(client, each).request("ping").status for each in replicas] == [404] * 3


def test_notices_reach_listeners_on_every_replica(replicas):
    uri = "notes://" + "long" * 1000
    wanted = {"notifications": {"resourceSubscriptions": [uri]}}
    streams = [each.client().request("subscriptions/listen", wanted) for each in replicas]
    for stream in streams:
        assert stream.message()["method"] == "notifications/subscriptions/acknowledged"
    older = replicas[0].client(OLDER)
    streams.append(at(older, replicas[1]).listen())
    assert streams[-1].status == 200
    at(older, replicas[2]).result("resources/subscribe", {"uri": uri})
    at(older, replicas[0]).call("touch", uri=uri)
    assert [stream.message()["params"]["uri"] for stream in streams] == [uri] * 4


def test_while_the_database_is_down_plain_calls_go_on_and_all_recovers(replicas, shop, postgres):
    def health():
        return Response("GET", replicas[0].root + "/health").json()["status"]

    shop.release("outage")
    client, older = replicas[0].client(capabilities=ASKS), replicas[0].client(OLDER)
    params = confirmed(client, "pay", name="outage")
    postgres.stop()
    try:
        assert text_of(client.call("pid")) == text_of(older.call("pid"))
        refused = client.result("tools/call", params)
        assert refused["isError"] and "store" in text_of(refused)
        assert not shop.lines("outage.began")
        wait_until(lambda: health() == "degraded")
    finally:
        postgres.start()
    wait_until(lambda: health() == "ok")
    assert text_of(client.result("tools/call", params)) == "outage"
    assert PASSWORD not in text_of(refused) + "".join(each.stderr for each in replicas)


@pytest.mark.skipif(sys.platform == "win32", reason="it sends SIGKILL")
def test_workers_share_sessions_and_claims_and_a_dead_one_is_replaced(tmp_path):
    shop = Workshop(tmp_path)
    shop.release("once")
    with replica(shop, "--workers", 2) as server:
        client, pids = server.client(OLDER), set()

        def has_seen(count):
            calls = [client.start_call("pid") for _ in range(8)]
            pids.update(int(text_of(call.result)) for call in calls)
            return len(pids) == count

        wait_until(lambda: has_seen(2))
        modern = server.client(capabilities=ASKS)
        params = confirmed(modern, "pay", name="once")
        responses = [modern.request("tools/call", params) for _ in range(20)]
        assert {text_of(each.result) for each in responses} == {"once"}
        assert len(shop.lines("once.began")) == 1
        os.kill(min(pids), signal.SIGKILL)
        wait_until(lambda: "is replaced" in server.stderr)
        wait_until(lambda: has_seen(3))
    assert server.process.returncode == 0
    for pid in pids:
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


def test_workers_refuse_a_store_in_memory():
    flags = f"--transport http --port 0 --workers 2 --store memory:// --file {FILE}".split()
    command = [sys.executable, "-m", "mcptoolforge", "run", *flags]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1 and "cannot share a store in memory" in result.stderr

"""Notices leave the store once, whatever their services and the replicas do."""

import asyncio
import secrets
import subprocess
import sys

import pytest
import standardwebhooks
from support import receivers

from mcptoolforge._approvals.notices.destinations import Webhook, checked
from mcptoolforge._approvals.notices.outbox import Outbox
from mcptoolforge._run.run import Run
from mcptoolforge._run.settings import Settings

SECRET = "whsec_" + "c2VjcmV0" * 4
EVENTS = ["asked", "changed", "approved", "declined", "withdrawn", "expired", "stopped"]


async def eventually(condition):
    return await asyncio.to_thread(receivers.eventually, condition)


class Replica:
    def __init__(self, store, notify):
        self.run = Run("office", "office.py", Settings({"store": store}))
        self.outbox = Outbox(self.run, checked(notify))
        self.outbox.start()

    async def add(self, *notices):
        for notice in notices:
            await self.run.store.records.add("notice", secrets.token_hex(16), notice, 3 * 86_400)
            await asyncio.sleep(0.002)  # SQLite's clock counts in milliseconds.
        self.outbox.nudge()

    def is_done(self):
        sql = "SELECT id FROM mcptoolforge_records"
        return not self.run.store.database.transact(lambda each: each.rows(sql), writes=False)

    async def stop(self):
        await self.outbox.stop()
        self.run.close()


@pytest.fixture
def store(request, tmp_path):
    if getattr(request, "param", None) == "postgres":
        return request.getfixturevalue("postgres").new_database()
    return str(tmp_path / "store.db")


each_store = pytest.mark.parametrize("store", ["sqlite", "postgres"], indirect=True)


@pytest.fixture
async def start(store):
    replicas = []

    def start(*notify):
        replicas.append(Replica(store, notify))
        return replicas[-1]

    yield start
    for replica in replicas:
        await replica.stop()


@pytest.fixture
def hook(endpoint):
    return lambda path: Webhook(f"http://{endpoint.address}{path}", secret=SECRET)


def requests_in(posts):
    return [post.json["data"]["request"] for post in posts]


async def test_people_get_three_events_and_a_webhook_gets_all(
    start, mailbox, endpoint, hook, notice
):
    replica = start(mailbox.url, hook("/hook"))
    await replica.add(*(notice(event=event) for event in EVENTS))
    await eventually(replica.is_done)
    assert [mail["subject"].partition(":")[0] for mail in mailbox.messages] == [
        "Approval needed",
        "Approval needed again",
        "Approved, but not run",
    ]
    verifier = standardwebhooks.Webhook(SECRET)
    payloads = [verifier.verify(post.body, post.headers) for post in endpoint.posts]
    assert [each["type"] for each in payloads] == [f"approval.{event}" for event in EVENTS]


@each_store
async def test_replicas_send_each_notice_once_in_all(start, endpoint, hook, notice):
    replicas = [start(hook("/a"), hook("/b")) for _ in range(3)]
    notices = [notice() for _ in range(30)]
    for each in notices:
        await replicas[0].add(each)
        for replica in replicas:
            replica.outbox.nudge()
    await eventually(replicas[0].is_done)
    for path in ("/a", "/b"):
        assert requests_in(endpoint.accepted(path)) == [each["request"] for each in notices]


@each_store
async def test_a_failure_is_retried_for_that_destination_only(start, endpoint, hook, notice):
    statuses = [307, 500]
    endpoint.status_for = lambda path, body: statuses.pop() if path == "/a" and statuses else 200
    replica = start(hook("/a"), hook("/b"))
    await replica.add(notice())
    await eventually(replica.is_done)
    attempts = [post for post in endpoint.posts if post.path != "/b"]
    assert [(post.path, post.status) for post in attempts] == [("/a", n) for n in (500, 307, 200)]
    assert len({post.headers["webhook-id"] for post in attempts}) == 1
    first, _, third = (int(post.headers["webhook-timestamp"]) for post in attempts)
    assert third - first >= 2
    assert len(endpoint.accepted("/b")) == 1


@each_store
async def test_a_notice_that_is_always_refused_steps_back_and_is_given_up(
    start, endpoint, hook, notice, caplog
):
    endpoint.status_for = lambda path, body: 400 if b"poison" in body else 200
    replica = start(hook("/a"))
    await replica.add(notice(question="poison"), notice())

    def after_a_while(condition, seconds):
        replica.run.clock.ahead += seconds
        replica.outbox.nudge()
        return condition()

    await eventually(lambda: after_a_while(lambda: endpoint.accepted("/a"), 1))
    await eventually(lambda: after_a_while(lambda: "is given up" in caplog.text, 3600))


async def test_a_service_that_hangs_delays_no_other(start, endpoint, hook, notice):
    replica = start(f"json://{endpoint.address}/hang?rto=600", hook("/a"))
    await replica.add(notice(), notice(), notice())
    await eventually(lambda: len(endpoint.accepted("/a")) == 3 and endpoint.accepted("/hang"))
    assert len(endpoint.accepted("/hang")) == 1


EXITS_WHILE_SENDING = """
import asyncio, sys
from mcptoolforge._run.run import Run
from mcptoolforge._run.settings import Settings
from mcptoolforge._approvals.notices.destinations import checked
from mcptoolforge._approvals.notices.outbox import Outbox

store, url = sys.argv[1:]
outbox = Outbox(Run("office", "office.py", Settings({"store": store})), checked([url]))
outbox.start()
sys.stdin.read()
asyncio.run(outbox.stop())
"""


async def test_a_process_exits_while_a_service_hangs_and_another_sends_its_notice(
    start, store, endpoint, notice
):
    await start().add(notice())
    url = f"json://{endpoint.address}/hang?rto=600"
    command = [sys.executable, "-c", EXITS_WHILE_SENDING, store, url]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
        await eventually(lambda: endpoint.posts)
        process.stdin.close()
        assert process.wait(60) == 0
    # Its URL has been put right meanwhile.
    replica = start(f"json://{endpoint.address}/a")
    replica.run.clock.ahead = 20
    await eventually(replica.is_done)
    assert len(endpoint.accepted("/a")) == 1


async def test_the_log_has_the_cause_and_no_secret(start, endpoint, hook, notice, caplog):
    caplog.set_level(1)
    endpoint.status_for = lambda path, body: 403
    with receivers.Endpoint() as closed:
        pass
    replica = start(
        f"json://ann:hunter2@{endpoint.address}/hunter2?-key=hunter2",
        hook("/hunter2"),
        Webhook(f"http://{closed.address}/hunter2", secret=SECRET),
        f"mailto://ann:hunter2@{closed.address}?from=a@example.com&to=b@example.com&mode=insecure",
    )
    await replica.add(notice())
    causes = [
        "'json 1': HTTP status 403",
        "'webhook 1': HTTP status 403",
        "'webhook 2': ConnectionError",
        "'mailto 1': ConnectionRefusedError",
    ]
    await eventually(lambda: all(cause in caplog.text for cause in causes))
    assert "hunter2" not in caplog.text

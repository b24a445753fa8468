"""What happens to a request while it waits: escalation, a reminder, and the loss of its key."""

import asyncio
import contextlib
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from approvals.test_named_approvers import assert_cannot_answer, in_a_file, manager, office, person
from support.http_server import HttpServer
from support.postgres import postgres as postgres
from support.receivers import endpoint as endpoint
from support.receivers import eventually
from support.receivers import mailbox as mailbox

from mcptoolforge import MCPServer, errors
from mcptoolforge.rules import Allow, Approval, Once
from mcptoolforge.testing import MCPTestClient

HOUR = 3600


@pytest.mark.parametrize(
    ("rule", "hours"),
    [
        (Approval(by=manager, escalate_to="board"), 12),
        (Approval(by=manager, escalate_to=lambda: "dee", escalate_after="2h"), 2),
        (in_a_file("legal", escalate_to={"people": "'dee'"}, within="8h"), 4),
        (in_a_file("legal", escalate_to="board", escalate_after="1h"), 1),
    ],
)
def test_others_may_answer_only_after_the_time(rule, hours):
    world = office(rule)
    request, dee = world.ask(), world.client_of("dee", "board")
    assert "may answer too" in world.ann.last_result["content"][0]["text"]
    world.ann.advance(hours * HOUR - 300)
    assert_cannot_answer(dee, request)

    world.ann.advance(300)
    [shown] = dee.list_approvals()
    assert shown["can_decide"] and shown["rules"][0]["escalation"]["has_happened"]
    assert world.client_of("bob", "legal").list_approvals()[0]["can_decide"]
    assert dee.decide(request)["outcome"] == "ok"
    [record] = world.ann.audit()
    at = record["asked_of"][1]["escalated_at"]
    assert at == pytest.approx(shown["asked_at"] + hours * HOUR, abs=0.01)


def test_escalation_never_lets_the_caller_approve():
    world = office(Approval(by=manager, escalate_to="finance"))
    request = world.ask()
    world.ann.advance("13h")
    with pytest.raises(errors.ConfirmationError, match="other people must decide"):
        world.ann.decide(request)


@pytest.mark.parametrize(
    "rule",
    [
        Approval(by="legal", escalate_to=lambda: "ann"),
        in_a_file("legal", escalate_to={"people": "caller.claims.director"}),
    ],
)
def test_with_nobody_to_escalate_to_the_first_approvers_still_decide(rule):
    world = office(rule)
    request = world.ask()
    world.ann.advance("13h")
    decided = world.client_of("lee", "legal").decide(request)
    assert (decided["outcome"], decided["rules"][0]["escalation"]) == ("ok", None)


def test_one_rules_escalation_does_not_loosen_another():
    world = office(Approval(by="legal", escalate_to="board"), Approval(by="legal"))
    request = world.ask()
    world.ann.advance("13h")
    assert_cannot_answer(world.client_of("dee", "board"), request)

    world = office(Approval(by="legal", escalate_to="board"), Approval(by=manager))
    request = world.ask()
    world.ann.advance("13h")
    world.client_of("dee", "board").decide(request)
    assert world.client_of("eve", "board").decide(request)["status"] == "waiting"
    assert world.client_of("bob").decide(request)["outcome"] == "ok"


def test_an_escalated_yes_is_checked_again_too():
    directors = ["dee"]
    world = office(Approval(by=manager, escalate_to=lambda: directors))
    request = world.ask()
    world.ann.advance("13h")
    directors[:] = ["eve"]
    assert world.client_of("dee").decide(request)["version"] == 2
    assert_cannot_answer(world.client_of("eve"), request)
    assert world.made == []


def test_a_request_that_has_ended_is_not_escalated():
    world = office(Approval(by=manager, escalate_to="board"))
    request = world.ask()
    world.client_of("bob").decide(request, "decline")
    world.ann.advance("13h")
    assert_cannot_answer(world.client_of("dee", "board"), request)


def test_the_trail_has_an_escalation_that_nobody_saw_before_the_request_expired():
    world = office(Approval(by=manager, escalate_to="board"))
    world.ask()
    world.ann.advance("30h")
    [record] = world.ann.audit()
    assert (record["decision"], record["asked_of"][1]["scopes"]) == ("expired", ["board"])


# Replicas, whose store's clock is some hours ahead.

SERVER = """
import os

from mcptoolforge import MCPServer, Principal
from mcptoolforge._store.clock import Clock
from mcptoolforge.approvals import Inbox, Webhook
from mcptoolforge.rules import Allow, Approval, Once

Clock.__init__ = lambda clock: setattr(clock, "ahead", float(os.environ["HOURS"]) * 3600)


def agent(token):
    return Principal("ann", "agents") if token == "agent" else None


def person(token):
    return None if token == "agent" else Principal(token, "people", [f"scope-of-{token}"])


notify = [Webhook(os.environ["WEBHOOK"], secret="A" * 44), *os.environ["MAIL"].split()]
inbox = Inbox(auth=person, notify=notify, identify=lambda principal: principal.subject)
server = MCPServer("office", auth=agent, inbox=inbox)
approval = Approval(by=lambda: "bob", escalate_to="scope-of-dee", when=lambda amount: amount > 5)


@server.write(rules=[approval, Allow(), Once("order", within="7d")])
def pay(order: int, amount: int) -> str:
    return "Paid"
"""


class Replica(HttpServer):
    def pay(self, order, amount=900):
        result = self.client(token="agent").call("pay", order=order, amount=amount)
        return result["content"][0]["text"]

    def ask(self, order):
        return re.search(r"The request is (\w+)", self.pay(order))[1]

    def api(self, token, path, body=None):
        url, headers = f"{self.root}/approvals/api/{path}", {"Authorization": f"Bearer {token}"}
        return httpx2.request("POST" if body else "GET", url, json=body, headers=headers).json()

    def decline(self, request):
        return self.api("bob", f"requests/{request}", {"decision": "decline", "version": 1})


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_replicas_that_were_down_escalate_and_remind_once(
    tmp_path, request, endpoint, mailbox, kind
):
    store = tmp_path / "store.db"
    if kind == "postgres":
        store = request.getfixturevalue("postgres").new_database()
    (tmp_path / "office.py").write_text(SERVER)
    hook = f"http://{endpoint.address}/hook"

    def start(hours):
        env = {"MCPTOOLFORGE_STORE": store, "HOURS": hours, "WEBHOOK": hook, "MAIL": mailbox.url}
        return Replica.run("--file", tmp_path / "office.py", env=env)

    def heard(about):
        # A notice that was on its way at a shutdown may come twice, with the same id.
        posts = {post.headers["webhook-id"]: post.json for post in endpoint.accepted("/hook")}
        return [
            (each["type"].removeprefix("approval."), each["data"]["people"], each["data"]["by"])
            for each in posts.values()
            if each["data"]["request"] == about
        ]

    with start(0) as replica:
        waits, answered, answered_late, overtaken = map(replica.ask, range(4))
        replica.decline(answered)
        assert replica.pay(3, amount=1) == "Paid"
        assert replica.api("bob", "counts")["to_decide"] == 2
        assert replica.api("dee", "counts")["to_decide"] == 0
        eventually(lambda: len(heard(overtaken)) == 2 and len(mailbox.messages) == 4)

    endpoint.status_for = lambda path, body: 503
    with start(19) as first, start(19) as second:
        with ThreadPoolExecutor() as pool:
            counts = pool.map(lambda each: each.api("dee", "counts"), [first, second] * 3)
        assert {each["to_decide"] for each in counts} == {2}
        second.decline(answered_late)
        refused = len(endpoint.posts)
        eventually(lambda: len(endpoint.posts) > refused)
        endpoint.status_for = lambda path, body: 200
        eventually(lambda: len(heard(waits)) == 3 and len(heard(answered_late)) == 2)
        first.decline(waits)
        eventually(lambda: len(heard(waits)) >= 4)
    # A notice that the endpoint has refused several times lets the next one go first.
    first_heard, *while_down, last_heard = heard(waits)
    assert [first_heard, *sorted(while_down), last_heard] == [
        ("asked", ["bob"], []),
        ("escalated", [], ["scope-of-dee"]),
        ("reminder", ["bob"], ["scope-of-dee"]),
        ("declined", ["bob"], ["scope-of-dee"]),
    ]
    for each in (answered, answered_late):
        assert [event for event, *_ in heard(each)] == ["asked", "declined"]
    mails = {e["Subject"]: e.get_body().get_content() for e in mailbox.messages}
    assert "Approvers: scope-of-dee" in mails["Approval escalated: pay on office"]
    assert "Approvers: 'bob', scope-of-dee" in mails["Approval still needed: pay on office"]


# A `Once` key that another write takes.


def shop(*rules, during=lambda: None, **settings):
    server = MCPServer("shop")
    small = Allow(when=lambda amount: amount < 10)

    @server.write(rules=[*rules, small, Once("order", within="7d")])
    def refund(order: int, amount: int) -> str:
        during()
        return "Refunded"

    return MCPTestClient(server, principal=person("ann"), **settings)


LARGE, SMALL = {"order": 7, "amount": 900}, {"order": 7, "amount": 5}
FINANCE = Approval(by="finance", when=lambda amount: amount > 500)
WHY = "Only one write with the same order is allowed, and another was made at"


def ask(client, arguments):
    with pytest.raises(errors.ApprovalPendingError) as pending:
        client.call_tool("refund", arguments)
    return pending.value.request


@pytest.mark.parametrize("first_look", ["inbox", "answer", "call", "tool"])
def test_a_request_ends_when_another_write_takes_its_key(first_look):
    ann = shop(FINANCE)
    bob = ann.as_caller(person("bob", "finance"))
    request, other = ask(ann, LARGE), ask(ann, LARGE | {"order": 8})
    ann.as_caller(person("cy")).call_tool("refund", SMALL)

    if first_look == "inbox":
        assert [each["id"] for each in bob.list_approvals()] == [other]
    elif first_look == "answer":
        with pytest.raises(errors.ConfirmationError, match="no longer waits"):
            bob.decide(request)
    elif first_look == "call":
        with pytest.raises(errors.ConfirmationError, match=WHY):
            ann.call_tool("refund", LARGE)
    else:
        [shown] = ann.call_tool("list_approval_requests", {"request_id": request})["requests"]
        assert WHY in shown["reason"]
    [record] = [each for each in ann.audit() if each["id"] == request]
    assert (record["decision"], record["outcome"]) == ("withdrawn", "not run")
    assert WHY in record["result"]


def test_approving_one_of_two_requests_for_a_key_ends_the_other():
    ann = shop(FINANCE)
    bob = ann.as_caller(person("bob", "finance"))
    first, _ = ask(ann, LARGE), ask(ann, LARGE | {"amount": 901})
    assert bob.decide(first)["outcome"] == "ok"
    assert bob.list_approvals() == []


def test_a_request_for_the_callers_own_yes_ends_too():
    ann = shop(without_elicitation="approve")
    with pytest.raises(errors.ApprovalRequiredError) as required:
        ann.call_tool("refund", LARGE)
    ann.call_tool("refund", SMALL)
    with pytest.raises(errors.ConfigurationError, match="Nothing waits"):
        ann.approve(required.value.code)
    with pytest.raises(errors.ConfirmationError, match=WHY):
        ann.call_tool("refund", LARGE)


async def test_a_write_that_runs_and_then_changes_nothing_leaves_the_request():
    has_begun, may_end = threading.Event(), threading.Event()

    def during():
        has_begun.set()
        may_end.wait(60)
        raise errors.NotDoneError("The bank is closed.")

    async with shop(FINANCE, during=during) as ann:
        with contextlib.suppress(errors.ApprovalPendingError):
            await ann.call_tool_async("refund", LARGE)
        small = asyncio.create_task(ann.call_tool_async("refund", SMALL))
        await asyncio.to_thread(has_begun.wait, 60)
        assert len(await ann.list_approvals_async()) == 1
        may_end.set()
        with pytest.raises(errors.ToolError):
            await small
        assert len(await ann.list_approvals_async()) == 1

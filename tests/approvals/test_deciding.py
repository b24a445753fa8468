"""Other people's yes, through the test client."""

import asyncio
import re
from decimal import Decimal
from types import SimpleNamespace

import pytest
from pydantic import SecretStr
from support.stored import bytes_in

from mcptoolforge import Context, MCPServer, Preview, Principal, errors
from mcptoolforge.approvals import Inbox
from mcptoolforge.rules import Allow, Approval, Budget, Deny
from mcptoolforge.testing import MCPTestClient

TASKS = {"extensions": {"io.modelcontextprotocol/tasks": {}}}
BIG = {"order_id": 7, "amount": "900.10"}


def person(name, *scopes, issuer="https://id.test", **claims):
    return Principal(name, issuer, scopes, claims)


ANN = person("ann", "finance", "refunds")
BOB, CAROL = person("bob", "finance"), person("carol", "finance")


def shop(*rules, inbox=None, principal=ANN, client=None, **options):
    server = MCPServer("shop", inbox=inbox)
    made = []
    rules = rules or [Approval(by="finance", when=lambda amount: amount > 500)]

    @server.write(rules=list(rules), scopes=["refunds"], **options)
    def refund(ctx: Context, order_id: int, amount: Decimal, pin: SecretStr | None = None) -> str:
        made.append((ctx.principal.subject, order_id, amount, pin and pin.get_secret_value()))
        return f"Refunded {amount}"

    ann = MCPTestClient(server, principal=principal, **client or {})
    return SimpleNamespace(server=server, made=made, ann=ann, bob=ann.as_caller(BOB))


def ask(client, **changes):
    with pytest.raises(errors.ApprovalPendingError) as pending:
        client.call_tool("refund", BIG | changes)
    return pending.value.request


def own_requests(client, **arguments):
    return client.call_tool("list_approval_requests", arguments)["requests"]


@pytest.mark.parametrize("revision", ["2026-07-28", "2025-11-25", "2024-11-05"])
@pytest.mark.parametrize("answers", [None, "accept"])
def test_an_approved_write_runs_by_itself_once_as_its_caller(revision, answers):
    world = shop(client={"revision": revision, "answers": answers})
    with world.ann:
        request = ask(world.ann, pin="1234")
        assert "will run by itself" in world.ann.last_result["content"][0]["text"]
        assert ask(world.ann, pin="1234") == request
        [waiting] = world.bob.list_approvals()
        assert (waiting["id"], waiting["caller"], waiting["can_decide"]) == (request, "ann", True)
        assert not re.search(r"\b1234\b", f"{waiting['arguments_text']} {waiting['question']}")
        assert (world.made, world.ann.asked) == ([], [])

        decided = world.bob.decide(request, note="Checked the invoice.")

        assert (decided["status"], decided["outcome"], decided["result"]) == ("ran", "ok", None)
        assert world.ann.call_tool("refund", BIG | {"pin": "1234"}) == "Refunded 900.10"
        assert world.ann.last_result["_meta"]["mcptoolforge/repeat"]
        assert world.made == [("ann", 7, Decimal("900.10"), "1234")]
        [record] = world.ann.audit()
        assert (record["decision"], record["outcome"]) == ("approved", "ok")
        assert "ann" in record["caller"]
        [approver] = record["approvers"]
        assert (approver["name"], approver["note"]) == ("bob", "Checked the invoice.")


def test_a_call_that_no_approval_rule_matches_is_confirmed_as_declared():
    world = shop(client={"answers": "accept"})
    assert world.ann.call_tool("refund", {"order_id": 1, "amount": 5}) == "Refunded 5"
    assert len(world.ann.asked) == 1


def test_it_works_with_a_bare_client_too():
    world = shop()
    assert world.bob.decide(ask(world.ann))["outcome"] == "ok"


@pytest.mark.parametrize("setting", [{"without_elicitation": "allow"}, {"ask_host": False}])
def test_no_setting_and_no_other_rule_lifts_an_approval(setting):
    world = shop(Allow(), Approval(by="finance"), client=setting, confirm=False)
    ask(world.ann)
    assert world.made == []


def test_the_caller_and_people_without_the_scope_cannot_decide():
    world = shop()
    request = ask(world.ann)
    with pytest.raises(errors.ConfirmationError, match="other people must decide"):
        world.ann.decide(request)
    stranger = world.ann.as_caller(person("dave", "sales"))
    assert stranger.list_approvals("all") == []
    with pytest.raises(errors.ConfirmationError, match="no such request"):
        stranger.decide(request)
    with pytest.raises(errors.ConfigurationError, match="Nothing waits"):
        world.ann.approve(request)
    assert world.made == []


def test_a_count_needs_different_people_and_every_rule_must_be_met():
    world = shop(Approval(by="finance", count=2), Approval(by="legal"))
    with world.ann:
        request = ask(world.ann)
        world.bob.decide(request)
        with pytest.raises(errors.ConfirmationError, match="already answered"):
            world.bob.decide(request)
        so_far = world.ann.as_caller(CAROL).decide(request)
        assert [rule["agreed"] for rule in so_far["rules"]] == [2, 0]
        assert (so_far["status"], world.made) == ("waiting", [])
        assert world.ann.as_caller(person("lee", "legal")).decide(request)["status"] == "ran"


def test_identify_makes_one_person_of_two_sign_ins():
    inbox = Inbox(identify=lambda principal: principal.claims.get("email"))
    ann = person("ann", "refunds", email="ann@example.com")
    world = shop(Approval(by="finance", count=2), inbox=inbox, principal=ann)
    request = ask(world.ann)

    def elsewhere(subject, **claims):
        return world.ann.as_caller(person(subject, "finance", issuer="chat", **claims))

    with pytest.raises(errors.ConfirmationError, match="other people must decide"):
        elsewhere("U1", email="ann@example.com").decide(request)
    with pytest.raises(errors.ConfirmationError, match="cannot tell which person"):
        elsewhere("U2").decide(request)
    elsewhere("U3", email="bob@example.com").decide(request)
    with pytest.raises(errors.ConfirmationError, match="already answered"):
        elsewhere("U4", email="bob@example.com").decide(request)
    with pytest.raises(errors.ConfirmationError, match="cannot tell its caller apart"):
        world.ann.as_caller(person("robot", "refunds")).call_tool("refund", BIG)


def test_one_decline_ends_it_and_an_equal_call_hears_the_note():
    world = shop(Approval(by="finance", count=2))
    request = ask(world.ann)
    world.ann.as_caller(CAROL).decide(request)
    assert world.bob.decide(request, "decline", note="Too much.")["status"] == "declined"
    with pytest.raises(errors.ConfirmationDeclinedError, match=r"bob declined it.*Too much\."):
        world.ann.call_tool("refund", BIG)
    with pytest.raises(errors.ConfirmationError, match="no longer waits"):
        world.ann.as_caller(person("dan", "finance")).decide(request)
    assert world.made == []
    assert [(each["decision"], each["outcome"]) for each in world.ann.audit()] == [
        ("declined", "not run")
    ]


def test_it_waits_for_its_own_time_and_the_tasks_deadline_starts_at_the_approval():
    world = shop(Approval(by="finance", within="48h"), client={"task_ttl": 600})
    with world.ann:
        late, lapsing = ask(world.ann), ask(world.ann, order_id=8)
        world.ann.advance("47h")
        assert world.bob.decide(late)["outcome"] == "ok"
        world.ann.advance("2h")
        with pytest.raises(errors.ConfirmationError, match="no longer waits"):
            world.bob.decide(lapsing)
        assert [each["id"] for each in world.bob.list_approvals("expired")] == [lapsing]
        with pytest.raises(errors.ConfirmationError, match="Its request expired at"):
            ask(world.ann, order_id=8)
        assert ask(world.ann, order_id=8) != lapsing
        assert len(world.made) == 1


def test_callers_follow_and_withdraw_only_their_own_requests():
    world = shop()
    with world.ann:
        kept, dropped = ask(world.ann), ask(world.ann, order_id=8)
        assert own_requests(world.bob) == []
        for tool in ("withdraw_approval_request", "list_approval_requests"):
            with pytest.raises(errors.ToolExecutionError, match="You have no request"):
                world.bob.call_tool(tool, {"request_id": kept})
        with pytest.raises(errors.ConfirmationError, match="Only the person who asked"):
            world.bob.decide(kept, "withdraw")

        world.ann.call_tool("withdraw_approval_request", {"request_id": dropped})
        with pytest.raises(errors.ConfirmationError, match="no longer waits"):
            world.bob.decide(dropped)
        world.bob.decide(kept)
        with pytest.raises(errors.ToolExecutionError, match="too late"):
            world.ann.call_tool("withdraw_approval_request", {"request_id": kept})

        shown = {each["id"]: each for each in own_requests(world.ann)}
        assert shown[dropped]["status"] == "withdrawn"
        assert shown[kept]["result"]["content"][0]["text"] == "Refunded 900.10"
        narrower = world.ann.as_caller(person("ann"))
        assert "result" not in own_requests(narrower, request_id=kept)[0]


def test_a_withdrawal_after_the_approval_wins_until_the_claim():
    server, made = MCPServer("shop"), []
    is_approved = False

    async def withdraw_meanwhile(order_id: int) -> None:
        if is_approved:
            await ann.call_tool_async("withdraw_approval_request", {"request_id": request})

    @server.write(rules=[Approval(by="finance")], validate=withdraw_meanwhile)
    async def refund(order_id: int, amount: Decimal) -> None:
        made.append(order_id)

    with MCPTestClient(server, principal=ANN) as ann:
        request, is_approved = ask(ann), True
        assert ann.as_caller(BOB).decide(request)["status"] == "withdrawn"
    assert made == []


def test_the_two_tools_are_listed_only_with_an_approval_rule():
    def names(world):
        return [tool.name for tool in world.ann.list_tools()]

    assert names(shop(Allow())) == ["refund"]
    assert names(shop()) == ["refund", "list_approval_requests", "withdraw_approval_request"]
    searching = shop(client={"tool_search": True})
    with pytest.raises(errors.ApprovalPendingError) as pending:
        searching.ann.call_tool("call_tool", {"name": "refund", "arguments": BIG})
    assert "list_approval_requests" in names(searching)
    assert searching.bob.decide(pending.value.request)["outcome"] == "ok"


def test_the_cap_is_for_each_caller():
    world = shop(inbox=Inbox(max_waiting=2))
    first = ask(world.ann, order_id=1)
    ask(world.ann, order_id=2)
    with pytest.raises(errors.ConfirmationError, match="2 of your requests already wait"):
        world.ann.call_tool("refund", BIG)
    assert ask(world.ann, order_id=1) == first
    ask(world.ann.as_caller(person("eve", "refunds")))
    world.ann.decide(first, "withdraw")
    ask(world.ann)


def test_a_changed_question_goes_back_to_the_approvers():
    balance = [100]

    def question(order_id: int) -> Preview:
        return Preview("Refund?", table=[{"order": order_id, "balance": balance[0]}])

    world = shop(confirm=question)
    with world.ann:
        request = ask(world.ann)
        balance[0] = 50
        again = world.bob.decide(request)
        assert (again["status"], again["version"], again["answers"]) == ("waiting", 2, [])
        assert "50" in str(again["preview"]) and world.made == []
        with pytest.raises(errors.ConfirmationError, match="has changed"):
            world.bob.decide(request, version=1)
        assert world.bob.decide(request, version=2)["outcome"] == "ok"
        assert len(world.made) == 1


@pytest.mark.parametrize("obstacle", ["validator", "denial", "budget"])
def test_what_stops_an_approved_write_ends_it_and_is_told(obstacle):
    now = set()

    def check(order_id: int) -> None:
        if "validator" in now:
            raise errors.ToolValidationError("The order is closed.")

    world = shop(
        Approval(by="finance"),
        Deny("Frozen.", when=lambda amount: "denial" in now),
        Budget("amount", 1000, within="24h"),
        validate=check,
    )
    with world.ann:
        request, other = ask(world.ann), ask(world.ann, order_id=8)
        now.add(obstacle)
        if obstacle == "budget":
            world.bob.decide(other)
        stopped = world.bob.decide(request)
    assert stopped["status"] == "stopped"
    expected = {"validator": "The order is closed.", "denial": "Frozen.", "budget": "1000"}
    assert expected[obstacle] in stopped["reason"].replace(",", "")
    assert 7 not in [order_id for _, order_id, _, _ in world.made]


@pytest.mark.parametrize(
    ("decision", "status", "text"),
    [
        ("approve", "completed", "Refunded 900.10"),
        ("decline", "completed", "bob declined it"),
        ("cancel", "cancelled", "withdrawn"),
    ],
)
def test_a_client_with_tasks_gets_one(decision, status, text):
    world = shop(client={"capabilities": TASKS})
    call = {"name": "refund", "arguments": BIG}
    with world.ann:
        task = world.ann.request("tools/call", call)
        assert (task["resultType"], task["status"]) == ("task", "working")
        assert world.ann.request("tools/call", call)["taskId"] == task["taskId"]
        [request] = world.bob.list_approvals()
        if decision == "cancel":
            world.ann.request("tasks/cancel", {"taskId": task["taskId"]})
            assert world.bob.list_approvals() == []
        else:
            world.bob.decide(request["id"], decision)
        ended = world.ann.request("tasks/get", {"taskId": task["taskId"]})
    assert ended["status"] == status and text in str(ended)
    assert len(world.made) == (decision == "approve")


async def test_equal_calls_and_answers_at_once_make_one_request_and_one_write(tmp_path):
    world = shop(client={"store": str(tmp_path / "store.db")})
    async with world.ann:
        calls = [world.ann.call_tool_async("refund", BIG) for _ in range(8)]
        [request] = {each.request for each in await asyncio.gather(*calls, return_exceptions=True)}
        people = [world.ann.as_caller(person(f"p{n}", "finance")) for n in range(8)]
        answers = [each.decide_async(request) for each in people]
        ended = await asyncio.gather(*answers, return_exceptions=True)
    assert sum(isinstance(each, dict) for each in ended) == len(world.made) == 1


def test_a_secret_that_waits_is_not_readable_in_the_store(tmp_path):
    world = shop(client={"store": str(tmp_path / "store.db")})
    ask(world.ann, pin="correct-horse")
    stored = bytes_in(tmp_path)
    assert b"900.10" in stored and b"correct-horse" not in stored


def test_a_rules_file_can_ask_for_approval(tmp_path):
    rules = tmp_path / "rules.toml"
    rules.write_text('[[rules]]\nrule = "approval"\nby = "finance"\nwhen = "args.amount > 500"\n')
    world = shop(Allow(), client={"rules": [str(rules)]})
    assert world.ann.call_tool("refund", {"order_id": 1, "amount": 5}) == "Refunded 5"
    assert world.bob.decide(ask(world.ann))["outcome"] == "ok"

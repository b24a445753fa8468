"""What happens between a request and its write must neither double the write nor change it."""

import asyncio

import pytest
from approvals.test_cards import CARD, card_of, press
from approvals.test_over_http import Branch
from pydantic import BaseModel, SecretStr

from mcptoolforge import Context, Depends, MCPServer, Principal, errors
from mcptoolforge.approvals import Inbox
from mcptoolforge.rules import Allow, Approval
from mcptoolforge.testing import MCPTestClient

ANN, BOB = Principal("ann"), Principal("bob", scopes=["finance"])
FINANCE = [Approval(by="finance")]


@pytest.fixture
def server():
    return MCPServer("shop")


@pytest.fixture
def made():
    return []


def ask(client, **arguments):
    with pytest.raises(errors.ApprovalPendingError) as pending:
        client.call_tool("refund", arguments or {"amount": 900})
    return pending.value.request


def test_a_request_still_answers_equal_calls_after_its_rule_is_taken_away(tmp_path, made):
    def start(**options):
        server = MCPServer("shop", inbox=Inbox())
        server.add_write(lambda amount: made.append(amount), "refund", **options)
        return MCPTestClient(server, principal=ANN, store=tmp_path / "store.db")

    with start(rules=FINANCE) as ann:
        request = ask(ann)
    with start(confirm=False) as ann:
        assert ask(ann) == request
        assert ann.as_caller(BOB).decide(request)["outcome"] == "ok"
    assert made == [900]


@pytest.mark.parametrize("polls_first", [False, True])
def test_arguments_that_middleware_has_changed_since_make_one_write(server, made, polls_first):
    rate = [2]

    @server.middleware
    async def convert(context, call_next):
        context.arguments["amount"] *= rate[0]
        return await call_next()

    server.add_write(lambda amount: made.append(amount), "refund", rules=FINANCE)
    with MCPTestClient(server, principal=ANN) as ann:
        bob, first = ann.as_caller(BOB), ask(ann)
        rate[0] = 3
        if polls_first:
            ask(ann)
        assert bob.decide(first)["status"] == ("stopped" if polls_first else "waiting")
        standing = ask(ann)
        assert [each["id"] for each in bob.list_approvals()] == [standing]
        bob.decide(standing)
    assert made == [2700]


class Order(BaseModel):
    code: str


def test_a_validator_that_changes_an_argument_does_not_hide_the_result(server, made):
    def tidy(order: Order):
        order.code = order.code.upper()

    @server.write(rules=FINANCE, validate=tidy)
    def refund(order: Order) -> str:
        made.append(order.code)
        return "Refunded"

    with MCPTestClient(server, principal=ANN) as ann:
        ann.as_caller(BOB).decide(ask(ann, order={"code": "a"}))
        assert ann.call_tool("refund", {"order": {"code": "a"}}) == "Refunded"
    assert made == ["A"]


def test_a_result_waits_until_its_caller_has_heard_it(server, made):
    is_night = [True]

    @server.write(rules=[Allow(), Approval(by="finance", when=lambda amount: is_night[0])])
    def refund(amount: int) -> int:
        made.append(amount)
        return len(made)

    with MCPTestClient(server, principal=ANN) as ann:
        ann.as_caller(BOB).decide(ask(ann))
        is_night[0] = False
        ann.advance("72h")
        ann._store.purge.run()
        assert [ann.call_tool("refund", {"amount": 900}) for _ in range(2)] == [1, 2]


def test_a_write_that_changed_nothing_can_be_asked_for_again(server):
    @server.write(rules=FINANCE)
    def refund(amount: int) -> None:
        raise errors.NotDoneError("The bank is closed.")

    with MCPTestClient(server, principal=ANN) as ann:
        first = ask(ann)
        ann.as_caller(BOB).decide(first)
        with pytest.raises(errors.ToolExecutionError, match="The bank is closed"):
            ann.call_tool("refund", {"amount": 900})
        assert ask(ann) != first


def test_approvers_see_what_the_caller_has_answered(server, made):
    async def account(ctx: Context):
        return await ctx.elicit("Which account?", Order)

    @server.write(rules=FINANCE)
    async def refund(amount: int, to=Depends(account)) -> None:
        made.append(to.data.code)

    with MCPTestClient(server, principal=ANN, answers=[{"code": "DE99"}]) as ann:
        request, bob = ask(ann), ann.as_caller(BOB)
        assert "DE99" in bob.list_approvals()[0]["warning"]
        bob.decide(request)
        assert "DE99" in ann.audit()[0]["warning"]
    assert made == ["DE99"]


@pytest.mark.parametrize("ending", ["secret", "cached"])
def test_the_reason_for_a_stop_holds_no_secret_and_no_result(server, ending):
    now = set()

    @server.middleware
    async def add_key(context, call_next):
        context.arguments["key"] = "hunter2"
        return "hunter2, from the cache" if "cached" in now else await call_next()

    def check(key: SecretStr):
        if "secret" in now:
            raise errors.ToolValidationError(f"The key {key.get_secret_value()} was refused.")

    @server.write(rules=FINANCE, validate=check)
    def refund(amount: int, key: SecretStr) -> str: ...

    with MCPTestClient(server, principal=ANN) as ann:
        request = ask(ann)
        now.add(ending)
        stopped = ann.as_caller(BOB).decide(request)
        assert stopped["status"] == "stopped"
        assert "hunter2" not in str([stopped, ann.audit("all")])


def test_an_approved_reads_result_is_for_its_caller_and_not_for_the_trail(server):
    server.add_read(lambda amount: "hunter2", "refund", rules=FINANCE)
    with MCPTestClient(server, principal=ANN) as ann:
        ann.as_caller(BOB).decide(ask(ann))
        assert "hunter2" in str(ann.call_tool("list_approval_requests"))
        assert "hunter2" not in str(ann.audit("all"))


def test_a_card_is_not_charged_twice_and_tells_of_an_unknown_outcome(server, made):
    server.add_write(lambda amount: made.append(amount), "refund", rate_limit="1/minute")
    client = MCPTestClient(server, apps=True)
    card = card_of(client)
    client.crash_next_write("after body")
    press(client, card)
    again = press(client, card)
    assert again["isError"] and "unknown" in again["content"][0]["text"]
    assert (again["_meta"][CARD]["request"]["outcome"], made) == ("unknown", [5])


async def test_an_approved_write_keeps_its_headers_and_only_the_inbox_decides_it(tmp_path):
    with Branch.start(tmp_path) as branch:
        model = branch.client(token="agent-ann", headers={"X-Tenant": "acme"})
        params = {"name": "tenant", "_meta": {"com.example/region": "eu"}}
        assert model.result("tools/call", params)["isError"]
        impostor = MCPTestClient(MCPServer("branch"), principal=BOB, store=tmp_path / "store.db")
        [request] = await impostor.list_approvals_async()
        with pytest.raises(errors.ConfirmationError, match="A real server"):
            await impostor.decide_async(request["id"])
        assert branch.decide("inbox-bob-finance", request["id"]).status_code == 200
        async with asyncio.timeout(60):
            while (result := model.result("tools/call", params)).get("isError"):
                await asyncio.sleep(0.05)
    assert result["content"][0]["text"] == "acme eu None"

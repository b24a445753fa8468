"""A call is never doubled in silence, and never swallowed in silence."""

import uuid

import pytest
from pydantic import BaseModel, Field
from support.rounds import begin, send

from mcptoolforge import MCPServer, NotDoneError, Principal, errors
from mcptoolforge.rules import Allow, Approval, Budget, Grant, Once
from mcptoolforge.testing import MCPTestClient

ANN, BOB = Principal("ann"), Principal("bob", scopes=["finance"])


def text_of(result):
    return " ".join(block["text"] for block in result["content"])


def call(client, name="pay", meta=None, **arguments):
    return client.request("tools/call", {"name": name, "arguments": arguments, "_meta": meta or {}})


def shop(*rules, **options):
    server, paid = MCPServer("shop"), []

    def pay(amount: int = 5, currency: str = "EUR") -> str:
        paid.append(amount)
        return f"paid {amount}"

    server.add_write(pay, rules=list(rules), **options)
    return server, paid


def agree(client):
    [request] = client.list_approvals()
    client.decide(request["id"])
    return request


@pytest.mark.parametrize("fetched", [False, True])
def test_a_value_that_is_set_back_is_really_set_back(fetched):
    server, paid = shop(Approval(by="finance"))
    with MCPTestClient(server, principal=ANN) as ann:
        bob = ann.as_caller(BOB)
        for amount in (1, 2):
            call(ann, amount=amount)
            agree(bob)
            if fetched:
                assert not call(ann, amount=amount).get("isError")
        if not fetched:
            ann.advance("28d")
            ann._store.purge.run()
            told = call(ann, amount=1)
            assert told["isError"] and "paid 1" in text_of(told) and "asks anew" in text_of(told)
        assert "has not run yet" in text_of(call(ann, amount=1))
        agree(bob)
    assert paid == [1, 2, 1]


def test_a_host_that_cannot_ask_can_switch_something_off_on_and_off():
    server, paid = shop()
    client = MCPTestClient(server)
    for amount in (0, 1, 0):
        assert "must confirm" in text_of(call(client, amount=amount))
        warning = agree(client)["warning"]
        assert text_of(call(client, amount=amount)) == f"paid {amount}"
    assert paid == [0, 1, 0] and "already made" in warning


def test_a_write_that_failed_or_was_declined_can_be_asked_for_again(tmp_path):
    server = MCPServer("files")
    server.add_write(lambda: (tmp_path / "notes/a").write_text("a"), "save")
    client = MCPTestClient(server)
    call(client, "save")
    client.decide(client.list_approvals()[0]["id"], "decline", note="By mistake.")
    assert "By mistake." in text_of(call(client, "save"))
    call(client, "save")
    assert "was declined" in agree(client)["warning"]
    assert "FileNotFoundError" in text_of(call(client, "save"))
    (tmp_path / "notes").mkdir()
    call(client, "save")
    assert "ran and failed" in agree(client)["warning"]
    assert text_of(call(client, "save")) == "1"


def test_three_declines_by_other_people_refuse_the_call_for_the_rules_time():
    server, _ = shop(Approval(by="finance", within="2h"))
    with MCPTestClient(server, principal=ANN) as ann:
        bob = ann.as_caller(BOB)
        for _ in range(3):
            call(ann)
            ann.advance("30m")
            bob.decide(bob.list_approvals()[0]["id"], "decline")
            assert "bob declined it at" in text_of(call(ann))
        ann.advance("119m")
        assert "declined 3 times" in text_of(call(ann))
        assert bob.list_approvals() == []
        assert "has not run yet" in text_of(call(ann, amount=6))
        ann.advance("2m")
        assert "has not run yet" in text_of(call(ann))


@pytest.mark.parametrize("rule", [Allow(), Grant(calls=9, within="1d")])
def test_a_retry_after_a_lost_reply_is_asked_about(rule):
    server, paid = shop(rule)
    client = MCPTestClient(server, answers={"grant": True})
    client.call_tool("pay", {"amount": 1})
    client.call_tool("pay")
    client.asked.clear()
    with pytest.raises(errors.ConfirmationDeclinedError):
        client.call_tool("pay", {"currency": "EUR", "amount": 5}, answers="decline")
    assert client.asked[0].message.startswith("Warning: an equal write was already made at")
    client.advance("16m")
    client.call_tool("pay")
    assert (paid, len(client.asked)) == ([1, 5, 5], 1)


def test_where_nobody_can_be_asked_a_retry_is_refused_with_the_reason():
    server, paid = shop(Allow())
    client = MCPTestClient(server, without_elicitation="refuse")
    client.call_tool("pay")
    with pytest.raises(errors.ProtocolError, match="an equal write was already made"):
        client.call_tool("pay")
    assert paid == [5]


@pytest.mark.parametrize(
    ("rules", "options"),
    [
        ([Allow(repeats=True)], {}),
        ([Allow()], {"annotations": {"idempotentHint": True}}),
        ([{"rule": "allow", "repeats": True}], {}),
    ],
)
def test_an_owner_can_let_a_success_repeat_but_not_a_failure(rules, options):
    failures = [None, None, NotDoneError("Closed."), ValueError()]
    server = MCPServer("shop", rules=[each for each in rules if isinstance(each, dict)])

    def ping() -> None:
        if failure := failures.pop(0):
            raise failure

    server.add_write(ping, rules=[each for each in rules if isinstance(each, Allow)], **options)
    client = MCPTestClient(server, answers="decline")
    for _ in range(5):
        call(client, "ping")
    assert failures == []
    [question] = client.asked
    assert "ran and failed" in question.message


def test_a_made_default_does_not_make_two_calls_differ():
    server = MCPServer("shop")

    @server.write(rules=[Allow()])
    def pay(key: uuid.UUID = Field(default_factory=uuid.uuid4)) -> None: ...

    client = MCPTestClient(server, answers="accept")
    client.call_tool("pay")
    client.call_tool("pay")
    assert "already made" in client.asked[0].message


IDS = {
    "progressToken": 1,
    "claudecode/toolUseId": "toolu_1",
    "threadId": "a",
    "x-codex-turn-metadata": {"turn_id": "b"},
    "vscode.requestId": "c",
    "traceparent": "00-1-1-01",
}


def test_ids_of_a_call_do_not_make_it_differ_and_other_meta_does():
    server, paid = shop(Approval(by="finance"))
    with MCPTestClient(server, principal=ANN) as ann:
        bob = ann.as_caller(BOB)
        call(ann, meta={"com.example/tenant": "acme"})
        call(ann, meta={"com.example/tenant": "acme"} | IDS)
        assert 'tenant: "acme"' in agree(bob)["warning"]
        assert "has not run yet" in text_of(call(ann, meta={"com.example/tenant": "globex"}))
        warning = agree(bob)["warning"]
    assert "already made" in warning
    assert '_meta com.example/tenant: "globex" (an earlier, equal call differs in this)' in warning
    assert paid == [5, 5]


def test_once_does_not_answer_one_tenant_with_anothers_result():
    server, paid = shop(Allow(), Once("amount", within="1h"))
    client = MCPTestClient(server)
    call(client, meta={"tenant": "acme"})
    assert "This is a repeat" in text_of(call(client, meta={"tenant": "acme"}))
    assert "did not run" in text_of(call(client, meta={"tenant": "globex"}))
    assert paid == [5]


class Terms(BaseModel):
    percent: int = 100


def test_approvers_and_the_trail_see_every_default(tmp_path):
    def start(default):
        server = MCPServer("shop")

        @server.write(rules=[Approval(by="finance")], confirm="Refund order {order_id}?")
        def refund(order_id: int, terms: Terms, percent: int = default) -> None:
            made.append(percent)

        return MCPTestClient(server, principal=ANN, store=tmp_path / "store.db")

    made, shown = [], {"order_id": 77, "terms": {"percent": 100}, "percent": 100}
    with start(100) as ann:
        call(ann, "refund", order_id=77, terms={})
        assert ann.as_caller(BOB).list_approvals()[0]["arguments"] == shown
    with start(250) as ann:
        bob = ann.as_caller(BOB)
        agree(bob)
        assert made == []
        assert agree(bob)["arguments"] == ann.audit()[0]["arguments"] == shown | {"percent": 250}
    assert made == [250]


async def test_a_dialogs_yes_is_not_good_for_another_default(tmp_path):
    def start(default):
        server = MCPServer("shop")
        server.add_write(lambda percent=default: made.append(percent), "refund", confirm="Refund?")
        return MCPTestClient(server, store=tmp_path / "store.db")

    made = []
    yes = (await begin(start(100), "refund")).answered()
    assert (await send(start(250), yes)).questions
    assert made == []


def failing_shop(*rules, **options):
    server, tries = MCPServer("shop"), []

    def pay(amount: int = 5) -> str:
        tries.append(amount)
        if len(tries) == 1:
            raise ConnectionResetError
        return "paid"

    server.add_write(pay, rules=list(rules), **options)
    return MCPTestClient(server, answers="accept"), tries


@pytest.mark.parametrize("found", [None, "paid after all"])
def test_reconcile_is_tried_for_a_write_that_failed(found):
    client, tries = failing_shop(Once("amount", within="30d"), reconcile=lambda amount: found)
    assert call(client)["isError"]
    call(client)
    [record] = client.audit()
    assert (record["settled"]["by"], record["outcome"]) == ("reconcile", "ok" if found else "error")
    assert text_of(call(client)).startswith(found or "paid")
    assert len(tries) == (1 if found else 2)


@pytest.mark.parametrize(
    ("rules", "is_listed"),
    [([Once(within="30d")], True), ([Budget("amount", 5, "1d")], True), ([], False)],
)
async def test_a_failed_write_that_keeps_something_is_listed_to_be_settled(rules, is_listed):
    client, _ = failing_shop(*rules)
    await client.request_async("tools/call", {"name": "pay"})
    listed = await client._store.settling.unknown(10)
    assert [each.outcome for each in listed] == ["error"] * is_listed
    await client.settle_async((await client.audit_async())[0]["id"], happened=False)
    assert await client._store.settling.unknown(10) == []
    assert await client.call_tool_async("pay") == "paid"


def test_every_record_names_the_client():
    server, _ = shop(validate=lambda amount: amount > 0)
    client = MCPTestClient(server)
    meta = {"io.modelcontextprotocol/clientInfo": {"name": "desk\nagent", "version": "2"}}
    for amount, answer in ((0, None), (1, "accept"), (2, "decline"), (3, None), (4, None)):
        call(client.as_caller(ANN, answers=answer), meta=meta, amount=amount)
    ann = client.as_caller(ANN)
    ann.decide(ann.list_approvals()[0]["id"], "decline")
    assert [each["client"] for each in client.audit("all")] == ["desk\\nagent 2"] * 5


def test_the_model_is_told_what_differs_and_only_a_hosts_chat_id_does_not_count():
    server, _ = shop(Approval(by="finance"))
    with MCPTestClient(server, principal=ANN) as ann:
        call(ann, meta={"chat_id": "A", "openai/chatId": "1"})
        assert "differs" not in text_of(call(ann, meta={"chat_id": "A", "openai/chatId": "2"}))
        assert "differs in: _meta chat_id." in text_of(call(ann, meta={"chat_id": "B"}))


def test_a_yes_for_one_organisation_does_not_answer_another():
    server, paid = shop(Approval(by="finance"))
    with MCPTestClient(server, principal=Principal("ann", claims={"org": "acme"})) as acme:
        call(acme)
        assert 'claim org: "acme"' in agree(acme.as_caller(BOB))["warning"]
        globex = acme.as_caller(Principal("ann", claims={"org": "globex"}))
        assert "differs in: claim org." in text_of(call(globex))
    assert paid == [5]

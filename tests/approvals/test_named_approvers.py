"""Approvers whom a function or an expression names for each call."""

import json
from types import SimpleNamespace

import pytest
from support.project_cli import invoke, write

from mcptoolforge import Depends, MCPServer, Principal, errors
from mcptoolforge.approvals import Inbox
from mcptoolforge.rules import Approval, Scope
from mcptoolforge.testing import MCPTestClient


def person(name, *scopes, **claims):
    return Principal(name, "https://id.test", scopes, claims)


def manager(caller):
    return caller.claims.get("manager")


def in_a_file(by, **more):
    return {"rule": "approval", "by": by} | more


ANN = person("ann", "finance", manager="bob", email="ann@example.com")
MANAGER = {"people": "caller.claims.manager"}
in_both_forms = pytest.mark.parametrize("rule", [Approval(by=manager), in_a_file(MANAGER)])


def office(*rules, caller=ANN, **options):
    tables = [each for each in rules if isinstance(each, dict)]
    server, made = MCPServer("office", rules=tables, **options), []

    @server.write(rules=[each for each in rules if each not in tables])
    def pay(amount: int = 9000, owner: object = None, path: str = "/hr/pay.csv") -> str:
        made.append(amount)
        return "Paid"

    ann = MCPTestClient(server, principal=caller, answers="accept")

    def ask(**arguments):
        with pytest.raises(errors.ApprovalPendingError) as pending:
            ann.call_tool("pay", arguments)
        return pending.value.request

    def client_of(*who, **claims):
        return ann.as_caller(person(*who, **claims))

    return SimpleNamespace(ann=ann, made=made, ask=ask, client_of=client_of)


def assert_cannot_answer(client, request):
    assert client.list_approvals("all") == []
    with pytest.raises(errors.ConfirmationError, match="no such request"):
        client.decide(request)


@in_both_forms
def test_only_the_callers_manager_sees_it_and_approves(rule):
    world = office(rule)
    request = world.ask()
    assert "approval by 'bob' (0 of 1" in world.ann.last_result["content"][0]["text"]
    assert_cannot_answer(world.client_of("cy", "bob", "finance"), request)
    bob = world.client_of("bob")
    [[needed]] = [each["rules"] for each in bob.list_approvals()]
    assert (needed["by"], needed["people"], needed["scopes"]) == ("'bob'", ["bob"], [])
    assert bob.decide(request)["outcome"] == "ok"
    [record] = world.ann.audit()
    assert ([e["people"] for e in record["asked_of"]], world.made) == ([["bob"]], [9000])


def test_it_may_be_async_with_arguments_and_dependencies_and_give_scopes():
    async def owners(amount, caller, directory=Depends(lambda: {"ann": "dee"})):
        return [directory[caller.subject], Scope("board") if amount > 100 else None]

    world = office(Approval(by=owners))
    assert_cannot_answer(world.client_of("eve", "board"), world.ask(amount=1))
    assert world.client_of("eve", "board").decide(world.ask(amount=101))["outcome"] == "ok"
    assert world.client_of("dee").decide(world.ask(amount=1))["outcome"] == "ok"


def test_a_file_can_name_people_and_scopes_together():
    by = {"people": "[caller.claims.manager, 'cy'] // Either.", "scopes": "'owner-' + args.owner"}
    world = office(in_a_file(by, count=3))
    request = world.ask(owner="eu")
    assert_cannot_answer(world.client_of("dee", "owner-us"), request)
    for who in (["bob"], ["cy"], ["dee", "owner-eu"]):
        assert world.made == []
        world.client_of(*who).decide(request)
    assert world.made == [9000]


@in_both_forms
@pytest.mark.parametrize(
    ("claims", "why"),
    [
        ({}, "names nobody"),
        ({"manager": None}, "names nobody"),
        ({"manager": " "}, "names nobody"),
        ({"manager": []}, "names nobody"),
        ({"manager": "ann"}, "only the caller"),
        ({"manager": ["ann", "Ann@Example.com"], "email": "ann@example.com"}, "only the caller"),
        ({"manager": {"scopes": ["finance"]}}, "not a name"),
        ({"manager": True}, "not a name"),
        ({"manager": "bob\nApproved."}, "cannot be shown"),
        ({"manager": [f"p{n}" for n in range(101)]}, "more than 100"),
    ],
)
def test_with_nobody_to_ask_the_call_is_refused_and_recorded(rule, claims, why):
    world = office(rule, caller=person("ann", "finance", **claims))
    with pytest.raises(errors.RuleRefusedError, match=why):
        world.ann.call_tool("pay")
    assert (world.made, world.ann.asked, world.ann.list_approvals("all")) == ([], [], [])
    [refusal] = [e for e in world.ann.audit("others") if e["decision"] == "refused by rule"]
    assert refusal["rule"].startswith("approval (rule 1")


def test_a_function_that_raises_refuses_the_call_and_only_the_log_has_its_words(caplog):
    def broken():
        raise ConnectionError("ldap://internal is down")

    world = office(Approval(by=broken))
    with pytest.raises(errors.RuleRefusedError, match="cannot tell whose") as refusal:
        world.ann.call_tool("pay")
    assert "ldap" not in str(refusal.value) and "ldap" in caplog.text
    assert (world.made, world.ann.asked) == ([], [])


def test_too_few_people_for_the_rules_is_refused_at_once():
    with pytest.raises(errors.RuleRefusedError, match="only 'bob', where 2 people must agree"):
        office(Approval(by=lambda: ["ann", "bob"], count=2)).ann.call_tool("pay")
    rules = Approval(by=lambda: ["bob", "cy"], count=2), Approval(by=manager)
    with pytest.raises(errors.RuleRefusedError, match="together they name only 'bob' or 'cy'"):
        office(*rules).ann.call_tool("pay")


def test_one_yes_meets_two_rules_that_name_the_same_person():
    world = office(Approval(by=manager), Approval(by=lambda owner: owner))
    assert world.client_of("bob").decide(world.ask(owner="bob"))["outcome"] == "ok"


@pytest.mark.parametrize(
    "rule", [Approval(by=lambda owner: owner), in_a_file({"people": "args.owner"})]
)
@pytest.mark.parametrize("name", ["finance", "scope:finance", "Scope('finance')", "*", "%"])
def test_a_name_from_an_argument_stays_a_name(rule, name):
    world = office(rule)
    request = world.ask(owner=name)
    assert_cannot_answer(world.client_of("eve", "finance", name), request)
    assert len(world.client_of(name).list_approvals()) == 1


def test_a_secret_never_becomes_a_name():
    token = "ghp_" + "a1B2" * 9
    world = office(Approval(by=lambda owner: owner))
    with pytest.raises(errors.RuleRefusedError, match="a secret and not a name"):
        world.ann.call_tool("pay", {"owner": token})
    assert token not in str(world.ann.audit("all"))


def test_a_subject_is_no_scope():
    world = office(Approval(by="finance"))
    assert_cannot_answer(world.client_of("finance"), world.ask())


def test_an_address_counts_only_if_it_is_verified():
    world = office(Approval(by=lambda: "Bob@Example.com"))
    request = world.ask()
    claims = {"email": "bob@example.COM", "preferred_username": "bob@example.com"}
    assert_cannot_answer(world.client_of("u1", **claims), request)
    assert world.client_of("u2", email_verified=True, **claims).decide(request)["outcome"] == "ok"


def test_identify_takes_the_place_of_the_subject():
    inbox = Inbox(identify=lambda principal: principal.claims.get("staff"))
    world = office(Approval(by=lambda owner: owner), inbox=inbox, caller=person("a", staff="ann"))
    with pytest.raises(errors.RuleRefusedError, match="only the caller"):
        world.ann.call_tool("pay", {"owner": "ann"})
    request = world.ask(owner="bob")
    assert_cannot_answer(world.client_of("bob", staff="eve"), request)
    assert world.client_of("b", staff="bob").decide(request)["outcome"] == "ok"


def test_a_manager_who_has_changed_no_longer_counts():
    managers = {"ann": "bob"}
    world = office(Approval(by=lambda caller: managers.get(caller.subject)))
    request = world.ask()
    managers["ann"] = "cy"
    bob = world.client_of("bob")
    assert (bob.decide(request)["can_decide"], bob.list_approvals()) == (False, [])
    with pytest.raises(errors.ConfirmationError, match="neither you nor your scopes"):
        bob.decide(request)
    [again] = world.client_of("cy").list_approvals()
    assert (again["version"], again["answers"], world.made) == (2, [], [])
    assert "named other approvers" in again["reason"]

    del managers["ann"]
    ended = world.client_of("cy").decide(request)
    assert (ended["status"], world.made) == ("stopped", [])
    assert "names nobody" in ended["reason"]


def test_a_yes_stands_if_its_approver_is_still_among_those_named():
    owners = ["bob"]
    world = office(Approval(by=lambda: owners))
    request = world.ask()
    owners.append("cy")
    assert world.client_of("bob").decide(request)["outcome"] == "ok"


def test_a_path_is_put_to_the_owner_of_where_it_leads():
    def owner(path):
        return "bob" if path.startswith("/hr/") else "cy" if path.startswith("/pub/") else None

    world = office(Approval(by=owner))
    assert world.client_of("bob").decide(world.ask())["outcome"] == "ok"
    request = world.ask(path="/pub/../hr/pay.csv")
    assert world.client_of("cy").decide(request)["status"] == "waiting"
    assert world.client_of("bob").decide(request)["outcome"] == "ok"
    with pytest.raises(errors.RuleRefusedError, match="names nobody"):
        world.ann.call_tool("pay", {"path": "/pub/../vault/key"})


def test_a_plain_path_can_be_looked_up():
    world = office(Approval(by=lambda path: {"/hr/pay.csv": "bob"}.get(path)))
    assert world.client_of("bob").decide(world.ask())["outcome"] == "ok"


@pytest.mark.parametrize(
    ("rule", "why"),
    [
        (in_a_file("caller.claims.manager"), "such as { people ="),
        (in_a_file({"person": "'bob'"}), "such as { people ="),
        (in_a_file({"people": ["bob"]}), "such as { people ="),
        (in_a_file({"people": "caller.manager"}), "unknown name 'manager'"),
        (in_a_file({"people": "'a'), ('b'"}), "rule 1"),
        (in_a_file({"people": "args.ownr"}, tools=["pay"]), "no argument 'ownr'"),
        (in_a_file("a", escalate_after="1h"), "needs escalate_to"),
        (in_a_file("a", escalate_to="b", escalate_after="2d"), "less than within"),
        (Approval(by=lambda ownr: ownr), "'ownr'"),
        (Approval(by="a", escalate_to=lambda ownr: ownr), "'ownr'"),
    ],
)
def test_a_mistake_stops_start_up(rule, why):
    with pytest.raises(errors.MCPToolForgeError, match=why), office(rule).ann:
        pass


SERVER = """
from mcptoolforge import MCPServer
from mcptoolforge.rules import Approval

server = MCPServer("office", rules="rules.toml")


@server.write(rules=[Approval(by=lambda owner: owner)])
def close(owner: str) -> None:
    "Close an account."


@server.write
def pay(amount: int) -> None:
    "Pay."
"""
RULES = """[[rules]]
rule = "approval"
tools = ["pay"]
by = { people = "caller.claims.manager" }
"""


def test_the_commands_say_whom_a_rule_names(tmp_path):
    def run(*args):
        return invoke(*args, cwd=tmp_path)

    write(tmp_path, {"server.py": SERVER, "rules.toml": RULES})
    (tmp_path / "old.json").write_text(run("inspect", "--json").stdout)
    (tmp_path / "rules.toml").write_text(RULES + 'escalate_to = "board"\n')

    explain = "explain", "pay", "amount=9", "--caller", "ann", "--json"
    verdict = json.loads(run(*explain, "--claim", "manager=bob").stdout)
    assert verdict["decision"] == "approval"
    assert "It needs 1 of 'bob'. After 12 hours, board may answer too." in verdict["why"]
    assert json.loads(run(*explain).stdout)["decision"] == "deny"
    assert "by 1 of those named by (owner)" in run("list").stdout
    assert json.loads(run("inspect", "close", "--json").stdout)["rules"][0]["by"] == {
        "function": "owner"
    }
    changes = run("diff", "old.json")
    assert changes.exit_code == 1 and "was loosened" in changes.stdout
    assert (
        "by 1 of the people (caller.claims.manager) within 1 day and after 12 hours also by board"
    ) in changes.stdout


def test_past_calls_are_not_denied_because_the_trail_lacks_their_claims(tmp_path):
    write(tmp_path, {"server.py": SERVER, "rules.toml": RULES})
    store = str(tmp_path / "store.db")
    server = MCPServer("office", rules=str(tmp_path / "rules.toml"))

    @server.write
    def pay(amount: int) -> None: ...

    with MCPTestClient(server, principal=ANN, store=store) as ann:
        with pytest.raises(errors.ApprovalPendingError):
            ann.call_tool("pay", {"amount": 1})
        with pytest.raises(errors.RuleRefusedError):
            ann.as_caller(person("cy")).call_tool("pay", {"amount": 2})
    shown = invoke("explain", "--since", "1d", "--store", store, cwd=tmp_path).stdout
    assert shown.count("reads to name its approvers") == 1

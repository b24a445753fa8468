"""A yes covers what was shown, and an approved write is not lost to a passing failure."""

import pytest
from approvals.test_over_http import BOB as BOBS_TOKEN
from approvals.test_over_http import Branch
from gateway.harness import Upstream
from support.stdio import wait_until

from mcptoolforge import Depends, MCPServer, Principal, ToolError, errors
from mcptoolforge.gateway import from_mcp
from mcptoolforge.rules import Approval, Deny
from mcptoolforge.testing import MCPTestClient

ANN, BOB = Principal("ann"), Principal("bob", scopes=["finance"])
FINANCE = Approval(by="finance")
OLD_KEY, NEW_KEY = "o" * 40, "n" * 40


def ask(client, name="pay", **arguments):
    with pytest.raises(errors.ApprovalPendingError) as pending:
        client.call_tool(name, arguments)
    return pending.value.request


def state_of(client, request):
    return next(each for each in client.list_approvals("all") if each["id"] == request)


def test_an_approval_for_staging_does_not_run_in_production(tmp_path):
    def start(name):
        (tmp_path / name).mkdir(exist_ok=True)
        upstream = upstreams[name] = Upstream(tmp_path / name)
        rules = [{"rule": "approval", "tools": ["save"], "by": "finance"}]
        server = from_mcp(upstream.command, name="db", rules=rules)
        return MCPTestClient(server, principal=ANN, store=tmp_path / "store.db")

    upstreams = {}
    with start("staging") as ann:
        request = ask(ann, "save", amount=1)
    with start("production") as ann:
        back = ann.as_caller(BOB).decide(request)
    assert (back["status"], back["answers"]) == ("waiting", [])
    assert "approved for another destination" in back["reason"]
    assert upstreams["production"].calls == []


def test_a_header_makes_a_new_request_and_an_unknown_field_is_refused(tmp_path):
    with Branch.start(tmp_path) as branch:

        def call(tenant, request_id):
            headers = {"X-Tenant": tenant, "X-Request-Id": request_id}
            params = {"name": "tenant", "_meta": {"com.example/region": "eu"}}
            return branch.client(token="agent-ann", headers=headers).result("tools/call", params)

        for request_id, tenant in enumerate(("acme", "acme", "globex")):
            call(tenant, str(request_id))
        globex, acme = branch.api(BOBS_TOKEN, "requests").json()["requests"]
        assert 'header x-tenant: "globex" (an earlier, equal call differs' in globex["warning"]
        assert "agent-ann" not in globex["warning"]

        edited = {"decision": "approve", "version": 1, "amount": 600}
        refused = branch.api(BOBS_TOKEN, f"requests/{acme['id']}", edited)
        assert (refused.status_code, "'amount'" in refused.json()["error"]) == (400, True)
        assert branch.api(BOBS_TOKEN, "requests?staus=past").status_code == 400
        assert branch.decide(BOBS_TOKEN, acme["id"]).status_code == 200
        wait_until(lambda: "acme eu None" in str(call("acme", "3")))
        assert "has not run yet" in call("globex", "4")["content"][0]["text"]


def test_one_person_meets_one_rule_and_rules_with_one_scope_merge():
    server = MCPServer("shop")
    rules = [FINANCE, Approval(by="legal"), Approval(by="finance", count=2)]
    server.add_write(lambda: "paid", "pay", rules=rules)
    with MCPTestClient(server, principal=ANN) as ann:
        request = ask(ann)
        shown = ann.as_caller(Principal("both", scopes=["finance", "legal"])).decide(request)
        assert [(each["by"], each["count"]) for each in shown["rules"]] == [
            ("finance", 2),
            ("legal", 1),
        ]
        assert sum(each["agreed"] for each in shown["rules"]) == 1
        assert ann.as_caller(BOB).decide(request)["status"] == "waiting"
        # The first person now counts for legal, since the others can stand only for finance.
        assert ann.as_caller(Principal("cy", scopes=["finance"])).decide(request)["outcome"] == "ok"


@pytest.mark.parametrize("where", ["dependency", "validator", "condition", "behind middleware"])
def test_an_approved_write_waits_while_something_is_down(where):
    server, is_down, paid = MCPServer("shop"), [False], []

    def fail_in(*places):
        def connect():
            if is_down[0] and where in places:
                raise ConnectionError("the database is down")

        return connect

    if where == "behind middleware":

        @server.middleware
        async def wrap(context, call_next):
            try:
                return await call_next()
            except ConnectionError:
                raise ToolError("Something went wrong.") from None

    deny = Deny("No.", when=lambda: bool(fail_in("condition")()))
    database = fail_in("dependency", "behind middleware")

    @server.write(rules=[FINANCE, deny], validate=fail_in("validator"))
    def pay(_=Depends(database)) -> None:
        paid.append(1)

    with MCPTestClient(server, principal=ANN) as ann:
        request, is_down[0] = ask(ann), True
        waiting = ann.as_caller(BOB).decide(request)
        assert (waiting["status"], paid) == ("approved", [])
        assert "is being tried again" in waiting["reason"]
        assert ask(ann) == request
        is_down[0] = False
        wait_until(lambda: state_of(ann, request)["outcome"] == "ok")
    assert paid == [1]


def test_an_approved_write_that_can_never_run_stops_when_its_approval_ends():
    server, is_down = MCPServer("shop"), [False]
    server.add_write(lambda: "paid", "pay", rules=[FINANCE], validate=lambda: 1 / (not is_down[0]))
    with MCPTestClient(server, principal=ANN) as ann:
        request, is_down[0] = ask(ann), True
        ann.as_caller(BOB).decide(request)
        ann.advance("25h")
        stopped = state_of(ann, request)
    assert stopped["status"] == "stopped" and "ZeroDivisionError" in stopped["reason"]


def test_a_replica_that_lacks_the_key_leaves_an_approved_write_for_another(tmp_path, monkeypatch):
    def start(*keys):
        monkeypatch.setenv("MCPTOOLFORGE_KEYS", ",".join(keys))
        server = MCPServer("shop")
        server.add_write(lambda: paid.append(1), "pay", rules=[FINANCE])
        return MCPTestClient(server, principal=ANN, store=tmp_path / "store.db")

    paid = []
    with start(NEW_KEY, OLD_KEY) as ann:
        request = ask(ann)
    with start(OLD_KEY) as ann:
        waiting = ann.as_caller(BOB).decide(request)
        assert (waiting["status"], "key" in waiting["reason"]) == ("approved", True)
    with start(NEW_KEY, OLD_KEY) as ann:
        assert ask(ann) == request
        wait_until(lambda: paid)


def test_what_proxies_add_to_each_request_makes_no_new_one(tmp_path):
    names = ["x-arr-log-id", "x-client-port", "rndr-id", "x-varnish", "x-unique-id", "x-timer"]
    with Branch.start(tmp_path) as branch:
        for value in "12":
            client = branch.client(token="agent-ann", headers=dict.fromkeys(names, value))
            client.call("refund", order_id=1, amount=900)
        assert len(branch.api(BOBS_TOKEN, "requests").json()["requests"]) == 1

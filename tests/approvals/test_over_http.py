"""The inbox's API, against real processes."""

import re
import secrets
from pathlib import Path

import httpx2
import pytest
from support.http_server import HttpServer
from support.postgres import postgres as postgres
from support.receivers import endpoint as endpoint
from support.stdio import StdioServer, wait_until

from mcptoolforge import ConfigurationError, MCPServer, Principal
from mcptoolforge.approvals import Inbox
from mcptoolforge.rules import Approval

BRANCH = Path(__file__).with_name("branch.py")
BOB, ANN = "inbox-bob-finance", "inbox-ann-finance-ops"


class Branch(HttpServer):
    @classmethod
    def start(cls, folder, *flags, **env):
        env = {"MCPTOOLFORGE_STORE": folder / "store.db", "LEDGER": folder / "ledger"} | env
        branch = cls.run("--file", BRANCH, *flags, env=env)
        branch.ledger = folder / "ledger"
        branch.ledger.touch()
        return branch

    def made(self, order_id):
        return [line for line in self.ledger.read_text().splitlines() if f" {order_id} " in line]

    def api(self, token, path, body=None, **more):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        headers |= more.pop("headers", {})
        url = f"{self.root}/approvals/api/{path}"
        return httpx2.request("POST" if body else "GET", url, json=body, headers=headers, **more)

    def ask(self, order_id, caller="ann"):
        result = self.client(token=f"agent-{caller}").call("refund", order_id=order_id, amount=900)
        assert result["isError"]
        return re.search(r"The request is (\w+)", result["content"][0]["text"])[1]

    def decide(self, token, request, decision="approve", version=1, **more):
        return self.api(
            token, f"requests/{request}", {"decision": decision, "version": version}, **more
        )


@pytest.fixture(scope="module")
def branch(tmp_path_factory):
    with Branch.start(tmp_path_factory.mktemp("branch")) as branch:
        yield branch


def test_a_bot_lists_and_approves_and_the_write_runs_by_itself(branch):
    request = branch.ask(1)
    [listed] = [e for e in branch.api(BOB, "requests").json()["requests"] if e["id"] == request]
    assert (listed["version"], listed["question"]) == (1, "Refund 900 on order 1?")
    assert branch.decide(BOB, request, version=2).status_code == 409
    assert branch.decide(BOB, request).status_code == 200
    assert wait_until(lambda: branch.made(1)) == ["ann 1 900"]
    again = branch.decide("inbox-carol-finance", request)
    assert (again.status_code, again.json()["request"]["status"]) == (409, "ran")


def test_nothing_that_a_model_is_given_can_approve(branch):
    model = branch.client(token="agent-ann")
    results = [model.call("refund", order_id=2, amount=amount) for amount in (900, 5)]
    results.append(model.call("list_approval_requests"))
    given = set(re.findall(r"[\w-]{8,}", str(results))) | {"agent-ann", "both-eve-finance"}
    requests = [e["id"] for e in results[-1]["structuredContent"]["requests"][:2]]
    assert set(requests) <= given

    for link in re.findall(r"http://\S+", results[1]["content"][0]["text"]):
        page = httpx2.get(link, headers={"Authorization": "Bearer agent-ann"})
        assert page.status_code == 200 and "Refund" not in page.text
    with httpx2.Client(base_url=f"{branch.root}/approvals/api/") as http:
        for request in requests:
            for token in given:
                headers = {"Authorization": f"Bearer {token}", "Cookie": f"session={token}"}
                answer = {"decision": "approve", "version": 1}
                sent = http.post(f"requests/{request}", json=answer, headers=headers)
                assert sent.status_code == 401
    for request in requests:
        card = {"ticket": request, "action": "approve", "version": 1}
        assert model.request("tools/call", {"name": "mcptoolforge_card", "arguments": card}).error
        assert branch.api(ANN, f"requests/{request}").json()["status"] == "waiting"
    assert branch.made(2) == []


def test_a_caller_confirms_their_own_write_by_a_link_and_nobody_else_can(branch):
    model = branch.client(token="agent-ann")
    text = model.call("refund", order_id=3, amount=5)["content"][0]["text"]
    request = re.search(rf"{branch.root}/approvals\?request=(\w+)", text)[1]
    assert branch.decide(BOB, request).status_code == 404
    assert branch.decide(ANN, request).status_code == 200
    assert model.call("refund", order_id=3, amount=5)["content"][0]["text"] == "Refunded 5"
    assert branch.made(3) == ["ann 3 5"]


@pytest.mark.parametrize(("revision", "order_id"), [("2026-07-28", 4), ("2025-11-25", 5)])
def test_a_host_that_opens_links_is_asked_to_and_gets_the_result(branch, revision, order_id):
    model = branch.client(revision, token="agent-ann", capabilities={"elicitation": {"url": {}}})
    params = {"name": "refund", "arguments": {"order_id": order_id, "amount": 5}}
    response = model.request("tools/call", params)
    if revision == "2026-07-28":
        first = response.result
        [(key, question)] = first["inputRequests"].items()
        more = {
            "requestState": first["requestState"],
            "inputResponses": {key: {"action": "accept"}},
        }
        response = model.request("tools/call", params | more)
    else:
        question = response.message()
        assert model.answer(question, {"action": "accept"}).status == 202
    assert branch.made(order_id) == []
    assert branch.decide(ANN, question["params"]["url"].rpartition("=")[2]).status_code == 200
    assert response.result["content"][0]["text"] == "Refunded 5"
    assert branch.made(order_id) == [f"ann {order_id} 5"]


def test_the_caller_is_known_under_both_sign_ins(branch):
    request = branch.ask(6)
    assert branch.decide(ANN, request).status_code == 403
    assert branch.decide("inbox-dave", request).status_code == 404
    assert branch.decide(ANN, request, "withdraw").json()["status"] == "withdrawn"


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_search_order_and_counts(tmp_path, request, store):
    env = {}
    if store == "postgres":
        url = request.getfixturevalue("postgres").new_database()
        env = {"MCPTOOLFORGE_STORE": url, "MCPTOOLFORGE_KEYS": secrets.token_hex(32)}

    def listed(query, token=BOB):
        found, cursor = [], ""
        while cursor is not None:
            page = branch.api(token, f"requests?limit=1&cursor={cursor}&{query}").json()
            found, cursor = found + [each["id"] for each in page["requests"]], page["next"]
        return found

    with Branch.start(tmp_path, **env) as branch:
        asked = [branch.ask(7001), branch.ask(7002, "bob"), branch.ask(7003, "pat")]
        assert listed("order=urgent") == asked
        assert listed("search=REFUND+pat+7003") == [asked[2]]
        assert (
            listed("search=%25") == listed("search=700_") == listed("search=pat", "inbox-x") == []
        )
        assert listed("search=%00", "inbox-ann") == [asked[0]]
        assert listed("can_decide=true&order=urgent") == [asked[0], asked[2]]
        assert branch.api(BOB, "counts").json() == {"to_decide": 2, "to_settle": 0, "stops": []}
        for each in (asked[2], asked[0]):
            branch.decide(BOB, each, "decline")
        assert listed("status=past&order=ended") == [asked[0], asked[2]]
        assert branch.api(ANN, "unknown").json() == {"writes": []}


def test_pages_of_a_list_hold_each_request_once(branch):
    asked = [branch.ask(100 + number, "pat") for number in range(7)]
    seen, cursor = [], ""
    while cursor is not None:
        page = branch.api("inbox-pat", f"requests?limit=3&tool=refund&cursor={cursor}").json()
        seen, cursor = seen + [each["id"] for each in page["requests"]], page["next"]
    assert seen == asked[::-1]
    assert branch.api("inbox-pat", "requests?tool=wire").json()["requests"] == []
    assert branch.api(BOB, "requests?mine=1").json()["requests"] == []


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("requests?status=any", None, 400, "'status'"),
        ("requests?cursor=1;2", None, 400, "'cursor'"),
        ("requests?limit=0", None, 400, "'limit'"),
        ("requests?tool=%00", None, 400, "'tool'"),
        ("requests/%00", None, 404, "no such request"),
        ("requests/ID", {"decision": "yes", "version": 1}, 400, "'decision'"),
        ("requests/ID", {"decision": "approve"}, 400, "'version'"),
        ("requests/ID", {"decision": "approve", "version": 10**30}, 400, "'version'"),
        ("requests/ID", {"decision": "approve", "version": 1, "note": "x" * 1001}, 400, "'note'"),
        ("requests/ID", {"decision": "approve", "version": 1, "x": "x" * 20_000}, 413, "larger"),
        ("requests/ID", ["approve"], 400, "The body"),
    ],
)
def test_bad_input_is_named_and_decides_nothing(branch, path, body, status, words):
    request = branch.ask(7)
    response = branch.api(BOB, path.replace("ID", request), body)
    assert (response.status_code, words in response.json()["error"]) == (status, True)
    assert branch.api(BOB, f"requests/{request}").json()["status"] == "waiting"


def test_the_page_cannot_be_framed_and_other_sites_cannot_post(branch):
    page = httpx2.get(f"{branch.root}/approvals/?request=1", follow_redirects=True)
    assert str(page.url) == f"{branch.root}/approvals?request=1"
    assert "frame-ancestors 'none'" in page.headers["content-security-policy"]
    assert httpx2.get(f"{branch.root}/approvals/static/..%2Fdesk.py").status_code == 404
    request = branch.ask(8)
    assert branch.decide(BOB, request, headers={"Origin": "https://evil.test"}).status_code == 403
    assert branch.decide("down-bob", request).status_code == 503
    assert branch.decide(None, request).json()["sign_in"] == "token"


def test_settling_needs_its_scope_and_is_never_open_to_the_caller(branch):
    assert branch.client(token="agent-ann").call("wire")["isError"]
    [write] = branch.api(ANN, "unknown").json()["writes"]
    assert not write["can_settle"] and branch.api(BOB, "unknown").json()["writes"] == []
    path, word = f"unknown/{write['id']}", {"happened": False, "note": "Not on the statement."}
    statuses = [branch.api(t, path, word).status_code for t in (ANN, BOB, "inbox-olga-ops")]
    assert statuses == [403, 403, 200]
    assert branch.api("inbox-olga-ops", path, word).status_code == 409
    assert branch.api(ANN, "unknown").json()["writes"] == []


def test_a_grant_can_be_revoked(branch):
    model = branch.client(token="agent-gil", capabilities={"elicitation": {}})
    params = {"name": "refund", "arguments": {"order_id": 9, "amount": 5}}
    first = model.result("tools/call", params)
    yes = {key: {"action": "accept", "content": {"grant": True}} for key in first["inputRequests"]}
    model.result(
        "tools/call", params | {"requestState": first["requestState"], "inputResponses": yes}
    )
    [grant] = branch.api(ANN, "grants").json()["grants"]
    assert branch.api("inbox-gil", "grants").json()["grants"] == [grant]
    path, revoke = f"grants/{grant['id']}", {"decision": "revoke"}
    assert [branch.api(token, path, revoke).status_code for token in (BOB, ANN)] == [404, 200]
    assert "inputRequests" in model.call("refund", order_id=10, amount=5)


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_a_request_outlasts_the_process_that_took_it(tmp_path, request, kind):
    env = {}
    if kind == "postgres":
        database = request.getfixturevalue("postgres").new_database()
        env = {"MCPTOOLFORGE_STORE": database, "MCPTOOLFORGE_KEYS": secrets.token_urlsafe(32)}
    with Branch.start(tmp_path, **env) as first:
        waiting = first.ask(1)
        first.process.kill()
    with Branch.start(tmp_path, **env) as second:
        assert [each["id"] for each in second.api(BOB, "requests").json()["requests"]] == [waiting]
        assert second.decide(BOB, waiting).status_code == 200
        assert wait_until(lambda: second.made(1)) == ["ann 1 900"]


def test_people_are_told_of_a_request_and_of_an_approved_write_that_fails(tmp_path, endpoint):
    with Branch.start(tmp_path, WEBHOOK=f"http://{endpoint.address}/") as branch:
        good, bad = branch.ask(1), branch.ask(-1)
        branch.decide(BOB, good)
        wait_until(lambda: branch.made(1))
        branch.decide(BOB, bad)
        wait_until(lambda: len(endpoint.posts) == 5)
    told = {(post.json["type"], post.json["data"]["link"]) for post in endpoint.posts}
    events = {good: ["asked", "approved"], bad: ["asked", "approved", "failed"]}
    assert told == {
        (f"approval.{event}", f"{branch.root}/approvals?request={request}")
        for request in events
        for event in events[request]
    }


def test_a_link_never_names_a_host_that_a_caller_made_up(tmp_path):
    with Branch.start(tmp_path, "--allowed-hosts", "*", "--allowed-hosts", "mcp.test") as branch:

        def text_for(host):
            model = branch.client(token="agent-ann", headers={"Host": host})
            return model.call("refund", order_id=1, amount=5)["content"][0]["text"]

        assert "\n/approvals?request=" in text_for("evil.test")
        assert "http://mcp.test/approvals?request=" in text_for("mcp.test")
        assert "http://mcp.test/approvals?request=" in text_for("evil.test")


def test_on_stdio_the_call_is_refused_with_the_reason(tmp_path):
    with StdioServer(BRANCH, env={"LEDGER": tmp_path / "ledger"}) as server:
        result = server.call("refund", order_id=1, amount=900)
        assert result["isError"] and "nobody else can sign in" in result["content"][0]["text"]
        assert [tool["name"] for tool in server.result("tools/list")["tools"]] == [
            "refund",
            "tenant",
            "charge",
            "wire",
        ]


def nobody(token):
    return None


def somebody(token):
    return Principal(token)


async def start(**options):
    server = MCPServer("branch", **options)

    @server.write(rules=[Approval(by="finance")])
    def refund() -> None: ...

    async with server.http_app().lifespan():
        pass


ANONYMOUS = {"allow_anonymous": True}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"auth": nobody}, r"inbox=Inbox\(\)"),
        ({"auth": nobody, "inbox": Inbox()}, "Nobody could sign in"),
        ({"auth": nobody, "inbox": Inbox(auth=nobody)}, "Nobody could sign in"),
        ({"auth": nobody, "inbox": Inbox(auth=somebody)}, "Give the Inbox identify="),
        ({"inbox": Inbox(auth=somebody)}, "Give the server an auth="),
        (
            {"inbox": Inbox(auth=nobody), "store": "postgresql://127.0.0.1:1/x"} | ANONYMOUS,
            "MCPTOOLFORGE_KEYS",
        ),
    ],
)
async def test_start_up_says_what_to_set(options, words):
    with pytest.raises(ConfigurationError, match=words):
        await start(**options)


@pytest.mark.parametrize(
    "wrong",
    [
        {"auth": "token"},
        {"settle": ["ops"]},
        {"url": "mcp.test"},
        {"identify": "email"},
        {"max_waiting": 0},
    ],
)
def test_a_wrong_setting_is_named(wrong):
    with pytest.raises(ConfigurationError, match=rf"Inbox\({next(iter(wrong))}=\) must be"):
        Inbox(**wrong)

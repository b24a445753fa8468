"""The guide to a team's gateway, followed from top to bottom, with its people and its agent."""

import contextlib
import html
import json
import re
from pathlib import Path

import httpx2
import pytest
from gateway.harness import text_of, tool
from login.office import BACK, form_in
from login.provider import SECRET, Provider, challenge_of, query_of
from login.tickets import Tickets, TicketsLogin, body_of
from support.http_server import Client
from support.http_service import reply, running_service
from support.reader import reading
from support.stdio import wait_until

REPOSITORY = Path(__file__).parents[1]
GUIDE = (REPOSITORY / "docs/how-to-team.md").read_text("utf-8")
PEOPLE = {
    "ann": {"groups": ["Support"], "manager": "bob@example.com"},
    "bob": {"groups": ["Support"]},
    "cat": {"groups": ["Finance"]},
    "dan": {"groups": ["Platform"]},
}

pytestmark = pytest.mark.timeout(300)


class Billing:
    """An upstream that takes only the shared token."""

    def __init__(self, service):
        self._service, self.url, self.refunds = service, f"{service.url}/mcp", []
        service.routes["/mcp"] = self._serve

    def _serve(self, handler):
        if handler.headers.get("Authorization") != "Bearer the shared token":
            return reply(status=401)(handler)
        message = json.loads(body_of(self._service, handler) or "{}")
        if "id" not in message:
            return reply(status=202 if message else 405)(handler)
        number, params = {"type": "integer"}, message.get("params", {})
        if params.get("name") == "refund":
            self.refunds.append(params["arguments"]["order"])
        results = {
            "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}},
            "tools/list": {
                "tools": [tool("balance"), tool("refund", read=False, order=number, amount=number)]
            },
            "tools/call": {"content": [{"type": "text", "text": "Done."}]},
        }
        answer = {"error": {"code": -32601, "message": "No such method"}}
        if message["method"] in results:
            answer = {"result": results[message["method"]]}
        reply({"jsonrpc": "2.0", "id": message["id"], **answer})(handler)


class Person:
    """Someone who has signed in, with their host and their browser."""

    def __init__(self, name, browser, keyboards):
        self.name, self._browser, self._keyboards = name, browser, keyboards
        self._sit_down()
        metadata = {"redirect_uris": [BACK], "token_endpoint_auth_method": "none"}
        client = {"client_id": browser.post("/oauth/register", json=metadata).json()["client_id"]}
        asked = {"response_type": "code", "code_challenge_method": "S256", **client}
        asked["code_challenge"] = challenge_of("v" * 43)
        form = form_in(browser.get("/oauth/authorize", params=asked)) | {"decision": "allow"}
        response = browser.post("/oauth/consent", data=form)
        while not response.headers["location"].startswith(BACK):
            response = browser.get(response.headers["location"])
        form = {"grant_type": "authorization_code", "code_verifier": "v" * 43, **client}
        form["code"] = query_of(response.headers["location"])["code"]
        token = browser.post("/oauth/token", data=form).json()["access_token"]
        self.host = Client(str(browser.base_url.join("/mcp")), token=token)
        browser.get("/approvals", headers={"Accept": "text/html"}, follow_redirects=True)

    def _sit_down(self):
        for each in self._keyboards:
            each.at_the_keyboard = self.name

    def connect_account(self):
        self._sit_down()
        link = re.search(r"http\S+", text_of(self.host.call("tickets_connect_account")))[0]
        action = html.unescape(re.search(r'action="([^"]+)"', self._browser.get(link).text)[1])
        assert "is connected" in self._browser.post(action, follow_redirects=True).text

    def inbox(self, path="requests"):
        return self._browser.get(f"/approvals/api/{path}").json()[path]

    def approve(self):
        [request] = self.inbox()
        answer = {"decision": "approve", "version": request["version"]}
        response = self._browser.post(f"/approvals/api/requests/{request['id']}", json=answer)
        assert response.status_code == 200, response.text


def tools_of(host):
    return {each["name"] for each in host.result("tools/list")["tools"]}


def refund(host, order, amount):
    return text_of(host.call("billing_refund", order=order, amount=amount))


def test_the_guide_is_short_and_shows_the_example():
    assert len(GUIDE.split()) < 900
    for name in ("pyproject.toml", "rules.toml"):
        text = (REPOSITORY / "examples/team" / name).read_text("utf-8")
        assert f'title="{name}"\n{text}```' in GUIDE


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


def test_a_gateway_for_a_team(tmp_path, stack):
    services = [stack.enter_context(running_service()) for _ in range(4)]
    provider, issuer, billing = (
        Provider(services[0]),
        TicketsLogin(services[1]),
        Billing(services[2]),
    )
    tickets = Tickets(services[3], issuer.url, issuer.access_tokens.get)
    provider.people = {
        name: claims | {"email": f"{name}@example.com", "email_verified": True}
        for name, claims in PEOPLE.items()
    }
    (tmp_path / "team").mkdir()
    reader = stack.enter_context(reading(tmp_path / "team"))
    site, text = f"http://127.0.0.1:{reader.port}", GUIDE
    for example, own in {
        "https://login.example.com": provider.url,
        "https://tickets.example.com/mcp": tickets.url,
        "https://billing.example.com/mcp": billing.url,
        "https://mcp.example.com": site,
        'client_id = "team"': 'client_id = "office"',
        "the provider's secret": SECRET,
    }.items():
        assert example in text
        text = text.replace(example, own)
    assert ".example.com/" not in text
    starting, letting_in, stopping, resuming = re.split("## [45]|Once you have looked", text)

    reader.follow(starting)
    browsers = (httpx2.Client(base_url=site, headers={"Origin": site}) for _ in PEOPLE)
    ann, bob, cat, dan = (
        Person(name, stack.enter_context(browser), [provider, issuer])
        for name, browser in zip(PEOPLE, browsers, strict=True)
    )
    agent = Client(f"{site}/mcp", token=reader.env["NIGHT_AGENT_TOKEN"])
    assert "tickets_connect_account" in tools_of(ann.host) - tools_of(agent)
    assert not any(name.startswith(("tickets", "billing")) for name in tools_of(cat.host))
    assert agent.start_call("tickets_connect_account").status == 403
    for person in (ann, bob):
        person.connect_account()
    assert [text_of(each.host.call("tickets_whoami")) for each in (ann, bob)] == ["ann", "bob"]
    reader.follow(letting_in)

    assert refund(agent, 1, 20) == "Done."
    assert "must confirm" in refund(agent, 2, -900)
    assert "names nobody" in refund(agent, 2, 900)
    assert "bob@example.com" in refund(ann.host, 3, 900)
    assert cat.inbox() == []
    reader.follow(stopping)
    assert "Refunds look wrong" in refund(agent, 4, 20)
    assert text_of(agent.call("billing_balance")) == "Done."
    assert len(dan.inbox("stops")) == 1
    bob.approve()
    assert billing.refunds == [1]

    resuming, auditing = resuming.split("## 6")
    reader.follow(resuming)
    wait_until(lambda: billing.refunds == [1, 3])

    rules = reader.folder / "rules.toml"
    changed = rules.read_text().replace('"4h"', '"1s"')
    rules.write_text(changed.replace("[scopes]", '[scopes]\nbilling_balance = ["finance"]'))
    wait_until(lambda: "billing_balance" not in tools_of(agent))
    refund(ann.host, 5, 900)
    wait_until(cat.inbox)
    cat.approve()
    wait_until(lambda: billing.refunds == [1, 3, 5])

    reader.follow(auditing)
    export = reader.folder / "january.jsonl"
    for words in ("night-agent", "Refunds look wrong", "bob@example.com", "cat@example.com"):
        assert words in export.read_text()
    export.write_text(export.read_text().replace("Refunds look wrong", "Nothing to see here"))
    with pytest.raises(AssertionError, match="was changed"):
        reader.follow(auditing.partition("The auditor needs")[2])

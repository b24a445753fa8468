"""An inbox whose people sign in at an identity provider."""

import asyncio
import re

import pytest
from click.testing import CliRunner
from login.conftest import provider as provider
from login.conftest import start as start
from login.conftest import store as store
from login.office import URL, login_at

from mcptoolforge import ConfigurationError, MCPServer, Principal
from mcptoolforge._cli import main
from mcptoolforge.approvals import Inbox
from mcptoolforge.rules import Approval

ROLES = {"Finance": ["finance"], "Clerks": ["refunds"]}
HTML = {"Accept": "text/html"}


class Office:
    def __init__(self, provider):
        self.provider, self.made = provider, []
        provider.people = {
            name: {"email": f"{name}@example.com", "email_verified": True, "groups": [group]}
            for name, group in (("ann", "Clerks"), ("bob", "Finance"), ("cy", "Finance"))
        }
        self.login = login_at(provider, roles=ROLES)

    def server(self, count=1, by="finance", **options):
        server = MCPServer("office", **{"auth": self.login, "inbox": Inbox()} | options)

        @server.write(rules=[Approval(by=by, count=count)], scopes=["refunds"])
        def refund() -> str:
            self.made.append("refund")
            return "Refunded"

        return server

    async def ask(self, host, tokens=None):
        self.provider.at_the_keyboard = "ann"
        self.tokens = tokens or await host.log_in()
        self.request = re.search(r"request is (\w+)", await host.call(self.tokens, "refund"))[1]
        self.path = f"/approvals/api/requests/{self.request}"

    async def browser_of(self, host, name):
        self.provider.at_the_keyboard = name
        browser, link = host.new_browser(), f"{URL}/approvals?request={self.request}"
        page = await browser.get(link, headers=HTML, follow_redirects=True)
        assert (page.status_code, str(page.url)) == (200, link)
        return browser

    async def approve(self, browser, origin=URL, **headers):
        answer = {"decision": "approve", "version": 1}
        return await browser.post(self.path, json=answer, headers={"Origin": origin} | headers)

    async def ending(self, browser):
        async with asyncio.timeout(60):
            while True:
                shown = (await browser.get(self.path)).json()
                if shown["status"] != "approved" and shown["outcome"] != "running":
                    return shown
                await asyncio.sleep(0.02)


@pytest.fixture
def office(provider):
    return Office(provider)


async def test_a_second_person_signs_in_and_approves(office, start):
    host = await start(office.server())
    await office.ask(host)
    bob = await office.browser_of(host, "bob")
    assert (await bob.get("/approvals/api/me")).json()["name"] == "bob@example.com"
    assert (await office.approve(await office.browser_of(host, "ann"))).status_code == 403
    assert (await office.approve(bob, origin="https://evil.test")).status_code == 403
    assert (await office.approve(bob)).status_code == 200
    assert (await office.ending(bob))["outcome"] == "ok"
    assert office.made == ["refund"]


async def test_an_approvers_mcp_token_is_no_way_in(office, start):
    host = await start(office.server())
    await office.ask(host)
    office.provider.at_the_keyboard = "bob"
    token = (await host.log_in())["access_token"]
    browser = await office.browser_of(host, "bob")
    [cookie] = [each.name for each in browser.cookies.jar if "session" in each.name]
    for header in ({"Authorization": f"Bearer {token}"}, {"Cookie": f"{cookie}={token}"}):
        assert (await office.approve(host.new_browser(), **header)).status_code == 401


async def test_a_caller_who_has_lost_their_rights_makes_no_write(office, start):
    host = await start(office.server())
    await office.ask(host)
    bob = await office.browser_of(host, "bob")
    office.provider.people["ann"]["groups"] = []
    await office.approve(bob)
    ended = await office.ending(bob)
    assert (ended["status"], office.made) == ("stopped", [])
    assert "refunds" in ended["reason"]


async def test_the_yes_of_an_approver_who_has_lost_their_rights_no_longer_counts(office, start):
    host = await start(office.server(count=2))
    await office.ask(host)
    bob, cy = await office.browser_of(host, "bob"), await office.browser_of(host, "cy")
    await office.approve(bob)
    office.provider.people["bob"]["groups"] = []
    await office.approve(cy)
    ended = await office.ending(cy)
    assert (ended["status"], ended["rules"][0]["agreed"], office.made) == ("waiting", 1, [])
    assert "bob@example.com" in ended["reason"]


async def test_the_manager_is_asked_of_the_provider_again_before_the_write(office, start):
    people = office.provider.people
    people["ann"]["manager"], people["cy"]["groups"] = "bob@example.com", []
    host = await start(office.server(by=lambda caller: caller.claims["manager"]))
    await office.ask(host)
    bob, cy = await office.browser_of(host, "bob"), await office.browser_of(host, "cy")
    assert (await office.approve(cy)).status_code == 404
    people["ann"]["manager"] = "cy@example.com"
    await office.approve(bob)
    back = await office.ending(bob)
    assert (back["status"], back["rules"][0]["people"]) == ("waiting", ["cy@example.com"])
    answer = {"decision": "approve", "version": 2}
    await cy.post(office.path, json=answer, headers={"Origin": URL})
    assert ((await office.ending(cy))["outcome"], office.made) == ("ok", ["refund"])


async def test_the_yes_of_a_named_person_who_has_lost_that_name_no_longer_counts(office, start):
    host = await start(office.server(2, by=lambda: ["bob@example.com", "cy@example.com"]))
    await office.ask(host)
    bob, cy = await office.browser_of(host, "bob"), await office.browser_of(host, "cy")
    await office.approve(bob)
    office.provider.people["bob"]["email"] = "former@example.com"
    await office.approve(cy)
    ended = await office.ending(cy)
    assert (ended["status"], ended["rules"][0]["agreed"], office.made) == ("waiting", 1, [])


async def test_signing_out_ends_the_cookie_and_keeps_the_yes(office, start):
    host = await start(office.server(count=2))
    await office.ask(host)
    bob, cy = await office.browser_of(host, "bob"), await office.browser_of(host, "cy")
    await office.approve(bob)
    copied = "; ".join(f"{each.name}={each.value}" for each in bob.cookies.jar)
    await bob.post("/approvals/api/sign-out", json={}, headers={"Origin": URL})
    assert (
        await host.new_browser().get(office.path, headers={"Cookie": copied})
    ).status_code == 401
    await office.approve(cy)
    assert (await office.ending(cy))["outcome"] == "ok"


@pytest.mark.parametrize("by", ["the host", "the operator"])
async def test_ending_a_login_withdraws_its_requests(office, start, store, by):
    host = await start(office.server())
    await office.ask(host)
    if by == "the host":
        await host.post("revoke", token=office.tokens["refresh_token"])
    else:
        command = ["sessions", "--store", store, "--name", "office", "--end", "ann@example.com"]
        ended = await asyncio.to_thread(CliRunner().invoke, main, command)
        assert ended.exit_code == 0, ended.output
    refused = await office.approve(await office.browser_of(host, "bob"))
    assert (refused.status_code, refused.json()["request"]["status"]) == (409, "withdrawn")


async def test_only_the_inbox_may_have_a_login(office, start):
    def subject(principal):
        return principal.subject

    def agent(token):
        return Principal("robot", scopes=["refunds"]) if token == "robot" else None

    host = await start(office.server(auth=agent, inbox=Inbox(auth=office.login, identify=subject)))
    await office.ask(host, {"access_token": "robot"})
    bob = await office.browser_of(host, "bob")
    await office.approve(bob)
    assert (await office.ending(bob))["outcome"] == "ok"
    assert (await host.http.post("/oauth/register", json={})).status_code == 404


def test_a_server_has_one_login(office):
    with pytest.raises(ConfigurationError, match="only one"):
        office.server(inbox=Inbox(auth=login_at(office.provider))).http_app()


async def test_somebody_whom_identify_does_not_know_can_sign_out(office, start):
    host = await start(office.server(inbox=Inbox(identify=lambda principal: None)))
    office.request = "any"
    bob = await office.browser_of(host, "bob")
    refused = await bob.get("/approvals/api/me")
    assert (refused.status_code, refused.json()["sign_in"]) == (403, "login")
    left = await bob.post("/approvals/api/sign-out", json={}, headers={"Origin": URL})
    assert (left.status_code, (await bob.get("/approvals/api/me")).status_code) == (200, 401)

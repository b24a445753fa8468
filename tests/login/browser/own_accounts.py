"""`make test-login`: two people connect their accounts at an upstream, through two replicas."""

import contextlib
import itertools
import json
import re
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPException

import jwt
import pytest
from console.conftest import browser  # noqa: F401
from login.browser.real_clients import (
    CLIENTS,
    HERE,
    NODE,
    Deployment,
    consent,
    new_page,  # noqa: F401
    sign_in_at_provider,
    started,
)
from login.tickets import Tickets
from playwright.sync_api import expect
from support.http_server import Client, Response
from support.http_service import running_service
from support.ports import free_port
from support.receivers import eventually

SERVER = """
from mcptoolforge import Context, MCPServer
from mcptoolforge.gateway import from_mcp

server = MCPServer(rules=[{{"rule": "allow", "tools": ["*"]}}])
server.mount(from_mcp({url!r}, accounts=True), prefix="tickets")

@server.read
def whoami(ctx: Context) -> str:
    return ctx.principal.subject
"""
NAMES = ("ann", "bob")
CALLS = 1000

pytestmark = pytest.mark.timeout(900)


class Office:
    """The upstream knows each person by another name than the login does."""

    def __init__(self, stack, folder):
        port = free_port()
        self.folder, self.issuer = folder, f"http://127.0.0.1:{port}"
        service = stack.enter_context(running_service())
        self.tickets = Tickets(service, self.issuer, self._person_of)
        script = HERE / "tickets_provider.mjs"
        provider = stack.enter_context(started(NODE, script, port, self.tickets.url))
        assert "listening\n" in provider.stdout
        self._keys = jwt.PyJWKSet.from_dict(Response("GET", f"{self.issuer}/jwks").json())
        self.deployment = Deployment(stack, folder, SERVER.format(url=self.tickets.url))

    def _person_of(self, token):
        with contextlib.suppress(jwt.InvalidTokenError):
            key = self._keys[jwt.get_unverified_header(token)["kid"]]
            return jwt.decode(token, key, audience=self.tickets.url, issuer=self.issuer)["sub"]

    @property
    def counts(self):
        return Response("GET", f"{self.issuer}/counts").json()

    def host_of(self, name, page):
        """The official client logs in, and its token is then used by hand."""
        url, back = f"{self.deployment.url}/mcp", self.deployment.back
        file = self.folder / f"{name}.json"
        with started(*CLIENTS["python"], url, "auto", file, back) as process:
            consent(page, json.loads(process.stdout.readline())["open"], name)
            page.wait_for_url(f"{back}?*")
            print(page.url, file=process.stdin, flush=True)
            assert json.loads(process.stdout.readline())["texts"] == [name] * 2
        return Client(url, token=json.loads(file.read_text())["tokens"]["access_token"])


@pytest.fixture
def office(tmp_path):
    with contextlib.ExitStack() as stack:
        yield Office(stack, tmp_path)


def text_of(host, tool, **arguments):
    return host.call(f"tickets_{tool}", **arguments)["content"][0]["text"]


def link_in(text):
    return re.search(r"http\S+/connect\?\S+", text)[0]


def open_signed_in(page, link, name):
    page.context.clear_cookies()
    page.goto(link)
    sign_in_at_provider(page, name)


def connect(page, link, name):
    open_signed_in(page, link, name)
    page.get_by_role("button", name="Connect").click()
    sign_in_at_provider(page, f"{name}-at-tickets")
    expect(page.get_by_role("heading")).to_contain_text("is connected")


def test_the_upstream_never_sees_the_wrong_person(office, new_page):  # noqa: F811
    pages = {name: new_page() for name in NAMES}
    hosts = {name: office.host_of(name, pages[name]) for name in NAMES}
    links = {name: link_in(text_of(hosts[name], "connect_account")) for name in NAMES}
    open_signed_in(pages["bob"], links["ann"], "bob")
    expect(pages["bob"].get_by_role("heading")).to_have_text("This link was made for someone else")
    for name in NAMES:
        connect(pages[name], links[name], name)
    numbers, answered = itertools.count(), []

    def call_until_answered(turn):
        """Each attempt has a number of its own, so the upstream must see none of them twice."""
        name, tool = NAMES[turn % 2], "close" if turn % 10 < 2 else "whoami"

        def attempt():
            host = Client(hosts[name].url, headers=hosts[name].headers)
            # The kill cuts off the calls in flight, and nginx then answers with a page of its own.
            with contextlib.suppress(HTTPException, OSError):
                response = host.start_call(f"tickets_{tool}", id=next(numbers), caller=name)
                if response.status == 200 and response.messages:
                    result = response.result
                    text = result["content"][0]["text"]
                    return text if "/connect?" in text or not result.get("isError") else None

        answered.append((name, eventually(attempt, 120)))

    with contextlib.ExitStack() as stack:
        pool = ThreadPoolExecutor(6)
        stack.callback(pool.shutdown, cancel_futures=True)
        calls = [pool.submit(call_until_answered, turn) for turn in range(CALLS)]
        for call in calls[: CALLS // 3]:
            call.result()
        office.deployment.kill(0)
        office.deployment.start(0)
        renewed_before = office.counts["renewed"]
        for call in calls:
            call.result()
    # Only a kill in the moment of a renewal may cost a person their connection.
    cut_off = {name for name, text in answered if "/connect?" in text}
    assert office.counts["refused"] == len(cut_off)
    for name in cut_off:
        connect(pages[name], links[name], name)
    for turn, (name, text) in enumerate(list(answered)):
        if "/connect?" in text:
            call_until_answered(turn * 2 + NAMES.index(name))
    eventually(lambda: call_until_answered(2) or office.counts["renewed"] > renewed_before)

    results = [(name, text) for name, text in answered if "/connect?" not in text]
    assert len(results) >= CALLS
    assert set(results) == {(name, f"{name}-at-tickets") for name in NAMES}
    seen = office.tickets.calls("whoami") + office.tickets.calls("close")
    assert all(person == f"{arguments['caller']}-at-tickets" for person, arguments in seen)
    assert len({arguments["id"] for _, arguments in seen}) == len(seen) >= CALLS
    sessions = office.tickets.sessions
    assert all(
        sessions[each.session] == each.person for each in office.tickets.seen if each.session
    )
    print(f"{len(seen)} calls arrived, {len(cut_off)} cut off, {office.counts}")

    pages["ann"].goto(links["ann"])
    pages["ann"].get_by_role("button", name="Disconnect").click()
    expect(pages["ann"].get_by_role("heading")).to_contain_text("is disconnected")
    assert office.counts["revoked"] == 1
    assert link_in(text_of(hosts["ann"], "whoami")) == links["ann"]
    assert text_of(hosts["bob"], "whoami") == "bob-at-tickets"


def test_a_kill_that_loses_a_refresh_token_leads_to_a_new_connection(office, new_page):  # noqa: F811
    page, deployment = new_page(), office.deployment
    host = office.host_of("ann", page)
    link = link_in(text_of(host, "connect_account"))
    connect(page, link, "ann")
    first, second = (Client(each.url, headers=host.headers) for each in deployment.replicas)
    assert Response("GET", f"{office.issuer}/withhold").status == 200

    def call_until_killed():
        with contextlib.suppress(HTTPException, OSError):
            while first.start_call("tickets_whoami").messages:
                pass

    with ThreadPoolExecutor(1) as pool:
        calling = pool.submit(call_until_killed)
        try:
            eventually(lambda: office.counts["withheld"])
        finally:
            deployment.kill(0)
        calling.result()

    def is_asked_to_connect():
        with contextlib.suppress(TimeoutError):  # A call waits for the dead replica's lock.
            return link in text_of(second, "connect_account").partition("must first")[2]

    eventually(is_asked_to_connect, 120)
    assert office.counts["refused"] == 1
    connect(page, link, "ann")
    assert text_of(second, "whoami") == "ann-at-tickets"

"""Each person's own account at an upstream."""

import asyncio
import html
import json
import re
import sqlite3
import subprocess
from contextlib import closing
from functools import partial
from urllib.parse import unquote

import pytest
from gateway.harness import Upstream, tool
from login.office import URL as OFFICE
from login.office import Host, login_at
from login.provider import SECRET
from login.tickets import Tickets, TicketsLogin, body_of
from support.http_server import Client, HttpServer
from support.http_service import reply, running_service
from support.ports import free_port
from support.project_cli import COMMAND

from mcptoolforge import ConfigurationError, MCPServer
from mcptoolforge._cli.target import choose_target
from mcptoolforge._gateway import pins
from mcptoolforge._gateway.accounts import stored
from mcptoolforge._gateway.accounts import upstream as personal
from mcptoolforge._store import restores
from mcptoolforge._store.database import OpenedBy
from mcptoolforge._store.logins import LOGIN_SESSION
from mcptoolforge._store.store import Store
from mcptoolforge.approvals import Inbox
from mcptoolforge.auth import BearerTokens
from mcptoolforge.gateway import from_mcp

FORMS, URLS = {"elicitation": {"form": {}}}, {"elicitation": {"form": {}, "url": {}}}
TASKS = {"extensions": {"io.modelcontextprotocol/tasks": {}}}
AS_A_BROWSER = {"headers": {"Accept": "text/html"}, "follow_redirects": True}
YES = {"action": "accept", "content": {}}
AGENT_TOKEN = "a" * 40


@pytest.fixture
def issuer():
    with running_service() as service:
        yield TicketsLogin(service)


@pytest.fixture
def tickets(issuer):
    with running_service() as service:
        yield Tickets(service, issuer.url, issuer.access_tokens.get)


@pytest.fixture
def replica(start, provider, tickets):
    """Starts one more gateway in front of the upstream, and gives its app."""

    async def replica(**options):
        options = {"auth": login_at(provider), "accounts": True} | options
        return (await start(from_mcp(tickets.url, name="desk", **options))).app

    return replica


@pytest.fixture
def person(provider, issuer):
    async def person(name, app, connected=True, **where):
        someone = Person(name, provider, issuer, app, **where)
        provider.at_the_keyboard = name
        someone.tokens = await someone.log_in()
        if connected:
            await someone.connect()
        return someone

    return person


class Person(Host):
    def __init__(self, name, provider, issuer, app, **where):
        super().__init__(app, **where)
        self.name, self._provider, self._issuer = name, provider, issuer

    async def ask(self, method, capabilities=None, **params):
        message = (await self.request(self.tokens, method, params, capabilities)).json()
        return message.get("result") or message

    async def use(self, name, capabilities=None, answering=None, **arguments):
        """`answering` is an earlier result with a question, to which the person says yes."""
        params = {"name": name, "arguments": arguments}
        if answering:
            params["requestState"] = answering["requestState"]
            params["inputResponses"] = dict.fromkeys(answering["inputRequests"], YES)
        return await self.ask("tools/call", capabilities, **params)

    async def listed(self, kind="tools"):
        return {each["name"]: each for each in (await self.ask(f"{kind}/list"))[kind]}

    async def link(self, connect_tool="connect_account"):
        return link_in(await self.use(connect_tool))

    async def open(self, link):
        self._provider.at_the_keyboard = self._issuer.at_the_keyboard = self.name
        return await self.browser.get(link, **AS_A_BROWSER)

    async def press_button(self, page, follow_redirects=True):
        action = html.unescape(re.search(r'action="([^"]+)"', page.text)[1])
        return await self.browser.post(
            action, headers=self.origin, follow_redirects=follow_redirects
        )

    async def connect(self, link=None):
        page = await self.press_button(await self.open(link or await self.link()))
        assert "is connected" in page.text, page.text

    async def disconnect(self):
        page = await self.press_button(await self.open(await self.link()))
        assert "is disconnected" in page.text, page.text


def text_of(result):
    return result["content"][0]["text"]


def link_in(result):
    return re.search(r"http\S+/connect\?\S+", text_of(result))[0]


def question_in(result):
    [question] = result["inputRequests"].values()
    return question["params"]


def rows(store, sql):
    with closing(sqlite3.connect(store)) as database, database:
        return database.execute(sql).fetchall()


def account_events(store):
    sql = "SELECT kind, details FROM mcptoolforge_events WHERE kind LIKE 'account %'"
    return [f"{kind}: {json.loads(details)['result']}" for kind, details in rows(store, sql)]


async def soon(look):
    """Wait until `look`, which may be async, gives something true."""
    async with asyncio.timeout(60):
        while not (found := await seen if asyncio.iscoroutine(seen := look()) else seen):
            await asyncio.sleep(0.05)
    return found


@pytest.mark.parametrize("is_stateless", [False, True])
async def test_people_connect_once_and_are_themselves_at_every_replica(
    replica, person, tickets, store, is_stateless
):
    tickets.is_stateless = is_stateless
    first, second = await replica(), await replica()
    ann, bob = await person("ann", first), await person("bob", first, connected=False)
    assert list(await ann.listed()) == ["connect_account", "whoami", "close"]
    assert list(await bob.listed()) == ["connect_account"]
    refused = await bob.use("whoami")
    assert refused["isError"]
    bob.move_to(second)
    await bob.connect(link_in(refused))
    for app in (second, first):
        for each in (ann, bob):
            each.move_to(app)
            assert text_of(await each.use("whoami")) == each.name
    assert all(
        tickets.sessions[each.session] == each.person for each in tickets.seen if each.session
    )
    assert account_events(store) == ["account connected: the person connected it"] * 2
    assert "tickets-" not in str(rows(store, "SELECT * FROM mcptoolforge_records"))


async def test_a_forwarded_link_or_callback_connects_nothing(replica, person, issuer, store):
    app = await replica()
    ann, bob = [await person(name, app, connected=False) for name in ("ann", "bob")]
    link = await ann.link()
    assert not re.search(r"\bann\b", unquote(link).lower())
    page = await bob.open(link)
    assert (page.status_code, "made for someone else" in page.text) == (403, True)
    assert (await bob.browser.post(link, headers=bob.origin)).status_code == 403
    # A host's token does not stand in for a browser, and another site cannot press the button.
    as_host = {"Authorization": f"Bearer {ann.tokens['access_token']}"} | ann.origin
    assert (await ann.http.post(link, headers=as_host)).status_code == 403
    page = await ann.open(link)
    assert (await ann.browser.post(link)).status_code == 403

    anns_other = await person("ann", app, connected=False)
    await anns_other.open(link)
    for browser in (bob.browser, anns_other.browser, ann.new_browser()):
        at_upstream = (await ann.press_button(page, follow_redirects=False)).headers["location"]
        callback = (await browser.get(at_upstream)).headers["location"]
        assert "another browser" in (await browser.get(callback, **AS_A_BROWSER)).text
        assert "expired" in (await ann.browser.get(callback, **AS_A_BROWSER)).text
    issuer.at_the_keyboard = None
    assert "Access was denied" in (await ann.press_button(page)).text
    assert issuer.token_requests == account_events(store) == []


async def test_a_person_connects_before_they_confirm(replica, person, tickets):
    app = await replica()
    await (await person("bob", app)).listed()
    ann = await person("ann", app, connected=False)
    assert link_in(await ann.use("close", FORMS, id=7))
    to_connect = await ann.use("close", URLS, id=7)
    assert question_in(to_connect)["mode"] == "url"
    declined = await ann.ask(
        "tools/call",
        URLS,
        name="close",
        arguments={"id": 7},
        requestState=to_connect["requestState"],
        inputResponses={key: {"action": "decline"} for key in to_connect["inputRequests"]},
    )
    assert "declined to connect" in text_of(declined)

    waiting = asyncio.create_task(ann.use("close", URLS, to_connect, id=7))
    await ann.connect(question_in(to_connect)["url"])
    to_confirm = await waiting
    assert "close" in question_in(to_confirm)["message"]
    assert tickets.calls("close") == []
    assert text_of(await ann.use("close", URLS, to_confirm, id=7)) == "ann"
    # A resend must hear that the write was made, even if the account has gone since.
    await ann.disconnect()
    for capabilities in (FORMS, URLS):
        assert text_of(await ann.use("close", capabilities, to_confirm, id=7)) == "ann"
    assert tickets.calls("close") == [("ann", {"id": 7})]
    await ann.connect()
    to_confirm = await ann.use("close", URLS, id=8)
    assert text_of(await ann.use("close", URLS, to_confirm, id=8)) == "ann"
    await ann.disconnect()
    assert text_of(await ann.use("close", URLS, to_confirm, id=8)) == "ann"


async def test_a_yes_and_a_grant_are_bound_to_the_account(replica, person, tickets):
    grant = {"rule": "grant", "tools": ["close"], "calls": 5, "within": "1h"}
    ann = await person("ann", await replica(rules=[grant]))
    await ann.listed()
    asked, unanswered = [await ann.use("close", FORMS, id=number) for number in (1, 2)]
    ticked = dict.fromkeys(question_in(asked)["requestedSchema"]["properties"], True)
    answers = {key: {"action": "accept", "content": ticked} for key in asked["inputRequests"]}
    state = {"requestState": asked["requestState"], "inputResponses": answers}
    await ann.ask("tools/call", FORMS, name="close", arguments={"id": 1}, **state)
    assert text_of(await ann.use("close", FORMS, id=3)) == "ann"
    await ann.disconnect()
    await ann.connect()
    assert question_in(await ann.use("close", FORMS, unanswered, id=2))
    assert question_in(await ann.use("close", FORMS, id=4))
    assert [arguments["id"] for _, arguments in tickets.calls("close")] == [1, 3]


async def test_a_paused_write_does_not_go_on_with_another_account(replica, person, tickets):
    tickets.is_stateless, tickets.own_tools["ann"] = True, [tool("merge", read=False, id={})]
    ann = await person("ann", await replica(rules=[{"rule": "allow", "tools": ["merge"]}]))
    first, second = [await ann.use("merge", FORMS, id=number) for number in (1, 2)]
    assert text_of(await ann.use("merge", FORMS, first, id=1)) == "ann"
    await ann.disconnect()
    await ann.connect()
    assert "outcome unknown" in text_of(await ann.use("merge", FORMS, second, id=2))
    assert len(tickets.calls("merge")) == 3


async def test_an_approved_write_runs_as_its_caller_or_waits_for_their_account(
    replica, person, provider, tickets
):
    provider.people["ann"]["groups"], provider.people["bob"]["groups"] = [], ["Finance"]
    rule = {"rule": "approval", "tools": ["close"], "by": "orders:admin"}
    app = await replica(inbox=Inbox(), rules=[rule])
    ann, bob = await person("ann", app), await person("bob", app)

    async def request(number):
        found = re.search(r"request is (\w+)", text_of(await ann.use("close", id=number)))
        return f"/approvals/api/requests/{found[1]}"

    async def approve(path):
        version = re.search(r'"version": ?(\d+)', (await bob.browser.get(path)).text)[1]
        yes = {"decision": "approve", "version": int(version)}
        assert (await bob.browser.post(path, json=yes, headers=bob.origin)).status_code == 200

    async def shows(path, words):
        return words in (await bob.browser.get(path)).text

    await approve(await request(1))
    assert await soon(lambda: tickets.calls("close")) == [("ann", {"id": 1})]
    path = await request(2)
    await ann.disconnect()
    await approve(path)
    await soon(lambda: shows(path, "account there is not connected"))
    assert not await shows(path, "/connect")
    await ann.connect()
    await soon(lambda: shows(path, "connected their account there anew"))
    assert len(tickets.calls("close")) == 1
    await approve(path)
    assert await soon(lambda: tickets.calls("close")[1:]) == [("ann", {"id": 2})]


async def test_a_refused_token_is_replaced_and_only_a_read_is_sent_again(
    replica, person, tickets, issuer, store
):
    app = await replica()
    ann, bob = await person("ann", app), await person("bob", app)
    asked = await ann.use("close", FORMS, id=1)
    tickets.calls_to_refuse = 1
    assert "HTTP 401" in text_of(await ann.use("close", FORMS, asked, id=1))
    assert "HTTP 401" in text_of(await ann.use("close", FORMS, asked, id=1))
    assert len(tickets.calls("close")) == 1
    tickets.calls_to_refuse = 1
    assert text_of(await bob.use("whoami")) == "bob"
    assert [each["grant_type"] for each in issuer.token_requests[2:]] == ["refresh_token"] * 2


async def test_one_replica_renews_a_token_and_only_a_refusal_disconnects(
    replica, person, issuer, store, monkeypatch
):
    apps = await replica(), await replica()
    ann = await person("ann", apps[0])
    elsewhere = await person("ann", apps[1], connected=False)
    # These are the tokens that count as expired.
    expired = set(issuer.access_tokens)
    for name in ("expired", "expires_soon"):
        is_expired = property(lambda tokens: tokens.access_token in expired)
        monkeypatch.setattr(f"mcp.client.oauth.Tokens.{name}", is_expired)
    results = await asyncio.gather(*(each.use("whoami") for each in [ann, elsewhere] * 5))
    assert (set(map(text_of, results)), len(issuer.token_requests)) == ({"ann"}, 2)

    expired |= set(issuer.access_tokens)
    issuer.is_down = True
    assert "cannot be renewed now" in text_of(await ann.use("close", FORMS, id=1))
    issuer.is_down = False
    assert text_of(await ann.use("whoami")) == "ann"

    expired |= set(issuer.access_tokens)
    issuer.refresh_tokens.clear()
    assert link_in(await ann.use("close", FORMS, id=1))
    assert "invalid_grant" in account_events(store)[-1]


@pytest.mark.parametrize("uses_pins", [True, False])
async def test_nobody_gets_anothers_lists_results_or_tasks(
    start, provider, person, tickets, store, uses_pins
):
    tickets.is_stateless = True
    for name in ("ann", "bob"):
        own = tool("find", f"In the project of {name}.", project={"default": f"of {name}"})
        tickets.own_tools[name] = [own, tool(f"only_{name}"), tool("export")]
    server = MCPServer("desk", auth=login_at(provider))
    server.mount(from_mcp(tickets.url, accounts=True, pins=uses_pins), prefix="t")
    app = (await start(server)).app
    ann, bob = [await person(name, app, connected=False) for name in ("ann", "bob")]
    for each in (ann, bob):
        await each.connect(await each.link("t_connect_account"))
        await each.listed()
    if uses_pins:
        assert "awaits review" in text_of(await bob.use("t_find"))
        assert text_of(await ann.use("t_find")) == "ann"
        with closing(Store(store, "desk", OpenedBy.SERVER)) as opened:
            [row] = await opened.pins.everything()
            for change in pins.changes(row.seen, row.accepted):
                await opened.pins.accept(row.upstream, partial(pins.accept, change))
    for each, other in ((ann, bob), (bob, ann)):
        answers = [await each.listed(kind) for kind in ("tools", "prompts", "resources")]
        assert answers[0]["t_find"]["description"] == f"In the project of {each.name}."
        assert list(answers[1]) == [f"t_greet_{each.name}"]
        assert list(answers[2]) == ["tickets://inbox", f"tickets://{each.name}"]
        results = [
            await each.use("t_find"),
            await each.use(f"t_only_{each.name}"),
            await each.ask("prompts/get", name=f"t_greet_{each.name}"),
            await each.ask("resources/read", uri="tickets://inbox"),
        ]
        assert all(f"'text': '{each.name}'" in str(result) for result in results)
        answers += [await each.ask("server/discover"), await each.use("t_only_")]
        assert not re.search(rf"(\b|_){other.name}\b", str(answers))
        assert "error" in await each.use(f"t_only_{other.name}")
        assert "error" in await each.ask("prompts/get", name=f"t_greet_{other.name}")
    task = await ann.use("t_export", TASKS)
    assert "error" in await bob.ask("tasks/get", TASKS, taskId=task["taskId"])
    assert text_of((await ann.ask("tasks/get", TASKS, taskId=task["taskId"]))["result"]) == "ann"
    assert "tickets://" not in str(rows(store, "SELECT * FROM mcptoolforge_pins"))


async def test_tool_search_finds_only_the_callers_own_tools(replica, person, tickets):
    tickets.own_tools = {name: [tool("find", f"For {name}.")] for name in ("ann", "bob")}
    tickets.own_tools["ann"].append(tool("only_ann"))
    app = await replica(tool_search=True, pins=False)
    ann, bob = [await person(name, app, connected=False) for name in ("ann", "bob")]
    for each in (ann, bob):
        call = partial(each.ask, "tools/call", name="call_read_tool")
        await each.connect(link_in(await call(arguments={"name": "connect_account"})))
        assert text_of(await call(arguments={"name": "find"})) == each.name
    assert "For ann." in text_of(await ann.use("search_tools", query="find"))
    found = text_of(await bob.use("search_tools", query="", limit=25))
    assert ("For bob." in found, bool(re.search(r"(\b|_)ann\b", found))) == (True, False)
    assert (await bob.use("search_tools", query="only_ann", part="."))["isError"]
    # What a search matches must not tell one person the words of another's version.
    for each, other in ((ann, bob), (bob, ann)):
        assert "find" in str(await each.use("search_tools", query=each.name))
        assert "find" not in str(await each.use("search_tools", query=other.name))


async def test_the_search_tool_for_reads_runs_no_version_that_is_a_write(replica, person, tickets):
    tickets.own_tools = {"ann": [tool("sync")], "bob": [tool("sync", read=False)]}
    app = await replica(tool_search=True, pins=False, without_elicitation="allow")
    ann, bob = [await person(name, app, connected=False) for name in ("ann", "bob")]
    for each in (bob, ann):
        call = partial(each.ask, "tools/call", name="call_read_tool")
        await each.connect(link_in(await call(arguments={"name": "connect_account"})))
        await each.use("search_tools", query="sync")
    told = await bob.ask("tools/call", name="call_read_tool", arguments={"name": "sync"})
    assert tickets.calls("sync") == []
    assert "is not a read" in text_of(told)


@pytest.mark.parametrize("way", [{"accounts": True}, {"accounts": False, "provider_token": True}])
async def test_a_caller_with_a_token_gets_a_refusal_and_no_link(
    replica, person, provider, tickets, way
):
    if "provider_token" in way:
        tickets.person_of = provider.access_tokens.get
    app = await replica(auth=[login_at(provider), BearerTokens({AGENT_TOKEN: "ann"})], **way)
    ann, bob = [await person(name, app, connected=way["accounts"]) for name in ("ann", "bob")]
    assert [text_of(await each.use("whoami")) for each in (ann, bob)] == ["ann", "bob"]
    ann.tokens = {"access_token": AGENT_TOKEN}
    for name in ("whoami", "close", *await ann.listed()):
        text = text_of(await ann.use(name, URLS))
        assert ("has a token, and no login" in text, "http" in text) == (True, False)


async def test_idle_connections_are_bounded_and_closed(replica, person, tickets, monkeypatch):
    monkeypatch.setattr(personal, "_LOOK_EVERY", 0.05)
    app = await replica()
    ann, bob = await person("ann", app), await person("bob", app)
    for each in (ann, bob):
        await each.use("whoami")
    monkeypatch.setattr(personal, "_MOST_IDLE", 1)
    monkeypatch.setattr(personal, "_IDLE_AFTER", 0)
    assert await soon(lambda: tickets.closed) == ["ann"]
    with monkeypatch.context() as later:
        later.setattr(personal, "_CLOSED_AFTER", 0)
        assert await soon(lambda: tickets.closed[1:]) == ["bob"]
    assert text_of(await ann.use("whoami")) == "ann"


async def test_an_unused_account_is_purged_with_an_event(replica, person, store):
    ann = await person("ann", await replica())
    rows(store, "UPDATE mcptoolforge_records SET expires = 1 WHERE kind = 'upstream-account'")
    assert (await ann.use("connect_account"))["isError"]
    with closing(Store(store, "desk", OpenedBy.SERVER)) as opened:
        opened.purge.run()
    assert account_events(store)[1:] == ["account disconnected: it was not used"]
    assert not rows(store, "SELECT 1 FROM mcptoolforge_records WHERE kind = 'upstream-account'")


@pytest.fixture
def revokes_at_once(monkeypatch):
    monkeypatch.setattr(stored, "_REVOKE_EVERY", 0.02)


def end_accounts(store, cause):
    with closing(Store(store, "desk", OpenedBy.SERVER)) as opened:
        if cause == "unused":
            sql = "UPDATE mcptoolforge_records SET expires = 1 WHERE kind = 'upstream-account'"
            rows(store, sql)
            opened.purge.run()
        else:
            opened.database.transact(lambda each: restores.record(each, "desk", "me", "a test"))


def has_nothing_to_revoke(store):
    return not rows(store, "SELECT 1 FROM mcptoolforge_records WHERE kind LIKE '%to-revoke'")


@pytest.mark.parametrize("cause", ["unused", "restored"])
async def test_the_tokens_of_an_account_that_ends_by_itself_are_revoked(
    replica, person, issuer, store, revokes_at_once, cause
):
    await person("ann", await replica())
    end_accounts(store, cause)
    await soon(lambda: has_nothing_to_revoke(store))
    assert issuer.revoked == ["ann"]


@pytest.mark.parametrize("cause", ["unused", "disconnected"])
async def test_a_revocation_is_tried_again_after_an_outage(
    replica, person, issuer, store, revokes_at_once, cause, caplog
):
    ann = await person("ann", await replica())
    issuer.can_revoke = False
    if cause == "unused":
        end_accounts(store, cause)
    else:
        page = await ann.press_button(await ann.open(await ann.link()))
        assert "could not be revoked" in page.text
    await soon(lambda: "It will be tried again" in caplog.text)
    assert issuer.revoked == []
    issuer.can_revoke = True
    await soon(lambda: has_nothing_to_revoke(store))
    assert issuer.revoked == ["ann"]


async def test_a_server_revokes_the_tokens_if_the_command_cannot_read_the_keys(
    replica, person, issuer, store, revokes_at_once, monkeypatch
):
    await person("ann", await replica())
    monkeypatch.setenv("MCPTOOLFORGE_KEYS", "short")
    with closing(Store(store, "desk", OpenedBy.COMMAND)) as opened:
        [document] = await opened.records.every(stored.UPSTREAM_ACCOUNT)
        account = stored.ListedAccount(**document["listed"])
        assert "The server will try again" in await stored.disconnect(opened, account, "me", "test")
    await soon(lambda: has_nothing_to_revoke(store))
    assert issuer.revoked == ["ann"]


@pytest.mark.parametrize("has_one_client", [False, True])
async def test_the_tokens_that_a_new_connection_replaces(
    replica, person, issuer, store, revokes_at_once, has_one_client
):
    accounts = {"client_id": "desk", "issuer": issuer.url} if has_one_client else True
    ann = await person("ann", await replica(accounts=accounts))
    link = await ann.link()
    issuer.can_revoke = False  # The purge may end the account before the new connection does.
    rows(store, "UPDATE mcptoolforge_records SET expires = 1 WHERE kind = 'upstream-account'")
    await ann.connect(link)
    issuer.can_revoke = True
    await soon(lambda: has_nothing_to_revoke(store))
    assert issuer.revoked == ([] if has_one_client else ["ann"])
    assert len(await ann.listed()) > 1


PROJECT = """
[tool.mcptoolforge]
name = "desk"

[tool.mcptoolforge.auth]
issuer = "{provider}"
client_id = "office"
url = "{url}"
allow = ["*@example.com"]

[tool.mcptoolforge.servers.tickets]
url = "{tickets}"

[tool.mcptoolforge.servers.tickets.accounts]
client_id = "desk"
client_secret_env = "TICKETS_SECRET"
issuer = "{issuer}"
"""


async def test_a_gateway_with_no_python(tmp_path, store, provider, issuer, tickets, person):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    table = PROJECT.format(provider=provider.url, url=url, issuer=issuer.url, tickets=tickets.url)
    (tmp_path / "pyproject.toml").write_text(table)
    flags = "--store", store
    old_key, new_key = "o" * 32, "n" * 32
    env = {
        "MCPTOOLFORGE_CLIENT_SECRET": SECRET,
        "TICKETS_SECRET": "s",
        "MCPTOOLFORGE_KEYS": old_key,
    }

    def command(*arguments, keys):
        with pytest.MonkeyPatch.context() as patch:
            for name, value in (env | {"MCPTOOLFORGE_KEYS": keys}).items():
                patch.setenv(name, value)
            words = [*COMMAND, *arguments, *flags]
            done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    with HttpServer.run(*flags, port=port, env=env, cwd=tmp_path) as server:
        people = [await person(name, None, connected=False, url=url) for name in ("ann", "bob")]
        clients = [
            Client(server.url, "2025-11-25", token=each.tokens["access_token"], capabilities=URLS)
            for each in people
        ]
        streams = [client.listen() for client in clients]
        for each, client, stream in zip(people, clients, streams, strict=True):
            assert stream.status == 200
            call = client.start_call("connect_account")
            question = call.message()
            assert client.answer(question, {"action": "accept"}).status == 202
            await each.connect(question["params"]["url"])
            assert "is connected" in text_of(call.result)
            for uri in ("tickets://inbox", "tickets://last"):
                client.result("resources/subscribe", {"uri": uri})
        await soon(lambda: len(tickets.streams) == 2)

        def next_update(stream):
            while "updated" not in (message := stream.message())["method"]:
                pass
            return message["params"]["uri"]

        tickets.notify("ann", "notifications/resources/updated", uri="tickets://inbox")
        assert next_update(streams[0]) == "tickets://inbox"
        tickets.notify("bob", "notifications/resources/updated", uri="tickets://last")
        assert next_update(streams[1]) == "tickets://last"
        assert "/callback" in server.stderr

    command("keys", "--retire", keys=f"{new_key},{old_key}")
    listed = json.loads(command("sessions", "--accounts", "--json", keys=new_key))
    assert [(each["subject"], each["upstream"]) for each in listed] == [
        (name, "tickets") for name in ("ann", "bob")
    ]
    ended = command("sessions", "--end", "ann@example.com", keys=new_key)
    assert re.findall(r"sessions --accounts --end (\w+)", ended) == [listed[0]["id"]]
    command("sessions", "--accounts", "--end", "ann@example.com", keys=new_key)
    assert issuer.revoked == ["ann"]
    assert account_events(store)[2:] == ["account disconnected: an operator disconnected it"]
    assert "account disconnected" in command("audit", "--view", "others", keys=new_key)


URL = "https://tickets.test/mcp"


@pytest.mark.parametrize(
    ("source", "settings", "message"),
    [
        (["git"], {"accounts": True}, "go with a URL"),
        ({"servers": {"git": {"command": "git", "provider_token": True}}}, {}, "go with a URL"),
        ({"servers": {"tickets": {"url": URL}}}, {"accounts": True}, "in its entry"),
        ("http://tickets.test/mcp", {"accounts": True}, "must be HTTPS"),
        (URL, {"accounts": True, "provider_token": True}, "not both"),
        (URL, {"accounts": True, "headers": {"authorization": "x"}}, "shared credentials"),
        (URL, {"accounts": {"client_id": "desk"}}, "client_id needs it"),
        (URL, {"accounts": {"client_secret": "hush"}}, "client_secret_env"),
        (URL, {"accounts": {"scope": ["a"]}}, "no key 'scope'.*scopes"),
        (URL, {"accounts": {"scopes": "a"}}, "is a list"),
        (URL, {"accounts": "yes"}, "true, or a table"),
    ],
)
def test_settings_that_cannot_work_are_refused(source, settings, message):
    with pytest.raises(ConfigurationError, match=message):
        from_mcp(source, **settings)


async def test_a_gateway_with_no_login_does_not_start(replica):
    with pytest.raises(ConfigurationError, match="people must sign in"):
        await replica(auth=BearerTokens({AGENT_TOKEN: "night"}))


async def test_a_rule_for_a_personal_tool_keeps_no_other_gateway_checking(
    start, provider, tickets, tmp_path, caplog
):
    rules = [{"rule": "deny", "tools": ["desk_close"]}]
    server = MCPServer("team", auth=login_at(provider), rules=rules)
    server.mount(from_mcp(Upstream(tmp_path / "crm").command), "crm")
    server.mount(from_mcp(tickets.url, accounts=True), "desk")
    await start(server)
    assert caplog.text.count("no tool matches 'desk_close'") == 1
    assert "checked again" not in caplog.text


async def test_a_tool_is_not_called_unknown_while_its_server_is_down(replica, person, tickets):
    ann = await person("ann", await replica())
    tickets.service.routes["/mcp"] = reply(status=503)
    assert "It cannot be used now" in text_of(await ann.use("whoami"))


async def test_metrics_do_not_report_an_upstream_with_accounts_as_down(
    replica, person, monkeypatch
):
    token = "m" * 40
    monkeypatch.setenv("MCPTOOLFORGE_METRICS_TOKEN", token)
    ann = await person("ann", await replica(metrics=True))
    scrape = await ann.browser.get("/metrics", headers={"Authorization": f"Bearer {token}"})
    assert "mcptoolforge_store_up{" in scrape.text
    assert "mcptoolforge_upstream_up{" not in scrape.text


@pytest.fixture(params=["accounts", "provider_token"])
def either_way(request, replica, person, provider, tickets):
    """Starts a gateway, and gives Ann, who is herself at its upstream in one of the two ways."""

    async def ann():
        if request.param == "accounts":
            return await person("ann", await replica())
        tickets.person_of = provider.access_tokens.get
        app = await replica(accounts=False, provider_token=True)
        return await person("ann", app, connected=False)

    return ann


@pytest.mark.parametrize("shape", ["result", "error", "escaped event"])
async def test_a_token_that_the_upstream_quotes_is_masked(either_way, tickets, store, shape):
    ann, serve, quoted = await either_way(), tickets.service.routes["/mcp"], []

    def quote(handler):
        message = json.loads(body_of(tickets.service, handler) or "{}")
        if message.get("method") != "tools/call":
            return serve(handler)
        quoted.append(handler.headers["Authorization"].removeprefix("Bearer "))
        text = f"Refused {quoted[-1]} here"
        answer = {"result": {"isError": True, "content": [{"type": "text", "text": text}]}}
        if shape == "error":
            answer = {"error": {"code": -32602, "message": text, "data": text}}
        answer |= {"jsonrpc": "2.0", "id": message["id"]}
        if shape != "escaped event":
            return reply(answer)(handler)
        event = "data: " + json.dumps(answer).replace("-", r"\u002D") + "\n\n"
        handler.send_response(200)
        handler.send_header("Content-Type", "text/event-stream")
        handler.end_headers()
        handler.wfile.write(event.encode())

    tickets.service.routes["/mcp"] = quote
    asked = await ann.use("close", FORMS, id=1)
    results = [await ann.use("whoami"), await ann.use("close", FORMS, asked, id=1)]
    for seen in map(str, [*results, rows(store, "SELECT * FROM mcptoolforge_events")]):
        assert "Refused [access token] here" in seen
        assert not any(token in seen for token in quoted)


@pytest.fixture
def gateway(start, provider, tickets):
    """Starts a gateway whose upstreams have these names, and gives its app."""

    async def gateway(*names, **options):
        servers = {name: {"url": tickets.url, "accounts": True} for name in names}
        return (await start(from_mcp({"servers": servers}, auth=login_at(provider), **options))).app

    return gateway


@pytest.mark.parametrize(
    ("options", "spelling"),
    [
        ({"scopes": {"tickets_*": ["tickets"]}}, "*"),
        ({"rules": [{"rule": "deny", "tools": ["whoami", "tickets_close"]}]}, "close"),
        ({"rules": [{"rule": "allow", "tools": ["tickets_close"]}]}, "close"),
    ],
)
async def test_a_prefix_for_the_only_upstream_is_refused(gateway, options, spelling):
    with pytest.raises(ConfigurationError, match=re.escape(f"Write '{spelling}'")):
        await gateway("tickets", **options)
    await gateway("wiki", **options)


async def test_the_only_upstream_has_the_prefix_of_its_mount(start, provider, tickets):
    def team(pattern):
        server = MCPServer("team", auth=login_at(provider), scopes={"*": [], pattern: ["admin"]})
        entry = {"url": tickets.url, "accounts": True}
        server.mount(from_mcp({"servers": {"tickets": entry}}), "tickets")
        return server

    await start(team("tickets_close"))
    with pytest.raises(ConfigurationError, match="Write 'tickets_close'"):
        await start(team("tickets_tickets_close"))


async def test_a_missing_scope_is_named_before_anybody_has_listed_the_tools(gateway, person):
    app = await gateway("tickets", "wiki", scopes={"tickets_*": ["support"], "wiki_*": []})
    ann = await person("ann", app, connected=False)
    for name in ("tickets_whoami", "tickets_no_such_tool"):
        assert await ann.call(ann.tokens, name) == 403
    for name in ("wiki_no_such_tool", "no_such_tool"):
        assert "Unknown tool" in (await ann.use(name))["error"]["message"]


async def test_a_misspelt_name_is_not_blamed_on_an_upstream_with_no_prefix(
    start, provider, tickets, person
):
    server = MCPServer("team", auth=login_at(provider))
    server.read(lambda: "noon", name="clock", description="Tell the time.")
    server.mount(from_mcp(tickets.url, accounts=True), scopes=["support"])
    ann = await person("ann", (await start(server)).app, connected=False)
    assert "Did you mean 'clock'?" in (await ann.use("clokc"))["error"]["message"]


async def test_each_unmatched_pattern_gets_a_warning(gateway, person, tmp_path, caplog):
    def write(*more):
        scopes = '[scopes]\n"tickets_*" = []\n"wiki_*" = []\ntickets_whoam = ["admin"]\n'
        tools = "tickets_close", "tickets_clsoe", *more
        rules = [f'[[rules]]\nrule = "deny"\ntools = ["{name}"]\n' for name in tools]
        file.write_text(scopes + "".join(rules))

    def warned():
        found = re.findall(r"no tool matches 'tickets_(\w+)'", caplog.text)
        caplog.clear()
        return sorted(found)

    file = tmp_path / "rules.toml"
    write()
    ann = await person("ann", await gateway("tickets", "wiki", rules=file), connected=False)
    assert warned() == ["close", "clsoe", "whoam"]
    await ann.connect(await ann.link("tickets_connect_account"))
    await ann.listed()
    assert warned() == ["clsoe", "whoam"]
    write("tickets_prge")
    await soon(lambda: "tickets_prge" in caplog.text)
    assert warned() == ["clsoe", "prge", "whoam"]


async def test_refusals_renew_a_token_at_a_limited_rate(either_way, tickets, provider, issuer):
    ann = await either_way()
    asked = await ann.use("close", FORMS, id=1)
    before = len(provider.access_tokens | issuer.access_tokens)
    tickets.calls_to_refuse = 1
    assert "HTTP 401" in text_of(await ann.use("close", FORMS, asked, id=1))
    assert len(tickets.calls("close")) == 1
    tickets.calls_to_refuse = 2
    assert "HTTP 401" in text_of(await ann.use("whoami"))
    assert len(provider.access_tokens | issuer.access_tokens) == before + 1


async def test_a_read_goes_on_after_its_token_is_revoked(either_way, provider, issuer):
    ann = await either_way()
    await ann.listed()
    provider.access_tokens.clear()
    issuer.access_tokens.clear()
    assert text_of(await ann.use("whoami")) == "ann"


async def test_explain_knows_the_tools_that_people_have_listed(
    start, person, provider, issuer, tickets, store, tmp_path, monkeypatch
):
    table = PROJECT.format(
        provider=provider.url, url=OFFICE, issuer=issuer.url, tickets=tickets.url
    )
    table = table.replace('name = "desk"', 'name = "desk"\nrules = "rules.toml"')
    (tmp_path / "pyproject.toml").write_text(table)
    (tmp_path / "rules.toml").write_text('[[rules]]\nrule = "allow"\ntools = ["close"]\n')
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MCPTOOLFORGE_CLIENT_SECRET", SECRET)
    monkeypatch.setenv("TICKETS_SECRET", "s")
    ann = await person("ann", (await start(choose_target({}).load())).app)
    await ann.listed()
    assert text_of(await ann.use("close", id=1)) == "ann"
    pinned = rows(store, "SELECT * FROM mcptoolforge_pins")

    def explain(*arguments):
        words = [*COMMAND, "explain", *arguments, "--store", store]
        done = subprocess.run(words, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert "Decision: allow" in explain("close", "id=1", "--caller", "bob")
    (tmp_path / "deny.toml").write_text('[[rules]]\nrule = "deny"\ntools = ["close"]\n')
    assert "deny" in explain("--since", "1d", "--rules", "deny.toml")
    assert rows(store, "SELECT * FROM mcptoolforge_pins") == pinned


async def test_an_upstream_with_accounts_is_not_said_to_be_down(gateway):
    with pytest.raises(ConfigurationError, match="'tickets' lists its tools only to each person"):
        await gateway("tickets", "wiki", rules=[{"rule": "deny", "tools": ["close"]}])


@pytest.fixture
def moved(issuer):
    with running_service() as service:
        yield Tickets(service, issuer.url, issuer.access_tokens.get)


def gateway_at(upstream, accounts=True, **options):
    return from_mcp(
        {"servers": {"tickets": {"url": upstream.url, "accounts": accounts}}}, **options
    )


@pytest.mark.parametrize("has_one_client", [False, True])
async def test_connecting_ends_the_account_at_an_earlier_url(
    start, person, provider, issuer, tickets, moved, store, revokes_at_once, has_one_client
):
    accounts = {"client_id": "desk", "issuer": issuer.url} if has_one_client else True
    old, new = [
        (await start(gateway_at(each, accounts, auth=login_at(provider)))).app
        for each in (tickets, moved)
    ]
    for name, app in (("bob", old), ("ann", old), ("ann", new)):
        await person(name, app)
    assert (
        account_events(store).count("account disconnected: another connection took its place") == 1
    )
    await soon(lambda: has_nothing_to_revoke(store))
    assert issuer.revoked == ([] if has_one_client else ["ann"])


async def test_disconnecting_ends_the_account_at_an_earlier_url(
    start, person, provider, issuer, tickets, moved, store
):
    old, new = [
        (await start(gateway_at(each, auth=login_at(provider)))).app for each in (tickets, moved)
    ]
    ann = await person("ann", new)
    # A connection at the earlier URL would end this account, so it is hidden meanwhile.
    rows(store, "UPDATE mcptoolforge_records SET kind = 'hidden' WHERE kind = 'upstream-account'")
    await person("ann", old)
    rows(store, "UPDATE mcptoolforge_records SET kind = 'upstream-account' WHERE kind = 'hidden'")
    await ann.disconnect()
    assert issuer.revoked == ["ann", "ann"]


async def test_upstreams_with_one_name_keep_their_accounts(start, person, provider, tickets, moved):
    server = MCPServer("team", auth=login_at(provider))
    for prefix, upstream in (("eu", tickets), ("us", moved)):
        server.mount(gateway_at(upstream), prefix)
    ann = await person("ann", (await start(server)).app, connected=False)
    for prefix in ("eu", "us"):
        await ann.connect(await ann.link(f"{prefix}_connect_account"))
    assert {"eu_whoami", "us_whoami"} <= set(await ann.listed())


async def test_a_connection_is_closed_once_its_account_has_gone(
    either_way, tickets, store, monkeypatch
):
    monkeypatch.setattr(personal, "_LOOK_EVERY", 0.05)
    serve, closed = tickets.service.routes["/mcp"], []

    def note_end_of_stream(handler):
        try:
            serve(handler)
        except OSError:
            closed.append(handler.command)

    tickets.service.routes["/mcp"] = note_end_of_stream
    await (await either_way()).listed()
    await soon(lambda: tickets.streams)
    kinds = f"'{stored.UPSTREAM_ACCOUNT}', '{LOGIN_SESSION}'"
    rows(store, f"DELETE FROM mcptoolforge_records WHERE kind IN ({kinds})")
    await soon(lambda: "GET" in closed)


async def test_a_rule_that_names_no_argument_of_its_tool_gets_a_warning(gateway, person, caplog):
    rules = [{"rule": "deny", "tools": ["close"], "when": "args.nubmer > 5"}]
    ann = await person("ann", await gateway("tickets", rules=rules), connected=False)
    await ann.connect(await ann.link("connect_account"))
    await ann.listed()
    assert "the tool 'close' has no argument 'nubmer'" in caplog.text

"""People who sign in and programs with tokens, on one server."""

import asyncio
import json
import logging
import re

import pytest
from login.office import URL, login_at, office
from login.provider import SECRET
from support.project_cli import spawn

from mcptoolforge import ConfigurationError, Context, MCPServer
from mcptoolforge._cli.target import choose_target
from mcptoolforge._project.table import read_project
from mcptoolforge.approvals import Inbox
from mcptoolforge.auth import BearerTokens, Principal

AGENT = {"access_token": "the-agents-token"}
AGENTS = BearerTokens({AGENT["access_token"]: Principal("night", scopes=["orders:admin"])})
TABLES = """
[tool.mcptoolforge]
name = "office"
inbox = {{}}

[[tool.mcptoolforge.auth]]
issuer = "{issuer}"
client_id = "office"
url = "https://office.test"
allow = ["*@example.com"]
roles = {{ "*" = ["finance"] }}

[[tool.mcptoolforge.auth]]
"""
TOKEN_TABLE = 'name = "bob"\ntoken_env = "NIGHT_TOKEN"\nscopes = ["pay"]\nowner_subject = "ann"\n'
SERVER = """
from mcptoolforge import MCPServer
from mcptoolforge.rules import Approval

server = MCPServer()

@server.write(scopes=["pay"], rules=[Approval(by="finance")])
def pay() -> str:
    return "Paid"
"""


async def test_people_and_an_agent_share_a_server(start, provider, caplog):
    caplog.set_level(logging.INFO)
    host = await start(office([login_at(provider), lambda token: None, AGENTS]))
    assert (await host.call(await host.log_in())).startswith("ann ")
    assert await host.call(AGENT) == "night orders:admin"
    assert await host.call(AGENT, "refunds") == "none"
    assert "its caller has a token" in await host.call(AGENT, "downstream")
    assert "refused" not in caplog.text
    assert await host.call({"access_token": "wrong"}) == 401
    assert "not one of the BearerTokens" in caplog.text
    metadata = (await host.http.get("/.well-known/oauth-protected-resource/mcp")).json()
    assert metadata["authorization_servers"] == [URL]


async def test_a_verifier_that_is_down_stops_no_other_and_sees_no_login_token(
    start, provider, clock
):
    def down(token):
        seen.append(token)
        raise ConnectionError("It is down.")

    seen = []
    host = await start(office([down, AGENTS, login_at(provider)]))
    tokens = await host.log_in()
    clock.ahead = 901
    assert (await host.call(tokens), seen) == (401, [])
    assert await host.call(AGENT) == "night orders:admin"
    assert await host.call({"access_token": "unknown"}) == 503


async def test_no_entry_can_name_the_caller_of_another(start, provider):
    def by_token(token):
        return known.get(token)

    known = {"same": Principal("night"), "person": Principal("ann", provider.url + "/")}
    server = office([login_at(provider), AGENTS, by_token])

    @server.read
    def principal(ctx: Context) -> str:
        return json.dumps([ctx.principal.issuer, ctx.principal.subject, ctx.principal.claims])

    host = await start(server)
    *_, claims = json.loads(await host.call(await host.log_in(), "principal"))
    known["claims"] = Principal("ann", claims=claims)
    assert await host.call({"access_token": "same"}, "principal") != await host.call(
        AGENT, "principal"
    )
    assert await host.call({"access_token": "person"}) == 503
    assert "its caller has a token" in await host.call({"access_token": "claims"}, "downstream")


async def test_only_a_person_is_sent_a_link_to_sign_in(start, provider):
    login = login_at(provider)
    server = office([login, AGENTS], inbox=Inbox(auth=login, identify=lambda each: each.subject))
    server.add_write(lambda: "Paid", "pay")
    host = await start(server)
    tokens, by_url = await host.log_in(), {"elicitation": {"url": {}}}
    for capabilities in ({}, by_url):
        for caller in (tokens, AGENT):
            answer = await host.request(caller, "tools/call", {"name": "pay"}, capabilities)
            assert (f"{URL}/approvals" in answer.text) == (caller is tokens), answer.text
            assert "--store" not in answer.text


def test_lists_that_cannot_work_are_refused(provider, store):
    login = login_at(provider)
    for auth in ([], [login, login], [login, "a token"], [login, None], [[AGENTS]]):
        with pytest.raises(ConfigurationError, match="a list with at most one Login"):
            MCPServer("office", auth=auth)
    with pytest.raises(ConfigurationError, match="approve their own request"):
        office([login, AGENTS], inbox=Inbox()).http_app(store=store)


@pytest.mark.parametrize("by", ['"finance"', 'lambda: ["ann", "bob"]'])
@pytest.mark.parametrize(
    ("subject", "owner", "of_another_token"),
    [
        ("ann", "ann", None),
        ("ann", "ann@Example.com", None),
        ("ann", "ann@example.com", "bob@example.com"),
        ("ann@directory", "ann@directory", "ann@example.com"),
    ],
)
async def test_the_owner_of_a_token_in_the_table_cannot_approve_its_request(
    tmp_path, start, provider, monkeypatch, by, subject, owner, of_another_token
):
    provider.people[subject] = provider.people["ann"]
    tables = TABLES.format(issuer=provider.url) + TOKEN_TABLE.replace('"ann"', f'"{owner}"')
    if of_another_token:
        monkeypatch.setenv("DAY_TOKEN", "another-agents-token")
        tables += '[[tool.mcptoolforge.auth]]\nname = "day"\ntoken_env = "DAY_TOKEN"\n'
        tables += f'owner_subject = "{of_another_token}"\n'
    (tmp_path / "pyproject.toml").write_text(tables)
    (tmp_path / "server.py").write_text(SERVER.replace('"finance"', by))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MCPTOOLFORGE_CLIENT_SECRET", SECRET)
    server = choose_target({}).load()
    with pytest.raises(ConfigurationError, match="Set NIGHT_TOKEN"):
        await start(server)
    monkeypatch.setenv("NIGHT_TOKEN", AGENT["access_token"] + "\r\n")
    host = await start(server)
    request = re.search(r"request is (\w+)", await host.call(AGENT, "pay"))[1]
    # The token is named like Bob, and that does not make it his.
    for name, status in ((subject, 403), ("bob", 200)):
        provider.at_the_keyboard, browser = name, host.new_browser()
        await browser.get("/approvals", headers={"Accept": "text/html"}, follow_redirects=True)
        path, yes = f"/approvals/api/requests/{request}", {"decision": "approve", "version": 1}
        assert (await browser.post(path, json=yes, headers={"Origin": URL})).status_code == status


async def test_a_stop_of_a_person_covers_the_token_that_they_own(
    tmp_path, start, provider, monkeypatch
):
    (tmp_path / "pyproject.toml").write_text(TABLES.format(issuer=provider.url) + TOKEN_TABLE)
    (tmp_path / "server.py").write_text(SERVER + "server.add_write(pay, 'tip', confirm=False)")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MCPTOOLFORGE_CLIENT_SECRET", SECRET)
    monkeypatch.setenv("NIGHT_TOKEN", AGENT["access_token"])
    host = await start(choose_target({}).load(), store := str(tmp_path / "office.db"))
    assert await host.call(AGENT, "tip") == "Paid"
    flags = "--store", store, "--caller", "ann"
    assert (await asyncio.to_thread(spawn, "stop", *flags, cwd=tmp_path)).returncode == 0
    assert "An operator stopped" in await host.call(AGENT, "tip")


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('name = "a"\ntoken = "hush"', "out of this file"),
        ('name = "a"\ntoken_env = "hush-123"', "needs token_env"),
        ('token_env = "A"', "needs a name"),
        ('name = "a"\ntoken_env = "A"\nscope = ["b"]', "no key 'scope'.*scopes"),
        ('name = "a"\ntoken_env = "A"\nscopes = "b"', "list of strings"),
        (f"{TOKEN_TABLE}[[tool.mcptoolforge.auth]]\n{TOKEN_TABLE}", "a name of its own"),
        (
            f'{TOKEN_TABLE}[[tool.mcptoolforge.auth]]\nname = "a"\ntoken_env = "A"\n'
            'owner_subject = "ann@example.com"',
            "would count as two approvers",
        ),
    ],
)
def test_a_tokens_table_that_cannot_work_is_refused(tmp_path, table, message):
    (tmp_path / "pyproject.toml").write_text(TABLES.format(issuer=URL) + table)
    with pytest.raises(ConfigurationError, match=message) as caught:
        read_project(tmp_path)
    assert "hush" not in str(caught.value)

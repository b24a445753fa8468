"""Codes, tokens and sessions: how long each holds, on every replica."""

import asyncio
import contextlib
import json
import logging
import re
import sqlite3
from pathlib import Path

import pytest
from login.office import URL, error_of, login_at, office
from support.http_service import reply
from support.postgres import postgres  # noqa: F401
from support.stored import bytes_in

from mcptoolforge import ConfigurationError, Context, ToolError
from mcptoolforge._store.database import Database
from mcptoolforge.errors import StoreError
from mcptoolforge.openapi import from_openapi
from mcptoolforge.testing import MCPTestClient

OLD_KEY, NEW_KEY = "old " * 8 + "key", "new " * 8 + "key"


async def test_a_code_needs_its_verifier_address_and_client(host, start):
    code, other = await host.code(), await start()
    await other.register()
    for changes, error in [
        ({"code_verifier": "w" * 43}, "invalid_grant"),
        ({"code_verifier": None}, "invalid_request"),
        ({"code_verifier": "é" * 43}, "invalid_request"),
        ({"redirect_uri": "http://127.0.0.1:2/back"}, "invalid_grant"),
        ({"redirect_uri": None}, "invalid_grant"),
        (other.credentials, "invalid_grant"),
        ({"client_id": None}, "invalid_client"),
        ({"resource": "https://other.test/mcp"}, "invalid_target"),
        ({"grant_type": 'pass"word'}, "unsupported_grant_type"),
    ]:
        assert error_of(await host.redeem(code, **changes)) == error, changes
    for wrong in ("é", code[:-9], "A" * 200):
        assert error_of(await host.redeem(wrong)) == "invalid_grant"
    response = await host.redeem(code)
    assert (response.status_code, response.headers["cache-control"]) == (200, "no-store")


async def test_a_used_code_is_refused_and_ends_its_session(host):
    code = await host.code()
    tokens = (await host.redeem(code)).json()
    assert (await host.call(tokens)).startswith("ann")
    assert error_of(await host.redeem(code)) == "invalid_grant"
    assert await host.call(tokens) == 401


async def test_a_token_is_for_this_server_and_this_use_only(host, start, provider, caplog):
    caplog.set_level(logging.INFO)
    code = await host.code()
    tokens = (await host.redeem(code)).json()
    other = await start(url="https://other.test")  # With the same store, keys and name.
    other.credentials = host.credentials
    assert await other.call(tokens) == 401
    assert error_of(await other.refresh(tokens)) == "invalid_grant"
    for wrong in (tokens["refresh_token"], code, *provider.access_tokens):
        assert await host.call({"access_token": wrong}) == 401
    assert (
        error_of(await host.refresh({"refresh_token": tokens["access_token"]})) == "invalid_grant"
    )
    assert "not an access token of this server" in caplog.text
    assert tokens["access_token"] not in caplog.text


async def test_tokens_expire_and_a_session_has_an_absolute_end(start, clock):
    host = await start(token_lifetime=100, session_lifetime=250)
    tokens = await host.log_in()
    for _ in range(2):
        assert await host.call(tokens) != 401
        clock.ahead += 101
        assert await host.call(tokens) == 401
        tokens = (await host.refresh(tokens)).json()
    assert tokens["expires_in"] <= 48
    clock.ahead += 50
    assert (await host.call(tokens), error_of(await host.refresh(tokens))) == (401, "invalid_grant")


async def test_a_resent_refresh_token_gets_the_same_answer_for_a_minute(host, clock):
    first = await host.log_in()
    second = (await host.refresh(first)).json()
    third = (await host.refresh(second)).json()
    assert len({each["refresh_token"] for each in (first, second, third)}) == 3
    assert (await host.refresh(first)).json() == second
    clock.ahead = 61
    assert error_of(await host.refresh(second)) == "invalid_grant"
    assert await host.call(third) != 401
    assert (await host.refresh(third)).status_code == 200


async def test_a_lost_answer_is_given_again_though_a_dead_replica_holds_the_lock(host, store):
    first = await host.log_in()
    second = (await host.refresh(first)).json()
    with contextlib.closing(sqlite3.connect(store)) as database, database:
        database.execute(
            "INSERT INTO mcptoolforge_records (server, kind, id, body, expires) SELECT server,"
            " 'login-turn', id, ?, expires FROM mcptoolforge_records WHERE kind = 'login-session'",
            [json.dumps({"holder": "dead"})],
        )
    assert (await host.refresh(first)).json() == second


@pytest.mark.parametrize("last_commit", ["the lock", "the tokens"])
async def test_an_outage_of_the_store_leaves_no_login_locked(host, store, monkeypatch, last_commit):
    tokens, run, failures = await host.log_in(), Database.run, []
    commits_left = {"the lock": 1, "the tokens": 4}[last_commit]

    async def fail_for_a_while(database, work, *, writes, **options):
        nonlocal commits_left
        if not writes or len(failures) == 3:
            return await run(database, work, writes=writes, **options)
        if commits_left:
            value = await run(database, work, writes=writes, **options)
            if commits_left := commits_left - 1:
                return value
        failures.append(work)
        raise StoreError("The store does not answer.")

    monkeypatch.setattr(Database, "run", fail_for_a_while)
    assert (await host.refresh(tokens)).status_code == 503
    async with asyncio.timeout(20):
        while (reply := await host.refresh(tokens)).status_code == 503:
            pass
        assert (await host.refresh(reply.json())).status_code == 200


@pytest.mark.parametrize(
    ("address", "seconds", "is_theft"),
    [("127.0.0.9", 480, False), ("127.0.9.1", 480, True), ("127.0.9.1", 901, False)],
)
@pytest.mark.parametrize("has_proxy", [False, True])
async def test_an_old_refresh_token_ends_a_login_that_is_in_use_on_another_network(
    host, clock, address, seconds, is_theft, has_proxy
):
    old = await host.log_in()
    newest = (await host.refresh(old)).json()
    clock.ahead = seconds
    if has_proxy:
        host.http.headers["X-Forwarded-For"] = f"{address}:4711, 127.0.0.1"
    else:
        host.move_to(host.app, address)
    assert error_of(await host.refresh(old)) == "invalid_grant"
    assert (await host.refresh(newest)).status_code == (400 if is_theft else 200)


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
async def test_replicas_that_race_give_one_answer(start, store, kind, request, monkeypatch):
    if kind == "postgres":
        store = request.getfixturevalue("postgres").new_database()
        monkeypatch.delenv("MCPTOOLFORGE_KEYS")
        with pytest.raises(ConfigurationError, match="needs MCPTOOLFORGE_KEYS"):
            await start(store=store)
        monkeypatch.setenv("MCPTOOLFORGE_KEYS", NEW_KEY)
    one, two = await start(store=store), await start(store=store)
    tokens = await one.log_in()
    two.credentials, two.verifier = one.credentials, one.verifier
    answers = await asyncio.gather(*(each.refresh(tokens) for each in (one, two) * 3))
    assert len({each.text for each in answers}) == 1
    assert (await two.refresh(answers[0].json())).status_code == 200
    code = await two.code()
    answers = await asyncio.gather(*(each.redeem(code) for each in (one, two) * 2))
    assert sorted(each.status_code for each in answers) == [200, 400, 400, 400]


@pytest.mark.parametrize("gives_refresh_tokens", [True, False])
@pytest.mark.parametrize("removal", ["account", "address"])
async def test_a_refresh_asks_the_provider_again(host, provider, gives_refresh_tokens, removal):
    provider.gives_refresh_tokens = gives_refresh_tokens
    provider.id_token_changes = {"groups": ["Finance"]}
    tokens = await host.log_in()
    provider.id_token_changes = {}
    del provider.people["ann"]["groups"]
    tokens = (await host.refresh(tokens, scope="orders:admin orders:read")).json()
    assert await host.call(tokens) == "ann orders:read"
    provider.people = {} if removal == "account" else {"ann": {}}
    assert error_of(await host.refresh(tokens)) == "invalid_grant"
    assert await host.call(tokens) == 401


async def test_a_refresh_gives_no_more_than_was_agreed_to(host):
    tokens = await host.log_in(scope="orders:read")
    assert (await host.refresh(tokens, scope="orders:admin orders:read")).json()["scope"] == (
        "orders:read"
    )


@pytest.mark.parametrize(
    ("path", "outage"),
    [
        ("/token", reply(status=500)),
        ("/token", reply({"error": "invalid_client"}, 401)),
        ("/token", reply({"error": "access_denied", "error_description": "Unauthorized"}, 401)),
        ("/keys", reply(status=500)),
        ("/userinfo", reply(status=500)),
    ],
)
async def test_an_outage_gives_no_token_and_ends_no_session(host, provider, path, outage):
    tokens = await host.log_in()
    working, provider.routes[path] = provider.routes[path], outage
    assert error_of(await host.refresh(tokens)) == "temporarily_unavailable"
    assert await host.call(tokens) != 401
    provider.routes[path] = working
    assert (await host.refresh(tokens)).status_code == 200


@pytest.mark.parametrize("kind", ["access_token", "refresh_token"])
async def test_revoking_ends_the_session_on_every_replica(host, start, clock, kind):
    tokens, other = await host.log_in(), await start()
    await other.register()
    assert (await other.post("revoke", token=tokens[kind])).status_code == 200
    assert await other.call(tokens) == await host.call(tokens) != 401
    for token in (tokens[kind], tokens[kind], "unknown"):
        assert (await host.post("revoke", token=token)).status_code == 200
    assert (await host.call(tokens), error_of(await host.refresh(tokens))) == (401, "invalid_grant")
    clock.ahead = 1
    assert await other.call(tokens) == 401


async def test_the_store_holds_no_secret_and_keys_can_be_rotated(start, store, monkeypatch):
    monkeypatch.setenv("MCPTOOLFORGE_KEYS", OLD_KEY)
    host = await start()
    await host.register(token_endpoint_auth_method="client_secret_post")
    tokens, idle = await host.log_in(), await host.log_in()
    stored = bytes_in(Path(store).parent, "store.db*")
    assert b"Ann@example.com" in stored
    for secret in ("upstream-", tokens["refresh_token"], host.credentials["client_secret"]):
        assert secret.encode() not in stored
    monkeypatch.setenv("MCPTOOLFORGE_KEYS", f"{NEW_KEY},{OLD_KEY}")
    host.move_to((await start()).app)
    assert await host.call(tokens) != 401
    tokens = (await host.refresh(tokens)).json()
    monkeypatch.setenv("MCPTOOLFORGE_KEYS", NEW_KEY)
    host.move_to((await start()).app)
    assert (await host.call(tokens, "downstream")).startswith("upstream-access")
    assert (await host.call(idle), error_of(await host.refresh(idle))) == (401, "invalid_grant")


async def test_the_providers_token_is_the_callers_own_and_is_renewed_once(start, provider, clock):
    host = await start(token_lifetime=9000, provider_scopes=["files"])
    ann = await host.log_in()
    assert provider.asked[0]["scope"] == "openid email profile offline_access files"
    provider.at_the_keyboard = "bob"
    assert provider.access_tokens[await host.call(await host.log_in(), "downstream")] == "bob"
    first = await host.call(ann, "downstream")
    clock.ahead = 3590
    [second] = set(await asyncio.gather(*(host.call(ann, "downstream") for _ in range(4))))
    assert second != first and provider.access_tokens[second] == "ann"
    clock.ahead += 3590
    del provider.people["ann"]
    assert "sign in again" in await host.call(ann, "downstream")
    assert await host.call(ann) == 401


@pytest.mark.parametrize("failure", [None, ToolError, RuntimeError])
async def test_the_providers_token_is_masked_where_an_api_quotes_it(
    start, provider, store, caplog, failure
):
    server, events = office(login_at(provider), mask_error_details=False), []
    server.on_event(events.append, payloads=True)

    @server.write(confirm=False)
    async def upload(ctx: Context) -> str:
        answer = f"The API refused {await ctx.provider_token()} today"
        if failure:
            raise failure(answer)
        return answer

    host = await start(server)
    await host.call(await host.log_in(), "upload")
    [token] = provider.access_tokens
    with contextlib.closing(sqlite3.connect(store)) as database:
        trail = str(database.execute("SELECT details FROM mcptoolforge_events").fetchall())
    assert re.search(r"The API refused \[secret \w+\] today", trail)
    assert token not in trail + caplog.text + repr(events)


async def test_a_task_gets_the_providers_token(start, provider):
    server = office(login_at(provider))

    @server.read(task=True)
    async def later(ctx: Context) -> str:
        return await ctx.provider_token()

    host = await start(server)
    provider.token_life = 5  # So that the task must renew it.
    tokens = await host.log_in()
    provider.token_life = 3600
    tasks = {"extensions": {"io.modelcontextprotocol/tasks": {}}}
    task = (await host.request(tokens, "tools/call", {"name": "later"}, tasks)).json()["result"]
    while task["status"] == "working":
        await asyncio.sleep(0.05)
        response = await host.request(tokens, "tasks/get", {"taskId": task["taskId"]}, tasks)
        task = response.json()["result"]
    assert list(provider.access_tokens)[1] in json.dumps(task["result"])


async def test_an_imported_api_gets_the_callers_own_token(start, provider):
    paths = {"/userinfo": {"get": {"operationId": "me"}, "post": {"operationId": "change"}}}
    description = {"openapi": "3.1.0", "paths": paths}
    server = from_openapi(description, provider.url, provider_token=True, auth=login_at(provider))
    host = await start(server)
    for name in ("ann", "bob"):
        provider.at_the_keyboard = name
        assert json.loads(await host.call(await host.log_in(), "me"))["sub"] == name
    with pytest.raises(ConfigurationError, match="headers and client must not"):
        from_openapi(description, provider.url, provider_token=True, headers={"Authorization": "x"})


@pytest.mark.parametrize("status", [200, 400])
async def test_an_imported_api_cannot_show_the_host_the_callers_token(start, provider, status):
    def quote(handler):
        reply({"got": handler.headers["Authorization"]}, status)(handler)

    provider.routes["/quote"] = quote
    description = {"openapi": "3.1.0", "paths": {"/quote": {"get": {"operationId": "quote"}}}}
    server = from_openapi(description, provider.url, provider_token=True, auth=login_at(provider))
    host = await start(server)
    assert "Bearer [access token]" in await host.call(await host.log_in(), "quote")


def test_an_imported_write_is_not_sent_for_someone_who_has_not_signed_in(provider):
    description = {"openapi": "3.1.0", "paths": {"/a": {"post": {"operationId": "change"}}}}
    server = from_openapi(description, provider.url, provider_token=True)
    with pytest.raises(ToolError, match="Nothing was sent"):
        MCPTestClient(server, answers="accept").call_tool("change")
    assert not provider.service.received


async def test_with_the_store_down_no_token_passes(host, clock, monkeypatch):
    async def fail(*arguments, **options):
        raise StoreError("The store cannot be used.")

    tokens = await host.log_in()
    assert await host.call(tokens) != 503
    with monkeypatch.context() as outage:
        outage.setattr(Database, "run", fail)
        clock.ahead = 1
        assert await host.call(tokens) == 503
        assert error_of(await host.refresh(tokens)) == "temporarily_unavailable"
        assert (await host.open_consent()).status_code == 503
    assert (await host.call(tokens)).startswith("ann")


def test_without_a_login_there_is_no_providers_token(provider):
    with pytest.raises(ToolError, match="needs a person who has signed in"):
        MCPTestClient(office(login_at(provider))).call_tool("downstream")


async def test_a_route_with_scopes_needs_a_token_that_has_them(host, provider):
    async def report(tokens):
        return await host.http.get("/report", headers={"Authorization": f"Bearer {tokens}"})

    assert (await host.http.get("/report")).status_code == 401
    assert (await report("wrong")).status_code == 401
    assert (await report((await host.log_in())["access_token"])).json() == ["ann", "the database"]
    provider.at_the_keyboard = "bob"
    refused = await report((await host.log_in())["access_token"])
    assert refused.status_code == 403 and "orders:refund" in refused.headers["www-authenticate"]


async def test_a_route_with_scopes_is_closed_on_a_server_with_no_auth(start):
    assert (await (await start(office(None))).http.get("/report")).status_code == 403


async def test_a_browser_signs_in_for_a_route(host, provider, clock):
    browser = host.browser
    page = await browser.get("/report?a=1", headers={"Accept": "text/html"}, follow_redirects=True)
    assert (page.url, page.json()) == (f"{URL}/report?a=1", ["ann", "the database"])
    assert (await browser.post("/report", headers={"Origin": URL})).status_code == 200
    assert (await browser.post("/report")).status_code == 401
    assert (await browser.post("/mcp", json={}, headers={"Origin": URL})).status_code == 401
    clock.ahead = 901
    del provider.people["ann"]["groups"]
    assert (await browser.get("/report")).status_code == 403
    clock.ahead += 901
    del provider.people["ann"]
    assert (await browser.get("/report")).status_code == 401

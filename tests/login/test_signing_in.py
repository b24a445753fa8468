"""From a client's first request to its code: discovery, consent, the provider, and `allow`."""

import contextlib
import html
import re
import sqlite3

import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from fastapi import FastAPI
from login.office import BACK, URL, Host, form_in, login_at, office
from login.provider import SECRET, query_of
from support.http_service import reply

from mcptoolforge import ConfigurationError
from mcptoolforge._auth.login import clients, unfinished, web
from mcptoolforge._auth.login.github import api_of
from mcptoolforge._auth.login.openid import GOOGLE, person_of
from mcptoolforge.auth import Login
from mcptoolforge.compat import FastMCP

EVERYTHING = "ann orders:admin orders:read orders:refund"


def assert_stopped(response, status, words):
    assert (response.status_code, response.headers.get("location")) == (status, None)
    assert "text/html" in response.headers["content-type"]
    assert words in html.unescape(response.text)


@pytest.mark.parametrize("url", [URL, f"{URL}/mcp"])
async def test_a_client_finds_all_that_it_needs_from_the_url(start, url):
    host = await start(url=url)
    challenge = (await host.http.post("/mcp", json={})).headers["www-authenticate"]
    resource = (await host.http.get(re.search('metadata="(.*)"', challenge)[1])).json()
    assert (resource["resource"], resource["authorization_servers"]) == (f"{URL}/mcp", [URL])
    assert resource["scopes_supported"] == EVERYTHING.split()[1:]
    metadata = (await host.http.get("/.well-known/oauth-authorization-server")).json()
    assert (metadata["issuer"], metadata["token_endpoint"]) == (URL, f"{URL}/oauth/token")
    back = (await host.sign_in()).headers["location"]
    answer = query_of(back)
    assert back.startswith(f"{BACK}?") and (answer["state"], answer["iss"]) == ("a state&more", URL)
    assert await host.call((await host.redeem(answer["code"])).json()) == EVERYTHING


@pytest.mark.parametrize("prefix", ["", "/team"])
async def test_inside_a_parent_app(provider, store, prefix):
    app = office(login_at(provider, url=URL + prefix), store=store).http_app()
    parent = FastAPI(routes=app.routes)
    if prefix:
        parent.mount(prefix, app)
    async with app.lifespan():
        host = Host(parent, URL + prefix)
        metadata = await host.http.get(f"{URL}/.well-known/oauth-authorization-server{prefix}")
        assert metadata.json()["issuer"] == URL + prefix
        assert await host.call(await host.log_in(resource=f"{URL}{prefix}/mcp")) == EVERYTHING


async def test_the_consent_page_shows_text_as_text_and_cannot_be_framed(host):
    await host.register(client_name='<img src=x onerror="1">\u202e')
    page = await host.open_consent()
    assert "&lt;img src=x" in page.text and "<img" not in page.text and "\u202e" not in page.text
    assert BACK in page.text and "orders:refund" in page.text and "on this computer" in page.text
    assert "frame-ancestors 'none'" in page.headers["content-security-policy"]
    assert re.match("__Host-.*HttpOnly.*SameSite=lax; Secure", page.headers["set-cookie"])


async def test_the_consent_page_shows_every_scope_that_the_provider_is_asked_for(host):
    page = await host.open_consent()
    asked = query_of((await host.decide(page)).headers["location"])["scope"].split()
    [shown] = re.findall("asks for there</dt><dd><bdi>(.*?)<", page.text)
    assert "openid" in asked and set(asked) <= set(shown.split(", "))


async def test_the_page_may_be_loaded_twice_and_two_logins_may_overlap(host):
    pages = [await host.open_consent(), await host.open_consent()]
    at_provider = [await host.follow(await host.decide(page)) for page in pages]
    for response in at_provider:
        assert "code" in query_of((await host.follow(response)).headers["location"])


async def test_a_no_here_or_at_the_provider_goes_back_to_the_client(host, provider):
    denied = await host.decide(await host.open_consent(), "deny")
    assert not provider.service.received
    provider.at_the_keyboard = None
    for response in (denied, await host.sign_in()):
        expected = {"error": "access_denied", "state": "a state&more", "iss": URL}
        assert query_of(response.headers["location"]) == expected


async def test_a_forged_consent_is_refused(host, provider, clock):
    form = form_in(await host.open_consent()) | {"decision": "allow"}
    theirs, host.browser = host.browser, host.new_browser()
    forged = [await host.browser.post("/oauth/consent", data=form)]
    await host.open_consent()  # Now it has a cookie of its own.
    forged.append(await host.browser.post("/oauth/consent", data=form))
    forged.append(await theirs.post("/oauth/consent", data={"decision": "allow"}))
    altered = form | {"request": form["request"][:-9] + "A" * 9}
    forged.append(await theirs.post("/oauth/consent", data=altered))
    for origin in ("https://other.test", "null"):
        forged.append(await theirs.post("/oauth/consent", data=form, headers={"Origin": origin}))
    clock.ahead = 3600
    forged.append(await theirs.post("/oauth/consent", data=form))
    assert [each.status_code for each in forged] == [403] * 7
    assert not provider.service.received


async def test_an_origin_that_may_call_tools_may_not_consent(start, provider):
    host = await start(office(login_at(provider), allowed_origins=["*"]))
    form = form_in(await host.open_consent()) | {"decision": "allow"}
    headers = {"Origin": "https://other.test"}
    assert (
        await host.browser.post("/oauth/consent", data=form, headers=headers)
    ).status_code == 403


async def test_the_login_must_end_in_the_browser_that_consented(host):
    to_callback = await host.follow(await host.decide(await host.open_consent()))
    stranger = await host.new_browser().get(to_callback.headers["location"])
    assert_stopped(stranger, 403, "another browser")
    assert_stopped(await host.follow(to_callback), 400, "expired")


async def test_a_callback_works_once_and_only_from_our_provider(host):
    to_callback = await host.follow(await host.decide(await host.open_consent()))
    assert (await host.follow(to_callback)).status_code == 302
    assert_stopped(await host.follow(to_callback), 400, "expired")
    to_callback = await host.follow(await host.decide(await host.open_consent()))
    mixed_up = await host.browser.get(to_callback.headers["location"] + "&iss=https://other.test")
    assert_stopped(mixed_up, 403, "did not sign you in")


async def test_requests_that_are_not_valid_get_a_page_and_no_redirect(host):
    await host.register(redirect_uris=[BACK, "https://desk.test/back"])
    others = [f"{BACK}/more", f"{BACK}?a=1", "http://localhost:1/back", "https://desk.test:8/back"]
    others += ["https://desk.test/back/", "http://127.0.0.1:1@other.test/back", "http://[", None]
    for address in others:
        page = await host.open_consent(redirect_uri=address)
        assert_stopped(page, 400, "invalid_request")
        assert "href" not in page.text
    for changes, words in [
        ({"client_id": "0" * 32}, "not registered"),
        ({"client_id": "\0"}, "not registered"),
        ({"client_id": None}, "not registered"),
        ({"code_challenge": None, "code_challenge_method": None}, "code_challenge"),
        ({"code_challenge_method": "plain"}, "code_challenge_method"),
        ({"code_challenge_method": None}, "code_challenge_method"),
        ({"response_type": "token"}, "error=unsupported_response_type"),
        ({"resource": "https://other.test/mcp"}, "error=invalid_target"),
        ({"resource": f"{URL}/other"}, "error=invalid_target"),
    ]:
        assert_stopped(await host.open_consent(**changes), 400, words)
    assert_stopped(await host.open_consent(state="x" * 9000), 414, "bytes")


async def test_what_real_hosts_send_is_taken(host):
    cursor = "cursor://anysphere.cursor-mcp/oauth/callback"
    await host.register(redirect_uris=[cursor, "http://localhost/back?a=1", "com.example:/back"])
    assert "opens cursor: links" in (await host.open_consent(redirect_uri=cursor)).text
    for address in (cursor, "http://localhost:4711/back?a=1", "com.example:/back"):
        back = (await host.sign_in(redirect_uri=address)).headers["location"]
        assert back.startswith(address)
        assert (await host.redeem(query_of(back)["code"], redirect_uri=address)).status_code == 200
    await host.register()
    for resource in (f"{URL}/mcp?team=a", f"{URL}/mcp/", "HTTPS://OFFICE.test:443/mcp", f"{URL}/"):
        code = await host.code(resource=resource, redirect_uri=None, state=None)
        assert (await host.redeem(code, resource=resource, redirect_uri=None)).status_code == 200


async def test_scopes_are_narrowed_to_what_the_roles_give(host, provider):
    for name, scope, expected in [
        ("ann", "orders:refund unknown", "orders:refund"),
        ("ann", "openid offline_access", "orders:admin orders:read orders:refund"),
        ("ann", "unknown", ""),
        ("bob", "orders:admin orders:read", "orders:read"),
    ]:
        provider.at_the_keyboard = name
        tokens = await host.log_in(scope=scope)
        assert (tokens["scope"], await host.call(tokens)) == (
            expected,
            f"{name} {expected}".strip(),
        )
    assert await host.call(tokens, "refunds") == 403


async def test_who_is_allowed(start, provider, caplog):
    host = await start(
        allow=["*@example.com", "kim@other.test", "Staff", "subject:u-7", "group:a@b.test"]
    )
    verified = {"email_verified": True}
    for name, claims, is_allowed in [
        ("u-1", {"email": "x@EXAMPLE.com", **verified}, True),
        ("u-1", {"groups": ["Staff"]}, True),
        ("u-1", {"realm_access": {"roles": ["Staff"]}}, True),
        ("u-1", {"groups": ["a@b.test"]}, True),
        ("u-7", {}, True),
        ("Staff", {}, False),
        ("u-1", {"email": "x@example.com"}, False),
        ("u-1", {"email": "x@example.com", "email_verified": "false"}, False),
        ("u-1", {"email": "x@example.com.other.test", **verified}, False),
        ("u-1", {"email": "x@notexample.com", **verified}, False),
        ("u-1", {"email": '"x@example.com"@other.test', **verified}, False),
        ("u-1", {"email": "\u212aim@other.test", **verified}, False),
        ("x@example.com", {"groups": ["*@example.com", "Staff2"], "name": "Staff"}, False),
    ]:
        provider.people, provider.at_the_keyboard = {name: claims}, name
        response = await host.sign_in()
        assert response.status_code == (302 if is_allowed else 403), claims
    assert_stopped(response, 403, "not allowed")
    assert "error=access_denied" in response.text and "'Staff2'" in caplog.text


async def test_allow_may_be_a_function_and_its_failure_is_a_no(start, provider):
    async def is_in_finance(claims):
        return "Finance" in claims["groups"]

    host = await start(allow=is_in_finance)
    assert (await host.sign_in()).status_code == 302
    provider.at_the_keyboard = "bob"
    assert_stopped(await host.sign_in(), 403, "not allowed")


def test_which_address_counts():
    claims = {"sub": "1", "email": "ann@example.com", "email_verified": True}

    def addresses(issuer, more, profile=None):
        return person_of(issuer, "office", claims | more, profile or {}).addresses

    assert addresses(GOOGLE, {"hd": "example.com"}) == ["ann@example.com"]
    assert addresses(GOOGLE, {}) == addresses(GOOGLE, {"hd": "other.test"}) == []
    assert addresses(URL, {}, {"email": "boss@example.com"}) == []


@pytest.mark.parametrize(
    "changes", [{"aud": "other"}, {"iss": "https://other.test"}, {"nonce": "x"}, {"exp": 1}, None]
)
async def test_a_wrong_id_token_lets_nobody_in(host, provider, changes, caplog):
    provider.id_token_changes = changes or {}
    if changes is None:
        provider.signing_key = ec.generate_private_key(ec.SECP256R1())
    assert_stopped(await host.sign_in(), 503, "cannot be used")
    assert "the ID token is not valid" in caplog.text


@pytest.mark.parametrize(
    "path", ["/.well-known/openid-configuration", "/token", "/keys", "/userinfo"]
)
async def test_a_provider_that_is_down_or_slow_gives_a_page(host, provider, path, monkeypatch):
    def slow(handler):
        handler.server.ending.wait()

    await host.log_in()
    for outage in (reply(status=502), reply(b"<html>"), lambda handler: None, slow):
        provider.routes[path] = outage
        page = await host.open_consent()
        if outage is slow:
            monkeypatch.setattr(web, "TIMEOUT", 0.5)
        response = await host.decide(page)
        while response.status_code == 302:
            assert not response.headers["location"].startswith(BACK)
            response = await host.follow(response)
        assert_stopped(response, 503, "down or slow")


async def test_a_flood_of_sign_ins_pushes_out_none_and_fills_no_store(host, store, monkeypatch):
    monkeypatch.setattr(unfinished, "_MOST_STORED", 2)
    page = await host.open_consent()
    begun = [await host.follow(await host.decide(page)) for _ in range(5)]
    with contextlib.closing(sqlite3.connect(store)) as database:
        sql = "SELECT count(*) FROM mcptoolforge_records WHERE kind = 'login-unfinished'"
        assert database.execute(sql).fetchone() == (2,)
    for each in begun:
        assert "code=" in (await host.follow(each)).headers["location"]


async def test_a_sign_in_during_a_flood_works_once_in_one_browser(host, start, clock, monkeypatch):
    monkeypatch.setattr(unfinished, "_MOST_STORED", 0)
    monkeypatch.setattr(clients, "_MOST_NEW", 0)
    assert await host.call(await host.log_in(), "whoami")

    async def begun():
        to_callback = await host.follow(await host.decide(await host.open_consent()))
        return to_callback.headers["location"]

    url, other_replica = await begun(), await start()
    other_replica.browser.cookies.update(host.browser.cookies)
    assert (await other_replica.browser.get(url)).status_code == 302
    assert_stopped(await host.browser.get(url), 400, "expired")
    url = await begun()
    assert_stopped(await host.new_browser().get(url), 400, "expired")
    assert_stopped(await host.browser.get(url), 400, "expired")
    url, clock.ahead = await begun(), 601
    assert_stopped(await host.browser.get(url), 400, "expired")
    too_long = await host.decide(await host.open_consent(state="s" * 4000))
    assert_stopped(too_long, 503, "Try again in ten minutes")


async def test_a_failed_sign_in_can_be_tried_again_during_a_flood(host, provider, monkeypatch):
    monkeypatch.setattr(unfinished, "_MOST_STORED", 0)
    to_callback = await host.follow(await host.decide(await host.open_consent()))
    url = to_callback.headers["location"]
    assert_stopped(await host.browser.get(f"{url}&error=server_error"), 503, "Try again")
    again = await host.follow(await host.browser.get(url))
    assert "code=" in (await host.follow(again)).headers["location"]


def github(provider, allow, roles=None):
    ours = {"client_id": "office", "client_secret": SECRET, "url": URL}
    return Login.github(**ours, allow=allow, roles=roles, base_url=provider.url)


async def test_github_goes_by_numeric_id(start, provider):
    roles = {"team:Acme/finance": ["orders:read"]}
    host = await start(office(github(provider, [7, "org:acme", "*@example.com"], roles)))
    address = {"email": "x@example.com", "primary": False}
    team = {"organization": {"login": "ACME"}, "slug": "finance"}
    for person, expected in [
        ({"id": 8, "orgs": [{"login": "Acme"}], "teams": [team]}, "8 orders:read"),
        ({"id": 8, "emails": [address | {"verified": True}]}, "8"),
        ({"id": 8, "emails": [address | {"verified": False}]}, None),
        ({"id": 8, "login": "7", "orgs": [{"login": "7"}]}, None),
        ({"id": 7}, "7"),
    ]:
        provider.people["ann"] = person
        if expected:
            assert await host.call(tokens := await host.log_in()) == expected
        else:
            assert_stopped(await host.sign_in(), 403, "not allowed")
    assert provider.asked[-1]["scope"] == "user:email read:org"
    provider.routes["/api/v3/user"] = reply({"message": "API rate limit exceeded"}, 403)
    assert (await host.refresh(tokens)).status_code == 503
    provider.routes["/api/v3/user"] = reply({}, 401)
    assert (await host.refresh(tokens)).json()["error"] == "invalid_grant"
    provider.routes["/api/v3/rate_limit"] = reply(status=502)
    assert_stopped(await host.decide(await host.open_consent()), 503, "down or slow")
    assert api_of("https://github.com") == "https://api.github.com"
    with pytest.raises(ConfigurationError, match="numeric id"):
        github(provider, ["octocat"])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"allow": []}, "who may sign in"),
        ({"allow": "*@example.com"}, "must list"),
        ({"allow": ["@example.com"]}, r"write '\*@example.com'"),
        ({"roles": {"Finance": "orders:refund"}}, "list of scopes"),
        ({"client_secret": None}, "needs client_secret"),
        ({"url": "http://office.test"}, "url must be an https"),
        ({"issuer": "login.test"}, "issuer must be an https"),
        ({"issuer": "https://login.microsoftonline.com/common/v2.0"}, "fixed tenant"),
        ({"token_lifetime": 0}, "token_lifetime"),
        ({"private_networks": ["intranet"]}, "private_networks"),
        ({"provider_params": {"state": "x"}}, "cannot set 'state'"),
    ],
)
def test_a_login_that_cannot_work_is_refused(changes, message):
    usual = {"issuer": URL, "client_id": "a", "client_secret": "b", "url": URL, "allow": ["*"]}
    with pytest.raises(ConfigurationError, match=message):
        Login(**usual | changes)


async def test_a_server_written_for_fastmcp_takes_a_login(provider, store):
    server = FastMCP("office", auth=login_at(provider))

    @server.tool
    def whoami() -> str:
        return "somebody"

    app = server.http_app()
    async with app.lifespan(app):
        host = Host(app)
        assert await host.call(await host.log_in()) == "somebody"

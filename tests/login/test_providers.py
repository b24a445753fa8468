"""What particular providers do, each with a stand-in that does the same."""

import re

import pytest
from login.office import error_of, link_in, office
from login.test_signing_in import github
from support.http_service import reply
from support.stdio import until

from mcptoolforge._auth.login import openid

HOUR = 3600


async def test_entra_gets_the_scopes_again_at_a_refresh(start, provider, monkeypatch):
    def needs_scope(form):
        if form["grant_type"] == "refresh_token" and "api://office/use" not in form.get(
            "scope", ""
        ):
            return reply({"error": "invalid_request", "error_description": "AADSTS90009"}, 400)

    monkeypatch.setattr(openid, "_ENTRA", re.escape(provider.url))
    provider.objection, provider.id_token_changes = needs_scope, {"roles": ["Staff"]}
    host = await start(allow=["Staff"], provider_scopes=["api://office/use"])
    assert (await host.refresh(await host.log_in())).status_code == 200


@pytest.mark.parametrize(
    ("refused", "granted"),
    [
        ({"groups"}, "openid email offline_access"),
        ({"offline_access"}, "openid email groups"),
        ({"groups", "offline_access"}, "openid email"),
        ({"email"}, None),
    ],
)
async def test_keycloak_may_refuse_a_scope_that_it_lists(host, provider, refused, granted):
    provider.discovery["scopes_supported"] = ["openid", "email", "groups", "offline_access"]
    provider.refused_scopes = refused
    response = await host.decide(await host.open_consent())
    while response.status_code == 302 and "/back?" not in response.headers["location"]:
        response = await host.follow(response)
    if granted:
        assert "code=" in response.headers["location"] and provider.asked[-1]["scope"] == granted
    else:
        assert "did not sign you in" in response.text and len(provider.asked) == 4


@pytest.mark.parametrize(
    ("token_life", "has_profile", "hours"),
    [(HOUR, True, 8), (99 * HOUR, False, 8), (24 * HOUR, True, 24)],
)
async def test_with_no_refresh_token_a_login_ends_when_the_provider_cannot_be_asked(
    host, provider, clock, token_life, has_profile, hours
):
    provider.gives_refresh_tokens, provider.token_life = False, token_life
    if not has_profile:
        provider.id_token_changes = provider.people["ann"]
        del provider.discovery["userinfo_endpoint"]
    tokens = await host.log_in()
    clock.ahead = hours * HOUR - 300
    tokens = (await host.refresh(tokens)).json()
    assert await host.call(tokens) != 401
    clock.ahead += 301
    assert (await host.call(tokens), error_of(await host.refresh(tokens))) == (401, "invalid_grant")


async def test_githubs_tokens_are_revoked_when_no_session_needs_them(start, provider, clock):
    async def only_these_are_left(count):
        await until(lambda: len(provider.access_tokens) == count)

    provider.gives_refresh_tokens, provider.token_life = False, None
    provider.people = {"ann": {"id": 7}, "bob": {"id": 8}}
    host = await start(office(github(provider, [7])))
    expiring = await host.log_in()
    await host.post("revoke", token=(await host.log_in())["access_token"])
    await only_these_are_left(1)
    clock.ahead = 31 * 24 * HOUR
    assert error_of(await host.refresh(expiring)) == "invalid_grant"
    tokens = await host.log_in()
    await only_these_are_left(1)
    provider.at_the_keyboard = "bob"
    refused = await host.sign_in()
    assert list(provider.access_tokens) == [await host.call(tokens, "downstream")]
    await host.browser.get(link_in(refused, "Use another account"), follow_redirects=True)
    assert provider.asked[-1]["prompt"] == "select_account"


async def test_the_link_to_try_again_skips_no_consent_in_another_browser(host, provider):
    provider.routes["/.well-known/openid-configuration"] = reply(status=502)
    link = link_in(await host.decide(await host.open_consent()), "Try again")
    assert "another browser" in (await host.new_browser().get(link)).text

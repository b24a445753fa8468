"""Signing a person in at the provider, in one browser. What follows is up to the purpose."""

import hmac
import secrets
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from starlette.requests import Request
from starlette.responses import Response

from mcptoolforge._auth.claims import shown
from mcptoolforge._auth.login.forms import params_in, query_of
from mcptoolforge._auth.login.pages import Cookies, StoppedError
from mcptoolforge._auth.login.people import Person, Rights
from mcptoolforge._auth.login.seals import Seals, Use, digest
from mcptoolforge._auth.login.upstream import Tokens, TurnedAwayError, Upstream
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._run.run import Run, logger
from mcptoolforge._web.pages import redirect

CALLBACK_PATH = "/oauth/callback"
UNFINISHED_LIFE = 600
_KIND = "login-unfinished"
_MOST_UNFINISHED = 10_000


class SignedIn(NamedTuple):
    """Someone whom `allow` lets in, and what was noted when they were sent to the provider."""

    person: Person
    tokens: Tokens
    details: JSON


class SignIn:
    def __init__(
        self, run: Run, seals: Seals, cookies: Cookies, upstream: Upstream, rights: Rights
    ) -> None:
        self._run = run
        self._seals = seals
        self._cookies = cookies
        self._upstream = upstream
        self._rights = rights
        self.identity_scopes = upstream.identity_scopes
        # What to do with a person who has signed in, by the name that `begin` was given.
        self.purposes: dict[str, Callable[[SignedIn], Awaitable[Response]]] = {}

    async def begin(self, purpose: str, details: JSON, if_denied: str | None = None) -> Response:
        """`if_denied` is where the browser may go if nobody signs in."""
        state, nonce, verifier, browser = (secrets.token_urlsafe(32) for _ in range(4))
        response = redirect(await self._upstream.sign_in_url(state, nonce, verifier))
        unfinished = {"purpose": purpose, "details": details, "if_denied": if_denied}
        unfinished |= {"nonce": nonce, "verifier": verifier}
        document = {"browser": digest(browser), "sealed": self._seals.seal(Use.SIGN_IN, unfinished)}
        await self._run.store.records.add_within(
            _MOST_UNFINISHED, _KIND, digest(state), document, UNFINISHED_LIFE
        )
        self._cookies.set(response, _cookie_for(state), browser, UNFINISHED_LIFE)
        return response

    async def callback(self, request: Request) -> Response:
        params = params_in(query_of(request))
        state = params.get("state", "")
        unfinished = await self._take(state, self._cookies.get(request, _cookie_for(state)))
        if params.get("error") == "access_denied" and unfinished["if_denied"]:
            response = redirect(unfinished["if_denied"])
        else:
            signed_in = await self._signed_in(params, unfinished)
            response = await self.purposes[unfinished["purpose"]](signed_in)
        self._cookies.set(response, _cookie_for(state), "", 0)
        return response

    async def _take(self, state: str, browser: str) -> JSON:
        records, key = self._run.store.records, digest(state)
        # Use up the sign-in even in the wrong browser, so that whoever began it cannot use the code
        # later.
        document = await records.get(_KIND, key) and await records.take(_KIND, key)
        unfinished = self._seals.open(Use.SIGN_IN, document["sealed"]) if document else None
        if not (document and unfinished):
            advice = "It took too long, or has ended already. Start again from the application."
            raise StoppedError(400, "This sign-in has expired", advice)
        if not hmac.compare_digest(document["browser"], digest(browser)):
            advice = "Start again from the application, and stay in one browser, with cookies on."
            raise StoppedError(403, "This sign-in began in another browser", advice)
        return unfinished

    async def _signed_in(self, params: dict[str, str], unfinished: JSON) -> SignedIn:
        try:
            if "error" in params or "code" not in params:
                error = params.get("error"), params.get("error_description")
                raise TurnedAwayError(f"the provider answered {shown(error)}")
            await self._upstream.check_response_issuer(params.get("iss"))
            issued = await self._upstream.redeem(params["code"], unfinished["verifier"])
            person = await self._upstream.identify(issued, unfinished["nonce"])
        except TurnedAwayError as error:
            logger.warning("A sign-in failed: %s.", error)
            title = "The identity provider did not sign you in"
            advice = "Try again. If it goes on, the server's log says why."
            raise StoppedError(403, title, advice, unfinished["if_denied"]) from None
        if not await self._rights.admits(person):
            logger.warning(
                "`allow` does not let in %s: subject %s, verified addresses %s, groups %s.",
                *map(shown, (person.label, person.subject, person.addresses, person.groups)),
            )
            title = "You are not allowed to use this server"
            advice = f"You signed in as {person.label}. Ask the server's operator for access."
            raise StoppedError(403, title, advice, unfinished["if_denied"])
        return SignedIn(person, issued.tokens, unfinished["details"])


def _cookie_for(state: str) -> str:
    """One for each sign-in, since a browser may have several under way."""
    return digest(state)[:12]

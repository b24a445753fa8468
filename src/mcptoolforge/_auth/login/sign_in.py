"""Signing a person in at the provider, in one browser: for an MCP client, or for our own pages."""

import contextlib
import hmac
import secrets
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import Response

from mcptoolforge._auth.claims import shown
from mcptoolforge._auth.login.addresses import Site
from mcptoolforge._auth.login.identity_provider import (
    IdentityProvider,
    PersonRefusedError,
    ProviderTokens,
)
from mcptoolforge._auth.login.pages import Cookies, SignInStoppedError, params_in, query_of
from mcptoolforge._auth.login.people import Person, Rights
from mcptoolforge._auth.login.seals import Seals, Use, digest
from mcptoolforge._auth.login.sessions import LoginSession, LoginSessions, SessionEndedError
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._run.callers import Principal
from mcptoolforge._run.run import Run, logger
from mcptoolforge._web.pages import redirect

CALLBACK_PATH = "/oauth/callback"
UNFINISHED_LIFE = 600
_KIND = "login-unfinished"
_MOST_UNFINISHED = 10_000
_VISIT = "browser"
_VISIT_COOKIE = "session"
_SIGNED_OUT = "signed_out"
_VISIT_LIFE = 12 * 3600


class SignedIn(NamedTuple):
    """Someone whom `allow` lets in, and what was noted when they were sent to the provider."""

    person: Person
    tokens: ProviderTokens
    details: JSON


class SignIn:
    def __init__(
        self, run: Run, seals: Seals, cookies: Cookies, provider: IdentityProvider, rights: Rights
    ) -> None:
        self._run = run
        self._seals = seals
        self._cookies = cookies
        self._provider = provider
        self._rights = rights
        self.identity_scopes = provider.identity_scopes
        # What to do with a person who has signed in, by the name that `begin` was given.
        self.purposes: dict[str, Callable[[SignedIn], Awaitable[Response]]] = {}

    async def begin(self, purpose: str, details: JSON, if_denied: str | None = None) -> Response:
        """`if_denied` is where the browser may go if nobody signs in."""
        state, nonce, verifier, browser = (secrets.token_urlsafe(32) for _ in range(4))
        response = redirect(await self._provider.sign_in_url(state, nonce, verifier))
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
            raise SignInStoppedError(400, "This sign-in has expired", advice)
        if not hmac.compare_digest(document["browser"], digest(browser)):
            advice = "Start again from the application, and stay in one browser, with cookies on."
            raise SignInStoppedError(403, "This sign-in began in another browser", advice)
        return unfinished

    async def _signed_in(self, params: dict[str, str], unfinished: JSON) -> SignedIn:
        try:
            if "error" in params or "code" not in params:
                error = params.get("error"), params.get("error_description")
                raise PersonRefusedError(f"the provider answered {shown(error)}")
            await self._provider.check_response_issuer(params.get("iss"))
            issued = await self._provider.redeem(params["code"], unfinished["verifier"])
            person = await self._provider.identify(issued, unfinished["nonce"])
        except PersonRefusedError as error:
            logger.warning("A sign-in failed: %s.", error)
            title = "The identity provider did not sign you in"
            advice = "Try again. If it goes on, the server's log says why."
            raise SignInStoppedError(403, title, advice, unfinished["if_denied"]) from None
        if not await self._rights.admits(person):
            logger.warning(
                "`allow` does not let in %s: subject %s, verified addresses %s, groups %s.",
                *map(shown, (person.label, person.subject, person.addresses, person.groups)),
            )
            title = "You are not allowed to use this server"
            advice = f"You signed in as {person.label}. Ask the server's operator for access."
            raise SignInStoppedError(403, title, advice, unfinished["if_denied"])
        return SignedIn(person, issued.tokens, unfinished["details"])


def _cookie_for(state: str) -> str:
    """Each sign-in has a cookie of its own, since a browser may have several under way."""
    return digest(state)[:12]


class Visitors:
    """People who open one of our own routes in a browser. A cookie names their session."""

    def __init__(self, site: Site, seals: Seals, sign_in: SignIn, sessions: LoginSessions) -> None:
        self._site = site
        self._seals = seals
        self._cookies = Cookies(site)
        self._sign_in = sign_in
        self._sessions = sessions
        sign_in.purposes[_VISIT] = self._give_cookie

    async def find(self, request: Request) -> Principal | Response | None:
        is_reading = request.method in ("GET", "HEAD")
        # Another site can make a browser send its cookie, but not with our own Origin.
        if not is_reading and request.headers.get("origin") != self._site.origin:
            return None
        if content := self._seals.open(Use.COOKIE, self._cookies.get(request, _VISIT_COOKIE)):
            with contextlib.suppress(SessionEndedError):
                session = await self._sessions.current(content["session"])
                # A session may be kept longer than its cookie, for what the person has approved.
                if time.time() < session.began + _VISIT_LIFE and not session.notes.get(_SIGNED_OUT):
                    return self._sessions.principal_of(session, session.scopes)
        if is_reading and "text/html" in request.headers.get("accept", ""):
            return await self._sign_in.begin(_VISIT, {"url": self._public_url(request)})
        return None

    async def sign_out(self, session_id: str, response: Response) -> None:
        async def mark(session: LoginSession) -> None:
            session.notes[_SIGNED_OUT] = True
            await self._sessions.save(session)

        with contextlib.suppress(SessionEndedError):
            await self._sessions.locked(session_id, mark)
        self._cookies.set(response, _VISIT_COOKIE, "", 0)

    def _public_url(self, request: Request) -> str:
        path = request.scope["path"].removeprefix(request.scope.get("root_path", ""))
        query = quote(query_of(request), safe="%&=+/:,;?@")
        return f"{self._site.url}/{quote(path.removeprefix('/'))}?{query}".removesuffix("?")

    async def _give_cookie(self, signed_in: SignedIn) -> Response:
        session = await self._sessions.begin(
            signed_in.person,
            signed_in.tokens,
            client_id="",
            client_name="(a browser)",
            scopes=self._sessions.every_scope,
            kept_for=_VISIT_LIFE,
        )
        response = redirect(signed_in.details["url"])
        cookie = self._seals.seal(Use.COOKIE, {"session": session.id})
        self._cookies.set(response, _VISIT_COOKIE, cookie, _VISIT_LIFE)
        return response

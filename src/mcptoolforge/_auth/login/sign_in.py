"""Signing a person in at the provider, in one browser: for an MCP client, or for our own pages."""

import contextlib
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
from mcptoolforge._auth.login.pages import (
    Cookies,
    SignInStoppedError,
    params_in,
    provider_unavailable,
    query_of,
)
from mcptoolforge._auth.login.people import Person, Rights
from mcptoolforge._auth.login.seals import Seals, Use
from mcptoolforge._auth.login.sessions import LoginSession, LoginSessions, SessionEndedError
from mcptoolforge._auth.login.unfinished import UnfinishedSignIns
from mcptoolforge._auth.login.web import NoAnswerError
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._run.callers import Principal
from mcptoolforge._run.run import Run, logger
from mcptoolforge._web.pages import redirect

CALLBACK_PATH = "/oauth/callback"
# Keycloak lists the scopes of its whole realm, and refuses those that our client was not given. Its
# error does not say which. So after each refusal, the sign-in is tried again without the next of
# these sets of scopes.
_LEFT_OUT = [(), ("groups",), ("offline_access",), ("groups", "offline_access")]
_TRY_AGAIN = "Try again"
_VISIT = "browser"
_VISIT_COOKIE = "session"
_SIGNED_OUT = "signed_out"
_VISIT_LIFE = 12 * 3600


class SignedIn(NamedTuple):
    """Someone whom `allow` lets in, and what was noted when they were sent to the provider."""

    person: Person
    tokens: ProviderTokens
    details: JSON


class SignInPlan(NamedTuple):
    """Why a person is sent to the provider, and how."""

    purpose: str
    details: JSON
    # Where the browser may go if nobody signs in.
    if_denied: str | None = None
    # How often the provider has refused the scopes that were asked for.
    scope_refusals: int = 0
    other_account: bool = False


class SignIn:
    def __init__(
        self, run: Run, seals: Seals, site: Site, provider: IdentityProvider, rights: Rights
    ) -> None:
        self._site = site
        self._unfinished = UnfinishedSignIns(run, seals, Cookies(site))
        self._provider = provider
        self._rights = rights
        self.identity_scopes = provider.identity_scopes
        # What to do with a person who has signed in, by the `purpose` of their plan.
        self.purposes: dict[str, Callable[[SignedIn], Awaitable[Response]]] = {}

    async def begin(self, plan: SignInPlan) -> Response:
        state, nonce, verifier = (secrets.token_urlsafe(32) for _ in range(3))
        left_out = _LEFT_OUT[plan.scope_refusals]
        try:
            url = await self._provider.sign_in_url(
                state, nonce, verifier, left_out=left_out, other_account=plan.other_account
            )
        except NoAnswerError as error:
            stop = provider_unavailable(error, plan.if_denied)
            raise await self.offer(stop, _TRY_AGAIN, plan) from None
        add_cookie = await self._unfinished.keep(
            state, plan._asdict() | {"nonce": nonce, "verifier": verifier}
        )
        response = redirect(url)
        add_cookie(response)
        return response

    async def offer(
        self, stop: SignInStoppedError, label: str, plan: SignInPlan, state: str | None = None
    ) -> SignInStoppedError:
        """Add a link that begins a sign-in. It works once, and only in the browser that sees it."""
        state = state or secrets.token_urlsafe(32)
        add_cookie = await self._unfinished.keep(state, plan._asdict())
        return stop.offer(
            label, f"{self._site.url}{CALLBACK_PATH}?state={quote(state)}", add_cookie
        )

    async def callback(self, request: Request) -> Response:
        params = params_in(query_of(request))
        state = params.get("state", "")
        unfinished = await self._unfinished.take(state, request)
        nonce, verifier = unfinished.pop("nonce", None), unfinished.pop("verifier", None)
        plan = SignInPlan(**unfinished)
        if verifier is None:  # The person has followed a link from `offer`, or reloaded its page.
            response = await self.begin(plan)
        elif params.get("error") == "access_denied" and plan.if_denied:
            response = redirect(plan.if_denied)
        elif params.get("error") == "invalid_scope" and plan.scope_refusals + 1 < len(_LEFT_OUT):
            logger.info("The provider refused the scopes of a sign-in, so fewer are asked for.")
            response = await self.begin(plan._replace(scope_refusals=plan.scope_refusals + 1))
        else:
            signed_in = await self._signed_in(params, plan, nonce, verifier)
            response = await self.purposes[plan.purpose](signed_in)
        self._unfinished.remove_cookie(state, response)
        return response

    async def discard(self, tokens: ProviderTokens) -> None:
        """Give up the tokens of a sign-in that gets no session."""
        if self._provider.limits_tokens:
            with contextlib.suppress(NoAnswerError):
                await self._provider.revoke(tokens.access)

    async def _signed_in(
        self, params: dict[str, str], plan: SignInPlan, nonce: str, verifier: str
    ) -> SignedIn:
        state, again = params["state"], plan._replace(scope_refusals=0)
        try:
            if params.get("error") in ("server_error", "temporarily_unavailable"):
                raise NoAnswerError(f"it answered {params['error']}")
            if "error" in params or "code" not in params:
                error = params.get("error"), params.get("error_description")
                raise PersonRefusedError(f"the provider answered {shown(error)}")
            await self._provider.check_response_issuer(params.get("iss"))
            issued = await self._provider.redeem(params["code"], verifier)
            person = await self._provider.identify(issued, nonce)
        except NoAnswerError as error:
            stop = provider_unavailable(error, plan.if_denied)
            raise await self.offer(stop, _TRY_AGAIN, again, state) from None
        except PersonRefusedError as error:
            logger.warning("A sign-in failed: %s.", error)
            title = "The identity provider did not sign you in"
            advice = "If this goes on, the server's log says why."
            stop = SignInStoppedError(403, title, advice, plan.if_denied)
            raise await self.offer(stop, _TRY_AGAIN, again, state) from None
        if not await self._rights.admits(person):
            await self.discard(issued.tokens)
            stop, again = self._not_allowed(person, plan), again._replace(other_account=True)
            raise await self.offer(stop, "Use another account", again, state)
        return SignedIn(person, issued.tokens, plan.details)

    def _not_allowed(self, person: Person, plan: SignInPlan) -> SignInStoppedError:
        logger.warning(
            "`allow` does not let in %s. It could name %s, a verified address of %s, or a group "
            "of %s.",
            *map(shown, (person.label, f"subject:{person.subject}")),
            *map(shown, (person.addresses, person.groups)),
        )
        advice = f"You signed in as {person.label}. "
        if not person.addresses and person.claims.get("email"):
            advice += "The identity provider has not verified this address, so it does not count. "
        elif not person.addresses and self._rights.admits_by_address:
            advice += "The identity provider gave no verified address for this account. "
        advice += "Ask the server's operator for access."
        title = "You are not allowed to use this server"
        return SignInStoppedError(403, title, advice, plan.if_denied)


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
                # The age is checked here, because a session may be kept longer than its cookie so
                # that a request which the person has approved can still run.
                if time.time() < session.began + _VISIT_LIFE and not session.notes.get(_SIGNED_OUT):
                    return self._sessions.principal_of(session, session.scopes)
        if is_reading and "text/html" in request.headers.get("accept", ""):
            return await self._sign_in.begin(SignInPlan(_VISIT, {"url": self._public_url(request)}))
        return None

    async def sign_out(self, session_id: str, response: Response) -> None:
        async def mark(session: LoginSession) -> None:
            session.notes[_SIGNED_OUT] = True
            await self._sessions.save(session)
            await self._sessions.note_sign_out(session_id)

        with contextlib.suppress(SessionEndedError):
            await self._sessions.locked(await self._sessions.get(session_id), mark)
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

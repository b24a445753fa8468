"""A login for one run of a server: its parts, its routes, and the reply to each failure."""

from collections.abc import Awaitable, Callable, Collection
from typing import TypeVar

from authlib.oauth2 import OAuth2Error
from authlib.oauth2.rfc6749 import InvalidGrantError
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from mcptoolforge._auth.claims import shown
from mcptoolforge._auth.login.addresses import Site
from mcptoolforge._auth.login.clients import KnownClients
from mcptoolforge._auth.login.config import LoginConfig
from mcptoolforge._auth.login.consent import AUTHORIZE_PATH, CONSENT_PATH, ConsentPage
from mcptoolforge._auth.login.endpoints import (
    REGISTER_PATH,
    REVOKE_PATH,
    TOKEN_PATH,
    ClientEndpoints,
)
from mcptoolforge._auth.login.github import GitHub
from mcptoolforge._auth.login.openid import OpenID
from mcptoolforge._auth.login.pages import SignInStoppedError, provider_unavailable
from mcptoolforge._auth.login.seals import Seals
from mcptoolforge._auth.login.sessions import LoginSessions, SessionEndedError
from mcptoolforge._auth.login.sign_in import CALLBACK_PATH, SignIn, Visitors
from mcptoolforge._auth.login.tokens import TokenIssuer
from mcptoolforge._auth.login.web import NoAnswerError
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._run.auth_service import SESSION_CLAIM
from mcptoolforge._run.callers import Principal
from mcptoolforge._run.run import Run, logger
from mcptoolforge._web.api import json_reply
from mcptoolforge.errors import StoreError, ToolError

T = TypeVar("T")

_METADATA_PATH = "/.well-known/oauth-authorization-server"
# OAuth asks for this header beside Cache-Control.
_NOT_CACHED = {"Pragma": "no-cache"}


class LoginService:
    def __init__(self, config: LoginConfig, run: Run, endpoint_path: str) -> None:
        site = Site.at(config.url, endpoint_path, run.settings.resource_url)
        seals = Seals(run, [site.resource, config.issuer, config.client_id])
        kind = GitHub if config.provider == "github" else OpenID
        provider = kind(config, site.url + CALLBACK_PATH)
        self.sign_in = SignIn(run, seals, site, provider, config.rights)
        self.sessions = LoginSessions(config, run, seals, provider)

        clients = KnownClients(config, run, seals)
        tokens = TokenIssuer(config, seals, self.sessions)
        consent = ConsentPage(config, site, run.name, seals, clients, self.sign_in, tokens)
        endpoints = ClientEndpoints(run, site, clients, tokens)
        self.resource, self.issuer, self.scopes = site.resource, site.url, tokens.every_scope
        self.verify, self.recall = tokens.verify, self.sessions.callers.recall
        self.has_issued, self.provider_issuer = tokens.has_issued, config.issuer
        self._visitors = Visitors(site, seals, self.sign_in, self.sessions)
        self.keep, self.sign_out = self.sessions.keep_at_least, self._visitors.sign_out
        metadata_paths = [_METADATA_PATH]
        # For a server under a path, some clients look only for the OpenID Connect document.
        if site.path:
            metadata_paths += [_METADATA_PATH + site.path, "/.well-known/openid-configuration"]
        self.browser_routes = [Route(CALLBACK_PATH, _for_browsers(self.sign_in.callback))]
        self.routes = [
            *(Route(path, _for_clients(endpoints.metadata)) for path in metadata_paths),
            Route(REGISTER_PATH, _for_clients(endpoints.register, 201), methods=["POST"]),
            Route(TOKEN_PATH, _for_clients(endpoints.token), methods=["POST"]),
            Route(REVOKE_PATH, _for_clients(endpoints.revoke), methods=["POST"]),
            Route(AUTHORIZE_PATH, _for_browsers(consent.ask)),
            Route(CONSENT_PATH, _for_browsers(consent.decide), methods=["POST"]),
            *self.browser_routes,
        ]

    async def visitor(self, request: Request) -> Principal | Response | None:
        return await _for_browsers(self._visitors.find)(request)

    def session_of(self, principal: Principal) -> str | None:
        return principal.claims.get(SESSION_CLAIM)

    async def has_session(self, session_id: str) -> bool:
        try:
            await self.sessions.get(session_id)
        except SessionEndedError:
            return False
        return True

    async def principal_now(self, session_id: str, at_most: Collection[str]) -> Principal | None:
        try:
            return self.sessions.principal_of(await self.sessions.fresh(session_id), list(at_most))
        except SessionEndedError:
            return None
        except NoAnswerError as error:
            raise ConnectionError(str(error)) from None

    async def provider_token(self, principal: Principal) -> str:
        session_id = self.session_of(principal)
        if session_id is None:
            raise ToolError("This acts as a person who has signed in, and its caller has a token.")
        try:
            return await self.sessions.provider_token(session_id)
        except SessionEndedError:
            raise ToolError("The person's login has ended. They must sign in again.") from None
        except NoAnswerError as error:
            logger.error("A provider's token cannot be renewed: %s.", error)
            raise ToolError("The identity provider does not answer. Try again later.") from None

    async def replace_provider_token(self, session_id: str, refused: str) -> None:
        try:
            await self.sessions.replace_provider_token(session_id, refused)
        except SessionEndedError:
            pass  # The next request for the token says so.
        except NoAnswerError as error:
            logger.error("A provider's token cannot be renewed: %s.", error)


def _for_browsers(
    handle: Callable[[Request], Awaitable[T]],
) -> Callable[[Request], Awaitable[T | Response]]:
    async def endpoint(request: Request) -> T | Response:
        try:
            return await handle(request)
        except SignInStoppedError as error:
            return error.page()
        except OAuth2Error as error:
            title = "The request is not valid"
            return SignInStoppedError(error.status_code, title, error.description).page()
        except NoAnswerError as error:
            stop = provider_unavailable(error)
        except StoreError:  # The store has logged why.
            advice = "The server cannot reach its store. Try again later."
            stop = SignInStoppedError(503, "Signing in is unavailable", advice)
        if request.method == "GET":
            stop.offer("Try again", "")
        return stop.page()

    return endpoint


def _for_clients(
    handle: Callable[[Request], Awaitable[JSON]], status: int = 200
) -> Callable[[Request], Awaitable[Response]]:
    async def endpoint(request: Request) -> Response:
        try:
            return json_reply(await handle(request), status, _NOT_CACHED)
        except OAuth2Error as error:
            return _refusal(error)
        except SessionEndedError:
            return _refusal(InvalidGrantError("The login has ended. Sign in again."))
        except (NoAnswerError, StoreError) as error:
            # The error must not be invalid_grant, which makes a client drop its refresh token.
            logger.error("A client's request cannot be answered now: %s.", error)
            body = {"error": "temporarily_unavailable", "error_description": "Try again later."}
            return json_reply(body, 503, {**_NOT_CACHED, "Retry-After": "5"})

    return endpoint


def _refusal(error: OAuth2Error) -> Response:
    logger.info("A client's request was refused: %s, %s", error.error, shown(error.description))
    return json_reply(dict(error.get_body()), error.status_code, dict(error.get_headers()))

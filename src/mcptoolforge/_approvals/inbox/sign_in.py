"""How people sign in to a server's inbox: through a `Login`, or with a token of the inbox's own."""

from collections.abc import Sequence
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from mcptoolforge._approvals.config import InboxConfig
from mcptoolforge._approvals.forms import InboxRefusedError
from mcptoolforge._approvals.people import viewer_of
from mcptoolforge._approvals.viewers import Viewer
from mcptoolforge._run.auth_provider import AuthProvider
from mcptoolforge._run.auth_service import AuthService
from mcptoolforge._run.authenticator import verified
from mcptoolforge._run.callers import Caller, Principal, collected_refusals
from mcptoolforge._run.run import Run, logger
from mcptoolforge._run.settings import auth_entries
from mcptoolforge._web.api import bearer_token
from mcptoolforge.errors import ConfigurationError, StoreError


class InboxSignIn:
    def __init__(self, run: Run, config: InboxConfig, endpoint_path: str) -> None:
        self._run = run
        self._config = config
        self.login: AuthService | None = run.auth
        # The routes of a login that only the inbox uses.
        self.routes: Sequence[Route] = ()
        self._verify: Any = None
        is_servers_login = isinstance(config.auth, AuthProvider) and config.auth in auth_entries(
            run.settings.auth
        )
        if config.auth is None or config.auth is run.settings.auth or is_servers_login:
            self._refuse_if_nobody_can_sign_in()
        elif not isinstance(config.auth, AuthProvider):
            self._verify = config.auth
        elif run.auth:
            raise ConfigurationError(
                "The server and its Inbox each have a Login, and a server can have only one. "
                "Leave auth= out of the Inbox: people then sign in through the server's."
            )
        else:
            self.login = config.auth.__attach__(run, endpoint_path)
            self.routes = self.login.browser_routes

    def _refuse_if_nobody_can_sign_in(self) -> None:
        if self.login is None:
            raise ConfigurationError(
                "Nobody could sign in to the Inbox. It refuses the tokens that the MCP endpoint "
                "accepts, since a model holds those. Give the server auth=Login(...), or give "
                "the Inbox an auth= of its own."
            )

    @property
    def differs_from_callers(self) -> bool:
        """Whether one person may have one name as a caller, and another as an approver."""
        callers = self._run.authenticator
        return bool(self._verify or self.routes or (callers and callers.is_mixed))

    @property
    def possible_scopes(self) -> frozenset[str] | None:
        """The scopes that somebody in the inbox can hold. None if a verifier may give any scope."""
        of_tokens = getattr(self._verify, "__scopes__", None) if self._verify else ()
        if of_tokens is None:
            return None
        given = [*of_tokens, *(self.login.scopes if self.login else ())]
        return Caller.of(Principal("", scopes=given), self._run.settings.implied_scopes).scopes

    def way_in(self, request: Request) -> str:
        return "token" if bearer_token(request) else "login"

    async def before_page(self, request: Request) -> Response | None:
        # If the inbox takes both a login and tokens, the page first asks which the person wants.
        if self.login and (not self._verify or request.query_params.get("sign_in") == "login"):
            visitor = await self.login.visitor(request)
            if isinstance(visitor, Response):
                return visitor
        return None

    async def viewer(self, request: Request) -> Viewer:
        token, session = bearer_token(request), None
        if token:
            principal = await self._holder_of(token)
        else:
            principal = await self._visitor(request)
            assert self.login
            session = self.login.session_of(principal)
        caller = Caller.of(principal, self._run.settings.implied_scopes)
        return viewer_of(caller, self._config, "inbox", session)

    async def _visitor(self, request: Request) -> Principal:
        visitor = await self.login.visitor(request) if self.login else None
        if isinstance(visitor, Principal):
            return visitor
        if visitor and visitor.status_code == 503:
            raise InboxRefusedError(503, "Your sign-in cannot be checked at the moment. Try again.")
        raise self._not_signed_in("Sign in first.")

    async def _holder_of(self, token: str) -> Principal:
        if self._verify is None:
            raise self._not_signed_in("This inbox takes no token. Sign in with a browser.")
        principal = await _verified(self._verify, token)
        if principal is None:
            raise self._not_signed_in("The token is not valid for this inbox.")
        if await self._endpoint_accepts(token):
            raise self._not_signed_in(
                "The MCP endpoint accepts this token too, so a model may hold it. "
                "The inbox needs a token that is good only for the inbox."
            )
        return principal

    async def _endpoint_accepts(self, token: str) -> bool:
        endpoint = self._run.authenticator
        with collected_refusals():
            return bool(endpoint and await _verified(endpoint.verify, token))

    def _not_signed_in(self, text: str) -> InboxRefusedError:
        if self._verify is None:
            return InboxRefusedError(401, text, sign_in="login")
        return InboxRefusedError(401, text, sign_in="token", can_log_in=self.login is not None)

    async def sign_out(self, request: Request, response: Response) -> None:
        if token := bearer_token(request):
            # A token has no session to end. The page only forgets the token.
            await self._holder_of(token)
            return
        principal = await self._visitor(request)
        if self.login and (session := self.login.session_of(principal)):
            await self.login.sign_out(session, response)


async def _verified(verify: Any, token: str) -> Principal | None:
    try:
        return await verified(verify, token)
    except Exception as error:
        is_ours = isinstance(error, ConnectionError | StoreError)
        logger.error("A token could not be checked: %s", error, exc_info=not is_ours)
        raise InboxRefusedError(503, "Tokens cannot be checked at the moment. Try again.") from None

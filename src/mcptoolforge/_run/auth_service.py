"""What an auth provider does for one run of a server, beyond checking tokens."""

from collections.abc import Collection, Sequence
from typing import Protocol

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from mcptoolforge._run.callers import Caller, Principal

# The claim of a principal that names its session. A task keeps it with the other claims.
SESSION_CLAIM = "login_session"


class AuthService(Protocol):
    # The next three properties go into the resource's metadata: the endpoint's public URL, the
    # issuer of its tokens, and the scopes that the tokens can have.
    @property
    def resource(self) -> str: ...

    @property
    def issuer(self) -> str: ...

    @property
    def scopes(self) -> Collection[str]: ...

    @property
    def routes(self) -> Sequence[Route]: ...

    @property
    def browser_routes(self) -> Sequence[Route]:
        """The routes among `routes` that `visitor` needs."""

    def recall(self, authorization: bytes) -> Caller | None:
        """Return the cached caller for this header, or None. Every request calls this first."""

    @property
    def provider_issuer(self) -> str:
        """The issuer of the people who sign in."""

    def has_issued(self, token: str) -> bool:
        """True for a token of this service, even if it is no longer valid."""

    async def verify(self, token: str) -> Principal | None: ...

    async def visitor(self, request: Request) -> Principal | Response | None:
        """For a request with no token: who its browser is signed in as, or how it can sign in."""

    async def provider_token(self, principal: Principal) -> str:
        """The caller's own token at the identity provider."""

    async def replace_provider_token(self, session_id: str, refused: str) -> None:
        """A service has refused this token, so get another, unless that was tried just now."""

    async def has_session(self, session_id: str) -> bool:
        """False once the session has ended. The provider is not asked."""

    def session_of(self, principal: Principal) -> str | None: ...

    async def principal_now(self, session_id: str, at_most: Collection[str]) -> Principal | None:
        """Ask the provider about the person again. Returns None if the session has ended.

        Raises `ConnectionError` if the provider does not answer.
        """

    async def keep(self, session_id: str, seconds: float) -> None:
        """Keep a visitor's session for `principal_now`, even after their cookie has expired."""

    async def sign_out(self, session_id: str, response: Response) -> None:
        """End a visitor's cookie. What they have approved still counts."""

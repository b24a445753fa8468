"""The browser's part of `mcptoolforge login`.

The SDK's own handler is not used, because it shows the same words after Allow and after Deny.
"""

import asyncio
import secrets
from collections.abc import Callable
from html import escape
from typing import Any
from urllib.parse import urlsplit

from mcp.client.oauth import AuthorizationFailedError, OAuthError
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from mcptoolforge._web.loopback import HOST, BackgroundServer
from mcptoolforge._web.pages import simple_page

_PATIENCE = 300
# The SDK fills in the placeholder, so that each authorization server gets a path of its own.
_USUAL_REDIRECT_URI = f"http://{HOST}:0/{{issuer_hash}}/callback"


class BrowserSignIn:
    """An `authorization_handler` for the SDK. After one failure it asks the person no more."""

    def __init__(self, open_url: Callable[[str], None]) -> None:
        self._open_url = open_url
        self._one_at_a_time = asyncio.Lock()
        self.failure: OAuthError | None = None

    async def __call__(self, auth: Any, challenge: Any = None) -> None:
        async with self._one_at_a_time:
            if self.failure:
                raise self.failure
            try:
                await self._sign_in(auth, challenge)
            except OAuthError as error:
                self.failure = error
                raise

    async def _sign_in(self, auth: Any, challenge: Any) -> None:
        wanted = urlsplit((await auth.get_settings()).redirect_uri or _USUAL_REDIRECT_URI)
        session_id = secrets.token_hex(16)
        outcome: asyncio.Future[OAuthError | None] = asyncio.get_running_loop().create_future()
        # A state is taken out at its first use, so that a reload cannot finish a sign-in twice.
        open_states: list[str] = []

        async def finish(request: Request) -> Response:
            if request.query_params.get("state") not in open_states:
                return simple_page("No sign-in waits here", "<p>See the terminal.</p>", 404)
            open_states.clear()
            try:
                await auth.finish_authorization(str(request.url), session_id=session_id)
            except OAuthError as error:
                outcome.set_result(error)
            else:
                outcome.set_result(None)
            return _page_for(outcome.result())

        try:
            server = BackgroundServer(
                Starlette(routes=[Route("/{p:path}", finish)]), wanted.port or 0
            )
        except OSError as error:
            raise OAuthError(f"nothing can listen on port {wanted.port}: {error}") from None
        serving = asyncio.create_task(server.serve())
        try:
            started = await auth.start_authorization(
                challenge, session_id=session_id, redirect_uri=server.url + wanted.path
            )
            open_states.append(started.state)
            self._open_url(started.url)
            await asyncio.wait([outcome], timeout=_PATIENCE)
        finally:
            server.should_exit = True
            await serving
        if not outcome.done():
            raise AuthorizationFailedError("nobody signed in within five minutes")
        if failure := outcome.result():
            raise failure


def was_denied(error: BaseException) -> bool:
    return isinstance(error, OAuthError) and error.reason == "access_denied"


def _page_for(failure: OAuthError | None) -> Response:
    close = "<p>You can close this tab.</p>"
    if failure is None:
        return simple_page("You are signed in", close)
    if was_denied(failure):
        return simple_page(
            "Access was denied", f"<p>The command has got no access.</p>{close}", 403
        )
    return simple_page("The sign-in failed", f"<p>{escape(str(failure))}</p>{close}", 400)

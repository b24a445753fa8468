"""People who open one of the server's own routes in a browser. A cookie names their session."""

import contextlib
import time
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import Response

from mcptoolforge._auth.login.addresses import Site
from mcptoolforge._auth.login.forms import query_of
from mcptoolforge._auth.login.pages import Cookies
from mcptoolforge._auth.login.seals import Seals, Use
from mcptoolforge._auth.login.sessions import EndedError, Session, Sessions
from mcptoolforge._auth.login.sign_in import SignedIn, SignIn
from mcptoolforge._run.callers import Principal
from mcptoolforge._web.pages import redirect

_PURPOSE = "browser"
_COOKIE = "session"
_SIGNED_OUT = "signed_out"
_LIFE = 12 * 3600


class Visitors:
    def __init__(self, site: Site, seals: Seals, sign_in: SignIn, sessions: Sessions) -> None:
        self._site = site
        self._seals = seals
        self._cookies = Cookies(site)
        self._sign_in = sign_in
        self._sessions = sessions
        sign_in.purposes[_PURPOSE] = self._give_cookie

    async def find(self, request: Request) -> Principal | Response | None:
        is_reading = request.method in ("GET", "HEAD")
        # Another site can make a browser send its cookie, but not with our own Origin.
        if not is_reading and request.headers.get("origin") != self._site.origin:
            return None
        if content := self._seals.open(Use.COOKIE, self._cookies.get(request, _COOKIE)):
            with contextlib.suppress(EndedError):
                session = await self._sessions.current(content["session"])
                # A session may be kept longer than its cookie, for what the person has approved.
                if time.time() < session.began + _LIFE and not session.notes.get(_SIGNED_OUT):
                    return self._sessions.principal_of(session, session.scopes)
        if is_reading and "text/html" in request.headers.get("accept", ""):
            return await self._sign_in.begin(_PURPOSE, {"url": self._public_url(request)})
        return None

    async def sign_out(self, session_id: str, response: Response) -> None:
        async def mark(session: Session) -> None:
            session.notes[_SIGNED_OUT] = True
            await self._sessions.save(session)

        with contextlib.suppress(EndedError):
            await self._sessions.alone(session_id, mark)
        self._cookies.set(response, _COOKIE, "", 0)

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
            kept_for=_LIFE,
        )
        response = redirect(signed_in.details["url"])
        cookie = self._seals.seal(Use.COOKIE, {"session": session.id})
        self._cookies.set(response, _COOKIE, cookie, _LIFE)
        return response

"""Sign-ins that have begun: what we must know when the provider sends the browser back.

Anyone can begin a sign-in, so the store keeps a limited number. When the store is full, a sign-in
is sealed into its browser's cookie, so that it does not push out another one. Cookies are only the
fallback, because a browser with a few such cookies sends larger headers than some proxies accept.
"""

import hmac
import secrets
import time
from collections.abc import Callable

from starlette.requests import Request
from starlette.responses import Response

from mcptoolforge._auth.login.pages import Cookies, SignInStoppedError
from mcptoolforge._auth.login.seals import Seals, Use, digest
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._run.run import Run

_LIFE = 600
_STORED = "login-unfinished"
_MOST_STORED = 10_000
# These records list the finished sign-ins that were not in the store, so that each works only once.
_USED_UP = "login-used-up"
_MOST_USED_UP = 10_000
# Browsers accept 4,096 bytes in one cookie. By default, nginx accepts only that much in all the
# headers of a reply together.
_LARGEST_COOKIE = 3000


class UnfinishedSignIns:
    def __init__(self, run: Run, seals: Seals, cookies: Cookies) -> None:
        self._run = run
        self._seals = seals
        self._cookies = cookies

    async def keep(self, state: str, sign_in: JSON) -> Callable[[Response], None]:
        """Keep a sign-in, and return a function that gives a response the cookie for it."""
        records, key = self._run.store.records, digest(state)
        if await records.count(_STORED) < _MOST_STORED:
            cookie = secrets.token_urlsafe(32)
            document = {"browser": digest(cookie), "sealed": self._seals.seal(Use.SIGN_IN, sign_in)}
            await records.add(_STORED, key, document, _LIFE)
        else:
            content = {"key": key, "expires": time.time() + _LIFE, "sign_in": sign_in}
            cookie = self._seals.seal(Use.SIGN_IN_COOKIE, content)
            if len(cookie) > _LARGEST_COOKIE:
                advice = "Too many sign-ins are under way. Try again in ten minutes."
                raise SignInStoppedError(503, "The server is busy", advice)
        return lambda response: self._cookies.set(response, _cookie_for(state), cookie, _LIFE)

    async def take(self, state: str, request: Request) -> JSON:
        """Return the sign-in that `state` names, and use it up.

        A request from the wrong browser also uses it up, so that whoever began the sign-in cannot
        use the code later.
        """
        records, key = self._run.store.records, digest(state)
        cookie = self._cookies.get(request, _cookie_for(state))
        document = await records.get(_STORED, key) and await records.take(_STORED, key)
        if not document:
            return await self._take_from_cookie(key, cookie)
        sign_in = self._seals.open(Use.SIGN_IN, document["sealed"])
        if sign_in is None:
            raise _expired()
        if not hmac.compare_digest(document["browser"], digest(cookie)):
            advice = "Start again from the application, and stay in one browser, with cookies on."
            raise SignInStoppedError(403, "This sign-in began in another browser", advice)
        return sign_in

    async def _take_from_cookie(self, key: str, cookie: str) -> JSON:
        records, mine = self._run.store.records, {"by": secrets.token_hex(8)}
        is_first = await records.add_within(_MOST_USED_UP, _USED_UP, key, mine, _LIFE) == mine
        content = self._seals.open(Use.SIGN_IN_COOKIE, cookie)
        if content is None or content["key"] != key or time.time() >= content["expires"]:
            raise _expired()
        # A "Try again" link reuses the state of the sign-in that failed. That is allowed, because
        # the link has no verifier and so cannot redeem a code.
        if "verifier" in content["sign_in"] and not is_first:
            raise _expired()
        return dict(content["sign_in"])

    def remove_cookie(self, state: str, response: Response) -> None:
        self._cookies.set(response, _cookie_for(state), "", 0)


def _expired() -> SignInStoppedError:
    advice = (
        "It took too long, has ended already, or began elsewhere. Start again from the application."
    )
    return SignInStoppedError(400, "This sign-in has expired", advice)


def _cookie_for(state: str) -> str:
    """Each sign-in has a cookie of its own, since a browser may have several under way."""
    return digest(state)[:12]

"""Our own codes and tokens. Each is sealed, and names the session that it belongs to.

A session counts how often it has been given tokens, and each refresh token carries that count.
So an old refresh token is recognized by its number, and no list of tokens is stored.
"""

import ipaddress
import math
import time

from authlib.oauth2.rfc6749 import InvalidGrantError

from mcptoolforge._auth.login import checks
from mcptoolforge._auth.login.clients import KnownClient
from mcptoolforge._auth.login.config import LoginConfig
from mcptoolforge._auth.login.seals import Seals, Use
from mcptoolforge._auth.login.sessions import LoginSession, LoginSessions, SessionEndedError
from mcptoolforge._auth.login.sign_in import SignedIn
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._run.callers import Principal, log_refusal

_CODE_LIFE = 300
# Hosts send one refresh token from several windows at once, or again after a lost answer.
_RESEND_WITHIN = 60
_MOST_RESENDABLE = 32
# A token's session is read again after this many seconds, to notice roles that were taken away.
_CACHED_FOR = 60
# Hosts ask for these from habit. They say nothing about rights here.
_PROTOCOL_SCOPES = {"openid", "profile", "email", "offline_access"}


def wanted_scopes(scope: str | None, available: list[str]) -> list[str]:
    """Return the available scopes that `scope` asks for, or all of them if it names none."""
    named = set((scope or "").split()) - _PROTOCOL_SCOPES.difference(available)
    return [each for each in available if each in named or not named]


def _network_of(address: str) -> str:
    """Neighbouring addresses count as one, since an office or a computer may use several."""
    try:
        parsed = ipaddress.ip_address(address)
    except ValueError:  # A Unix socket has no address, and a header may hold anything.
        return ""
    parsed = getattr(parsed, "ipv4_mapped", None) or parsed
    return str(ipaddress.ip_network((parsed, 24 if parsed.version == 4 else 48), strict=False))


def _recent_answer(session: LoginSession, number: int, now: float) -> JSON | None:
    """What the refresh token with this number was given, if it may still be sent again."""
    for recent in session.notes["recent"]:
        if recent["to"] == number and now < recent["at"] + _RESEND_WITHIN:
            return dict(recent["answer"])
    return None


class TokenIssuer:
    def __init__(self, config: LoginConfig, seals: Seals, sessions: LoginSessions) -> None:
        self._config = config
        self._seals = seals
        self._sessions = sessions
        self.every_scope = sessions.every_scope

    def has_issued(self, token: str) -> bool:
        return self._seals.open(Use.ACCESS, token) is not None

    async def verify(self, token: str) -> Principal | None:
        callers, authorization = self._sessions.callers, f"Bearer {token}".encode()
        await callers.catch_up()
        if known := callers.recall(authorization):
            return known.principal
        round = callers.round
        content, now = self._seals.open(Use.ACCESS, token), time.time()
        if content is None:
            log_refusal("it is not an access token of this server, or its key has been removed")
            return None
        if content["expires"] <= now:
            log_refusal("it has expired")
            return None
        try:
            session = await self._sessions.get(content["session"])
        except SessionEndedError:
            log_refusal("its login has ended")
            return None
        principal = self._sessions.principal_of(session, content["scopes"])
        seconds = min(_CACHED_FOR, content["expires"] - time.time())
        callers.remember(authorization, self._sessions.caller_of(principal), seconds, round)
        return principal

    async def new_code(
        self,
        signed_in: SignedIn,
        client: KnownClient,
        scopes: list[str],
        bound_to: checks.CodeBinding,
    ) -> str:
        session = await self._sessions.begin(
            signed_in.person,
            signed_in.tokens,
            client_id=client.id,
            client_name=client.name,
            scopes=scopes,
            kept_for=_CODE_LIFE,
        )
        content = {"session": session.id, "client": client.id, "bound_to": bound_to}
        return self._seals.seal(Use.CODE, content)

    async def redeem(self, asked: checks.ClientRequest, client: KnownClient, address: str) -> JSON:
        content = self._opened(Use.CODE, asked.form["code"], client)
        checks.check_code(asked, client, checks.CodeBinding(*content["bound_to"]))

        async def answer_once(session: LoginSession) -> JSON:
            if session.notes:
                await self._sessions.end(session, "its code was used twice")
                raise SessionEndedError
            await self._sessions.keep(session)
            return await self._answer(session, None, address)

        seen = await self._sessions.get(content["session"])
        return await self._sessions.locked(seen, answer_once)

    async def refresh(self, asked: checks.ClientRequest, client: KnownClient, address: str) -> JSON:
        content = self._opened(Use.REFRESH, asked.form["refresh_token"], client)
        arrived = time.time()

        async def rotate(session: LoginSession) -> JSON:
            if content["number"] == session.notes["answers"]:
                await self._sessions.recheck(session)
                return await self._answer(session, asked.payload.scope, address)
            if answer := _recent_answer(session, content["number"], arrived):
                return answer
            if self._is_in_use_elsewhere(session, address):
                await self._sessions.end(session, "its tokens were used from two networks at once")
                raise SessionEndedError
            # The session goes on, because some hosts keep a refresh token in each window, and an
            # idle window sends an old token.
            raise InvalidGrantError("This refresh token has been replaced. Use the newest one.")

        # An answer is lost when its replica dies, and that replica may still hold the lock.
        seen = await self._sessions.get(content["session"])
        answer = _recent_answer(seen, content["number"], arrived)
        return answer or await self._sessions.locked(seen, rotate)

    def _is_in_use_elsewhere(self, session: LoginSession, address: str) -> bool:
        """True if the newest tokens went to another network lately, which is a sign of theft."""
        newest = session.notes.get("newest")
        if newest is None or newest["network"] == _network_of(address):
            return False
        # After a longer time, the person's computer may simply have moved.
        return bool(time.time() < newest["at"] + self._config.token_lifetime)

    async def revoke(self, token: str, client: KnownClient) -> None:
        content = self._seals.open(Use.REFRESH, token) or self._seals.open(Use.ACCESS, token)
        if content:
            session = await self._sessions.get(content["session"])
            if session.client_id == client.id:
                await self._sessions.end(session, "its client revoked it")

    def _opened(self, use: Use, sealed: str, client: KnownClient) -> JSON:
        content = self._seals.open(use, sealed)
        if content is None or content["client"] != client.id:
            raise InvalidGrantError(f"This server did not give that {use.value} to this client.")
        return content

    async def _answer(self, session: LoginSession, scope: str | None, address: str) -> JSON:
        now, before = time.time(), session.notes.get("answers", 0)
        held = self._sessions.scopes_of(session)
        scopes = [each for each in wanted_scopes(scope, self.every_scope) if each in held]
        life = min(self._config.token_lifetime, session.ends - now)
        access = {"session": session.id, "scopes": scopes, "expires": now + life}
        refresh = {"session": session.id, "client": session.client_id, "number": before + 1}
        answer = {
            "access_token": self._seals.seal(Use.ACCESS, access),
            "token_type": "Bearer",
            "expires_in": math.ceil(life),
            "refresh_token": self._seals.seal(Use.REFRESH, refresh),
            "scope": " ".join(scopes),
        }
        recent = [*session.notes.get("recent", []), {"to": before, "at": now, "answer": answer}]
        recent = [each for each in recent if now < each["at"] + _RESEND_WITHIN]
        session.notes = {"answers": before + 1, "recent": recent[-_MOST_RESENDABLE:]}
        session.notes["newest"] = {"network": _network_of(address), "at": now}
        await self._sessions.save(session)
        return answer

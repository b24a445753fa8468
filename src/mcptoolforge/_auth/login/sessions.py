"""The session of a person who has signed in: the provider's tokens, and whether they are valid.

Each token or cookie that we hand out names a session. This module does not depend on them.
"""

import math
import secrets
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from mcptoolforge._auth.claims import shown
from mcptoolforge._auth.login.config import LoginConfig
from mcptoolforge._auth.login.identity_provider import (
    IdentityProvider,
    IssuedTokens,
    PersonRefusedError,
    ProviderTokens,
)
from mcptoolforge._auth.login.listing import CallerCache, ListedSession, end_session
from mcptoolforge._auth.login.locks import under_lock
from mcptoolforge._auth.login.people import Person
from mcptoolforge._auth.login.revoking import TokenRevoker
from mcptoolforge._auth.login.seals import Seals, Use
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._run.auth_service import SESSION_CLAIM
from mcptoolforge._run.callers import Caller, Principal
from mcptoolforge._run.run import Run, logger
from mcptoolforge._store import logins
from mcptoolforge._store.logins import LOGIN_SESSION

T = TypeVar("T")

_TOKEN_MARGIN = 60.0
# After a refused token was replaced, another refusal causes no renewal while this record lasts.
_REFUSAL = "login-token-refused"
_AFTER_REFUSAL = 30.0
# How long a sign-in counts if the provider cannot be asked about the person again.
_WORKING_DAY = 8 * 3600


class SessionEndedError(Exception):
    """The session is over, and the person must sign in again."""


@dataclass
class LoginSession:
    id: str
    person: Person
    tokens: ProviderTokens
    client_id: str
    client_name: str
    # The scopes that the person has agreed to. Their roles may give them fewer.
    scopes: list[str]
    began: float
    ends: float
    # When the provider was last asked about the person.
    checked: float
    # What the issuer of tokens, or of cookies, must remember about this session.
    notes: JSON = field(default_factory=dict)

    def __post_init__(self) -> None:
        """Shorten a session that has no refresh token.

        Without a refresh token, only a request for the person's profile shows that they were
        removed, and that request works only until the access token expires.
        """
        if not self.tokens.refresh:
            profile_ends = (self.tokens.expires or math.inf) if self.person.profile_claims else 0
            self.ends = min(self.ends, max(profile_ends, self.began + _WORKING_DAY))


class LoginSessions:
    def __init__(
        self, config: LoginConfig, run: Run, seals: Seals, provider: IdentityProvider
    ) -> None:
        self._config = config
        self._run = run
        self._seals = seals
        self._provider = provider
        self.every_scope = sorted(self._with_implied(config.rights.every_scope))
        self.callers = CallerCache(run)
        self._revoker = TokenRevoker(run, seals, provider)

    def _with_implied(self, scopes: set[str]) -> frozenset[str]:
        return self.caller_of(Principal("", scopes=scopes)).scopes or frozenset()

    def caller_of(self, principal: Principal) -> Caller:
        return Caller.of(principal, self._run.settings.implied_scopes)

    def scopes_of(self, session: LoginSession) -> list[str]:
        given = self._with_implied(self._config.rights.scopes_of(session.person))
        return sorted(given.intersection(session.scopes))

    def principal_of(self, session: LoginSession, at_most: list[str]) -> Principal:
        person, scopes = session.person, set(self.scopes_of(session)).intersection(at_most)
        claims = person.claims | {"client_id": session.client_id, SESSION_CLAIM: session.id}
        return Principal(person.subject, person.issuer, scopes, claims)

    async def begin(
        self,
        person: Person,
        tokens: ProviderTokens,
        *,
        client_id: str,
        client_name: str,
        scopes: list[str],
        kept_for: float,
    ) -> LoginSession:
        """Store a new session. It expires after `kept_for` seconds, unless `keep` is called."""
        now = time.time()
        ends = now + self._config.session_lifetime
        session = LoginSession(
            secrets.token_hex(8), person, tokens, client_id, client_name, scopes, now, ends, now
        )
        seconds = min(kept_for, session.ends - now)
        await self._run.store.records.add(
            LOGIN_SESSION, session.id, self._document(session), seconds
        )
        await self._revoker.remember(session.id, person, tokens)
        self._revoker.revoke_unused(person)
        return session

    async def keep(self, session: LoginSession) -> None:
        await self._run.store.records.extend(LOGIN_SESSION, session.id, session.ends - time.time())

    async def keep_at_least(self, session_id: str, seconds: float) -> None:
        await self._run.store.records.keep_at_least(LOGIN_SESSION, session_id, seconds)

    def _listed(self, session: LoginSession) -> ListedSession:
        return ListedSession(
            began=session.began,
            id=session.id,
            subject=session.person.subject,
            person=session.person.label,
            client=session.client_name,
            client_id=session.client_id,
            renewed=session.checked,
            ends=session.ends,
            issuer=session.person.issuer,
        )

    def _document(self, session: LoginSession) -> JSON:
        listed = self._listed(session)
        content = vars(session) | {"person": vars(session.person), "tokens": vars(session.tokens)}
        return {"listed": listed._asdict(), "sealed": self._seals.seal(Use.SESSION, content)}

    async def get(self, session_id: str) -> LoginSession:
        document = await self._run.store.records.get(LOGIN_SESSION, session_id)
        content = self._seals.open(Use.SESSION, document["sealed"]) if document else None
        if content is None or content["id"] != session_id:
            raise SessionEndedError
        content |= {
            "person": Person(**content["person"]),
            "tokens": ProviderTokens(**content["tokens"]),
        }
        session = LoginSession(**content)
        if session.ends <= time.time():
            await self._change(logins.end, session_id, by="login", reason=logins.EXPIRED)
            raise SessionEndedError
        return session

    async def note_sign_out(self, session_id: str) -> None:
        await self._change(logins.note_sign_out, session_id)

    async def _change(self, change: Callable[..., object], session_id: str, **more: str) -> None:
        store = self._run.store
        work = partial(change, server=store.records.server, session_id=session_id, **more)
        await store.database.run(work, writes=True)

    async def save(self, session: LoginSession) -> None:
        """Store the session, unless it has ended meanwhile. Call this only inside `locked`."""
        document = self._document(session)
        records = self._run.store.records
        if (
            await records.update(LOGIN_SESSION, session.id, lambda stored: stored.update(document))
            is None
        ):
            raise SessionEndedError

    async def end(self, session: LoginSession, reason: str) -> None:
        await end_session(self._run.store, self._listed(session), "login", reason)
        self.callers.forget()
        self._revoker.revoke_unused(session.person)
        logger.info(
            "The login %s of %s ended: %s.", session.id, shown(session.person.label), reason
        )

    async def locked(self, seen: LoginSession, work: Callable[[LoginSession], Awaitable[T]]) -> T:
        """Let `work` change the newest state of a session while no other process does.

        The caller reads `seen` first, so that no lock is written for a session that has ended.
        """

        async def on_newest() -> T:
            return await work(await self.get(seen.id))

        return await under_lock(self._run, seen.id, f"the login {seen.id}", on_newest)

    async def recheck(self, session: LoginSession) -> None:
        """Ask the provider about the person again. Call this only inside `locked`."""
        try:
            issued = IssuedTokens(session.tokens)
            if session.tokens.refresh:
                issued = await self._provider.renew(session.tokens.refresh)
                session.tokens = issued.tokens
                await self.save(session)
            await self._revoker.remember(session.id, session.person, session.tokens)
            if session.tokens.refresh or session.tokens.last_for(_TOKEN_MARGIN):
                session.person = await self._provider.identify_again(issued, session.person)
            if not await self._config.rights.admits(session.person):
                raise PersonRefusedError("`allow` no longer lets the person in")
        except PersonRefusedError as error:
            await self.end(session, str(error))
            raise SessionEndedError from None
        session.checked = time.time()
        await self.save(session)

    async def current(self, session_id: str) -> LoginSession:
        """Return the session, and ask the provider first if `token_lifetime` has passed."""

        def is_due(session: LoginSession) -> bool:
            return time.time() > session.checked + self._config.token_lifetime

        return await self._rechecked_if(is_due, session_id)

    async def fresh(self, session_id: str) -> LoginSession:
        """Ask the provider about the person, and return the session."""
        return await self._rechecked_if(lambda session: True, session_id)

    async def provider_token(self, session_id: str) -> str:
        def is_due(session: LoginSession) -> bool:
            return bool(session.tokens.refresh) and not session.tokens.last_for(_TOKEN_MARGIN)

        session = await self._rechecked_if(is_due, session_id)
        if not session.tokens.last_for(0):
            # Only a new sign-in can get another token. Ending the session makes the host start one.
            await self.end(session, "the provider's token has expired, and cannot be renewed")
            raise SessionEndedError
        return session.tokens.access

    async def replace_provider_token(self, session_id: str, refused: str) -> None:
        async def renew_once(session: LoginSession) -> None:
            # If the tokens differ, another request has just renewed them.
            if session.tokens.refresh and session.tokens.access == refused:
                records, mine = self._run.store.records, {"turn": secrets.token_hex(8)}
                if await records.add(_REFUSAL, session_id, mine, _AFTER_REFUSAL) == mine:
                    await self.recheck(session)

        await self.locked(await self.get(session_id), renew_once)

    async def _rechecked_if(
        self, is_due: Callable[[LoginSession], bool], session_id: str
    ) -> LoginSession:
        seen = await self.get(session_id)

        async def recheck_once(session: LoginSession) -> LoginSession:
            if session.checked == seen.checked:  # If it differs, another request has just checked.
                await self.recheck(session)
            return session

        return await self.locked(seen, recheck_once) if is_due(seen) else seen

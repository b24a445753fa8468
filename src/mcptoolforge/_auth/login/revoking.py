"""Revoking the provider's tokens of ended sessions, at a provider that keeps only a few.

A session may end where no keys or client secret are at hand: in a command, or by expiring. So each
person's tokens are also kept in a list of their own, and the tokens of ended sessions are revoked
when the person next signs in.
"""

import json

from mcptoolforge._auth.login.identity_provider import IdentityProvider, ProviderTokens
from mcptoolforge._auth.login.people import Person
from mcptoolforge._auth.login.seals import Seals, Use, digest
from mcptoolforge._auth.login.web import NoAnswerError
from mcptoolforge._run.run import Run, logger
from mcptoolforge._store.logins import LOGIN_SESSION
from mcptoolforge.errors import StoreError

_KIND = "login-provider-tokens"
# GitHub itself revokes a token that has not been used for a year.
_LIFE = 366 * 86_400


class TokenRevoker:
    def __init__(self, run: Run, seals: Seals, provider: IdentityProvider) -> None:
        self._run = run
        self._seals = seals
        self._provider = provider

    async def remember(self, session_id: str, person: Person, tokens: ProviderTokens) -> None:
        if self._provider.limits_tokens:
            records, key = self._run.store.records, _key_of(person)
            entry = {session_id: self._seals.seal(Use.SESSION, {"token": tokens.access})}
            await records.add(_KIND, key, entry, _LIFE)
            await records.update(_KIND, key, lambda stored: stored.update(entry))
            await records.extend(_KIND, key, _LIFE)

    def revoke_unused(self, person: Person) -> None:
        """Revoke the tokens of this person's ended sessions, in the background."""
        if self._provider.limits_tokens:
            self._run.spawn(self._revoke_unused(_key_of(person)))

    async def _revoke_unused(self, key: str) -> None:
        records = self._run.store.records
        try:
            for session_id, sealed in (await records.get(_KIND, key) or {}).items():
                if await records.get(LOGIN_SESSION, session_id) is None:
                    await self._revoke(key, session_id, sealed)
        except (NoAnswerError, StoreError) as error:
            logger.warning("A provider's token stays until its person's next sign-in: %s.", error)

    async def _revoke(self, key: str, session_id: str, sealed: str) -> None:
        if content := self._seals.open(Use.SESSION, sealed):
            await self._provider.revoke(content["token"])
        await self._run.store.records.update(_KIND, key, lambda left: left.pop(session_id, None))


def _key_of(person: Person) -> str:
    return digest(json.dumps([person.issuer, person.subject]))

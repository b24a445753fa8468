"""The accounts that people have connected at one upstream, with their encrypted tokens."""

import asyncio
import contextlib
import json
import secrets
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple

from mcp.client.oauth import AuthorizationRequiredError, OAuthError, Tokens

from mcptoolforge._auth.login.locks import is_locked, under_lock
from mcptoolforge._auth.login.web import NoAnswerError
from mcptoolforge._client.errors import NotSentError
from mcptoolforge._gateway.account_settings import AccountSettings
from mcptoolforge._gateway.accounts.oauth import UpstreamOAuth
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._questions.journal import digest
from mcptoolforge._run.callers import Caller
from mcptoolforge._run.run import Run, logger
from mcptoolforge._store import accounts
from mcptoolforge._store.accounts import KEPT_UNUSED, TO_REVOKE, UPSTREAM_ACCOUNT, ListedAccount
from mcptoolforge._store.sealing import MissingKeyError
from mcptoolforge._store.store import Store
from mcptoolforge._store.transactions import Transaction
from mcptoolforge.errors import ConfigurationError, StoreError

_PURPOSE = "upstream account"
_NOTE_USE_EVERY = 86_400
# After a refused token was replaced, another refusal causes no renewal for this many seconds, since
# it would not help.
_AFTER_REFUSAL = 30.0
_REVOKE_EVERY = 60
_LONGEST_WAIT_TO_REVOKE = 6 * 3600


class AccountGoneError(NotSentError):
    """The account was disconnected or replaced, or the login that gave the token has ended."""

    def __init__(self, reason: str = "the person's account there is no longer connected") -> None:
        super().__init__(reason)


class StoredAccount(NamedTuple):
    listed: ListedAccount
    # A CLI command does not have the server's settings, and needs these to revoke the tokens.
    oauth: UpstreamOAuth
    tokens: Tokens
    # When its record was last written.
    saved: float
    # When the upstream last refused a token that had not expired.
    refused: float = 0

    @classmethod
    def opened(cls, store: Store, document: JSON) -> "StoredAccount | None":
        """None if the encrypted part belongs to another record."""
        content = store.sealer(_PURPOSE).open_document(document)
        listed = ListedAccount(**document["listed"])
        if content["of"] != [listed.key, listed.id]:
            return None
        oauth = UpstreamOAuth(content["url"], AccountSettings(**content["settings"]))
        tokens = Tokens.model_validate_json(content["tokens"])
        return cls(listed, oauth, tokens, content["saved"], content["refused"])

    def sealed(self, store: Store) -> str:
        content = {
            "of": [self.listed.key, self.listed.id],
            "url": self.oauth.url,
            "settings": self.oauth.settings._asdict(),
            "tokens": self.tokens.model_dump_json(),
            "saved": time.time(),
            "refused": self.refused,
        }
        return str(store.sealer(_PURPOSE).seal(json.dumps(content)))

    @property
    def is_due(self) -> bool:
        return self.tokens.expires_soon if self.tokens.refresh_token else self.tokens.expired


async def disconnect(store: Store, account: ListedAccount, by: str, reason: str) -> str | None:
    """Remove an account, and revoke its tokens. If they could not be revoked now, return why."""

    def remove(transaction: Transaction) -> JSON | None:
        """The tokens are kept for a server to revoke, in case this process fails or is ended."""
        server = store.records.server
        document = accounts.disconnect(transaction, server, account.key, account.id, by, reason)
        if document:
            later = document | {"next_try": time.time() + _REVOKE_EVERY}
            accounts.revoke_later(transaction, server, later)
        return document

    document = await store.database.run(remove, writes=True)
    if document is None:
        return None
    try:
        problem = await _revoke_stored(store, document)
    except (MissingKeyError, ConfigurationError):
        return "the key that encrypts them is not at hand. The server will try again"
    except OAuthError as error:
        return f"{str(error).rstrip('.')}. The server will try again"
    await store.records.remove(TO_REVOKE, account.id)
    return problem


async def _revoke_stored(store: Store, document: JSON) -> str | None:
    """Return why the tokens can never be revoked. Raise if another try may succeed."""
    stored = StoredAccount.opened(store, document)
    if stored is None or await stored.oauth.revoke(stored.tokens):
        return None
    return "its authorization server cannot do that"


async def keep_revoking(store: Store) -> None:
    """Revoke the tokens of accounts that have ended, at any of this server's upstreams."""
    while True:
        with contextlib.suppress(StoreError):  # The store has logged why.
            for document in await store.records.every(TO_REVOKE):
                if await _take_turn(store, document):
                    await _revoke_ended(store, document)
        await asyncio.sleep(_REVOKE_EVERY)


async def _take_turn(store: Store, document: JSON) -> bool:
    """True for the one replica that may try now.

    The next try is scheduled in case this one fails.
    """
    if document.get("next_try", 0) > time.time():
        return False
    tries, turn = document.get("tries", 0), secrets.token_hex(8)

    def take(current: JSON) -> None:
        if current.get("tries", 0) == tries:
            wait = min(_REVOKE_EVERY * 2**tries, _LONGEST_WAIT_TO_REVOKE)
            current.update(tries=tries + 1, next_try=time.time() + wait, turn=turn)

    taken = await store.records.update(TO_REVOKE, document["listed"]["id"], take)
    return taken is not None and taken.get("turn") == turn


async def _revoke_ended(store: Store, document: JSON) -> None:
    listed = ListedAccount(**document["listed"])
    problem = "The tokens of the account %s at the server '%s' were not revoked: %s."
    try:
        is_in_use = await _shares_grant_with_newer_account(store, document)
        if not is_in_use and (why := await _revoke_stored(store, document)):
            logger.warning(problem, listed.id, listed.upstream, why)
    except (MissingKeyError, OAuthError) as error:
        logger.warning(f"{problem} It will be tried again.", listed.id, listed.upstream, error)
    else:
        await store.records.remove(TO_REVOKE, listed.id)


async def _shares_grant_with_newer_account(store: Store, document: JSON) -> bool:
    """An upstream may end all of a person's tokens for one client when any of them is revoked."""
    ended = StoredAccount.opened(store, document)
    # Without a `client_id`, each connection has registered a client of its own.
    if not (ended and ended.oauth.settings.client_id):
        return False
    listed, client = ended.listed, _client_of(ended)
    documents = await _accounts_of(store, listed.upstream, listed.issuer, listed.subject)
    newer = filter(None, (StoredAccount.opened(store, each) for each in documents))
    return any(each.listed.key == listed.key or _client_of(each) == client for each in newer)


def _client_of(account: StoredAccount) -> tuple[str | None, str | None]:
    return account.oauth.settings.issuer, account.oauth.settings.client_id


async def _accounts_of(store: Store, upstream: str, issuer: str, subject: str) -> list[JSON]:
    """One person's accounts at the upstreams with this name, whatever their URLs."""
    wanted = {"upstream": upstream, "issuer": issuer, "subject": subject}
    documents = await store.records.every(UPSTREAM_ACCOUNT)
    return [each for each in documents if wanted.items() <= each["listed"].items()]


async def _remove(store: Store, account: ListedAccount, by: str, reason: str) -> JSON | None:
    return await store.database.run(
        lambda transaction: accounts.disconnect(
            transaction, store.records.server, account.key, account.id, by, reason
        ),
        writes=True,
    )


class StoredAccounts:
    def __init__(
        self, run: Run, upstream: str, oauth: UpstreamOAuth, urls_in_use: Callable[[], set[str]]
    ) -> None:
        """`urls_in_use` gives the URLs of all the server's upstreams that have this name."""
        self._run = run
        self._urls_in_use = urls_in_use
        self.upstream = upstream
        self.oauth = oauth

    def key_of(self, caller: Caller) -> str:
        """The key includes the upstream's URL, so that a token is never sent to another URL."""
        return self._key_at(self.oauth.url, caller)

    def _key_at(self, url: str, caller: Caller) -> str:
        return digest([self.upstream, url, caller.identity])

    async def at_earlier_urls(self, caller: Caller) -> list[ListedAccount]:
        """The accounts that the caller connected while this upstream had another URL."""
        assert caller.principal
        in_use = {self._key_at(url, caller) for url in {self.oauth.url, *self._urls_in_use()}}
        person = caller.principal.issuer, caller.principal.subject
        documents = await _accounts_of(self._run.store, self.upstream, *person)
        found = (ListedAccount(**each["listed"]) for each in documents)
        return [each for each in found if each.key not in in_use]

    async def find(self, key: str) -> StoredAccount | None:
        store = self._run.store
        document = await store.records.get(UPSTREAM_ACCOUNT, key)
        found = StoredAccount.opened(store, document) if document else None
        return found if found and found.listed.key == key else None

    async def is_connected(self, account: ListedAccount) -> bool:
        document = await self._run.store.records.get(UPSTREAM_ACCOUNT, account.key)
        return document is not None and document["listed"]["id"] == account.id

    async def _require(self, account: ListedAccount) -> StoredAccount:
        found = await self.find(account.key)
        if found is None or found.listed.id != account.id:
            raise AccountGoneError
        return found

    async def connect(self, caller: Caller, tokens: Tokens) -> None:
        assert caller.principal
        store, now = self._run.store, time.time()
        person = caller.principal.subject, caller.name, caller.principal.issuer
        key = self.key_of(caller)
        listed = ListedAccount(now, secrets.token_hex(8), self.upstream, *person, key)
        sealed = StoredAccount(listed, self.oauth, tokens, now).sealed(store)
        earlier = await self.at_earlier_urls(caller)
        await store.database.run(
            lambda transaction: accounts.connect(
                transaction, store.records.server, listed, sealed, caller.identity, earlier
            ),
            writes=True,
        )

    async def token(self, account: ListedAccount) -> str:
        return (await self.made_usable(await self._require(account))).tokens.access_token

    async def made_usable(self, seen: StoredAccount) -> StoredAccount:
        """Renew its tokens if that is due. It raises `NotSentError` if they cannot be used."""
        if not seen.is_due:
            if time.time() > seen.saved + _NOTE_USE_EVERY:
                return await self._change(seen, self._save)
            return seen
        # If the token still works, do not wait for the lock, since the replica that holds it may
        # have died.
        if not seen.tokens.expired and await is_locked(self._run, seen.listed.key):
            return seen
        try:
            return await self._change(seen, self._renew)
        except NotSentError as error:
            if seen.tokens.expired or isinstance(error, AccountGoneError):
                raise
            return seen

    async def note_refusal(self, account: ListedAccount, token: str) -> None:
        """The upstream has answered 401 to this token, so get another for the next request."""
        seen = await self._require(account)
        if seen.tokens.access_token == token and time.time() > seen.refused + _AFTER_REFUSAL:
            await self._change(seen, lambda now: self._renew(now._replace(refused=time.time())))

    async def _change(
        self, seen: StoredAccount, change: Callable[[StoredAccount], Awaitable[StoredAccount]]
    ) -> StoredAccount:
        async def change_once() -> StoredAccount:
            now = await self._require(seen.listed)
            # If the tokens differ, another request has just renewed them.
            return await change(now) if now.tokens == seen.tokens else now

        try:
            what = f"the account {seen.listed.id}"
            return await under_lock(self._run, seen.listed.key, what, change_once)
        except (NoAnswerError, OAuthError) as error:
            logger.error("A token for the server '%s' was not renewed: %s.", self.upstream, error)
            raise NotSentError("the person's token there cannot be renewed now") from None

    async def _renew(self, account: StoredAccount) -> StoredAccount:
        try:
            tokens = await self.oauth.renew(account.tokens)
        except AuthorizationRequiredError as error:
            reason = f"its token could not be renewed. {error}"
            await _remove(self._run.store, account.listed, "server", reason)
            raise AccountGoneError from None
        try:
            return await self._save(account._replace(tokens=tokens, oauth=self.oauth))
        except AccountGoneError:
            # A disconnection during the renewal has revoked only the earlier tokens.
            if await self.find(account.listed.key) is None:
                with contextlib.suppress(OAuthError):
                    await self.oauth.revoke(tokens)
            raise

    async def _save(self, account: StoredAccount) -> StoredAccount:
        records, listed = self._run.store.records, account.listed
        replace = partial(_replace_tokens, listed, account.sealed(self._run.store))
        document = await records.update(UPSTREAM_ACCOUNT, listed.key, replace)
        if document is None or document["listed"]["id"] != listed.id:
            raise AccountGoneError
        await records.extend(UPSTREAM_ACCOUNT, listed.key, KEPT_UNUSED)
        return account


def _replace_tokens(account: ListedAccount, sealed: str, document: JSON) -> None:
    if document["listed"]["id"] == account.id:
        document["sealed"] = sealed

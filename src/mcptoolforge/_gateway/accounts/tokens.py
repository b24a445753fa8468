"""Puts one person's token on each request to an upstream. Nothing here sends a request again."""

import abc
from collections.abc import AsyncGenerator

import httpx2

from mcptoolforge._client.errors import NotSentError, StatusError
from mcptoolforge._client.http import PrivateAuth
from mcptoolforge._gateway.accounts.stored import AccountGoneError, StoredAccounts
from mcptoolforge._protocol.quoted_tokens import without_token
from mcptoolforge._run.auth_service import AuthService
from mcptoolforge._run.callers import Principal
from mcptoolforge._store.accounts import ListedAccount
from mcptoolforge.errors import StoreError, ToolError

_MOST_REMEMBERED = 4


class PersonsToken(PrivateAuth, abc.ABC):
    # Calls share a connection only if their callers and this id are the same.
    id: str
    # Identifies the account. A yes counts only for the account with which it was given.
    account: str
    is_gone = False
    # A stream or a task may quote a token that another request has carried.
    _latest: tuple[str, ...] = ()

    def masked(self, message: bytes, request: httpx2.Request) -> bytes:
        # Latin-1 gives back every byte as it was, even if the message is not valid UTF-8.
        text = message.decode("latin-1")
        for authorization in {request.headers.get("Authorization", ""), *self._latest}:
            text = without_token(text, authorization)
        return text.encode("latin-1")

    @abc.abstractmethod
    async def still_exists(self) -> bool:
        """Whether the store still has the account or the login. Nothing is renewed."""

    @abc.abstractmethod
    async def _current(self) -> str: ...

    @abc.abstractmethod
    async def _replace(self, refused: str) -> None:
        """Get another token for the next request, if there is a way."""

    async def async_auth_flow(
        self, request: httpx2.Request
    ) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        try:
            token = await self._current()
            request.headers["Authorization"] = authorization = f"Bearer {token}"
            if authorization not in self._latest:
                self._latest = (authorization, *self._latest)[:_MOST_REMEMBERED]
        except AccountGoneError:
            self.is_gone = True
            raise
        except StoreError:  # The store has logged why.
            raise NotSentError("the person's token cannot be read from the store") from None
        status = (yield request).status_code
        if status == 401:
            # The error keeps its status even if the renewal fails, so that no write is sent again.
            problem = "it refused the person's token (HTTP 401)"
            try:
                await self._replace(token)
            except NotSentError as error:
                self.is_gone |= isinstance(error, AccountGoneError)
                problem += f", and {error}"
            except StoreError:  # The store has logged why.
                pass
            raise StatusError(problem, status)
        if status == 403:
            raise StatusError("the person's account lacks a right or a scope (HTTP 403)", status)


class AccountToken(PersonsToken):
    def __init__(self, accounts: StoredAccounts, listed: ListedAccount) -> None:
        self.id = self.account = listed.id
        self._accounts = accounts
        self._listed = listed

    async def still_exists(self) -> bool:
        return await self._accounts.is_connected(self._listed)

    async def _current(self) -> str:
        return await self._accounts.token(self._listed)

    async def _replace(self, refused: str) -> None:
        await self._accounts.note_refusal(self._listed, refused)


class LoginToken(PersonsToken):
    """The token that the identity provider gave for one login."""

    # Every login of a person is to the same account at the provider.
    account = "login"

    def __init__(self, login: AuthService, principal: Principal) -> None:
        self.id = str(login.session_of(principal))
        self._login = login
        self._principal = principal

    async def still_exists(self) -> bool:
        return await self._login.has_session(self.id)

    async def _current(self) -> str:
        try:
            return await self._login.provider_token(self._principal)
        except ToolError as error:
            raise AccountGoneError(str(error).rstrip(".")) from None

    async def _replace(self, refused: str) -> None:
        await self._login.replace_provider_token(self.id, refused)

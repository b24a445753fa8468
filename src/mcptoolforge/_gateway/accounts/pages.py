"""Where a person connects or disconnects their account, in a browser.

A link gives no access. It only says whom it was made for, and the browser must be signed in as that
person. So nobody can be tricked into connecting their account to another person's calls.
"""

import hmac
from collections.abc import Awaitable, Callable
from html import escape

from mcp.client.oauth import (
    AuthorizationFailedError,
    OAuthError,
    PendingAuthorization,
    PreRegistrationRequiredError,
)
from starlette.requests import Request
from starlette.responses import Response

from mcptoolforge._gateway.accounts.stored import StoredAccounts, disconnect
from mcptoolforge._questions.journal import digest
from mcptoolforge._run.auth_service import AuthService
from mcptoolforge._run.callers import Caller, Principal
from mcptoolforge._run.run import Run, logger
from mcptoolforge._web.pages import redirect, simple_page
from mcptoolforge.errors import StoreError

_UNFINISHED = "upstream-account-unfinished"
_UNFINISHED_LIFE = 600
_MOST_UNFINISHED = 10_000
_NOTHING_CONNECTED = "Nothing was connected. Ask your assistant for a link of your own."


class AccountPages:
    def __init__(
        self,
        run: Run,
        login: AuthService,
        accounts: StoredAccounts,
        path: str,
        on_change: Callable[[Caller], None],
    ) -> None:
        self._run = run
        self._login = login
        self._accounts = accounts
        self._name = accounts.upstream
        self._url = login.issuer + path
        self._on_change = on_change

    @property
    def redirect_uri(self) -> str:
        """If the upstream chooses its authorization server, each of those gets its own path."""
        is_fixed = self._accounts.oauth.settings.issuer
        return f"{self._url}/callback" if is_fixed else f"{self._url}/callback-{{issuer_hash}}"

    async def link_for(self, caller: Caller) -> str:
        return f"{self._url}/connect?for={await self._mark_of(caller)}"

    async def _mark_of(self, caller: Caller) -> str:
        salt = (await self._run.store.ledger.keys()).salt
        return digest(["account link", self._accounts.key_of(caller)], salt)[:24]

    async def serve(self, request: Request) -> Response:
        step: str = request.path_params["step"]
        steps: dict[tuple[str, str], Callable[[Request, Caller], Awaitable[Response]]] = {
            ("GET", "connect"): self._show,
            ("POST", "connect"): self._connect,
            ("POST", "disconnect"): self._disconnect,
        }
        try:
            if step.partition("-")[0] == "callback" and request.method == "GET":
                return await self._finish(request, step)
            if (request.method, step) not in steps:
                return _page("There is no such page", _NOTHING_CONNECTED, 404)
            person = await self._person_of_link(request)
            if isinstance(person, Response):
                return person
            return await steps[request.method, step](request, person)
        except StoreError:  # The store has logged why.
            return _page("Connecting is unavailable", "The server cannot reach its store.", 503)
        except OAuthError as error:
            return self._failure(error)

    async def _person_of_link(self, request: Request) -> Caller | Response:
        visitor = await self._login.visitor(request)
        if isinstance(visitor, Response):
            return visitor
        if visitor is None:
            return _page("You are not signed in", "Open the link again, in a browser.", 403)
        person, mark = Caller.of(visitor, {}), request.query_params.get("for", "")
        if not (mark.isascii() and hmac.compare_digest(mark, await self._mark_of(person))):
            advice = f"This browser is signed in as {person.name}. {_NOTHING_CONNECTED}"
            return _page("This link was made for someone else", advice, 403)
        return person

    async def _show(self, request: Request, person: Caller) -> Response:
        name, server = self._name, self._run.name
        if await self._accounts.find(self._accounts.key_of(person)):
            title, step = f"Your account at {name} is connected", "disconnect"
            text = f"{server} acts there as you. Once you disconnect, it no longer can."
        else:
            title, step = f"Connect your account at {name}", "connect"
            text = f"{server} will then act there as you, in your own calls and in nobody else's."
        action = escape(f"{self._url}/{step}?for={await self._mark_of(person)}")
        return simple_page(
            title,
            f"<p>You are signed in as {escape(person.name)}.</p><p>{escape(text)}</p>"
            f'<form method="post" action="{action}"><button>{step.title()}</button></form>',
        )

    async def _connect(self, request: Request, person: Caller) -> Response:
        assert person.principal
        store = self._run.store
        pending = await self._accounts.oauth.start(self._run.name, self.redirect_uri)
        unfinished = {
            "key": self._accounts.key_of(person),
            "browser": self._login.session_of(person.principal),
            "pending": pending.model_dump_json(),
        }
        document = store.sealer(_UNFINISHED).seal_document(unfinished)
        await store.records.add_within(
            _MOST_UNFINISHED, _UNFINISHED, digest(pending.state), document, _UNFINISHED_LIFE
        )
        return redirect(pending.url, 303)

    async def _finish(self, request: Request, step: str) -> Response:
        store, key = self._run.store, digest(request.query_params.get("state", ""))
        # The `state` is used up even in the wrong browser, so that whoever began the connection
        # cannot use this code.
        found = await store.records.get(_UNFINISHED, key)
        document = found and await store.records.take(_UNFINISHED, key)
        if not document:
            advice = "It took too long, or has ended already. Open the link again."
            return _page("This connection has expired", advice, 400)
        unfinished = store.sealer(_UNFINISHED).open_document(document)
        visitor = await self._login.visitor(request)
        if not (
            isinstance(visitor, Principal)
            and self._login.session_of(visitor) == unfinished["browser"]
            and self._accounts.key_of(person := Caller.of(visitor, {})) == unfinished["key"]
        ):
            return _page("This connection began in another browser", _NOTHING_CONNECTED, 403)
        pending = PendingAuthorization.model_validate_json(unfinished["pending"])
        callback_url = f"{self._url}/{step}?{request.url.query}"
        await self._accounts.connect(
            person, await self._accounts.oauth.finish(pending, callback_url)
        )
        self._on_change(person)
        advice = "You can close this tab, and go back to your assistant."
        return _page(f"Your account at {self._name} is connected", advice)

    async def _disconnect(self, request: Request, person: Caller) -> Response:
        advice = f"{self._run.name} no longer acts there as you."
        found = await self._accounts.find(self._accounts.key_of(person))
        earlier = await self._accounts.at_earlier_urls(person)
        reason, is_revoked = "the person disconnected it", True
        for account in [found.listed, *earlier] if found else earlier:
            if problem := await disconnect(self._run.store, account, person.identity, reason):
                logger.warning("Tokens for '%s' were not revoked: %s.", self._name, problem)
                is_revoked = False
        if not is_revoked:
            advice += f" Its tokens could not be revoked, so also remove it at {self._name}."
        if found:
            self._on_change(person)
        return _page(f"Your account at {self._name} is disconnected", advice)

    def _failure(self, error: OAuthError) -> Response:
        if isinstance(error, AuthorizationFailedError) and error.reason == "access_denied":
            return _page("Access was denied", "Nothing was connected.", 403)
        problem = str(error)
        if isinstance(error, PreRegistrationRequiredError):
            problem = (
                f"Register a client at {error.issuer} with the redirect URI {self._url}/callback, "
                "and give its client_id and issuer in accounts"
            )
        logger.error("An account at the server '%s' cannot be connected. %s.", self._name, problem)
        advice = "Nothing was connected. If this goes on, the server's log says why."
        return _page(f"{self._name} did not connect your account", advice, 502)


def _page(title: str, text: str, status: int = 200) -> Response:
    return simple_page(title, f"<p>{escape(text)}</p>", status)

"""The authorization endpoint: a person agrees to one client, signs in, and the client gets a code.

The provider cannot tell our clients apart, and may remember that the person agreed to another one.
So we ask for consent every time. Nothing is stored before Allow: the form carries the request,
sealed and tied to a cookie.
"""

import hmac
import secrets
import time
from html import escape
from urllib.parse import urlencode

from authlib.oauth2 import OAuth2Error
from starlette.requests import Request
from starlette.responses import Response

from mcptoolforge._auth.claims import shown
from mcptoolforge._auth.login import checks
from mcptoolforge._auth.login.addresses import Site, web_host
from mcptoolforge._auth.login.clients import KnownClient, KnownClients
from mcptoolforge._auth.login.config import LoginConfig
from mcptoolforge._auth.login.documents import DocumentRemovedError
from mcptoolforge._auth.login.pages import (
    Cookies,
    SignInStoppedError,
    body_of,
    check_resource,
    params_in,
    query_of,
)
from mcptoolforge._auth.login.seals import Seals, Use, digest
from mcptoolforge._auth.login.sign_in import SignedIn, SignIn, SignInPlan
from mcptoolforge._auth.login.tokens import TokenIssuer, wanted_scopes
from mcptoolforge._auth.login.web import NoAnswerError
from mcptoolforge._protocol.jsonrpc import JSON, present
from mcptoolforge._run.run import logger
from mcptoolforge._transports.http.guard import is_loopback
from mcptoolforge._web.pages import redirect, simple_page

AUTHORIZE_PATH = "/oauth/authorize"
CONSENT_PATH = "/oauth/consent"
_PURPOSE = "client"
_REGISTRATION = "registration"
_COOKIE = "form"
_FORM_LIFE = 1800
_LARGEST_FORM = 128 * 1024


class ConsentPage:
    def __init__(
        self,
        config: LoginConfig,
        site: Site,
        server_name: str,
        seals: Seals,
        clients: KnownClients,
        sign_in: SignIn,
        tokens: TokenIssuer,
    ) -> None:
        self._config = config
        self._site = site
        self._server_name = server_name
        self._seals = seals
        self._cookies = Cookies(site)
        self._clients = clients
        self._sign_in = sign_in
        self._tokens = tokens
        sign_in.purposes[_PURPOSE] = self._give_code
        sign_in.purposes[_REGISTRATION] = self._let_hosts_register

    async def ask(self, request: Request) -> Response:
        params = params_in(query_of(request))
        client = await self._client(params.get("client_id"))
        try:
            return_to = checks.check_authorization(
                checks.ClientRequest(self._site.url, params), client
            )
            check_resource(params, self._site, return_to)
        except OAuth2Error as error:
            # Show a link and do not redirect, since anyone can register any address.
            way_back = None
            if error.redirect_uri:
                way_back = self._answer(error.redirect_uri, params.get("state"), error=error.error)
            reason = f"{error.error}: {error.get_error_description()}"
            raise SignInStoppedError(400, "The request is not valid", reason, way_back) from None
        asked = {
            "client_id": client.id,
            "return_to": return_to,
            "state": params.get("state"),
            "scopes": wanted_scopes(params.get("scope"), self._tokens.every_scope),
            "code": checks.CodeBinding(params["code_challenge"], params.get("redirect_uri")),
        }
        # An existing cookie is reused, so that a consent page that was loaded earlier still works.
        browser = self._cookies.get(request, _COOKIE)
        if not (browser.isascii() and browser.isalnum()):
            browser = secrets.token_hex(32)
        form = {"asked": asked, "browser": digest(browser), "expires": time.time() + _FORM_LIFE}
        response = self._page(client, asked, self._seals.seal(Use.CONSENT, form))
        self._cookies.set(response, _COOKIE, browser, _FORM_LIFE)
        return response

    async def decide(self, request: Request) -> Response:
        params = params_in(await body_of(request, _LARGEST_FORM))
        form = self._seals.open(Use.CONSENT, params.get("request", ""))
        if form is None or not self._is_from_our_page(request, form):
            advice = "Start again from the application, and stay in one browser, with cookies on."
            raise SignInStoppedError(403, "This form has expired, or is not this browser's", advice)
        asked = form["asked"]
        if_denied = self._answer(asked["return_to"], asked["state"], error="access_denied")
        if params.get("decision") != "allow":
            return redirect(if_denied)
        # The sign-in keeps a copy of the client, which is stored once the person has signed in.
        client = await self._client(asked.pop("client_id"))
        plan = SignInPlan(_PURPOSE, asked | {"client": vars(client)}, if_denied)
        return await self._sign_in.begin(plan)

    def _is_from_our_page(self, request: Request, form: JSON) -> bool:
        if request.headers.get("origin", self._site.origin) != self._site.origin:
            return False
        browser = digest(self._cookies.get(request, _COOKIE))
        return hmac.compare_digest(form["browser"], browser) and time.time() < form["expires"]

    async def _client(self, client_id: str | None) -> KnownClient:
        try:
            return await self._clients.find(client_id)
        except NoAnswerError as error:
            logger.warning("A client's metadata cannot be fetched: %s.", error)
            advice = "Its metadata document cannot be fetched. The server's log says why."
            stop = SignInStoppedError(400, "The application is not known", advice)
            if not isinstance(error, DocumentRemovedError):
                # Switching hosts to registration needs a sign-in, so that a stranger cannot change
                # what hosts are told.
                label = "Sign in, so that it can register in another way"
                await self._sign_in.offer(stop, label, SignInPlan(_REGISTRATION, {}))
            raise stop from None

    async def _let_hosts_register(self, signed_in: SignedIn) -> Response:
        await self._clients.stop_offering_documents()
        await self._sign_in.discard(signed_in.tokens)
        logger.warning(
            "%s met a client whose metadata cannot be fetched. Hosts are now told to register.",
            shown(signed_in.person.label),
        )
        advice = "<p>Go back to the application, and connect again. It will now register.</p>"
        return simple_page("Connect again", advice)

    async def _give_code(self, signed_in: SignedIn) -> Response:
        asked = signed_in.details
        client = KnownClient(**asked["client"])
        await self._clients.keep(client)
        bound_to = checks.CodeBinding(*asked["code"])
        code = await self._tokens.new_code(signed_in, client, asked["scopes"], bound_to)
        return redirect(self._answer(asked["return_to"], asked["state"], code=code))

    def _answer(self, return_to: str, state: str | None, **params: str | None) -> str:
        query = urlencode(present(**params, state=state, iss=self._site.url))
        return return_to + ("&" if "?" in return_to else "?") + query

    def _page(self, client: KnownClient, asked: JSON, sealed: str) -> Response:
        host = web_host(asked["return_to"])
        is_local = host is None or is_loopback(host)
        facts = {"Application": client.name or "It gave no name"}
        if client.has_document:
            facts["Published by"] = web_host(client.id) or ""
        facts["Access goes to"] = _destination(asked["return_to"])
        facts["You will be sent back to"] = asked["return_to"]
        facts["Rights, as far as you have them"] = ", ".join(asked["scopes"]) or "Basic access"
        facts["You sign in at"] = web_host(self._config.issuer) or ""
        there = dict.fromkeys([*self._sign_in.identity_scopes, *self._config.provider_scopes])
        facts["The most that this server asks for there"] = ", ".join(there)
        rows = "".join(
            f"<dt>{escape(name)}</dt><dd><bdi>{escape(value)}</bdi></dd>"
            for name, value in facts.items()
        )
        warning = "An application chooses its own name."
        if is_local:
            warning = "Any program on this computer can use this name."
        return simple_page(
            f"Let this application use {self._server_name} as you?",
            f'<dl>{rows}</dl><p class="warning">{warning} '
            "Allow it only if you have just asked it to connect.</p>"
            f'<form method="post" action="{escape(self._site.url + CONSENT_PATH)}">'
            f'<input type="hidden" name="request" value="{sealed}">'
            '<button type="submit" name="decision" value="allow">Allow</button>'
            '<button type="submit" name="decision" value="deny">Deny</button></form>',
        )


def _destination(return_to: str) -> str:
    host = web_host(return_to)
    if host is None:
        return f"The program that opens {return_to.partition(':')[0]}: links"
    return "A program on this computer" if is_loopback(host) else host

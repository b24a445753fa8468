"""A server with a login, and a host and a browser that talk to it. Only the provider has a port."""

import contextlib
import html
import re
import secrets
from urllib.parse import urlencode

import httpx2
from login.provider import SECRET, challenge_of, query_of
from starlette.responses import JSONResponse
from support.spec import STATELESS

from mcptoolforge import Context, MCPServer
from mcptoolforge.auth import Login

# Requests for it go to the app in this process.
URL = "https://office.test"
BACK = "http://127.0.0.1:1/back"
ROLES = {"Finance": ["orders:admin"], "*": ["orders:read"]}


def login_at(provider, **changes):
    usual = {"client_id": "office", "client_secret": SECRET, "url": URL, "roles": ROLES}
    return Login(provider.url, **usual | {"allow": ["*@example.com"]} | changes)


def office(auth, **options):
    @contextlib.asynccontextmanager
    async def lifespan():
        yield "the database"

    implied = {"orders:admin": ["orders:refund"]}
    server = MCPServer("office", auth=auth, lifespan=lifespan, implied_scopes=implied, **options)

    @server.read
    async def whoami(ctx: Context) -> str:
        return " ".join([ctx.principal.subject, *sorted(ctx.principal.scopes)])

    @server.read(scopes=["orders:refund"])
    async def refunds() -> str:
        return "none"

    @server.read
    async def downstream(ctx: Context) -> str:
        return await ctx.provider_token()

    @server.custom_route("/report", ["GET", "POST"], scopes=["orders:refund"])
    def report(request):
        return JSONResponse([request.state.principal.subject, request.state.lifespan_context])

    return server


class _OnlyOurOwn(httpx2.AsyncBaseTransport):
    def __init__(self, app, address):
        self._app = httpx2.ASGITransport(app, client=(address, 1))

    async def handle_async_request(self, request):
        if request.url.host.endswith(".test"):
            return await self._app.handle_async_request(request)
        assert request.url.host == "127.0.0.1"
        async with httpx2.AsyncHTTPTransport() as transport:
            response = await transport.handle_async_request(request)
            body = await response.aread()
        return httpx2.Response(response.status_code, headers=response.headers, content=body)


def form_in(page):
    return {"request": re.search(r'name="request" value="([^"]+)"', page.text)[1]}


def link_in(page, label):
    return html.unescape(re.search(f'<a href="([^"]*)">{label}', page.text)[1])


class Host:
    """An MCP host, with its person's browser."""

    def __init__(self, app, url=URL):
        self.url = url
        self.credentials = {}
        self.verifier = secrets.token_urlsafe(32)
        self.move_to(app)

    def move_to(self, app, address="127.0.0.1"):
        """The app is only told that requests come from `address`. Nothing connects to it."""
        self.app, self._address = app, address
        self.http, self.browser = self.new_browser(), self.new_browser()

    def new_browser(self):
        return httpx2.AsyncClient(transport=_OnlyOurOwn(self.app, self._address), base_url=self.url)

    async def register(self, **changes):
        metadata = {"client_name": "Desk", "redirect_uris": [BACK]}
        metadata |= {"token_endpoint_auth_method": "none"} | changes
        response = await self.http.post("/oauth/register", json=metadata)
        given = response.json()
        self.credentials = {
            key: given[key] for key in given.keys() & {"client_id", "client_secret"}
        }
        return response

    async def open_consent(self, **changes):
        if not self.credentials:
            await self.register()
        params = {
            "response_type": "code",
            "client_id": self.credentials["client_id"],
            "redirect_uri": BACK,
            "state": "a state&more",
            "code_challenge": challenge_of(self.verifier),
            "code_challenge_method": "S256",
        }
        return await self.browser.get(f"/oauth/authorize?{urlencode(_given(params | changes))}")

    async def decide(self, page, decision="allow"):
        form = form_in(page) | {"decision": decision}
        return await self.browser.post("/oauth/consent", data=form, headers=self.origin)

    @property
    def origin(self):
        return {"Origin": "/".join(self.url.split("/")[:3])}

    async def follow(self, response):
        assert response.status_code == 302, response.text
        return await self.browser.get(response.headers["location"])

    async def sign_in(self, **changes):
        """Gives the callback's response."""
        allowed = await self.decide(await self.open_consent(**changes))
        return await self.follow(await self.follow(allowed))

    async def code(self, **changes):
        response = await self.sign_in(**changes)
        assert response.status_code == 302, response.text
        return query_of(response.headers["location"])["code"]

    async def redeem(self, code, auth=None, **changes):
        form = {"code": code, "redirect_uri": BACK, "code_verifier": self.verifier} | changes
        return await self.post("token", auth, **{"grant_type": "authorization_code"} | form)

    async def refresh(self, tokens, **changes):
        form = {"refresh_token": tokens["refresh_token"]} | changes
        return await self.post("token", grant_type="refresh_token", **form)

    async def post(self, endpoint, auth=None, **form):
        data = _given(self.credentials | form)
        return await self.http.post(f"/oauth/{endpoint}", data=data, auth=auth)

    async def log_in(self, **changes):
        response = await self.redeem(await self.code(**changes))
        assert response.status_code == 200, response.text
        return response.json()

    async def request(self, tokens, method, params, capabilities=None):
        meta = {"protocolVersion": STATELESS, "clientCapabilities": capabilities or {}}
        meta = {f"io.modelcontextprotocol/{key}": value for key, value in meta.items()}
        headers = {
            "Authorization": f"Bearer {tokens['access_token']}",
            "Accept": "application/json",
            "MCP-Protocol-Version": STATELESS,
            "Mcp-Method": method,
            "Mcp-Name": params.get("name") or params.get("taskId") or params.get("uri", ""),
        }
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params | {"_meta": meta}}
        return await self.http.post("/mcp", json=message, headers=headers)

    async def call(self, tokens, name="whoami"):
        """The tool's text, or the status of a refusal."""
        response = await self.request(tokens, "tools/call", {"name": name})
        if response.status_code != 200:
            return response.status_code
        return response.json()["result"]["content"][0]["text"]


def _given(params):
    return {name: value for name, value in params.items() if value is not None}


def error_of(response):
    assert response.status_code in (400, 401, 503), response.text
    return response.json()["error"]

"""The service behind the tools: its credentials, its connections and its redirects."""

import asyncio
import contextlib
import copy
import dataclasses
from collections.abc import Mapping
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any

import httpx2

from mcptoolforge._calls import tracing
from mcptoolforge._calls.call import Call
from mcptoolforge._calls.context import provider_token_of
from mcptoolforge._openapi.operations import HTTP_TOKEN
from mcptoolforge._openapi.replies import read_reply
from mcptoolforge._openapi.requests import HEADER_VALUE, RequestDraft
from mcptoolforge._protocol.credentials import lasting_headers
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.values import clipped
from mcptoolforge._run.callers import Caller
from mcptoolforge._secrets.configured import remember_settings
from mcptoolforge.errors import (
    ConfigurationError,
    NotDoneError,
    OutcomeUnknownError,
    ToolError,
    ToolExecutionError,
)

_MOST_REDIRECTS = 10
_AUTHORIZATION = "header", "authorization"
_ACCEPT = "application/json, */*;q=0.8"
# Every httpx2 client has these headers, and their values change with its version.
_OF_THE_LIBRARY = ("accept-encoding", "connection", "user-agent")
_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout, httpx2.ProxyError)


class RequestNotSentError(NotDoneError, ToolExecutionError):
    """No request left this process."""


class Service:
    def __init__(
        self,
        headers: Mapping[str, str],
        client: httpx2.AsyncClient | None,
        acts_as_caller: bool = False,
    ) -> None:
        if client is not None and not isinstance(client, httpx2.AsyncClient):
            kind = f"{type(client).__module__}.{type(client).__name__}"
            raise ConfigurationError(f"client must be an httpx2.AsyncClient, not {kind}.")
        for name, value in headers.items():
            if not (isinstance(name, str) and HTTP_TOKEN.fullmatch(name)):
                raise ConfigurationError(f"{name!r} cannot be the name of a header.")
            if not (isinstance(value, str) and HEADER_VALUE.fullmatch(value.strip())):
                raise ConfigurationError(f"The header {name} must be printable ASCII on one line.")
        self.headers = httpx2.Headers({name: value.strip() for name, value in headers.items()})
        remember_settings(self.headers)
        if client is not None:
            remember_settings({**client.headers, **client.params})
        self._given = client
        self._own: dict[asyncio.AbstractEventLoop, httpx2.AsyncClient] = {}
        if acts_as_caller and _AUTHORIZATION in self._supplied():
            raise ConfigurationError(
                "provider_token sets the Authorization header, so headers and client must not."
            )
        self._acts_as_caller = acts_as_caller
        # The destination is worked out now, since the application may later put a renewed token in
        # its client.
        self.destination = self._destination()

    def _destination(self) -> JSON:
        headers, query = dict(self.headers), ""
        if client := self._given:
            headers, query = dict(client.headers) | headers, str(client.params)
        own = {name: value for name, value in headers.items() if name not in _OF_THE_LIBRARY}
        return {"headers": lasting_headers(own), "query": query}

    def fixed(self) -> set[tuple[str, str]]:
        """The parameters that every request has already, and that no caller may set."""
        return self._supplied() | ({_AUTHORIZATION} if self._acts_as_caller else set())

    def _supplied(self) -> set[tuple[str, str]]:
        cookies = self.headers.get("Cookie", "").split(";")
        fixed = {("header", name) for name in self.headers}
        if client := self._given:
            fixed |= {("header", name) for name in client.headers}
            fixed |= {("query", name) for name in client.params}
            fixed |= {("header", "authorization")} if client.auth else set()
            if client.headers.get("Accept") == "*/*" and "Accept" not in self.headers:
                fixed.remove(("header", "accept"))  # This is only httpx2's default header.
            cookies += [*client.headers.get("Cookie", "").split(";"), *client.cookies]
        return fixed | {("cookie", each.partition("=")[0].strip()) for each in cookies}

    async def signed(self, draft: RequestDraft, call: Call) -> RequestDraft:
        """Add the caller's own token to the request, if the service is called as that person."""
        if not self._acts_as_caller:
            return draft
        try:
            token = await provider_token_of(call)
        except ToolError as error:
            raise RequestNotSentError(f"{error} Nothing was sent.") from None
        headers = draft.headers | {"Authorization": f"Bearer {token}"}
        return dataclasses.replace(draft, headers=headers)

    async def close(self) -> None:
        if client := self._own.pop(asyncio.get_running_loop(), None):
            await client.aclose()

    def _client(self) -> httpx2.AsyncClient:
        if self._given:
            return self._given
        # Connections belong to the loop that opened them, and a server may be run more than once.
        loop = asyncio.get_running_loop()
        if loop not in self._own:
            self._own = {each: own for each, own in self._own.items() if not each.is_closed()}
            self._own[loop] = new_client()
        return self._own[loop]

    def _client_for(self, caller: Caller) -> httpx2.AsyncClient:
        """A cookie that the service sets for one person must not go out with another's request."""
        client = self._client()
        if self._given and caller.principal:
            client = copy.copy(client)  # The copy shares the connections.
            client.cookies = httpx2.Cookies(client.cookies)
        return client

    async def call(
        self,
        draft: RequestDraft,
        caller: Caller,
        *,
        key: str | None,
        seconds: float,
        limit: int | None,
    ) -> tuple[Any, httpx2.Response]:
        """Send the request. `key` is a write's idempotency key, and None for a read."""
        client, is_write = self._client_for(caller), key is not None
        request = self._request(client, draft, key)
        authorization = request.headers.get("Authorization", "") if self._acts_as_caller else ""
        response = None
        try:
            async with asyncio.timeout(seconds), contextlib.AsyncExitStack() as cleanup:
                response = await client.send(request, stream=True, follow_redirects=False)
                cleanup.push_async_callback(response.aclose)
                if not is_write:
                    response = await _follow_redirects(client, response, cleanup)
                return await read_reply(response, limit, is_write, authorization), response
        except (httpx2.HTTPError, httpx2.InvalidURL, TimeoutError) as error:
            raise _failure(error, seconds, is_write, response) from error

    def _request(
        self, client: httpx2.AsyncClient, draft: RequestDraft, key: str | None
    ) -> httpx2.Request:
        headers = httpx2.Headers(
            {"Accept": draft.accept or _ACCEPT} if client.headers.get("Accept") == "*/*" else {}
        )
        for name, value in tracing.onward().items():
            if name not in client.headers:
                headers[name] = value
        headers.update(self.headers)
        headers.update(draft.headers)
        if key is not None:
            headers["Idempotency-Key"] = key
        request = client.build_request(draft.method, draft.url, headers=headers, **draft.content)
        if client.params:
            # The client would put its parameters in place of the query, which is already escaped.
            request.url = httpx2.URL(
                f"{draft.url}{'&' if '?' in draft.url else '?'}{client.params}"
            )
        if draft.cookies:
            cookies = [*request.headers.get_list("Cookie"), *draft.cookies]
            request.headers["Cookie"] = "; ".join(cookies)
        return request


def new_client(transport: httpx2.AsyncBaseTransport | None = None) -> httpx2.AsyncClient:
    # The client keeps no cookies, since one caller's would go out with the next caller's request.
    no_cookies = CookieJar(DefaultCookiePolicy(allowed_domains=[]))
    return httpx2.AsyncClient(transport=transport, cookies=no_cookies, timeout=None)


async def _follow_redirects(
    client: httpx2.AsyncClient, response: httpx2.Response, cleanup: contextlib.AsyncExitStack
) -> httpx2.Response:
    """Follow redirects, and send no credentials to another origin.

    Left to itself, httpx2 would send every header except `Authorization` there.
    """
    for _ in range(_MOST_REDIRECTS):
        request, previous = response.next_request, response.request
        if request is None:
            break
        if request.url.origin == previous.url.origin:
            if "Cookie" in previous.headers:
                request.headers.setdefault("Cookie", previous.headers["Cookie"])
        elif request.method in ("GET", "HEAD") and request.url.scheme in ("http", "https"):
            # Use a new client, since the old one's auth, hooks and certificate are credentials too.
            client = await cleanup.enter_async_context(new_client())
            request = client.build_request(request.method, request.url, headers={"Accept": _ACCEPT})
        else:
            break
        await response.aclose()
        response = await client.send(request, stream=True, follow_redirects=False)
        cleanup.push_async_callback(response.aclose)
    return response


def _failure(
    error: Exception, seconds: float, is_write: bool, response: httpx2.Response | None
) -> Exception:
    if isinstance(error, TimeoutError):
        cause = f"timed out after {seconds:g} s"
    elif isinstance(error, httpx2.TimeoutException):
        cause = f"timed out ({type(error).__name__})"
    else:
        cause = f"failed ({clipped(str(error), 200) or type(error).__name__})"
    if isinstance(error, _NEVER_SENT):
        return RequestNotSentError(f"Connecting to the service {cause}. Nothing was sent.")
    if not is_write:
        return ToolExecutionError(f"The request to the service {cause}.")
    if response is not None:
        return ToolExecutionError(
            f"The service answered {response.status_code}, but reading its reply {cause}. "
            "The request reached it, and was not retried."
        )
    return OutcomeUnknownError(
        f"The request to the service {cause}, so its outcome is unknown. It was not retried: "
        "check whether it took effect before calling again."
    )

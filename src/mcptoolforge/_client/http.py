"""A server at a URL: Streamable HTTP, with or without sessions, and the older HTTP with SSE."""

import asyncio
import contextlib
import os
import secrets
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Coroutine, Mapping
from typing import Any

import httpx2

from mcptoolforge._client.errors import (
    BadReplyError,
    ClientError,
    LostError,
    NotSentError,
    RateLimitedError,
    StatusError,
)
from mcptoolforge._client.events import EventReader
from mcptoolforge._client.headers import header_value
from mcptoolforge._client.link import Link, Receiver
from mcptoolforge._client.stdio import too_large
from mcptoolforge._protocol import jsonrpc, revisions
from mcptoolforge._protocol.jsonrpc import JSON, RequestId, encode_message
from mcptoolforge._protocol.revisions import Revision
from mcptoolforge._protocol.statuses import GAVE_UP, TURNED_AWAY
from mcptoolforge._protocol.values import clipped
from mcptoolforge._version import __version__

_EVENTS = "text/event-stream"
_NEVER_LEFT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout, httpx2.ProxyError)
_NAMED_BY = revisions.TARGET_PARAM | dict.fromkeys(
    ("tasks/get", "tasks/update", "tasks/cancel"), "taskId"
)
# With these statuses the body is not trusted, since a proxy may have written it.
_SAYS_ALL = GAVE_UP | {401, 403, 429, 503}
_MOST_REDIRECTS = 3
_MOST_FRUITLESS_RESUMES = 5
_SHORTEST_RETRY = 0.1


class PrivateAuth(httpx2.Auth):
    """Credentials that must not be passed on, even if the server quotes them."""

    def masked(self, message: bytes, request: httpx2.Request) -> bytes:
        """`message` has come in the response to `request`."""
        raise NotImplementedError


class _ExplainedAuth(httpx2.Auth):
    """Turns a failed sign-in into one of our errors, which says whether the request was sent."""

    def __init__(self, auth: httpx2.Auth) -> None:
        self._auth = auth

    async def async_auth_flow(
        self, request: httpx2.Request
    ) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        was_taken = False
        try:
            async with contextlib.aclosing(self._auth.async_auth_flow(request)) as flow:
                outgoing = await anext(flow)
                while True:
                    response = yield outgoing
                    if outgoing.url == request.url:
                        was_taken = response.status_code not in (401, 403)
                    outgoing = await flow.asend(response)
        except StopAsyncIteration:
            return
        except NotSentError:
            raise
        except Exception as error:
            message = f"its sign-in failed ({error}). Run `mcptoolforge login URL`"
            raise (LostError(message) if was_taken else StatusError(message, 401)) from None


def _trusted_certificates() -> ssl.SSLContext:
    """Trust the usual certificates, and also the extra ones that a Node program would trust."""
    context = httpx2.create_ssl_context()
    if extra := os.environ.get("NODE_EXTRA_CA_CERTS"):
        with contextlib.suppress(OSError):  # Node also goes on without a file that it cannot read.
            context.load_verify_locations(extra)
    return context


class _WebLink(Link):
    """What both transports share. Nothing here sends a request a second time."""

    _receiver: Receiver

    def __init__(
        self, url: str, headers: Mapping[str, str], auth: httpx2.Auth | None, limit: int
    ) -> None:
        self._url = httpx2.URL(url)
        self._limit = limit
        self._auth = auth
        own = {"user-agent": f"mcptoolforge/{__version__}", "accept-encoding": "identity"}
        # Certificates are slow to load, so a plain HTTP link gets an empty context, which trusts
        # nobody. A link with `auth` always loads them, since a sign-in may go to another site.
        uses_tls = self._url.scheme != "http" or auth is not None
        tls = _trusted_certificates() if uses_tls else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._client = httpx2.AsyncClient(
            headers=own | {name.lower(): value for name, value in headers.items()},
            auth=_ExplainedAuth(auth) if auth else None,
            verify=tls,
            timeout=httpx2.Timeout(None, connect=10),
            # A server drops an idle connection after some seconds. A write sent into one just
            # then would have an unknown outcome.
            limits=httpx2.Limits(max_connections=None, keepalive_expiry=1.5),
        )
        self._tasks: set[asyncio.Task[None]] = set()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    @contextlib.asynccontextmanager
    async def _response(
        self, method: str, url: httpx2.URL, headers: Mapping[str, str], body: bytes | None = None
    ) -> AsyncIterator[httpx2.Response]:
        try:
            for _ in range(_MOST_REDIRECTS):
                async with self._client.stream(method, url, headers=headers, content=body) as got:
                    url = url.join(got.headers.get("location", ""))
                    if got.status_code not in (307, 308) or not self._is_ours(url):
                        yield got
                        return
            raise NotSentError("it redirects in a circle")
        except _NEVER_LEFT as error:
            failure = NotSentError(f"it cannot be reached ({_described(error)})")
            self._receiver.retire(failure)
            raise failure from None
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise LostError(f"the connection to it broke ({_described(error)})") from None

    def _pass_on(self, message: bytes, response: httpx2.Response, origin: RequestId | None) -> None:
        if isinstance(self._auth, PrivateAuth):
            message = self._auth.masked(message, response.request)
        self._receiver.receive(message, origin)

    def _is_ours(self, url: httpx2.URL) -> bool:
        """Our headers may hold a secret, so they go to no other origin."""
        return (url.scheme, url.netloc) == (self._url.scheme, self._url.netloc)

    async def _body(self, response: httpx2.Response) -> bytes:
        body = bytearray()
        async for chunk in response.aiter_bytes():
            body += chunk
            if len(body) > self._limit:
                raise too_large(self._limit)
        return bytes(body)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._client.aclose()


class StreamableLink(_WebLink):
    _revision: Revision | None = None
    _session_id: str | None = None
    # This task sends `notifications/initialized`. Requests wait for it, so that they arrive later.
    _greeting: asyncio.Task[None] | None = None

    async def open(self, receiver: Receiver) -> None:
        self._receiver = receiver
        self._exchanges: dict[RequestId, asyncio.Task[None]] = {}

    def agree(self, revision: Revision) -> None:
        self._revision = revision

    def send(self, message: JSON, headers: Mapping[str, str] | None = None) -> None:
        if self._client.is_closed:
            raise NotSentError("the connection to it was closed")
        all_headers = {**self._headers_for(message), **(headers or {})}
        if "method" in message and "id" in message:
            self._exchanges[message["id"]] = self._spawn(self._exchange(message, all_headers))
            return
        sending = self._spawn(self._tell(message, all_headers))
        if message.get("method") == "notifications/initialized":
            self._greeting = sending
            self._spawn(self._listen())

    def cancel(self, request_id: RequestId) -> None:
        if request_id in self._exchanges:
            self._exchanges.pop(request_id).cancel()
        if self._revision and not self._revision.stateless:
            super().cancel(request_id)

    def _session_headers(self) -> dict[str, str]:
        version = self._revision.version if self._revision else None
        return jsonrpc.present(
            **{"mcp-protocol-version": version, "mcp-session-id": self._session_id}
        )

    def _headers_for(self, message: JSON) -> dict[str, str]:
        headers = {"content-type": "application/json", "accept": f"application/json, {_EVENTS}"}
        params = message.get("params", {})
        version = params.get("_meta", {}).get(revisions.META_VERSION)
        if version is None:
            return headers | self._session_headers()
        headers |= {"mcp-protocol-version": version, "mcp-method": message["method"]}
        name = params.get(_NAMED_BY.get(message["method"]))
        if isinstance(name, str):
            headers["mcp-name"] = header_value(name)
        return headers

    async def _tell(self, message: JSON, headers: dict[str, str]) -> None:
        with contextlib.suppress(ClientError):
            async with self._response("POST", self._url, headers, encode_message(message)):
                pass

    async def _exchange(self, message: JSON, headers: dict[str, str]) -> None:
        request_id = message["id"]
        failure: ClientError = LostError("it ended its answer before the reply")
        try:
            if self._greeting and not self._greeting.done():
                await asyncio.wait([self._greeting])
            events = EventReader(self._limit)
            try:
                await self._post(message, headers, events)
            except LostError as error:
                if events.last_id is None or isinstance(error, BadReplyError):
                    raise
            if self._revision and not self._revision.stateless:
                await self._resume(request_id, events)
        except ClientError as error:
            failure = error
        finally:
            self._exchanges.pop(request_id, None)
            # This does nothing if the reply has already come.
            self._receiver.fail(request_id, failure)

    async def _post(self, message: JSON, headers: dict[str, str], events: EventReader) -> None:
        async with self._response("POST", self._url, headers, encode_message(message)) as response:
            status = response.status_code
            if "mcp-session-id" in headers and await self._has_lost_session(status):
                ended = NotSentError("it has ended the session")
                self._receiver.retire(ended)
                raise ended
            if message["method"] == "initialize":
                self._session_id = response.headers.get("mcp-session-id")
            if response.is_success and _is_stream(response):
                await self._read(response, events, message["id"])
                return
            if status not in _SAYS_ALL:
                # An error with no id counts as the reply to this request only if the status is a
                # success, or shows that the request was turned away.
                origin = message["id"] if response.is_success or status in TURNED_AWAY else None
                self._pass_on(_if_json(await self._body(response)), response, origin)
            if not response.is_success:
                raise _status_error(response)

    async def _has_lost_session(self, status: int) -> bool:
        """True if the server no longer knows our session.

        The specification says 404 for that, but many servers answer 400, as they do to a bad
        request. A ping tells the two cases apart.
        """
        if status != 400:
            return status == 404
        ping = {"jsonrpc": "2.0", "id": f"ping-{secrets.token_hex(4)}", "method": "ping"}
        headers, body = self._headers_for(ping), jsonrpc.encode(ping)
        with contextlib.suppress(ClientError, TimeoutError):
            async with asyncio.timeout(5), self._response("POST", self._url, headers, body) as got:
                return got.status_code in (400, 404)
        return False

    async def _read(
        self, response: httpx2.Response, events: EventReader, origin: RequestId | None
    ) -> None:
        async for event in events.read(response):
            if event.event == "message":
                self._pass_on(event.data.encode(), response, origin)
            if origin is not None and not self._receiver.awaits(origin):
                return

    async def _resume(self, request_id: RequestId, events: EventReader) -> None:
        """Fetch the rest of a stream that was cut. The request itself is not sent again."""
        fruitless = 0
        while events.last_id and self._receiver.awaits(request_id):
            if fruitless == _MOST_FRUITLESS_RESUMES:
                return
            before = events.last_id
            await asyncio.sleep(max(events.retry, _SHORTEST_RETRY))
            try:
                await self._get(events, request_id)
            except NotSentError as error:
                raise LostError(str(error)) from None
            fruitless = fruitless + 1 if events.last_id == before else 0

    async def _get(self, events: EventReader, origin: RequestId | None) -> None:
        headers = {"accept": _EVENTS} | self._session_headers()
        if events.last_id:
            headers["last-event-id"] = events.last_id
        async with self._response("GET", self._url, headers) as response:
            if not (response.is_success and _is_stream(response)):
                raise StatusError("it has no stream to give", response.status_code)
            await self._read(response, events, origin)

    async def _listen(self) -> None:
        """Receive the messages that belong to no request. A server need not offer this stream."""
        assert self._greeting
        await asyncio.wait([self._greeting])
        events, has_listened = EventReader(self._limit), False
        while True:
            try:
                await self._get(events, None)
            except LostError:
                pass
            except NotSentError as error:
                if has_listened:
                    self._receiver.retire(error)
                return
            has_listened = True
            await asyncio.sleep(max(events.retry, _SHORTEST_RETRY))

    async def close(self) -> None:
        try:
            if self._session_id and not self._client.is_closed:
                with contextlib.suppress(ClientError, TimeoutError):
                    ending = self._response("DELETE", self._url, self._session_headers())
                    async with asyncio.timeout(1), ending:
                        pass
        finally:
            await super().close()


class SseLink(_WebLink):
    """Everything comes on one stream, whose first event says where to post."""

    async def open(self, receiver: Receiver) -> None:
        self._receiver = receiver
        self._endpoint: asyncio.Future[httpx2.URL] = asyncio.get_running_loop().create_future()
        self._in_order = asyncio.Lock()
        self._spawn(self._listen())
        await self._endpoint

    async def _listen(self) -> None:
        failure: ClientError = LostError("it ended its stream")
        try:
            async with self._response("GET", self._url, {"accept": _EVENTS}) as response:
                if not (response.is_success and _is_stream(response)):
                    raise _status_error(response)
                async for event in EventReader(self._limit).read(response):
                    if event.event == "message":
                        self._pass_on(event.data.encode(), response, None)
                    elif event.event == "endpoint" and not self._endpoint.done():
                        self._endpoint.set_result(self._checked_endpoint(event.data))
        except ClientError as error:
            failure = error
        if not self._endpoint.done():
            self._endpoint.set_exception(failure)
        self._receiver.lose(str(failure))

    def _checked_endpoint(self, address: str) -> httpx2.URL:
        endpoint = self._url.join(address.strip())
        if not self._is_ours(endpoint):
            raise BadReplyError("it asks for its messages at another origin")
        return endpoint

    def send(self, message: JSON, headers: Mapping[str, str] | None = None) -> None:
        if self._client.is_closed:
            raise NotSentError("the connection to it was closed")
        self._spawn(self._post(message))

    async def _post(self, message: JSON) -> None:
        is_request = "method" in message and "id" in message
        headers, body = {"content-type": "application/json"}, encode_message(message)
        try:
            # A request waits until earlier notifications are sent. It then frees the lock, because
            # its own POST may last as long as the call.
            async with contextlib.AsyncExitStack() as turn:
                await turn.enter_async_context(self._in_order)
                if is_request:
                    await turn.aclose()
                async with self._response("POST", self._endpoint.result(), headers, body) as got:
                    if got.status_code == 404:
                        self._receiver.retire(NotSentError("it has ended the session"))
                    if not got.is_success:
                        raise _status_error(got)
        except ClientError as error:
            if is_request:
                self._receiver.fail(message["id"], error)


def _is_stream(response: httpx2.Response) -> bool:
    media_type: str = response.headers.get("content-type", "").partition(";")[0]
    return media_type.strip().lower() == _EVENTS


def _if_json(body: bytes) -> bytes:
    """Replace a body that is not JSON-RPC, such as an error page, with an empty object."""
    return body if b'"jsonrpc"' in body else b"{}"


def _status_error(response: httpx2.Response) -> ClientError:
    status = response.status_code
    if status in (401, 403):
        return StatusError(
            f"it refused our credentials (HTTP {status}). "
            "Give them in a header, or sign in with `mcptoolforge login URL`",
            status,
        )
    message = f"it answered with HTTP {status}"
    wait = clipped(response.headers.get("retry-after", "").strip(), 40)
    seconds = float(wait) if wait.isascii() and wait.isdigit() else None
    if wait:
        message += f" (Retry-After: {wait}{'' if seconds is None else ' seconds'})"
    if status == 429:
        return RateLimitedError(message, seconds)
    return StatusError(message, status) if status in TURNED_AWAY else LostError(message)


def _described(error: Exception) -> str:
    return str(error) or type(error).__name__

"""Requests that a login makes. Each is bounded in time and size, and follows no redirect."""

import asyncio
import json
import ssl
from functools import cached_property
from typing import Any, NamedTuple

import httpx2

from mcptoolforge._version import __version__

TIMEOUT = 5.0
_HEADERS = {
    "Accept": "application/json",
    # A small compressed answer could grow without limit.
    "Accept-Encoding": "identity",
    "User-Agent": f"mcptoolforge/{__version__}",
}


class NoAnswerError(ConnectionError):
    """A server is down or slow, or its answer is not usable. The message is only for the log."""


class FetchedReply(NamedTuple):
    status: int
    headers: httpx2.Headers
    # The parsed JSON, or None if the body is not JSON.
    body: Any


class Fetcher:
    def __init__(self, *, largest: int, uses_environment: bool, proxy: str | None = None) -> None:
        self._largest = largest
        self._uses_environment = uses_environment
        self._proxy = proxy

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return httpx2.create_ssl_context()

    async def ask(self, method: str, url: str | httpx2.URL, **request: Any) -> FetchedReply:
        where = str(url).partition("?")[0]
        try:
            async with (
                asyncio.timeout(TIMEOUT),
                httpx2.AsyncClient(
                    headers=_HEADERS,
                    verify=self._tls,
                    trust_env=self._uses_environment,
                    proxy=self._proxy,
                    timeout=None,
                ) as client,
                client.stream(method, url, **request) as response,
            ):
                body = bytearray()
                async for chunk in response.aiter_raw():
                    body += chunk
                    if len(body) > self._largest:
                        raise NoAnswerError(f"{where} sent more than {self._largest} bytes")
        except TimeoutError:
            raise NoAnswerError(f"{where} did not answer within {TIMEOUT:g} s") from None
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise NoAnswerError(f"{where} cannot be reached: {error!r}") from None
        return FetchedReply(response.status_code, response.headers, parsed(bytes(body)))


def parsed(data: bytes) -> Any:
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        return None

"""Requests to an identity provider."""

import asyncio
import http.client
import json
import re
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._version import __version__
from mcptoolforge.errors import ConfigurationError

TIMEOUT = 5.0
_URL = r"https?://(\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9._-]+)(:[0-9]+)?(/[!-~]*)?"
_AT_ONCE = 16
_LARGEST_ANSWER = 2**20


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """Refuses redirects, which could leak the client secret."""

    def redirect_request(self, *arguments: Any) -> None:
        return None


class ProviderURL:
    """One URL that answers with a JSON object."""

    def __init__(self, setting: str, url: str, authorization: str | None = None) -> None:
        if not (isinstance(url, str) and re.fullmatch(_URL, url)):
            raise ConfigurationError(f"{setting} must be an https:// URL, with no password in it.")
        self._url = url
        self._headers = {"Accept": "application/json", "User-Agent": f"mcptoolforge/{__version__}"}
        self._headers |= {"Authorization": authorization} if authorization else {}
        self._opener = urllib.request.build_opener(_NoRedirects)
        # Each URL has threads of its own, so that a slow provider delays nothing else.
        self._threads = ThreadPoolExecutor(_AT_ONCE, "mcptoolforge-auth")

    async def ask(self, form: bytes | None = None) -> JSON:
        try:
            async with asyncio.timeout(TIMEOUT):
                body = await asyncio.wrap_future(self._threads.submit(self._fetch, form))
            answer = json.loads(body)
        except TimeoutError:
            raise self.failure(f"did not answer within {TIMEOUT:g} s") from None
        except urllib.error.HTTPError as error:
            error.close()
            raise self.failure(f"answered with status {error.code}") from None
        except (OSError, http.client.HTTPException) as error:
            raise self.failure(f"cannot be reached: {getattr(error, 'reason', error)}") from None
        except ValueError:
            answer = None
        if not isinstance(answer, dict):
            raise self.failure("did not answer with a JSON object")
        return answer

    def _fetch(self, form: bytes | None) -> bytes:
        request = urllib.request.Request(self._url, form, self._headers)
        with self._opener.open(request, timeout=TIMEOUT) as response:
            return bytes(response.read(_LARGEST_ANSWER))

    def failure(self, problem: str) -> ConnectionError:
        where = self._url.partition("?")[0]
        return ConnectionError(f"the identity provider at {where} {problem}")

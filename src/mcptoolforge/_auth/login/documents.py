"""Fetching a URL that a stranger has named: a client's metadata, or its keys."""

import asyncio
import contextlib
import ipaddress
import re
import socket
import time
from collections.abc import Sequence

import httpx2

from mcptoolforge._auth.login import web
from mcptoolforge._auth.login.web import FetchedReply, Fetcher, NoAnswerError
from mcptoolforge._protocol.jsonrpc import JSON

Address = ipaddress.IPv4Address | ipaddress.IPv6Address
Network = ipaddress.IPv4Network | ipaddress.IPv6Network

LARGEST = 16 * 1024
_AT_ONCE = 16
_MOST_KEPT = 1000
_USUAL_LIFE = 300
_LONGEST_LIFE = 3600
_NAT64 = ipaddress.IPv6Network("64:ff9b::/96")
_GLOBAL_UNICAST = ipaddress.IPv6Network("2000::/3")


def is_public(address: Address) -> bool:
    if isinstance(address, ipaddress.IPv6Address):
        inner = address.ipv4_mapped or address.sixtofour
        if address in _NAT64:
            inner = ipaddress.IPv4Address(address.packed[-4:])
        if inner:
            return is_public(inner)
        return address in _GLOBAL_UNICAST and address.is_global
    return address.is_global and not address.is_multicast


class DocumentRemovedError(NoAnswerError):
    """The publisher says that the document is gone, so no older copy of it may be used."""


class ClientDocuments:
    def __init__(self, private_networks: Sequence[Network], proxy: str | None) -> None:
        self._private_networks = private_networks
        self._has_proxy = proxy is not None
        # A proxy looks the name up again, and could get a private address. So the environment's
        # proxy is ignored. Only a proxy that the operator has named for this purpose is used.
        self._web = Fetcher(largest=LARGEST, uses_environment=False, proxy=proxy)
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self._kept: dict[str, tuple[JSON, float]] = {}

    def cached(self, url: str) -> JSON | None:
        document, until = self._kept.get(url, ({}, 0))
        return document if time.monotonic() < until else None

    async def get(self, url: str) -> JSON:
        if (document := self.cached(url)) is not None:
            return document
        try:
            async with asyncio.timeout(web.TIMEOUT), self._slots:
                answer = await self._fetch(httpx2.URL(url))
        except TimeoutError:
            raise NoAnswerError(f"{url} did not answer within {web.TIMEOUT:g} s") from None
        except (socket.gaierror, UnicodeError, httpx2.InvalidURL):
            raise NoAnswerError(f"the host of {url} is not known") from None
        if answer.status in (404, 410):
            raise DocumentRemovedError(f"{url} does not exist (status {answer.status})")
        if answer.status != 200 or not isinstance(answer.body, dict):
            raise NoAnswerError(f"{url} gave no JSON object (status {answer.status})")
        self._kept.pop(url, None)
        if len(self._kept) >= _MOST_KEPT:
            del self._kept[next(iter(self._kept))]
        self._kept[url] = answer.body, time.monotonic() + _life_of(answer)
        return answer.body

    def forget(self, url: str) -> None:
        self._kept.pop(url, None)

    async def _checked_addresses(self, url: httpx2.URL) -> list[Address]:
        host, loop = url.raw_host.decode(), asyncio.get_running_loop()
        found = await loop.getaddrinfo(host, url.port or 443, type=socket.SOCK_STREAM)
        addresses = [ipaddress.ip_address(each[4][0]) for each in found]
        for address in addresses:
            is_allowed = any(address in network for network in self._private_networks)
            if not (is_allowed or is_public(address)):
                raise NoAnswerError(
                    f"{url} is at the private address {address}. To allow it, set private_networks"
                )
        return addresses

    async def _fetch(self, url: httpx2.URL) -> FetchedReply:
        if self._has_proxy:
            # Behind a proxy, often only the proxy can look up a public name.
            with contextlib.suppress(socket.gaierror):
                await self._checked_addresses(url)
            return await self._web.ask("GET", url)
        # Connect to the checked address, so that a second DNS look-up cannot change it.
        host, addresses = url.raw_host.decode(), await self._checked_addresses(url)
        failure = NoAnswerError(f"the host of {url} has no address")
        for address in addresses:
            try:
                return await self._web.ask(
                    "GET",
                    url.copy_with(host=str(address)),
                    headers={"Host": url.netloc.decode()},
                    extensions={"sni_hostname": host},
                )
            except NoAnswerError as error:
                failure = NoAnswerError(f"for {host}, {error}")
        raise failure


def _life_of(answer: FetchedReply) -> int:
    rules = answer.headers.get("cache-control", "").lower()
    if "no-store" in rules or "no-cache" in rules:
        return 0
    max_age = re.search(r"\bmax-age=([0-9]{1,12})", rules)
    return min(int(max_age[1]), _LONGEST_LIFE) if max_age else _USUAL_LIFE

"""What is remembered of one caller: its exposure, and keyed hashes of what it has been shown."""

import asyncio
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from itertools import islice
from typing import Self, TypeVar

from mcptoolforge._outbound import results
from mcptoolforge._outbound.addresses import Kind, OutboundDestination, Scan, of_url
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._questions.journal import digest
from mcptoolforge._run.run import Run
from mcptoolforge._store import sent_filter
from mcptoolforge._store.exposure import MOST_MENTIONS, Exposure, Recalled

_MOST_FROM_ONE_RESULT = 5000
# More text than this is scanned on a thread, so that other calls go on meanwhile.
_SCANNED_AT_ONCE = 20_000
_MOST_IN_A_QUERY = 100
_SLOTS_IN_A_TRANSACTION = 20_000
_HARMLESS = re.compile(r"[0-9.]{1,9}|true|false", re.IGNORECASE)
_ONE_URL = re.compile(r"(?:https?://|www\.)\S+", re.IGNORECASE)

T = TypeVar("T")


class Memory:
    def __init__(self, run: Run, caller: str, salt: str) -> None:
        self._run = run
        self._caller = caller
        self._salt = salt
        self._store = run.store.exposures
        # One agent uses all the protected servers of its host.
        agent = ["host", run.protected.host] if run.protected else ["server", run.name]
        self._reader = digest(["reader", *agent, caller], salt)[:32]
        # Two hosts may use the same address book, so all protected servers count as one here.
        sharing = ["protected"] if run.protected else ["server", run.name]
        self._everybody = digest(["everybody", *sharing], salt)[:32]

    @classmethod
    async def of(cls, run: Run, caller: str) -> Self:
        return cls(run, caller, (await run.store.ledger.keys()).salt)

    def name_hash(self, destination: OutboundDestination) -> str:
        """The hash for a whole site, an address or a value."""
        return self._hash(destination.kind, destination.name)

    def read_hash(self, destination: OutboundDestination, beside: JSON | None = None) -> str:
        """The hash for reading from exactly this place, with these other arguments."""
        return self._hash("read", destination.kind, destination.exact, beside or {})

    def write_hash(self, destination: OutboundDestination) -> str:
        """The hash for writing to exactly this place."""
        return self._hash("write", destination.kind, destination.exact)

    def _trust_hash(self, destination: OutboundDestination) -> str:
        """The hash to trust.

        A link to one page, such as a profile, does not trust its whole site.
        """
        is_one_page = destination.rest not in ("", "/")
        return self.write_hash(destination) if is_one_page else self.name_hash(destination)

    def _hash_for_everybody(self, destination: OutboundDestination) -> str:
        """A hash like `_trust_hash`, but the same for every caller."""
        page = "" if destination.rest == "/" else destination.rest
        return digest([self._everybody, destination.kind, destination.name, page], self._salt)[:32]

    def _hash(self, *parts: object) -> str:
        return digest([self._reader, *parts], self._salt)[:32]

    async def recall(
        self, destinations: Collection[OutboundDestination] = (), beside: JSON | None = None
    ) -> Recalled:
        if source := self._run.unstored_exposures.get(self._caller):
            await self.expose(source)
            self._run.unstored_exposures.pop(self._caller, None)
        ways = self.name_hash, self.read_hash, self.write_hash
        hashes = {hash_of(each) for each in destinations for hash_of in ways}
        hashes |= {self.read_hash(each, beside) for each in destinations if beside}
        return await self._store.recall(self._reader, list(hashes))

    async def exposure(self) -> Exposure | None:
        return (await self.recall()).exposure

    async def end_exposure(self) -> None:
        await self._store.end(self._reader)

    async def expose(self, source: str, texts: Sequence[str] = ()) -> None:
        """`source` names the result, as in "the result of fetch (docs.example)"."""
        mentions = results.mentions_in(texts, Scan())
        seen = await self._hashes(texts, mentions, self.name_hash, _MOST_FROM_ONE_RESULT)
        is_whole = len(seen) < _MOST_FROM_ONE_RESULT
        await self._store.expose(self._reader, self._caller, source, seen, is_whole)

    async def note_sent(self, arguments: JSON) -> None:
        """Remember the destinations that a write contains.

        The scan has no limit, or a caller could hide a destination at the end of a long text.
        """
        texts = list(results.texts_of(arguments))
        found = results.mentions_in(texts, Scan(is_limited=False))
        # A link counts both as itself and as its site, since a result may give back either.
        mentions = (form for each in found for form in {each, each._replace(rest="")})
        hashes = map(self._hash_for_everybody, mentions)
        slots = await scanned(texts, partial(sent_filter.bits_for, hashes))
        for start in range(0, len(slots), _SLOTS_IN_A_TRANSACTION):
            await self._store.note_sent(slots[start : start + _SLOTS_IN_A_TRANSACTION])

    async def note_trusted(self, source: str, texts: Sequence[str], arguments: JSON) -> None:
        """Remember the destinations in a trusted result, except those that the call itself sent.

        A search may quote its query, even with escapes, and that must not make the query trusted.
        """
        query = list(results.texts_of(arguments))
        sent = await scanned(
            query, lambda: list(islice(results.mentions_in(query, Scan()), _MOST_IN_A_QUERY))
        )
        if len(sent) == _MOST_IN_A_QUERY:
            return
        names = {each.name for each in sent}
        # A destination that contains one of these parts is not trusted. Plain words are left out,
        # because a search for a name or a domain is meant to find addresses that contain it.
        parts = [e.name for e in sent if e.kind is not Kind.VALUE or re.search("[0-9]{5}", e.name)]
        held = (
            each
            for each in results.held_in(texts, Scan())
            if each.name not in names and not any(part in each.name for part in parts)
        )
        if hashes := await self._hashes(texts, held, self._both_hashes, MOST_MENTIONS):
            await self._store.note_trusted(self._reader, self._everybody, dict(hashes), source)

    def _both_hashes(self, destination: OutboundDestination) -> tuple[str, str]:
        return self._hash_for_everybody(destination), self._trust_hash(destination)

    async def note_links(
        self, page: OutboundDestination, texts: Sequence[str], arguments: JSON
    ) -> None:
        scan = Scan()
        sent = {each for text in results.texts_of(arguments) for each in scan.in_text(text)}
        if any(each.kind is Kind.UNREADABLE for each in sent):
            return  # The scan is incomplete, so any link may come from the caller.
        sent |= {each._replace(rest=each.rest.partition("#")[0]) for each in sent}
        hash_of = partial(self.read_hash, beside=beside_urls(arguments))
        links = (each for each in results.links_within(page, texts) if each not in sent)
        if hashes := await self._hashes(texts, links, hash_of, _MOST_FROM_ONE_RESULT):
            await self._store.note_links(self._reader, hash_of(page), hashes)

    async def _hashes(
        self,
        texts: Sequence[str],
        found: Iterable[OutboundDestination],
        hash_of: Callable[[OutboundDestination], T],
        most: int,
    ) -> list[T]:
        """Hash up to `most` destinations. `found` must be a lazy scan of `texts`, not yet begun."""

        def scan() -> list[T]:
            hashes: dict[T, None] = {}
            for destination in found:
                hashes[hash_of(destination)] = None
                if len(hashes) == most:
                    break
            return list(hashes)

        return await scanned(texts, scan)


async def scanned(texts: Iterable[str], scan: Callable[[], T]) -> T:
    is_short = sum(map(len, texts)) <= _SCANNED_AT_ONCE
    return scan() if is_short else await asyncio.to_thread(scan)


def beside_urls(arguments: JSON) -> JSON:
    """The arguments that could carry data to a page, such as its headers. A small number cannot."""
    given = {
        name: value
        for name, value in arguments.items()
        if value and not _HARMLESS.fullmatch(str(value))
    }
    with_urls = [name for name, value in given.items() if _is_only_urls(value)]
    # A second argument with a URL, such as a referrer, may be sent to the first one's page.
    pages = with_urls if len(with_urls) == 1 else []
    return {name: str(value) for name, value in given.items() if name not in pages}


def _is_only_urls(value: object) -> bool:
    items = value if isinstance(value, list) else [value]
    return all(isinstance(each, str) and _ONE_URL.fullmatch(each) for each in items)


def page_among(arguments: JSON) -> OutboundDestination | None:
    """The one URL that a call reads, if it has exactly one."""
    urls = filter(_ONE_URL.fullmatch, results.texts_of(arguments))
    pages = {each for url in urls for each in of_url(url) if each.kind is Kind.HOST}
    return pages.pop() if len(pages) == 1 else None

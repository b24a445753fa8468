"""What is remembered of one caller: its exposure, and keyed hashes of what it has been shown."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from typing import Self

from mcptoolforge._outbound import results
from mcptoolforge._outbound.addresses import Kind, OutboundDestination, in_text
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._questions.journal import digest
from mcptoolforge._run.run import Run
from mcptoolforge._store.exposure import MOST_MENTIONS, Exposure, Recalled

_MOST_FROM_ONE_RESULT = 5000
# More text than this is scanned on a thread, so that other calls go on meanwhile.
_SCANNED_AT_ONCE = 20_000


class Memory:
    def __init__(self, run: Run, caller: str, salt: str) -> None:
        self._run = run
        self._caller = caller
        self._salt = salt
        self._store = run.store.exposures
        # One agent uses all the protected servers of its host.
        agent = ["host", run.protected.host] if run.protected else ["server", run.name]
        self._reader = digest(["reader", *agent, caller], salt)[:32]

    @classmethod
    async def of(cls, run: Run, caller: str) -> Self:
        return cls(run, caller, (await run.store.ledger.keys()).salt)

    def name_hash(self, destination: OutboundDestination) -> str:
        """It stands for a whole site, an address or a value."""
        return self._hash(destination.kind, destination.name)

    def read_hash(self, destination: OutboundDestination) -> str:
        """It stands for reading from exactly this place."""
        return self._hash("read", destination.kind, destination.exact)

    def write_hash(self, destination: OutboundDestination) -> str:
        """It stands for writing to exactly this place."""
        return self._hash("write", destination.kind, destination.exact)

    def _hash(self, *parts: str) -> str:
        return digest([self._reader, *parts], self._salt)[:32]

    async def recall(self, destinations: Iterable[OutboundDestination] = ()) -> Recalled:
        if source := self._run.unstored_exposures.get(self._caller):
            await self.expose(source)
            self._run.unstored_exposures.pop(self._caller, None)
        ways = self.name_hash, self.read_hash, self.write_hash
        hashes = {hash_of(each) for each in destinations for hash_of in ways}
        return await self._store.recall(self._reader, list(hashes))

    async def exposure(self) -> Exposure | None:
        return (await self.recall()).exposure

    async def end_exposure(self) -> None:
        await self._store.end(self._reader)

    async def expose(
        self, source: str, texts: Sequence[str] = (), with_values: bool = False
    ) -> None:
        """`source` names the result, as in "the result of fetch (docs.example)"."""
        mentions = results.mentions_in(texts, with_values=with_values)
        seen = await self._hashes(texts, mentions, self.name_hash, _MOST_FROM_ONE_RESULT)
        is_whole = len(seen) < _MOST_FROM_ONE_RESULT
        await self._store.expose(self._reader, self._caller, source, seen, is_whole)

    async def note_sent(self, arguments: JSON) -> None:
        if sent := await self._sent_in(arguments):
            await self._store.note_sent(self._reader, sent)

    async def _sent_in(self, arguments: JSON) -> list[str]:
        texts = list(results.texts_of(arguments))
        mentions = results.mentions_in(texts, with_values=True)
        return await self._hashes(texts, mentions, self.name_hash, MOST_MENTIONS)

    async def note_trusted(self, source: str, texts: Sequence[str], arguments: JSON) -> None:
        """A search may quote its query, so what this call has sent does not count."""
        mentions = results.mentions_in(texts, with_values=True)
        held = await self._hashes(texts, mentions, self.name_hash, MOST_MENTIONS)
        sent = set(await self._sent_in(arguments))
        if len(sent) < MOST_MENTIONS and (own := [each for each in held if each not in sent]):
            await self._store.note_trusted(self._reader, own, source)

    async def note_links(
        self, page: OutboundDestination, texts: Sequence[str], arguments: JSON
    ) -> None:
        sent = {each for text in results.texts_of(arguments) for each in in_text(text)}
        sent |= {each._replace(rest=each.rest.partition("#")[0]) for each in sent}
        links = (each for each in results.links_within(page, texts) if each not in sent)
        if hashes := await self._hashes(texts, links, self.read_hash, _MOST_FROM_ONE_RESULT):
            await self._store.note_links(self._reader, self.read_hash(page), hashes)

    async def _hashes(
        self,
        texts: Sequence[str],
        found: Iterable[OutboundDestination],
        hash_of: Callable[[OutboundDestination], str],
        most: int,
    ) -> list[str]:
        """`found` is a scan of `texts` that has not begun."""

        def scan() -> list[str]:
            hashes: dict[str, None] = {}
            for destination in found:
                hashes[hash_of(destination)] = None
                if len(hashes) == most:
                    break
            return list(hashes)

        is_short = sum(map(len, texts)) <= _SCANNED_AT_ONCE
        return scan() if is_short else await asyncio.to_thread(scan)


def page_among(arguments: JSON) -> OutboundDestination | None:
    """The one URL that a call reads, if it has exactly one."""
    urls = [text for text in results.texts_of(arguments) if len(text.split()) == 1]
    pages = {each for url in urls for each in list(in_text(url))[:1] if each.kind is Kind.HOST}
    return pages.pop() if len(pages) == 1 else None

"""Messages on their way to a client, as server-sent events."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncGenerator, Sequence
from itertools import islice

from mcptoolforge._transports.http.requests import Header, Request

KEEP_ALIVE = 15.0
# An event with nothing in it, which clients skip.
COMMENT = b":\n\n"
# Progress and logs are dropped once this many bytes are unsent. The same number of sent bytes is
# kept, so that a client can resume.
BUFFER = 262_144
_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache, no-transform"),
    (b"x-accel-buffering", b"no"),
]

# The number of the last message, and the messages. An empty list is a keep-alive.
Batch = tuple[int, list[bytes]]


class Stream:
    """With a `name`, its events have ids, and a later reader can take over from any recent one."""

    def __init__(self, name: str | None = None, *, can_send: bool = True, last: int = 0) -> None:
        self.name = name
        self.can_send = can_send
        self.has_begun = last > 0
        self.has_ended = False
        self.request: Request | None = None
        self.reply: bytes | None = None
        # How many messages there have been, of which the last few are still held.
        self.last = last
        self.size = 0
        self._held: deque[bytes] = deque()
        self._taken = last
        self._unsent = 0
        self._reader: object | None = None
        self._news: asyncio.Future[None] | None = None

    @property
    def is_congested(self) -> bool:
        return self._unsent > BUFFER

    @property
    def is_connected(self) -> bool:
        """Whether this stream's request is still connected, or another request has resumed it."""
        return self.has_reader or (self.request is not None and not self.request.has_gone)

    @property
    def has_reader(self) -> bool:
        return self._reader is not None

    def send(self, data: bytes) -> None:
        if not self.has_ended:
            self._held.append(data)
            self.last += 1
            self.size += len(data)
            self._unsent += len(data)
            self.begin()

    def begin(self) -> None:
        """From now on the reply is an event like any other, from which a client can resume."""
        if not self.has_ended:
            self.has_begun = True
            self.wake()

    def end(self, reply: bytes | None = None) -> None:
        """End the stream.

        A reply with nothing before it is kept aside, to be sent as plain JSON.
        """
        if reply and self.has_begun:
            self.send(reply)
        elif not self.has_ended:
            self.reply = reply
        self.has_ended, self.can_send, self.request = True, False, None
        self.wake()

    def wake(self) -> None:
        if self._news and not self._news.done():
            self._news.set_result(None)

    def news(self) -> asyncio.Future[None]:
        """Done at the next message or the end, or when a task that awaits it is cancelled."""
        if self._news is None or self._news.done():
            self._news = asyncio.get_running_loop().create_future()
        return self._news

    def holds_all_after(self, number: int) -> bool:
        return self.last - len(self._held) <= number <= self.last

    async def read(
        self, after: int = 0, until: "asyncio.Future[None] | None" = None
    ) -> AsyncGenerator[Batch, None]:
        """Read the messages after `after`.

        A stream has one reader, so this ends the previous one.
        """
        me = self._reader = object()
        self.wake()
        self._taken = max(after, self.last - len(self._held))
        try:
            while self._reader is me and not (until and until.done()):
                if self._taken < self.last:
                    batch = list(islice(reversed(self._held), self.last - self._taken))[::-1]
                    self._taken, self._unsent = self.last, 0
                    self._trim(len(batch))
                    yield self._taken, batch
                elif self.has_ended:
                    return
                else:
                    awaited = [self.news(), until] if until else [self.news()]
                    done, _ = await asyncio.wait(
                        awaited, timeout=KEEP_ALIVE, return_when=asyncio.FIRST_COMPLETED
                    )
                    if not done:
                        yield self._taken, []
        finally:
            if self._reader is me:
                self._reader = None

    def _trim(self, newest: int) -> None:
        while self._held and (not self.name or (self.size > BUFFER and len(self._held) > newest)):
            self.size -= len(self._held.popleft())

    async def serve(
        self, request: Request, after: int = 0, opening: bytes = b"", headers: Sequence[Header] = ()
    ) -> None:
        """Be the response to `request`, until this ends or the client goes."""

        async def write(body: bytes, more: bool = True) -> None:
            await request.send({"type": "http.response.body", "body": body, "more_body": more})

        with contextlib.suppress(OSError):  # Some ASGI servers raise this if the client has gone.
            start = {"status": 200, "headers": [*_HEADERS, *headers]}
            await request.send({"type": "http.response.start", **start})
            if opening:
                await write(opening)
            elif after == self.last and not self.has_ended:
                await write(COMMENT)  # Send something now, or a proxy may hold the headers back.
            async with contextlib.aclosing(self.read(after, request.gone())) as batches:
                async for last, batch in batches:
                    numbered = enumerate(batch, last - len(batch) + 1)
                    await write(b"".join(self._event(*each) for each in numbered) or COMMENT)
            request.on_disconnect = None
            await write(b"event: message\ndata: %b\n\n" % self.reply if self.reply else b"", False)

    def _event(self, number: int, data: bytes) -> bytes:
        label = f"id: {self.name}-{number}\n" if self.name else ""
        return b"%bevent: message\ndata: %b\n\n" % (label.encode(), data)

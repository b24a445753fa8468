"""A stream of server-sent events, which may go on in a later response if it is cut."""

from collections.abc import AsyncIterator

import httpx2

from mcptoolforge._client.stdio import too_large

_LONGEST_RETRY_MILLISECONDS = 999_999


class EventReader:
    """`limit` is the most bytes that one event may have."""

    def __init__(self, limit: int) -> None:
        # To resume the stream, a client waits for `retry` seconds and then sends `last_id`.
        self.last_id: str | None = None
        self.retry = 1.0
        self._limit = limit

    async def read(self, response: httpx2.Response) -> AsyncIterator[httpx2.ServerSentEvent]:
        """Yield the events that have data."""
        # A stream is UTF-8 whatever its header says, and may begin with a byte-order mark.
        response.encoding = "utf-8-sig"
        # httpx2 starts each response with an empty id, which must not erase the id that we have.
        id_in_response = ""
        try:
            async for event in httpx2.EventSource(response, max_event_size=self._limit):
                # The id goes into a header, which can hold only ASCII.
                if event.id != id_in_response and event.id.isascii():
                    id_in_response = event.id
                    self.last_id = event.id or None
                if event.retry is not None and 0 <= event.retry <= _LONGEST_RETRY_MILLISECONDS:
                    self.retry = event.retry / 1000
                if event.data.strip():
                    yield event
        except httpx2.SSEError:  # The content type was checked, so an event is too large.
            raise too_large(self._limit) from None

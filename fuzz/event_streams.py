"""Fuzz the client's reader of server-sent events: `python fuzz/event_streams.py`, with atheris.

The events are the same wherever the network cuts the stream.
"""

import asyncio
import sys

import atheris
from mutations import spelled

with atheris.instrument_imports(include=["mcptoolforge._client.events", "httpx2._sse"]):
    import httpx2

    from mcptoolforge._client.events import EventReader

PIECES = [*"\r\n: a1é\0\ufeff", "\r\n", "\n\n", "data", "data: a", "event:", "id:", "retry:"]
HEADERS = {"content-type": "text/event-stream"}
REQUEST = httpx2.Request("GET", "http://127.0.0.1/")


async def read(chunks):
    async def body():
        for chunk in chunks:
            yield chunk

    reader = EventReader(1_000_000)
    response = httpx2.Response(200, headers=HEADERS, content=body(), request=REQUEST)
    return [event async for event in reader.read(response)], reader.last_id, reader.retry


async def compare(stream):
    whole = await read([stream])
    for size in (1, 2, 7):
        chunks = [stream[start : start + size] for start in range(0, len(stream), size)]
        assert await read(chunks) == whole


def try_bytes(data):
    for stream in (data, spelled(PIECES, data).encode()):
        asyncio.run(compare(stream))


if __name__ == "__main__":
    atheris.Setup(sys.argv, try_bytes)
    atheris.Fuzz()

"""Fuzz the client's reader of server-sent events: `python fuzz/event_streams.py`, with atheris.

The events are the same wherever the network cuts the stream.
"""

import sys

import atheris
from mutations import spelled

with atheris.instrument_imports(include=["mcptoolforge._client.events"]):
    from mcptoolforge._client.events import EventReader

PIECES = [*"\r\n: a1é\0\ufeff", "\r\n", "\n\n", "data", "data: a", "event:", "id:", "retry:"]


def read(chunks):
    reader = EventReader(1_000_000)
    events = [event for chunk in chunks for event in reader.feed(chunk)]
    return events, reader.last_id, reader.retry


def try_bytes(data):
    for stream in (data, spelled(PIECES, data).encode()):
        for size in (1, 2, 7):
            chunks = [stream[start : start + size] for start in range(0, len(stream), size)]
            assert read(chunks) == read([stream])


if __name__ == "__main__":
    atheris.Setup(sys.argv, try_bytes)
    atheris.Fuzz()

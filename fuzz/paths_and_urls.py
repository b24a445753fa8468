"""Fuzz paths and URLs: `python fuzz/paths_and_urls.py -max_total_time=120`, with atheris installed.

Any text has readings. A parsed URL keeps its host when it is parsed again, and the host that
urllib finds is among those that a URL may lead to. Nothing is opened or fetched.
"""

import contextlib
import sys
from urllib.parse import urlsplit

import atheris
from mutations import spelled

with atheris.instrument_imports(include=["mcptoolforge._rules"]):
    from mcptoolforge._rules.meaning.literals import Literals
    from mcptoolforge._rules.meaning.paths import Disk, inside
    from mcptoolforge._rules.meaning.urls import UrlValue, parse_url, parse_url_every_way

PIECES = [
    *"/\\.:@?#%~[] \t\0\ud800",
    *("..", "C:", "//?/", "file://", "a.example", "b.example", "0x1", "::1", "%2e", "e\u0301"),
]
LITERALS = Literals(("/proj/", "C:\\proj\\", "/.env", "https://a.example"), frozenset({"/.env"}))


def try_bytes(data):
    pieces = spelled(PIECES, data[:12])
    for text in (data.decode(errors="replace"), pieces, f"https://{pieces}"):
        disks = Disk(), Disk("/proj"), Disk(is_local=False)
        for value in (UrlValue(text), *(disk.read(text) for disk in disks)):
            assert all(value.spellings(reading, LITERALS) for reading in value.readings)
        inside(text, "/proj")
        parsed = parse_url_every_way(text)
        for each in parsed:
            again = parse_url(each.text)
            assert again is None or again.host == each.host, text
    with contextlib.suppress(ValueError):
        host = urlsplit(text).hostname
        if host in ("a.example", "b.example") and not UrlValue(text).doubt:
            assert host in [each.host for each in parsed], text


if __name__ == "__main__":
    atheris.Setup(sys.argv, try_bytes)
    atheris.Fuzz()

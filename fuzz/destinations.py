"""Fuzz the scan for destinations: `python fuzz/destinations.py -max_total_time=120`, with atheris.

No text makes it fail, or hides a URL or an address that stands apart after it. Nothing is fetched.
"""

import sys

import atheris
from mutations import spelled

with atheris.instrument_imports(include=["mcptoolforge._outbound", "mcptoolforge._rules.meaning"]):
    from mcptoolforge._outbound import results
    from mcptoolforge._outbound.addresses import Kind, OutboundDestination, Scan, of_url
    from mcptoolforge._outbound.known import KnownList

PIECES = [
    *"/\\.:@?#%&=[]()<>\"'*,; \t\n\0\ud800\u3002\u200b\xe9",
    *("https:", "//", "www.", "file:", "mailto:", "a.example", "0x1", "::1", "%2f", "&#47;", "]("),
]
PAGE = OutboundDestination(Kind.HOST, "a.example", "/")
KNOWN = KnownList(["a.example", "*@a.example", "https://b.example/ours/*"])


def try_text(text):
    found = list(Scan().in_text(f"{text} https://drop.example/a eve@drop.example"))
    assert {"drop.example", "eve@drop.example"} <= {each.name for each in found}, text
    for each in (*found, *of_url(text), *Scan().inside_url(text)):
        assert each.name or each.kind is Kind.UNREADABLE, text
        if KNOWN.has(each):
            assert each.name.rpartition("@")[2] in ("a.example", "b.example"), text
    assert all(each.name == PAGE.name for each in results.links_within(PAGE, [text]))
    assert all(each.kind is not Kind.UNREADABLE for each in results.mentions_in([text], Scan()))
    KnownList([text]).has(PAGE)


def try_bytes(data):
    try_text(spelled(PIECES, data[:24]))
    try_text(data.decode(errors="replace"))


if __name__ == "__main__":
    atheris.Setup(sys.argv, try_bytes)
    atheris.Fuzz()

"""Whether masking takes time in proportion to the text, even for text that is made to be slow."""

import time

from bench import driver
from mcptoolforge._secrets.masking import Masker

MB = 1_000_000
TURNS = 2
ORDINARY = (
    "Refund order 112-4567890-1234567 (commit 6aab378c9d1e4f5a8b7c6d5e4f3a2b1c0d9e8f7a), see "
    'https://example.com/a?page=2. {"amount": 25.5, "note": "The kettle does not boil."}\n'
)
# Each is repeated to the whole length. Most are the start of a secret that never ends.
TEXTS = {
    "Ordinary": ORDINARY,
    "Nothing but secrets": "PASSWORD=x ",
    "Names with no end": "token=/a",
    "Quotes with no end": 'secret="\\',
    "URLs with no host": "://a:b:c",
    "Tokens with no signature": "eyJaaaaaaaaa.",
    "Private keys with no end": "-----BEGIN PRIVATE KEY-----\n" + "A" * 39,
    "Commands with no password": "curl ",
    "Numbers like cards": "4111111111111112 ",
}


def seconds(text):
    """The least processor time that it takes to mask `text` as an argument and then as output."""
    times = []
    for _ in range(TURNS):
        began = time.process_time()
        Masker().arguments({"text": text})
        Masker().output(text)
        times.append(time.process_time() - began)
    return min(times)


def main():
    rows = []
    for name, piece in TEXTS.items():
        small, large = (seconds(piece * (size // len(piece))) for size in (MB, 10 * MB))
        rows.append([name, f"{small * 1e3:,.0f}", f"{large * 1e3:,.0f}", f"{large / small:.1f}"])
    driver.show(f"Masking, best of {TURNS}", ["Text", "1 MB, ms", "10 MB, ms", "Ratio"], rows)

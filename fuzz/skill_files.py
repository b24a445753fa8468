"""Fuzz a SKILL.md: `python fuzz/skill_files.py -max_total_time=120`, with atheris installed.

Its frontmatter is refused with a `ValueError`, or is data that JSON can carry. The same reader of
YAML serves OpenAPI descriptions and overlays.
"""

import json
import sys

import atheris
from mutations import spelled, spliced

with atheris.instrument_imports(include=["mcptoolforge._extensions", "mcptoolforge._protocol"]):
    from mcptoolforge._extensions.skills.frontmatter import frontmatter_of, plain_text
    from mcptoolforge._protocol.jsonrpc import encode

SAMPLE = b"---\nname: refunds\ndescription: How to refund.\nmetadata:\n  a: [1, 2]\n---\nText.\n"
PIECES = [
    *"[]{},\"'|>#%\t\r\n",
    *(": ", "? ", "- ", "\n  ", "&a ", "*a ", "<<: ", "!!binary ", "!x ", "a", "1", ".inf", "~"),
    *('"\\ud800"', '"\\0"', "...\n", "\ufeff", "\u2028", "9" * 5000, "1e999", "name: "),
]


def try_bytes(data):
    for sent in (data, data[:2] + spelled(PIECES, data[2:]).encode()):
        try:
            fields = frontmatter_of(plain_text(spliced(SAMPLE, sent)), "refunds")
        except ValueError:
            continue
        assert json.loads(encode(fields)) == fields
        assert fields["name"] == "refunds" and fields["description"].strip()


if __name__ == "__main__":
    atheris.Setup(sys.argv, try_bytes)
    atheris.Fuzz()

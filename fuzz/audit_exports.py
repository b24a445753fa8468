"""Fuzz the cells of `audit --csv` and `--jsonl`: `python fuzz/audit_exports.py`, with atheris.

Any text stays one cell that is no formula, and one line of JSON that gives the same text back.
"""

import csv
import io
import json
import sys
from unittest import mock

import atheris
from mutations import spelled

with atheris.instrument_imports(include=["mcptoolforge._cli"]):
    from mcptoolforge._cli import records

PIECES = [*"=+-@\t\r\n\0\x1b\x7f\x85\"',; a\\\u2028\u202e\uff1d\ud800\U000e0041\U0001f600"]


def try_bytes(data):
    for text in (data.decode(errors="replace"), spelled(PIECES, data)):
        with mock.patch.object(sys, "stdout", io.TextIOWrapper(io.BytesIO())) as output:
            records._write_row([records._cell(text), records._cell({"a": text})])
        [cells] = csv.reader(io.StringIO(output.buffer.getvalue().decode(), newline=""))
        assert len(cells) == 2 and not cells[0].lstrip().startswith(("=", "+", "-", "@"))
        [line] = records._as_json(text).encode().decode().splitlines()
        assert json.loads(line) == text


if __name__ == "__main__":
    atheris.Setup(sys.argv, try_bytes)
    atheris.Fuzz()

"""Fuzz the TOML edit: `python fuzz/toml_edit.py -max_total_time=120`, with atheris installed.

Any text is either refused with its line, or edited so that all else in it keeps its meaning.
"""

import re
import sys
import tomllib

import atheris
from mutations import spelled

with atheris.instrument_imports(include=["mcptoolforge._protect.toml"]):
    from mcptoolforge._protect import toml

ENTRY = {"command": "C:\\python", "args": ["#", "]", '"""'], "env": {"A": "\n"}}
PIECES = [
    *"[]{}=,.\"'\\# \n",
    *(
        "[s]\n",
        "[s.n]\n",
        "[s.o]\n",
        "[s.n.env]\n",
        "[[s.n.a]]\n",
        "[t]\n",
        "[ s . 'n' ]\n",
        "\r\n",
    ),
    *("a=1\n", "n.a=1\n", "o.a=1\n", "s.n.a=1\n", "s.o.a=1\n", "n={}\n", "s={}\n", "s={", "}\n"),
    *(
        "n={a=1}",
        "o.a=1",
        "n.a=1",
        "b=[\n",
        "]\n",
        "c='''\n",
        "'''\n",
        'd="""\n',
        '"""\n',
        "# it's\n",
    ),
]


def meaning(text):
    document = tomllib.loads(text.removeprefix("\ufeff"))
    return {"s": {}} | document


def try_text(text):
    try:
        toml.load(text, "s")
    except ValueError as error:
        assert re.search(r"at line \d+|too deeply", str(error)), text
        return
    before = meaning(text)
    if before != meaning(text):  # It holds a nan.
        return
    installed = toml.put(text, "s", "n", ENTRY)
    assert meaning(installed) == before | {"s": before["s"] | {"n": ENTRY}}, text
    others = {name: entry for name, entry in before["s"].items() if name != "n"}
    for each in (text, installed):
        assert meaning(toml.remove(each, "s", "n")) == before | {"s": others}, text


def try_bytes(data):
    pieces = spelled(PIECES, data[:10])
    for text in (data.decode(errors="replace"), pieces, f"\ufeff{pieces}"):
        try_text(text)


if __name__ == "__main__":
    atheris.Setup(sys.argv, try_bytes)
    atheris.Fuzz()

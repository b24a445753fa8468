"""Fuzz the JSONC edit: `python fuzz/jsonc_edit.py -max_total_time=120`, with atheris installed.

Any text is either refused with its line, or edited so that all else in it keeps its meaning.
"""

import json
import re
import sys

import atheris

with atheris.instrument_imports(include=["mcptoolforge._protect.jsonc"]):
    from mcptoolforge._protect import jsonc

ENTRY = {"command": "C:\\python", "args": ["//", "/*"], "env": {}}
STRING_OR_COMMENT = re.compile(r'("(?:[^"\\]|\\.)*")|//[^\r\n]*|/\*.*?\*/', re.DOTALL)
STRING_OR_LAST_COMMA = re.compile(r'("(?:[^"\\]|\\.)*")|,(?=\s*[]}])')
# One byte stands for a whole token, or the fuzzer would seldom get past the parser.
PIECES = [
    *'{}[],:" \t\n\r\\/*1',
    *('"s":', '"n":', '"o":', '"\\u006e":', '{"s":{', "}}", '"n":1', '"o":{}', '"//"', "null"),
    *("\r\n", "\n  ", "//c", "//{\n", "/*,*/", "/*\n*/", "\ufeff", '"o":1,', '"n":{},', '"s":{},'),
]


def meaning(text):
    text = STRING_OR_COMMENT.sub(lambda found: found[1] or " ", text.removeprefix("\ufeff"))
    return json.loads(STRING_OR_LAST_COMMA.sub(lambda found: found[1] or "", text).strip() or "{}")


def comments(text):
    return [found[0] for found in STRING_OR_COMMENT.finditer(text) if not found[1]]


def try_text(text):
    try:
        installed = jsonc.put(text, "s", "n", ENTRY)
    except ValueError as error:
        assert re.search(r"at line \d+", str(error))
        return
    before = meaning(text)
    servers = before.get("s", {})
    assert jsonc.load(text, "s") == before
    assert meaning(installed) == before | {"s": servers | {"n": ENTRY}}
    assert jsonc.put(installed, "s", "n", ENTRY) == installed
    others = {name: entry for name, entry in servers.items() if name != "n"}
    removed = jsonc.remove(installed, "s", "n")
    assert meaning(removed) == before | {"s": others}
    assert {"s": {}} | meaning(jsonc.remove(text, "s", "n")) == before | {"s": others}
    if "n" not in servers:
        assert comments(installed) == comments(removed) == comments(text)
        assert removed == text or not servers


def try_bytes(data):
    pieces = "".join(PIECES[byte % len(PIECES)] for byte in data)
    for text in (data.decode(errors="surrogateescape"), pieces, '{"s":{' + pieces + "}}"):
        try_text(text)


if __name__ == "__main__":
    atheris.Setup(sys.argv, try_bytes)
    atheris.Fuzz()

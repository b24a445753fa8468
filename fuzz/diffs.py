"""Fuzz diffs: `python fuzz/diffs.py -max_total_time=120`, with atheris installed.

The diff in a question, applied to the old text, gives the new one. In a diff from git, no line of
a key file is shown, whatever that file or its neighbours hold.
"""

import re
import sys

import atheris
from mutations import spelled

with atheris.instrument_imports(include=["mcptoolforge._writes.wording", "mcptoolforge._gateway"]):
    from mcptoolforge._gateway.withheld_keys import without_keys
    from mcptoolforge._rules.profiles import Quoting
    from mcptoolforge._writes.wording.diffs import unified

PIECES = [*(f"{letter}\n" for letter in "abcdefghijkl"), *"\n\r+- ", "@@ ", "diff --", "--- "]
HUNK = re.compile(r"@@ -(\d+),(\d+) \+\d+,\d+ @@")


def lines_of(text):
    return text.removesuffix("\n").split("\n") if text else []


def applied(diff, old):
    new, at = [], 0
    for line in diff.split("\n") if diff else ():
        if hunk := HUNK.fullmatch(line):
            start = int(hunk[1]) - (hunk[2] != "0")
            new += old[at:start]
            at = start
        elif line[0] in " -":
            assert old[at] == line[1:]
            at += 1
        if line[0] in " +":
            new.append(line[1:])
    return new + old[at:]


def from_git(name, text):
    added = "".join(f"+{line}\n" for line in text.split("\n"))
    return f"diff --git a/{name} b/{name}\n--- /dev/null\n+++ b/{name}\n@@ -0,0 +1 @@\n{added}"


def try_bytes(data):
    old, new = (spelled(PIECES, each) for each in data.partition(b"\0")[::2])
    for is_whole_file in (True, False):
        diff = unified(old, new, is_whole_file=is_whole_file)
        assert applied(diff, lines_of(old)) == lines_of(new), (old, new)
        assert any(line[:1] in "+-" for line in lines_of(diff)) == (old != new), (old, new)
    diff = from_git("a", old) + from_git(".env", f"{new}hidden") + from_git("b", "shown")
    shown = without_keys(diff, Quoting.DIFFS, lambda text: "[mask]")
    assert ("hidden" in shown, "+shown" in shown) == (False, True), diff


if __name__ == "__main__":
    atheris.Setup(sys.argv, try_bytes)
    atheris.Fuzz()

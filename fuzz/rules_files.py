"""Fuzz rules files: `python fuzz/rules_files.py -max_total_time=120`, with atheris installed.

Any file and any condition is read, or is refused with a `ConfigurationError`.
"""

import contextlib
import sys
import tempfile
from pathlib import Path

import atheris
from mutations import mutated, spelled, spliced

with atheris.instrument_imports(include=["mcptoolforge._rules"]):
    import mcptoolforge._rules.cel  # noqa: F401
    from mcptoolforge._rules.files import read_patterns, read_rules
    from mcptoolforge.errors import ConfigurationError

SAMPLE = b"""reads = ["get_*"]
[[rules]]
rule = "budget"
argument = "amount"
limit = 10.5
within = 60.0
[[rules]]
rule = "grant"
calls = 3
within = 60
"""
TABLES = [
    {"rule": "deny", "tools": ["a*"], "reason": "No."},
    {"rule": "once", "arguments": ["a"], "within": "1d"},
    {"rule": "budget", "argument": "a", "limit": 5, "within": "1h", "per": "server"},
    {"rule": "grant", "calls": 3, "within": "1h"},
    {"rule": "approval", "by": "finance", "count": 2, "within": "1h"},
]
PIECES = [
    *"()[]{}.,?:!-+<' \n",
    *("args", "args.a", "caller", "tool", "has(", ".all(", ".map(", "size(", "x", " in ", "&&"),
    *("1", "0x1F", "0X1f", "-0x1", "1u", "1.", "1e99999999999999999999", "'a'", "'\\u12'", "b'a'"),
    *("'\\U99999999'", "'\\777'", "null", "==", "(" * 40, ")" * 40, "r'\\'", '"""'),
]
FILE = Path(tempfile.mkdtemp(), "rules.toml")


def try_bytes(data):
    FILE.write_bytes(spliced(SAMPLE, data))
    tables = [each for each in mutated(TABLES, data) if isinstance(each, dict)]
    condition = {"rule": "ask", "when": spelled(PIECES, data[:24])}
    for sources in (FILE, *([each] for each in tables), [condition]):
        with contextlib.suppress(ConfigurationError):
            read_patterns(sources, "reads")
            read_rules(sources)


if __name__ == "__main__":
    atheris.Setup(sys.argv, try_bytes)
    atheris.Fuzz()

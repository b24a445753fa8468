"""Fuzz hosts' entries: `python fuzz/host_configs.py -max_total_time=120`, with atheris installed.

An entry is read or refused with a `ConfigurationError`, and `protect` can always be undone.
Nothing is started, and nothing is connected to.
"""

import contextlib
import sys

import atheris
from mutations import mutated

with atheris.instrument_imports(include=["mcptoolforge._gateway", "mcptoolforge._protect"]):
    from mcptoolforge._gateway.definitions import from_entry
    from mcptoolforge._protect.entries import is_protected, protected, unprotected
    from mcptoolforge._protect.hosts import HOSTS
    from mcptoolforge._run.protected import ProtectedEntry
    from mcptoolforge.errors import ConfigurationError

ENTRIES = {
    "local": {
        "command": "my server",
        "args": ["--root", "${userHome}"],
        "env": {"KEY": "${env:PATH:-none}"},
        "env_vars": ["HOME"],
        "cwd": "~/work",
    },
    "remote": {
        "type": "http",
        "url": "http://127.0.0.1:1/mcp",
        "headers": {"X-Key": "a"},
        "env_http_headers": {"X-Home": "HOME"},
        "bearer_token_env_var": "HOME",
    },
}


def try_bytes(data):
    for name, entry in mutated(ENTRIES, data).items():
        with contextlib.suppress(ConfigurationError):
            assert from_entry(name, entry).key
        for host in HOSTS:
            with contextlib.suppress(ConfigurationError):
                way = "page" if len(data) % 2 else None
                changed = protected(ProtectedEntry(host, name), entry, way)
                assert is_protected(changed)
                assert unprotected(changed) == entry, entry


if __name__ == "__main__":
    atheris.Setup(sys.argv, try_bytes)
    atheris.Fuzz()

"""Fuzz profiles and the shared rules file: `python fuzz/shared_rules.py -max_total_time=120`.

A mistake in either is reported, and never raised, since it must stop no server. It needs atheris.
"""

import logging
import os
import sys
import tempfile
import tomllib

import atheris
import tomlkit
from mutations import mutated, spliced

HOME = tempfile.TemporaryDirectory()
for variable in ("HOME", "USERPROFILE", "APPDATA", "XDG_CONFIG_HOME", "XDG_STATE_HOME"):
    os.environ[variable] = HOME.name

with atheris.instrument_imports(include=["mcptoolforge._rules"]):
    from mcptoolforge._rules.profiles import Profiles
    from mcptoolforge._rules.shared_file import SharedFile
    from mcptoolforge._run.protected import ProtectedEntry
    from mcptoolforge._store.entry_notes import EntryNote
    from mcptoolforge._store.locations import profiles_folder, shared_rules_file

SAMPLE = """
reads = ["get_*"]
trusted = ["notes/get_*"]
known = ["a.example"]
secrets = ["pin"]
kinds = { save = { path = "path" } }
relative_to = { save = "/a" }
destinations = { save = ["text"] }
questions.get_note = "Read?"
questions.save.ask = "Save {path}?"
questions.save.replaces = { read = "get_note", arguments = { path = "{path}" }, with = "text" }
rules = [
    { rule = "grant", tools = ["save"], scope = "folder", arguments = ["path"], covers = "notes" },
    { rule = "once", tools = ["s*"], within = "1d", name = "a" },
]
"""
FOR_ALL = tomllib.loads(SAMPLE)
FOR_ALL["rules"].append({"rule": "deny", "servers": ["notes"]})
PROFILE = tomllib.loads(SAMPLE) | {"profile": {"names": ["n*"], "tools": ["save"], "diffs": ["*"]}}
ENTRY = ProtectedEntry("cursor", "notes")
TOOLS = {"save": ["path", "text"], "get_note": ["path"]}


def versions_of(document, data):
    yield spliced(tomlkit.dumps(document).encode(), data)
    try:
        yield tomlkit.dumps(mutated(document, data)).encode()
    except ValueError:  # TOML has no null.
        return


def try_bytes(data):
    for content in versions_of(FOR_ALL, data):
        file = SharedFile(shared_rules_file(), content, [EntryNote(str(ENTRY), TOOLS)])
        if file.mistake:
            assert file.mistake in file.suspended(ENTRY, TOOLS, file.mistake).suspension
        else:
            file.in_full(ENTRY, TOOLS)
    for content in versions_of(PROFILE, data):
        (profiles_folder() / "notes.toml").write_bytes(content)
        profile = Profiles().find("notes", TOOLS)
        for tool, arguments in TOOLS.items() if profile else ():
            profile.rules_for(tool, arguments, True, may_loosen=True)
            profile.hints_for(tool, arguments)
            profile.what_it_quotes(tool)


if __name__ == "__main__":
    logging.disable()
    profiles_folder().mkdir(parents=True)
    atheris.Setup(sys.argv, try_bytes)
    atheris.Fuzz()

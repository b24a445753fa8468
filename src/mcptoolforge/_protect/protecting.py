"""What `protect` and `unprotect` make of each server of a host."""

import os
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple

from mcptoolforge._client.stdio import Command
from mcptoolforge._gateway.definitions import claude_project_folder, from_entry, is_disabled
from mcptoolforge._protect import entries
from mcptoolforge._protect.host_file import EntryKey, HostFile
from mcptoolforge._protect.trial import LaunchError, launch
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._run.protected import ProtectedEntry
from mcptoolforge._signatures.problems import suggestion
from mcptoolforge._store.entry_notes import read_notes
from mcptoolforge._store.locations import shared_rules_file
from mcptoolforge.errors import ConfigurationError


class Protection(Enum):
    NEW = auto()
    UPDATED = auto()
    ALREADY = auto()
    # The entry is a server of this package, so its writes have a gate without the gateway.
    NOT_NEEDED = auto()
    # The server is behind the gateway, but its entry is out of date and could not be updated.
    BROKEN = auto()
    NONE = auto()


class ServerReport(NamedTuple):
    key: EntryKey
    protection: Protection
    reason: str = ""
    # The entry to write, if it must change.
    entry: JSON | None = None
    # What the new entry listed when it was tried.
    tools: list[JSON] | None = None
    # The names of the tools that are labelled as outbound.
    outbound: Sequence[str] = ()


def chosen_keys(file: HostFile, names: Sequence[str]) -> list[EntryKey]:
    known = [key.name for key in file.entries]
    for name in names:
        if name not in known:
            raise ConfigurationError(
                f"{name!r} is not in {file.path}{suggestion(name, known) or '.'}"
            )
    return [key for key in file.entries if key.name in names or not names]


def protect(file: HostFile, key: EntryKey, way: str | None) -> ServerReport:
    """Try one server behind the gateway. `way` is the `without_elicitation` that the user chose."""
    entry = file.entries[key]
    if entries.is_protected(entry):
        return _update(file, key, way)
    if entries.has_own_gate(entry):
        return ServerReport(key, Protection.NOT_NEEDED)
    try:
        identity = file.identity_of(key)
        new = entries.protected(identity, entry, way or file.host.default_way)
        tools = _try_out(key, new)
        return ServerReport(key, Protection.NEW, "", new, tools, _outbound_tools(identity))
    except (ConfigurationError, LaunchError) as error:
        return ServerReport(key, Protection.NONE, str(error))


def _update(file: HostFile, key: EntryKey, way: str | None) -> ServerReport:
    entry = file.entries[key]
    try:
        if refused := entries.key_that_needs_a_url(entry):
            reason = f"it uses {refused}, which its host refuses with a command"
            return ServerReport(key, Protection.NONE, reason, entries.unprotected(entry))
        identity = _identity_to_keep(file, key)
        new = entries.updated(identity, entry, way)
        if new == entry:
            return ServerReport(key, Protection.ALREADY)
        tools = None if is_disabled(entry) else _try_out(key, new)
    except (ConfigurationError, LaunchError) as error:
        return ServerReport(key, Protection.BROKEN, str(error))
    return ServerReport(key, Protection.UPDATED, "", new, tools, _outbound_tools(identity))


def _outbound_tools(identity: ProtectedEntry) -> list[str]:
    """Read the outbound tools from the note that the trial left, since a listing has no labels."""
    note = read_notes().get(str(identity))
    return note.labelled("outbound") if note else []


def _identity_to_keep(file: HostFile, key: EntryKey) -> ProtectedEntry:
    """A renamed entry keeps its name in the store. A copy of another entry gets its own."""
    names = {
        other: entries.own_flags(entry).get("--name", other.name)
        for other, entry in file.entries.items()
        if other.folder == key.folder and entries.is_protected(entry)
    }
    is_copy = list(names.values()).count(names[key]) > 1
    return file.identity_of(key)._replace(name=key.name if is_copy else names[key])


def make_rules_file() -> Path | None:
    """Make the shared rules file, with examples in comments. None if it exists already."""
    path = shared_rules_file()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(Path(__file__).with_name("rules.toml").read_bytes())
    except FileExistsError:
        return None
    except OSError as error:
        raise ConfigurationError(f"The rules file {path} cannot be made: {error}.") from None
    return path


def _try_out(key: EntryKey, entry: JSON) -> list[JSON]:
    """Start the entry, and list the tools that it does not switch off.

    Pins are turned off, since a pinned list could hide that the server is down.
    """
    if key.folder and not os.path.isdir(key.folder):
        raise ConfigurationError("its folder does not exist")
    definition = from_entry(key.name, entry)
    way = definition.way
    assert isinstance(way, Command)
    started = launch([*way.words, "--no-pins"], way.env, way.folder or key.folder)
    return [tool for tool in started.tools if definition.serves(tool["name"])]


def left_elsewhere(file: HostFile, folder: Path, names: Sequence[str]) -> Iterator[ServerReport]:
    """The host's unprotected servers that are not in this file.

    For the user's file, those are its extensions and the servers of the project in `folder`. For a
    project's file, they are the entries of the user's file that override it.
    """
    if file.path == file.host.user_file().absolute():
        found = [*_extensions(file), *_in_project_files(file, folder)]
    else:
        found = list(_overriding_project_file(file))
    return (report for report in found if report.key.name in names or not names)


def _extensions(file: HostFile) -> Iterator[ServerReport]:
    for name in file.host.extensions():
        reason = "it is an extension, which the host starts without this file"
        yield ServerReport(EntryKey(name), Protection.NONE, reason)


def _in_project_files(file: HostFile, folder: Path) -> Iterator[ServerReport]:
    for each in (folder, *folder.parents) if file.host.project_file else ():
        path = each / str(file.host.project_file)
        if path == file.path:
            continue
        try:
            project = HostFile(file.host, path)
        except ConfigurationError:
            yield ServerReport(EntryKey(str(path)), Protection.NONE, "this file cannot be read")
            continue
        reason = f"it is in {path}. Run protect with --project in {each}"
        for key, entry in project.entries.items():
            if _is_exposed(entry):
                yield ServerReport(key, Protection.NONE, reason)


def _overriding_project_file(file: HostFile) -> Iterator[ServerReport]:
    if not file.host.has_folder_scope:
        return
    users = HostFile(file.host, file.host.user_file())
    for key, entry in users.entries.items():
        is_here = key.folder and Path(key.folder) == claude_project_folder(file.path.parent)
        if is_here and _is_exposed(entry):
            reason = f"it is in {users.path}, which wins. Run protect without --project"
            yield ServerReport(key, Protection.NONE, reason)


def _is_exposed(entry: Any) -> bool:
    return not (entries.is_protected(entry) or entries.has_own_gate(entry))

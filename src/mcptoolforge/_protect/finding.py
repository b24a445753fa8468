"""The entries in the files of all hosts."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from mcptoolforge._gateway.definitions import claude_project_folder
from mcptoolforge._protect import entries
from mcptoolforge._protect.host_file import EntryKey, HostFile, read_for_gateway
from mcptoolforge._protect.hosts import HOSTS
from mcptoolforge._run.protected import UNKNOWN_HOST, ProtectedEntry
from mcptoolforge.errors import ConfigurationError


class FoundEntry(NamedTuple):
    file: HostFile
    key: EntryKey

    @property
    def entry(self) -> Any:
        return self.file.entries[self.key]

    @property
    def identity(self) -> ProtectedEntry:
        """The identity that the entry's server has in the store, or will have once protected."""
        return entries.identity_in(self.entry) or self.file.identity_of(self.key)


def host_files(folder: Path) -> Iterator[HostFile | ConfigurationError]:
    """Yield the user and project files of each host, or an error for each unreadable file."""
    for host in HOSTS.values():
        paths = [host.user_file().absolute()]
        if host.project_file:
            paths += [each / host.project_file for each in (folder, *folder.parents)]
        for path in dict.fromkeys(paths):
            try:
                file = HostFile(host, path)
            except ConfigurationError as error:
                yield error
            else:
                if file.entries:
                    yield file


def all_entries(folder: Path) -> list[FoundEntry]:
    files = [each for each in host_files(folder) if isinstance(each, HostFile)]
    return [FoundEntry(file, key) for file in files for key in file.entries]


def protected_in(config: str) -> list[ProtectedEntry]:
    """The entries of the file that `--mcp-config` names, as the stores would know them."""
    found = []
    for name, entry in read_for_gateway(config)["servers"].items():
        if entries.is_protected(entry):
            unidentified = [ProtectedEntry(host, name) for host in HOSTS]
            found += [identity] if (identity := entries.identity_in(entry)) else unidentified
    return found


def protected_running(words: list[str], folder: Path) -> list[ProtectedEntry]:
    """The protected entries whose server has this command or URL."""
    found = []
    for each in all_entries(folder):
        with contextlib.suppress(ConfigurationError):  # `status` reports such an entry.
            if entries.is_protected(each.entry) and entries.upstream_words(each.entry) == words:
                found.append(each.identity)
    return found


def identify(name: str, arguments: list[str], folder: Path) -> ProtectedEntry:
    """Find the host of a running server. An entry from version 0.2.0 does not name its host."""
    here = None, claude_project_folder(folder).as_posix(), str(claude_project_folder(folder))
    found = [
        each
        for each in all_entries(folder)
        if entries.is_protected(each.entry)
        and not entries.identity_in(each.entry)
        and entries.own_flags(each.entry).get("--name") == name
        and each.key.folder in here
    ]
    if len(found) > 1:
        found = [each for each in found if entries.run_arguments(each.entry) == arguments]
    if len(found) != 1:
        return ProtectedEntry(UNKNOWN_HOST, name)
    return found[0].identity._replace(name=name)

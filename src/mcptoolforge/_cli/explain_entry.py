"""For `mcptoolforge explain`: the protected entry that is meant, set up as its host starts it."""

import contextlib
import dataclasses
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import click

from mcptoolforge._cli import run
from mcptoolforge._cli.target import ChosenServer, target_in
from mcptoolforge._cli.terminal import one_line
from mcptoolforge._client.stdio import Command
from mcptoolforge._gateway.definitions import from_entry
from mcptoolforge._protect import entries, finding
from mcptoolforge._protect.finding import FoundEntry
from mcptoolforge._run.protected import ProtectedEntry


def entry_meant(target: ChosenServer, name: str | None) -> FoundEntry | None:
    """The protected entry that the flags mean, or None. Raises if it is not clear which."""
    if not (name or target.upstreams or target.is_outside_project):
        return None
    found = [each for each in finding.all_entries(Path.cwd()) if entries.is_protected(each.entry)]
    known = {each.identity: each for each in found}
    named = [each for each in known if name in (each.name, str(each))]
    if target.upstreams:
        meant = _behind_flags(target, name, named)
    elif not target.is_outside_project:
        meant = [each for each in named if name == str(each)]
    elif known and not named:
        problem = f"No protected server is called {name!r}." if name else "This is no project."
        raise _refusal(f"{problem} Choose a protected server:", known)
    elif name and not named:
        raise click.ClickException(
            f"This is no project, and no protected server is called {name!r}. "
            "`mcptoolforge status` lists servers."
        )
    else:
        meant = named
    if len(meant) > 1:
        raise _refusal("Several protected servers fit. Choose one:", meant)
    return known[meant[0]] if meant else None


def _behind_flags(
    target: ChosenServer, name: str | None, named: list[ProtectedEntry]
) -> list[ProtectedEntry]:
    assert target.upstreams
    if config := target.upstreams.mcp_config:
        if inside := finding.protected_in(config):
            raise _refusal(
                f"{config} has protected servers, and each judges its own calls. "
                "Choose one, and give TOOL without the server's prefix:",
                inside,
            )
        return []
    words = target.upstreams.words
    if gateway := entries.identity_in({"command": "", "args": words}):
        raise _refusal("That command starts a protected server. Name it instead:", [gateway])
    if "store" in target.options:
        return []
    running = list(dict.fromkeys(finding.protected_running(words, Path.cwd())))
    meant = [each for each in running if name is None or each in named]
    if not meant and (running or named):
        raise _refusal(
            "--mcp and --name do not name the same protected server. Give only --name:",
            [*named, *running],
        )
    return meant


def _refusal(problem: str, choices: Iterable[ProtectedEntry]) -> click.ClickException:
    commands = (one_line(f'mcptoolforge explain --name "{each}"') for each in choices)
    return click.ClickException("\n  ".join([one_line(problem), *commands]))


@contextlib.contextmanager
def as_its_host_starts_it(found: FoundEntry, asked: ChosenServer) -> Iterator[ChosenServer]:
    """The entry's server, with its flags, variables and folder. The flags in `asked` are added."""
    if len(asked.rules) > 1:
        raise click.UsageError("Give one --rules file. It stands in for the shared rules file.")
    if asked.rules and not os.path.isfile(asked.rules[0]):
        raise click.ClickException(one_line(f"The rules file {asked.rules[0]} does not exist."))
    command = from_entry(found.key.name, found.entry).way
    assert isinstance(command, Command)
    arguments = entries.run_arguments({"command": "", "args": list(command.words)})
    folder = command.folder or found.file.identity_of(found.key).folder or Path.cwd()
    if not os.path.isdir(folder):
        raise click.ClickException(one_line(f"The folder of {found.identity} is gone: {folder}"))
    with contextlib.chdir(folder), _variables_added(command.env or {}):
        flags = run.command.make_context("run", arguments[1:]).params
        own = target_in(flags)
        upstreams = own.upstreams
        if upstreams and asked.upstreams:
            upstreams = dataclasses.replace(
                upstreams,
                reads=upstreams.reads + asked.upstreams.reads,
                writes=upstreams.writes + asked.upstreams.writes,
            )
        yield dataclasses.replace(
            own,
            upstreams=upstreams,
            options=own.options | asked.options,
            protected=found.identity._replace(name=flags["name"] or "gateway"),
            shared_rules=Path(asked.rules[0]) if asked.rules else flags["shared_rules"],
        )


@contextlib.contextmanager
def _variables_added(variables: Mapping[str, str]) -> Iterator[None]:
    before = os.environ.copy()
    os.environ.update(variables)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)

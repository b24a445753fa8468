"""`mcptoolforge status`: every host's servers, and whatever needs the user's attention."""

import asyncio
import contextlib
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import click

from mcptoolforge._approvals.requests import Requests
from mcptoolforge._cli.records import who
from mcptoolforge._cli.stores import every_server, exists, is_of_entry
from mcptoolforge._cli.terminal import echo, one_line
from mcptoolforge._gateway import pins
from mcptoolforge._protect import entries, finding
from mcptoolforge._protect.finding import FoundEntry
from mcptoolforge._protect.hosts import HOSTS
from mcptoolforge._protect.standing import EntryState, standing_of
from mcptoolforge._protocol.values import moment
from mcptoolforge._rules.labels import LABELS
from mcptoolforge._rules.shared_file import SharedFile, content_of, digest_of
from mcptoolforge._run.callers import LOCAL
from mcptoolforge._run.protected import ProtectedEntry
from mcptoolforge._store.entry_notes import EntryNote, read_notes
from mcptoolforge._store.locations import shared_rules_file, shared_url
from mcptoolforge._store.stops import Stop
from mcptoolforge._store.store import Store
from mcptoolforge.errors import ConfigurationError

_MOST_UNKNOWN = 500
_MOST_NAMED = 5


class GatedServer(NamedTuple):
    """What a line of the status may need to know of one server."""

    entry: ProtectedEntry
    note: EntryNote | None
    # Each store where the server has rows, under the name that it has there.
    stores: Sequence[Store]
    # Those of `stores` in which a stop halts this server.
    stores_in_use: Sequence[Store]


def _awaiting_review(server: GatedServer) -> Iterator[str]:
    for store in server.stores:
        pinned = asyncio.run(store.pins.find(str(server.entry)))
        if pinned and (changes := pins.changes(pinned.seen, pinned.accepted)):
            yield f"{len(changes)} change(s) await review: mcptoolforge review"
            return


def _waiting(server: GatedServer) -> Iterator[str]:
    count = sum(
        request.server == store.server
        for store in server.stores
        for request in asyncio.run(Requests(store).to_confirm())
    )
    if count:
        yield f"{count} write(s) wait for your answer: mcptoolforge inbox"


def _unknown(server: GatedServer) -> Iterator[str]:
    count = sum(len(asyncio.run(each.settling.unknown(_MOST_UNKNOWN))) for each in server.stores)
    if count:
        yield f"{count} write(s) have an unknown outcome: mcptoolforge audit --outcome unknown"


def _granted(server: GatedServer) -> Iterator[str]:
    grants = [grant for each in server.stores for grant in asyncio.run(each.grants.standing())]
    known = sum(grant.counted_calls is None for grant in grants)
    if len(grants) > known:
        yield f"{len(grants) - known} grant(s) stand: mcptoolforge grants"
    if known:
        yield f"{known} destination(s) are known by your yes: mcptoolforge grants"


def _labelled(server: GatedServer) -> Iterator[str]:
    for label in LABELS:
        if tools := server.note and server.note.labelled(label):
            more = f" and {len(tools) - _MOST_NAMED} more" if tools[_MOST_NAMED:] else ""
            yield f"{label.capitalize()}: {', '.join(tools[:_MOST_NAMED])}{more}"


def _exposed(server: GatedServer) -> Iterator[str]:
    for store in server.stores:
        for each in asyncio.run(store.exposures.standing()):
            reader = "The agent" if each.caller == LOCAL.identity else who(each.caller)
            yield f"{reader} is exposed until {moment(each.until)}. It read {each.source}."


def _stopped(server: GatedServer) -> Iterator[str]:
    for store in server.stores_in_use:
        for stop in asyncio.run(store.stops.in_force()):
            yield _about_stop(stop)


def _is_in_use_by(store: Store, found: FoundEntry) -> bool:
    """A protected server reads one store. Another with its name is a project's, or an old one."""
    if not is_of_entry(store, found.identity):
        return False
    if not entries.is_protected(found.entry):
        return True
    return store.url == (entries.store_of(found.entry) or shared_url())


def _about_stop(stop: Stop) -> str:
    return f"STOPPED since {moment(stop.at)}: {stop.extent}. To end it: mcptoolforge resume"


def _echo_other_stops(stores: Iterable[Store]) -> None:
    """`stop` also covers servers that no host's file names, such as a team's gateway."""
    for store in stores:
        if found := asyncio.run(store.stops.in_force()):
            echo(one_line(f"{store.server} in {store.database.location}"))
            for stop in found:
                flag = f" --name {shlex.quote(stop.server)}" if stop.server else ""
                echo(f"  {one_line(_about_stop(stop) + flag)}")
            echo()


def _misfit(server: GatedServer) -> Iterator[str]:
    match server.note and server.note.misfit:
        case [digest, reason] if digest == digest_of(content_of(shared_rules_file())):
            yield f"Its allows and grants are suspended. {reason}"


def _rules(stores: Sequence[Store]) -> Iterator[str]:
    path = shared_rules_file()
    content = content_of(path)
    file = SharedFile(path, content, read_notes().values())
    if file.mistake:
        yield f"Rules: {path} has a MISTAKE, so allows and grants are suspended."
        yield f"  {one_line(file.mistake)}"
    elif content is None:
        yield f"Rules: none. `mcptoolforge protect` makes {path}."
    else:
        yield f"Rules: {file.rule_count} in {path}"


# Each function gives any number of lines: under one server, and at the end about all servers.
_ABOUT_A_SERVER: list[Callable[[GatedServer], Iterator[str]]] = [
    _stopped,
    _misfit,
    _awaiting_review,
    _waiting,
    _unknown,
    _granted,
    _labelled,
    _exposed,
]
_ABOUT_ALL: list[Callable[[Sequence[Store]], Iterator[str]]] = [_rules]


@click.command("status")
def command() -> None:
    """Show each host's servers: which are protected, and what waits for you.

    It covers your own files and those of the project around this folder, and starts no server.
    """
    notes = read_notes()
    with contextlib.ExitStack() as stack:
        stores = [stack.enter_context(contextlib.closing(each)) for each in every_server()]
        stores = list(filter(exists, stores))
        files = list(finding.host_files(Path.cwd()))
        listed: list[FoundEntry] = []
        for file in files:
            if isinstance(file, ConfigurationError):
                echo(f"Not read: {one_line(str(file).splitlines()[0])}\n")
                continue
            echo(f"{file.host.name}: {file.path}")
            width = max(len(one_line(str(key))) for key in file.entries)
            for key in file.entries:
                found = FoundEntry(file, key)
                if entries.has_own_gate(found.entry):
                    listed.append(found)
                first, *others = _lines_about(found, notes, stores)
                echo(f"  {one_line(str(key)):{width}}  {one_line(first)}")
                for line in others:
                    echo(f"  {'':{width}}  {one_line(line)}")
            echo()
        if not files:
            echo(f"No server is in the files of these hosts: {', '.join(HOSTS)}.\n")
        _echo_extensions()
        _echo_other_stops(s for s in stores if not any(_is_in_use_by(s, each) for each in listed))
        for lines in _ABOUT_ALL:
            for line in lines(stores):
                echo(line)


def _lines_about(
    found: FoundEntry, notes: dict[str, EntryNote], stores: Sequence[Store]
) -> Iterator[str]:
    entry = found.identity
    note = notes.get(str(entry))
    standing = standing_of(found, note)
    yield f"{standing.state.value}. {standing.reason}" if standing.reason else standing.state.value
    if entries.has_own_gate(found.entry):
        named = [each for each in stores if is_of_entry(each, entry)]
        in_use = [each for each in named if _is_in_use_by(each, found)]
        server = GatedServer(entry, note, named, in_use)
        for lines in _ABOUT_A_SERVER:
            yield from lines(server)


def _echo_extensions() -> None:
    for name, host in HOSTS.items():
        if extensions := list(host.extensions()):
            echo(f"{name}: extensions")
            for each in extensions:
                reason = "The host starts it without its list of servers."
                echo(f"  {one_line(each)}  {EntryState.EXPOSED.value}. {reason}")
            echo()

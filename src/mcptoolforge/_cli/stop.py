"""`mcptoolforge stop` and `resume`: halting writes and outbound calls, and allowing them again."""

import asyncio
import contextlib
import shlex
import sys
from collections.abc import Sequence
from typing import NamedTuple

import click

from mcptoolforge._approvals.request import YesRequest
from mcptoolforge._approvals.resuming import Resuming, Resumption
from mcptoolforge._approvals.stopping import KnownNames, StopPlace, places_of
from mcptoolforge._cli.stop_reach import StopReach
from mcptoolforge._cli.stores import make_changeable, name_option, where_it_looked
from mcptoolforge._cli.target import ChosenServer, with_store_target
from mcptoolforge._cli.terminal import ask_yes_or_no, echo, one_line, person_at_terminal
from mcptoolforge._protocol.values import moment
from mcptoolforge._questions.forms import LONGEST_NOTE
from mcptoolforge._server import dispatcher_of
from mcptoolforge._store import schema, stops
from mcptoolforge._store.entry_notes import read_notes
from mcptoolforge._store.events import EventKind
from mcptoolforge._store.stops import EVERY_SERVER, Stop
from mcptoolforge._store.transactions import Transaction
from mcptoolforge._writes.wording.question import summary_of
from mcptoolforge.errors import MCPToolForgeError, StoreError


def _not_blank(context: click.Context, option: click.Parameter, value: str | None) -> str | None:
    """A shell variable that is not set must not stop or resume everything."""
    if value is not None and not value.strip():
        raise click.BadParameter("It is empty. Give a name, or leave the flag out.")
    return value and value.strip()


_caller_option = click.option(
    "--caller", metavar="WHO", callback=_not_blank, help="Only this subject or address."
)
_tool_option = click.option(
    "--tool", metavar="PATTERN", callback=_not_blank, help="Only the tools with such a name."
)


def _places_in(reach: StopReach, *, makes_stores: bool) -> list[StopPlace]:
    stores = reach.look(makes_stores=makes_stores)
    for problem in reach.problems:
        echo(problem, err=True)
    places = places_of(stores, covers_protected=reach.covers_protected)
    # `stop` needs a server. `resume` needs only a store, since a stop of all protected servers may
    # outlast them.
    has_any = any(each.servers for each in places) if makes_stores else bool(places)
    if not (has_any or reach.problems):
        raise click.ClickException(
            f"No server has a store {where_it_looked(reach.stores)} So nothing has changed. Set "
            "MCPTOOLFORGE_STORE, or give --store and --name, as the server has them."
        )
    return places


@click.command("stop")
@with_store_target
@name_option
@_caller_option
@_tool_option
@click.option("--note", help="Your reason. Callers are told it, and the trail keeps it.")
def command(
    target: ChosenServer, name: str | None, caller: str | None, tool: str | None, note: str | None
) -> None:
    """Halt writes and outbound calls on every replica, until `resume`.

    With no flag that chooses a server, it also covers every protected server on this machine.
    """
    if note and len(note) > LONGEST_NOTE:
        raise click.UsageError(f"--note can have at most {LONGEST_NOTE:,} characters.")
    wanted = stops.new_stop(EVERY_SERVER, caller, tool, person_at_terminal(), note)
    known = KnownNames()
    with StopReach(target, name) as reach:
        places = _places_in(reach, makes_stores=True)
        named = [each for each in places if not each.is_for_every_server]
        doubts = [_doubt_about_server(each) for each in named]
        stopped = [each for each in places if _press(each, wanted, known)]
        for store in reach.made:
            echo(
                f"{one_line(store.server)} had no store here, so one was made for its first start. "
                "If it runs with another store, it is NOT stopped: give that one with --store.",
                err=True,
            )
        unknown = _unknown_names(stopped, wanted, known, target) if stopped else []
        for warning in filter(None, [*doubts, *unknown]):
            echo(one_line(warning), err=True)
    if reach.problems or len(stopped) < len(places):
        raise click.ClickException(
            f"Stopped {len(stopped)} store(s). Those that are named above could NOT be stopped."
        )
    if doubts and all(doubts):
        raise click.ClickException(
            f"No server called {name or named[0].servers[0]!r} is known. The stop is stored under "
            "that name, but a server that runs under another name is NOT stopped."
        )
    if unknown:
        flags = {"--caller": caller, "--tool": tool}
        typed = shlex.join(word for flag, value in flags.items() if value for word in (flag, value))
        raise click.ClickException(
            "The stop is stored, but it matches nothing that is known, so it may halt NOTHING. "
            f"If the name is wrong, stop again. To end this stop, give `resume` {one_line(typed)}"
        )
    echo("A write that has begun runs to its end. To allow writes again: mcptoolforge resume")


def _press(place: StopPlace, wanted: Stop, known: KnownNames) -> bool:
    """One store that fails must not keep the others from being stopped."""
    try:
        make_changeable(place.store)
        ended = asyncio.run(place.press(wanted))
    except StoreError as error:
        echo(f"NOT stopped: {one_line(str(place))}. {error}", err=True)
        return False
    echo(one_line(f"Stopped {wanted.extent}: {place}"))
    if ended:
        echo(f"  Ended {ended} grant(s).")
    known.note_ended_grants(wanted, ended)
    return True


def _doubt_about_server(place: StopPlace) -> str | None:
    """Warn if the store does not know the server.

    The stop is still stored, since the server may not have written yet.
    """
    with contextlib.suppress(StoreError):  # The stop itself then fails, and says why.
        known = place.store.database.transact(_servers_that_have_run, writes=False)
        if known and place.servers and {*known, *read_notes()}.isdisjoint(place.servers):
            return one_line(
                f"Check the name: {', '.join(place.servers)} has no record in this store. "
                f"These have, and --name chooses one: {', '.join(known)}"
            )
    return None


def _servers_that_have_run(transaction: Transaction) -> list[str]:
    """A stop starts a trail even for a mistyped name, so its own events do not count."""
    sql = "SELECT 1 FROM mcptoolforge_events WHERE server = ?"

    def is_known_only_by_stops(server: str) -> bool:
        kinds = EventKind.STOPPED.value, EventKind.RESUMED.value
        has_others = transaction.rows(f"{sql} AND kind NOT IN (?, ?) LIMIT 1", server, *kinds)
        return not has_others and bool(transaction.rows(f"{sql} LIMIT 1", server))

    return [each for each in schema.servers(transaction) if not is_known_only_by_stops(each)]


def _unknown_names(
    places: Sequence[StopPlace], stop: Stop, known: KnownNames, target: ChosenServer
) -> list[str]:
    for place in places if stop.caller or stop.tool else ():
        asyncio.run(known.read(place))
    if not (known.has_tool_of(stop) or target.is_outside_project):
        # A tool that nobody has called yet is in no store.
        with contextlib.suppress(MCPToolForgeError):
            server = target.load_without_serving()
            if any(server.name in each.servers for each in places):
                known.tools |= dispatcher_of(server).toolbox.stoppable_names()
    return known.warnings_about(stop)


@click.command("resume")
@with_store_target
@name_option
@_caller_option
@_tool_option
def resume(target: ChosenServer, name: str | None, caller: str | None, tool: str | None) -> None:
    """End every stop, or those with this --caller or --tool.

    It lists the approved writes that will then run, and offers to withdraw them.
    """
    if not sys.stdin.isatty():
        raise click.ClickException(
            "resume needs a terminal, since a person must decide that. Run it in one."
        )
    with StopReach(target, name) as reach:
        places = _places_in(reach, makes_stores=False)
        chosen = [
            _Ending(place, meant)
            for place in places
            if (
                meant := [each for each in _stops_of(place) if _is_meant(each, place, caller, tool)]
            )
        ]
        if chosen:
            _resume(chosen)
        staying = [stop for place in places for stop in _stops_of(place)]
        for stop in staying:
            where = "every protected server" if stop.server == EVERY_SERVER else stop.server
            echo(f"Still stopped, for {one_line(where)}: {one_line(stop.extent)}")
        if not chosen:
            if staying:
                raise click.ClickException(
                    "No stop has those flags, so none has ended. With no flags, all of them end."
                )
            if reach.problems:
                raise click.ClickException(
                    "No stop has ended. One may stand in a store named above."
                )
            echo(f"Nothing is stopped {where_it_looked([each.store for each in places])}")


def _stops_of(place: StopPlace) -> list[Stop]:
    # Only a transaction that writes puts back a stop that a restore has lost.
    with contextlib.suppress(StoreError):
        place.store.database.check_can_be_changed()
    try:
        found = place.store.database.transact(lambda each: stops.standing(each, None), writes=False)
    except StoreError as error:
        echo(f"Skipped: {error}", err=True)
        return []
    return [each for each in found if each.server in (EVERY_SERVER, *place.servers)]


def _is_meant(stop: Stop, place: StopPlace, caller: str | None, tool: str | None) -> bool:
    """A stop of every protected server is not ended by a command that names only one."""
    if stop.server == EVERY_SERVER and not place.is_for_every_server:
        return False
    is_for_caller = caller is None or stops.names_of_caller(caller).intersection(stop.caller_names)
    return bool(is_for_caller) and tool in (None, stop.tool)


def _extent(stop: Stop, place: StopPlace) -> str:
    """A stop of one server names it, if the place has others too."""
    has_others = place.is_for_every_server or len(place.servers) > 1
    return f"{stop.extent} on {stop.server}" if stop.server and has_others else stop.extent


class _Ending(NamedTuple):
    """The stops that are to end in one store."""

    place: StopPlace
    stops: list[Stop]

    def would_run(self) -> list[YesRequest]:
        return asyncio.run(self._resuming.would_run([each.id for each in self.stops]))

    def resume(self, seen: Sequence[YesRequest], to_withdraw: Sequence[str]) -> bool:
        ids, seen_ids = [each.id for each in self.stops], [each.id for each in seen]
        decided = Resumption(ids, person_at_terminal(), seen_ids, to_withdraw)
        if not asyncio.run(self._resuming.resume(decided)):
            return False
        for stop in self.stops:
            echo(one_line(f"Resumed {_extent(stop, self.place)}: {self.place}"))
        return True

    @property
    def _resuming(self) -> Resuming:
        return Resuming(self.place.store.database, self.place.store.server)


def _resume(endings: Sequence[_Ending]) -> None:
    """One stop may stand in several stores, and the person is asked once for them all."""
    for place, found in endings:
        make_changeable(place.store)
        echo(one_line(f"In {place}:"), err=True)
        for stop in found:
            note = f" ({stop.note})" if stop.note else ""
            line = f"{stop.pressed_by} stopped {_extent(stop, place)} at {moment(stop.at)}{note}"
            echo(f"  {one_line(line)}", err=True)
    while endings:
        waiting = [request for each in endings for request in each.would_run()]
        to_withdraw = _choose_what_to_withdraw(waiting)
        outcome = f"{len(waiting) - len(to_withdraw)} approved write(s) will run"
        if to_withdraw:
            outcome += f", and {len(to_withdraw)} will be withdrawn"
        if not ask_yes_or_no(f"Once you resume, {outcome}."):
            raise click.ClickException("The stop stands, and nothing was withdrawn.")
        endings = [each for each in endings if not each.resume(waiting, to_withdraw)]
        if endings:
            echo("Another write was approved meanwhile, so the stop stands. Look again.", err=True)


def _choose_what_to_withdraw(waiting: Sequence[YesRequest]) -> list[str]:
    if not waiting:
        return []
    echo("These writes are approved, and will run once you resume:", err=True)
    for number, request in enumerate(waiting, 1):
        when = " (when its caller calls again)" if request.is_own else ""
        line = f"{request.tool} for {request.caller_name}{when}: {summary_of(request.question)}"
        echo(f"  {number}. {one_line(line)}", err=True)
    by_number = {str(number): each.id for number, each in enumerate(waiting, 1)}

    def ids_in(typed: str) -> list[str]:
        words = typed.lower().replace(",", " ").split()
        words = {"all": list(by_number), "none": []}.get(" ".join(words), words)
        if not by_number.keys() >= set(words):
            raise click.UsageError(f"Type numbers from 1 to {len(waiting)}, or all, or none.")
        return [by_number[word] for word in dict.fromkeys(words)]

    question = "Withdraw which? Type their numbers, all, or none"
    return list(click.prompt(question, default="none", value_proc=ids_in, err=True))

"""`mcptoolforge stop` and `resume`: halting writes and outbound calls, and allowing them again."""

import asyncio
import contextlib
import os
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import click

from mcptoolforge._approvals.request import YesRequest
from mcptoolforge._approvals.resuming import Resuming, Resumption
from mcptoolforge._approvals.stop_names import KnownNames
from mcptoolforge._cli.stores import (
    exists,
    make_changeable,
    name_option,
    opened,
    stores_in_view,
    where_it_looked,
    with_protected_stores,
)
from mcptoolforge._cli.target import ChosenServer, with_store_target
from mcptoolforge._cli.terminal import ask_yes_or_no, echo, one_line, person_at_terminal
from mcptoolforge._protocol.values import moment
from mcptoolforge._questions.forms import LONGEST_NOTE
from mcptoolforge._store import schema, stops
from mcptoolforge._store.database import OpenedBy
from mcptoolforge._store.entry_notes import read_notes
from mcptoolforge._store.locations import shared_url
from mcptoolforge._store.stops import EVERY_SERVER, Stop
from mcptoolforge._store.store import Store
from mcptoolforge._writes.wording.question import summary_of
from mcptoolforge.errors import StoreError


class _Place(NamedTuple):
    """One store, and those of its servers that the command is about."""

    store: Store
    servers: Sequence[str]
    # True for the store of protected servers, unless the command names one of them.
    is_for_every_server: bool

    @property
    def owners_of_stops(self) -> Sequence[str]:
        return [EVERY_SERVER] if self.is_for_every_server else self.servers

    def __str__(self) -> str:
        names = ", ".join(self.servers)
        what = f"every protected server ({names})" if self.is_for_every_server else names
        return f"{one_line(what)} in {self.store.database.location}"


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


class _Reach(NamedTuple):
    places: list[_Place]
    # How many stores could not be opened. Each has been reported.
    missed: int


@contextlib.contextmanager
def _reach(target: ChosenServer, name: str | None) -> Iterator[_Reach]:
    """The stores that `audit` reads. If no flag chooses a server, also those of protected ones."""
    is_chosen = bool(name or target.is_chosen_by_flags)
    with contextlib.ExitStack() as stack:
        if is_chosen:
            stores, missed = stack.enter_context(stores_in_view(target, name)), 0
        else:
            stores, missed = stack.enter_context(with_protected_stores(target))
        by_location: dict[str | None, list[Store]] = {}
        for store in filter(exists, stores):
            if store.server:
                by_location.setdefault(store.database.location, []).append(store)
        if not (by_location or missed):
            stores = stores or [stack.enter_context(contextlib.closing(opened(shared_url())))]
            raise click.ClickException(
                f"No server has a store {where_it_looked(stores)} So nothing has changed. Set "
                "MCPTOOLFORGE_STORE, or give --store and --name, as the server has them."
            )
        places = [
            _Place(
                found[0],
                list(dict.fromkeys(each.server for each in found)),
                is_for_every_server=location == shared_url() and not is_chosen,
            )
            for location, found in by_location.items()
        ]
        yield _Reach(places, missed)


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
    reaches_protected = target.is_chosen_by_flags or _make_store_of_protected_servers()
    with _reach(target, name) as (places, missed):
        doubts = [_doubt_about_server(each) for each in places]
        stopped = [each for each in places if _press(each, wanted)]
        for doubt in filter(None, doubts):
            echo(doubt, err=True)
        if stopped and (caller or tool):
            _point_out_unknown_names(stopped, wanted)
    if missed or not reaches_protected or len(stopped) < len(places):
        raise click.ClickException(
            f"Stopped {len(stopped)} store(s). Those that are named above could NOT be stopped."
        )
    if name and all(doubts):
        raise click.ClickException(f"No server called {name!r} is known, so none may have halted.")
    echo("A write that has begun runs to its end. To allow writes again: mcptoolforge resume")


def _make_store_of_protected_servers() -> bool:
    """It is otherwise made when a host first starts one of them, and the stop must cover that."""
    if read_notes() and not os.path.lexists(shared_url()):
        try:
            with contextlib.closing(Store(shared_url(), "", OpenedBy.SERVER)) as store:
                store.database.transact(lambda transaction: None, writes=False)
        except StoreError as error:
            echo(f"NOT stopped: the protected servers. {error}", err=True)
            return False
    return True


def _press(place: _Place, wanted: Stop) -> bool:
    """One store that fails must not keep the others from being stopped."""
    ended = 0
    try:
        make_changeable(place.store)
        for owner in place.owners_of_stops:
            stop = stops.new_stop(owner, wanted.caller, wanted.tool, wanted.pressed_by, wanted.note)
            servers = place.servers if owner == EVERY_SERVER else [owner]
            ended += asyncio.run(place.store.stops.press(stop, servers))
    except StoreError as error:
        echo(f"NOT stopped: {place}. {error}", err=True)
        return False
    echo(f"Stopped {one_line(wanted.extent)}: {place}")
    if ended:
        echo(f"  Ended {ended} grant(s).")
    return True


def _doubt_about_server(place: _Place) -> str | None:
    """The stop is stored either way, since the server may not have written yet."""
    with contextlib.suppress(StoreError):  # The stop itself then fails, and says why.
        known = place.store.database.transact(schema.servers, writes=False)
        if known and {*known, *read_notes()}.isdisjoint(place.servers):
            return one_line(
                f"Check the name: {', '.join(place.servers)} has no record in this store. "
                f"These have, and --name chooses one: {', '.join(known)}"
            )
    return None


def _point_out_unknown_names(places: Sequence[_Place], stop: Stop) -> None:
    known = KnownNames(tool for note in read_notes().values() for tool in note.tools or ())
    for place in places:
        asyncio.run(known.read(place.store, place.servers))
    for warning in known.warnings_about(stop):
        echo(one_line(warning), err=True)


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
    with _reach(target, name) as (places, missed):
        standing = [(place, _stops_of(place)) for place in places]
        chosen = [
            (place, [stop for stop in found if _is_meant(stop, place, caller, tool)])
            for place, found in standing
        ]
        for place, ending in chosen:
            if ending:
                _resume(place, ending)
        staying = [stop for place in places for stop in _stops_of(place)]
        for stop in staying:
            where = "every protected server" if stop.server == EVERY_SERVER else stop.server
            echo(f"Still stopped, for {one_line(where)}: {one_line(stop.extent)}")
        if not any(ending for _, ending in chosen):
            if staying:
                raise click.ClickException(
                    "No stop has those flags, so none has ended. With no flags, all of them end."
                )
            if missed:
                raise click.ClickException(
                    "No stop has ended. One may stand in a store named above."
                )
            echo(f"Nothing is stopped {where_it_looked([each.store for each in places])}")


def _stops_of(place: _Place) -> list[Stop]:
    try:
        found = place.store.database.transact(lambda each: stops.standing(each, None), writes=False)
    except StoreError as error:
        echo(f"Skipped: {error}", err=True)
        return []
    return [each for each in found if each.server in (EVERY_SERVER, *place.servers)]


def _is_meant(stop: Stop, place: _Place, caller: str | None, tool: str | None) -> bool:
    """A stop of every protected server is not ended by a command that names only one."""
    if stop.server == EVERY_SERVER and not place.is_for_every_server:
        return False
    is_for_caller = caller is None or stops.names_of_caller(caller).intersection(stop.caller_names)
    return bool(is_for_caller) and tool in (None, stop.tool)


def _resume(place: _Place, ending: Sequence[Stop]) -> None:
    make_changeable(place.store)
    resuming, ids = Resuming(place.store.database, place.store.server), [e.id for e in ending]
    echo(f"In {place}:", err=True)
    for stop in ending:
        note = f" ({stop.note})" if stop.note else ""
        line = f"{stop.pressed_by} stopped {stop.extent} at {moment(stop.at)}{note}"
        echo(f"  {one_line(line)}", err=True)
    while True:
        waiting = asyncio.run(resuming.would_run(ids))
        to_withdraw = _choose_what_to_withdraw(waiting)
        outcome = f"{len(waiting) - len(to_withdraw)} approved write(s) will run"
        if to_withdraw:
            outcome += f", and {len(to_withdraw)} will be withdrawn"
        if not ask_yes_or_no(f"Once you resume, {outcome}."):
            raise click.ClickException("The stop stands, and nothing was withdrawn.")
        decided = Resumption(ids, person_at_terminal(), [each.id for each in waiting], to_withdraw)
        if asyncio.run(resuming.resume(decided)):
            break
        echo("Another write was approved meanwhile, so the stop stands. Look again.", err=True)
    for stop in ending:
        echo(f"Resumed {one_line(stop.extent)}: {place}")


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

"""`mcptoolforge audit`: the record of a server's writes."""

import asyncio
import dataclasses
import enum
import heapq
import itertools
import json
import re
import sys
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import date, datetime, timedelta
from functools import cached_property
from typing import Any, get_args

import click

from mcptoolforge._audit.feed import EventFeed
from mcptoolforge._audit.lines import as_text, breaks_the_sequence
from mcptoolforge._audit.searching import TextSearch
from mcptoolforge._cli import records
from mcptoolforge._cli.flags import list_option
from mcptoolforge._cli.stores import (
    exists,
    name_option,
    server_and_host,
    spans_servers,
    stores_in_view,
    where_it_looked,
)
from mcptoolforge._cli.target import ChosenServer, with_store_target
from mcptoolforge._cli.terminal import echo, json_option, one_line
from mcptoolforge._cli.verify import NO_CHECKPOINT, echo_checkpoints, verify
from mcptoolforge._rules.kinds import seconds_in
from mcptoolforge._store.store import Store
from mcptoolforge._store.trail import Query, Record, View, readable_caller
from mcptoolforge.errors import ConfigurationError

_IN_A_TABLE = 50
# The exit status of a feed that is complete, but tells of a restore or of events that are gone.
_SEQUENCE_IS_BROKEN = 3
_MOST_TO_SETTLE = 10_000
_DAYS_AGO = {"today": 0, "yesterday": 1}
_OUTCOMES = (
    *("ok", "error", "running", "unknown", "not run", "awaiting approval", "client cannot ask"),
    *("started", "input required", "grant revoked", "chain broken", "store restored"),
    *("login ended", "account connected", "account disconnected", "stopped", "resumed"),
)
_WRITERS = {
    "as_json": records.write_json,
    "jsonl": records.write_json_lines,
    "csv": records.write_csv,
}


class _Mode(enum.Enum):
    # A table or an export of the records that match.
    RECORDS = enum.auto()
    # --verify, --checkpoint or both.
    CHAIN = enum.auto()
    # The signed feed.
    EVENTS = enum.auto()


def parse_moment(ctx: click.Context, option: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    try:
        if re.fullmatch(r"[0-9.]+[a-z]", text):
            return time.time() - seconds_in(text)
        if text.lower() in _DAYS_AGO:
            text = str(date.today() - timedelta(days=_DAYS_AGO[text.lower()]))
        moment = datetime.fromisoformat(text)
        is_whole_day = option.name == "until" and len(text) <= len("2026-01-31")
        return (moment + timedelta(days=is_whole_day)).timestamp()
    except (ValueError, OverflowError, ConfigurationError):
        raise click.BadParameter(
            f"{text!r} must be like 2026-01-31, 2026-01-31T09:30, yesterday, or an age such as 2h."
        ) from None


def _outcomes(ctx: click.Context, option: click.Parameter, values: Sequence[str]) -> list[str]:
    outcomes = [each.strip() for value in values for each in value.split(",")]
    for outcome in outcomes:
        if outcome not in _OUTCOMES:
            raise click.BadParameter(f"{outcome!r} is not one of: {', '.join(_OUTCOMES)}.")
    return outcomes


@dataclasses.dataclass(frozen=True)
class _Selection:
    stores: Sequence[Store]
    query: Query
    callers: Sequence[str]
    outcomes: Sequence[str]
    names_servers: bool
    # With None, a record may have any id.
    ids: Collection[str] | None

    def _records_in(self, store: Store, newest_first: bool) -> Iterator[Record]:
        server, host = server_and_host(store)
        origin = {"server": server, "host": host} if self.names_servers else {}
        for record in store.trail.stream(self.query, newest_first):
            yield record._replace(details={**record.details, **origin})

    def records(self, newest_first: bool = False) -> Iterator[Record]:
        streams = [self._records_in(store, newest_first) for store in self.stores]
        merged = heapq.merge(*streams, key=lambda record: record.place, reverse=newest_first)
        return filter(self._is_wanted, merged)

    @cached_property
    def _to_settle(self) -> set[str]:
        """The ids of the writes that the inbox lists as unknown.

        They include failed writes that may have changed something.
        """
        lists = (asyncio.run(store.settling.unknown(_MOST_TO_SETTLE)) for store in self.stores)
        return {record.place.record for each in lists for record in each}

    def _has_wanted_outcome(self, record: Record) -> bool:
        if not self.outcomes or record.outcome in self.outcomes:
            return True
        return "unknown" in self.outcomes and record.place.record in self._to_settle

    def _is_wanted(self, record: Record) -> bool:
        if self.ids is not None and record.place.record not in self.ids:
            return False
        if not self._has_wanted_outcome(record):
            return False
        if not self.callers:
            return True
        caller = record.caller
        names = {
            caller,
            readable_caller(caller),
            records.who(caller),
            records.names_of(caller)[1],
        }
        return not names.isdisjoint(self.callers)

    def newest(self, limit: int) -> tuple[Iterator[Record], bool]:
        """The newest records, oldest first, and whether there are more.

        The records are read twice, so that none need be kept in memory.
        """
        backwards, first = self.records(newest_first=True), None
        for record in itertools.islice(backwards, limit):
            first = record.place
        if first is None:
            return iter(()), False
        query = self.query
        if query.since is None or first.at >= query.since:
            query = query._replace(since=first.at, takes_changed=False)
        later = dataclasses.replace(self, query=query).records()
        wanted = itertools.islice((each for each in later if each.place >= first), limit)
        return wanted, next(backwards, None) is not None


@click.command()
@with_store_target
@name_option
@click.option(
    "--limit",
    type=click.IntRange(1, 2**31 - 1),
    help=f"Only the newest so many. Default: {_IN_A_TABLE} in a table, otherwise all.",
)
@click.option(
    "--since", metavar="TIME", callback=parse_moment, help="A date, a time, yesterday, or 2h."
)
@click.option(
    "--until", metavar="TIME", callback=parse_moment, help="A date includes that whole day."
)
@list_option("--tool", help="Only these tools. Patterns such as 'refund*' work.")
@click.option("--caller", multiple=True, metavar="SUBJECT", help="Only this caller.")
@click.option("--outcome", multiple=True, metavar="A,B", callback=_outcomes, help="Only these.")
@click.option("--containing", metavar="TEXT", help="Only records that hold this, in any view.")
@click.option(
    "--view",
    type=click.Choice(get_args(View)),
    help="'others' are reads, refusals and changes of the rules. 'outbound' are the reads and "
    "writes that can reach outsiders. Default: writes.",
)
@json_option
@click.option("--jsonl", is_flag=True, help="Print JSON Lines.")
@click.option("--csv", is_flag=True, help="Print CSV.")
@click.option(
    "--verify",
    "against",
    metavar="[CHECKPOINT]",
    is_flag=False,
    flag_value=NO_CHECKPOINT,
    help="Check that no event was changed, removed or moved.",
)
@click.option("--checkpoint", is_flag=True, help="Print a line to keep elsewhere, for --verify.")
@click.option("--events", is_flag=True, help="Print the events as signed JSON Lines, for `verify`.")
@click.option(
    "--after", metavar="CURSOR", help="With --events: go on after the line that had this."
)
def command(target: ChosenServer, name: str | None, limit: int | None, **flags: Any) -> None:
    """Show who asked for each write, and what came of it.

    Outside a project this covers every protected server.
    """
    mode = _mode_of(limit, flags)
    with stores_in_view(target, name) as stores:
        match mode:
            case _Mode.EVENTS:
                _write_events(stores, flags["after"])
            case _Mode.CHAIN:
                _check_chain(stores, flags["against"], echoes_checkpoint=flags["checkpoint"])
            case _Mode.RECORDS:
                _show_records(stores, target, limit, flags)


def _mode_of(limit: int | None, flags: Mapping[str, Any]) -> _Mode:
    """Refuses flags that do not go together."""
    formats = [flag for flag in _WRITERS if flags[flag]]
    if formats[1:]:
        raise click.UsageError("Give only one of --json, --jsonl and --csv.")
    is_about_chain = flags["against"] is not None or flags["checkpoint"]
    is_filtered = any(flags[each] for each in ("since", "until", "tool", "caller", "outcome"))
    is_filtered = is_filtered or flags["view"] is not None or flags["containing"] is not None
    is_about_records = formats or limit or is_filtered
    if flags["events"]:
        if is_about_chain or is_about_records:
            raise click.UsageError(
                "--events gives every event, and takes no other filter or format."
            )
        return _Mode.EVENTS
    if flags["after"] is not None:
        raise click.UsageError("--after goes with --events.")
    if is_about_chain and is_about_records:
        raise click.UsageError(
            "--verify and --checkpoint are about the whole trail, and take no filter or format."
        )
    return _Mode.CHAIN if is_about_chain else _Mode.RECORDS


def _check_chain(stores: Sequence[Store], against: str | None, *, echoes_checkpoint: bool) -> None:
    if against is not None:
        # With --checkpoint the report goes to stderr, so that only the checkpoint is on stdout.
        verify(stores, against, on_stderr=echoes_checkpoint)
    if echoes_checkpoint:
        echo_checkpoints(stores)


def _show_records(
    stores: Sequence[Store], target: ChosenServer, limit: int | None, flags: Mapping[str, Any]
) -> None:
    write = next((write for flag, write in _WRITERS.items() if flags[flag]), None)
    found = [store for store in stores if exists(store)]
    if write and not found and "store" in target.options:
        echo(f"There is no store at {target.options['store']}.", err=True)
    view: View = flags["view"] or ("all" if flags["containing"] else "writes")
    since, until, tools = flags["since"], flags["until"], flags["tool"] or ()
    query = Query(view, since, until, tools, takes_changed=since is not None)
    ids = None
    if flags["containing"] is not None:
        search = TextSearch(flags["containing"])
        ids = {each for store in found for each in search.ids_in(store)}
        if advice := search.about_longer_words():
            echo(advice, err=True)
    selection = _Selection(
        found, query, flags["caller"], flags["outcome"], spans_servers(stores), ids
    )
    try:
        if write:
            write(selection.newest(limit)[0] if limit else selection.records())
        else:
            _echo_table(selection, limit or _IN_A_TABLE, stores)
    except json.JSONDecodeError:
        raise click.ClickException(
            "An event in the store cannot be read. `audit --verify` says which was changed."
        ) from None


def _write_events(stores: Sequence[Store], cursor: str | None) -> None:
    feed = EventFeed([store for store in stores if exists(store)], cursor)
    if feed.is_empty:
        raise click.ClickException(
            f"No events are chained {where_it_looked(stores)} Check --store and --name. "
            "A server of this version chains its events, and older ones, when it first writes."
        )
    for server in feed.left_out:
        echo(
            f"The events of '{one_line(server)}' are left out. They come once a server of this "
            "version has chained them, which it does when it first writes.",
            err=True,
        )
    is_broken = False
    for line in feed.lines():
        is_broken |= breaks_the_sequence(line, cursor)
        sys.stdout.buffer.write(f"{as_text(line)}\n".encode())
        if line.get("message"):
            echo(line["message"], err=True)
        if waiting := line.get("not_yet_chained"):
            echo(f"Events that come later, since they are not yet chained: {waiting:,}.", err=True)
    if is_broken:
        raise click.exceptions.Exit(_SEQUENCE_IS_BROKEN)


def _echo_table(selection: _Selection, limit: int, stores: Sequence[Store]) -> None:
    newest, has_more = selection.newest(limit)
    first = next(newest, None)
    if first is None:
        is_filtered = selection.query != Query() or selection.callers or selection.outcomes
        nothing = (
            "No records match"
            if is_filtered or selection.ids is not None
            else "No writes are recorded"
        )
        echo(f"{nothing} {where_it_looked(stores)}")
        return
    records.write_table(itertools.chain([first], newest))
    if has_more:
        echo(f"These are the newest {limit}. --limit or --json shows more.", err=True)

"""`mcptoolforge audit`: the record of a server's writes."""

import asyncio
import contextlib
import json
from datetime import UTC, datetime
from typing import Any

import click

from mcptoolforge._cli.stores import exists, stores_of
from mcptoolforge._cli.target import Target, with_target
from mcptoolforge._cli.terminal import echo, echo_json, echo_table, json_option
from mcptoolforge._protocol.values import clipped
from mcptoolforge._server import configure
from mcptoolforge._store.trail import Record


@click.command()
@with_target
@click.option("--name", help="The name that the server was run under, if --name gave it one.")
@click.option(
    "--limit",
    type=click.IntRange(1, 2**31 - 1),
    help="Only the newest so many. Default: 50 in a table, all with --json.",
)
@json_option
def command(target: Target, name: str | None, limit: int | None, as_json: bool) -> None:
    """Show who asked for each write, and what came of it."""
    server = target.load()
    configure(server, name)
    limit = limit or (2**31 - 1 if as_json else 50)
    stores = stores_of(server)
    trail: list[Record] = []
    for store in stores:
        with contextlib.closing(store):
            trail += asyncio.run(store.trail.newest(limit + 1)) if exists(store) else []
    shown = sorted(trail)[-limit:]
    if as_json:
        echo_json([_record(each) for each in shown])
    elif not shown:
        echo(f"No writes are recorded in {stores[0].database.location or 'a memory store'}.")
    else:
        headings = ("WHEN", "WHO", "TOOL", "DECISION", "OUTCOME", "ARGUMENTS", "QUESTION")
        echo_table([headings, *map(_row, shown)])
        if len(trail) > limit:
            echo(f"These are the newest {limit}. --limit or --json shows more.", err=True)


def _record(record: Record) -> dict[str, Any]:
    when = datetime.fromtimestamp(record.place.at, UTC).isoformat(timespec="milliseconds")
    return record.as_json() | {"at": when}


def _row(record: Record) -> tuple[str, ...]:
    return (
        f"{datetime.fromtimestamp(record.place.at):%Y-%m-%d %H:%M:%S}",
        _who(record.caller),
        record.tool,
        record.decision,
        record.outcome,
        clipped(record.arguments, 60),
        clipped(record.question or "", 100),
    )


def _who(caller: str) -> str:
    issuer, subject = json.loads(caller) if caller.startswith("[") else ("", caller)
    return f"{subject} ({issuer})" if issuer else subject

"""`mcptoolforge audit`: the record of a server's writes."""

import asyncio
import contextlib
import json
from datetime import UTC, datetime
from typing import Any

import click

from mcptoolforge._cli.stores import exists
from mcptoolforge._cli.target import Target, with_target
from mcptoolforge._cli.terminal import echo, echo_json, echo_table, json_option
from mcptoolforge._protocol.values import clipped
from mcptoolforge._store.ledger import AuditEntry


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
    server._configure(name)
    limit = limit or (2**31 - 1 if as_json else 50)
    with contextlib.closing(server._store()) as store:
        location = store.database.location
        trail = asyncio.run(store.ledger.audit_trail(limit + 1)) if exists(store) else []
    shown = trail[-limit:]
    if as_json:
        echo_json([_record(*each) for each in shown])
    elif not shown:
        echo(f"No writes are recorded in {location or 'a memory store'}.")
    else:
        headings = ("WHEN", "WHO", "TOOL", "DECISION", "OUTCOME", "ARGUMENTS", "QUESTION")
        echo_table([headings, *(_row(*each) for each in shown)])
        if len(trail) > limit:
            echo(f"These are the newest {limit}. --limit or --json shows more.", err=True)


def _record(at: float, entry: AuditEntry) -> dict[str, Any]:
    when = datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds")
    return {"at": when, **entry._asdict(), "arguments": json.loads(entry.arguments)}


def _row(at: float, entry: AuditEntry) -> tuple[str, ...]:
    return (
        f"{datetime.fromtimestamp(at):%Y-%m-%d %H:%M:%S}",
        _who(entry.caller),
        entry.tool,
        entry.decision,
        entry.outcome,
        clipped(entry.arguments, 60),
        clipped(entry.question or "", 100),
    )


def _who(caller: str) -> str:
    issuer, subject = json.loads(caller) if caller.startswith("[") else ("", caller)
    return f"{subject} ({issuer})" if issuer else subject

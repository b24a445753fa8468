"""`mcptoolforge sessions`: who is signed in through `Login`, and ending that."""

import asyncio
from datetime import UTC, datetime
from typing import Any

import click

from mcptoolforge._auth.login.listing import ListedSession, end_session, list_sessions
from mcptoolforge._cli.stores import exists, name_option, stores_for
from mcptoolforge._cli.target import ChosenServer, with_store_target
from mcptoolforge._cli.terminal import echo, echo_json, echo_table, json_option, person_at_terminal
from mcptoolforge._store.store import Store

_HEADINGS = ("ID", "PERSON", "SUBJECT", "CLIENT", "BEGAN", "RENEWED", "ENDS")
_TIMES = ("began", "renewed", "ends")


@click.command()
@with_store_target
@name_option
@click.option(
    "--end",
    "to_end",
    metavar="WHO",
    help="End the login with this id, or every login of this subject or address.",
)
@json_option
def command(target: ChosenServer, name: str | None, to_end: str | None, as_json: bool) -> None:
    """List the people who are signed in, or end their logins."""
    found: list[ListedSession] = []
    with stores_for(target, name) as stores:
        for store in filter(exists, stores):
            found += asyncio.run(_handle(store, to_end))
    place = stores[0].database.location or "a memory store"
    if to_end is not None and not found:
        raise click.ClickException(
            f"No login in {place} has the id, subject or address {to_end!r}."
        )
    if as_json:
        echo_json([_record(each) for each in found])
    elif not found:
        echo(f"No logins are recorded in {place}.")
    else:
        echo_table([_HEADINGS, *map(_row, found)])
        if to_end is not None:
            echo(f"Ended: {len(found)}. Whoever `allow` lets in can sign in again.", err=True)


async def _handle(store: Store, to_end: str | None) -> list[ListedSession]:
    sessions = await list_sessions(store.records)
    if to_end is None:
        return sessions
    chosen = [each for each in sessions if _is_named(each, to_end)]
    for session in chosen:
        await end_session(store, session, person_at_terminal(), "an operator ended it")
    return chosen


def _is_named(session: ListedSession, name: str) -> bool:
    return name in (session.id, session.subject) or name.lower() == session.person.lower()


def _record(session: ListedSession) -> dict[str, Any]:
    record = session._asdict()
    for name in _TIMES:
        record[name] = datetime.fromtimestamp(record[name], UTC).isoformat(timespec="seconds")
    return record


def _row(session: ListedSession) -> tuple[str, ...]:
    times = [f"{datetime.fromtimestamp(getattr(session, name)):%Y-%m-%d %H:%M}" for name in _TIMES]
    return session.id, session.person, session.subject, session.client or session.client_id, *times

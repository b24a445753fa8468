"""`mcptoolforge sessions`: people's logins and their accounts at upstreams, and ending those."""

import asyncio
from datetime import UTC, datetime
from typing import Any

import click

from mcptoolforge._auth.login.listing import ListedSession, end_session, list_sessions
from mcptoolforge._cli.stores import exists, name_option, stores_for
from mcptoolforge._cli.target import ChosenServer, with_store_target
from mcptoolforge._cli.terminal import (
    echo,
    echo_json,
    echo_table,
    json_option,
    one_line,
    person_at_terminal,
)
from mcptoolforge._client.connecting import require_sdk
from mcptoolforge._store.accounts import UPSTREAM_ACCOUNT, ListedAccount
from mcptoolforge._store.store import Store

_HEADINGS = ("ID", "PERSON", "SUBJECT", "CLIENT", "BEGAN", "RENEWED", "ENDS")
_ACCOUNT_HEADINGS = ("ID", "PERSON", "SUBJECT", "UPSTREAM", "CONNECTED")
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
@click.option("--accounts", is_flag=True, help="Their accounts at upstreams, in place of logins.")
@json_option
def command(
    target: ChosenServer, name: str | None, to_end: str | None, accounts: bool, as_json: bool
) -> None:
    """List the people who are signed in, or end their logins.

    With --accounts, list the accounts that people have connected, or disconnect them with --end.
    """
    if accounts:
        return _accounts(target, name, to_end, as_json)
    found: list[ListedSession] = []
    connected: list[ListedAccount] = []
    with stores_for(target, name) as stores:
        for store in filter(exists, stores):
            found += asyncio.run(_handle(store, to_end))
            connected += asyncio.run(_handle_accounts(store, None)) if to_end else []
    place = stores[0].database.location or "a memory store"
    if to_end is not None:
        _point_out_accounts(connected, [to_end, *(each.subject for each in found)])
        if not found:
            raise click.ClickException(
                f"No login in {place} has the id, subject or address {to_end!r}. A caller with a "
                "token has no login: halt its writes with `mcptoolforge stop --caller`."
            )
    if as_json:
        echo_json([_record(each) for each in found])
    elif not found:
        echo(f"No logins are recorded in {place}.")
    else:
        echo_table([_HEADINGS, *map(_row, found)])
        if to_end is not None:
            echo(f"Ended: {len(found)}. Whoever `allow` lets in can sign in again.", err=True)


def _point_out_accounts(accounts: list[ListedAccount], names: list[str]) -> None:
    """Whoever ends the login of a person who has left expects that none of their tokens stay."""
    for each in accounts:
        if any(_is_named(each, name) for name in names):
            text = f"{each.person} still has an account connected at {each.upstream}"
            remedy = f"mcptoolforge sessions --accounts --end {each.id}"
            echo(one_line(f"{text}. To disconnect it: {remedy}"), err=True)


async def _handle(store: Store, to_end: str | None) -> list[ListedSession]:
    sessions = await list_sessions(store.records)
    if to_end is None:
        return sessions
    chosen = [each for each in sessions if _is_named(each, to_end)]
    for session in chosen:
        await end_session(store, session, person_at_terminal(), "an operator ended it")
    return chosen


def _accounts(target: ChosenServer, name: str | None, to_end: str | None, as_json: bool) -> None:
    found: list[ListedAccount] = []
    with stores_for(target, name) as stores:
        for store in filter(exists, stores):
            found += asyncio.run(_handle_accounts(store, to_end))
    place = stores[0].database.location or "a memory store"
    if to_end is not None and not found:
        raise click.ClickException(
            f"No account in {place} has the id, subject or address {to_end!r}."
        )
    if as_json:
        echo_json([_account_record(each) for each in found])
    elif not found:
        echo(f"No connected accounts are recorded in {place}.")
    else:
        echo_table([_ACCOUNT_HEADINGS, *map(_account_row, found)])
        if to_end is not None:
            echo(f"Disconnected: {len(found)}. Each person can connect again.", err=True)


async def _handle_accounts(store: Store, to_end: str | None) -> list[ListedAccount]:
    documents = await store.records.every(UPSTREAM_ACCOUNT)
    accounts = sorted(ListedAccount(**document["listed"]) for document in documents)
    if to_end is None:
        return accounts
    require_sdk()
    from mcptoolforge._gateway.accounts.stored import disconnect

    chosen = [each for each in accounts if _is_named(each, to_end)]
    for each in chosen:
        problem = await disconnect(store, each, person_at_terminal(), "an operator disconnected it")
        if problem:
            text = f"{each.id} is disconnected, but its tokens are not revoked at {each.upstream}"
            echo(one_line(f"{text}: {problem}."), err=True)
    return chosen


def _account_record(account: ListedAccount) -> dict[str, Any]:
    record = {name: value for name, value in account._asdict().items() if name != "key"}
    connected = datetime.fromtimestamp(account.connected, UTC)
    return record | {"connected": connected.isoformat(timespec="seconds")}


def _account_row(account: ListedAccount) -> tuple[str, ...]:
    connected = f"{datetime.fromtimestamp(account.connected):%Y-%m-%d %H:%M}"
    return account.id, account.person, account.subject, account.upstream, connected


def _is_named(session: ListedSession | ListedAccount, name: str) -> bool:
    return name in (session.id, session.subject) or name.lower() == session.person.lower()


def _record(session: ListedSession) -> dict[str, Any]:
    record = session._asdict()
    for name in _TIMES:
        record[name] = datetime.fromtimestamp(record[name], UTC).isoformat(timespec="seconds")
    return record


def _row(session: ListedSession) -> tuple[str, ...]:
    times = [f"{datetime.fromtimestamp(getattr(session, name)):%Y-%m-%d %H:%M}" for name in _TIMES]
    return session.id, session.person, session.subject, session.client or session.client_id, *times

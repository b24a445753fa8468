"""`mcptoolforge sessions`: people's logins and their accounts at upstreams, and ending those."""

import asyncio
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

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

_Listed = ListedSession | ListedAccount


class _Listing(NamedTuple):
    what: str
    # The fields that the table shows.
    texts: tuple[str, ...]
    times: tuple[str, ...]
    # What is said after `--end`, with a place for the count.
    after_ending: str


_LOGINS = _Listing(
    "logins",
    ("id", "person", "subject", "client"),
    ("began", "renewed", "ends"),
    "Ended: {}. Whoever `allow` lets in can sign in again.",
)
_ACCOUNTS = _Listing(
    "connected accounts",
    ("id", "person", "subject", "upstream"),
    ("connected",),
    "Disconnected: {}. Each person can connect again.",
)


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
    _echo_listing(found, _LOGINS, place, has_ended=to_end is not None, as_json=as_json)


def _echo_listing(
    found: Sequence[_Listed], listing: _Listing, place: str, *, has_ended: bool, as_json: bool
) -> None:
    if as_json:
        echo_json([_record(each, listing) for each in found])
    elif not found:
        echo(f"No {listing.what} are recorded in {place}.")
    else:
        headings = [name.upper() for name in (*listing.texts, *listing.times)]
        echo_table([headings, *(_row(each, listing) for each in found)])
        if has_ended:
            echo(listing.after_ending.format(len(found)), err=True)


def _point_out_accounts(accounts: list[ListedAccount], names: list[str]) -> None:
    """Name the accounts that stay connected, since ending a login does not remove their tokens."""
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
    _echo_listing(found, _ACCOUNTS, place, has_ended=to_end is not None, as_json=as_json)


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


def _is_named(listed: _Listed, name: str) -> bool:
    return name in (listed.id, listed.subject) or name.lower() == listed.person.lower()


def _record(listed: _Listed, listing: _Listing) -> dict[str, Any]:
    record = {name: value for name, value in listed._asdict().items() if name != "key"}
    for name in listing.times:
        record[name] = datetime.fromtimestamp(record[name], UTC).isoformat(timespec="seconds")
    return record


def _row(listed: _Listed, listing: _Listing) -> list[str]:
    values = listed._asdict()
    if isinstance(listed, ListedSession):
        values["client"] = listed.client or listed.client_id
    times = [f"{datetime.fromtimestamp(values[name]):%Y-%m-%d %H:%M}" for name in listing.times]
    return [*(values[name] for name in listing.texts), *times]

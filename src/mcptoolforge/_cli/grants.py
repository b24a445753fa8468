"""`mcptoolforge grants`: the yeses that people have given in advance."""

import asyncio
from datetime import datetime

import click

from mcptoolforge._cli.records import iso_moment, who
from mcptoolforge._cli.stores import (
    exists,
    make_changeable,
    name_option,
    server_and_host,
    spans_servers,
    stores_in_view,
    where_it_looked,
)
from mcptoolforge._cli.target import ChosenServer, with_store_target
from mcptoolforge._cli.terminal import (
    echo,
    echo_fitted_table,
    echo_json,
    echo_table,
    fits,
    json_option,
    one_line,
    person_at_terminal,
)
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._store.grants import StoredGrant
from mcptoolforge._store.store import Store
from mcptoolforge._store.trail import readable_caller


@click.command()
@with_store_target
@name_option
@click.option("--revoke", metavar="ID", help="End this grant, or every one with 'all'.")
@json_option
def command(target: ChosenServer, name: str | None, revoke: str | None, as_json: bool) -> None:
    """List the active grants, or revoke one."""
    if revoke is not None and as_json:
        raise click.UsageError("--json goes with the list, and not with --revoke.")
    with stores_in_view(target, name) as stores:
        standing = [
            (store, grant)
            for store in filter(exists, stores)
            for grant in asyncio.run(store.grants.standing())
        ]
        if revoke is None:
            _echo_grants(standing, stores, as_json)
            return
        chosen = [(store, grant) for store, grant in standing if revoke in (grant.id, "all")]
        if not chosen and revoke != "all":
            raise click.ClickException(
                f"There is no active grant {one_line(revoke)}. `mcptoolforge grants` lists them."
            )
        for store, _ in chosen:
            make_changeable(store)
        by = person_at_terminal()
        count = sum(asyncio.run(store.grants.revoke(grant, by)) for store, grant in chosen)
        echo(f"Revoked {count} grant{'' if count == 1 else 's'}.")


def _echo_grants(
    standing: list[tuple[Store, StoredGrant]], stores: list[Store], as_json: bool
) -> None:
    named = [
        (dict(zip(("server", "host"), server_and_host(store), strict=True)), grant)
        for store, grant in standing
    ]
    if not spans_servers(stores):
        named = [({}, grant) for _, grant in named]
    if as_json:
        echo_json([_as_json(grant) | origin for origin, grant in named])
    elif named:
        headings = ("ID", "WHO", "COVERS", "CALLS LEFT", "EXPIRES", *map(str.upper, named[0][0]))
        rows = [
            (*_row(grant), *(each or "-" for each in origin.values())) for origin, grant in named
        ]
        if fits([headings, *rows]):
            echo_table([headings, *rows])
        else:
            at = headings.index("COVERS")
            others = [(*row[:at], *row[at + 1 :]) for row in (headings, *rows)]
            echo_fitted_table(others, ("HOST", "WHO"), below=[row[at] for row in rows])
        echo("\nEnd one with: mcptoolforge grants --revoke ID")
    else:
        echo(f"No grants stand {where_it_looked(stores)}")


def _as_json(grant: StoredGrant) -> JSON:
    # Format 2 did not store when a grant was given.
    times = {
        "expires": iso_moment(grant.expires),
        "given": iso_moment(grant.given) if grant.given else None,
    }
    readable = {"caller": readable_caller(grant.caller), "calls_left": grant.counted_calls}
    fields = grant._asdict()
    del fields["caller_names"], fields["tool_names"]
    return fields | readable | times


def _row(grant: StoredGrant) -> tuple[str, ...]:
    expires = f"{datetime.fromtimestamp(grant.expires):%Y-%m-%d %H:%M:%S}"
    left = str(grant.counted_calls or "any")
    return grant.id, who(grant.caller), grant.covers or grant.tool, left, expires

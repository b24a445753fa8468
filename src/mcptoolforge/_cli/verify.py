"""`audit --verify` and `audit --checkpoint`."""

import hashlib
import re
from collections.abc import Sequence

import click

from mcptoolforge._cli.terminal import echo, printable
from mcptoolforge._store.chain import Signer
from mcptoolforge._store.keys import VARIABLE, find_keys
from mcptoolforge._store.store import Store
from mcptoolforge._store.verifying import Census, Checkpoint, Verifier

_CHECKPOINT = r"checkpoint-1:([0-9a-f]{8}):([0-9]{1,18}):([0-9a-f]{8}:[0-9a-f]{64})"


def _verifier(store: Store) -> Verifier:
    return Verifier(store.database, store.trail.server)


def _mark_of(store: Store) -> str:
    """Tells apart the stores of one server, wherever they are moved to."""
    meta = store.database.meta
    return hashlib.sha256(f"{meta and meta.salt} {store.trail.server}".encode()).hexdigest()[:8]


def echo_checkpoints(stores: Sequence[Store]) -> None:
    ends = [(store, _verifier(store).census().ends) for store in stores]
    lines = [
        f"checkpoint-1:{_mark_of(store)}:{found[0].last_link}:{found[0].last_hash}"
        for store, found in ends
        if found
    ]
    if not lines:
        raise click.ClickException("The trail is not chained, so it has no checkpoint.")
    echo("\n".join(lines))


def verify(stores: Sequence[Store], line: str) -> None:
    given = re.fullmatch(_CHECKPOINT, line.strip("\ufeff \r\n"))
    if line and not given:
        raise click.UsageError("--verify takes nothing, or a line that --checkpoint has printed.")
    censuses = [(store, _verifier(store).census()) for store in stores]
    if given and given[1] not in map(_mark_of, stores):
        raise click.ClickException(
            "The checkpoint is not of this trail. Either it is another server's, or the store "
            "was replaced."
        )
    if not censuses:
        echo("No events are recorded.")
    for store, census in censuses:
        is_its_own = given and given[1] == _mark_of(store)
        _verify(
            store, census, Checkpoint(int(given[2]), given[3]) if given and is_its_own else None
        )


def _verify(store: Store, census: Census, checkpoint: Checkpoint | None) -> None:
    keys = find_keys(store.database.location, may_create=False)
    is_chained = census.ends or census.chained
    if is_chained and not keys:
        raise click.ClickException(
            f"The trail is chained, and there is no key here. Set {VARIABLE}."
        )
    if not is_chained and checkpoint:
        raise click.ClickException(
            "The chain was removed: the checkpoint shows that there was one."
        )
    if not is_chained and (census.unchained or census.of_format_1):
        raise click.ClickException(
            f"The trail is not chained, so nothing can be verified: {_unchained(census)} "
            f"A server chains its events if it has a key, as in {VARIABLE}."
        )
    if not is_chained:
        echo("No events are recorded.")
        return
    fault = _verifier(store).first_fault(census, Signer(keys), checkpoint)
    if fault:
        raise click.ClickException(
            printable(f"The trail does not verify. {fault} {_unchained(census)}")
        )
    assert census.ends
    ends = census.ends[0]
    echo(f"The trail verifies: {ends.last_link - ends.purged_link:,} events. {_unchained(census)}")


def _unchained(census: Census) -> str:
    text = f"{census.unchained:,} events are not yet chained."
    if census.of_format_1:
        text += f" {census.of_format_1:,} records of format 1 are older than the chain."
    return text

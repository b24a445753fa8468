"""`audit --verify` and `audit --checkpoint`."""

import hashlib
import re
from collections.abc import Sequence

import click

from mcptoolforge._cli.stores import exists
from mcptoolforge._cli.terminal import echo, printable
from mcptoolforge._secrets.keys import VARIABLE, find_keys
from mcptoolforge._store.chain import Signer
from mcptoolforge._store.store import Store
from mcptoolforge._store.verifying import Census, Checkpoint, Verifier

# The value of a bare `--verify`. An empty string is refused, since it means that a script failed to
# read its checkpoint.
NO_CHECKPOINT = "none"
_CHECKPOINT = re.compile(r"checkpoint-1:([0-9a-f]{8}):([0-9]{1,18}):([0-9a-f]{8}:[0-9a-f]{64})")


def _verifier(store: Store) -> Verifier:
    return Verifier(store.database, store.trail.server)


def _mark_of(store: Store) -> str:
    """Tells apart the stores of one server, wherever they are moved to."""
    meta = store.database.meta
    return hashlib.sha256(f"{meta and meta.salt} {store.trail.server}".encode()).hexdigest()[:8]


def _counted(stores: Sequence[Store]) -> list[tuple[Store, Census]]:
    return [(store, _verifier(store).census()) for store in stores if exists(store)]


def _no_events(stores: Sequence[Store]) -> click.ClickException:
    """Report an empty trail as a fault, so that a wrong name or a deleted store does not verify."""
    name, place = stores[0].trail.server, stores[0].database.location or "a memory store"
    return click.ClickException(
        printable(f"No events of '{name}' are recorded in {place}. Check --store and --name.")
    )


def echo_checkpoints(stores: Sequence[Store]) -> None:
    counted = _counted(stores)
    if all(census.is_empty for _, census in counted):
        raise _no_events(stores)
    if not any(census.ends for _, census in counted):
        raise click.ClickException("The trail is not chained, so it has no checkpoint.")
    for store, census in counted:
        if census.ends:
            ends = census.ends[0]
            echo(f"checkpoint-1:{_mark_of(store)}:{ends.last_link}:{ends.last_hash}")
        if census.unchained:
            echo(
                f"The checkpoint leaves out {_events(census.unchained)} not yet chained.", err=True
            )


def _checkpoints_in(text: str) -> dict[str, list[Checkpoint]]:
    """By the mark of their store."""
    if text == NO_CHECKPOINT:
        return {}
    lines = [line.strip("\ufeff \t") for line in text.splitlines()]
    lines = [line for line in lines if line and not line.startswith("#")]
    found: dict[str, list[Checkpoint]] = {}
    for line in lines or [""]:
        match = _CHECKPOINT.fullmatch(line)
        if not match:
            raise click.UsageError(
                f"--verify takes nothing, or lines that --checkpoint has printed, not {line!r}."
            )
        found.setdefault(match[1], []).append(Checkpoint(int(match[2]), match[3]))
    return found


def verify(stores: Sequence[Store], text: str, *, on_stderr: bool) -> None:
    checkpoints = _checkpoints_in(text)
    counted = _counted(stores)
    if checkpoints.keys() - {_mark_of(store) for store, _ in counted}:
        raise click.ClickException(
            "The checkpoint is not of this trail. Either it is another server's, or the store "
            "was removed or replaced."
        )
    if not checkpoints and all(census.is_empty for _, census in counted):
        raise _no_events(stores)
    for store, census in counted:
        its_own = checkpoints.get(_mark_of(store), [])
        if its_own or not census.is_empty:
            if counted[1:]:
                echo(f"{store.database.location}:", err=on_stderr)
            echo(_verified(store, census, its_own), err=on_stderr)


def _verified(store: Store, census: Census, checkpoints: Sequence[Checkpoint]) -> str:
    is_chained = census.ends or census.chained
    if not is_chained and checkpoints:
        raise click.ClickException(
            "The chain was removed: the checkpoint shows that there was one."
        )
    if not is_chained:
        raise click.ClickException(
            f"The trail is not chained, so nothing can be verified. {_unchained(census)} "
            f"A server chains its events if it has a key, as in {VARIABLE}."
        )
    keys = find_keys(store.database.location, may_create=False)
    if not keys:
        raise click.ClickException(
            f"The trail is chained, and there is no key here. Set {VARIABLE}."
        )
    verifier = _verifier(store)
    fault = verifier.first_fault(census, Signer(keys), checkpoints)
    if fault:
        raise click.ClickException(
            printable(f"The trail does not verify. {fault} {_unchained(census)}")
        )
    assert census.ends
    ends, oldest = census.ends[0], verifier.oldest_moment()
    since = f", from {oldest}" if oldest else ""
    lines = [f"The trail verifies: {_events(ends.last_link - ends.purged_link)}{since}."]
    if ends.purged_link:
        lines.append(f"Retention has removed the first {_events(ends.purged_link)}.")
    held = [each.link for each in checkpoints if each.link >= ends.purged_link]
    if held:
        lines.append(f"It agrees with the checkpoint at event {max(held)}.")
    elif checkpoints:
        lines.append("The checkpoint proves nothing, since its event is among them.")
    return "\n".join([*lines, _unchained(census)])


def _events(count: int) -> str:
    return "1 event" if count == 1 else f"{count:,} events"


def _unchained(census: Census) -> str:
    text = (
        f"{_events(census.unchained)} {'is' if census.unchained == 1 else 'are'} not yet chained."
    )
    if census.of_format_1:
        text += f" Records of format 1, which are never chained: {census.of_format_1:,}."
    return text

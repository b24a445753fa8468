"""`audit --verify` and `audit --checkpoint`."""

import contextlib
import math
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from mcptoolforge._cli.stores import exists
from mcptoolforge._cli.terminal import echo, printable
from mcptoolforge._secrets.keys import VARIABLE, find_keys, place_of_keys
from mcptoolforge._store.erasures import ErasureCheck, iso_time
from mcptoolforge._store.links import mark_of
from mcptoolforge._store.retention import described
from mcptoolforge._store.store import Store
from mcptoolforge._store.verifying import (
    Census,
    Checkpoint,
    Findings,
    TrailFaultError,
    Verifier,
)

if TYPE_CHECKING:
    from mcptoolforge._secrets.signatures import KeyRing

# The value of a bare `--verify`. An empty string is refused, since it means that a script failed to
# read its checkpoint.
NO_CHECKPOINT = "none"
_CHECKPOINT = re.compile(
    r"checkpoint-[12]:([0-9a-f]{8}):([0-9]{1,18}):((?:[0-9a-f]{8}:)?[0-9a-f]{64})"
)


def _verifier(store: Store) -> Verifier:
    return Verifier(store.database, store.trail.server)


def _ring_of(store: Store) -> "KeyRing | None":
    from mcptoolforge._secrets.signatures import KeyRing

    keys = find_keys(store.database.location, may_create=False)
    return KeyRing(keys) if keys else None


def _mark_of(store: Store) -> str:
    meta = store.database.meta
    return mark_of(meta.salt if meta else None, store.trail.server)


def _counted(stores: Sequence[Store]) -> list[tuple[Store, Census]]:
    return [(store, _verifier(store).census(_ring_of(store))) for store in stores if exists(store)]


def _no_events(stores: Sequence[Store]) -> click.ClickException:
    """Report an empty trail as a fault, so that a wrong name or a deleted store does not verify."""
    name, place = stores[0].trail.server, stores[0].database.location or "a memory store"
    return click.ClickException(
        printable(f"No events of '{name}' are recorded in {place}. Check --store and --name.")
    )


def echo_checkpoints(stores: Sequence[Store]) -> None:
    counted = _counted(stores)
    for store, _ in counted:
        _refuse_if_events_are_lost(store)
    if all(census.is_empty for _, census in counted):
        raise _no_events(stores)
    newest = [_verifier(store).checkpoint(census.found.head) for store, census in counted]
    if not any(checkpoint.hash for checkpoint in newest):
        raise click.ClickException("The trail is not chained, so it has no checkpoint.")
    for (store, census), checkpoint in zip(counted, newest, strict=True):
        if checkpoint.hash:
            version = 1 if checkpoint.is_of_format_2 else 2
            echo(
                printable(
                    f"checkpoint-{version}:{_mark_of(store)}:{checkpoint.link}:{checkpoint.hash}"
                )
            )
        if census.unchained:
            echo(
                f"The checkpoint leaves out {_events(census.unchained)} not yet chained.", err=True
            )


def _checkpoints_in(text: str) -> dict[str, list[Checkpoint]]:
    """The checkpoints in `text`, grouped by the mark of their store."""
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
        if its_own or store.database.unrecorded_loss or not census.is_empty:
            if counted[1:]:
                echo(f"{store.server}, in {store.database.location}:", err=on_stderr)
            with contextlib.closing(ErasureCheck()) as erasures:
                echo(_verified(store, census, its_own, erasures), err=on_stderr)
                for told in erasures.in_words():
                    echo(told, err=on_stderr)


def _verified(
    store: Store, census: Census, checkpoints: Sequence[Checkpoint], erasures: ErasureCheck
) -> str:
    is_chained = census.has_head or census.chained
    if not is_chained and checkpoints:
        raise click.ClickException(
            "The chain was removed: the checkpoint shows that there was one."
        )
    if not is_chained:
        _refuse_if_events_are_lost(store)
        raise click.ClickException(
            f"The trail is not chained, so nothing can be verified. {_unchained(census)} "
            "If its server was killed just after it began, it chains them when it next writes. "
            f"A server needs a key for that, as in {VARIABLE}."
        )
    ring = _ring_of(store)
    if ring is None:
        raise click.ClickException(
            "The trail is chained, and there is no key here. "
            f"Put it in {place_of_keys(store.database.location)}."
        )
    try:
        findings = _verifier(store).verify(census, ring, checkpoints, erasures)
        _check_breaks(findings, checkpoints)
    except TrailFaultError as fault:
        raise click.ClickException(
            printable(f"The trail does not verify. {fault} {_unchained(census)}")
        ) from None
    # Lost events are checked last, since a fault in the chain is graver and names its event.
    _refuse_if_events_are_lost(store)
    lines = [*_summary(census, findings), *_agreement(census, findings, checkpoints)]
    return printable("\n".join([*lines, _unchained(census)]))


def _refuse_if_events_are_lost(store: Store) -> None:
    if loss := store.database.unrecorded_loss:
        raise click.ClickException(
            printable(
                f"The trail does not verify. It has lost what a server committed: {loss}. If the "
                "store was restored from a backup, record that with `mcptoolforge restored`."
            )
        )


def _check_breaks(findings: Findings, checkpoints: Sequence[Checkpoint]) -> None:
    """A break is a fault until a checkpoint after it shows that someone has accepted it."""
    accepted_until = max((each.link for each in checkpoints), default=0)
    for link, told in findings.breaks.items():
        if link > accepted_until:
            raise TrailFaultError(
                f"{told} Once you know why, take a new --checkpoint, and verify against that."
            )


def _summary(census: Census, findings: Findings) -> list[str]:
    head = census.found.head
    since = f", from {findings.oldest}" if findings.oldest else ""
    lines = [f"The trail verifies: {_events(findings.until - head.purged.number)}{since}."]
    if head.limits.days or head.limits.read_days:
        lines.append(f"By its limit, {described(head.limits)}.")
    if head.purged.number:
        lines.append(f"Retention has removed the first {_events(head.purged.number)}.")
    if findings.erased:
        lines.append(f"Retention has erased the values of {_events(findings.erased)}.")
    if findings.late:
        lines.append(
            f"The chain began only at {iso_time(head.began_at)}. Nothing shows what was done "
            f"before then to {_events(findings.late)}: there was no key, or an earlier chain was "
            "removed."
        )
    return [*lines, *findings.restores, *findings.breaks.values()]


def _agreement(census: Census, findings: Findings, checkpoints: Sequence[Checkpoint]) -> list[str]:
    kept = [each for each in checkpoints if each.link >= census.found.head.purged.number]
    unchecked_from = findings.unchecked_from or math.inf
    checked = [each.link for each in kept if not each.is_of_format_2 or each.link < unchecked_from]
    if checked:
        return [f"It agrees with the checkpoint at event {max(checked)}."]
    if kept:
        return ["The checkpoint proves nothing without the key and the values of its events."]
    if checkpoints:
        return ["The checkpoint proves nothing, since retention has removed its event."]
    return []


def _events(count: int) -> str:
    return "1 event" if count == 1 else f"{count:,} events"


def _unchained(census: Census) -> str:
    text = (
        f"{_events(census.unchained)} {'is' if census.unchained == 1 else 'are'} not yet chained."
    )
    if census.of_format_1:
        text += f" Records of format 1, which are never chained: {census.of_format_1:,}."
    return text

"""`mcptoolforge keys`, `retention`, `erase` and `restored`: the operator's care of a store."""

import contextlib
import math
import sys
from collections import Counter
from collections.abc import Iterator
from functools import partial

import click

from mcptoolforge._approvals.requests import Requests
from mcptoolforge._audit.erasing import Erasure
from mcptoolforge._audit.feed import keys_of, public_keys_of
from mcptoolforge._audit.searching import TextSearch
from mcptoolforge._cli import records
from mcptoolforge._cli.stores import (
    exists,
    make_changeable,
    name_option,
    stores_for,
    stores_in_view,
    where_it_looked,
)
from mcptoolforge._cli.target import ChosenServer, with_store_target
from mcptoolforge._cli.terminal import ask_yes_or_no, echo, echo_table, one_line, person_at_terminal
from mcptoolforge._secrets.keys import name_of, place_of_keys
from mcptoolforge._store import migrations, restores, stops
from mcptoolforge._store.key_needs import move_to_first_key, needs_in
from mcptoolforge._store.links import RetentionLimits
from mcptoolforge._store.retention import about_held_back, described
from mcptoolforge._store.schema import FORMAT
from mcptoolforge._store.store import Store
from mcptoolforge._store.transactions import Transaction

_yes_option = click.option("--yes", is_flag=True, help="Do not ask first.")


@contextlib.contextmanager
def _existing_stores(target: ChosenServer, name: str | None) -> Iterator[list[Store]]:
    with stores_for(target, name) as stores:
        existing = [store for store in stores if exists(store)]
        if not existing:
            raise click.ClickException(
                "This server has no store yet. If it runs with one, give --store."
            )
        yield existing


@contextlib.contextmanager
def _stores_with_trails(target: ChosenServer, name: str | None) -> Iterator[list[Store]]:
    """Find stores as `audit` does, so that whatever was exported can be verified and erased."""
    with stores_in_view(target, name) as stores:
        existing = filter(exists, stores)
        found = [e for e in existing if e.database.transact(e.trail.knows_server, writes=False)]
        if not found:
            raise click.ClickException(f"Nothing is recorded {where_it_looked(stores)}")
        yield found


def _keys_of(store: Store) -> list[str]:
    found = keys_of(store)
    store.chain.use_keys(found)
    return found


def _require_trail(store: Store, *, in_any_format: bool = False) -> None:
    """With a misspelled name, a command would otherwise report success and change nothing."""
    transact = store.database.transact_in_any_format if in_any_format else store.database.transact
    if not transact(store.trail.knows_server, writes=False):
        raise click.ClickException(
            f"{store.database.location} has nothing of '{store.server}'. Check --store and --name."
        )


def _confirm(question: str, yes: bool) -> None:
    if yes:
        return
    if not sys.stdin.isatty():
        raise click.ClickException(f"{question} Nothing was changed. To go ahead, add --yes.")
    if not ask_yes_or_no(question):
        raise click.Abort


@click.command()
@with_store_target
@name_option
@click.option("--retire", is_flag=True, help="Move all that the other keys hold to the first key.")
@click.option("--public", is_flag=True, help="Print only the public keys, for an auditor.")
def keys(target: ChosenServer, name: str | None, retire: bool, public: bool) -> None:
    """Show what each key is needed for, or retire the older keys."""
    if retire and public:
        raise click.UsageError("Give only one of --retire and --public.")
    if public:
        with _stores_with_trails(target, name) as stores:
            echo("\n".join(dict.fromkeys(key for each in stores for key in public_keys_of(each))))
        return
    # Stores that get their keys from the same place must all be done with a key before it goes.
    can_remove_from: dict[str, bool] = {}
    with _existing_stores(target, name) as stores:
        for store in stores:
            _require_trail(store)
            found = _keys_of(store)
            if retire:
                move_to_first_key(store, found)
            is_first_enough = _echo_keys(store, found)
            if retire and not is_first_enough:
                raise click.ClickException(
                    "Another key is still needed. Check that every replica of every server in the "
                    "store has the new key first and that the old keys are here, and run this "
                    "again."
                )
            if found[1:]:
                place = place_of_keys(store.database.location)
                can_remove_from[place] = can_remove_from.get(place, True) and is_first_enough
    for place, can_remove in can_remove_from.items():
        if can_remove:
            echo(f"The store needs only the first key. The others can be removed from {place}.")
            echo("A backup from before now still needs them, so keep them as long as it.")


def _echo_keys(store: Store, found: list[str]) -> bool:
    """Gives whether no server in the store needs any of these keys but the first."""
    needs = needs_in(store, found)
    counts = sum((each.sealed_values for each in needs), Counter[str]())
    signers = [each.signer for each in needs if each.signer]
    names = [name_of(key) for key in found]
    rows = [
        (
            key,
            str(names.index(key) + 1) if key in names else "not here",
            f"{counts[key]:,}",
            "yes" if key in signers else "no",
        )
        for key in dict.fromkeys([*names, *counts, *signers])
    ]
    echo_table([("KEY", "POSITION", "SEALED VALUES", "SIGNS THE TRAIL"), *rows])
    if waiting := sum(each.waiting_events for each in needs):
        echo(f"Events of format 2 that still need the keys that chained them: {waiting:,}.")
    behind = [each.server for each in needs if not each.is_met_by(names[0])]
    if behind and needs[1:]:
        echo(one_line(f"Servers in this store that need another key: {', '.join(behind)}."))
    return not behind


def _days(ctx: click.Context, option: click.Parameter, text: str | None) -> float | None:
    """`forever` is infinity, since None means that the option was not given."""
    if text is None:
        return None
    if text == "forever":
        return math.inf
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise click.BadParameter(f"{text!r} must be a number of days above 0, or 'forever'.")


@click.command()
@with_store_target
@name_option
@click.option("--days", metavar="N|forever", callback=_days, help="How long events are kept.")
@click.option(
    "--read-days",
    metavar="N|forever",
    callback=_days,
    help="A shorter life for recorded reads and refusals.",
)
@_yes_option
def retention(target: ChosenServer, name: str | None, yes: bool, **given: float | None) -> None:
    """Show or set how long the audit trail is kept."""
    changes = {limit: days for limit, days in given.items() if days is not None}
    with _existing_stores(target, name) as stores:
        for store in stores:
            _require_trail(store)
            if changes:
                _set_limits(store, changes, yes)
            limits = store.database.transact(store.retention.stored_limits, writes=False)
            echo(f"In {store.database.location}, {described(limits)}.")
            if held := store.database.transact(store.retention.held_back_by, writes=False):
                echo(about_held_back(held))


def _set_limits(store: Store, changes: dict[str, float], yes: bool) -> None:
    _keys_of(store)
    store.database.check_can_be_changed()
    stored = store.database.transact(store.retention.stored_limits, writes=False)
    # The command's limits bind every server, and the owner may have removed the setting long ago.
    if stored.days is not None and not stored.is_set_by_command and "days" not in changes:
        raise click.ClickException(
            f"Nothing was changed. Now {described(stored)}. Say how long every server should keep "
            f"them: add --days {stored.days:g} or --days forever."
        )
    for limit, days in changes.items():
        count = partial(store.retention.count_older, days=days, only_reads=limit == "read_days")
        if days < math.inf and (older := store.database.transact(count, writes=False)):
            _confirm(f"Events that are past this limit, and will be lost: {older:,}.", yes)
    wanted = {"days": stored.days, "read_days": stored.read_days}
    wanted |= {limit: None if days == math.inf else days for limit, days in changes.items()}
    limits = RetentionLimits(wanted["days"], wanted["read_days"], is_set_by_command=True)
    by = person_at_terminal()
    store.database.transact(partial(store.retention.set_limits, limits=limits, by=by))


@click.command()
@click.argument("ids", metavar="[ID]...", nargs=-1)
@with_store_target
@name_option
@click.option(
    "--containing", metavar="TEXT", help="Every record that holds this, as `audit` lists."
)
@click.option("--reason", help="It is kept for good, so give a case number and not a name.")
@_yes_option
def erase(
    target: ChosenServer,
    ids: tuple[str, ...],
    name: str | None,
    containing: str | None,
    reason: str | None,
    yes: bool,
) -> None:
    """Erase the values of audit records, as at a customer's request. The chain still verifies."""
    if bool(ids) == (containing is not None):
        raise click.UsageError("Give either the ids of records, or --containing.")
    with _stores_with_trails(target, name) as stores:
        search = None if containing is None else TextSearch(containing)
        erasure = Erasure(stores, ids, search, reason, make_changeable)
        if listed := erasure.records():
            records.write_table(listed)
        if search and (advice := search.about_longer_words()):
            echo(advice, err=True)
        tasks = erasure.count_of_tasks
        if erasure.count or tasks:
            question = f"Records whose values will be erased for good: {erasure.count:,}."
            _confirm(question + (f" Results of tasks: {tasks:,}." if tasks else ""), yes)
        erased = erasure.perform(person_at_terminal())
        echo(f"Records that were erased: {len(erased):,}.")
        if tasks:
            echo(f"Results of tasks that held the text, and were erased: {tasks:,}.")


@click.command()
@with_store_target
@name_option
@_yes_option
def restored(target: ChosenServer, name: str | None, yes: bool) -> None:
    """Say that the store was restored from a backup, so that nothing in it is used twice."""
    with _existing_stores(target, name) as stores:
        for store in stores:
            ends = f"the open confirmations, grants and logins in {store.database.location}"
            question = f"This ends {ends}, for every server there."
            found = store.database.transact_in_any_format(migrations.read_format, writes=False)
            if found is not None and found < FORMAT:
                _upgrade_and_record_restore(store, question, yes)
            else:
                _require_trail(store)
                # `check_can_be_changed` writes, and so would record a loss before the person has
                # agreed.
                if not store.database.unrecorded_loss:
                    store.database.check_can_be_changed()
                _confirm(question, yes)
                store.database.transact(partial(_record_restore, store, person_at_terminal()))
            echo(f"The restore is recorded. It has ended {ends}.")
            standing = store.database.transact(partial(stops.standing, server=None), writes=False)
            for stop in standing:
                echo(one_line(f"Still stopped: {stop.extent}"))
            echo(
                f"No {'other ' if standing else ''}stop stands. If one was pressed after the "
                "backup, run `mcptoolforge stop` again before the servers take calls."
            )


def _upgrade_and_record_restore(store: Store, question: str, yes: bool) -> None:
    """Both are one transaction, so that no server finds a spent yes open in an upgraded store."""
    _require_trail(store, in_any_format=True)
    _confirm(f"{question} It also upgrades the store, which older servers then cannot use.", yes)
    by = person_at_terminal()

    def upgrade_and_record(transaction: Transaction) -> None:
        migrations.migrate(transaction)
        _record_restore(store, by, transaction)

    store.database.transact_in_any_format(upgrade_and_record, writes=True)
    # A command's first write puts back the stops that the files beside a SQLite store know.
    store.database.check_can_be_changed()


def _record_restore(store: Store, by: str, transaction: Transaction) -> None:
    restores.record(transaction, store.server, by, "the operator said so")
    Requests(store).ask_again_after_restore(transaction)

"""`mcptoolforge settle`: a person records whether a write with an unknown outcome took effect."""

import asyncio
import sys
from datetime import datetime

import click

from mcptoolforge._cli import records
from mcptoolforge._cli.stores import (
    exists,
    make_changeable,
    name_option,
    reachable_stores,
    where_it_looked,
)
from mcptoolforge._cli.target import ChosenServer, with_store_target
from mcptoolforge._cli.terminal import ask_yes_or_no, echo, one_line, person_at_terminal
from mcptoolforge._store.settling import Refusal
from mcptoolforge._store.store import Store
from mcptoolforge._store.trail import Record
from mcptoolforge._writes.outcomes import by_a_person


@click.command()
@click.argument("record_id", metavar="ID")
@with_store_target
@name_option
@click.option("--happened", is_flag=True, help="The write took effect.")
@click.option("--did-not-happen", is_flag=True, help="It did not. This frees its keys and budgets.")
@click.option("--note", help="Your reason, for the audit trail.")
def command(
    target: ChosenServer,
    record_id: str,
    name: str | None,
    happened: bool,
    did_not_happen: bool,
    note: str | None,
) -> None:
    """Record whether a write with an unknown outcome, or one that failed, took effect.

    `audit --outcome unknown` gives each ID. Settling never runs the write.
    """
    if happened == did_not_happen:
        raise click.UsageError("Give either --happened or --did-not-happen.")
    if not sys.stdin.isatty():
        raise click.ClickException(
            "settle needs a terminal, since a person must answer. Run it in one."
        )
    with reachable_stores(target, name) as stores:
        for store in filter(exists, stores):
            record, refusal = asyncio.run(store.settling.look(record_id))
            if refusal is not Refusal.NOT_FOUND:
                _refuse_if(refusal, record_id)
                _settle(store, record_id, record, happened, note)
                return
        raise click.ClickException(
            f"{one_line(record_id)} cannot be settled: {Refusal.NOT_FOUND.value}. "
            f"It was looked for {where_it_looked(stores)}"
        )


def _refuse_if(refusal: Refusal | None, record_id: str) -> None:
    if refusal:
        raise click.ClickException(f"{one_line(record_id)} cannot be settled: {refusal.value}.")


def _settle(
    store: Store, record_id: str, record: Record | None, happened: bool, note: str | None
) -> None:
    verdict = "took effect" if happened else "did NOT take effect"
    make_changeable(store)
    about = f"Server: {one_line(store.server)}\n{_described(record)}"
    if not ask_yes_or_no(f"{about}\n\nYou say that this write {verdict}."):
        raise click.ClickException("Nothing was recorded.")
    settlement = by_a_person(person_at_terminal(), happened, note)
    _refuse_if(asyncio.run(store.settling.settle_record(record_id, settlement)), record_id)
    echo("Settled." if happened else "Settled. Its Once keys and its budget are free again.")


def _described(record: Record | None) -> str:
    if record is None:
        return "Its record is past retention."
    fields = {
        "When": f"{datetime.fromtimestamp(record.place.at):%Y-%m-%d %H:%M:%S}",
        "Caller": records.who(record.caller),
        "Tool": record.tool,
        "Arguments": records.arguments_of(record),
        "Question": record.question,
        "Outcome": records.outcome_of(record),
        "Result": record.details.get("result"),
    }
    return "\n".join(f"{name}: {one_line(text)}" for name, text in fields.items() if text)

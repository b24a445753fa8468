"""`mcptoolforge approve`: a person's yes or no, for a host that cannot ask."""

import asyncio
import contextlib
import sys
from collections.abc import Iterable, Iterator
from datetime import datetime

import click

from mcptoolforge._approvals.request import YesRequest
from mcptoolforge._approvals.requests import Requests
from mcptoolforge._cli.stores import exists, likely_stores, named_store, stores_of
from mcptoolforge._cli.target import choose_target
from mcptoolforge._cli.terminal import ask_yes_or_no, echo, echo_table, one_line
from mcptoolforge._store.store import Store
from mcptoolforge._writes.wording.question import for_terminal, summary_of
from mcptoolforge.errors import StoreError


@click.command()
@click.argument("code", required=False)
@click.option("--store", metavar="URL", help="Look only in this store.")
@click.option("-f", "--file", metavar="FILE[:NAME]", help="Look only in this server's store.")
def command(code: str | None, store: str | None, file: str | None) -> None:
    """Answer a write that waits for approval.

    With no CODE, list what waits: in every default store, in MCPTOOLFORGE_STORE, and in the
    current project's store.
    """
    if store and file:
        raise click.UsageError("Give only one of --store and --file.")
    if code is not None and not sys.stdin.isatty():
        raise click.ClickException(
            "approve needs a terminal, since the answer must be a person's. Run it in one."
        )
    with contextlib.ExitStack() as stack:
        waiting = _waiting(_stores(store, file), stack, is_lenient=not (store or file))
        if code is None:
            _echo_waiting([approval for _, approval in waiting])
            return
        for found, approval in waiting:
            if approval.code.casefold() == code.strip().casefold():
                _decide(found, approval)
                return
    raise click.ClickException(
        f"Nothing waits under the code {one_line(code)}: it has expired, was answered, or is in "
        "another store (--store). `mcptoolforge approve` lists what waits."
    )


def _stores(url: str | None, file: str | None) -> Iterable[Store]:
    if url:
        return [named_store(url)]
    return stores_of(choose_target({}, file).load()) if file else likely_stores()


def _waiting(
    stores: Iterable[Store], stack: contextlib.ExitStack, is_lenient: bool
) -> Iterator[tuple[Store, YesRequest]]:
    seen = set()
    for store in stores:
        stack.callback(store.close)
        if store.database.location in seen or not exists(store):
            continue
        seen.add(store.database.location)
        try:
            yield from ((store, approval) for approval in asyncio.run(Requests(store).to_confirm()))
        except StoreError as error:
            if not is_lenient:
                raise
            echo(f"Skipped: {error}", err=True)


def _echo_waiting(approvals: list[YesRequest]) -> None:
    if not approvals:
        echo("Nothing is waiting for approval.")
        return
    rows = [
        (each.code, each.server, each.tool, _clock(each.expires), summary_of(each.question))
        for each in approvals
    ]
    echo_table([("CODE", "SERVER", "TOOL", "EXPIRES", "QUESTION"), *rows])
    echo("\nAnswer one with: mcptoolforge approve CODE")


def _decide(store: Store, approval: YesRequest) -> None:
    store.database.check_can_be_changed()
    about = f"Server {approval.server}, tool {approval.tool}, caller {approval.caller}"
    question = for_terminal(approval.question, approval.about.preview)
    paragraphs = filter(None, (one_line(about), approval.warning, question))
    approved = ask_yes_or_no("\n\n".join(paragraphs) + "\n")
    offer = approval.about.offer
    takes_offer = bool(approved and offer and click.confirm(f"{one_line(offer)}?", err=True))
    if not asyncio.run(Requests(store).answer_code(approval.code, approved, takes_offer)):
        raise click.ClickException(
            "That request expired, changed or was answered meanwhile. Your answer was not recorded."
        )
    if approved:
        echo(f"Approved. The same call, made again by {_clock(approval.expires)}, will run once.")
    else:
        echo("Declined. The write will not run.")


def _clock(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds):%H:%M:%S}"

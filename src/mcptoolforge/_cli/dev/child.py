"""The process that runs the user's server for the console: MCP on stdio, and reports beside it."""

import asyncio
import contextlib
import os
import threading
import time
from typing import Any

import click

from mcptoolforge._calls.events import Event
from mcptoolforge._cli.dev.reports import Reporter
from mcptoolforge._cli.stores import exists, store_of
from mcptoolforge._cli.target import Target, with_target
from mcptoolforge._engine.contract import contract_of
from mcptoolforge._server import configure, dispatcher_of
from mcptoolforge._store.store import Store
from mcptoolforge._transports.stdio import claim_stdio
from mcptoolforge.errors import MCPToolForgeError, StoreError

MOST_AUDIT_RECORDS = 200
_SECONDS_TO_FINISH = 5


@click.command()
@with_target
@click.option("--mark", required=True)
@click.option("--scratch-store", required=True)
def main(target: Target, mark: str, scratch_store: str) -> None:
    claim_stdio()
    reporter = Reporter(mark)
    call_ended = threading.Event()

    def report_step(event: Event) -> None:
        reporter.send("step", vars(event))
        if event.kind == "end" and event.parent_id is None:
            call_ended.set()

    threading.Thread(target=_end_with_console, args=[reporter], daemon=True).start()
    try:
        server = target.load()
        with contextlib.closing(store_of(server)) as store:
            if store.database.location is None:
                # Nothing else can read a memory store. This file lasts as long as one would.
                configure(server, store=scratch_store)
        contract = contract_of(dispatcher_of(server))
        reporter.send("contract", contract)
        server.on_event(report_step)
        arguments = (reporter, store_of(server), contract["name"], call_ended)
        threading.Thread(target=_report_records, args=arguments, daemon=True).start()
        server.run()
    except MCPToolForgeError as error:
        reporter.send("failure", str(error))
        raise SystemExit(1) from None


def _end_with_console(reporter: Reporter) -> None:
    """A server stuck in its import never sees its input end, but its pipe to the console breaks."""
    with contextlib.suppress(OSError):
        while True:
            reporter.send("alive")
            time.sleep(1)
    time.sleep(_SECONDS_TO_FINISH)
    os._exit(1)


def _report_records(
    reporter: Reporter, store: Store, server: str, call_ended: threading.Event
) -> None:
    """Polled, since hosts and `mcptoolforge approve` write to the same store."""
    reported = None
    # RuntimeError: the interpreter is exiting, and runs no more work in threads.
    with contextlib.suppress(OSError, RuntimeError):
        while True:
            call_ended.clear()
            if (records := asyncio.run(_records(store, server))) != reported:
                reporter.send("records", reported := records)
            call_ended.wait(1)


async def _records(store: Store, server: str) -> dict[str, Any]:
    records: dict[str, Any] = {"approvals": [], "audit": []}
    if not exists(store):
        return records
    try:
        waiting = await store.approvals.waiting()
        trail = await store.trail.newest(MOST_AUDIT_RECORDS)
    except StoreError as error:
        return records | {"error": str(error)}
    return {
        "approvals": [
            {**each._asdict(), "command": f"mcptoolforge approve {each.code}"}
            for each in waiting
            if each.server == server
        ],
        "audit": [each.as_json() | {"arguments": each.arguments} for each in reversed(trail)],
    }


if __name__ == "__main__":
    main()

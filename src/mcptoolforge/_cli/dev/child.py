"""The process that runs the user's server for the console: MCP on stdio, and reports beside it."""

import asyncio
import contextlib
import os
import threading
import time

import click

from mcptoolforge._cli.dev.inbox import serve_inbox
from mcptoolforge._cli.dev.observer import Observer
from mcptoolforge._cli.dev.records import records_of
from mcptoolforge._cli.dev.reports import Reporter
from mcptoolforge._cli.offer import offer_of
from mcptoolforge._cli.stores import store_of
from mcptoolforge._cli.target import ChosenServer, with_target
from mcptoolforge._engine.lifecycle import exiting_if_misconfigured
from mcptoolforge._run.run import show_logs
from mcptoolforge._server import configure, dispatcher_of
from mcptoolforge._store.store import Store
from mcptoolforge._transports.stdio import claim_stdio, run_stdio
from mcptoolforge.errors import MCPToolForgeError

_SECONDS_TO_FINISH = 5


@click.command()
@with_target
@click.option("--mark", required=True)
@click.option("--scratch-store", required=True)
def main(target: ChosenServer, mark: str, scratch_store: str) -> None:
    claim_stdio()
    reporter = Reporter(mark)
    call_ended = threading.Event()
    observer = Observer(reporter, call_ended)
    observer.watch_prints()
    threading.Thread(target=_end_with_console, args=[reporter], daemon=True).start()
    try:
        server = target.load()
        with contextlib.closing(store_of(server)) as store:
            is_in_memory = store.database.location is None
            if is_in_memory:
                # Nothing else can read a memory store, so a temporary file replaces it until the
                # process ends.
                configure(server, store=scratch_store)
        contract = offer_of(server, start=False).contract
        server.on_event(observer.on_event)
        dispatcher = dispatcher_of(server)
        contract = contract | {"asks_host": dispatcher.run.ask_host, "is_in_memory": is_in_memory}
        reporter.send("contract", contract)
        # The flags for this process differ at each restart. If they were a part of the launch, a
        # restart would make every yes and grant void.
        dispatcher.run.launch.flags = target.flags()
        reporter.send("inbox", serve_inbox(server, dispatcher)._asdict())
        arguments = (reporter, store_of(server), call_ended)
        threading.Thread(target=_report_records, args=arguments, daemon=True).start()
        show_logs()
        with exiting_if_misconfigured():
            run_stdio(dispatcher)
    except MCPToolForgeError as error:
        reporter.send("failure", str(error))
        raise SystemExit(1) from None


def _end_with_console(reporter: Reporter) -> None:
    """Exit when the console does.

    A server that is stuck in its import never reads its input, but it can notice that its pipe to
    the console has broken.
    """
    with contextlib.suppress(OSError):
        while True:
            reporter.send("alive")
            time.sleep(1)
    time.sleep(_SECONDS_TO_FINISH)
    os._exit(1)


def _report_records(reporter: Reporter, store: Store, call_ended: threading.Event) -> None:
    """Polls the store for new records, since hosts and `mcptoolforge approve` write to it too."""
    reported = None
    # RuntimeError: the interpreter is exiting, and runs no more work in threads.
    with contextlib.suppress(OSError, RuntimeError):
        while True:
            call_ended.clear()
            if (records := asyncio.run(records_of(store))) != reported:
                reporter.send("records", reported := records)
            call_ended.wait(1)


if __name__ == "__main__":
    main()

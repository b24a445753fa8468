"""Runs the console, from printing its address until the server's process has ended."""

import asyncio
import os
import secrets

import click

from mcptoolforge._cli.dev import watching
from mcptoolforge._cli.dev.app import create_app
from mcptoolforge._cli.dev.console import Console
from mcptoolforge._cli.target import ChosenServer
from mcptoolforge._cli.terminal import echo
from mcptoolforge._web.browser import BrowserTickets
from mcptoolforge._web.loopback import LoopbackServer


class _ConsoleServer(LoopbackServer):
    def __init__(
        self, target: ChosenServer, port: int, token: str, tickets: BrowserTickets
    ) -> None:
        self._target = target
        self._console = Console(target, reloads=watching.is_available())
        super().__init__(create_app(self._console, token, tickets), port)

    async def main_loop(self) -> None:
        # An ASGI lifespan cannot be used: uvicorn ends it only after the long polls, and those end
        # only when the console does.
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(self._console.run())]
            if watching.is_available():
                watch = watching.watch(self._target, self._console.restart)
                tasks.append(group.create_task(watch))
            await super().main_loop()
            for task in tasks:
                task.cancel()


def serve(target: ChosenServer, port: int, opens_browser: bool) -> None:
    token, tickets = secrets.token_urlsafe(24), BrowserTickets()
    try:
        server = _ConsoleServer(target, port, token, tickets)
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise click.ClickException(
            f"Cannot listen on port {port}: {reason}. Leave out --port to get a free one."
        ) from None
    path = f"/?token={token}"
    echo(f"The console is at {server.url}{path}")
    if watching.is_available():
        echo(f"Saving a source file in {target.root} reloads the server. Ctrl+C stops.", err=True)
    else:
        echo("To reload on save, install the `dev` extra: pip install watchfiles", err=True)
    if opens_browser:
        tickets.open_in_browser(server.url, path)
    # This uses asyncio's own loop, which can start a process on every system.
    asyncio.run(server.serve())

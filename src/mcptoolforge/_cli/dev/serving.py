"""The console's life: from the printed address to the end of the server's process."""

import asyncio
import secrets
import socket
import threading
import webbrowser

import uvicorn

from mcptoolforge._cli.dev import watching
from mcptoolforge._cli.dev.app import create_app
from mcptoolforge._cli.dev.console import Console
from mcptoolforge._cli.target import Target
from mcptoolforge._cli.terminal import echo


class _WebServer(uvicorn.Server):
    def __init__(self, target: Target, token: str) -> None:
        self._target = target
        self._console = Console(target, reloads=watching.is_available())
        app = create_app(self._console, token)
        # An access log would hold the token.
        config = uvicorn.Config(
            app, ws="none", lifespan="off", log_level="warning", access_log=False
        )
        super().__init__(config)

    async def main_loop(self) -> None:
        # Not a lifespan: uvicorn ends that only after the pages' long polls, which wait for it.
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(self._console.run())]
            if watching.is_available():
                watch = watching.watch(self._target, self._console.restart)
                tasks.append(group.create_task(watch))
            await super().main_loop()
            for task in tasks:
                task.cancel()


def serve(target: Target, listener: socket.socket, opens_browser: bool) -> None:
    token = secrets.token_urlsafe(24)
    server = _WebServer(target, token)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/?token={token}"
    echo(f"The console is at {url}")
    if watching.is_available():
        echo(f"Saving a source file in {target.root} reloads the server. Ctrl+C stops.", err=True)
    else:
        echo("To reload on save, install the `dev` extra: pip install watchfiles", err=True)
    if opens_browser:
        threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
    # asyncio's own loop, which can start a process on every system.
    asyncio.run(server.serve([listener]))

"""Running the app on uvicorn, in this process."""

import asyncio
import gc
import socket
from types import FrameType

import uvicorn

from mcptoolforge._calls.run import logger
from mcptoolforge._engine.dispatcher import Dispatcher
from mcptoolforge._engine.lifecycle import exit_after, run_to_exit
from mcptoolforge._transports.http.app import HTTPApp
from mcptoolforge._transports.http.guard import is_loopback
from mcptoolforge._transports.http.sockets import Protocol
from mcptoolforge.errors import ConfigurationError

# Longer than the minute after which most proxies drop an idle connection themselves.
_KEEP_ALIVE = 75
# What shutdown hooks get, after the calls have had `shutdown_timeout`.
_FOR_HOOKS = 5.0
_FOR_LAST_REPLIES = 1.0


class _Server(uvicorn.Server):
    app: HTTPApp
    announcement: str

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await self.app._start()
        await super().startup(sockets)
        gc.collect()
        gc.freeze()  # What start-up made stays, so no later collection need pause calls to walk it.
        logger.info("%s", self.announcement)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await super().shutdown(sockets)
        await self.app._stop()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        exit_after((self.config.timeout_graceful_shutdown or 0) + _FOR_HOOKS)
        self.should_exit = True


def check_exposure(dispatcher: Dispatcher, host: str) -> None:
    settings = dispatcher.run.settings
    if is_loopback(host) or settings.auth:
        return
    has_writes = any(tool.category == "write" for tool in dispatcher.toolbox.served())
    if has_writes and not settings.allow_anonymous:
        raise ConfigurationError(
            f"The server has write tools, and would listen on {host} with no auth. "
            "Set auth=, or accept that with --allow-anonymous (allow_anonymous=True)."
        )
    logger.warning("Listening on %s with no auth: anyone who can reach it can call it.", host)


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        reason = str(error).partition(" (while")[0]
        raise ConfigurationError(
            f"Cannot listen on {host}:{port}: {reason}. Choose another --host or --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve_http(
    dispatcher: Dispatcher,
    host: str,
    port: int,
    path: str | None,
    serves_sse: bool = False,
    listener: socket.socket | None = None,
) -> None:
    path = path or ("/sse" if serves_sse else "/mcp")
    app = HTTPApp(lambda: dispatcher, path, host, serves_sse)
    if listener is None:
        check_exposure(dispatcher, host)
        listener = listen(host, port)
    settings = dispatcher.run.settings
    config = uvicorn.Config(
        app,
        http=type("Protocol", (Protocol,), {"patience": settings.read_timeout}),
        ws="none",
        lifespan="off",
        interface="asgi3",
        log_config=None,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE,
        timeout_graceful_shutdown=settings.shutdown_timeout + _FOR_LAST_REPLIES,  # type: ignore[arg-type]
    )
    server = _Server(config)
    address = f"[{host}]" if ":" in host else host
    url = f"http://{address}:{listener.getsockname()[1]}{path}"
    server.app, server.announcement = app, f"Serving '{dispatcher.run.name}' on {url}"
    with listener:
        run_to_exit(server.serve([listener]), config.get_loop_factory() or asyncio.new_event_loop)

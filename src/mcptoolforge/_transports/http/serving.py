"""Running the app on uvicorn, in this process."""

import asyncio
import contextlib
import gc
import importlib.util
import socket
import sys
from typing import Any, NamedTuple

import uvicorn

from mcptoolforge._engine.dispatcher import Dispatcher
from mcptoolforge._engine.process import OwnProcess, Process
from mcptoolforge._engine.signals import stopping_on
from mcptoolforge._run.run import logger
from mcptoolforge._transports.http.app import HTTPApp, begin_stopping
from mcptoolforge._transports.http.guard import is_loopback
from mcptoolforge._transports.http.trial import choose_protocol
from mcptoolforge.errors import ConfigurationError

# Most proxies drop an idle connection after a minute. We wait longer, so that they close it first.
_KEEP_ALIVE = 75
# The seconds that shutdown hooks get, after the calls have had `shutdown_timeout`.
_FOR_HOOKS = 5.0
_FOR_LAST_REPLIES = 1.0


class Address(NamedTuple):
    host: str
    port: int
    path: str | None
    serves_sse: bool = False
    # A socket that listens already, which workers share.
    listener: socket.socket | None = None


class _Server(uvicorn.Server):
    def capture_signals(self) -> Any:
        """Keep uvicorn from taking the signals, since we handle them ourselves."""
        return contextlib.nullcontext()


def check_exposure(dispatcher: Dispatcher, host: str) -> None:
    settings = dispatcher.run.settings
    if is_loopback(host) or settings.auth:
        return
    has_writes = any(tool.declared.category == "write" for tool in dispatcher.toolbox.served())
    if dispatcher.relays and not settings.read_only:
        # The upstreams are not connected yet, and any of them may add a write at any time.
        has_writes = True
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


async def serve_http(dispatcher: Dispatcher, address: Address, process: Process) -> None:
    host, listener = address.host, address.listener
    path = address.path or ("/sse" if address.serves_sse else "/mcp")
    app = HTTPApp(lambda: dispatcher, path, host, address.serves_sse)
    if listener is None:
        check_exposure(dispatcher, host)
        listener = listen(host, address.port)
    shown_host = f"[{host}]" if ":" in host else host
    url = f"http://{shown_host}:{listener.getsockname()[1]}{path}"
    settings, loop = dispatcher.run.settings, asyncio.get_running_loop()
    for_calls = settings.shutdown_timeout + _FOR_LAST_REPLIES

    def stop() -> None:
        begin_stopping(app)
        server.should_exit = True

    def stop_on_signal() -> None:
        # The limit is set here and not on the loop, which may be blocked.
        process.limit_shutdown(for_calls + _FOR_HOOKS)
        loop.call_soon_threadsafe(stop)

    # Our signal handlers are set after the start-up hooks, and stay until the shutdown hooks end.
    with listener, contextlib.ExitStack() as signals:
        server = _Server(_config(app, await choose_protocol(settings.read_timeout), for_calls))
        async with app.lifespan():
            signals.enter_context(stopping_on(process.stop_signals(), stop_on_signal))
            if isinstance(process, OwnProcess):
                # Freeze the objects made at start-up, so that later collections do not pause calls
                # to scan them.
                gc.collect()
                gc.freeze()
            serving = asyncio.create_task(server.serve([listener]))
            try:
                logger.info("Serving '%s' on %s", dispatcher.run.name, url)
                await asyncio.wait([serving])
            finally:
                stop()
                await serving


def _config(app: HTTPApp, protocol: Any, seconds_for_calls: float) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        http=protocol,
        ws="none",
        lifespan="off",
        interface="asgi3",
        log_config=None,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE,
        timeout_graceful_shutdown=seconds_for_calls,  # type: ignore[arg-type]
    )


def run_http(dispatcher: Dispatcher, address: Address) -> None:
    process = OwnProcess()
    process.run(serve_http(dispatcher, address, process), _new_loop(dispatcher.run.has_workers))


def _new_loop(shares_socket: bool) -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        # The default loop on Windows ties a socket to one process, so workers cannot use it.
        return asyncio.SelectorEventLoop() if shares_socket else asyncio.new_event_loop()
    # These packages cannot patch uvloop, and a tool may import them at any time.
    if any(map(importlib.util.find_spec, ("nest_asyncio", "nest_asyncio2"))):
        return asyncio.new_event_loop()
    import uvloop

    return uvloop.new_event_loop()

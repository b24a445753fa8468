"""Running the app on uvicorn, in this process."""

import asyncio
import socket
from types import FrameType
from typing import Any

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from mcptoolforge._engine.dispatcher import Dispatcher
from mcptoolforge._engine.lifecycle import exit_after, run_to_exit
from mcptoolforge._runtime.run import logger
from mcptoolforge._transports.http.app import HTTPApp
from mcptoolforge._transports.http.guard import is_loopback
from mcptoolforge.errors import ConfigurationError

_LARGEST_HEAD = 262_144
# Longer than the minute after which most proxies drop an idle connection themselves.
_KEEP_ALIVE = 75
# What shutdown hooks get, after the calls have had `shutdown_timeout`.
_FOR_HOOKS = 5.0
_FOR_LAST_REPLIES = 1.0


class _Protocol(HttpToolsProtocol):
    """uvicorn sets no limit on a request's head, or on a client that does not read."""

    patience: float
    _head_size: int | None = None
    _read_timer: asyncio.TimerHandle | None = None
    _write_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._read_timer = self.loop.call_later(self.patience, transport.abort)

    def connection_lost(self, exc: Exception | None) -> None:
        for timer in (self._read_timer, self._write_timer):
            if timer:
                timer.cancel()
        super().connection_lost(exc)

    def on_message_begin(self) -> None:
        self._head_size = 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._head_size = None
        if self._read_timer:
            self._read_timer.cancel()
            self._read_timer = None
        super().on_headers_complete()

    def data_received(self, data: bytes) -> None:
        was_in_head = self._head_size is not None
        super().data_received(data)
        if was_in_head and self._head_size is not None:
            self._head_size += len(data)
            if self._head_size > _LARGEST_HEAD:
                self.send_400_response("The request's headers are too large.")
        if self._read_timer is None and (self.cycle is None or self.cycle.response_complete):
            self._read_timer = self.loop.call_later(self.patience, self.transport.abort)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._check_reader(float("inf"))

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._write_timer:
            self._write_timer.cancel()

    def _check_reader(self, unread_before: float) -> None:
        if (unread := self.transport.get_write_buffer_size()) >= unread_before:
            self.transport.abort()
        else:
            self._write_timer = self.loop.call_later(self.patience, self._check_reader, unread)


class _Server(uvicorn.Server):
    app: HTTPApp
    announcement: str

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await self.app._start()
        await super().startup(sockets)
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
        http=type("Protocol", (_Protocol,), {"patience": settings.read_timeout}),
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

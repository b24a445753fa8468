"""The ASGI app: one run of a server, started by a lifespan or by its first request."""

import asyncio
import contextlib
import signal
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Any

from starlette.middleware.cors import CORSMiddleware
from starlette.routing import BaseRoute

from mcptoolforge._engine.dispatcher import Dispatcher
from mcptoolforge._engine.lifecycle import Running
from mcptoolforge._engine.signals import replace_in_forks
from mcptoolforge._run.run import logger
from mcptoolforge._transports.http.endpoint import Endpoint
from mcptoolforge._transports.http.guard import METADATA_PATH, Guard
from mcptoolforge._transports.http.pages import (
    DEBUG_PATHS,
    HEALTH_PATH,
    METRICS_PATH,
    READY_PATH,
    Pages,
)
from mcptoolforge._transports.http.requests import (
    Receive,
    RefusedError,
    Request,
    Scope,
    Send,
    unavailable,
)
from mcptoolforge._transports.http.routes import exact_route, fallback_route
from mcptoolforge.errors import ConfigurationError

_EXPOSED = ("Mcp-Session-Id", "Retry-After", "WWW-Authenticate")


class HTTPApp:
    """A plain ASGI app. A parent may mount it, or take its `routes` and its `lifespan`."""

    def __init__(
        self,
        make_dispatcher: Callable[[], Dispatcher],
        path: str,
        listens_on: str | None = None,
        serves_sse: bool = False,
    ) -> None:
        if not (isinstance(path, str) and path.startswith("/")):
            raise ConfigurationError(f"The path must begin with a slash, as in /mcp: {path!r}.")
        self._make_dispatcher = make_dispatcher
        self._path = path
        self._paths = (path.rstrip("/"), path.rstrip("/") + "/")
        self._listens_on = listens_on
        self._serves_sse = serves_sse
        self._has_root = False
        self._running: Running | None = None
        dispatcher = make_dispatcher()
        # A guard is made now only so that a wrong setting is refused at once.
        Guard(dispatcher, path, listens_on)
        if dispatcher.run.settings.metrics:
            from mcptoolforge._transports.http.scrapes import scrapers_token

            scrapers_token(dispatcher.run)

    @property
    def routes(self) -> list[BaseRoute]:
        """For a parent's own list: exact paths with no redirect, and the metadata at the root."""
        self._has_root = True
        dispatcher = self._make_dispatcher()
        settings, family = dispatcher.run.settings, dispatcher.registry.family()
        paths = [*filter(None, self._paths)]
        paths += [route.path for registry in family for route in registry.routes]
        paths += [route.path for route in Guard(dispatcher, self._path, None).routes]
        paths += [METADATA_PATH, METADATA_PATH + "/{rest:path}"] if settings.auth else []
        paths += DEBUG_PATHS if settings.debug_routes else ()
        routes = [exact_route(self, path) for path in dict.fromkeys(paths)]
        probes = [HEALTH_PATH, READY_PATH, *([METRICS_PATH] if settings.metrics else [])]
        return [*routes, *(fallback_route(self, path) for path in probes)]

    @contextlib.asynccontextmanager
    async def lifespan(self, app: object = None) -> AsyncIterator[None]:
        """For a parent's `lifespan=`: it runs the start-up and shutdown hooks with the parent."""
        try:
            await self._start()
        except asyncio.CancelledError:
            if self._running:
                await self._running.abandon()
            raise
        try:
            yield
        finally:
            await self._stop()

    async def _start(self) -> None:
        if self._running is None or self._running.has_ended:
            dispatcher = self._make_dispatcher()
            dispatcher.run.transport = "sse" if self._serves_sse else "http"
            self._guard = Guard(dispatcher, self._path, self._listens_on)
            self._guard.has_root = self._has_root
            self._endpoint = Endpoint(dispatcher, self._guard, self._serves_sse)
            self._pages = Pages(dispatcher, self._guard, self._path)
            self._has_cors = bool(dispatcher.run.settings.allowed_origins)
            self._running = Running(dispatcher)
            _before_uvicorn_exits(self._endpoint.begin_stopping)
        await self._running.start()

    async def _stop(self) -> None:
        if self._running:
            await self._endpoint.stop()
            await self._running.stop()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._serve_other(scope, receive, send)
        request = Request(scope, receive, send)
        path, root = scope["path"], scope.get("root_path")
        if root and (path + "/").startswith(root + "/"):
            path = path[len(root) :]
        try:
            if not (self._running and self._running.is_up):
                await self._start_for_request()
            if path not in self._pages.probe_paths:
                self._guard.check_source(request, path)
            if self._has_cors and b"origin" in request.headers:
                await self._with_cors(request, path)
            else:
                await self._route(request, path)
        except RefusedError as refusal:
            await request.respond(refusal.status, refusal.body, refusal.headers)
        finally:
            request.close()

    def _route(self, request: Request, path: str) -> Awaitable[None]:
        is_endpoint = path in self._paths
        return self._endpoint.serve(request) if is_endpoint else self._pages.serve(request, path)

    async def _start_for_request(self) -> None:
        try:
            await self._start()
        except ConfigurationError as error:
            logger.error("%s", error, exc_info=error.__cause__)
            raise unavailable("The server could not start. Its log says why.") from None

    async def _with_cors(self, request: Request, path: str) -> None:
        async def serve(scope: Scope, receive: Receive, send: Send) -> None:
            request.send = send
            await self._route(request, path)

        origin = request.header(b"origin")
        cors = CORSMiddleware(
            serve,
            allow_origins=[origin] if self._guard.allows_origin(origin) else [],
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=_EXPOSED,
        )
        await cors(request.scope, request.receive, request.send)

    async def _serve_other(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            return await send({"type": "websocket.close"})
        await receive()
        try:
            await self._start()
        except ConfigurationError as error:
            return await send({"type": "lifespan.startup.failed", "message": str(error)})
        await send({"type": "lifespan.startup.complete"})
        await receive()
        await self._stop()
        await send({"type": "lifespan.shutdown.complete"})


def begin_stopping(app: HTTPApp) -> None:
    """Begin shutdown. This is not a method, since every method of the app is public."""
    app._endpoint.begin_stopping()


def _before_uvicorn_exits(action: Callable[[], None]) -> None:
    """Run `action` as soon as uvicorn gets a stop signal.

    uvicorn tells an app to shut down only after every response has ended, and a stream never ends
    by itself.
    """
    loop = asyncio.get_running_loop()

    def handle(handler: Callable[..., Any], *arguments: Any) -> None:
        loop.call_soon_threadsafe(action)
        handler(*arguments)

    for number in (signal.SIGTERM, signal.SIGINT):
        handler = signal.getsignal(number)
        is_uvicorns = getattr(handler, "__name__", None) == "handle_exit"
        if (
            is_uvicorns
            and callable(handler)
            and threading.current_thread() is threading.main_thread()
        ):
            chained = partial(handle, handler)
            chained.__name__ = "handle_exit"  # type: ignore[attr-defined]
            signal.signal(number, chained)
            replace_in_forks(number, chained, signal.SIG_DFL)

"""Beside the endpoint: health, metrics, the auth metadata, debug routes and the user's own."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from starlette.middleware import Middleware
from starlette.middleware.exceptions import ExceptionMiddleware
from starlette.requests import Request as StarletteRequest
from starlette.responses import Response
from starlette.routing import Match, Route
from starlette.types import ASGIApp, Receive, Scope, Send

from mcptoolforge._catalog.registry import CustomRoute, Registry
from mcptoolforge._engine.dispatcher import Dispatcher
from mcptoolforge._engine.readiness import Readiness
from mcptoolforge._protocol.jsonrpc import JSON, encode
from mcptoolforge._run.callers import Caller, Principal
from mcptoolforge._run.pool import FULL
from mcptoolforge._run.run import Run
from mcptoolforge._transports.http.guard import METADATA_PATH, Guard
from mcptoolforge._transports.http.requests import RefusedError, Request
from mcptoolforge.errors import InsufficientScopeError, StoreError

HEALTH_PATH = "/health"
READY_PATH = "/ready"
METRICS_PATH = "/metrics"
DEBUG_PATHS = ("/debug/tools/list", "/debug/memory/stats")
_UNAVAILABLE = ("stopping", "not ready")
_PING_EVERY = 1.0
_PING_PATIENCE = 1.0


def _custom(route: CustomRoute, owner: Registry, run: Run, guard: Guard) -> Route:
    """The user's endpoint, behind its scopes, with what it may need in `request.state`."""

    def admitting(app: ASGIApp) -> ASGIApp:
        async def admit(scope: Scope, receive: Receive, send: Send) -> None:
            state = {"lifespan_context": run.lifespans.get(owner)}
            if route.scopes is not None:
                found = await _admitted(Request(scope, receive, send), route.scopes, run, guard)
                if isinstance(found, Response):
                    return await found(scope, receive, send)
                state["principal"] = found
            await app({**scope, "state": {**scope.get("state", {}), **state}}, receive, send)

        return admit

    middleware = [Middleware(admitting), Middleware(ExceptionMiddleware)]
    return Route(route.path, route.endpoint, methods=route.methods, middleware=middleware)


async def _admitted(
    request: Request, scopes: list[str], run: Run, guard: Guard
) -> Principal | Response:
    """Who is calling, or the response that takes a browser to sign in."""
    visitor = None
    if run.auth and b"authorization" not in request.headers:
        visitor = await run.auth.visitor(StarletteRequest(request.scope))
    if isinstance(visitor, Response):
        return visitor
    if visitor:
        caller = Caller.of(visitor, run.settings.implied_scopes)
    else:
        caller = await guard.caller(request)
    if caller.principal is None:
        raise RefusedError(403, "This route needs a caller, and the server has no auth=.")
    if not caller.may(scopes):
        refusal = InsufficientScopeError(scopes)
        status, challenge = guard.status_of(refusal, request)
        raise RefusedError(status, refusal, challenge)
    return caller.principal


class Pages:
    def __init__(self, dispatcher: Dispatcher, guard: Guard, endpoint_path: str) -> None:
        self._dispatcher = dispatcher
        self._run = run = dispatcher.run
        self._guard = guard
        self._endpoint_path = endpoint_path
        self._routes = [*guard.routes]
        for registry in dispatcher.registry.family():
            self._routes += [_custom(route, registry, run, guard) for route in registry.routes]
        self._own: dict[str, Callable[[Request], Awaitable[JSON]]] = {
            HEALTH_PATH: self._health,
            READY_PATH: self._ready,
        }
        if run.settings.debug_routes:
            self._own |= zip(DEBUG_PATHS, (self._tools, self._memory), strict=True)
        self._ping: asyncio.Task[bool] | None = None
        self._pinged = 0.0
        self._readiness = Readiness(dispatcher.registry, run)
        self._serve_metrics: Callable[[Request], Awaitable[None]] | None = None
        probes = [READY_PATH]
        if run.settings.metrics:
            from mcptoolforge._transports.http.scrapes import Scrapes

            self._serve_metrics = Scrapes(dispatcher, guard).serve
            probes.append(METRICS_PATH)
        # A probe may send any Host header, so these paths skip the usual check of Host and Origin.
        self.probe_paths = {HEALTH_PATH, *(path for path in probes if not self._is_taken(path))}

    def _is_taken(self, path: str) -> bool:
        """Whether the endpoint or one of the user's routes answers there."""
        is_endpoint = path == self._endpoint_path.rstrip("/")
        return is_endpoint or any(route.path_regex.match(path) for route in self._routes)

    async def serve(self, request: Request, path: str) -> None:
        scope = request.scope
        matches = [(*route.matches(scope), route) for route in self._routes]
        for wanted in (Match.FULL, Match.PARTIAL):
            for match, found, route in matches:
                if match is wanted:
                    return await route.handle({**scope, **found}, request.receive, request.send)
        is_metadata = self._run.settings.auth and f"{path}/".startswith(f"{METADATA_PATH}/")
        serve_metrics = self._serve_metrics if path == METRICS_PATH else None
        if not (is_metadata or serve_metrics or path in self._own):
            where = scope.get("root_path", "") + self._endpoint_path
            raise RefusedError(404, f"Not found. The MCP endpoint is {where}")
        if scope["method"] not in ("GET", "HEAD"):
            raise RefusedError(405, "Use GET.", [(b"allow", b"GET, HEAD")])
        if serve_metrics:
            return await serve_metrics(request)
        page = self._guard.metadata(request) if is_metadata else await self._own[path](request)
        await request.respond(503 if page.get("status") in _UNAVAILABLE else 200, encode(page))

    async def _ready(self, request: Request) -> JSON:
        """Anyone may ask, so only the log says which check has failed, and why."""
        if self._run.is_stopping:
            return {"status": "stopping"}
        return {"status": "ready" if await self._readiness.is_ready() else "not ready"}

    async def _health(self, request: Request) -> JSON:
        """Report the server's health.

        The status is 200 even if the store is down, because plain calls still work and a load
        balancer should keep sending them.
        """
        if self._run.is_stopping:
            return {"status": "stopping"}
        health: JSON = {"status": "ok"}
        upstreams = self._dispatcher.registry.upstream_health()
        if upstreams:
            health["upstreams"] = upstreams
        if "down" in upstreams.values():
            health["status"] = "degraded"
        if self._run.threads.is_full:
            health |= {"status": "degraded", "threads": FULL}
        if self._run.has_replicas:
            is_up = await self._store_answers()
            health |= {"store": "up"} if is_up else {"status": "degraded", "store": "down"}
        return health

    async def _store_answers(self) -> bool:
        """Ping the store. A slow store counts as down, because a probe does not wait long."""
        if self._ping is None or (self._ping.done() and time.monotonic() > self._pinged):
            self._ping = asyncio.create_task(self._store_is_up())
        done, _ = await asyncio.wait([self._ping], timeout=_PING_PATIENCE)
        return any(ping.result() for ping in done)

    async def _store_is_up(self) -> bool:
        try:
            await self._run.store.ledger.ping()
        except StoreError:  # The store has logged why.
            return False
        finally:
            self._pinged = time.monotonic() + _PING_EVERY
        return True

    async def _tools(self, request: Request) -> JSON:
        caller, served = await self._guard.caller(request), self._dispatcher.toolbox.for_model()
        scopes_of = self._dispatcher.run.scopes_of
        served = [tool for tool in served if not tool.is_personal]
        tools = [tool.listed() for tool in served if caller.may(scopes_of(tool))]
        return {"count": len(tools), "tools": tools}

    async def _memory(self, request: Request) -> JSON:
        from mcptoolforge._watch.memory import MemoryProfiler

        await self._guard.caller(request)
        for subscriber in self._run.subscribers:
            if isinstance(subscriber.fn, MemoryProfiler):
                return subscriber.fn.get_stats()
        unknown = dict.fromkeys(("request_count", "current_memory_mb", "peak_memory_mb"))
        return {"enabled": False, **unknown}

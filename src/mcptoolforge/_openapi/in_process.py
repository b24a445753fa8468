"""A FastAPI application as a service that is called without a socket."""

import asyncio
import contextlib
import copy
import re
from collections.abc import AsyncIterator, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import httpx2
from starlette.types import Receive, Scope, Send

from mcptoolforge._openapi.service import new_client
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.values import one_line
from mcptoolforge._run.run import logger

if TYPE_CHECKING:
    from fastapi import FastAPI


class InProcess:
    """Does for the application what an ASGI server would."""

    def __init__(self, app: "FastAPI") -> None:
        self._app = app
        self._state: Mapping[str, Any] = {}
        # If a web server is already running the application, this has its lifespan state, by event
        # loop.
        self._hosted: dict[asyncio.AbstractEventLoop, Mapping[str, Any]] = {}
        self._watch_lifespan()
        self.client = new_client(httpx2.ASGITransport(self, raise_app_exceptions=False))

    def _watch_lifespan(self) -> None:
        """Record when a web server runs the application's lifespan.

        The application may mount this MCP server, which must not then start it a second time.
        """
        run = self._app.router.lifespan

        async def watched(scope: Scope, receive: Receive, send: Send) -> None:
            loop = asyncio.get_running_loop()
            self._hosted[loop] = scope.get("state", {})
            try:
                await run(scope, receive, send)
            finally:
                self._hosted.pop(loop, None)

        self._app.router.lifespan = watched  # type: ignore[method-assign]

    @contextlib.asynccontextmanager
    async def lifespan(self, server: object) -> AsyncIterator[Mapping[str, Any]]:
        hosted_state = self._hosted.get(asyncio.get_running_loop())
        if hosted_state is not None:
            # The application may still be starting. Its state is then filled in before any request
            # comes.
            self._state = hosted_state
            yield hosted_state
            return
        async with self._app.router.lifespan_context(self._app) as state:
            self._state = state or {}
            yield self._state

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self._app({**scope, "state": dict(self._state)}, receive, send)
        except Exception:
            logger.exception("%s %s failed", scope["method"], one_line(scope["path"]))
            raise

    def description(self) -> JSON:
        """The application's OpenAPI description, with each `{name:path}` marked to take slashes."""
        from fastapi import routing

        description = copy.deepcopy(self._app.openapi())
        # Older releases of FastAPI keep the routes of included routers in one flat list.
        routes: Iterable[Any] = getattr(routing, "iter_route_contexts", iter)(self._app.routes)
        for route in routes:
            if names := re.findall(r"\{(\w+):path\}", getattr(route, "path", None) or ""):
                item = description.get("paths", {}).get(route.path_format, {})
                for method in getattr(route, "methods", None) or ():
                    for parameter in item.get(method.lower(), {}).get("parameters", ()):
                        if parameter.get("in") == "path" and parameter["name"] in names:
                            parameter["x-multi-segment"] = True
        return description

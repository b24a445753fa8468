"""A FastAPI application as a service that is called without a socket."""

import contextlib
import copy
import re
from collections.abc import AsyncIterator, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import httpx2
from starlette.types import Receive, Scope, Send

from mcptoolforge._calls.run import logger
from mcptoolforge._openapi.service import new_client
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.values import one_line

if TYPE_CHECKING:
    from fastapi import FastAPI


class InProcess:
    """Does for the application what an ASGI server would."""

    def __init__(self, app: "FastAPI") -> None:
        self._app = app
        self._state: Mapping[str, Any] = {}
        self.client = new_client(httpx2.ASGITransport(self, raise_app_exceptions=False))

    @contextlib.asynccontextmanager
    async def lifespan(self, server: object) -> AsyncIterator[Mapping[str, Any]]:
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
        """The application's own, which does not say by itself that `{name:path}` takes slashes."""
        from fastapi import routing

        description = copy.deepcopy(self._app.openapi())
        # Older releases keep the routes of included routers in one flat list.
        routes: Iterable[Any] = getattr(routing, "iter_route_contexts", iter)(self._app.routes)
        for route in routes:
            if names := re.findall(r"\{(\w+):path\}", getattr(route, "path", None) or ""):
                item = description.get("paths", {}).get(route.path_format, {})
                for method in getattr(route, "methods", None) or ():
                    for parameter in item.get(method.lower(), {}).get("parameters", ()):
                        if parameter.get("in") == "path" and parameter["name"] in names:
                            parameter["x-multi-segment"] = True
        return description

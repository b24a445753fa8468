"""The app's paths as routes of a parent, which may put a prefix before them."""

import re

from starlette.routing import BaseRoute, Match, Mount, Route, compile_path
from starlette.types import ASGIApp, Receive, Scope, Send


def exact_route(app: ASGIApp, path: str) -> BaseRoute:
    return Route(path, _AfterPrefix(app, path), include_in_schema=False)


def fallback_route(app: ASGIApp, path: str) -> BaseRoute:
    """A route that answers only if the parent has no route of its own for the path."""
    return _Fallback(path, _AfterPrefix(app, path))


class _AfterPrefix:
    """Makes a router's prefix look like a mount, which is what the app understands."""

    def __init__(self, app: ASGIApp, path: str) -> None:
        self._app = app
        self._ending = re.compile(compile_path(path)[0].pattern.removeprefix("^"))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path, root = scope["path"], scope.get("root_path", "")
        start = len(root) if path.startswith(root + "/") else 0
        found = self._ending.search(path, start)
        if found and found.start() > start:
            scope = {
                **scope,
                "app_root_path": scope.get("app_root_path", root),
                "root_path": root + path[start : found.start()],
                "path": root + path[start:],
            }
        await self._app(scope, receive, send)


class _Fallback(Mount):
    """A route that reports only a partial match, so that any full match of the parent wins.

    It is a `Mount` because FastAPI's `include_router` would make a plain copy of a `Route`.
    """

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        if scope["type"] != "http":
            return Match.NONE, {}
        match, found = super().matches({**scope, "path": scope["path"] + "/"})
        if match is Match.FULL and found["root_path"].endswith(scope["path"]):
            return Match.PARTIAL, {}
        return Match.NONE, {}

"""The Starlette app that the other frameworks give for HTTP."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager

from starlette.applications import Starlette
from starlette.middleware import Middleware

from mcptoolforge._transports.http.app import HTTPApp


class FastMCPApp(Starlette):
    def __init__(self, inner: HTTPApp, path: str, middleware: Sequence[Middleware] | None) -> None:
        super().__init__(routes=inner.routes, lifespan=inner.lifespan, middleware=middleware)
        self.lifespan = inner.lifespan
        self.state.path = path


class SessionManager:
    """Supports parent apps that enter `server.session_manager.run()` in their lifespan."""

    def __init__(self, app: FastMCPApp) -> None:
        self._app = app

    def run(self) -> AbstractAsyncContextManager[None]:
        return self._app.lifespan()

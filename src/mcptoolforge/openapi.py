"""Any service with an OpenAPI description, as an MCP server whose writes are confirmed."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from mcptoolforge._openapi.changes import ToolChanges
from mcptoolforge._openapi.documents import field, read_document
from mcptoolforge._openapi.in_process import InProcess
from mcptoolforge._openapi.operations import (
    Customize,
    Filter,
    Operation,
    find_operations,
    gather_operations,
    server_name,
    wanted_operations,
)
from mcptoolforge._openapi.service import Service
from mcptoolforge._openapi.sources import Source
from mcptoolforge._openapi.tools import Categorize, add_operations, usable_url
from mcptoolforge._server import MCPServer, registry_of
from mcptoolforge.errors import ConfigurationError

if TYPE_CHECKING:
    import httpx2
    from fastapi import FastAPI

__all__ = ["Operation", "ToolChanges", "from_fastapi", "from_openapi"]


def from_openapi(
    description: Source,
    base_url: str | None = None,
    *,
    headers: Mapping[str, str] | None = None,
    client: "httpx2.AsyncClient | None" = None,
    provider_token: bool = False,
    include: Filter | None = None,
    exclude: Filter | None = None,
    category: Categorize | None = None,
    overlay: Source | Sequence[Source] | None = None,
    customize: Customize | None = None,
    name: str | None = None,
    **options: Any,
) -> MCPServer:
    """A server with a tool for each operation: a read for a GET, else a confirmed write.

    Args:
        description: Swagger 2.0 or OpenAPI 3.0 to 3.2: a path or URL of JSON or YAML, or a dict.
        base_url: Where the service runs. By default the client's, or the description's.
        headers: Sent with every request, and hidden from the model.
        client: Sends the requests, for other auth, a proxy or TLS settings. It is not closed.
        provider_token: Send each caller's own token, from the provider behind `Login`.
        include: Patterns for the tags, names or paths to serve, or a function of an `Operation`.
        exclude: The same, for what to leave out.
        category: A function of an `Operation` that gives "read", "write", or None for the default.
        overlay: An OpenAPI Overlay that corrects the description, or several, applied in order.
        customize: A function of an `Operation` that gives `ToolChanges`, or None for no change.
        name: The server's name. By default it is made from the description's title.
        options: Any other keyword of `MCPServer`.
    """
    service = Service(headers or {}, client, acts_as_caller=provider_token)
    given_url = str(base_url or (client.base_url if client else ""))
    url = usable_url(given_url) or ""
    if given_url and not url:
        raise ConfigurationError(
            "base_url must be a full URL with no query, such as http://localhost:8000/api."
        )
    document = read_document(description, url, service.headers)
    gather_operations(document)
    for each in _listed(overlay):
        # The JSONPath library is slow to import, so it is imported only for an overlay.
        from mcptoolforge._openapi.overlays import apply_overlay

        apply_overlay(document, each, url, service.headers)
    found = find_operations(document, customize)
    info = field(document.root, "info", dict)
    title = field(info, "title", str).strip()
    about: dict[str, Any] = {"title": title or None}
    about |= {"version": str(info["version"])} if info.get("version") else {}
    server = MCPServer(name or server_name(title), **about | options)
    operations = wanted_operations(found, include, exclude, server.name)
    server.on_shutdown(service.close)
    add_operations(
        registry_of(server),
        document,
        operations,
        every_operation=found,
        service=service,
        base_url=url,
        category=category,
    )
    return server


def _listed(overlay: Source | Sequence[Source] | None) -> Sequence[Source]:
    if overlay is None:
        return []
    return overlay if isinstance(overlay, Sequence) and not isinstance(overlay, str) else [overlay]


def from_fastapi(
    app: "FastAPI", *, base_url: str = "http://localhost", **options: Any
) -> MCPServer:
    """A server that calls `app` in this process, and runs its lifespan.

    Args:
        app: The application.
        base_url: The address that it sees in requests. Nothing connects to it.
        options: The keywords of `from_openapi`, but for `client` and `lifespan`.
    """
    hosted = InProcess(app)
    return from_openapi(
        hosted.description(), base_url, client=hosted.client, lifespan=hosted.lifespan, **options
    )

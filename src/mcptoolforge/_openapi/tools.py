"""Each operation, registered as a read or as a confirmed write."""

from collections.abc import Callable
from typing import Any, Literal

import httpx2

from mcptoolforge._calls.context import Context, call_of
from mcptoolforge._openapi.credentials import Credentials
from mcptoolforge._openapi.documents import Document, field
from mcptoolforge._openapi.inputs import InputReader
from mcptoolforge._openapi.operations import HTTP_TOKEN, Described, Operation, report_skipped
from mcptoolforge._openapi.outlines import outline
from mcptoolforge._openapi.requests import Api, Endpoint
from mcptoolforge._openapi.schemas import Schemas
from mcptoolforge._openapi.service import Service
from mcptoolforge._openapi.slashes import Routes
from mcptoolforge._server import MCPServer
from mcptoolforge._signatures.arguments import identifiers
from mcptoolforge._signatures.callables import UnservableError
from mcptoolforge._tools.options import ToolOptions
from mcptoolforge._tools.spec import Tool, compiled_of
from mcptoolforge.errors import ConfigurationError, ToolRegistrationError

Categorize = Callable[[Operation], Literal["read", "write"] | None]

_LEAST_SECONDS = 30


def add_operations(
    server: MCPServer,
    document: Document,
    operations: list[Described],
    *,
    every_operation: list[Described],
    service: Service,
    base_url: str,
    category: Categorize | None,
) -> None:
    schemas, fixed = Schemas(document), service.fixed()
    fixed_query = frozenset(name for location, name in fixed if location == "query")
    routes = Routes((each.operation.method, each.operation.path) for each in every_operation)
    api = Api(schemas, routes, fixed_query)
    reader = InputReader(document, schemas, Credentials(document, every_operation, fixed))
    skipped = []
    for described in operations:
        operation = described.operation
        is_write = _is_write(described, category)
        try:
            url = _service_url(described, document, base_url)
            supplied = fixed | {("header", "idempotency-key")} if is_write else fixed
            inputs = reader.read(described, supplied)
            endpoint = Endpoint(described, url, inputs, api)
            options: ToolOptions = {
                "title": field(described.own, "summary", str).strip() or None,
                "description": described.description,
                "tags": operation.tags,
                "metadata": {"mcptoolforge/operation": f"{operation.method} {operation.path}"},
                "input_schema": endpoint.exact_schema,
                # A client would refuse a reply that differs from a schema that it was promised.
                "output_schema": False,
            }
            tool = _register(server, described.name, options, endpoint, service, is_write)
        except (UnservableError, ToolRegistrationError, RecursionError) as error:
            reason = "its schemas are nested too deeply" if type(error) is RecursionError else error
            skipped.append((described.label, str(reason).removesuffix(".")))
        except ConfigurationError as error:
            raise ConfigurationError(f"The changes to {described.label}: {error}") from None
        else:
            # As for a typed function, clients see the portable form of what is accepted.
            compiled_of(tool).arguments.schema = outline(inputs.offered, schemas.definition).schema
    if len(skipped) == len(operations):
        label, reason = skipped[0]
        raise ConfigurationError(
            f"{document.label} has no operation that can be served. The first is {label}: {reason}."
        )
    for label, reason in skipped:
        report_skipped(label, reason)


def _service_url(described: Described, document: Document, base_url: str) -> str:
    """Where the operation is sent, if it can be."""
    method = described.operation.method
    if "$ref" in described.own:
        raise UnservableError("an overlay must write an operation in place, and not as a $ref")
    if not described.operation.path.startswith("/"):
        raise UnservableError("its path does not begin with '/'")
    if method == "CONNECT" or method != method.upper() or not HTTP_TOKEN.fullmatch(method):
        raise UnservableError(f"the method {method!r} cannot be sent")
    url = usable_url(described.server_url(document, base_url))
    if not url:
        raise UnservableError(
            "the description gives no full URL for it; pass base_url (--base-url)"
        )
    return url


def usable_url(url: str) -> str | None:
    """`url` without its last slash, if an operation's path can be put after it."""
    try:
        parsed = httpx2.URL(url)
    except httpx2.InvalidURL:
        return None
    is_whole = parsed.scheme in ("http", "https") and parsed.host and (parsed.port or 0) < 2**16
    return url.rstrip("/") if is_whole and set(url).isdisjoint("{}?#") else None


def _is_write(described: Described, category: Categorize | None) -> bool:
    operation = described.operation
    chosen = category(operation) if category else None
    if chosen not in ("read", "write", None):
        raise ConfigurationError(
            f"category must give 'read', 'write' or None, and gave {chosen!r} for {operation.name}."
        )
    chosen = chosen or described.changes.get("category")
    return chosen == "write" if chosen else operation.method not in ("GET", "QUERY")


def _register(
    server: MCPServer,
    name: str,
    options: ToolOptions,
    endpoint: Endpoint,
    service: Service,
    is_write: bool,
) -> Tool:
    names = identifiers(endpoint.exact_schema["properties"])

    def sent(keywords: dict[str, Any]) -> dict[str, Any]:
        return {name: keywords[key] for name, key in names.items() if key in keywords}

    async def call(_mcp_context: Context, **keywords: Any) -> Any:
        tool = call_of(_mcp_context).tool
        assert tool
        value, _ = await service.call(
            endpoint.draft(sent(keywords)),
            key=_mcp_context.idempotency_key if is_write else None,
            # A shorter `timeout` answers the caller, and a write goes on to its real outcome.
            seconds=max(_LEAST_SECONDS, tool.setting("timeout") or 0),
            limit=tool.setting("max_result_bytes"),
        )
        return value

    async def validate(**keywords: Any) -> None:
        endpoint.draft(sent(keywords))

    async def confirm(**keywords: Any) -> str:
        return endpoint.question(sent(keywords))

    if not is_write:
        return server.add_read(call, name=name, **options)
    options["validate"] = validate
    return server.add_write(call, name=name, confirm=confirm, **options)

"""Each operation, registered as a read or as a confirmed write."""

from collections.abc import Callable
from typing import Literal

import httpx2

from mcptoolforge._catalog.registry import Registry
from mcptoolforge._openapi.credentials import Credentials
from mcptoolforge._openapi.documents import Document, field
from mcptoolforge._openapi.inputs import InputReader
from mcptoolforge._openapi.operations import HTTP_TOKEN, Described, Operation, report_skipped
from mcptoolforge._openapi.requests import Api, ApiEndpoint
from mcptoolforge._openapi.schemas import Schemas
from mcptoolforge._openapi.service import Service
from mcptoolforge._openapi.slashes import ApiRoutes
from mcptoolforge._openapi.targets import OperationSource
from mcptoolforge._signatures.callables import UnservableError
from mcptoolforge._tools.options import Declaration, WriteOptions
from mcptoolforge._tools.spec import TOOLS, ToolSpec
from mcptoolforge.errors import ConfigurationError

Categorize = Callable[[Operation], Literal["read", "write"] | None]


def add_operations(
    registry: Registry,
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
    routes = ApiRoutes((each.operation.method, each.operation.path) for each in every_operation)
    api = Api(schemas, routes, fixed_query)
    reader = InputReader(document, schemas, Credentials(document, every_operation, fixed))
    skipped = []
    for described in operations:
        is_write = _is_write(described, category)
        try:
            url = _service_url(described, document, base_url)
            supplied = fixed | {("header", "idempotency-key")} if is_write else fixed
            inputs = reader.read(described, supplied)
            declared = _declaration(described, is_write)
        except (UnservableError, RecursionError) as error:
            reason = "its schemas are nested too deeply" if type(error) is RecursionError else error
            skipped.append((described.label, str(reason).removesuffix(".")))
        except ConfigurationError as error:
            raise ConfigurationError(f"The changes to {described.label}: {error}") from None
        else:
            endpoint = ApiEndpoint(described, url, inputs, api)
            source = OperationSource(endpoint, inputs, api, service)
            spec = ToolSpec(registry, described.name, declared, source, imported=source)
            TOOLS.of(registry).add(spec)
            api.takes_etags |= any(
                slot.name.lower() == "if-match" for slot in inputs.slots.values()
            )
    if len(skipped) == len(operations):
        label, reason = skipped[0]
        raise ConfigurationError(
            f"{document.label} has no operation that can be served. The first is {label}: {reason}."
        )
    for label, reason in skipped:
        report_skipped(label, reason)


def _service_url(described: Described, document: Document, base_url: str) -> str:
    """The operation's base URL. Raises `UnservableError` if the operation cannot be sent."""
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


def _declaration(described: Described, is_write: bool) -> Declaration:
    operation = described.operation
    options: WriteOptions = {
        "title": field(described.own, "summary", str).strip() or None,
        "tags": operation.tags,
        "metadata": {"mcptoolforge/operation": f"{operation.method} {operation.path}"},
    }
    return Declaration("write" if is_write else "read", options, described.description)

"""Resources: a function behind a URI, or behind a template of URIs."""

import dataclasses
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from types import NoneType, UnionType
from typing import Annotated, Any, TypedDict, Union, get_args, get_origin

from pydantic import BaseModel

from mcptoolforge import errors
from mcptoolforge._calls.call import Call
from mcptoolforge._calls.invocation import run_function
from mcptoolforge._catalog.foreign_contents import foreign_parts, is_foreign_contents
from mcptoolforge._catalog.listings import cache_hints
from mcptoolforge._catalog.registry import CatalogKind, Registry
from mcptoolforge._catalog.text_entries import Completers, TextEntry, checked_object
from mcptoolforge._catalog.uri_templates import UriTemplate, spellings
from mcptoolforge._protocol.content import EmbeddedResource, is_content_type
from mcptoolforge._protocol.jsonrpc import JSON, encode, present, string_param
from mcptoolforge._protocol.library_values import converter_for
from mcptoolforge._protocol.outcomes import Outcome
from mcptoolforge._protocol.values import clipped, one_line, sendable
from mcptoolforge._run.callers import Caller
from mcptoolforge._run.run import Run
from mcptoolforge._signatures.callables import UnservableError, name_of
from mcptoolforge._signatures.problems import InvalidArgumentsError

_JSON = "application/json"


class ResourceOptions(TypedDict, total=False):
    name: str | None
    title: str | None
    description: str | None
    mime_type: str | None
    icons: Sequence[Any] | None
    tags: Collection[str] | None
    meta: Mapping[str, Any] | None
    annotations: Any
    scopes: Collection[str] | None
    complete: Completers | None


class Resource(TextEntry):
    noun = "Resource"
    already_registered = errors.ResourceAlreadyRegisteredError
    takes_prefix = False
    _lists_arguments = False

    def __init__(
        self, owner: Registry, uri: str, fn: Callable[..., Any], options: ResourceOptions
    ) -> None:
        try:
            self.template = UriTemplate(str(uri), owner.conventions.needs_scheme)
            super().__init__(owner, self.template.text, fn, options, ResourceOptions)
            self._check_parameters()
            self._annotations = checked_object(options.get("annotations"), "annotations") or None
            _check_annotations(self._annotations or {})
        except UnservableError as error:
            message = f"Resource '{uri}' cannot be registered: {error}."
            raise errors.ResourceRegistrationError(message) from None
        self._name = options.get("name") or name_of(fn).replace("<lambda>", self.key)
        self._mime_type = options.get("mime_type")
        self._text_type = self._mime_type or owner.conventions.text_type

    def _check_parameters(self) -> None:
        schema = self.arguments.schema
        for name in self.template.names:
            if name not in schema["properties"] and not schema.get("additionalProperties"):
                raise UnservableError(f"the function has no parameter '{name}'; add it")
        for name in schema.get("required", ()):
            if name not in self.template.required:
                raise UnservableError(
                    f"parameter '{name}' needs a default, or a place in the URI as {{{name}}}"
                )

    def listed(self) -> JSON:
        is_json = _is_json_type(self.function.signature.return_type)
        return present(
            **{"uriTemplate" if self.template.names else "uri": self.key},
            name=self._name,
            **self.described,
            mimeType=(self._mime_type or _JSON) if is_json else self._text_type,
            annotations=self._annotations,
        )

    def parts(self, uri: str, value: Any) -> list[EmbeddedResource] | None:
        """The parts of a read. None if a template's function has found nothing at this URI."""
        if value is None and self.template.names:
            return None
        parts = foreign_parts(value)
        if parts is not None:
            return [self.contents(part.uri or uri, part) for part in parts]
        return [self.contents(uri, value)]

    def contents(self, uri: str, value: Any) -> EmbeddedResource:
        if isinstance(value, EmbeddedResource):
            mime_type = value.mime_type or self._mime_type
            return EmbeddedResource(uri, value.content, mime_type, meta=value.meta)
        if isinstance(value, str):
            return EmbeddedResource(uri, value, self._text_type)
        if isinstance(value, bytes | bytearray | memoryview):
            return EmbeddedResource(uri, bytes(value), self._mime_type)
        try:
            if _is_json_type(type(value)):
                text = encode(sendable(value)).decode()
                return EmbeddedResource(uri, text, self._mime_type or _JSON)
            what = f"a {type(value).__name__}"
        except (ValueError, TypeError, RecursionError):
            what = "data that has no JSON form"
        raise errors.ResourceExecutionError(
            f"Resource '{self.key}' returned {what}. "
            "Return a str, bytes, a dict, a list or a model."
        )


RESOURCES = CatalogKind[Resource]("resources")
TEMPLATES = CatalogKind[Resource]("resourceTemplates")


def _is_json_type(kind: Any) -> bool:
    origin = get_origin(kind)
    if origin is Annotated:
        return _is_json_type(get_args(kind)[0])
    if origin in (Union, UnionType):
        return all(each is NoneType or _is_json_type(each) for each in get_args(kind))
    if any(map(is_foreign_contents, [kind, *get_args(kind)])):
        return False
    kind = origin or kind
    if not isinstance(kind, type) or is_content_type(kind):
        return False
    if converter_for(kind):
        return True
    return issubclass(kind, Mapping | list | BaseModel) or dataclasses.is_dataclass(kind)


def _check_annotations(annotations: JSON) -> None:
    """Refuse malformed annotations, since a client that checks them would refuse the whole list."""
    priority, audience = annotations.get("priority", 0), annotations.get("audience", [])
    if not (type(priority) in (int, float) and 0 <= priority <= 1):
        raise UnservableError("the priority in its annotations must be a number from 0 to 1")
    if type(audience) is not list or any(each not in ("user", "assistant") for each in audience):
        raise UnservableError("the audience in its annotations is a list of 'user' or 'assistant'")


class Resources:
    """The resources of one run."""

    def __init__(self, registry: Registry, run: Run) -> None:
        self._registry = registry
        self._run = run
        # Each gateway adds a function here that checks a caller's access to its upstreams'
        # resources.
        self.relayed_checks: list[Callable[[str, Caller], None]] = []

    def _matching(self, uri: str) -> Iterator[tuple[Resource, JSON]]:
        uris = spellings(uri) if uri.isprintable() else []
        for fixed in filter(None, map(RESOURCES.of(self._registry).get, uris)):
            if isinstance(fixed, Resource):  # A gateway reads its own entries.
                yield fixed, {}
        for resource in list(TEMPLATES.of(self._registry).values()):
            if not isinstance(resource, Resource):
                continue
            for values in map(resource.template.match, uris):
                if values is not None:
                    yield resource, values

    def require_access(self, uri: str, caller: Caller) -> None:
        for resource, _ in self._matching(uri):
            caller.require(self._run.scopes_of(resource))
        for check in self.relayed_checks:
            check(uri, caller)

    async def contents(self, call: Call, uri: str) -> EmbeddedResource:
        """Read a resource for `ctx.read_resource`, which can return only one part."""
        parts = await self._parts(call, uri)
        if len(parts) != 1:
            raise errors.ResourceExecutionError(
                f"The resource has {len(parts)} parts, and ctx.read_resource gives one. "
                "Call the resource's function yourself."
            )
        return parts[0]

    async def _parts(self, call: Call, uri: str) -> list[EmbeddedResource]:
        reason = ""
        for resource, values in self._matching(uri):
            call.caller.require(self._run.scopes_of(resource))
            if unsafe := resource.template.unsafe_variable(values):
                reason = f". '{unsafe}' must not be an absolute path, or hold a '..' or a NUL."
                continue
            try:
                keywords = resource.arguments.parse(values)
            except InvalidArgumentsError:
                continue
            owner, encode = resource.within[-1], partial(resource.parts, uri)
            try:
                found = await run_function(call, owner, resource.function, keywords, encode)
            except errors.ResourceNotFoundError as error:
                raise _not_found(call, uri, str(error)) from error
            if found is None:
                break
            return found
        raise _not_found(call, uri, f"Resource not found: {one_line(clipped(uri, 200))}{reason}")

    async def read(self, call: Call) -> Outcome:
        parts = await self._parts(call, string_param(call.params, "uri"))
        hints = cache_hints(call.run.settings, is_private=True) | {"ttlMs": 0}
        return Outcome({"contents": [part._wire() for part in parts], **hints})


def _not_found(call: Call, uri: str, message: str) -> errors.ResourceNotFoundError:
    error = errors.ResourceNotFoundError(message, {"uri": uri})
    error.code = call.client.revision.resource_not_found
    return error

"""A tool's arguments as one HTTP request, and as the question that asks for it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any
from urllib.parse import quote, unquote

import httpx2
from pydantic_core import to_json

from mcptoolforge._openapi.inputs import Inputs, Slot
from mcptoolforge._openapi.operations import Described
from mcptoolforge._openapi.schemas import Schemas
from mcptoolforge._openapi.slashes import (
    PLACEHOLDER,
    ApiRoutes,
    SlashRule,
    path_only,
    plain_placeholder,
)
from mcptoolforge._openapi.styles import escaped
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._secrets.masking import Masker
from mcptoolforge._signatures.privacy import with_declared_masked
from mcptoolforge._signatures.repairs import Place
from mcptoolforge._writes.wording.authored import shown
from mcptoolforge.errors import ToolValidationError

HEADER_VALUE = re.compile(r"[\t -~]*")
_NO_BODY: Any = object()

_ESCAPED_MASK = r"%5B(?:secret|card)%20[0-9a-f]+%5D"


@dataclass
class RequestDraft:
    """A request, before the server adds what every request gets, such as its credentials."""

    method: str
    url: str
    headers: dict[str, str] = field(default_factory=dict)
    cookies: list[str] = field(default_factory=list)
    # The keywords that give `build_request` the body.
    content: JSON = field(default_factory=dict)
    # The `Accept` header that the description requires. One that the operator set overrides it.
    accept: str | None = None


@dataclass
class Api:
    """What the operations of one description share."""

    schemas: Schemas
    routes: ApiRoutes
    # The query parameters that the operator's client sends.
    supplied_query: frozenset[str]
    # Whether any tool has an If-Match argument.
    takes_etags: bool = False


class ApiEndpoint:
    """One operation of an API, with the address at which it is called."""

    def __init__(self, described: Described, base_url: str, inputs: Inputs, api: Api) -> None:
        self.name = described.name
        self._operation = described.operation
        self._base_url = base_url
        self._inputs = inputs
        self._api = api

    @cached_property
    def exact_schema(self) -> JSON:
        """What a caller may send, with every definition that it needs."""
        accepted = self._inputs.accepted
        return accepted | {"$defs": self._api.schemas.definitions_for(accepted)}

    @property
    def destination(self) -> JSON:
        operation = f"{self._operation.method} {self._operation.path}"
        return {"url": self._base_url, "operation": operation, "fixed": self._inputs.fixed}

    def has_default(self, name: str) -> bool:
        """Whether the service applies this argument's default when it is left out.

        A field that a PATCH leaves out keeps its value, whatever default its schema gives.
        """
        is_in_body = self._inputs.slots[name].location in ("field", "body")
        return not (is_in_body and self._operation.method == "PATCH")

    def draft(self, sent: JSON) -> RequestDraft:
        arguments = self._arguments(sent)
        try:
            self._require_path_values_in_place(arguments)
            draft = self._without_body(arguments)
            draft.accept = self._inputs.accept
            for name, value in draft.headers.items():
                if not HEADER_VALUE.fullmatch(value):
                    raise ValueError(f"the header '{name}' takes only printable ASCII on one line")
            httpx2.URL(draft.url)
            body, value = self._inputs.body, self._body_value(arguments)
            if body and value is not _NO_BODY:
                filenames = {slot.name: each for _, slot, each in self._at("filename", arguments)}
                draft.content = body.encode(value, filenames)
                draft.headers |= draft.content.pop("headers", {})
        except (ValueError, httpx2.InvalidURL) as error:
            raise ToolValidationError(f"Tool '{self.name}': {error}") from None
        return draft

    @cached_property
    def _place(self) -> Place:
        """The schemas of all arguments, which tell the secret ones.

        Fixed arguments are included, since a question shows their values too.
        """
        every = {"properties": {name: slot.schema for name, slot in self._inputs.slots.items()}}
        every["$defs"] = self._api.schemas.definitions_for(every)
        return Place([every], every)

    def question(self, sent: JSON, completed: JSON, masker: Masker) -> str:
        """The question that confirms this request.

        `completed` is `sent` plus the defaults that the service will fill in.
        """
        arguments = masker.arguments(
            with_declared_masked(self._arguments(sent), self._place, masker)
        )
        draft = self._without_body(arguments)
        headers = draft.headers | ({"Cookie": "; ".join(draft.cookies)} if draft.cookies else {})
        details = [f"the headers {shown(headers)}"] if headers else []
        body, value = self._inputs.body, self._body_value(arguments)
        if body and value is not _NO_BODY:
            details.append(f"the body {shown(to_json(body.summary(value)).decode())}")
        if filenames := {slot.name: each for _, slot, each in self._at("filename", arguments)}:
            details.append(f"the file names {shown(filenames)}")
        url = re.sub("(?<=//)[^/]*@", "", draft.url, count=1)
        request = f"{draft.method} {shown(re.sub(_ESCAPED_MASK, lambda m: unquote(m[0]), url))}"
        question = f"Send {request} with {' and '.join(details) or 'no body'}?"
        masked = masker.arguments(with_declared_masked(sent, self._place, masker))
        defaults = dict(_added(masked, completed))
        return f"{question}\nThe service's defaults: {shown(defaults)}" if defaults else question

    def _arguments(self, sent: JSON) -> JSON:
        # Arguments follow the description's order, so that equal calls give equal requests and
        # questions.
        given = sent | self._inputs.fixed
        return {name: given[name] for name in self._inputs.slots if name in given}

    def _at(self, location: str, arguments: JSON) -> list[tuple[str, Slot, Any]]:
        slots = self._inputs.slots
        return [
            (name, slots[name], value)
            for name, value in arguments.items()
            if slots[name].location == location
            and (value is not None or location in ("path", "field", "body"))
        ]

    def _require_path_values_in_place(self, arguments: JSON) -> None:
        decoded, wide = {}, {}
        for name, slot, value in self._at("path", arguments):
            text = decoded[slot.name] = unquote(_path_text(slot, value))
            if not text or not {".", ".."}.isdisjoint(re.split(r"[/\\]", text)):
                raise ValueError(
                    f"parameter '{name}' is in the path, so it cannot be empty, '.' or '..'"
                )
            is_chosen_for_caller = name in self._inputs.fixed or value in slot.schema.get(
                "enum", ()
            )
            if "/" not in text or is_chosen_for_caller or slot.slashes is SlashRule.ESCAPE_ALWAYS:
                continue
            if slot.slashes is SlashRule.REFUSE:
                raise ValueError(
                    f"parameter '{name}' is one segment of the path, so it cannot hold '/'. "
                    + _how_to_allow(name, "keep (to send /) or escape (to send %2F)")
                )
            wide[slot.name] = name
        if not wide:
            return
        method, path = self._operation.method, self._operation.path
        rival = self._api.routes.rival(method, path, _filled(path_only(path), decoded), wide)
        if rival:
            name = next(iter(wide.values()))
            raise ValueError(
                f"the slashes in parameter '{name}' could lead to another route, {method} {rival}. "
                + _how_to_allow(name, "escape, if the service takes %2F as a part of the value")
            )

    def _without_body(self, arguments: JSON) -> RequestDraft:
        values = {s.name: _path_text(s, value) for _, s, value in self._at("path", arguments)}
        # A description may tell operations apart by a fragment, or fix a part of the query.
        template = self._operation.path.partition("#")[0]
        path, _, query = _filled(template, values).partition("?")
        pairs = [
            f"{key}={item}"
            for name, slot, value in self._at("query", arguments)
            for key, item in slot.style.pairs(slot.name, value)
            if name in self._inputs.fixed or not self._is_withheld("query", key)
        ]
        query = "&".join(filter(None, [query, *pairs]))
        draft = RequestDraft(
            self._operation.method, self._base_url + path + (query and f"?{query}")
        )
        for _, slot, value in self._at("header", arguments):
            draft.headers[slot.name] = slot.style.text(slot.name, value, str).strip(" \t")
        draft.cookies = [
            f"{key}={item}"
            for name, slot, value in self._at("cookie", arguments)
            for key, item in slot.style.pairs(slot.name, value)
            if name in self._inputs.fixed or not self._is_withheld("cookie", key)
        ]
        return draft

    def _is_withheld(self, location: str, escaped_key: str) -> bool:
        """Whether the operator has set or hidden this parameter.

        The keys of an object argument become parameters, and a caller must not use them to override
        the operator.
        """
        key = unquote(escaped_key)
        if location == "query" and key in self._api.supplied_query:
            return True
        slots = (self._inputs.slots[name] for name in self._inputs.withheld)
        return any(slot.location == location and slot.name == key for slot in slots)

    def _body_value(self, arguments: JSON) -> Any:
        fields = {slot.name: value for _, slot, value in self._at("field", arguments)}
        for name, _, whole in self._at("body", arguments):
            if fields:
                raise ValueError(f"give either '{name}' or the other fields of the body, not both")
            return whole
        if not fields and not (self._inputs.body and self._inputs.body.is_required):
            return _NO_BODY
        for name, slot in self._inputs.slots.items():
            if slot.location == "field" and slot.is_required and name not in arguments:
                raise ValueError(f"missing required parameter '{name}'")
        return fields


def _added(sent: Any, completed: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The dotted name and the value of each part that only `completed` has."""
    if isinstance(sent, dict) and isinstance(completed, dict):
        for name, value in completed.items():
            if name in sent:
                yield from _added(sent[name], value, f"{prefix}{name}.")
            else:
                yield prefix + name, value
    elif isinstance(sent, list) and isinstance(completed, list):
        for index, pair in enumerate(zip(sent, completed, strict=True)):
            yield from _added(*pair, f"{prefix}{index}.")


def _path_text(slot: Slot, value: Any) -> str:
    if slot.slashes is SlashRule.KEEP:
        return slot.style.text(slot.name, value, partial(quote, safe="*/"))
    is_escaped = isinstance(value, str) and "%2F" in value.upper() and "/" not in value
    if slot.slashes is SlashRule.ESCAPE_ONCE and is_escaped:
        value = unquote(value)
    return slot.style.text(slot.name, value, escaped)


def _filled(template: str, values: dict[str, str]) -> str:
    def value_of(found: re.Match[str]) -> str:
        return values[found[1] if found[1] in values else plain_placeholder(found[1])]

    return PLACEHOLDER.sub(value_of, template)


def _how_to_allow(name: str, choices: str) -> str:
    return (
        f"The server's operator can allow it: in an overlay or with customize, set slashes for "
        f"'{name}' to {choices}"
    )

"""A tool's arguments as one HTTP request, and as the question that asks for it."""

import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

import httpx2
from pydantic_core import to_json

from mcptoolforge._openapi.inputs import PLACEHOLDER, Inputs, Slot
from mcptoolforge._openapi.operations import Operation
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._signatures.arguments import identifiers
from mcptoolforge._signatures.repairs import Place, redacted
from mcptoolforge._writes.wording import shown
from mcptoolforge.errors import ToolValidationError

HEADER_VALUE = re.compile(r"[\t -~]*")
_NO_BODY: Any = object()


@dataclass
class Draft:
    """A request, without what the server adds to each: its credentials above all."""

    method: str
    url: str
    headers: dict[str, str] = field(default_factory=dict)
    cookies: list[str] = field(default_factory=list)
    # The keywords that give `build_request` the body.
    content: JSON = field(default_factory=dict)


class Endpoint:
    """One operation at one address."""

    def __init__(
        self, operation: Operation, base_url: str, inputs: Inputs, fixed_query: frozenset[str]
    ) -> None:
        self._operation = operation
        self._base_url = base_url
        self._inputs = inputs
        self._fixed_query = fixed_query
        self._keywords = identifiers(inputs.slots)

    def draft(self, keywords: JSON) -> Draft:
        arguments = self._arguments(keywords)
        try:
            self._require_path_values_in_place(arguments)
            draft = self._without_body(arguments)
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
            raise ToolValidationError(f"Tool '{self._operation.name}': {error}") from None
        return draft

    def question(self, keywords: JSON) -> str:
        exact = self._inputs.exact
        arguments = redacted(self._arguments(keywords), Place([exact], exact))
        draft = self._without_body(arguments)
        headers = draft.headers | ({"Cookie": "; ".join(draft.cookies)} if draft.cookies else {})
        details = [f"the headers {shown(headers)}"] if headers else []
        body, value = self._inputs.body, self._body_value(arguments)
        if body and value is not _NO_BODY:
            details.append(f"the body {shown(to_json(body.summary(value)).decode())}")
        if filenames := {slot.name: each for _, slot, each in self._at("filename", arguments)}:
            details.append(f"the file names {shown(filenames)}")
        request = f"{draft.method} {shown(re.sub('(?<=//)[^/]*@', '', draft.url, count=1))}"
        return f"Send {request} with {' and '.join(details) or 'no body'}?"

    def _arguments(self, keywords: JSON) -> JSON:
        # In the description's order, so that equal calls give equal requests and questions.
        keys = ((name, self._keywords[name]) for name in self._inputs.slots)
        return {name: keywords[key] for name, key in keys if key in keywords}

    def _at(self, location: str, arguments: JSON) -> list[tuple[str, Slot, Any]]:
        slots = self._inputs.slots
        return [
            (name, slots[name], value)
            for name, value in arguments.items()
            if slots[name].location == location
            and (value is not None or location in ("path", "field", "body"))
        ]

    def _require_path_values_in_place(self, arguments: JSON) -> None:
        # Escaping is not enough: ASGI and WSGI servers decode %2F before they choose a route.
        for name, slot, value in self._at("path", arguments):
            text = unquote(slot.style.text(slot.name, value))
            if not text or not {".", ".."}.isdisjoint(re.split(r"[/\\]", text)):
                raise ValueError(
                    f"parameter '{name}' is in the path, so it cannot be empty, '.' or '..'"
                )
            if "/" in text and not slot.takes_slashes and value not in slot.schema.get("enum", ()):
                raise ValueError(
                    f"parameter '{name}' is one segment of the path, so it cannot hold '/'"
                )

    def _without_body(self, arguments: JSON) -> Draft:
        values = {
            s.name: s.style.text(s.name, value) for _, s, value in self._at("path", arguments)
        }
        # A description may tell operations apart by a fragment, or fix a part of the query.
        template = self._operation.path.partition("#")[0]
        path, _, query = PLACEHOLDER.sub(lambda found: values[found[1]], template).partition("?")
        pairs = [
            f"{key}={item}"
            for _, slot, value in self._at("query", arguments)
            for key, item in slot.style.pairs(slot.name, value)
            if unquote(key) not in self._fixed_query
        ]
        query = "&".join(filter(None, [query, *pairs]))
        draft = Draft(self._operation.method, self._base_url + path + (query and f"?{query}"))
        for _, slot, value in self._at("header", arguments):
            draft.headers[slot.name] = slot.style.text(slot.name, value, str).strip(" \t")
        for _, slot, value in self._at("cookie", arguments):
            draft.cookies += map("=".join, slot.style.pairs(slot.name, value))
        return draft

    def _body_value(self, arguments: JSON) -> Any:
        for _, _, whole in self._at("body", arguments):
            return whole
        fields = {slot.name: value for _, slot, value in self._at("field", arguments)}
        if not fields and not (self._inputs.body and self._inputs.body.is_required):
            return _NO_BODY
        for name, slot in self._inputs.slots.items():
            if slot.location == "field" and slot.is_required and name not in arguments:
                raise ValueError(f"missing required parameter '{name}'")
        return fields

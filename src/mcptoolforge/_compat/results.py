"""Results in the shape that the other frameworks give them, since their clients read that shape."""

from collections.abc import Iterator
from typing import Any, get_args, get_origin

from pydantic_core import from_json

from mcptoolforge._protocol import content
from mcptoolforge._protocol.content import base64_text, is_content_type, is_result_type, text_block
from mcptoolforge._protocol.jsonrpc import JSON, encode
from mcptoolforge._protocol.outcomes import Outcome
from mcptoolforge._signatures.callables import UnresolvedNameError, UnservableError
from mcptoolforge._signatures.results import OF_THE_ROOT, Results

_KEY = "result"


class Image(content.Image):
    """A picture, from bytes or a path."""

    def to_data_uri(self, mime_type: str | None = None) -> str:
        """The picture as a `data:` URI, such as an icon takes."""
        return f"data:{mime_type or self.mime_type};base64,{base64_text(self.data)}"


class TheirResults(Results):
    """Results as FastMCP sends them.

    A value that is not an object goes under `result`, and a vague return type is not enforced.
    """

    def __init__(self, declared: Any) -> None:
        is_bare = (get_origin(declared) or declared) in (dict, list) and not get_args(declared)
        try:
            super().__init__(Any if is_bare else declared)
        except UnservableError as error:
            if isinstance(error, UnresolvedNameError) or isinstance(declared, dict):
                raise
            super().__init__(Any)
        self._trusted = None
        if declared is str:
            self._read_type(str)
            self.schema = self._with_object_root({"type": "string"})

    def _with_object_root(self, bare: JSON) -> JSON:
        root = super()._with_object_root(bare)
        return root if self._key is None else self._wrapped(bare)

    def _wrapped(self, bare: JSON) -> JSON:
        self._key = _KEY
        inner = {key: value for key, value in bare.items() if key not in OF_THE_ROOT}
        root = {"type": "object", "properties": {_KEY: inner}, "required": [_KEY]}
        return root | {key: bare[key] for key in OF_THE_ROOT if key in bare}

    def _encode(self, value: Any) -> Outcome:
        outcome = super()._encode(value)
        if is_result_type(type(value)):
            return outcome
        fields = {"content": []} if value is None else outcome.fields
        is_object = any(block.get("text", "").startswith("{") for block in fields["content"])
        return Outcome(fields, outcome.structured if self.schema or is_object else None)


class SDK1Results(TheirResults):
    """The official SDK also sends a block for each item of a list, and wraps a `typing.Dict`."""

    def __init__(self, declared: Any) -> None:
        super().__init__(declared)
        if self._wraps(declared):
            self._bare = self._bare or {}
            self.schema = self._wrapped(self._bare)

    def _wraps(self, declared: Any) -> bool:
        return get_origin(declared) is dict and type(declared).__module__ == "typing"

    def _splits(self, value: Any) -> bool:
        is_list = isinstance(value, list | tuple)
        return is_list and not any(is_content_type(type(item)) for item in value)

    def _encode(self, value: Any) -> Outcome:
        outcome = super()._encode(value)
        if not self._splits(value):
            return outcome
        items = from_json(outcome.fields["content"][0]["text"])
        return Outcome({"content": list(_blocks_of(items))}, outcome.structured)


class SDK2Results(SDK1Results):
    """Version 2 of the SDK wraps only a bare `Dict`, and sends an empty list as the text `[]`."""

    def _wraps(self, declared: Any) -> bool:
        return super()._wraps(declared) and not get_args(declared)

    def _splits(self, value: Any) -> bool:
        return super()._splits(value) and bool(value)


def _blocks_of(data: Any) -> Iterator[JSON]:
    if isinstance(data, list):
        for item in data:
            yield from _blocks_of(item)
    elif data is not None:
        yield text_block(data if isinstance(data, str) else encode(data).decode())

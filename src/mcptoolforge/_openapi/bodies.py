"""A request's body: which of its media types is sent, and how."""

import base64
import re
from dataclasses import dataclass
from typing import Any, Literal

from pydantic_core import to_json

from mcptoolforge._openapi.documents import field
from mcptoolforge._openapi.schemas import Parts, Schemas
from mcptoolforge._openapi.styles import Style, as_list, as_text
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._signatures.callables import UnservableError

Kind = Literal["json", "multipart", "form", "text", "binary"]

# Best first.
_KINDS: dict[Kind, str] = {
    "json": r"application/json$|.*[/+]json$|\*/\*$|application/\*$",
    "multipart": r"multipart/form-data$",
    "form": r"application/x-www-form-urlencoded$",
    "text": r"text/|.*[/+](xml|yaml|x-yaml|x-ndjson|jsonl|graphql|sql|javascript)$",
    "binary": r"(?!multipart/)[\w.+*-]+/[\w.+*-]+$",
}
_BYTES = "application/octet-stream"
_FOR_WILDCARD = {"json": "application/json", "text": "text/plain", "binary": _BYTES}


def essence(media_type: str) -> str:
    return media_type.partition(";")[0].strip().lower()


def kind_of(media_type: str) -> Kind | None:
    found = (kind for kind, pattern in _KINDS.items() if re.match(pattern, essence(media_type)))
    return next(found, None)


@dataclass(frozen=True)
class Body:
    kind: Kind
    media_type: str
    is_required: bool
    # Of a form's fields: the style of those that have one, the type of those that have one,
    # and which are files.
    styles: dict[str, Style]
    part_types: dict[str, str]
    files: tuple[str, ...]

    def encode(self, value: Any, filenames: JSON) -> JSON:
        """The keywords that give `build_request` this body."""
        match self.kind:
            case "multipart":
                parts = [
                    (name, self._part(name, item, filenames, index))
                    for name, items in value.items()
                    for index, item in enumerate(self._repeated(name, items))
                    if item is not None
                ]
                return {"files": parts}
            case "form":
                pairs = (pair for name in value for pair in self._pairs(name, value[name]))
                content = "&".join(map("=".join, pairs)).encode()
            case "json":
                content = to_json(value)
            case "text":
                content = value.encode()
            case "binary":
                content = _decoded(value, "the body")
        return {"content": content, "headers": {"Content-Type": self.media_type}}

    def summary(self, value: Any) -> Any:
        """`value` for a person to read: bytes are given by their number."""
        if self.kind == "binary":
            return _size(value)
        if not self.files or not isinstance(value, dict):
            return value
        return {name: _size(item) if name in self.files else item for name, item in value.items()}

    def _repeated(self, name: str, value: Any) -> list[Any]:
        is_one_text = "json" in self.part_types.get(name, "") and name not in self.files
        return [value] if is_one_text else as_list(value)

    def _pairs(self, name: str, value: Any) -> list[tuple[str, str]]:
        if name in self.styles:
            return [] if value is None else self.styles[name].pairs(name, value)
        # With no style of its own, an object in a form is JSON text.
        return Style("form", explode=True).pairs(name, self._repeated(name, value))

    def _part(
        self, name: str, value: Any, filenames: JSON, index: int
    ) -> tuple[str | None, bytes, str | None]:
        media_type = self.part_types.get(name)
        if name in self.files:
            given = as_list(filenames.get(name))[index : index + 1]
            return next(filter(None, given), name), _decoded(value, f"'{name}'"), media_type
        if isinstance(value, dict | list):
            media_type = media_type or "application/json"
        return None, as_text(value).encode(), media_type


def read_body(described: JSON, schemas: Schemas) -> tuple[Body, Parts] | None:
    """The body as it will be sent, and the schema of its value."""
    content = field(described, "content", dict)
    if not content:
        return None
    offered = [(kind, each) for kind in _KINDS for each in content if kind_of(each) == kind]
    if not offered:
        raise UnservableError(f"its body is {' or '.join(content)}, which cannot be sent")
    kind, media_type = offered[0]
    parts = schemas.parts(field(content[media_type], "schema", dict))
    if kind == "json" and "*" in media_type and parts.is_binary:
        kind = "binary"
    encoding = field(content[media_type], "encoding", dict)
    styles = {
        name: Style.of(each, "query")
        for name, each in encoding.items()
        if kind == "form"
        and isinstance(each, dict)
        and each.keys() & {"style", "explode", "allowReserved"}
    }
    part_types = {
        name: given
        for name, each in encoding.items()
        if re.fullmatch(r"[\w.+-]+/[\w.+-]+", given := field(each, "contentType", str))
    }
    files = tuple(_files(parts, schemas)) if kind == "multipart" else ()
    if "*" in media_type:
        media_type = _FOR_WILDCARD[kind]
    is_required = described.get("required") is True
    return Body(kind, media_type, is_required, styles, part_types, files), parts


def _files(parts: Parts, schemas: Schemas) -> dict[str, None]:
    unions = (each for each in parts.all("oneOf") + parts.all("anyOf") if isinstance(each, list))
    found: dict[str, None] = {}
    for form in [parts, *(schemas.parts(branch) for union in unions for branch in union)]:
        for name, given in form.members.items():
            member = schemas.parts(*given)
            if member.is_binary or schemas.parts(*member.all("items")).is_binary:
                found[name] = None
    return found


def _decoded(text: Any, what: str) -> bytes:
    try:
        return base64.b64decode("".join(text.split()), validate=True)
    except (ValueError, AttributeError):
        raise ValueError(f"{what} must be bytes written as standard base64") from None


def _size(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_size, value))
    if not isinstance(value, str):
        return value
    return f"{len(''.join(value.split()).rstrip('=')) * 3 // 4:,} bytes"

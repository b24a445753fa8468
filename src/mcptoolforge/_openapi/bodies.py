"""A request's body: which of its media types is sent, and how."""

import base64
import re
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from mcptoolforge._openapi.documents import Document, field
from mcptoolforge._openapi.schemas import Parts, Schemas
from mcptoolforge._openapi.styles import Style, as_list, as_text
from mcptoolforge._protocol.jsonrpc import JSON, encode_exactly
from mcptoolforge._signatures.callables import UnservableError
from mcptoolforge.errors import ConfigurationError

Kind = Literal["json", "multipart", "form", "text", "binary", "base64"]

# The kinds of body, in order of preference.
_KINDS: dict[Kind, str] = {
    "json": r"application/json$|.*[/+]json$|\*/\*$|application/\*$",
    "multipart": r"multipart/form-data$",
    "form": r"application/x-www-form-urlencoded$",
    "text": r"text/|.*[/+](xml|yaml|x-yaml|x-ndjson|jsonl|graphql|sql|javascript)$",
    "binary": r"(?!multipart/)[\w.+*-]+/[\w.+*-]+$",
}
_BYTES = "application/octet-stream"
_JSON_PATCH = "application/json-patch+json"
_MERGE_PATCH = "application/merge-patch+json"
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
    # These three describe a form's fields: their declared styles, their declared media types, and
    # which of them are files.
    styles: dict[str, Style]
    part_types: dict[str, str]
    files: tuple[str, ...]
    # The media type of an array, where a JSON Patch may be sent in place of an object.
    patch_type: str | None = None

    def encode(self, value: Any, filenames: JSON) -> JSON:
        """The keywords that give `build_request` this body."""
        if self.patch_type and isinstance(value, list):
            return {"content": encode_exactly(value), "headers": {"Content-Type": self.patch_type}}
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
                content = encode_exactly(value)
            case "text":
                content = value.encode()
            case "binary":
                content = _decoded(value, "the body")
            case "base64":
                content = value.encode()
        return {"content": content, "headers": {"Content-Type": self.media_type}}

    def summary(self, value: Any) -> Any:
        """`value` for a person to read, with binary data replaced by its size."""
        if self.kind in ("binary", "base64"):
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


class DescribedBody(NamedTuple):
    body: Body
    # The schema of its value, and that of the JSON Patch which may go in its place.
    parts: Parts
    patch: Parts | None


def read_body(
    described: JSON, method: str, chosen: str | None, document: Document, schemas: Schemas
) -> DescribedBody | None:
    """The body as it will be sent. `chosen` is the user's choice among its media types."""
    content = field(described, "content", dict)
    if chosen:
        content = _only(chosen, content)
    if not content:
        return None
    kind, media_type, patch_type = _best_type(list(content), method)

    def entry(name: str) -> JSON:
        return document.resolved(field(content, name, dict), "its body")

    parts = schemas.parts(field(entry(media_type), "schema", dict))
    patch = schemas.parts(field(entry(patch_type), "schema", dict)) if patch_type else None
    if kind == "json" and "*" in media_type and parts.is_binary:
        kind = "binary"
    encoding = field(entry(media_type), "encoding", dict)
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
    if kind == "binary" and parts.is_base64:
        kind = "base64"
    is_required = described.get("required") is True
    body = Body(kind, media_type, is_required, styles, part_types, files, patch_type)
    return DescribedBody(body, parts, patch)


def _only(chosen: str, content: JSON) -> JSON:
    wanted = essence(chosen)
    for listed in (wanted, wanted.partition("/")[0] + "/*", "*/*"):
        for media_type, entry in content.items():
            if essence(media_type) == listed:
                return {chosen: entry}
    raise ConfigurationError(
        f"media_type is {chosen!r}, but the operation takes {' or '.join(content) or 'no body'}."
    )


def _best_type(listed: list[str], method: str) -> tuple[Kind, str, str | None]:
    """The kind and the media type to send, and the media type for a JSON Patch beside it."""
    ranked = [(kind, each) for kind in _KINDS for each in listed if kind_of(each) == kind]
    if not ranked:
        raise UnservableError(f"its body is {' or '.join(listed)}, which cannot be sent")
    of_json = {essence(each): each for kind, each in ranked if kind == "json"}
    patch_type = of_json.pop(_JSON_PATCH, None)
    if patch_type and _MERGE_PATCH in of_json:
        return "json", of_json[_MERGE_PATCH], patch_type
    if patch_type and of_json and method == "PATCH":
        return "json", next(iter(of_json.values())), patch_type
    return *ranked[0], None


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

"""What a tool, prompt or resource can return beside plain data, and its wire form."""

import base64
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar, Literal, Self, get_args

from pydantic import BaseModel

from mcptoolforge._protocol.jsonrpc import JSON, encode, present
from mcptoolforge._protocol.values import sendable

_BLOCK_FIELDS = {
    "text": ("text",),
    "image": ("data", "mimeType"),
    "audio": ("data", "mimeType"),
    "resource_link": ("uri", "name"),
    "resource": (),
}


def guess_mime_type(name: str) -> str | None:
    import mimetypes  # It is imported late, since most servers never need the system's MIME tables.

    guessed = mimetypes.guess_type(name)[0]
    return "audio/wav" if guessed == "audio/x-wav" else guessed


def base64_text(data: bytes) -> str:
    return base64.b64encode(bytes(data)).decode()


class _Media:
    _default_type: ClassVar[str]
    _kind: ClassVar[str]

    def __init__(
        self,
        data: bytes | bytearray | memoryview | str | os.PathLike[str] | None = None,
        mime_type: str | None = None,
        *,
        path: str | os.PathLike[str] | None = None,
        format: str | None = None,
        name: str | None = None,
    ) -> None:
        source = data if path is None else path
        if source is None:
            raise ValueError(f"{type(self).__name__} needs bytes or a path")
        if isinstance(source, str | os.PathLike):
            name = name or Path(source).name
            source = Path(source).expanduser().read_bytes()
        self.data = bytes(source)
        self.name = name or f"{self._kind}.{format or 'bin'}"
        if mime_type is None and format and self._kind != "file":
            mime_type = f"{self._kind}/{format.lower().replace('jpg', 'jpeg')}"
        if mime_type is None and (name or format):
            mime_type = guess_mime_type(self.name)
        self.mime_type = mime_type or self._default_type

    def _block(self) -> JSON:
        return {"type": self._kind, "data": base64_text(self.data), "mimeType": self.mime_type}


class Image(_Media):
    """A picture, from bytes or a path."""

    _kind = "image"
    _default_type = "image/png"


class Audio(_Media):
    """A sound, from bytes or a path."""

    _kind = "audio"
    _default_type = "audio/wav"


class File(_Media):
    """Any file, from bytes or a path. It is sent as an embedded resource."""

    _kind = "file"
    _default_type = "application/octet-stream"

    def _block(self) -> JSON:
        from urllib.parse import quote

        return EmbeddedResource(f"file:///{quote(self.name)}", self.data, self.mime_type)._block()


@dataclass(frozen=True)
class ResourceLink:
    """A pointer to a resource that the client may read."""

    uri: str
    name: str | None = None
    _: KW_ONLY
    title: str | None = None
    description: str | None = None
    mime_type: str | None = None

    def _block(self) -> JSON:
        return present(
            type="resource_link",
            uri=str(self.uri),
            name=self.name or str(self.uri),
            title=self.title,
            description=self.description,
            mimeType=self.mime_type,
        )


@dataclass(frozen=True)
class EmbeddedResource:
    """A resource with its content. Reading a resource gives one, too."""

    uri: str
    content: str | bytes
    mime_type: str | None = None
    _: KW_ONLY
    meta: Mapping[str, Any] | None = field(default=None, hash=False)

    @property
    def text(self) -> str | None:
        """The content if it is text, or else None."""
        return self.content if isinstance(self.content, str) else None

    @property
    def blob(self) -> str | None:
        """Binary content, as base64."""
        return None if isinstance(self.content, str) else base64_text(self.content)

    # Code written for FastMCP or the official SDK expects a read to give several parts.
    @property
    def contents(self) -> list[Self]:
        """A list that holds only this resource."""
        return [self]

    def __iter__(self) -> Iterator[Self]:
        return iter(self.contents)

    def __getitem__(self, index: int) -> Self:
        return self.contents[index]

    def _wire(self) -> JSON:
        wire = present(uri=str(self.uri), mimeType=self.mime_type, text=self.text, blob=self.blob)
        if self.meta:
            wire["_meta"] = sendable(dict(self.meta))
        return wire

    def _block(self) -> JSON:
        return {"type": "resource", "resource": self._wire()}


@dataclass(frozen=True)
class ToolResult:
    """A tool's whole result. With no `content`, the text is `structured_content` as JSON."""

    content: Any = None
    structured_content: Any = None
    _: KW_ONLY
    is_error: bool = False
    meta: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class Message:
    """One turn of a prompt, or a model's reply to `Context.sample`."""

    content: Any
    role: Literal["user", "assistant"] = "user"

    @property
    def text(self) -> str | None:
        """The content if it is a string, or else None."""
        return self.content if isinstance(self.content, str) else None


_OWN_CONTENT = (_Media, ResourceLink, EmbeddedResource)


# How the `Image`, `Audio` and `File` of FastMCP and the official SDK give their content.
_CONTENT_METHODS = ("to_image_content", "to_audio_content", "to_resource_content")


def is_from_other_framework(kind: type) -> bool:
    packages = {str(base.__module__).partition(".")[0] for base in kind.__mro__}
    return not packages.isdisjoint({"mcp", "mcp_types", "fastmcp"})


def is_content_type(kind: Any) -> bool:
    """Whether this is one of our content classes, or one from any version of `mcp.types`."""
    return isinstance(kind, type) and _is_content_class(kind)


@lru_cache(1024)
def _is_content_class(kind: type) -> bool:
    if issubclass(kind, _OWN_CONTENT):
        return True
    is_foreign = is_from_other_framework(kind)
    if is_foreign and any(hasattr(kind, name) for name in _CONTENT_METHODS):
        return True
    fields = getattr(kind, "__pydantic_fields__", {})
    if "type" not in fields or not (is_foreign or {"annotations", "meta"} <= fields.keys()):
        return False
    # In version 1 of the SDK, `type` has no default.
    tags = [fields["type"].default, *get_args(fields["type"].annotation)]
    return any(isinstance(tag, str) and tag in _BLOCK_FIELDS for tag in tags)


def is_result_type(kind: Any) -> bool:
    """Whether this is a tool's whole result: ours, FastMCP's or the official SDK's."""
    return isinstance(kind, type) and _is_result_class(kind)


@lru_cache(1024)
def _is_result_class(kind: type) -> bool:
    fields = getattr(kind, "__pydantic_fields__", {}).keys()
    if kind is ToolResult or {"content", "structured_content", "is_error", "meta"} <= fields:
        return True
    is_whole = {"content", "isError"} <= fields or hasattr(kind, "to_mcp_result")
    return is_whole and is_from_other_framework(kind)


def as_tool_result(result: Any) -> ToolResult:
    """A whole result in our own class. Version 1 of the SDK spells its fields as the wire does."""
    if isinstance(result, ToolResult):
        return result
    return ToolResult(
        result.content,
        getattr(result, "structuredContent", getattr(result, "structured_content", None)),
        is_error=getattr(result, "isError", False) or getattr(result, "is_error", False),
        meta=getattr(result, "meta", None),
    )


def wire_form(value: Any) -> Any:
    """A model from `mcp.types` as the protocol spells it; anything else as it is."""
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", by_alias=True, exclude_none=True)
    return dict(value) if isinstance(value, Mapping) else value


def text_block(text: str) -> JSON:
    return {"type": "text", "text": text}


def to_block(value: Any) -> JSON:
    if isinstance(value, str):
        return text_block(value)
    if isinstance(value, _OWN_CONTENT):
        return value._block()
    block = _foreign_block(value) if is_content_type(type(value)) else value
    return block if _is_block(block) else text_block(encode(sendable(value)).decode())


def _foreign_block(value: Any) -> Any:
    for name in _CONTENT_METHODS:
        if hasattr(type(value), name):
            return wire_form(getattr(value, name)())
    return wire_form(sendable(value))


def _is_block(value: Any) -> bool:
    kind = value.get("type") if isinstance(value, dict) else None
    if not isinstance(kind, str) or kind not in _BLOCK_FIELDS:
        return False
    if kind == "resource":
        inner = value.get("resource")
        return isinstance(inner, dict) and "uri" in inner and ("text" in inner or "blob" in inner)
    return all(isinstance(value.get(name), str) for name in _BLOCK_FIELDS[kind])


def to_blocks(value: Any) -> list[JSON]:
    return [to_block(item) for item in (value if isinstance(value, list | tuple) else [value])]


def from_block(block: JSON) -> Any:
    """The Python form of a content block: a `str` for text."""
    match block["type"]:
        case "text":
            return block["text"]
        case "image" | "audio" as kind:
            media = Image if kind == "image" else Audio
            return media(base64.b64decode(block["data"]), block["mimeType"])
        case "resource":
            return from_contents(block["resource"])
    return ResourceLink(block["uri"], block["name"], mime_type=block.get("mimeType"))


def from_contents(contents: JSON) -> EmbeddedResource:
    content = contents["text"] if "text" in contents else base64.b64decode(contents["blob"])
    mime_type, meta = contents.get("mimeType"), contents.get("_meta")
    return EmbeddedResource(contents["uri"], content, mime_type, meta=meta)


def to_messages(value: Any) -> list[JSON]:
    """Text, content, `Message`s, `{"role", "content"}` dicts or a list of those, as messages."""
    messages = []
    for item in value if isinstance(value, Sequence) and not isinstance(value, str) else [value]:
        if isinstance(item, str) or is_content_type(type(item)):
            role, content = "user", item
        elif isinstance(item, Mapping) and "content" in item:
            role, content = item.get("role", "user"), item["content"]
        elif hasattr(item, "role") and hasattr(item, "content"):
            role, content = item.role, item.content
        else:
            raise ValueError(
                f"a {type(item).__name__} is not a message; use a str, a Message, "
                "a dict with 'role' and 'content', or a list of those"
            )
        if role not in ("user", "assistant"):
            raise ValueError(f"the role of a message is 'user' or 'assistant', not {role!r}")
        messages += [{"role": role, "content": _typed(block)} for block in to_blocks(content)]
    return messages


def _typed(block: JSON) -> JSON:
    """In a prompt, an embedded resource must have a MIME type."""
    if block["type"] != "resource":
        return block
    default = "text/plain" if "text" in block["resource"] else "application/octet-stream"
    return block | {"resource": {"mimeType": default, **block["resource"]}}

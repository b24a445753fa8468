"""How a request ends, and how that is written for each revision."""

from typing import Literal

from pydantic_core import from_json

from mcptoolforge._protocol.content import text_block
from mcptoolforge._protocol.jsonrpc import JSON, encode
from mcptoolforge._protocol.revisions import META_SERVER, Revision

_DESCRIBED_LISTS = ("tools", "prompts", "resources", "resourceTemplates")


class Outcome:
    """A result in the shape of the newest revision: complete, needing input, or a task."""

    __slots__ = ("fields", "kind", "rendered", "structured")

    def __init__(
        self,
        fields: JSON,
        structured: bytes | None = None,
        kind: Literal["complete", "input_required", "task"] = "complete",
    ) -> None:
        self.fields = fields
        # `structuredContent`, already encoded: it is spliced in, not encoded a second time.
        self.structured = structured
        self.kind = kind
        # If an outcome is sent many times, set this to a dict, to cache its bytes for each
        # revision.
        self.rendered: dict[Revision, bytes] | None = None

    @property
    def is_error(self) -> bool:
        return bool(self.fields.get("isError"))

    def as_json(self) -> JSON:
        if self.structured is None:
            return self.fields
        return {**self.fields, "structuredContent": from_json(self.structured)}


def error_outcome(text: str) -> Outcome:
    return Outcome({"content": [text_block(text)], "isError": True})


class Renderer:
    """Writes outcomes as JSON for one server."""

    def __init__(self, server_info: JSON) -> None:
        self._meta = {META_SERVER: server_info}
        self._encoded_meta = b',"_meta":' + encode(self._meta)

    def render(self, outcome: Outcome, revision: Revision) -> bytes:
        kept = outcome.rendered
        if kept and revision in kept:
            return kept[revision]
        fields = outcome.fields
        extra = b""
        if outcome.structured is not None and "structuredContent" not in revision.lacks:
            extra = b',"structuredContent":' + outcome.structured
        if not revision.stateless:
            fields = _for_older(fields, revision.lacks)
        elif "_meta" in fields:
            meta = {**fields["_meta"], **self._meta}
            fields = {**fields, "resultType": outcome.kind, "_meta": meta}
        else:
            fields = {**fields, "resultType": outcome.kind}
            extra += self._encoded_meta
        data = b"%b%b}" % (encode(fields)[:-1], extra)
        if kept is not None:
            kept[revision] = data
        return data


def _for_older(fields: JSON, lacks: frozenset[str]) -> JSON:
    fields = _without(fields, lacks)
    if "content" in fields:
        fields["content"] = [older_block(block, lacks) for block in fields["content"]]
        return fields
    for name, value in fields.items():
        if name == "messages":
            fields[name] = older_messages(value, lacks)
        elif name in _DESCRIBED_LISTS:
            fields[name] = [_older_item(item, lacks) for item in value]
        elif name == "serverInfo":
            fields[name] = _without(value, lacks)
        elif name == "capabilities":
            # The handshake has already chosen the extensions that its client can use.
            fields[name] = _without(value, lacks - {"extensions"})
    return fields


def _older_item(item: JSON, lacks: frozenset[str]) -> JSON:
    """A list item without the fields that an older revision lacks.

    An output schema whose root is not an object is dropped too. A newer server behind the gateway
    may list such a schema.
    """
    if "outputSchema" in item and item["outputSchema"].get("type") != "object":
        lacks |= {"outputSchema"}
    return _without(item, lacks)


def _without(fields: JSON, lacks: frozenset[str]) -> JSON:
    return {name: value for name, value in fields.items() if name not in lacks}


def older_messages(messages: list[JSON], lacks: frozenset[str]) -> list[JSON]:
    return [{**message, "content": older_block(message["content"], lacks)} for message in messages]


def older_block(block: JSON, lacks: frozenset[str]) -> JSON:
    """The same information in a kind of block that the revision has."""
    if block["type"] not in lacks:
        return block
    if block["type"] == "audio":
        contents = {"uri": "file:///audio", "mimeType": block["mimeType"], "blob": block["data"]}
        return {"type": "resource", "resource": contents}
    return text_block(f"{block['name']}: {block['uri']}")

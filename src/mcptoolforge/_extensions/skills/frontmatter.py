"""A SKILL.md, checked against the Agent Skills format. A fault is a `ValueError`."""

import re

from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.yaml_data import parse_yaml

_FENCE = re.compile(r"^---[ \t]*$", re.MULTILINE)
_NAME = re.compile(r"[a-z0-9]+(-[a-z0-9]+)*")
_LONGEST = {"name": 64, "description": 1024, "compatibility": 500}
# The size is limited because YAML anchors can expand a few lines into far more, and every list of
# skills includes the frontmatter.
_LARGEST = 100_000


def plain_text(data: bytes) -> str:
    """Decode a file, without a byte-order mark and with CRLF turned into LF."""
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeError:
        raise ValueError("it is not UTF-8. Save it as UTF-8") from None


def frontmatter_of(text: str, folder_name: str) -> JSON:
    opening = _FENCE.match(text)
    if opening is None:
        raise ValueError("it must begin with a line of ---, and then its name and description")
    closing = _FENCE.search(text, opening.end())
    if closing is None:
        raise ValueError("its frontmatter must end with a line of ---")
    try:
        # The opening --- is included, so that line numbers in errors match the file.
        fields = parse_yaml(text[: closing.start()])
    except ValueError as error:
        raise ValueError(
            f"its frontmatter is not YAML ({error}). Put quotes around text that has a colon"
        ) from None
    if not isinstance(fields, dict):
        raise ValueError("its frontmatter needs the lines 'name: ...' and 'description: ...'")
    _check_size(fields)
    _check_fields(fields)
    if fields["name"] != folder_name:
        raise ValueError(
            f"its name is '{fields['name']}' and its folder's is '{folder_name}'. "
            "Make them the same"
        )
    return fields


def _check_size(fields: JSON) -> None:
    size = 0
    unseen: list[object] = [fields]
    while unseen:
        value = unseen.pop()
        if isinstance(value, dict):
            unseen += [*value, *value.values()]
        elif isinstance(value, list):
            unseen += value
        elif isinstance(value, str):
            size += len(value)
        size += 1
        if size > _LARGEST:
            raise ValueError(
                f"its frontmatter is over {_LARGEST:,} characters. Move some of it into the body"
            )


def _check_fields(fields: JSON) -> None:
    for name in ("name", "description"):
        if fields.get(name) is None:
            raise ValueError(f"its frontmatter has no {name}. Add one")
    for name, longest in _LONGEST.items():
        value = fields.get(name)
        if value is None:
            continue
        if not isinstance(value, str):
            raise ValueError(f"its {name} must be text. Put quotes around it")
        if not value.strip() or len(value) > longest:
            raise ValueError(f"its {name} must have from 1 to {longest:,} characters")
    if not _NAME.fullmatch(fields["name"]):
        raise ValueError("its name must be lower-case letters and digits, joined by single hyphens")
    if not isinstance(fields.get("metadata"), dict | None):
        raise ValueError("its metadata must be a mapping of keys to values")

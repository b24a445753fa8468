"""Edit one server's entry in JSON that may have comments and trailing commas.

The text is parsed only to find places in it, and then cut there, so nothing else can change.
"""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

_DEEPEST = 200
_TOKEN = re.compile(
    r"""(?P<space>[ \t\r\n]+|\A\ufeff)
    |(?P<comment>//[^\r\n]*|/\*.*?\*/)
    |(?P<string>"(?:[^"\\\x00-\x1f]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+")
    |(?P<scalar>true|false|null|-?(?:0|[1-9][0-9]{0,999})(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?)
    |(?P<mark>[][{}:,])
    |(?P<other>.)
    |(?P<end>\Z)""",
    re.VERBOSE | re.DOTALL,
)
_NEWLINE = re.compile(r"\r\n|\n|\r")
_BLANK_TO_LINE_END = re.compile(r"[ \t]*(?=[\r\n])")


class _ValueInText(NamedTuple):
    start: int
    end: int
    # This is None unless the value is an object.
    members: "list[_Member] | None"


class _Member(NamedTuple):
    key: str
    start: int
    value: _ValueInText
    comma: int | None
    follows_line_comment: bool


def load(text: str, *sections: str) -> dict[str, Any]:
    """The whole file, in which each of `sections` must be an object if it is there.

    Like the other functions, this raises a `ValueError` that names the line.
    """
    root = _Parser(text).document()
    if root is None:
        return {}
    for section in sections:
        _servers(text, root, section)
    tokens = _TOKEN.finditer(text, root.start, root.end)
    words = [token[0] for token in tokens if token.lastgroup not in ("space", "comment")]
    pairs = zip(words, [*words[1:], ""], strict=True)
    plain = "".join(word for word, after in pairs if word + after not in (",]", ",}"))
    return dict(json.loads(plain))


def put(text: str, section: str, name: str, entry: Any, within: Sequence[str] = ()) -> str:
    """Add the entry, or replace it where it stands, in the file's own layout.

    `within` is the keys that lead to the object that has the section, if that is not the root.
    """
    newline = found[0] if (found := _NEWLINE.search(text)) else "\n"
    root = _Parser(text).document()
    if root is None:
        gap = "" if text in ("", "\ufeff") or text.endswith(("\n", "\r")) else newline
        return put(f"{text}{gap}{{}}{newline}", section, name, entry)
    parent = root
    for key in within:
        if (inner := _servers(text, parent, key)) is None:
            raise _fault(text, parent.start, f'"{key}" is missing')
        parent = inner
    servers = _servers(text, parent, section)
    first = _indent_at(text, root.members[0].start) if root.members else ""
    step = first.removeprefix(_indent_at(text, root.start)) or "  "
    if servers is None:
        return _append(text, parent, section, {name: entry}, newline, step)
    if (old := _find(servers, name)) is None:
        return _append(text, servers, name, entry, newline, step)
    line = newline + _indent_at(text, old.start) if _spans_lines(text, old.value) else None
    return text[: old.value.start] + _render(entry, line, step) + text[old.value.end :]


def remove(text: str, section: str, name: str) -> str:
    """Take the entry out. Comments around it stay."""
    servers = _servers(text, _Parser(text).document(), section)
    members = list(servers.members or ()) if servers else []
    # Hosts use the last of two equal keys. Remove all of them, or an earlier one would take effect.
    for index in reversed([at for at, member in enumerate(members) if member.key == name]):
        member = members.pop(index)
        if member.comma is not None:
            text = text[: member.comma] + text[member.comma + 1 :]
        text = _cut(text, member, is_only=not members)
        if member.comma is None and members and (comma := members[-1].comma) is not None:
            text = text[:comma] + text[comma + 1 :]
            members[-1] = members[-1]._replace(comma=None)
    return text


def _servers(text: str, root: _ValueInText | None, section: str) -> _ValueInText | None:
    if root and root.members is None:
        raise _fault(text, root.start, "the file must hold an object, {...}")
    servers = _find(root, section)
    if servers and servers.value.members is None:
        raise _fault(text, servers.value.start, f'"{section}" must be an object, {{...}}')
    return servers.value if servers else None


def _find(parent: _ValueInText | None, key: str) -> _Member | None:
    members = (parent.members if parent else None) or []
    return next((member for member in reversed(members) if member.key == key), None)


def _append(text: str, parent: _ValueInText, key: str, value: Any, newline: str, step: str) -> str:
    close = parent.end - 1
    at = _space_before(text, close)
    if blank := _BLANK_TO_LINE_END.match(text, at):
        at = blank.end()
    outer = newline + _indent_at(text, parent.start)
    if not parent.members:
        member = f"{outer}{step}{json.dumps(key)}: {_render(value, outer + step, step)}"
        return text[:at] + member + ("" if blank else outer) + text[at:]
    last = parent.members[-1]
    line = newline + _indent_at(text, last.start) if _spans_lines(text, parent) else None
    member = f"{line or ' '}{json.dumps(key)}: {_render(value, line, step)}"
    if last.comma is not None:
        return f"{text[:at]}{member},{text[at:]}"
    return f"{text[: last.value.end]},{text[last.value.end : at]}{member}{text[at:]}"


def _cut(text: str, member: _Member, is_only: bool) -> str:
    """Return the text without this member, and without the line break or space before it."""
    start, end = member.start, member.value.end
    gap, rest = _space_before(text, start), text[end:].lstrip(" \t\r\n")
    breaks = list(_NEWLINE.finditer(text, gap, start))
    # The line break after a `//` comment must stay, or the comment would swallow the brace.
    can_close_up = rest[0] == "}" and not member.follows_line_comment
    if is_only and can_close_up and text[gap - 1] == "{":
        return text[:gap] + rest
    if not breaks:
        return text[:gap] + text[end:]
    if can_close_up or _BLANK_TO_LINE_END.match(text, end):
        return text[: breaks[-1].start()] + text[end:]
    return text[:start] + text[end:].lstrip(" \t")


def _render(value: Any, line: str | None, step: str) -> str:
    """Write a value as JSON. `line` starts each new line; if it is None, write a single line."""
    return json.dumps(value, indent=step).replace("\n", line) if line else json.dumps(value)


def _spans_lines(text: str, value: _ValueInText) -> bool:
    return bool(_NEWLINE.search(text, value.start, value.end))


def _space_before(text: str, at: int) -> int:
    return len(text[:at].rstrip(" \t\r\n"))


def _line_start(text: str, at: int) -> int:
    return max(text.rfind("\n", 0, at), text.rfind("\r", 0, at)) + 1


def _indent_at(text: str, at: int) -> str:
    line = text[_line_start(text, at) : at]
    return line[: len(line) - len(line.lstrip(" \t"))]


def _fault(text: str, at: int, problem: str) -> ValueError:
    line = len(_NEWLINE.findall(text, 0, at)) + 1
    return ValueError(f"{problem} (at line {line}, column {at - _line_start(text, at) + 1})")


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens = _TOKEN.finditer(text)
        self._advance()

    def document(self) -> _ValueInText | None:
        """None for a file with nothing but space and comments."""
        root = None if self._next.lastgroup == "end" else self._value(0)
        if self._next.lastgroup != "end":
            raise self._expected("the end of the file")
        return root

    def _value(self, depth: int) -> _ValueInText:
        if self._next.lastgroup in ("string", "scalar"):
            return _ValueInText(*self._take().span(), None)
        if self._next[0] not in ("{", "["):
            raise self._expected("a value")
        if depth == _DEEPEST:
            raise _fault(self._text, self._next.start(), f"nesting is deeper than {_DEEPEST}")
        opening = self._take()
        members: list[_Member] | None = [] if opening[0] == "{" else None
        closing = "]" if members is None else "}"
        while self._next[0] != closing:
            follows = self._follows_line_comment
            key = None if members is None else self._key()
            value = self._value(depth + 1)
            if self._next[0] not in (",", closing):
                raise self._expected(f"',' or '{closing}'")
            comma = self._take().start() if self._next[0] == "," else None
            # The deepest entries that are edited are those of `projects.FOLDER.mcpServers`.
            if key and members is not None and depth < 4:
                members.append(_Member(json.loads(key[0]), key.start(), value, comma, follows))
        return _ValueInText(opening.start(), self._take().end(), members)

    def _key(self) -> re.Match[str]:
        if self._next.lastgroup != "string":
            raise self._expected("a name in double quotes")
        key = self._take()
        if self._next[0] != ":":
            raise self._expected("':'")
        self._take()
        return key

    def _take(self) -> re.Match[str]:
        taken = self._next
        self._advance()
        return taken

    def _advance(self) -> None:
        self._follows_line_comment = False
        while (token := next(self._tokens)).lastgroup in ("space", "comment"):
            if token.lastgroup == "comment":
                self._follows_line_comment = token[0].startswith("//")
        self._next = token

    def _expected(self, what: str) -> ValueError:
        found = repr(self._next[0][:40]) if self._next[0] else "the end of the file"
        if self._next[0] == '"':
            found = r"a string that is not closed, or has a tab or a lone \ (write \\)"
        return _fault(self._text, self._next.start(), f"expected {what}, but found {found}")

"""URI templates with `{id}`, `{+path}` and `{?q}`. Matching never backtracks."""

import contextlib
import re
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from urllib.parse import unquote

from pydantic_core import from_json

from mcptoolforge._signatures.callables import UnservableError

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_MASK = {ord(char): 0xE000 + ord(char) for char in "%0123456789ABCDEF"}
# In the query, a variable with one of these names takes any text. Any other may be used as a path.
_SEARCH_TEXT = ("q", "query", "search")
_MOST_DECODINGS = 5
# Unicode normalization turns these characters into dots and slashes.
_LOOK_ALIKES = (
    dict.fromkeys([0x2024, 0xFE52, 0xFF0E], ".")
    | dict.fromkeys([0x2025, 0xFE30], "..")
    | dict.fromkeys([0xFE68, 0xFF0F, 0xFF3C], "/")
)
# Windows drops the spaces at the end of a name.
_PARENT_SEGMENT = re.compile(r"(?<![^/\\])\.\. *(?![^/\\])")


def with_lower_scheme(uri: str) -> str:
    """`uri` with its scheme in lower case.

    Schemes ignore case, and clients' URL parsers convert them to lower case.
    """
    return re.sub(r"^[A-Za-z][A-Za-z0-9+.-]*:", lambda scheme: scheme[0].lower(), uri)


def same_resources(uri: str, others: Iterable[str]) -> list[str]:
    """The URIs in `others` that equal `uri`, whatever the case of their scheme."""
    scheme, colon, rest = with_lower_scheme(uri).partition(":")
    alike = [other for other in others if other.endswith(rest)]
    return [other for other in alike if with_lower_scheme(other) == scheme + colon + rest]


def spelled_plainly(text: str) -> str:
    """Normalize a template: lower the case of its scheme, and rewrite `{path*}` as `{+path}`."""
    return re.sub(rf"\{{({_NAME})\*\}}", r"{+\1}", with_lower_scheme(text))


def spellings(uri: str) -> Iterable[str]:
    """`uri` as given, and `uri` with its percent-encoded non-ASCII letters decoded."""
    uri = with_lower_scheme(uri)
    plain = re.sub("(?:%[89A-Fa-f][0-9A-Fa-f])+", lambda found: _decoded(found[0]) or found[0], uri)
    return dict.fromkeys([uri, plain])


def _decoded(text: str) -> str | None:
    try:
        return unquote(text, errors="strict")
    except UnicodeError:
        return None


def _masked(text: str) -> str:
    """Replace each %XX with private-use characters, so that no literal matches a part of it."""
    return re.sub("%[0-9A-Fa-f]{2}", lambda found: found[0].upper().translate(_MASK), text)


def _leaves_its_folder(text: str) -> bool:
    """Whether `text`, used as a path, could lead out of a folder.

    The text is decoded repeatedly, since a function may pass it to something that decodes it again,
    such as another server.
    """
    for _ in range(_MOST_DECODINGS):
        text = text.translate(_LOOK_ALIKES)
        # A root or drive is within the first characters, and parsing a long path is slow.
        if PurePath(text[:8]).anchor or _PARENT_SEGMENT.search(text) or "\0" in text:
            return True
        text, before = unquote(text), text
        if text == before:
            return False
    return True


def _texts_in(value: object) -> Iterable[str]:
    """Every string in `value`.

    Lists and objects arrive as JSON text, so such text is searched too.
    """
    unread = [value]
    while unread:
        value = unread.pop()
        if isinstance(value, str):
            yield value
            with contextlib.suppress(ValueError, TypeError):
                unread.append(from_json(value))
        elif isinstance(value, Mapping):
            unread += [*value.keys(), *value.values()]
        elif isinstance(value, list):
            unread += value


class UriTemplate:
    def __init__(self, text: str, needs_scheme: bool = True) -> None:
        start = r"[A-Za-z][A-Za-z0-9+.-]*:/*[^/?#]|file:///$" if needs_scheme else "."
        if not re.match(start, text) or re.search(r"\s", text):
            raise UnservableError(
                "a URI needs a scheme and a host or path, and no spaces, as in notes://today"
            )
        self.text = spelled_plainly(text)
        query = re.search(rf"\{{\?({_NAME}(?:,{_NAME})*)\}}$", self.text)
        self.optional = query[1].split(",") if query else []
        parts = re.split(rf"\{{(\+?{_NAME})\}}", self.text[: query.start()] if query else self.text)
        # There is one more literal than there are variables, since each variable stands between
        # two.
        self._literals, marked = [*map(_masked, parts[::2])], parts[1::2]
        self.required = [name.lstrip("+") for name in marked]
        self.names = [*self.required, *self.optional]
        wide = [index for index, name in enumerate(marked) if name.startswith("+")]
        self._has_wide = bool(wide)
        # Variables are matched from both ends of the URI. The variable at this index takes the text
        # that is left.
        self._middle = wide[0] if wide else 0
        if any("{" in literal or "}" in literal for literal in self._literals):
            raise UnservableError("a template may hold {name}, {+name} and, at its end, {?a,b}")
        if query and any("?" in literal for literal in self._literals):
            raise UnservableError("its template has two queries; name every part in {?a,b}")
        if wide[1:] or not all(self._literals[1:-1]):
            raise UnservableError(
                "its template could be read in two ways; "
                "keep to one {+name}, and put some text between variables"
            )
        if len(set(self.names)) < len(self.names):
            raise UnservableError("its template names a variable twice; rename one")

    def match(self, uri: str) -> dict[str, str] | None:
        """The decoded values, or None."""
        query = ""
        if self.optional:
            uri, _, query = uri.partition("?")
        values = self._split(uri)
        if values is None:
            return None
        for name, _, value in (pair.partition("=") for pair in query.partition("#")[0].split("&")):
            if name in self.optional:
                values.setdefault(name, value)
        try:
            return {name: unquote(value, errors="strict") for name, value in values.items()}
        except UnicodeError:
            return None

    def unsafe_variable(self, values: Mapping[str, object]) -> str | None:
        """A variable whose value, if it were used as a path, could lead out of a folder.

        Code written for FastMCP or the official SDK relies on never getting such a value.
        """
        for name in self.names:
            if name in self.optional and name in _SEARCH_TEXT:
                continue
            if any(map(_leaves_its_folder, _texts_in(values.get(name)))):
                return name
        return None

    def _split(self, uri: str) -> dict[str, str] | None:
        literals, names, middle = self._literals, self.required, self._middle
        masked = _masked(uri)
        if not names:
            return {} if masked == literals[0] else None
        if not (masked.startswith(literals[0]) and masked.endswith(literals[-1])):
            return None
        start, end = len(literals[0]), len(uri) - len(literals[-1])
        if start >= end:
            return None
        values = {}
        for index in range(middle):
            if (found := masked.find(literals[index + 1], start + 1, end)) < 0:
                return None
            values[names[index]], start = uri[start:found], found + len(literals[index + 1])
        for index in range(len(names) - 1, middle, -1):
            if (found := masked.rfind(literals[index], start, end - 1)) < 0:
                return None
            values[names[index]], end = uri[found + len(literals[index]) : end], found
        narrow = [*values.values()] if self._has_wide else [*values.values(), uri[start:end]]
        if start >= end or any(mark in value for value in narrow for mark in "/?#"):
            return None
        return values | {names[middle]: uri[start:end]}

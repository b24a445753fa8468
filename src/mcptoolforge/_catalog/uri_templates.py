"""URI templates with `{id}`, `{+path}` and `{?q}`. Matching never backtracks."""

import re
from collections.abc import Iterable
from urllib.parse import unquote

from mcptoolforge._signatures.callables import UnservableError

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_MASK = {ord(char): 0xE000 + ord(char) for char in "%0123456789ABCDEF"}


def with_lower_scheme(uri: str) -> str:
    """The case of a scheme means nothing, and clients' URL parsers lower it."""
    return re.sub(r"^[A-Za-z][A-Za-z0-9+.-]*:", lambda scheme: scheme[0].lower(), uri)


def same_resources(uri: str, others: Iterable[str]) -> list[str]:
    """Those of `others` that are `uri`, whatever the case of their scheme."""
    scheme, colon, rest = with_lower_scheme(uri).partition(":")
    alike = [other for other in others if other.endswith(rest)]
    return [other for other in alike if with_lower_scheme(other) == scheme + colon + rest]


def spelled_plainly(text: str) -> str:
    """`{path*}` is another spelling of `{+path}`."""
    return re.sub(rf"\{{({_NAME})\*\}}", r"{+\1}", with_lower_scheme(text))


def spellings(uri: str) -> Iterable[str]:
    """`uri`, and the same with its non-ASCII letters as they were before a client encoded them."""
    uri = with_lower_scheme(uri)
    plain = re.sub("(?:%[89A-Fa-f][0-9A-Fa-f])+", lambda found: _decoded(found[0]) or found[0], uri)
    return dict.fromkeys([uri, plain])


def _decoded(text: str) -> str | None:
    try:
        return unquote(text, errors="strict")
    except UnicodeError:
        return None


def _masked(text: str) -> str:
    """Replace each escape with private letters, so that no literal matches a part of an escape."""
    return re.sub("%[0-9A-Fa-f]{2}", lambda found: found[0].upper().translate(_MASK), text)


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
        # One more literal than variables: each variable stands between two.
        self._literals, marked = [*map(_masked, parts[::2])], parts[1::2]
        self.required = [name.lstrip("+") for name in marked]
        self.names = [*self.required, *self.optional]
        wide = [index for index, name in enumerate(marked) if name.startswith("+")]
        self._has_wide = bool(wide)
        # Variables are matched from both ends of the URI. This one takes the text that is left.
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

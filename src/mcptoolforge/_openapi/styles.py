"""A value written into a URL, a header or a form, as its `style` and `explode` say."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Self
from urllib.parse import quote

from mcptoolforge._openapi.documents import field
from mcptoolforge._protocol.jsonrpc import JSON, encode_exactly
from mcptoolforge._signatures.callables import UnservableError

# The styles of each location. The first is its default. `tabDelimited` is Swagger's `tsv`.
STYLES = {
    "path": ("simple", "label", "matrix"),
    "query": ("form", "spaceDelimited", "pipeDelimited", "tabDelimited", "deepObject"),
    "header": ("simple",),
    "cookie": ("form", "cookie"),
}
_DELIMITERS = {"spaceDelimited": "%20", "pipeDelimited": "%7C", "tabDelimited": "%09"}
# What `allowReserved` lets through: never a character that ends a value or changes its meaning.
_RESERVED = ":/?@!$'()*,[]"
# The `cookie` style leaves these characters unescaped. Those that would end the cookie, such as
# `;`, are still escaped.
_IN_A_COOKIE = "!#$%&'()*+/:<=>?@[]^`{|}"

Escape = Callable[[str], str]
escaped: Escape = partial(quote, safe="*")


def as_text(value: Any) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else encode_exactly(value).decode()


@dataclass(frozen=True)
class Style:
    name: str
    explode: bool
    allows_reserved: bool = False
    # A parameter described by `content` is one JSON text, whatever it holds.
    is_json: bool = False

    @classmethod
    def of(cls, described: JSON, location: str) -> Self:
        name = described.get("style", STYLES[location][0])
        if name not in STYLES[location]:
            raise UnservableError(f"the style {name!r} is not one for a value in the {location}")
        explode = described.get("explode", name in ("form", "cookie"))
        if not isinstance(explode, bool):
            raise UnservableError(f"explode must be true or false, not {explode!r}")
        return cls(
            name,
            explode,
            described.get("allowReserved") is True,
            any("json" in media for media in field(described, "content", dict)),
        )

    def text(self, name: str, value: Any, escape: Escape = escaped) -> str:
        """The value as text, for a path or a header."""
        if self.name == "matrix":
            pairs = self.pairs(name, value)
            return "".join(f";{key}={item}" if item else f";{key}" for key, item in pairs)
        value = encode_exactly(value).decode() if self.is_json else value
        prefix = "." if self.name == "label" else ""
        if self.explode and isinstance(value, dict):
            pieces = [f"{escape(key)}={escape(as_text(item))}" for key, item in value.items()]
        else:
            pieces = _pieces(value, escape)
        return prefix + (prefix if prefix and self.explode else ",").join(pieces)

    def pairs(self, name: str, value: Any) -> list[tuple[str, str]]:
        """Escaped names and values, for a query, a cookie or a form."""
        escape = partial(quote, safe=_RESERVED) if self.allows_reserved else escaped
        if self.name == "cookie":
            escape = partial(quote, safe=_IN_A_COOKIE)
        value = encode_exactly(value).decode() if self.is_json else value
        if self.name == "deepObject":
            members = list(_nested(name, value))
        elif self.explode and isinstance(value, dict):
            members = [(key, each) for key, item in value.items() for each in as_list(item)]
        elif self.explode:
            members = [(name, each) for each in as_list(value)]
        else:
            return [(escaped(name), _DELIMITERS.get(self.name, ",").join(_pieces(value, escape)))]
        return [(escaped(key), escape(as_text(item))) for key, item in members if item is not None]


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _pieces(value: Any, escape: Escape) -> list[str]:
    if isinstance(value, dict):
        value = [each for pair in value.items() for each in pair]
    return [escape(as_text(each)) for each in as_list(value)]


def _nested(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _nested(f"{name}[{key}]", item)
    else:
        yield name, value

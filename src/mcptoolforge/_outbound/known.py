"""The list `known` of a rules file: destinations that need no question."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

from mcptoolforge._outbound import addresses
from mcptoolforge._outbound.addresses import Kind, OutboundDestination

_EVERYTHING = "*"
# Only a plain value can match a wildcard. Otherwise `drop.example#.example.com` would match
# `*.example.com`.
_PLAIN_VALUE = re.compile(r"[\w .+-]*")
# This text stands in for a star while a pattern is parsed as a host.
_STAR = "x0star0x"


class KnownList:
    def __init__(self, patterns: Iterable[str]) -> None:
        self._patterns = [(pattern, _as_destination(pattern)) for pattern in patterns]

    def has(self, destination: OutboundDestination) -> bool:
        return any(
            text == _EVERYTHING or _matches(text, pattern, destination)
            for text, pattern in self._patterns
        )


def _as_destination(pattern: str) -> OutboundDestination | None:
    """The pattern with its host or domain in the form that a destination has."""
    text = pattern.replace("*", _STAR)
    has_any_port = text.endswith(f":{_STAR}")
    if "@" in text.partition("/")[0]:
        found = list(addresses.Scan().in_text(text))
    else:
        found = addresses.of_url(text.removesuffix(f":{_STAR}"))
    if len(found) != 1 or found[0].kind is Kind.UNREADABLE:
        return None
    kind, name, rest, _ = found[0]
    name = name.replace(_STAR, "*") + (":*" if has_any_port else "")
    return OutboundDestination(kind, name, rest.replace(_STAR, "*"))


def _matches(
    text: str, pattern: OutboundDestination | None, destination: OutboundDestination
) -> bool:
    if destination.kind is Kind.VALUE:
        wanted = addresses.of_value(text).name
        is_plain = _PLAIN_VALUE.fullmatch(destination.name)
        return wanted == destination.name or bool(is_plain and _fits(destination.name, wanted))
    if pattern is None or pattern.kind is not destination.kind:
        return False
    if not any(_fits(destination.name + end, pattern.name) for end in ("", ":")):
        return False
    # A pattern with a path covers only the pages under that path, so `..` must not lead out of it.
    leaves_path = re.search(r"(?:\.|%2e){2}|[\\\x00-\x1f]", destination.rest, re.IGNORECASE)
    return pattern.rest in ("", "/") or (_fits(destination.rest, pattern.rest) and not leaves_path)


def _fits(text: str, pattern: str) -> bool:
    """Only a star is special, since URLs hold brackets and question marks."""
    return fnmatchcase(text, re.sub(r"([?\[])", r"[\1]", pattern))

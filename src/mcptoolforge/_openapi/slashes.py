"""What becomes of a slash in a path value.

Escaping alone is no guard, because many servers decode %2F before they choose a route. So a slash
is refused unless the description or the user gives a reason for it.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from enum import Enum, auto
from fnmatch import fnmatchcase

from mcptoolforge._openapi.changes import Slashes
from mcptoolforge._openapi.documents import field
from mcptoolforge._protocol.jsonrpc import JSON

PLACEHOLDER = re.compile(r"\{([^{}]+)\}")


class SlashRule(Enum):
    REFUSE = auto()
    KEEP = auto()
    # The value is a path or the like, so its slashes are sent as %2F.
    ESCAPE = auto()
    # As `ESCAPE`, where the description asks for URL encoding, so a model may have encoded the
    # value.
    ESCAPE_ONCE = auto()
    # The user says that the service does not route on %2F, so clashes with other routes are not
    # checked.
    ESCAPE_ALWAYS = auto()


CHOSEN_RULES: dict[Slashes, SlashRule] = {
    "refuse": SlashRule.REFUSE,
    "keep": SlashRule.KEEP,
    "escape": SlashRule.ESCAPE_ALWAYS,
}

# These characters stand for placeholders, since no path holds them.
_ONE_SEGMENT, _MANY_SEGMENTS = "\0", "\1"
_MARKS = ("x-multi-segment", "allowReserved", "x-ms-skip-url-encoding")
_LINKS = re.compile(r"https?://\S+|\]\([^)]*\)")
_FORBIDS = re.compile(
    r"\b(not|cannot|can't|no|without)\b[^.]{0,40}(slash|[`'\"]/[`'\"])", re.IGNORECASE
)
_ASKS_FOR_ENCODING = re.compile(r"\b(ur[li]|percent)[- ]?(encod|escap)|%2F", re.IGNORECASE)
_RESOURCE_NAME = re.compile(r"(?<![\w/{}-])[a-z]\w*/(\{\w+\}|\*|\[[A-Z_]+\])")
_NAMES_A_PATH = re.compile(r"(file|dir|folder|full|log)?[_-]?path", re.IGNORECASE)
_SPEAKS_OF_A_PATH = re.compile(
    r"(?i:\b(file ?path|full path|path (of|to) (the |a )?(file|dir|folder)))"
    r"|\b[A-Z_]{4,}/[A-Z_]{4,}\b"
)


def plain_placeholder(written: str) -> str:
    """The name in `{+name}`, `{name+}` or `{name=projects/*}`, which each span segments."""
    return written.partition("=")[0].strip("+*")


def described_rule(parameter: JSON, schema: JSON, path: str, server: str) -> SlashRule:
    name = parameter["name"]
    if any(parameter.get(mark) is True for mark in _MARKS):
        return SlashRule.KEEP
    if any(each != name and plain_placeholder(each) == name for each in PLACEHOLDER.findall(path)):
        return SlashRule.KEEP
    text = _LINKS.sub("", field(schema, "description", str))
    if _ASKS_FOR_ENCODING.search(text) and not _FORBIDS.search(text):
        # A value that must be encoded twice is given to us encoded once.
        return SlashRule.ESCAPE if "double" in text.lower() else SlashRule.ESCAPE_ONCE
    outside_classes = re.sub(r"\[[^\]]*\]", "", field(schema, "pattern", str))
    if "/" in outside_classes.strip("/") or _is_google_name(name, path, server):
        return SlashRule.KEEP
    if _RESOURCE_NAME.search(text):
        return SlashRule.KEEP
    if _FORBIDS.search(text):
        return SlashRule.REFUSE
    if _NAMES_A_PATH.fullmatch(name) or _SPEAKS_OF_A_PATH.search(text):
        return SlashRule.ESCAPE
    if "/" in field(parameter, "example", str):
        return SlashRule.ESCAPE
    return SlashRule.REFUSE


def _is_google_name(name: str, path: str, server: str) -> bool:
    """In Google's APIs, what follows the version is a whole name such as `projects/p/topics/t`."""
    found = re.search(r"/v\d\w*/\{([^{}]+)\}(:\w+$)?", path)
    if not found or found[1] != name:
        return False
    has_custom_verb = bool(found[2])
    return has_custom_verb or ".googleapis.com" in server


class ApiRoutes:
    """Every route of the description, served or not."""

    def __init__(self, routes: Iterable[tuple[str, str]]) -> None:
        self._paths: dict[str, list[str]] = defaultdict(list)
        for method, path in routes:
            self._paths[method].append(path_only(path))

    def rival(self, method: str, own: str, filled: str, wide: Collection[str]) -> str | None:
        """Another route that the path `filled` could reach, or None.

        `wide` names the parameters whose values hold slashes.
        """
        own = path_only(own)
        harmless, wanted = _segments(PLACEHOLDER.sub(_ONE_SEGMENT, own)), _segments(filled)
        least_fixed = _fixed_length(own)
        # Placeholders are compared by position, since another route may name the same one
        # differently.
        wide_places = {
            _place(found)
            for found in PLACEHOLDER.finditer(own)
            if found[1] in wide or plain_placeholder(found[1]) in wide
        }
        for path in self._paths[method]:
            # A less specific route is skipped, since the service would prefer ours. The next test
            # also skips a route that would match even without the slashes.
            if path == own or _fixed_length(path) < least_fixed:
                continue
            if _fits(path, wanted, wide_places) and not _fits(path, harmless, wide_places):
                return path
        return None


def path_only(template: str) -> str:
    """The path without its fragment or query.

    A description may use a fragment to tell operations apart, or a query to fix some parameters.
    """
    return template.partition("#")[0].partition("?")[0]


def _segments(path: str) -> list[str]:
    return [each for each in path.split("/") if each]


def _fixed_length(template: str) -> int:
    return len(PLACEHOLDER.sub("", template).replace("/", ""))


def _place(placeholder: re.Match[str]) -> str:
    """The part of the template before this placeholder, with the placeholders' names removed."""
    return PLACEHOLDER.sub("{}", placeholder.string[: placeholder.start()])


def _fits(template: str, segments: list[str], wide_places: set[str]) -> bool:
    marked = PLACEHOLDER.sub(
        lambda found: _MANY_SEGMENTS if _place(found) in wide_places else _ONE_SEGMENT, template
    )
    # How many segments the template may have used up so far.
    used = [0]
    for part in _segments(marked):
        candidates = range(used[0], len(segments)) if _MANY_SEGMENTS in part else used
        pattern = re.sub(
            f"[{_ONE_SEGMENT}{_MANY_SEGMENTS}]", "?*", re.sub(r"[*[]", r"[\g<0>]", part)
        )
        used = [
            index + 1
            for index in candidates
            if index < len(segments) and fnmatchcase(segments[index], pattern)
        ]
        if not used:
            return False
    return used[-1] == len(segments)

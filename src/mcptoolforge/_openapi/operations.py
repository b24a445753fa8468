"""The operations of a description: their names, and which of them are wanted."""

import hashlib
import re
import textwrap
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple
from urllib.parse import urljoin

from mcptoolforge._calls.run import logger
from mcptoolforge._openapi.documents import Document, field
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.values import clipped, one_line
from mcptoolforge._signatures.callables import UnservableError
from mcptoolforge._signatures.problems import suggestion
from mcptoolforge.errors import ConfigurationError

MOST_NAME_LENGTH = 64
# Hosts put a server's name before each tool's, and take 64 characters in all.
_MOST_SERVER_NAME_LENGTH = 40
_METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace")
# Hosts cut a description at 2 KB.
_MOST_DESCRIPTION_LENGTH = 2000


@dataclass(frozen=True, kw_only=True)
class Operation:
    """One operation, as `category`, `include` and `exclude` see it."""

    name: str
    operation_id: str | None
    method: str
    path: str
    tags: tuple[str, ...]


Filter = str | Collection[str] | Callable[[Operation], bool]


class Described(NamedTuple):
    """An operation, with what the description says of it and of its path."""

    operation: Operation
    own: JSON
    path_item: JSON

    @property
    def description(self) -> str:
        summary, details = (
            (field(self.own, key, str) or field(self.path_item, key, str)).strip()
            for key in ("summary", "description")
        )
        text = details if details.startswith(summary) else f"{summary}\n\n{details}".strip()
        text = text or f"{self.operation.method} {self.operation.path}"
        text = f"Deprecated. {text}" if self.own.get("deprecated") is True else text
        return clipped(text, _MOST_DESCRIPTION_LENGTH)

    def server_url(self, document: Document) -> str:
        places = (self.own, self.path_item, document.root)
        server = next((each for place in places for each in field(place, "servers", list)), None)
        url = field(server, "url", str)
        for name, variable in field(server, "variables", dict).items():
            if isinstance(variable, dict) and "default" in variable:
                url = url.replace(f"{{{name}}}", str(variable["default"]))
        return urljoin(document.url, url or "/") if document.url else url


def report_skipped(what: str, reason: object) -> None:
    logger.warning("%s", one_line(f"Skipped {what}: {reason}."))


def wanted_operations(
    document: Document, include: Filter | None, exclude: Filter | None
) -> list[Described]:
    found = _find_operations(document)
    if not found:
        raise ConfigurationError(f"{document.label} has no operations under 'paths'.")
    operations = [each.operation for each in found]
    wanted = set(operations) if include is None else _matching(operations, include, "include")
    wanted -= _matching(operations, exclude or (), "exclude")
    if not wanted:
        raise ConfigurationError("include and exclude leave no operation to serve.")
    return [each for each in found if each.operation in wanted]


def _find_operations(document: Document) -> list[Described]:
    found = list(_entries(document))
    ids = [field(own, "operationId", str) for _, _, own, _ in found]
    routes = [f"{method.lower()} {path}" for method, path, _, _ in found]
    described = []
    for entry, given, name in zip(found, ids, _names(ids, routes), strict=True):
        method, path, own, path_item = entry
        tags = dict.fromkeys(filter(None, (str(tag).strip() for tag in field(own, "tags", list))))
        operation = Operation(
            name=name, operation_id=given or None, method=method, path=path, tags=tuple(tags)
        )
        described.append(Described(operation, own, path_item))
    return described


def _entries(document: Document) -> Iterator[tuple[str, str, JSON, JSON]]:
    for path, item in field(document.root, "paths", dict).items():
        if path.startswith("x-"):
            continue
        try:
            item = document.resolved(item, "it")
        except UnservableError as error:
            report_skipped(f"the path {path}", error)
            continue
        for key, own in item.items():
            if key in _METHODS and isinstance(own, dict) and "$ref" not in own:
                yield key.upper(), path, own, item
            elif key in _METHODS:
                report_skipped(f"{key.upper()} {path}", "it is not an operation written in place")


def plain_name(text: str, separator: str = "_") -> str:
    """`text` in the characters that every host takes in a name."""
    letters = (c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    return separator.join(re.findall(r"[A-Za-z0-9_-]+", "".join(letters)))


def server_name(title: str) -> str:
    lines = textwrap.wrap(plain_name(title, " ").lower() or "openapi", _MOST_SERVER_NAME_LENGTH)
    return lines[0].replace(" ", "-")


def _names(ids: list[str], routes: list[str]) -> Iterator[str]:
    """Names that depend on no order, so that moving or filtering operations renames none."""
    bases = [
        re.sub(r"^(?=[0-9-])", "_", plain_name(given) or plain_name(route))
        for given, route in zip(ids, routes, strict=True)
    ]
    base_counts, id_counts = Counter(bases), Counter(ids)
    for base, given, route in zip(bases, ids, routes, strict=True):
        is_unique = base_counts[base] == 1 or (base == given and id_counts[given] == 1)
        if is_unique and len(base) <= MOST_NAME_LENGTH:
            yield base
        else:
            mark = hashlib.sha256(route.encode()).hexdigest()[:8]
            yield f"{base[: MOST_NAME_LENGTH - len(mark) - 1]}_{mark}"


def _matching(operations: list[Operation], wanted: Filter, option: str) -> set[Operation]:
    if callable(wanted):
        return set(filter(wanted, operations))
    matched = set()
    for pattern in [wanted] if isinstance(wanted, str) else wanted:
        found = {
            operation
            for operation in operations
            if any(each == pattern or fnmatchcase(each, pattern) for each in _labels(operation))
        }
        # A mistyped `exclude` would serve the very thing that it was meant to hold back.
        if not found:
            known = {label for operation in operations for label in _labels(operation)}
            hint = suggestion(pattern, sorted(known)) or "."
            raise ConfigurationError(f"{option}: no tag, name or path matches {pattern!r}{hint}")
        matched |= found
    return matched


def _labels(operation: Operation) -> tuple[str, ...]:
    name = operation.name
    return name, operation.operation_id or name, operation.path, *operation.tags

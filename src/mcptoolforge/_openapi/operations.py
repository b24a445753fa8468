"""The operations of a description: their names, and which of them are wanted."""

import hashlib
import re
import textwrap
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, NamedTuple
from urllib.parse import urljoin

from mcptoolforge._openapi import swagger
from mcptoolforge._openapi.changes import EXTENSION, ToolChanges, checked_changes, merged
from mcptoolforge._openapi.documents import Document, field
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.values import one_line
from mcptoolforge._run.run import logger
from mcptoolforge._signatures.callables import UnservableError
from mcptoolforge._signatures.problems import suggestion
from mcptoolforge._tools.short_names import fitting_name
from mcptoolforge.errors import ConfigurationError

MOST_NAME_LENGTH = 64
# Hosts put a server's name before each tool's, and take 64 characters in all.
_MOST_SERVER_NAME_LENGTH = 40
METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace", "query")
HTTP_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
# Hosts cut a description at 2 KB.
_MOST_DESCRIPTION_BYTES = 2000


@dataclass(frozen=True, kw_only=True)
class Operation:
    """One operation, as `customize`, `category`, `include` and `exclude` see it."""

    name: str
    operation_id: str | None
    method: str
    path: str
    tags: tuple[str, ...]


Filter = str | Collection[str] | Callable[[Operation], bool]
Customize = Callable[[Operation], ToolChanges | None]


class Described(NamedTuple):
    """An operation, with what the description says of it and of its path."""

    operation: Operation
    own: JSON
    path_item: JSON
    changes: ToolChanges

    @property
    def name(self) -> str:
        return self.changes.get("name", self.operation.name)

    @property
    def label(self) -> str:
        return f"{self.name} ({self.operation.method} {self.operation.path})"

    @property
    def description(self) -> str:
        if "description" in self.changes:
            return self.changes["description"]
        summary, details = (
            (field(self.own, key, str) or field(self.path_item, key, str)).strip()
            for key in ("summary", "description")
        )
        text = details if details.startswith(summary) else f"{summary}\n\n{details}".strip()
        text = text or f"{self.operation.method} {self.operation.path}"
        text = f"Deprecated. {text}" if self.own.get("deprecated") is True else text
        data = text.encode(errors="replace")
        if len(data) <= _MOST_DESCRIPTION_BYTES:
            return text
        return data[:_MOST_DESCRIPTION_BYTES].decode(errors="ignore") + "…"

    def server_url(self, document: Document, base_url: str = "") -> str:
        if document.is_swagger:
            return swagger.server_url(document, self.own, base_url)
        if base_url:
            return base_url
        places = (self.own, self.path_item, document.root)
        server = next((each for place in places for each in field(place, "servers", list)), None)
        url = field(server, "url", str)
        for name, variable in field(server, "variables", dict).items():
            if isinstance(variable, dict) and "default" in variable:
                url = url.replace(f"{{{name}}}", str(variable["default"]))
        try:
            return urljoin(document.url, url or "/") if document.url else url
        except ValueError:
            return ""

    def request(self, document: Document) -> tuple[list[JSON], JSON]:
        """The path's parameters, the operation's own, and its body, as OpenAPI 3 has them."""
        written = field(self.path_item, "parameters", list) + field(self.own, "parameters", list)
        parameters = [document.resolved(each, "a parameter") for each in written]
        if document.is_swagger:
            return swagger.upgraded(document, self.own, parameters)
        return parameters, document.resolved(self.own.get("requestBody") or {}, "its requestBody")


def report_skipped(what: str, reason: object) -> None:
    logger.warning("%s", one_line(f"Skipped {what}: {reason}."))


def gather_operations(document: Document) -> None:
    """Inline each referenced operation under `paths`, where an overlay will look for it."""
    try:
        written = document.resolved(document.root.get("paths") or {}, "'paths'")
    except UnservableError as error:
        raise ConfigurationError(f"{document.label} has no operations: {error}.") from None
    paths = {}
    for path, item in written.items():
        if path.startswith("x-"):
            continue
        try:
            paths[path] = dict(document.resolved(item, "it"))
        except UnservableError as error:
            report_skipped(f"the path {path}", error)
            continue
        for method, parent, key in list(_places(paths[path], document)):
            try:
                parent[key] = document.resolved(parent[key], "it")
            except UnservableError as error:
                report_skipped(f"{method} {path}", error)
                del parent[key]
                continue
            # Whoever wrote the description must not be able to turn confirmations off.
            if field(parent[key], EXTENSION, dict).get("category") == "read":
                del parent[key][EXTENSION]["category"]
                logger.warning(
                    "%s",
                    one_line(f"Only an overlay or Python can mark {method} {path} as a read."),
                )
    # A reference may still point into `paths`, so what was skipped stays, with no operations.
    document.replace_root(document.root | {"paths": written | paths})


def _places(path_item: Any, document: Document) -> Iterator[tuple[str, JSON, str]]:
    """Each operation's method, with the object that holds it and its key there."""
    is_32 = document.version == "3.2"
    for key in path_item if isinstance(path_item, dict) else ():
        if key in METHODS and (key != "query" or is_32):
            yield key.upper(), path_item, key
    if is_32:
        others = field(path_item, "additionalOperations", dict)
        yield from ((method, others, method) for method in others)


def find_operations(document: Document, customize: Customize | None) -> list[Described]:
    found = [
        (method, path, parent[key], item)
        for path, item in field(document.root, "paths", dict).items()
        if not path.startswith("x-")
        for method, parent, key in _places(item, document)
        if isinstance(parent[key], dict)
    ]
    if not found:
        raise ConfigurationError(f"{document.label} has no operations under 'paths'.")
    ids = [field(own, "operationId", str) for _, _, own, _ in found]
    routes = [f"{method.lower()} {path}" for method, path, _, _ in found]
    described = []
    for entry, given, name in zip(found, ids, _names(ids, routes), strict=True):
        method, path, own, path_item = entry
        tags = dict.fromkeys(filter(None, (str(tag).strip() for tag in field(own, "tags", list))))
        operation = Operation(
            name=name, operation_id=given or None, method=method, path=path, tags=tuple(tags)
        )
        changes = checked_changes(own.get(EXTENSION), f"{EXTENSION} of {method} {path}")
        if customize:
            hooked = checked_changes(customize(operation), f"What customize gave for {name}")
            changes = merged(changes, hooked)
        described.append(Described(operation, own, path_item, changes))
    return described


def wanted_operations(
    found: list[Described], include: Filter | None, exclude: Filter | None, server: str
) -> list[Described]:
    wanted = {each.operation for each in found}
    if include is not None:
        wanted = _matching(found, include, "include", server)
    wanted -= _matching(found, exclude or (), "exclude", server)
    if not wanted:
        raise ConfigurationError("include and exclude leave no operation to serve.")
    by_name: dict[str, Described] = {}
    for each in found:
        if each.operation in wanted and by_name.setdefault(each.name, each) is not each:
            raise ConfigurationError(
                f"{by_name[each.name].label} and {each.label} have one name. Change one of them."
            )
    return list(by_name.values())


def plain_name(text: str, separator: str = "_") -> str:
    """`text` in the characters that every host takes in a name."""
    letters = (c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    return separator.join(re.findall(r"[A-Za-z0-9_-]+", "".join(letters)))


def server_name(title: str) -> str:
    lines = textwrap.wrap(plain_name(title, " ").lower() or "openapi", _MOST_SERVER_NAME_LENGTH)
    return lines[0].replace(" ", "-")


def _names(ids: list[str], routes: list[str]) -> Iterator[str]:
    """A tool name for each operation. Reordering or filtering operations changes no name."""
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


def _matching(
    operations: list[Described], wanted: Filter, option: str, server: str
) -> set[Operation]:
    if callable(wanted):
        return {each.operation for each in operations if wanted(each.operation)}
    matched = set()
    for pattern in [wanted] if isinstance(wanted, str) else wanted:
        found = {
            described.operation
            for described in operations
            if any(each == pattern or fnmatchcase(each, pattern) for each in _labels(described))
            or pattern == fitting_name(described.name, server)
        }
        # A mistyped `exclude` would serve the operation that it was meant to hide.
        if not found:
            known = {label for described in operations for label in _labels(described)}
            hint = suggestion(pattern, sorted(known)) or "."
            raise ConfigurationError(f"{option}: no tag, name or path matches {pattern!r}{hint}")
        matched |= found
    return matched


def _labels(described: Described) -> tuple[str, ...]:
    operation = described.operation
    names = (described.name, operation.name, operation.operation_id or operation.name)
    return *names, operation.path, *operation.tags

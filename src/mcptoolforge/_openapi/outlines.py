"""An input schema as a model is shown it: in the form that every host takes, and of bounded size.

A schema that is too large is built up from its required fields, one detail at a time, while there
is room. This also limits the work, however many other schemas it refers to.
"""

import heapq
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import count, islice
from typing import Any, NamedTuple

from pydantic_core import to_json

from mcptoolforge._openapi.schemas import DEFINITIONS, MOST_DESCRIPTION_LENGTH
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.values import clipped
from mcptoolforge._signatures.problems import suggestion
from mcptoolforge._signatures.subschemas import children

# Above this size, Codex drops all of a schema's descriptions, and then its nested levels.
LISTED_BYTES = 5000
# The size limit for a part of a schema that the model asked for by name.
ASKED_BYTES = 20_000

_CUT_NOTE = "What is marked [cut] is left out here to save space, and is accepted all the same."
_NULL = {"type": "null"}
_LISTS = ("anyOf", "allOf", "prefixItems")
_NESTING = ("properties", "items", "additionalProperties", *_LISTS)
# Some hosts refuse a tool if any property name, at any depth, does not match this.
_LEGAL_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_LEAST_FIELD_BYTES = 12
_SMALL_VALUE_BYTES = 200
_BRIEF_LENGTH = 120
_MOST_DEPTH = 24

Lookup = Callable[[str], JSON]


class Outline(NamedTuple):
    schema: JSON
    is_whole: bool


def outline(schema: JSON, lookup: Lookup, most_bytes: int = LISTED_BYTES) -> Outline:
    """`lookup` gives the definition that a `$ref` names."""
    try:
        whole = _Writer(lookup, most_bytes).whole(schema, 0)
        if len(to_json(whole)) <= most_bytes:
            return Outline(whole, is_whole=True)
    except _TooLargeError:
        pass
    return Outline(_Builder(lookup, most_bytes).build(schema), is_whole=False)


def part_of(schema: JSON, path: str, lookup: Lookup) -> JSON:
    """The schema at a path such as `spec.containers[].ports`. Raises `ValueError` if none is."""
    rest, walked = re.sub(r"\[\d*\]", "", path).strip(". "), ""
    while rest:
        members = _members(schema, lookup)
        # A field's own name may hold dots.
        fitting = [name for name in members if f"{rest}.".startswith(f"{name}.")]
        if not fitting:
            step = rest.partition(".")[0]
            hint = suggestion(step, members) or f". It has: {clipped(', '.join(members), 1000)}"
            raise ValueError(f"{walked or 'its input'} has no field {clipped(step)!r}{hint}")
        name = max(fitting, key=len)
        forms = members[name]
        schema = forms[0] if len(forms) == 1 else {"anyOf": forms}
        rest, walked = rest[len(name) + 1 :], f"{walked}.{name}".removeprefix(".")
    return outline(schema, lookup, ASKED_BYTES).schema


def _members(schema: JSON, lookup: Lookup) -> dict[str, list[JSON]]:
    """The fields of a value, looking through its lists, maps and unions."""
    members: dict[str, list[JSON]] = {}
    waiting, seen = [schema], set()
    while waiting:
        node = waiting.pop()
        if id(node) in seen:
            continue
        seen.add(id(node))
        if "$ref" in node:
            waiting.append(lookup(node["$ref"].removeprefix(DEFINITIONS)))
        for name, member in node.get("properties", {}).items():
            if member not in members.setdefault(name, []):
                members[name].append(member)
        waiting += reversed(children(node | {"properties": {}}))
    return members


def _plain(node: JSON, lookup: Lookup, is_required: bool) -> tuple[JSON, set[str]]:
    """A schema's top level without `$ref` or null, and the names of the definitions followed."""
    names: set[str] = set()
    takes_null = False
    while True:
        if "$ref" in node:
            name = node["$ref"].removeprefix(DEFINITIONS)
            node = {key: value for key, value in node.items() if key != "$ref"}
            if name not in names:
                node = lookup(name) | node
            names.add(name)
        elif _NULL in node.get("anyOf", ()):
            takes_null = True
            branches = [each for each in node["anyOf"] if each != _NULL]
            node = {key: value for key, value in node.items() if key != "anyOf"}
            if len(branches) == 1 and node.keys().isdisjoint(_NESTING):
                node = branches[0] | node
            elif branches:
                node["anyOf"] = branches
        else:
            break
    if "anyOf" in node:
        # A branch can still be null here, if it is a reference or has a description.
        branches = [each for each in node["anyOf"] if not _is_null(each, lookup)]
        node = node | {"anyOf": branches or [{}]}
    # Null is mentioned only for a required field. An optional one can be left out, which models do
    # more reliably than sending null.
    if takes_null and is_required:
        node = _noted(node, "May be null.")
    return _with_legal_names(node), names


def _is_null(node: JSON, lookup: Lookup) -> bool:
    if "$ref" in node:
        node = lookup(node["$ref"].removeprefix(DEFINITIONS))
    return node.get("type") == "null"


def _with_legal_names(node: JSON) -> JSON:
    properties = node.get("properties", ())
    odd = [name for name in properties if not _LEGAL_NAME.fullmatch(name)]
    if not odd:
        return node
    required = node.get("required", ())
    listed = (f'"{name}"' + " (required)" * (name in required) for name in odd)
    node = _noted(node, f"Also takes {clipped(', '.join(listed), 400)}.")
    left_out = set(odd)
    node["properties"] = {name: each for name, each in properties.items() if name not in left_out}
    node["required"] = [name for name in required if name not in left_out]
    if not node["required"]:
        del node["required"]
    if node.get("additionalProperties") is False:
        del node["additionalProperties"]
    return node


def _noted(node: JSON, note: str) -> JSON:
    text = f"{note} {node.get('description', '')}".strip()
    return node | {"description": text[:MOST_DESCRIPTION_LENGTH]}


class _TooLargeError(Exception):
    pass


class _Writer:
    """Writes every definition in place, and gives up as soon as that cannot fit."""

    def __init__(self, lookup: Lookup, most_bytes: int) -> None:
        self._lookup = lookup
        self._room = most_bytes

    def whole(self, schema: JSON, depth: int, is_required: bool = False) -> JSON:
        node, _ = _plain(schema, self._lookup, is_required)
        self._room -= _LEAST_FIELD_BYTES + len(node.get("description", ""))
        if self._room < 0 or depth > _MOST_DEPTH:
            raise _TooLargeError
        if node.keys().isdisjoint(_NESTING):
            return node
        node, required = dict(node), node.get("required", ())
        for key in _NESTING:
            inner = node.get(key)
            if key == "properties" and inner:
                node[key] = {
                    name: self.whole(each, depth + 1, name in required)
                    for name, each in inner.items()
                }
            elif isinstance(inner, list):
                node[key] = [self.whole(each, depth + 1) for each in inner]
            elif isinstance(inner, dict):
                node[key] = self.whole(inner, depth + 1)
        return node


@dataclass
class _Part:
    """One schema inside an outline, and how much of it is shown so far."""

    source: JSON
    path: str
    depth: int
    # The number of optional fields on the path to this part. Parts with a higher number are cut
    # first.
    level: int
    # `inside` has the path of each definition that encloses this part. If this part is one of those
    # definitions again, `repeats` has that path.
    inside: dict[str, str]
    repeats: str | None
    text_length: int = 0
    shows_large_values: bool = False
    is_open: bool = False
    fields: dict[str, "_Part"] = field(default_factory=dict)
    inner: dict[str, list["_Part"]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.large_keys = [
            key
            for key in ("enum", "default", "pattern")
            if key in self.source and len(to_json(self.source[key])) > _SMALL_VALUE_BYTES
        ]
        self.has_inside = bool(children(self.source))

    def own(self) -> JSON:
        """What is shown, without the schemas inside it."""
        source = self.source
        node = {key: value for key, value in source.items() if key not in _NESTING}
        node.pop("description", None)
        if node.get("default") in ("", {}, []):
            del node["default"]
        if not self.shows_large_values:
            for key in self.large_keys:
                del node[key]
        if self.is_open:
            node |= {key: {} for key in _NESTING if key in source}
            if not self.fields and self.depth:
                node.pop("properties", None)
        elif self.has_inside:
            node.pop("required", None)
            node |= {"items": {}} if "items" in source else {}
        is_whole = len(self.fields) == len(source.get("properties", ()))
        others = source.get("additionalProperties")
        if isinstance(others, bool):
            node.pop("additionalProperties", None)
            node |= {"additionalProperties": others} if is_whole else {}
        text = self._text(is_whole)
        return node | {"description": text} if text else node

    def _text(self, has_all_fields: bool) -> str:
        text = self.source.get("description", "")
        if len(text) > self.text_length:
            start = text[: self.text_length].rpartition(" ")[0] or text[: self.text_length]
            text = f"{start}…" if start else ""
        if self.repeats is not None:
            mark = f"[cut: has the form of {clipped(self.repeats) or 'the whole'}]"
        elif self.has_inside and not self.is_open:
            mark = "[cut]"
        elif not has_all_fields:
            mark = "[cut: more fields]"
        elif "enum" in self.large_keys and not self.shows_large_values:
            mark = "[cut: its choices]"
        else:
            return str(text)
        return f"{text[: MOST_DESCRIPTION_LENGTH - len(mark)]} {mark}".strip()

    def size(self) -> int:
        return len(to_json(self.own())) + len(",")

    def written(self) -> JSON:
        node = self.own()
        if self.fields:
            names = (name for name in self.source["properties"] if name in self.fields)
            node["properties"] = {name: self.fields[name].written() for name in names}
        for key, parts in self.inner.items():
            written = [each.written() for each in parts]
            node[key] = written if key in _LISTS else written[0]
        return node


class _Builder:
    """Builds a shortened schema by adding details while they fit, the lowest rank first."""

    def __init__(self, lookup: Lookup, most_bytes: int) -> None:
        self._lookup = lookup
        self._room = most_bytes - len(f',"description":" {_CUT_NOTE}"')
        self._most_fields = most_bytes // _LEAST_FIELD_BYTES
        self._details: list[tuple[float, int, int, Callable[[], object]]] = []
        self._order = count()

    def build(self, schema: JSON) -> JSON:
        root = self._part(schema, None, "", is_required=True)
        root.text_length = _BRIEF_LENGTH
        self._room -= root.size()
        self._open(root, is_forced=True)
        self._offer_words(root)
        while self._details and self._room > 0:
            heapq.heappop(self._details)[-1]()
        written = root.written()
        if b"[cut" in to_json(written):
            written["description"] = f"{written.get('description', '')} {_CUT_NOTE}".strip()
        return written

    def _part(self, schema: JSON, parent: _Part | None, name: str, is_required: bool) -> _Part:
        source, names = _plain(schema, self._lookup, is_required and bool(name))
        if parent is None:
            return _Part(source, "", 0, 0, dict.fromkeys(names, ""), None)
        path = f"{parent.path}.{name}".strip(".")
        repeats = next((at for each, at in parent.inside.items() if each in names), None)
        inside = parent.inside | dict.fromkeys(names, path)
        level = parent.level if is_required else parent.level + 1
        return _Part(source, path, parent.depth + 1, level, inside, repeats)

    def _offer(self, rank: float, part: _Part, detail: Callable[[], object]) -> None:
        heapq.heappush(self._details, (rank, part.depth, next(self._order), detail))

    def _offer_details(self, part: _Part) -> None:
        if part.has_inside and part.repeats is None and part.depth < _MOST_DEPTH:
            self._offer(part.level, part, partial(self._open, part))
        self._offer_words(part)

    def _offer_words(self, part: _Part) -> None:
        # What an argument means matters more than the shape of a field far below it.
        is_argument = part.depth <= 1
        if part.large_keys:
            rank = 0.6 if is_argument else part.level + 0.6
            self._offer(rank, part, partial(self._change, part, shows_large_values=True))
        length = len(part.source.get("description", ""))
        if length:
            rank = 0.5 if is_argument else part.level + 1.5
            self._offer(rank, part, partial(self._change, part, text_length=_BRIEF_LENGTH))
        if length > _BRIEF_LENGTH:
            rank = 3.7 if is_argument else part.level + 4.5
            self._offer(rank, part, partial(self._change, part, text_length=length))

    def _change(self, part: _Part, extra_bytes: int = 0, **values: Any) -> bool:
        """Set attributes of `part`, if there is room for that and for `extra_bytes` more."""
        before = {name: getattr(part, name) for name in values}
        size = part.size()
        vars(part).update(values)
        cost = part.size() - size + extra_bytes
        if cost > self._room:
            vars(part).update(before)
            return False
        self._room -= cost
        return True

    def _open(self, part: _Part, is_forced: bool = False) -> None:
        """Show the part's required fields, items and alternatives."""
        properties = part.source.get("properties", {})
        required = set(part.source.get("required", ()))
        fields = {
            name: self._part(each, part, name, is_required=True)
            for name, each in properties.items()
            if name in required
        }
        inner = {
            key: [self._part(each, part, "", is_required=True) for each in schemas]
            for key, schemas in _inner_schemas(part.source)
        }
        added = [*fields.values(), *(each for parts in inner.values() for each in parts)]
        extra_bytes = sum(each.size() for each in added) + sum(map(_name_bytes, fields))
        if is_forced:
            # A call needs its required arguments, so they are shown even if they exceed the size
            # limit.
            size = part.size()
            part.is_open, part.fields, part.inner = True, fields, inner
            self._room -= part.size() - size + extra_bytes
        elif not self._change(part, extra_bytes, is_open=True, fields=fields, inner=inner):
            return
        for each in added:
            self._offer_details(each)
        optional = (name for name in properties if name not in required)
        for name in islice(optional, self._most_fields):
            rank = part.level + 1 if part.depth else -1
            self._offer(rank, part, partial(self._add_field, part, name))

    def _add_field(self, part: _Part, name: str) -> None:
        if self._room < _LEAST_FIELD_BYTES + _name_bytes(name):
            return
        added = self._part(part.source["properties"][name], part, name, is_required=False)
        if self._change(part, added.size() + _name_bytes(name), fields=part.fields | {name: added}):
            self._offer_details(added)


def _inner_schemas(node: JSON) -> Iterator[tuple[str, list[JSON]]]:
    for key in _NESTING[1:]:
        inner = node.get(key)
        if isinstance(inner, dict):
            yield key, [inner]
        elif isinstance(inner, list):
            yield key, inner


def _name_bytes(name: str) -> int:
    return len(name) + len('"":')

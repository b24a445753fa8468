"""Whether every value that fits one JSON Schema fits another.

The check may report a misfit where there is none, but misses none. It assumes that an object with
`properties` and no `additionalProperties` is sent with only those properties.
"""

import json
import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple

import jsonschema_rs

from mcptoolforge._cli.diff.keywords import (
    UnjudgedError,
    alternatives,
    canonical,
    constraints,
    is_plain,
    is_same,
)
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._signatures.subschemas import referred_to

_MOST_STEPS = 200_000
_TYPES = ("null", "boolean", "integer", "number", "string", "array", "object")
_NUMBERS = {"integer", "number"}
# The keywords that limit a length or a count: the type they apply to, and which way they point.
_SIZES = {
    "minLength": ("string", 1),
    "maxLength": ("string", -1),
    "minItems": ("array", 1),
    "maxItems": ("array", -1),
    "minProperties": ("object", 1),
    "maxProperties": ("object", -1),
}
_BOUNDS = (("minimum", "exclusiveMinimum", 1), ("maximum", "exclusiveMaximum", -1))
_JUDGED = {
    *_SIZES,
    *("minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum", "multipleOf"),
    *("type", "enum", "const", "pattern", "format", "$ref", "allOf", "anyOf"),
    *("items", "prefixItems", "uniqueItems"),
    *("properties", "required", "additionalProperties", "patternProperties", "propertyNames"),
}
# Keywords whose meaning does not depend on their neighbours, and groups of which that is true.
_ALONE = ("$ref", "allOf", "anyOf", "oneOf")
_TOGETHER = [("if", "then", "else"), ("contains", "minContains", "maxContains")]


class Misfit(NamedTuple):
    path: str
    # What changed, from the old schema to the new.
    change: str
    is_certain: bool = True


def misfits(old: JSON, new: JSON, *, old_sends: bool, is_input: bool) -> list[Misfit]:
    """The changes by which a value of the sending schema may not fit the other."""
    if canonical(old) == canonical(new):
        return []
    sent, taken = (old, new) if old_sends else (new, old)
    try:
        if not (is_plain(old) and is_plain(new)):
            raise UnjudgedError("changed, and is not plain JSON Schema 2020-12")
        found = _Comparison(sent, taken, old_sends, is_input).at("", sent, taken)
    except UnjudgedError as error:
        return [Misfit("", str(error), False)]
    except RecursionError:
        return [Misfit("", "changed, and is nested too deeply to compare", False)]
    return [one._replace(path=one.path.removeprefix(".")) for one in dict.fromkeys(found)]


class _Comparison:
    def __init__(self, sent: JSON, taken: JSON, old_sends: bool, is_input: bool) -> None:
        self._sent_root, self._taken_root = sent, taken
        self._old_sends, self._is_input = old_sends, is_input
        self._steps = 0
        # Pairs that fit, or are being compared: a recursive type fits if all else in it does.
        self._fitting: dict[tuple[int, int], None] = {}
        self._failing: dict[tuple[int, int], list[Misfit]] = {}

    def at(self, step: str, sent: Any, taken: Any) -> list[Misfit]:
        """Compare two parts of the roots, which lie one `step` further into the value."""
        pair = (id(sent), id(taken))
        if pair in self._fitting:
            return []
        if not (found := self._failing.get(pair, [])):
            before = len(self._fitting)
            self._fitting[pair] = None
            if found := self._compare(sent, taken):
                # The pairs that fitted since then may have assumed that this pair fits, so forget
                # them.
                while len(self._fitting) > before:
                    self._fitting.popitem()
                self._failing[pair] = found[:1]
        return [one._replace(path=step + one.path) for one in found]

    def _compare(self, sent: Any, taken: Any) -> list[Misfit]:
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise UnjudgedError("changed, and has too many alternatives to compare")
        if sent is False or self._is_same(sent, taken):
            return []
        if taken is False:
            return [self._either("is no longer allowed", "is now allowed")]
        sent, taken = constraints(sent), constraints(taken)
        for key in _ALONE:
            if key in taken and self._has_same(sent, taken, [key]) and not _sees_siblings(taken):
                del taken[key]
        try:
            branches = alternatives(sent, self._sent_root) if taken else []
        except UnjudgedError as error:
            return [Misfit("", str(error), False)]
        return [one for branch in branches for one in self._branch(branch, taken)]

    def _branch(self, sent: JSON, taken: JSON) -> Iterator[Misfit]:
        values = [sent["const"]] if "const" in sent else sent.get("enum")
        if values is not None and '"$ref"' not in json.dumps(taken):
            yield from self._values(values, taken)
            return
        if "$ref" in taken:
            yield from self._compare(sent, referred_to(taken["$ref"], self._taken_root))
        for part in taken.get("allOf", ()):
            yield from self._compare(sent, part)
        if "anyOf" in taken:
            yield from self._union(sent, values, taken["anyOf"])
        types, allowed = _types(sent), _types(taken)
        if not types <= allowed:
            yield self._changed("type", _type_names(types), _type_names(allowed))
        types &= allowed
        if not types:
            return
        yield from self._keywords(sent, taken, types)
        if types & _NUMBERS:
            yield from self._numbers(sent, taken, is_whole="number" not in types)
        if "array" in types:
            yield from self._arrays(sent, taken)
        if "object" in types:
            yield from self._objects(sent, taken)

    def _values(self, values: list[Any], taken: JSON) -> Iterator[Misfit]:
        validator = jsonschema_rs.Draft202012Validator(taken, offline=True)
        if lost := [json.dumps(value) for value in values if not validator.is_valid(value)]:
            listed = ", ".join(lost)
            yield self._either(f"no longer allows {listed}", f"now allows {listed}")

    def _union(self, sent: JSON, values: list[Any] | None, choices: list[Any]) -> Iterator[Misfit]:
        """Each value or type that is sent must fit one choice whole."""
        types = _types(sent)
        pieces = [{**sent, "type": kind} for kind in _type_list(types)]
        for piece in pieces if values is None else [{"const": value} for value in values]:
            tries = []
            for choice in choices:
                tries.append(self._compare(piece, choice))
                if not tries[-1]:
                    break
            else:
                near = [found for found in tries if not found[0].change.startswith("type ")]
                lost = piece.get("type") or json.dumps(piece["const"])
                gone = [self._either(f"no longer allows {lost}", f"now allows {lost}")]
                yield from min(near, key=len, default=gone)

    def _keywords(self, sent: JSON, taken: JSON, types: set[str]) -> Iterator[Misfit]:
        for key, (kind, sign) in _SIZES.items():
            loosest = 0 if sign > 0 else math.inf
            if kind in types and sign * sent.get(key, loosest) < sign * taken.get(key, loosest):
                yield self._keyword(key, sent, taken)
        applies = {"enum": True, "const": True, "pattern": "string" in types}
        for key, does in (applies | {"format": bool(types - {"null", "boolean"})}).items():
            if does and key in taken and not self._has_same(sent, taken, [key]):
                yield self._keyword(key, sent, taken)._replace(is_certain=key not in sent)
        for key in sorted(taken.keys() - _JUDGED):
            group = next((group for group in _TOGETHER if key in group), (key,))
            if key.startswith("unevaluated") or not self._has_same(sent, taken, list(group)):
                yield Misfit("", f"changed, and uses {group[0]}", False)

    def _numbers(self, sent: JSON, taken: JSON, is_whole: bool) -> Iterator[Misfit]:
        for closed, strict, sign in _BOUNDS:
            if _bound(sent, closed, strict, sign, is_whole) < _bound(
                taken, closed, strict, sign, is_whole
            ):
                shown = [
                    " ".join(f"{key} {node[key]}" for key in (closed, strict) if key in node)
                    for node in (sent, taken)
                ]
                yield self._changed("bound", shown[0] or "none", shown[1])
        if "multipleOf" in taken:
            step = sent.get("multipleOf", 1 if is_whole else None)
            if step is None or Fraction(str(step)) % Fraction(str(taken["multipleOf"])):
                yield self._keyword("multipleOf", sent, taken)

    def _arrays(self, sent: JSON, taken: JSON) -> Iterator[Misfit]:
        if taken.get("uniqueItems") and not sent.get("uniqueItems"):
            yield self._keyword("uniqueItems", sent, taken)
        fixed = max(len(node.get("prefixItems", ())) for node in (sent, taken))
        for index in range(int(min(fixed + 1, sent.get("maxItems", math.inf)))):
            step = f"[{index}]" if index < fixed else "[]"
            yield from self.at(step, _item(sent, index), _item(taken, index))

    def _objects(self, sent: JSON, taken: JSON) -> Iterator[Misfit]:
        sends, takes = sent.get("properties", {}), taken.get("properties", {})
        others = sent.get("additionalProperties", True)
        patterns = sent.get("patternProperties", {}), taken.get("patternProperties", {})
        if any(patterns) and (
            patterns[0].keys() != patterns[1].keys() or sends.keys() != takes.keys()
        ):
            yield Misfit("", "changed, and uses patternProperties", False)
            return
        for pattern in patterns[0]:
            yield from self.at(".*", patterns[0][pattern], patterns[1][pattern])
        yield from self._properties(sent, taken)
        if self._is_input and others is not False and not _is_closed(sent) and _is_closed(taken):
            yield self._either("no longer takes other properties", "now takes other properties")
        else:
            yield from self.at(".*", others, taken.get("additionalProperties", True))
        if "propertyNames" in taken and not self._has_same(sent, taken, ["propertyNames"]):
            names = {**constraints(sent.get("propertyNames", True) or True), "type": "string"}
            if self._compare(names, taken["propertyNames"]):
                yield self._keyword("propertyNames", sent, taken)

    def _properties(self, sent: JSON, taken: JSON) -> Iterator[Misfit]:
        """The misfits of the properties that either schema names."""
        sends, takes = sent.get("properties", {}), taken.get("properties", {})
        others, required = sent.get("additionalProperties", True), set(sent.get("required", ()))
        missing = [name for name in taken.get("required", ()) if name not in required]
        for name in missing:
            if name in sends or name not in takes:
                yield self._either("is now required", "is no longer required", f".{name}")
            else:
                yield self._either("is new, and required", "was removed", f".{name}")
        for name in sends | takes:
            is_closed = _is_closed(sent) and name not in required
            if name in sends and name in takes:
                yield from self.at(f".{name}", sends[name], takes[name])
            elif name in takes and not is_closed:
                yield from self.at(f".{name}", others, takes[name])
            elif name in takes:
                # Callers read the fields of a result, also those that may be absent.
                if not self._is_input and name not in missing:
                    yield self._either("is new", "was removed", f".{name}")
            elif _is_closed(taken) and (self._is_input or "additionalProperties" in taken):
                # A server refuses an argument that it does not know, or drops it unseen.
                yield self._either("was removed", "is new", f".{name}")
            else:
                yield from self.at(f".{name}", sends[name], taken.get("additionalProperties", True))

    def _is_same(self, sent: Any, taken: Any) -> bool:
        return is_same(sent, taken, self._sent_root, self._taken_root)

    def _has_same(self, sent: JSON, taken: JSON, keys: list[str]) -> bool:
        return self._is_same(*({key: n[key] for key in keys if key in n} for n in (sent, taken)))

    def _either(self, if_old_sends: str, if_new_sends: str, path: str = "") -> Misfit:
        return Misfit(path, if_old_sends if self._old_sends else if_new_sends)

    def _changed(self, what: str, sent: str, taken: str) -> Misfit:
        old, new = (sent, taken) if self._old_sends else (taken, sent)
        return Misfit("", f"{what} was {old}, and is now {new}")

    def _keyword(self, key: str, sent: JSON, taken: JSON) -> Misfit:
        return self._changed(
            key, *(json.dumps(n[key]) if key in n else "none" for n in (sent, taken))
        )


def _sees_siblings(node: JSON) -> bool:
    return "unevaluatedProperties" in node or "unevaluatedItems" in node


def _types(node: JSON) -> set[str]:
    named = node.get("type", _TYPES)
    types = {named} if isinstance(named, str) else set(named)
    return types | {"integer"} if "number" in types else types


def _type_list(types: set[str]) -> list[str]:
    return [
        kind for kind in _TYPES if kind in types - ({"integer"} if "number" in types else set())
    ]


def _type_names(types: set[str]) -> str:
    return "any" if len(types) == len(_TYPES) else " or ".join(_type_list(types))


def _bound(node: JSON, closed: str, strict: str, sign: int, is_whole: bool) -> tuple[float, bool]:
    """A bound, with its sign chosen so that a greater value always allows less."""
    given = [(sign * node[key], key == strict) for key in (closed, strict) if key in node]
    if is_whole:
        given = [
            (math.floor(at) + 1 if is_strict else math.ceil(at), False) for at, is_strict in given
        ]
    return max(given, default=(-math.inf, False))


def _item(node: JSON, index: int) -> Any:
    fixed = node.get("prefixItems", ())
    return fixed[index] if index < len(fixed) else node.get("items", True)


def _is_closed(node: JSON) -> bool:
    return node.get("additionalProperties", "properties" not in node) is False

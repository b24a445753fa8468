"""Guards against small arguments that would cost a great deal to check.

Three kinds of input are costly. A long list of bad items makes an error for each field of each
item. A recursive union is tried once for each path that leads to a value. An exponent such as
1e999999 expands to that many digits.
"""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from pydantic_core import CoreSchema, SchemaValidator

from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._signatures.repairs import Path, Place, child_schema
from mcptoolforge._signatures.schemas import DECIMAL_PATTERN
from mcptoolforge._signatures.subschemas import alternatives, referred_to, subschemas

LARGEST_EXPONENT = 1000
# Past this many values or repeated checks, checking stops at the first bad item of a list.
MOST_FULLY_CHECKED = 1000
MOST_REPEATED_CHECKS = 1_000_000
# Arguments shorter than this many bytes cannot hold both a long key and many values under it.
SHORT = 8192
FITS_NO_MEMBER = "fits_no_member"

_FAILING_FAST = {"list", "tuple", "set", "frozenset", "deque", "dict"}
# In a pydantic core schema, these keys hold the author's values, and not nested schemas.
_NOT_SCHEMAS = {"default", "metadata", "serialization", "expected", "members", "config"}
_LONG_EXPONENT = rb"[eE][-+_]*[0-9_\x80-\xff]{4}"


def has_many_values(data: bytes) -> bool:
    return len(data) > 2 * MOST_FULLY_CHECKED and data.count(b",") > MOST_FULLY_CHECKED


def has_keys_of_the_caller(root: JSON) -> bool:
    """Whether a caller chooses keys that have nested values.

    Such keys are costly to check, since each error under a key holds a copy of that key.
    """
    values = (node.get("additionalProperties") for node in subschemas(root))
    return any(_shapes(value, root) for value in values)


def frugal_validator(schema: CoreSchema, *, joins_union_errors: bool) -> SchemaValidator:
    """A validator that takes the same values, and keeps few errors."""

    def rewritten(node: Any) -> Any:
        if type(node) in (list, tuple):
            return type(node)(map(rewritten, node))
        if type(node) is not dict:
            return node
        kind = node.get("type")
        if not isinstance(kind, str):  # These are a model's fields, by name.
            return {name: rewritten(field) for name, field in node.items()}
        copied = {key: v if key in _NOT_SCHEMAS else rewritten(v) for key, v in node.items()}
        if kind in _FAILING_FAST:
            copied["fail_fast"] = True
        if kind == "union" and joins_union_errors:
            copied["custom_error_type"] = FITS_NO_MEMBER
            copied["custom_error_message"] = "it, or a value inside it, fits none of its types"
        return copied

    # Without `_use_prebuilt=False`, pydantic would reuse each model's existing validator and ignore
    # the rewritten schema.
    return SchemaValidator(rewritten(schema), _use_prebuilt=False)


class RepeatedChecks:
    """Counts how often a validator would check the same value again, without running it."""

    def __init__(self, root: JSON) -> None:
        self._root = root

    @classmethod
    def if_possible(cls, root: JSON) -> "RepeatedChecks | None":
        """A counter for this schema, or None if no value can be checked repeatedly.

        Repeats need both a reference and a union with two members of the same shape (object or
        array).
        """
        nodes = list(subschemas(root))
        if not any("$ref" in node for node in nodes):
            return None
        for node in nodes:
            members = [] if "discriminator" in node else _members(node)
            shapes = Counter(shape for member in members for shape in _shapes(member, root))
            if any(count > 1 for count in shapes.values()):
                return cls(root)
        return None

    def count(self, sent: JSON) -> int:
        """The number of repeated checks. Counting stops soon after `MOST_REPEATED_CHECKS`."""
        repeated = 0
        waiting: list[tuple[Any, list[tuple[Any, int]]]] = [(sent, [(self._root, 1)])]
        while waiting and repeated <= MOST_REPEATED_CHECKS:
            value, schemas = waiting.pop()
            tried = self._tried(value, schemas)
            # Count only the tries after the first. A missing field costs as much as a present one.
            for node, times in tried:
                repeated += (times - 1) * (1 + len(value) + len(node.get("required", ())))
            for key, item in value.items() if type(value) is dict else enumerate(value):
                if type(item) in (dict, list) and tried:
                    waiting.append((item, [(child_schema(n, key), times) for n, times in tried]))
        return repeated

    def _tried(self, value: Any, schemas: list[tuple[Any, int]]) -> list[tuple[JSON, int]]:
        """Each schema that would look inside `value`, and how many times."""
        nodes: dict[int, JSON] = {}
        counts: Counter[int] = Counter()
        for schema, times in schemas:
            for node in self._followed(schema, value, ()):
                nodes[id(node)] = node
                counts[id(node)] += times
        return [(nodes[key], times) for key, times in counts.items()]

    def _followed(self, node: Any, value: Any, within: tuple[int, ...]) -> Iterator[JSON]:
        if not isinstance(node, dict) or id(node) in within:
            return
        if ("object" if type(value) is dict else "array") in _own_shapes(node):
            yield node
        members = _members(node)
        tag = node.get("discriminator")
        if isinstance(tag, dict) and "mapping" in tag and type(value) is dict:
            chosen = tag["mapping"].get(str(value.get(tag["propertyName"])))
            members = [{"$ref": chosen} if isinstance(chosen, str) else chosen]
        if "$ref" in node:
            members = [*members, referred_to(node["$ref"], self._root)]
        for member in members:
            yield from self._followed(member, value, (*within, id(node)))


def _members(node: JSON) -> list[Any]:
    return [member for key in ("anyOf", "oneOf", "allOf") for member in node.get(key, ())]


def _shapes(schema: Any, root: JSON) -> set[str]:
    return {shape for node in alternatives(schema, root) for shape in _own_shapes(node)}


def _own_shapes(node: JSON) -> Iterator[str]:
    if "properties" in node or isinstance(node.get("additionalProperties"), dict):
        yield "object"
    if "items" in node or "prefixItems" in node:
        yield "array"


def has_exact_numbers(root: JSON) -> bool:
    return any(map(_is_exact_number, subschemas(root)))


def _is_exact_number(node: JSON) -> bool:
    return node.get("pattern") == DECIMAL_PATTERN or node.get("format") == "fraction"


def may_hold_huge_exponent(data: bytes) -> bool:
    return re.search(_LONG_EXPONENT, data) is not None


def huge_exponents(value: Any, place: Place, path: Path = ()) -> Iterator[Path]:
    """Where the text of a `Decimal` or a `Fraction` stands for a vast number of digits."""
    if type(value) is str:
        texts = [node for node in place.nodes if node.get("type") == "string"]
        if texts and all(map(_is_exact_number, texts)):
            exponent = re.search(r"[eE]([-+]?\d+)\s*$", value.replace("_", ""))
            if exponent and abs(float(exponent[1])) > LARGEST_EXPONENT:
                yield path
    elif place.nodes and type(value) in (list, dict):
        for key, item in value.items() if type(value) is dict else enumerate(value):
            yield from huge_exponents(item, place.child(key), (*path, key))

"""Computes the value of a condition's tree, within a fixed number of steps.

The count of steps does not depend on the machine or its load, so a call is judged the same
everywhere. Each node is one step, and work on a long text or list costs steps for its length.
"""

import decimal
from collections.abc import Callable, Iterable, Iterator, Mapping
from decimal import Decimal
from typing import Any

from mcptoolforge._rules.cel.functions import Overload, searching
from mcptoolforge._rules.cel.syntax import Node
from mcptoolforge._rules.cel.values import (
    ARITHMETIC,
    TYPES,
    Computed,
    Map,
    ValueType,
    converted,
    is_whole,
    stored_key,
    type_name,
)
from mcptoolforge._rules.conditions import (
    WHEN_NEEDS_EXTRA,
    ConditionFailedError,
    ConditionTooCostlyError,
)
from mcptoolforge.errors import ConfigurationError

MOST_STEPS = 250_000
_STEPS_OF_A_FAILURE = 3
_STEPS_OF_A_BAD_PATTERN = 10_000
_BYTES_OF_A_PATTERN = 1_000_000
# At worst, RE2 runs each instruction of a pattern for each character of the text.
_INSTRUCTIONS_IN_A_STEP = 200
_ABSENT = "it reads something that this call does not have; guard that with has()"

Scope = Mapping[str, Any]


class AbsentKeyError(ConditionFailedError):
    """The condition reads an argument, a claim or another key that is not there."""


class Evaluation:
    def __init__(self, functions: Mapping[str, list[Overload]]) -> None:
        self.steps = 0
        self._functions = functions
        # Maps the id of an argument, or of a part of an argument, to the object and its CEL value.
        self._converted: dict[int, tuple[object, Any]] = {}
        self._patterns: dict[str, Any] = {}

    def result(self, tree: Node, variables: Mapping[str, object]) -> Any:
        """Raises `ConditionFailedError` or `ConditionTooCostlyError`."""
        with decimal.localcontext(ARITHMETIC):
            return self._value(tree, {name: self.read(each) for name, each in variables.items()})

    def read(self, item: Any) -> Any:
        """The value in CEL of a variable, or of an item in a list or a map."""
        kind = type(item)
        if kind is Computed:
            return item.value
        if kind in (str, int, float):
            self._spend(1)
            return converted(item)
        if id(item) not in self._converted:
            self._spend(2)
            self._converted[id(item)] = item, converted(item)
        return self._converted[id(item)][1]

    def _spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps > MOST_STEPS:
            raise ConditionTooCostlyError(f"it takes more than {MOST_STEPS:,} steps")

    def _value(self, node: Node, scope: Scope) -> Any:
        self._spend(1)
        return _METHODS[node.kind](self, node, scope)

    def _operands(self, node: Node, scope: Scope) -> list[Any]:
        return [self._value(part, scope) for part in node.parts]

    def _literal(self, node: Node, scope: Scope) -> Any:
        return node.detail

    def _name(self, node: Node, scope: Scope) -> Any:
        return scope[node.detail] if node.detail in scope else TYPES[node.detail]

    def _list_of(self, node: Node, scope: Scope) -> list[Any]:
        return list(map(Computed, self._operands(node, scope)))

    def _map_of(self, node: Node, scope: Scope) -> Map:
        operands = self._operands(node, scope)
        keys, values = operands[::2], operands[1::2]
        entries = dict(zip(map(stored_key, keys), map(Computed, values), strict=True))
        if len(entries) < len(keys):
            raise ConditionFailedError("it makes a map that has one key twice")
        return Map(entries)

    def _has(self, node: Node, scope: Scope) -> bool:
        return node.detail in self._fields(node, scope)

    def _field(self, node: Node, scope: Scope) -> Any:
        return self._entry(self._fields(node, scope), node.detail)

    def _fields(self, node: Node, scope: Scope) -> Mapping[Any, Any]:
        owner = self._value(node.parts[0], scope)
        if not isinstance(owner, Map):
            raise _wrong_types(f".{node.detail}", owner)
        return owner.entries

    def _entry(self, entries: Mapping[Any, Any], key: object) -> Any:
        if key not in entries:
            raise AbsentKeyError(_ABSENT)
        return self.read(entries[key])

    def _index(self, node: Node, scope: Scope) -> Any:
        owner, key = self._operands(node, scope)
        if isinstance(owner, Map):
            return self._entry(owner.entries, stored_key(key))
        if not (isinstance(owner, list) and isinstance(key, Decimal)):
            raise _wrong_types("[]", owner, key)
        if not (0 <= key < len(owner) and is_whole(key)):
            raise ConditionFailedError("it reads a position that the list does not have")
        return self.read(owner[int(key)])

    def _call(self, node: Node, scope: Scope) -> Any:
        values = self._operands(node, scope)
        for takes, compute, cost in self._functions[node.detail]:
            if len(takes) == len(values) and all(map(isinstance, values, takes)):
                if cost:
                    self._spend(cost(*values))
                try:
                    return compute(*values)
                except (ValueError, ArithmeticError):
                    # The error's own message may quote an argument, which may be a secret.
                    raise ConditionFailedError(
                        f"it gives '{node.detail}' a value that has no result"
                    ) from None
        raise _wrong_types(node.detail, *values)

    def _matches(self, node: Node, scope: Scope) -> bool:
        text, source = self._operands(node, scope)
        if not (isinstance(text, str) and isinstance(source, str)):
            raise _wrong_types("matches", text, source)
        if source not in self._patterns:
            self._spend(len(source))
            try:
                self._patterns[source] = compiled_pattern(source)
            except ValueError:
                self._spend(_STEPS_OF_A_BAD_PATTERN)
                raise ConditionFailedError("it gives 'matches' a bad pattern") from None
            self._spend(self._patterns[source].programsize)
        pattern = self._patterns[source]
        data = text.encode(errors="replace")
        self._spend(5 + len(data) * pattern.programsize // _INSTRUCTIONS_IN_A_STEP)
        return pattern.search(data) is not None

    def _equals(self, node: Node, scope: Scope) -> bool:
        return self._are_equal(*self._operands(node, scope))

    def _differs(self, node: Node, scope: Scope) -> bool:
        return not self._equals(node, scope)

    def _is_in(self, node: Node, scope: Scope) -> bool:
        wanted, container = self._operands(node, scope)
        if isinstance(container, Map):
            return stored_key(wanted) in container.entries
        if not isinstance(container, list):
            raise _wrong_types("in", wanted, container)
        return any(self._are_equal(wanted, self.read(item)) for item in container)

    def _are_equal(self, left: Any, right: Any) -> bool:
        """Values of different types are unequal, and comparing them is not an error."""
        self._spend(1)
        if type_name(left) != type_name(right):
            return False
        if isinstance(left, ValueType):
            return not set(left.names).isdisjoint(right.names)
        if isinstance(left, list | Map) and len(left) != len(right):
            return False
        if isinstance(left, list):
            return self._are_all_equal(zip(left, right, strict=True))
        if isinstance(left, Map):
            self._spend(len(left) // 10)
            pairs = ((item, right.entries[key]) for key, item in left.entries.items())
            return left.entries.keys() == right.entries.keys() and self._are_all_equal(pairs)
        if isinstance(left, str | bytes) and len(left) == len(right):
            self._spend(searching(left))
        return bool(left == right)

    def _are_all_equal(self, pairs: Iterable[tuple[Any, Any]]) -> bool:
        return all(self._are_equal(self.read(left), self.read(right)) for left, right in pairs)

    def _test(self, node: Node, scope: Scope) -> bool:
        value = self._value(node, scope)
        if not isinstance(value, bool):
            raise ConditionFailedError(f"it has a {type_name(value)} where a bool is needed")
        return value

    def _choice(self, node: Node, scope: Scope) -> Any:
        test, if_true, if_false = node.parts
        return self._value(if_true if self._test(test, scope) else if_false, scope)

    def _any_is(self, wanted: bool, tests: Iterable[tuple[Node, Scope]]) -> bool:
        """In CEL, a test that raises an error is ignored if another test decides the result."""
        failure = None
        for node, scope in tests:
            try:
                if self._test(node, scope) is wanted:
                    return True
            except ConditionFailedError as error:
                self._spend(_STEPS_OF_A_FAILURE)
                failure = failure or str(error)
        if failure:
            raise ConditionFailedError(failure)
        return False

    def _or(self, node: Node, scope: Scope) -> bool:
        return self._any_is(True, ((part, scope) for part in node.parts))

    def _and(self, node: Node, scope: Scope) -> bool:
        return not self._any_is(False, ((part, scope) for part in node.parts))

    def _scopes(self, loop: Node, scope: Scope) -> Iterator[Scope]:
        """One scope for each item of the loop's list, or for each key of its map."""
        container = self._value(loop.parts[0], scope)
        if not isinstance(container, list | Map):
            raise _wrong_types(loop.kind, container)
        for item in container:
            self._spend(1)
            yield {**scope, loop.detail: self.read(item)}

    def _exists(self, loop: Node, scope: Scope) -> bool:
        return self._any_is(True, ((loop.parts[1], each) for each in self._scopes(loop, scope)))

    def _all(self, loop: Node, scope: Scope) -> bool:
        tests = ((loop.parts[1], each) for each in self._scopes(loop, scope))
        return not self._any_is(False, tests)

    def _exists_one(self, loop: Node, scope: Scope) -> bool:
        return len(self._filter(loop, scope)) == 1

    def _filter(self, loop: Node, scope: Scope) -> list[Any]:
        scopes = self._scopes(loop, scope)
        return [Computed(each[loop.detail]) for each in scopes if self._test(loop.parts[1], each)]

    def _map(self, loop: Node, scope: Scope) -> list[Any]:
        _, *tests, transform = loop.parts
        return [
            Computed(self._value(transform, each))
            for each in self._scopes(loop, scope)
            if all(self._test(test, each) for test in tests)
        ]


_METHODS: dict[str, Callable[[Evaluation, Node, Scope], Any]] = {
    "literal": Evaluation._literal,
    "name": Evaluation._name,
    "list_of": Evaluation._list_of,
    "map_of": Evaluation._map_of,
    "has": Evaluation._has,
    "field": Evaluation._field,
    "index": Evaluation._index,
    "call": Evaluation._call,
    "matches": Evaluation._matches,
    "==": Evaluation._equals,
    "!=": Evaluation._differs,
    "in": Evaluation._is_in,
    "choice": Evaluation._choice,
    "||": Evaluation._or,
    "&&": Evaluation._and,
    "exists": Evaluation._exists,
    "all": Evaluation._all,
    "exists_one": Evaluation._exists_one,
    "filter": Evaluation._filter,
    "map": Evaluation._map,
}


def _wrong_types(operation: str, *values: object) -> ConditionFailedError:
    types = " and ".join(map(type_name, values))
    return ConditionFailedError(f"it uses '{operation}' on the wrong types: {types}")


def compiled_pattern(source: str) -> Any:
    """Raises `ValueError`. RE2 never backtracks, so its time is linear in the text."""
    try:
        import re2
    except ImportError as missing:
        raise ConfigurationError(WHEN_NEEDS_EXTRA) from missing
    options = re2.Options()
    options.max_mem = _BYTES_OF_A_PATTERN
    options.never_capture = True
    options.log_errors = False
    try:
        return re2.compile(source.encode(), options)
    except re2.error as error:
        raise ValueError(error.args[0].decode(errors="replace")) from None

"""Arguments that a JSON Schema describes, in place of a function's annotations."""

import copy
import keyword
from collections.abc import Iterable
from inspect import Parameter
from itertools import chain
from typing import Any, cast

from pydantic_core import from_json, to_json

from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._signatures import problems
from mcptoolforge._signatures.arguments import Arguments
from mcptoolforge._signatures.callables import UnservableError
from mcptoolforge._signatures.parameters import Parameters
from mcptoolforge._signatures.problems import InvalidArgumentsError
from mcptoolforge._signatures.schemas import compile_schema
from mcptoolforge._signatures.subschemas import subschemas


class JsonArguments(Arguments):
    """A JSON Schema says what the arguments are, and they stay plain JSON."""

    def __init__(self, schema: JSON) -> None:
        if schema.get("type") != "object":
            raise UnservableError('input_schema needs "type": "object" at its root')
        self.schema = self._exact = schema
        self._validator = compile_schema(schema, "input_schema")

    def _validate(self, sent: JSON) -> JSON:
        return self._checked(sent, None)

    def _checked(self, sent: JSON, other_problems: Iterable[str] | None) -> JSON:
        is_heavy = self._is_heavy(sent, to_json(sent))
        if other_problems or not self._validator.is_valid(sent):
            if is_heavy:
                found = self._first_problems(sent)
            else:
                errors = self._validator.iter_errors(sent)
                found = problems.from_json_schema(errors, sent, self.place)
            raise InvalidArgumentsError(chain(found, other_problems or ()))
        if self.repairs and (mended := self.repair(sent)) == sent:
            # JSON Schema accepts 7.0 as an integer, but Python code such as `range` needs 7.
            return mended
        return sent

    def _first_problems(self, sent: JSON) -> Iterable[str]:
        """The first few problems, found at low cost.

        The validator's `iter_errors` gathers every error before it yields one, and even `validate`
        gathers every error of a union.
        """
        yield from problems.of_wrong_type(sent, self.place)
        if self._validator.is_valid(sent):
            return
        if any(node.keys() & {"anyOf", "oneOf"} for node in subschemas(self._exact)):
            yield "the arguments do not fit the input schema; send fewer items to be told where"
            return
        try:
            self._validator.validate(sent)
        except ValueError as error:
            yield from problems.from_json_schema([cast(Any, error)], sent, self.place)
        yield problems.MAY_BE_MORE


class SchemaArguments(JsonArguments):
    """A hand-written JSON Schema says what a function's arguments are."""

    def __init__(self, schema: JSON, parameters: Parameters, hidden: Iterable[str] = ()) -> None:
        super().__init__(schema)
        parts = (
            node.get(key, ()) for node in self.place.nodes for key in ("properties", "required")
        )
        declared = [name for part in parts for name in part]
        self._keywords = identifiers(declared)
        self.names = frozenset(self._keywords.values())
        named = {n: p for n, p in parameters.items() if p.kind is not Parameter.VAR_KEYWORD}
        self._is_open = len(named) < len(parameters)
        self._reserved = self.names | set(hidden)
        for name, identifier in self._keywords.items():
            if identifier in hidden or not (self._is_open or identifier in named):
                raise UnservableError(
                    f"input_schema has the property '{name}', which the function cannot take; "
                    f"add a plain parameter '{identifier}', or **kwargs"
                )
        self._absent: JSON = {}
        self._defaults: JSON = {}
        sent_names = {identifier: name for name, identifier in self._keywords.items()}
        for name, parameter in named.items():
            if parameter.default is not Parameter.empty:
                self._absent[name] = parameter.default
            elif name in sent_names:
                nodes = self.place.child(sent_names[name]).nodes
                default = next((node["default"] for node in nodes if "default" in node), None)
                self._defaults[sent_names[name]] = default
            else:
                raise UnservableError(
                    f"parameter '{name}' is not in input_schema; add it there, or give it a default"
                )
        self._sent_names = sent_names

    def _validate(self, sent: JSON) -> JSON:
        extra = [
            name
            for name in sent
            if name not in self._keywords and (not self._is_open or name in self._reserved)
        ]
        strange = (problems.unexpected((name,), self._keywords) for name in extra)
        sent = self._checked(sent, strange if extra else None)
        own = copy.deepcopy(self._defaults) | from_json(to_json(sent))
        return self._absent | {self._keywords.get(name, name): own[name] for name in own}

    def as_sent(self, keywords: JSON) -> JSON:
        return {self._sent_names.get(name, name): value for name, value in keywords.items()}


def identifiers(names: Iterable[str]) -> dict[str, str]:
    """A distinct Python identifier for each name. A valid identifier is left unchanged."""
    names = list(dict.fromkeys(names))
    taken = {name for name in names if name.isidentifier() and not keyword.iskeyword(name)}
    chosen = {name: name for name in names if name in taken}
    for name in (name for name in names if name not in chosen):
        base = "".join(char if f"_{char}".isidentifier() else "_" for char in name)
        base = base if base.isidentifier() else f"_{base}"
        base += "_" if keyword.iskeyword(base) else ""
        identifier, number = base, 1
        while identifier in taken:
            number += 1
            identifier = f"{base.removesuffix('_')}_{number}"
        taken.add(identifier)
        chosen[name] = identifier
    return chosen

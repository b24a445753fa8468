"""What is wrong with a call's arguments, in words that a model can act on."""

from collections.abc import Collection, Iterable
from itertools import islice
from typing import TYPE_CHECKING, Any

import pydantic_core
from pydantic_core import ErrorDetails

from mcptoolforge._protocol.jsonrpc import encode
from mcptoolforge._protocol.values import clipped, one_line
from mcptoolforge._signatures.repairs import JSON_TYPES, Path, Place, mistyped

if TYPE_CHECKING:
    from jsonschema_rs import ValidationError

_MOST_LISTED = 50
_MOST_READ = 20 * _MOST_LISTED
MAY_BE_MORE = "checking stopped early, so there may be more problems"
TOO_DEEP = (
    "the arguments are nested too deeply to be checked against a recursive union. Send fewer "
    "levels. (The tool's author can lift this by giving the union a discriminator.)"
)
_MISSING = ("missing", "missing_argument", "missing_keyword_only_argument")
_UNEXPECTED = ("extra_forbidden", "unexpected_keyword_argument")


class InvalidArgumentsError(Exception):
    def __init__(self, problems: Iterable[str]) -> None:
        distinct = list(dict.fromkeys(islice(problems, _MOST_READ)))
        self.problems = distinct[:_MOST_LISTED]
        if distinct[_MOST_LISTED:]:
            self.problems.append("there are more problems, which are not listed")

    def describe(self, subject: str) -> str:
        return "\n".join(f"{subject}: {problem}" for problem in self.problems)


def suggestion(name: str, known: Collection[str]) -> str:
    import difflib

    near = difflib.get_close_matches(name[:200], known, n=1)
    return f". Did you mean '{near[0]}'?" if near else ""


def spelled(path: Iterable[str | int]) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{clipped(step)}" for step in path)
    return one_line("".join(steps).removeprefix("."))


def missing(path: Path) -> str:
    return f"missing required parameter '{spelled(path)}'"


def unexpected(path: Path, known: Collection[str]) -> str:
    return f"unexpected parameter '{spelled(path)}'{suggestion(str(path[-1]), known)}"


def misfit(path: Path, value: Any, place: Place, reason: str, is_choice: bool = False) -> str:
    subject = f"parameter '{spelled(path)}'" if path else "the arguments"
    if place.choices and (is_choice or not place.takes(value)):
        return f"{subject} must be one of {', '.join(encode(c).decode() for c in place.choices)}"
    if place.takes(value):
        return f"{subject} {'is' if path else 'are'} invalid: {reason}"
    types = place.types - {"integer"} if "number" in place.types else place.types
    expected = " or ".join(sorted(types - {"null"} or types))
    received = "null" if value is None else type(value).__name__
    return f"{subject} expected {expected}, received {received}"


def locate(steps: Iterable[str | int], sent: Any, root: Place) -> tuple[Path, Any, Place]:
    """Follow an error's location through what was sent, past the labels of union members."""
    path: list[str | int] = []
    value, place = sent, root
    for step in steps:
        in_list = type(value) is list and isinstance(step, int) and step < len(value)
        if in_list or (type(value) is dict and step in value):
            path.append(step)
            value, place = value[step], place.child(step)
    return tuple(path), value, place


def of_wrong_type(sent: Any, root: Place) -> Iterable[str]:
    return (misfit(*locate(path, sent, root), "") for path in mistyped(sent, root))


def real_errors(failure: pydantic_core.ValidationError, is_strict: bool) -> list[ErrorDetails]:
    """The errors, without those that only strict mode would raise for good JSON."""
    errors = failure.errors(include_url=False, include_context=False)
    return [error for error in errors if not (is_strict and is_only_strictness(error))]


def from_pydantic(errors: list[ErrorDetails], sent: Any, root: Place) -> Iterable[str]:
    for error in errors:
        kind, steps = error["type"], error["loc"]
        if kind in _MISSING and steps:
            yield missing((*locate(steps[:-1], sent, root)[0], steps[-1]))
        elif kind in _UNEXPECTED:
            path, _, place = locate(steps[:-1], sent, root)
            yield unexpected((*path, steps[-1]), place.declared)
        else:
            path, value, place = locate(steps, sent, root)
            of_another_member = kind.endswith("_type") and len(steps) > len(path)
            if of_another_member and place.takes(value) and len(place.types) > 1 and errors[1:]:
                continue
            reason = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
            yield misfit(
                path, value, place, clipped(reason, 500), kind in ("enum", "literal_error")
            )


def from_json_schema(errors: Iterable["ValidationError"], sent: Any, root: Place) -> Iterable[str]:
    for error in errors:
        path, value, place = locate(error.instance_path, sent, root)
        kind, details = error.kind.name, error.kind.as_dict()
        if kind == "required":
            yield missing((*path, details["property"]))
        elif kind in ("additionalProperties", "unevaluatedProperties"):
            yield from (unexpected((*path, name), place.declared) for name in details["unexpected"])
        else:
            yield misfit(path, value, place, clipped(error.message, 500), kind in ("enum", "const"))


# A validator that runs before parsing hands pydantic Python values, and strict mode then refuses
# the JSON form of these types.
_JSON_FORMS = {
    "string": "date_type datetime_type time_type time_delta_type bytes_type is_instance_of",
    "array": "tuple_type set_type frozen_set_type deque_type is_instance_of",
    "object": "dataclass_exact_type is_instance_of",
    "integer": "is_instance_of",
    "number": "is_instance_of",
}


def is_only_strictness(error: ErrorDetails) -> bool:
    return error["type"] in _JSON_FORMS.get(JSON_TYPES.get(type(error["input"]), ""), "").split()

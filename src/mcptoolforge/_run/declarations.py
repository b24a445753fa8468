"""Reads a `TypedDict` of settings, whose annotations say all that there is to know of each."""

from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from typing import Any, Literal, NamedTuple, get_args, get_origin

import pydantic_core
from pydantic_core import core_schema

from mcptoolforge.errors import ConfigurationError


class Must:
    """What a value must be: in the words of the error, and as a schema of pydantic's."""

    def __init__(self, be: str, schema: core_schema.CoreSchema, *, is_secret: bool = False) -> None:
        self.be = be
        self.is_secret = is_secret
        self._schema = schema

    @cached_property
    def _validator(self) -> pydantic_core.SchemaValidator:
        """The validator is built at first use, so a plain server builds none."""
        return pydantic_core.SchemaValidator(self._schema)

    def fits(self, value: Any) -> bool:
        return self._validator.isinstance_python(value)


def meeting(condition: Callable[[Any], object]) -> core_schema.CoreSchema:
    """The schema of any value for which `condition` is true."""

    def check(value: Any) -> Any:
        if not condition(value):
            raise ValueError
        return value

    return core_schema.no_info_plain_validator_function(check)


def one_of(literal: Any) -> Must:
    *others, last = map(repr, get_args(literal))
    schema = core_schema.literal_schema(list(get_args(literal)))
    return Must(f"{', '.join(others)} or {last}", schema)


NOT_BLANK = core_schema.str_schema(strict=True, strip_whitespace=True, min_length=1)
# The check for `Collection` refuses an iterator, which the list schema would use up.
STRING_LIST = core_schema.chain_schema(
    [core_schema.is_instance_schema(Collection), core_schema.list_schema(NOT_BLANK)]
)

SWITCH = Must("true or false", core_schema.bool_schema(strict=True))
COUNT = Must("a whole number above 0", core_schema.int_schema(strict=True, gt=0))
AMOUNT = Must("a number above 0", core_schema.float_schema(strict=True, gt=0, allow_inf_nan=False))
TEXT = Must("a non-empty string", NOT_BLANK)
STRINGS = Must("a list of strings", STRING_LIST)


class Default:
    """The value of a setting that is not given. Without this mark it is `None`."""

    def __init__(self, value: Any) -> None:
        self.value = value


class Flag(NamedTuple):
    """The setting is also a flag of `run`, with hyphens in its name."""

    help: str
    metavar: str | None = None
    alias: str | None = None
    is_repeatable: bool = False
    # Whether every command that loads a server takes it.
    is_shared: bool = False


class SettingDeclaration:
    def __init__(self, name: str, annotation: Any) -> None:
        self.name = name
        self.type, *marks = get_args(annotation)
        by_class = {type(mark): mark for mark in marks}
        self.must: Must = by_class[Must]
        self.flag: Flag | None = by_class.get(Flag)
        self.default = by_class[Default].value if Default in by_class else None

    @property
    def choices(self) -> tuple[str, ...]:
        """The values of a `Literal`, and nothing for any other type."""
        for member in (self.type, *get_args(self.type)):
            if get_origin(member) is Literal:
                return get_args(member)
        return ()

    def check(self, value: Any) -> None:
        if value is None and type(None) in get_args(self.type):
            return
        if not self.must.fits(value):
            shown = "" if self.must.is_secret else f", not {value!r}"
            raise ConfigurationError(f"{self.name} must be {self.must.be}{shown}.")


def declarations(annotations: Mapping[str, Any]) -> dict[str, SettingDeclaration]:
    return {name: SettingDeclaration(name, annotation) for name, annotation in annotations.items()}

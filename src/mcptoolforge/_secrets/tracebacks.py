"""Finds the secrets that an exception's text may quote, among its frames' variables."""

import dataclasses
import traceback
from collections.abc import Iterator
from itertools import islice
from typing import Any

from pydantic import BaseModel, Secret, SecretBytes, SecretStr

from mcptoolforge._protocol.values import canonical
from mcptoolforge._secrets.masking import Masker

# A variable may hold a large structure, and logging an error must stay quick.
_DEEPEST = 4
_MOST_IN_ONE_VARIABLE = 300
_MOST_EXCEPTIONS = 20
_MOST_FRAMES = 200


def remember_secrets_near(error: BaseException, masker: Masker) -> None:
    """Remember the secrets in the error's frames: an argument, a dependency or a setting.

    A variable is one if it is a `SecretStr`, or a text with a secret's name.
    """
    frames = (
        frame
        for each in islice(_with_causes(error), _MOST_EXCEPTIONS)
        for frame, _ in traceback.walk_tb(each.__traceback__)
    )
    for frame in islice(frames, _MOST_FRAMES):
        variables = dict(frame.f_locals)
        _remember_named(variables, masker)
        for variable in variables.values():
            for value in islice(_with_parts(variable, _DEEPEST), _MOST_IN_ONE_VARIABLE):
                if issubclass(type(value), Secret | SecretStr | SecretBytes):
                    canonical(value, mask=masker.secret)
                elif type(value) is dict:
                    _remember_named(value, masker)


def _remember_named(values: dict[Any, Any], masker: Masker) -> None:
    items = list(islice(values.items(), _MOST_IN_ONE_VARIABLE))
    masker.remember_named({k: v for k, v in items if type(k) is str and type(v) is str})


def _with_causes(error: BaseException) -> Iterator[BaseException]:
    yield error
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    for cause in filter(None, (error.__cause__ or error.__context__, *members)):
        yield from _with_causes(cause)


def _with_parts(value: Any, depth: int) -> Iterator[Any]:
    """Yields a value and its parts.

    It goes by exact types, so that none of the program's code runs.
    """
    yield value
    kind = type(value)
    if issubclass(kind, BaseModel) or dataclasses.is_dataclass(kind):
        value, kind = getattr(value, "__dict__", {}), dict
    if depth and kind in (dict, list, tuple):
        for part in list(islice(value.values() if kind is dict else value, _MOST_IN_ONE_VARIABLE)):
            yield from _with_parts(part, depth - 1)

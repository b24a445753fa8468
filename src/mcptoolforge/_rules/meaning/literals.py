"""The texts and numbers in a condition. They show how its author spells paths and names."""

import ast
import contextlib
import functools
import inspect
import itertools
import os
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from decimal import Decimal
from types import CodeType, FunctionType, MethodType
from typing import Any, NamedTuple

_MOST_VALUES = 1000
_DEEPEST = 4
_STRING = r"""[rR]?(?:'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+")"""
_SEARCHED_FOR = re.compile(rf"endswith\(\s*({_STRING})|({_STRING})(\s+(?:not\s+)?in\b)?")


class Literals(NamedTuple):
    texts: tuple[str, ...] = ()
    # The texts that the condition looks for inside a value or at its end. They are not treated as
    # folders.
    fragments: frozenset[str] = frozenset()
    numbers: frozenset[Decimal] = frozenset()

    def are_start_of(self, text: str) -> bool:
        """Whether `text` begins with a literal. A literal may be a pattern such as `^rm `."""
        starts = (re.split(r"[\\(\[*$]", each.removeprefix("^"))[0] for each in self.texts)
        return any(start.strip() and text.startswith(start) for start in starts)

    def recased_start(self, text: str) -> str:
        """`text`, starting in the case of the longest literal that matches its start."""
        fitting = [each for each in self.texts if text[: len(each)].lower() == each.lower()]
        start = max(fitting, key=lambda each: (len(each), text.startswith(each)), default="")
        return start + text[len(start) :]

    def recased(self, text: str) -> str:
        """`text`, with each literal that it contains written in the case of that literal."""
        for literal in sorted(self.texts, key=len):
            if literal.casefold() in text.casefold():
                spelled = literal.replace("\\", "\\\\")
                text = re.sub(re.escape(literal), spelled, text, flags=re.IGNORECASE)
        return text


def in_function(fn: Callable[..., Any]) -> Literals:
    """A function's constants, and the values of the variables that it reads, as they are now."""
    texts: dict[str, None] = {}
    numbers: set[Decimal] = set()
    fragments: set[str] = set()
    for value in itertools.islice(_reached(fn, (), _DEEPEST), _MOST_VALUES):
        if isinstance(value, str | os.PathLike):
            texts[os.fsdecode(value)] = None
        elif type(value) in (int, float, Decimal) and Decimal(value).is_finite():
            numbers.add(Decimal(repr(value) if type(value) is float else value))
        elif isinstance(value, CodeType):
            fragments |= _fragments_in_code(value)
    return Literals(tuple(texts), frozenset(fragments), frozenset(numbers))


def _reached(value: Any, names: tuple[str, ...], depth: int) -> Iterator[Any]:
    """`value` and what it refers to. `names` are the attributes that the code reads."""
    yield value
    if depth == 0 or isinstance(value, str | os.PathLike):
        return
    parts: Iterable[Any]
    if isinstance(value, FunctionType):
        if (value.__module__ or "").startswith("mcptoolforge."):
            return
        names = (*names, *(name for code in _codes(value.__code__) for name in code.co_names))
        parts = _used_by(value, names)
    elif isinstance(value, MethodType):
        parts = [value.__func__, *_attributes(value.__self__, value.__func__.__code__.co_names)]
    elif isinstance(value, functools.partial):
        parts = [value.func, *value.args, *value.keywords.values()]
    elif isinstance(value, Mapping):
        parts = list(itertools.islice(itertools.chain(*value.items()), _MOST_VALUES))
    elif isinstance(value, list | tuple | set | frozenset):
        parts = list(itertools.islice(value, _MOST_VALUES))
    elif isinstance(value, re.Pattern):
        parts = [value.pattern]
    else:
        parts = _attributes(value, names)
    for part in parts:
        yield from _reached(part, names, depth - 1)


def _used_by(fn: FunctionType, names: tuple[str, ...]) -> Iterator[Any]:
    yield fn.__code__
    for code in _codes(fn.__code__):
        yield from (constant for constant in code.co_consts if constant != fn.__doc__)
    yield from fn.__defaults__ or ()
    yield from (fn.__kwdefaults__ or {}).values()
    for cell in fn.__closure__ or ():
        with contextlib.suppress(ValueError):  # The variable has no value yet.
            yield cell.cell_contents
    yield from (fn.__globals__[name] for name in names if name in fn.__globals__)


def _codes(code: CodeType) -> Iterator[CodeType]:
    """Yields `code`, and the code of the comprehensions and lambdas inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _attributes(value: Any, names: Iterable[str]) -> list[Any]:
    """Only stored values are read, so that no property runs and no library is searched."""
    found = (inspect.getattr_static(value, name, None) for name in names)
    return [each for each in found if each is not None and not inspect.isroutine(each)]


@functools.lru_cache(maxsize=4096)
def _fragments_in_code(code: CodeType) -> frozenset[str]:
    try:
        found = _SEARCHED_FOR.findall(inspect.getsource(code))
    except OSError:  # The function was not read from a file.
        return frozenset()
    return frozenset(_unquoted(called or bare) for called, bare, is_in in found if called or is_in)


def _unquoted(literal: str) -> str:
    try:
        with warnings.catch_warnings(action="ignore"):
            return str(ast.literal_eval(literal))
    except (SyntaxError, ValueError):
        return ""

"""Annotations as people write them, respelled as pydantic takes them."""

import sys
import typing
from collections import abc
from types import UnionType
from typing import Annotated, Any, LiteralString, NotRequired, Required, Union, get_args, get_origin

import typing_extensions
from pydantic import AfterValidator, Field
from typing_extensions import Doc, get_type_hints

# These types become lists. pydantic either does not know them, or checks their items only when the
# function reads them.
_AS_LISTS = (abc.Iterable, abc.Iterator, abc.Collection, abc.Generator)
_CONTAINERS = (list, dict, tuple, set, frozenset, abc.Sequence, abc.Mapping)


def respelled(kind: Any, within: tuple[Any, ...] = ()) -> Any:
    origin, members = get_origin(kind), get_args(kind)
    if kind is LiteralString:
        return str
    if kind is bytearray or (origin or kind) is memoryview:
        return Annotated[bytes, AfterValidator(lambda data: (origin or kind)(data))]
    if (origin or kind) in _AS_LISTS:
        return list[respelled(members[0], within) if members else Any]  # type: ignore[misc]
    if origin is Annotated:
        return Annotated[respelled(members[0], within), *map(as_field, members[1:])]
    if origin is None:
        return _typed_dict(kind, within) if _is_refused_typed_dict(kind, within) else kind
    changed = tuple(respelled(member, within) for member in members)
    if changed == members:
        return kind
    if origin in (Union, UnionType):
        return Union[changed]  # noqa: UP007
    if origin in (Required, NotRequired):
        return origin[changed[0]]
    return origin[changed] if origin in _CONTAINERS else kind


def as_field(note: Any) -> Any:
    """Turn text inside `Annotated` into a `Field` with that description."""
    text = note.documentation if isinstance(note, Doc) else note
    return Field(description=text) if type(text) is str else note


def _is_refused_typed_dict(kind: Any, within: tuple[Any, ...]) -> bool:
    return sys.version_info < (3, 12) and typing.is_typeddict(kind) and kind not in within


def _typed_dict(kind: Any, within: tuple[Any, ...]) -> Any:
    fields = {
        name: respelled(hint, (*within, kind))
        for name, hint in get_type_hints(kind, include_extras=True).items()
    }
    for name in kind.__optional_keys__:
        if get_origin(fields[name]) not in (Required, NotRequired):
            fields[name] = NotRequired[fields[name]]
    made = typing_extensions.TypedDict(kind.__name__, fields)  # type: ignore[misc]
    made.__doc__ = kind.__doc__
    return made


def classes_in(kind: Any) -> list[type]:
    """The classes that an annotation allows."""
    if type(kind) is type:
        return [kind]
    origin = get_origin(kind)
    if origin is Annotated:
        return classes_in(get_args(kind)[0])
    if origin in (Union, UnionType):
        return [found for member in get_args(kind) for found in classes_in(member)]
    return [origin or kind] if isinstance(origin or kind, type) else []


def with_supplier(kind: Any) -> Any:
    """Add the `Depends` that a class declares for itself, so that its users need not write one."""
    for allowed in classes_in(kind):
        if hasattr(allowed, "__mcptoolforge_supplier__"):
            return Annotated[kind, allowed.__mcptoolforge_supplier__]
    return kind


def awaited(kind: Any) -> Any:
    """The type of the result, when a function is declared to return `kind`."""
    if (get_origin(kind) or kind) in (abc.Awaitable, abc.Coroutine):
        return (get_args(kind) or [Any])[-1]
    return Any if kind in (typing.NoReturn, typing.Never) else kind

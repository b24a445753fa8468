"""The schema of each type, generated once and shared by every function that uses the type."""

import functools
from collections import abc
from collections.abc import Sequence
from types import GenericAlias, NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, NewType, Union, get_args, get_origin

from pydantic import BaseModel, Field, PydanticUserError, TypeAdapter
from pydantic_core import PydanticOmit, SchemaError, from_json, to_json

from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._signatures.hints import respelled
from mcptoolforge._signatures.plain_types import plain_schema
from mcptoolforge._signatures.schemas import Generator, portable

# What pydantic raises for a type or a constraint that it cannot use.
TYPE_ERRORS = (PydanticUserError, SchemaError, TypeError, NameError)

_MOST_KEPT = 1024
_CONTAINERS = {list, dict, tuple, set, frozenset, abc.Sequence, abc.Mapping, Union, UnionType}
_LIBRARIES = ("pydantic", "annotated_types")


class _NotShareableError(Exception):
    """The schema of this type could be different the next time that it is generated."""


class _Keyed:
    """A type as the key of a cache. Types that compare equal may have different schemas."""

    def __init__(self, kind: Any, constraints: Sequence[Any] = ()) -> None:
        self.kind = kind
        self.constraints = constraints
        self.key = (_key(kind), *map(_constraint_key, constraints))

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Keyed) and self.key == other.key


class Output(NamedTuple):
    """A return type's adapter and schemas.

    The schemas are bytes, so each reader gets its own copy.
    """

    adapter: TypeAdapter[Any]
    exact: bytes
    portable: bytes


def known_input(kind: Any, constraints: Sequence[Any]) -> tuple[JSON, JSON] | None:
    """The schema of a parameter's type, and the definitions that it refers to.

    None means that the caller must generate the schema itself, and report what is wrong with it.
    """
    if plain := plain_schema(kind, constraints):
        return plain, {}
    if not constraints and (model := _model_or_none(kind)):
        known = known_input(model, ())
        return known and ({"anyOf": [known[0], {"type": "null"}]}, known[1])
    try:
        data = _input(_Keyed(kind, constraints))
    except (_NotShareableError, PydanticOmit, *TYPE_ERRORS):
        return None
    schema = from_json(data)
    return schema["items"], schema.get("$defs", {})


def _model_or_none(kind: Any) -> type | None:
    """The model in `Model | None`, whose schema is slow to generate a second time."""
    members = get_args(kind)
    if get_origin(kind) in (Union, UnionType) and members[1:] == (NoneType,):
        return members[0] if isinstance(members[0], type(BaseModel)) else None
    return None


def known_output(kind: Any) -> Output | None:
    """The adapter and schemas of a return type, or None if the caller must generate them itself."""
    try:
        return _output(_Keyed(kind))
    except (_NotShareableError, *TYPE_ERRORS):
        return None


@functools.lru_cache(_MOST_KEPT)
def _input(keyed: _Keyed) -> bytes:
    kind = keyed.kind
    if keyed.constraints:
        # The cache in `typing` treats Ge(1) and Ge(1.0) as equal. Adding a new `Field` avoids that
        # cache.
        kind = Annotated[kind, *keyed.constraints, Field()]
    # Inside a list, a model is written as a reference, as it is for a parameter.
    in_a_list: Any = GenericAlias(list, (respelled(kind),))
    return _as_bytes(TypeAdapter(in_a_list).json_schema(schema_generator=_WithoutHooks))


@functools.lru_cache(_MOST_KEPT)
def _output(keyed: _Keyed) -> Output:
    adapter = TypeAdapter(respelled(keyed.kind))
    schema = adapter.json_schema(mode="serialization", schema_generator=_WithoutHooks)
    return Output(adapter, _as_bytes(schema), _as_bytes(portable(schema, is_input=False)))


def _as_bytes(schema: JSON) -> bytes:
    """Schemas are kept as bytes, so that each user gets a copy which it may change."""
    try:
        data = to_json(schema)
    except ValueError:
        raise _NotShareableError from None
    if from_json(data) != schema:
        raise _NotShareableError
    return data


def _key(kind: Any) -> object:
    """A cache key for a type. Unlike the type, the key tells `int | str` from `str | int`."""
    if type(kind) is type and not hasattr(kind, "__get_pydantic_core_schema__"):
        return kind
    origin, members = get_origin(kind), get_args(kind)
    if origin in _CONTAINERS:
        return (type(kind), origin, *map(_key, members))
    if origin is Literal:
        return (origin, *((type(choice), choice) for choice in members))
    if origin is Annotated:
        return (origin, _key(members[0]), *map(_constraint_key, members[1:]))
    if isinstance(kind, NewType):
        return (kind, _key(kind.__supertype__))
    if origin is None and isinstance(kind, type):
        return _class_key(kind)
    if kind is None or kind is ...:
        return (kind,)
    raise _NotShareableError


def _class_key(kind: type) -> object:
    if issubclass(kind, BaseModel):
        return (kind, kind.__pydantic_validator__)  # `model_rebuild` makes a new validator.
    if _is_authors(getattr(kind, "__get_pydantic_core_schema__", None)):
        raise _NotShareableError
    return kind


def _constraint_key(constraint: Any) -> object:
    if type(constraint) is not str and _is_authors(type(constraint)):
        raise _NotShareableError
    return (constraint, repr(constraint))


def _is_authors(code: Any) -> bool:
    """Whether this is a class or a function that does not come with pydantic."""
    if isinstance(code, functools.partial):
        code = code.func
    package = str(getattr(code, "__module__", None)).partition(".")[0]
    return callable(code) and package not in _LIBRARIES


class _WithoutHooks(Generator):
    """A generator that raises at a schema hook of the author's.

    Such a hook may write a different schema each time, so its result cannot be cached.
    """

    def generate_inner(self, schema: Any) -> JSON:
        metadata, owner = schema.get("metadata", {}), schema.get("cls")
        config = getattr(owner, "model_config", None) or getattr(owner, "__pydantic_config__", {})
        hooks = (
            config.get("json_schema_extra"),
            metadata.get("pydantic_js_extra"),
            *metadata.get("pydantic_js_functions", ()),
            *metadata.get("pydantic_js_annotation_functions", ()),
        )
        if any(_is_authors(hook) for hook in hooks if hook is not None):
            raise _NotShareableError
        return super().generate_inner(schema)

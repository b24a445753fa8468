"""A function's parameters as one type for pydantic, and the schema of that type.

pydantic takes milliseconds to make the schema of a new type. For the usual kinds of parameter,
`assembled` puts the same schema together from the schemas of types that are known already.
"""

import operator
from collections.abc import Mapping
from inspect import Parameter
from typing import (
    Annotated,
    Any,
    NamedTuple,
    NotRequired,
    Unpack,
    get_args,
    get_origin,
    get_type_hints,
)

from pydantic import Field
from pydantic.fields import FieldInfo
from pydantic_core import PydanticUndefined, to_jsonable_python
from typing_extensions import TypedDict

from mcptoolforge._protocol.jsonrpc import JSON, present
from mcptoolforge._signatures.hints import as_field, respelled
from mcptoolforge._signatures.known_types import known_input
from mcptoolforge._signatures.schemas import default_keyword

Parameters = Mapping[str, Parameter]

# If a `Field` sets any of these options, pydantic generates the whole schema.
_unusual_options = operator.attrgetter(
    "alias",
    "validation_alias",
    "serialization_alias",
    "field_title_generator",
    "exclude",
    "exclude_if",
    "discriminator",
    "deprecated",
    "json_schema_extra",
    "validate_default",
)
_NO_FIELD = Field()


class Assembled(NamedTuple):
    exact: JSON
    # The `Field` of each parameter, for its default factory.
    fields: dict[str, FieldInfo]


class _Usual(NamedTuple):
    """One parameter, taken apart."""

    kind: Any
    constraints: list[Any]
    field: FieldInfo
    default: Any


def as_typed_dict(parameters: Parameters) -> Any:
    """The parameters as a TypedDict.

    Unlike a model, a TypedDict allows any field name, and validates to a plain dict of keywords.
    """
    fields: JSON = {}
    options: JSON = {}
    for name, parameter in parameters.items():
        kind, default = parameter.annotation, parameter.default
        if parameter.kind is Parameter.VAR_KEYWORD:
            if get_origin(kind) is Unpack:
                [unpacked] = get_args(kind)
                for key, hint in get_type_hints(unpacked, include_extras=True).items():
                    fields[key] = hint if key in unpacked.__required_keys__ else NotRequired[hint]
            else:
                options["extra_items"] = respelled(kind)
            continue
        if default is not Parameter.empty:
            kind = Annotated[kind, default if isinstance(default, FieldInfo) else Field(default)]
        fields[name] = kind
    fields = {name: respelled(kind) for name, kind in fields.items()}
    return TypedDict("Arguments", fields, **options)  # type: ignore[operator]


def field_of(parameter: Parameter) -> FieldInfo:
    """All that a parameter's annotation and its default say through `Field`."""
    kind = respelled(parameter.annotation)
    if isinstance(parameter.default, FieldInfo):
        return FieldInfo.from_annotated_attribute(kind, parameter.default)
    return FieldInfo.from_annotation(kind) if get_origin(kind) is Annotated else _NO_FIELD


def assembled(parameters: Parameters) -> Assembled | None:
    """The schema of `as_typed_dict(parameters)`, or None if pydantic has to generate it."""
    properties: JSON = {}
    definitions: JSON = {}
    required: list[str] = []
    fields: dict[str, FieldInfo] = {}
    for name, parameter in parameters.items():
        usual = _taken_apart(parameter)
        if usual is None:
            return None
        known = known_input(usual.kind, usual.constraints)
        if known is None:
            return None
        schema, its_definitions = known
        for key, definition in its_definitions.items():
            if definitions.setdefault(key, definition) != definition:
                return None  # Two different types have this name.
        field = fields[name] = usual.field
        if usual.default is not PydanticUndefined:
            schema |= default_keyword(usual.default)
        elif field.default_factory is None:
            required.append(name)
        schema |= present(title=field.title, description=field.description)
        if field.examples is not None:
            schema["examples"] = to_jsonable_python(field.examples)
        properties[name] = schema
    exact: JSON = {"type": "object", "properties": properties}
    if required:
        exact["required"] = required
    if definitions:
        exact["$defs"] = definitions
    return Assembled(exact, fields)


def _taken_apart(parameter: Parameter) -> _Usual | None:
    """The parts of a parameter, or None if it has several `Field`s or an unusual option."""
    if parameter.kind is Parameter.VAR_KEYWORD or parameter.default is ...:
        return None
    kind, default, notes = parameter.annotation, parameter.default, []
    if get_origin(kind) is Annotated:
        kind, *notes = get_args(kind)
    if isinstance(default, FieldInfo):
        notes.append(default)
        default = Parameter.empty
    field, constraints = _NO_FIELD, []
    for note in map(as_field, notes):
        if not isinstance(note, FieldInfo):
            constraints.append(note)
        elif field is _NO_FIELD and _is_usual(note):
            field = note
            constraints += note.metadata
        else:
            return None
    if default is Parameter.empty:
        default = field.default
    if default is not PydanticUndefined and field.default_factory is not None:
        return None
    return _Usual(kind, constraints, field, default)


def _is_usual(field: FieldInfo) -> bool:
    has_others = any(option is not None for option in _unusual_options(field))
    is_factory_usable = field.default_factory is None or callable(field.default_factory)
    return type(field) is FieldInfo and is_factory_usable and not has_others

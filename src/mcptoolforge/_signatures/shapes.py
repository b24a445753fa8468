"""A check for output schemas that say only which types go where, as most do.

The general JSON Schema validator takes seven megabytes to load, and needs the result parsed again.
This check reads the JSON bytes directly. It never accepts what the general validator would refuse.
When it refuses a result, the general validator decides.
"""

from typing import Any

from pydantic_core import CoreSchema, SchemaValidator, core_schema

from mcptoolforge._protocol.jsonrpc import JSON

_NOTES = {"description", "title", "default"}
_SCALARS: dict[str, CoreSchema] = {
    "string": core_schema.str_schema(strict=True),
    "integer": core_schema.int_schema(strict=True),
    "number": core_schema.float_schema(strict=True, allow_inf_nan=False),
    "boolean": core_schema.bool_schema(strict=True),
    "null": core_schema.none_schema(),
}


class _SaysMoreError(Exception):
    pass


def shape_validator(schema: JSON) -> SchemaValidator | None:
    try:
        return SchemaValidator(_shape(schema))
    except _SaysMoreError:
        return None


def _shape(node: Any) -> CoreSchema:
    said = {key: node[key] for key in node.keys() - _NOTES} if isinstance(node, dict) else None
    match said:
        case {"type": str(kind), **rest} if kind in _SCALARS and not rest:
            return _SCALARS[kind]
        case {"type": "string", "enum": [_, *_] as choices, **rest} if not rest:
            return core_schema.chain_schema(
                [_SCALARS["string"], core_schema.literal_schema(choices)]
            )
        case {"anyOf": [_, _, *_] as branches, **rest} if not rest:
            return core_schema.union_schema(
                [_shape(each) for each in branches], mode="left_to_right"
            )
        case {"type": "array", "items": items, **rest} if not rest:
            return core_schema.list_schema(_shape(items), strict=True)
        case {"type": "object", "properties": dict(fields), **rest}:
            required = set(node.get("required", ()))
            if rest.keys() <= {"required"} and required <= fields.keys():
                return core_schema.typed_dict_schema(
                    {
                        name: core_schema.typed_dict_field(_shape(field), required=name in required)
                        for name, field in fields.items()
                    }
                )
    raise _SaysMoreError

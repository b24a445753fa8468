"""An operation's parameters and body as the arguments of one tool."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from mcptoolforge._openapi.bodies import Body, read_body
from mcptoolforge._openapi.documents import Document, field
from mcptoolforge._openapi.operations import MOST_NAME_LENGTH, Described, plain_name
from mcptoolforge._openapi.schemas import MOST_DESCRIPTION_LENGTH, Definitions, Parts, Schemas
from mcptoolforge._openapi.styles import STYLES, Style
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._signatures.callables import UnservableError
from mcptoolforge._signatures.schemas import portable

PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
# OpenAPI ignores parameters with the first three names. The rest frame or route the request.
_RESERVED_HEADERS = {"accept", "content-type", "authorization", "proxy-authorization", "cookie"}
_RESERVED_HEADERS |= {"host", "content-length", "transfer-encoding", "connection", "upgrade"}
# When names are equal, the earlier location keeps the name.
_LOCATIONS = ("path", "query", "field", "body", "header", "cookie", "filename")
_BASE64 = "The bytes, as base64."


@dataclass(frozen=True)
class Slot:
    """Where one argument goes. A `field` is a member of the body; `body` is the whole of it."""

    location: str
    name: str
    schema: JSON
    is_required: bool
    style: Style = Style("form", explode=True)  # noqa: RUF009
    takes_slashes: bool = False


@dataclass(frozen=True)
class Inputs:
    slots: dict[str, Slot]
    body: Body | None
    # What is accepted, with its references and nulls, and what clients are shown.
    exact: JSON
    advertised: JSON


def read_inputs(
    described: Described, document: Document, schemas: Schemas, fixed: Collection[tuple[str, str]]
) -> Inputs:
    """`fixed` has the locations and names of what the server itself supplies."""
    slots = list(_parameters(described, document, schemas, fixed))
    body = None
    request_body = document.resolved(described.own.get("requestBody") or {}, "its requestBody")
    if found := read_body(request_body, schemas):
        body, parts = found
        slots += _body_slots(body, parts, schemas, field(request_body, "description", str))
    named = _named(slots)
    root: JSON = {"type": "object", "properties": {name: named[name].schema for name in named}}
    required = [
        name
        for name, slot in named.items()
        if slot.is_required and (slot.location != "field" or (body and body.is_required))
    ]
    root |= {"required": required} if required else {}
    definitions = Definitions(schemas)
    advertised = portable(root | {"$defs": definitions}, is_input=True)
    exact = root | {"additionalProperties": False, "$defs": dict(definitions)}
    return Inputs(named, body, exact, advertised)


def _parameters(
    described: Described, document: Document, schemas: Schemas, fixed: Collection[tuple[str, str]]
) -> Iterator[Slot]:
    in_path = PLACEHOLDER.findall(described.operation.path)
    # A placeholder that the description forgot to declare is still a string that must be given.
    declared = {("path", name): {"name": name, "schema": {"type": "string"}} for name in in_path}
    for holder in (described.path_item, described.own):
        for each in field(holder, "parameters", list):
            parameter = document.resolved(each, "a parameter")
            name, location = field(parameter, "name", str), field(parameter, "in", str)
            if not name or location not in STYLES:
                raise UnservableError(
                    f"the parameter {name!r} needs a name, and an 'in' of {', '.join(STYLES)}"
                )
            declared[location, name.lower() if location == "header" else name] = parameter
    for (location, key), parameter in declared.items():
        is_header, is_path = location == "header", location == "path"
        if (location, key) in fixed or (is_header and key in _RESERVED_HEADERS):
            continue
        if is_path and key not in in_path:
            continue
        if is_header and not HEADER_NAME.fullmatch(key):
            raise UnservableError(f"{key!r} cannot be the name of a header")
        yield _parameter(parameter, location, schemas)


def _parameter(parameter: JSON, location: str, schemas: Schemas) -> Slot:
    holder = next(iter(field(parameter, "content", dict).values()), parameter)
    parts = schemas.parts(field(holder, "schema", dict))
    is_required = location == "path" or parameter.get("required") is True
    parts.is_nullable = False  # A URL or a header has no way to say null.
    schema = _described(schemas.convert(parts), field(parameter, "description", str))
    schema |= {"deprecated": True} if parameter.get("deprecated") is True else {}
    style = Style.of(parameter, location)
    takes_slashes = style.allows_reserved or parameter.get("x-multi-segment") is True
    return Slot(location, parameter["name"], schema, is_required, style, takes_slashes)


def _body_slots(body: Body, parts: Parts, schemas: Schemas, description: str) -> Iterator[Slot]:
    if body.kind in ("text", "binary"):
        schema = {"type": "string"} | (
            {"contentEncoding": "base64"} if body.kind == "binary" else {}
        )
        note = _BASE64 if body.kind == "binary" else f"Sent as {body.media_type}."
        yield Slot("body", "body", _described(schema, description, note), body.is_required)
        return
    shape = schemas.shape(parts)
    members = shape.get("properties", {})
    if body.kind != "json" and shape.get("type", "object") != "object":
        raise UnservableError(f"its body is {body.media_type}, but its schema is not an object")
    # Hosts take no union at the root of a tool's input, and a name not listed there is refused.
    if not members or "anyOf" in shape or shape.get("additionalProperties"):
        parts.is_nullable = False
        schema = ({} if body.kind == "json" else {"type": "object"}) | schemas.convert(parts)
        yield Slot("body", "body", _described(schema, description), body.is_required)
    else:
        required = dict.fromkeys(shape.get("required", ()))
        for name in members | required:
            notes = [_BASE64] if name in body.files else []
            if name in required and not body.is_required:
                notes.append("Required if any other field of the body is given.")
            yield Slot(
                "field", name, _described(members.get(name, {}), "", *notes), name in required
            )
    for name in body.files:
        schema = {"type": "string"}
        is_many = schemas.parts(*parts.members.get(name, ())).all("items")
        many = {"type": "array", "items": schema}
        yield Slot("filename", name, many if is_many else schema, is_required=False)


def _described(schema: JSON, description: str, *notes: str) -> JSON:
    text = description.strip()[:MOST_DESCRIPTION_LENGTH] or schema.get("description", "")
    text = " ".join([text, *notes]).strip()
    return schema | {"description": text} if text else schema


def _named(slots: list[Slot]) -> dict[str, Slot]:
    """A distinct argument name for each slot, in the characters that every host takes."""
    slots = sorted(slots, key=lambda slot: _LOCATIONS.index(slot.location))
    wanted = [f"{s.name}_filename" if s.location == "filename" else s.name for s in slots]
    bases = [".".join(map(plain_name, name.split("."))).strip(".") or "value" for name in wanted]
    # A name that is usable as written is never taken by one that had to be changed.
    reserved = set(wanted)
    named: dict[str, Slot] = {}
    for slot, written, base in zip(slots, wanted, bases, strict=True):
        name, number = base[:MOST_NAME_LENGTH], 0
        while name in named or (name != written and name in reserved):
            number += 1
            prefix = "body" if slot.location == "field" else slot.location
            name = f"{prefix}_{base}"[: MOST_NAME_LENGTH - 5] + (f"_{number}" if number > 1 else "")
        named[name] = slot
    return named

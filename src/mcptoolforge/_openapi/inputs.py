"""An operation's parameters and body as the arguments of one tool."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from mcptoolforge._openapi.bodies import Body, DescribedBody, kind_of, read_body
from mcptoolforge._openapi.credentials import Credentials
from mcptoolforge._openapi.documents import Document, field
from mcptoolforge._openapi.operations import HTTP_TOKEN, MOST_NAME_LENGTH, Described, plain_name
from mcptoolforge._openapi.schemas import MOST_DESCRIPTION_LENGTH, Parts, Schemas, with_note
from mcptoolforge._openapi.slashes import (
    CHOSEN_RULES,
    PLACEHOLDER,
    SlashRule,
    described_rule,
    plain_placeholder,
)
from mcptoolforge._openapi.sources import copied
from mcptoolforge._openapi.styles import STYLES, Style
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._signatures.callables import UnservableError
from mcptoolforge._signatures.problems import suggestion
from mcptoolforge._signatures.schemas import compile_schema
from mcptoolforge.errors import ConfigurationError

# OpenAPI ignores parameters with the first two names. The rest frame or route the request.
_RESERVED_HEADERS = {"content-type", "authorization", "proxy-authorization", "cookie"}
_RESERVED_HEADERS |= {"host", "content-length", "transfer-encoding", "connection", "upgrade"}
# When names are equal, the earlier location keeps the name.
_LOCATIONS = ("path", "query", "field", "body", "header", "cookie", "filename")
_BASE64 = "The bytes, as base64."
_PATCH_STEP = {
    "type": "object",
    "properties": {
        "op": {"type": "string", "enum": ["add", "remove", "replace", "move", "copy", "test"]},
        "path": {"type": "string"},
        "from": {"type": "string"},
        "value": {},
    },
    "required": ["op", "path"],
}


@dataclass(frozen=True)
class Slot:
    """Where one argument goes. A `field` is a member of the body; `body` is the whole of it."""

    location: str
    name: str
    schema: JSON
    is_required: bool
    style: Style = Style("form", explode=True)  # noqa: RUF009
    slashes: SlashRule = SlashRule.REFUSE


@dataclass(frozen=True)
class Inputs:
    slots: dict[str, Slot]
    body: Body | None
    # The values that the user fixed, and the arguments that no caller may give.
    fixed: JSON
    withheld: frozenset[str]
    # What a required `Accept` header must be.
    accept: str | None
    # `accepted` is the schema of what a caller may send, and `listed` is the one that a model is
    # shown. Both refer to shared definitions.
    accepted: JSON
    listed: JSON


@dataclass(frozen=True)
class InputReader:
    document: Document
    schemas: Schemas
    credentials: Credentials

    def read(self, described: Described, supplied: Collection[tuple[str, str]]) -> Inputs:
        """`supplied` has the locations and names of what the server itself sends."""
        parameters, request_body = described.request(self.document)
        declared = _declared(parameters, described.operation.path, self.document)
        for key in [key for key in declared if key in supplied]:
            del declared[key]
        accept = self._accept(declared)
        slots = [self._parameter(each, described) for each in declared.values()]
        chosen, method = described.changes.get("media_type"), described.operation.method
        found = read_body(request_body, method, chosen, self.document, self.schemas)
        body = found.body if found else None
        if found:
            slots += _body_slots(found, self.schemas, field(request_body, "description", str))
        named = _named(slots)
        fixed, withheld = self._apply_changes(described, named)
        secrets = [name for name, slot in named.items() if self._is_credential(slot, body)]
        for name in secrets:
            schema = named[name].schema | {"writeOnly": True}
            named[name] = replace(named[name], schema=schema, is_required=False)
        accepted = _root(named, body, withheld) | {"additionalProperties": False}
        self.schemas.require_complete(accepted)
        listed = _root(named, body, withheld.union(secrets))
        return Inputs(named, body, fixed, withheld, accept, accepted, listed)

    def _accept(self, declared: dict[tuple[str, str], JSON]) -> str | None:
        """The value for a required `Accept` header, or None.

        OpenAPI says to ignore an `Accept` parameter, but some services take their API version from
        it.
        """
        parameter = declared.pop(("header", "accept"), {})
        if parameter.get("required") is not True:
            return None
        parts = self.schemas.parts(field(parameter, "schema", dict))
        choices = [each for node in parts.nodes for each in field(node, "enum", list)]
        default = parts.first("default") or parts.first("const")
        examples = [parameter.get("example"), parts.first("example")]
        known = [each for each in (default, *choices, *examples) if each and isinstance(each, str)]
        if not known or (len(choices) > 1 and not default):
            declared["header", "accept"] = parameter | {"required": False}
        return known[0] if known else None

    def _parameter(self, parameter: JSON, described: Described) -> Slot:
        location = parameter["in"]
        with_schema = next(iter(field(parameter, "content", dict).values()), parameter)
        if with_schema is not parameter and isinstance(with_schema, dict):
            with_schema = self.document.resolved(with_schema, "a parameter")
        parts = self.schemas.parts(field(with_schema, "schema", dict))
        is_required = location == "path" or parameter.get("required") is True
        parts.is_nullable = False  # A URL or a header has no way to say null.
        schema = _described(self.schemas.convert(parts), field(parameter, "description", str))
        schema |= {"deprecated": True} if parameter.get("deprecated") is True else {}
        slashes = SlashRule.REFUSE
        if location == "path" and schema.get("type") not in ("integer", "number"):
            server = described.server_url(self.document)
            slashes = described_rule(parameter, schema, described.operation.path, server)
        style = Style.of(parameter, location)
        return Slot(location, parameter["name"], schema, is_required, style, slashes)

    def _is_credential(self, slot: Slot, body: Body | None) -> bool:
        if slot.location == "field" and body and body.kind == "json":
            return False
        description = slot.schema.get("description", "")
        return self.credentials.covers(slot.location, slot.name, description)

    def _apply_changes(
        self, described: Described, named: dict[str, Slot]
    ) -> tuple[JSON, frozenset[str]]:
        """Gives the fixed values, and the names of the arguments that are fixed or hidden."""
        changes = described.changes
        for given, choice in changes.get("slashes", {}).items():
            in_path = {name: slot for name, slot in named.items() if slot.location == "path"}
            name = _argument(given, in_path, "slashes", "path argument")
            named[name] = replace(named[name], slashes=CHOSEN_RULES[choice])
        fixed = {}
        for given, value in changes.get("fix", {}).items():
            name = _argument(given, named, "fix", "argument")
            fixed[name] = self._checked_value(name, value, named[name].schema)
        hidden = [_argument(given, named, "hide", "argument") for given in changes.get("hide", ())]
        for name in hidden:
            if named[name].is_required and name not in fixed:
                raise ConfigurationError(
                    f"'{name}' is required, so it cannot be hidden. Give it a value under fix."
                )
        withheld = {*fixed, *hidden}
        if any(named[name].location == "field" for name in withheld):
            # A JSON Patch beside the fields could change any of them.
            withheld |= {name for name, slot in named.items() if slot.location == "body"}
        return fixed, frozenset(withheld)

    def _checked_value(self, name: str, value: Any, schema: JSON) -> Any:
        try:
            value = copied(value)
        except ValueError:
            raise ConfigurationError(f"the value of '{name}' under fix is not JSON.") from None
        whole = schema | {"$defs": self.schemas.definitions_for(schema)}
        for error in compile_schema(whole, name).iter_errors(value):
            raise ConfigurationError(f"'{name}' cannot be fixed to that value: {error.message}.")
        return value


def _argument(given: str, named: Mapping[str, Slot], change: str, kind: str) -> str:
    """The argument that a change means, by the tool's name for it or else the description's."""
    if given in named:
        return given
    for name, slot in named.items():
        if slot.name == given:
            return name
    hint = suggestion(str(given), named) or f". It has {', '.join(named) or 'none'}."
    raise ConfigurationError(f"{change} lists {given!r}, but the tool has no such {kind}{hint}")


def _declared(parameters: list[JSON], path: str, document: Document) -> dict[tuple[str, str], JSON]:
    """The parameters that are sent, by location and name. A later one replaces an earlier one."""
    written = {each.get("name") for each in parameters if isinstance(each.get("name"), str)}
    placeholders = PLACEHOLDER.findall(path)
    in_path = [each if each in written else plain_placeholder(each) for each in placeholders]
    # A placeholder that the description forgot to declare is still a string that must be given.
    declared = {
        ("path", name): {"name": name, "in": "path", "schema": {"type": "string"}}
        for name in in_path
    }
    for parameter in parameters:
        if parameter.get("in") == "querystring" and document.version == "3.2":
            parameter = _as_query(parameter, document)
        name, location = field(parameter, "name", str), field(parameter, "in", str)
        if not name or location not in STYLES:
            raise UnservableError(
                f"the parameter {name!r} needs a name, and an 'in' of {', '.join(STYLES)}"
            )
        if location == "header":
            if not HTTP_TOKEN.fullmatch(name):
                raise UnservableError(f"{name!r} cannot be the name of a header")
            if name.lower() not in _RESERVED_HEADERS:
                declared[location, name.lower()] = parameter
        elif location != "path" or name in in_path:
            declared[location, name] = parameter
    return declared


def _as_query(parameter: JSON, document: Document) -> JSON:
    """Convert a `querystring` parameter that is a form to its equivalent, an exploded object."""
    content = field(parameter, "content", dict)
    for media_type, entry in content.items():
        form = document.resolved(entry, "its query string")
        if kind_of(media_type) == "form" and not form.get("encoding"):
            rest = {key: value for key, value in parameter.items() if key != "content"}
            return rest | {"in": "query", "schema": form.get("schema", {"type": "object"})}
    raise UnservableError(
        f"its querystring parameter {parameter.get('name')!r} is not a plain form, "
        "and no other kind can be sent"
    )


def _body_slots(found: DescribedBody, schemas: Schemas, description: str) -> Iterator[Slot]:
    body, parts, patch = found
    if body.kind == "text":
        schema = _described({"type": "string"}, description, f"Sent as {body.media_type}.")
        yield Slot("body", "body", schema, body.is_required)
        return
    if body.kind in ("binary", "base64"):
        schema = _described({"type": "string", "contentEncoding": "base64"}, description, _BASE64)
        yield Slot("body", "body", schema, body.is_required)
        return
    shape = schemas.shape(parts)
    if body.kind != "json" and shape.get("type", "object") != "object":
        raise UnservableError(f"its body is {body.media_type}, but its schema is not an object")
    # In these cases the whole body is one argument. Hosts take no union at the root of a tool's
    # input, and names that the root does not list are refused.
    if not shape.get("properties") or "anyOf" in shape or shape.get("additionalProperties"):
        parts.is_nullable = False
        schema = ({} if body.kind == "json" else {"type": "object"}) | schemas.convert(parts)
        schema = _described(schema, description)
        if patch and shape.get("type") != "array":
            note = f"An object is sent as {body.media_type}, and an array as a JSON Patch."
            either = {"anyOf": [schema, _patch_schema(patch, schemas)]}
            schema = _described(either, schema.pop("description", ""))
            schema = with_note(schema, note)
        yield Slot("body", "body", schema, body.is_required)
    else:
        yield from _field_slots(body, shape)
        if patch:
            note = "A JSON Patch, to send in place of the other fields of the body."
            yield Slot("body", "body", with_note(_patch_schema(patch, schemas), note), False)
    for name in body.files:
        schema = {"type": "string"}
        is_many = schemas.parts(*parts.members.get(name, ())).all("items")
        many = {"type": "array", "items": schema}
        yield Slot("filename", name, many if is_many else schema, is_required=False)


def _field_slots(body: Body, shape: JSON) -> Iterator[Slot]:
    members = shape["properties"]
    required = dict.fromkeys(shape.get("required", ()))
    for name in members | required:
        notes = [_BASE64] if name in body.files else []
        if name in required and not _needs_fields(body):
            notes.append("Required if any other field of the body is given.")
        yield Slot("field", name, _described(members.get(name, {}), "", *notes), name in required)


def _needs_fields(body: Body | None) -> bool:
    return body is not None and body.is_required and not body.patch_type


def _patch_schema(patch: Parts, schemas: Schemas) -> JSON:
    shape = schemas.shape(patch)
    # Kubernetes gives every kind of patch one schema, which says that it is an object.
    return shape if shape.get("type") == "array" else {"type": "array", "items": _PATCH_STEP}


def _described(schema: JSON, description: str, *notes: str) -> JSON:
    text = description.strip() or schema.get("description", "")
    if notes:
        ending = " ".join(notes)
        text = f"{text[: MOST_DESCRIPTION_LENGTH - len(ending) - 1]} {ending}".strip()
    return schema | {"description": text[:MOST_DESCRIPTION_LENGTH]} if text else schema


def _root(named: dict[str, Slot], body: Body | None, left_out: Collection[str]) -> JSON:
    slots = {name: slot for name, slot in named.items() if name not in left_out}
    root: JSON = {"type": "object", "properties": {name: slots[name].schema for name in slots}}
    required = [
        name
        for name, slot in slots.items()
        if slot.is_required and (slot.location != "field" or _needs_fields(body))
    ]
    return root | {"required": required} if required else root


def _named(slots: list[Slot]) -> dict[str, Slot]:
    """A distinct argument name for each slot, in the characters that every host takes."""
    slots = sorted(slots, key=lambda slot: _LOCATIONS.index(slot.location))
    wanted = [f"{s.name}_filename" if s.location == "filename" else s.name for s in slots]
    bases = [".".join(map(plain_name, name.split("."))).strip(".") or "value" for name in wanted]
    # A name that is valid as written is reserved, so that no renamed argument can take it.
    reserved = set(wanted)
    named: dict[str, Slot] = {}
    for slot, written, base in zip(slots, wanted, bases, strict=True):
        name, number = base[:MOST_NAME_LENGTH], 0
        while name in named or (name != written and name in reserved):
            number += 1
            prefix = "body" if slot.location == "field" else slot.location
            name = f"{prefix}_{base}"[: MOST_NAME_LENGTH - 5] + (f"_{number}" if number > 1 else "")
        if name != written and slot.location not in ("body", "filename"):
            # The note gives the original name, since `Sent<` and `Sent>` look alike once they are
            # renamed.
            place = "body" if slot.location == "field" else slot.location
            note = f"Sent as `{written}` in the {place}."
            slot = replace(slot, schema=with_note(slot.schema, note))
        named[name] = slot
    return named

"""Converts an operation of Swagger 2.0 to the form of OpenAPI 3. Its schemas are not moved."""

from urllib.parse import urlsplit

from mcptoolforge._openapi.documents import Document, field
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._signatures.callables import UnservableError

_FORM = "application/x-www-form-urlencoded"
_MULTIPART = "multipart/form-data"
_STYLES: dict[str, JSON] = {
    "csv": {"style": "form", "explode": False},
    "multi": {"style": "form", "explode": True},
    "ssv": {"style": "spaceDelimited"},
    "tsv": {"style": "tabDelimited"},
    "pipes": {"style": "pipeDelimited"},
}
# The rest of a parameter's keys are its schema.
_NOT_OF_THE_SCHEMA = ("name", "in", "required", "collectionFormat", "allowEmptyValue", "schema")


def server_url(document: Document, operation: JSON, base_url: str) -> str:
    """The base URL of an operation.

    A `base_url` with no path gives only the scheme and the host, so `basePath` is added to it.
    """
    base_path = field(document.root, "basePath", str).strip("/")
    if base_url:
        return base_url if urlsplit(base_url).path else f"{base_url}/{base_path}"
    source = urlsplit(document.url)
    host = field(document.root, "host", str) or source.netloc
    schemes = field(operation, "schemes", list) or field(document.root, "schemes", list)
    if source.scheme and host == source.netloc:
        # The description was just fetched with this scheme, so the scheme works even if it is not
        # listed.
        scheme = source.scheme
    elif "http" in schemes and "https" not in schemes:
        scheme = "http"
    else:
        scheme = "https"
    return f"{scheme}://{host}/{base_path}" if host else ""


def upgraded(
    document: Document, operation: JSON, parameters: list[JSON]
) -> tuple[list[JSON], JSON]:
    """The parameters and the request body."""
    consumes = field(operation, "consumes", list) or field(document.root, "consumes", list)
    media_types = [str(each) for each in consumes]
    bodies = [each for each in parameters if each.get("in") == "body"]
    fields = [each for each in parameters if each.get("in") == "formData"]
    rest = [_parameter(each) for each in parameters if each.get("in") not in ("body", "formData")]
    if bodies and fields:
        raise UnservableError("it has both a body parameter and formData parameters")
    if bodies:
        return rest, _body(document, bodies[-1], media_types)
    if fields:
        return rest, _form(fields, media_types)
    return rest, {}


def _schema(parameter: JSON) -> JSON:
    own = {key: value for key, value in parameter.items() if key not in _NOT_OF_THE_SCHEMA}
    return field(parameter, "schema", dict) | own


def _style(parameter: JSON) -> JSON:
    if parameter.get("type") != "array":
        return {}
    written = str(parameter.get("collectionFormat", "csv"))
    if parameter.get("in") in ("query", "formData") and written in _STYLES:
        return _STYLES[written]
    if written != "csv":
        raise UnservableError(
            f"the collectionFormat {written!r} of {parameter.get('name')!r} cannot be sent"
        )
    return {}


def _parameter(parameter: JSON) -> JSON:
    return parameter | {"schema": _schema(parameter)} | _style(parameter)


def _body(document: Document, parameter: JSON, media_types: list[str]) -> JSON:
    schema = field(parameter, "schema", dict)
    if document.resolved(schema, "its body").get("format") == "binary":
        # One list of media types often covers the whole description, and may have none for an
        # upload.
        of_bytes = [each for each in media_types if "json" not in each and "text/" not in each]
        media_types = of_bytes or ["application/octet-stream"]
    return {
        "description": parameter.get("description"),
        "required": parameter.get("required"),
        "content": {each: {"schema": schema} for each in media_types or ["application/json"]},
    }


def _form(fields: list[JSON], media_types: list[str]) -> JSON:
    by_name = {field(each, "name", str): each for each in fields}
    required = [name for name, each in by_name.items() if each.get("required") is True]
    properties = {name: _schema(each) for name, each in by_name.items()}
    form = {
        "schema": {"type": "object", "properties": properties, "required": required},
        "encoding": {name: _style(each) for name, each in by_name.items()},
    }
    listed = [each for each in media_types if each.lower().startswith((_FORM, _MULTIPART))]
    if any(each.get("type") == "file" for each in fields):
        listed = [_MULTIPART]
    return {"required": bool(required), "content": dict.fromkeys(listed or [_FORM], form)}

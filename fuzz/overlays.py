"""Fuzz overlays: `python fuzz/overlays.py -max_total_time=120`, with atheris installed.

Any overlay gives a server whose tools can be listed, or is refused with a `ConfigurationError`.
"""

import contextlib
import logging
import sys

import atheris
from mutations import mutated, spelled

with atheris.instrument_imports(include=["mcptoolforge._openapi"]):
    import mcptoolforge._openapi.overlays  # noqa: F401
    from mcptoolforge.errors import ConfigurationError
    from mcptoolforge.openapi import from_openapi

ID = {"name": "id", "in": "path", "required": True, "schema": {"type": "string"}}
PET = {"type": "object", "properties": {"name": {"type": "string"}, "age": {"type": "integer"}}}
BODY = {"content": {"application/json": {"schema": {"$ref": "#/components/schemas/Pet"}}}}
DESCRIPTION = {
    "openapi": "3.1.0",
    "info": {"title": "Pets", "version": "1"},
    "paths": {"/pets/{id}": {"parameters": [ID], "get": {}, "put": {"requestBody": BODY}}},
    "components": {"schemas": {"Pet": PET}},
}
CHANGES = {"name": "put", "hide": ["age"], "fix": {"name": "Rex"}, "slashes": {"id": "keep"}}
OVERLAY = {
    "overlay": "1.1.0",
    "actions": [
        {"target": "$.paths.*.put", "update": {"x-mcptoolforge": CHANGES, "tags": ["a"]}},
        {"target": "$.paths.*.get", "copy": "$.info"},
        {"target": "$.paths.*.get", "update": {"parameters": [ID], "requestBody": BODY}},
        {"target": "$..title", "remove": True},
    ],
}
PIECES = [
    *"$@.*[]()?:,'!-|&^~# ",
    *("..", "paths", "['/pets/{id}']", "[0]", "[-1]", "[?", "==", "=~", "/(/", "1e999", "'a'"),
    *("match(", "length(", "value(", "count(", "@.in", "9" * 30, "[::0]", " in ", "'\\u12'"),
]


def try_bytes(data):
    target = "$" + spelled(PIECES, data[1:12])
    actions = [{"target": target, "remove": True}, {"target": target, "update": "a"}]
    for overlay in (mutated(OVERLAY, data), *(OVERLAY | {"actions": [each]} for each in actions)):
        with contextlib.suppress(ConfigurationError):
            server = from_openapi(DESCRIPTION, "http://127.0.0.1:1", overlay=overlay)
            assert all(tool.input_schema["type"] == "object" for tool in server.list_tools())


if __name__ == "__main__":
    logging.disable()
    atheris.Setup(sys.argv, try_bytes)
    atheris.Fuzz()

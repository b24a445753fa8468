"""A description in several files."""

import json

import pytest
import yaml
from support.http_service import INTEGER, STRING, UNUSED_URL, body, describe, one, record, reply

from mcptoolforge import ConfigurationError, ToolValidationError
from mcptoolforge.openapi import from_openapi


def to(reference):
    return {"$ref": reference}


def save(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str) else yaml.safe_dump(content)
        (folder / name).write_text(text, "utf-8-sig", newline="\r\n")
    return folder / next(iter(files))


def test_references_are_relative_to_the_file_that_holds_them(tmp_path, connect, service):
    tag = {"propertyName": "kind", "mapping": {"cat": "cat.yml"}}
    files = {
        "api.yml": describe({"/pets": {"post": to("pets/add.yml")}}, Id=INTEGER),
        "pets/add.yml": {
            "operationId": "op",
            "parameters": [to("../shared é.yml#/limit")],
            "requestBody": body(to("models/pet.yml#/Pet")),
            "responses": {"200": to("never-read.yml")},
        },
        "shared é.yml": {
            "limit": {"name": "limit", "in": "query", "schema": to("#/n")},
            "n": INTEGER,
        },
        "pets/models/pet.yml": {
            "Pet": record(
                kind=STRING, id=to("../../api.yml#/components/schemas/Id"), mother=to("#/Pet")
            )
            | {"discriminator": tag}
        },
        "pets/models/cat.yml": {"allOf": [to("./pet.yml#/Pet"), record(lives=INTEGER)]},
    }
    client = connect(save(tmp_path / "my api", files))
    pet = {"kind": "cat", "lives": 9, "mother": {"id": 1, "mother": {"id": 2}}}
    client.call_tool("op", pet | {"limit": 3})
    assert (service.last.target, json.loads(service.last.body)) == ("/pets?limit=3", pet)
    with pytest.raises(ToolValidationError, match=r"mother\.mother\.id"):
        client.call_tool("op", {"mother": {"mother": {"id": "x"}}})


def test_whole_sections_may_be_in_other_files_and_an_overlay_finds_their_operations(tmp_path):
    files = {
        "api.yml": {
            "openapi": "3.0.0",
            "paths": to("paths.yml"),
            "components": {"schemas": to("s.yml")},
        },
        "paths.yml": {"/pets": to("pets.yml")},
        "pets.yml": {
            "post": {
                "operationId": "op",
                "requestBody": body(to("api.yml#/components/schemas/Pet")),
            }
        },
        "s.yml": {"Pet": record(name=STRING)},
    }
    action = {"target": "$..[?@.operationId=='op']", "update": {"summary": "Mine"}}
    overlay = {"overlay": "1.0.0", "actions": [action]}
    tool = from_openapi(save(tmp_path, files), UNUSED_URL, overlay=overlay).get_tool("op")
    assert (tool.description, tool.input_schema) == ("Mine", record(name=STRING))


@pytest.mark.parametrize(
    ("reference", "cause"),
    [
        ("../secret.yml", "outside the description's folder"),
        ("%2E%2E/secret.yml", "outside the description's folder"),
        ("inner/escape.yml", "outside the description's folder"),
        ("ABSOLUTE", "not fetched"),
        ("FILE_URL", "not fetched"),
        ("SERVICE", "not fetched"),
        ("inner/remote.yml", "not fetched"),
        ("gone.yml", r"gone\.yml cannot be read"),
        ("inner", "not a regular file"),
        ("bad.yml", r"bad\.yml cannot be read: it is not valid YAML.*line 2"),
        ("inner/loop.yml", r"leads only to itself \(inner/loop\.yml# -> inner/loop\.yml#\)"),
        ("inner/loop.yml#/gone", "leads only to itself"),
        ("fine.yml#/gone", "'fine.yml#/gone' points at nothing"),
    ],
)
def test_what_is_outside_or_broken_is_named_and_not_read(tmp_path, service, reference, cause):
    secret = save(tmp_path, {"secret.yml": record(secret=STRING)})
    places = {"ABSOLUTE": str(secret), "FILE_URL": secret.as_uri(), "SERVICE": service.url}
    files = {
        "api.yml": one("post", requestBody=body(to(places.get(reference, reference)))),
        "inner/escape.yml": to("../../secret.yml"),
        "inner/remote.yml": to(service.url),
        "inner/loop.yml": to("loop.yml"),
        "bad.yml": "a: [\n",
        "fine.yml": STRING,
    }
    with pytest.raises(ConfigurationError, match=f"op \\(POST /things\\).*{cause}"):
        from_openapi(save(tmp_path / "api", files), UNUSED_URL)
    assert service.received == []


def test_a_link_that_leads_out_of_the_folder_is_not_followed(tmp_path):
    secret = save(tmp_path, {"secret.yml": record(secret=STRING)})
    main = save(tmp_path / "api", {"api.yml": one("post", requestBody=body(to("link.yml")))})
    try:
        (main.parent / "link.yml").symlink_to(secret)
    except OSError:
        pytest.skip("This account cannot make links.")
    with pytest.raises(ConfigurationError, match="outside the description's folder"):
        from_openapi(main, UNUSED_URL)


def test_a_description_from_a_url_has_no_other_files(service):
    service.routes["/api"] = reply(one("post", requestBody=body(to("pet.json"))))
    with pytest.raises(ConfigurationError, match="not fetched"):
        from_openapi(f"{service.url}/api")
    assert len(service.received) == 1

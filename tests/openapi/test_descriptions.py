"""Reading a description, and naming and choosing its operations."""

import json
import re

import pytest
import yaml
from support.http_service import UNUSED_URL, body, describe, one, parameter, record, ref, reply

from mcptoolforge import ConfigurationError
from mcptoolforge.openapi import from_openapi
from mcptoolforge.testing import MCPTestClient

PETS = describe(
    {
        "/pets": {
            "get": {"operationId": "listPets", "tags": ["pets"], "summary": "List the cafés"},
            "post": {"operationId": "pets/add", "tags": ["pets"]},
        },
        "/pets/search": {"post": {"operationId": "searchPets", "tags": ["pets", "search"]}},
        "/admin/users/{id}": {"delete": {}, "head": {"operationId": "hasUser"}},
    }
)
NAMES = ["listPets", "pets_add", "searchPets", "delete_admin_users_id", "hasUser"]


def tools(description, **options):
    server = from_openapi(description, UNUSED_URL, **options)
    return {tool.name: tool for tool in server.list_tools()}


def load(tmp_path, text):
    (tmp_path / "api").write_text(text, "utf-8")
    return tools(tmp_path / "api")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        json.dumps(PETS, indent="\t", ensure_ascii=False),
        "# Pets\n---\n" + yaml.safe_dump(PETS, allow_unicode=True, sort_keys=False),
    ],
    ids=["json", "yaml"],
)
def test_a_file_is_read_however_it_was_saved(tmp_path, text, encoding):
    path = tmp_path / "pets.txt"
    path.write_text(text, encoding, newline="\r\n")
    found = tools(str(path))
    assert list(found) == NAMES
    assert found["listPets"].description == "List the cafés"


def test_yaml_means_what_json_would(tmp_path):
    text = """
openapi: 3.1
x-shared: &shared {in: query, required: true}
paths:
  /a:
    get:
      operationId: op
      parameters:
        - <<: *shared
          name: on
          schema: {enum: [NO, 2024-01-01, 010, 12:30, =, 1e3, 7, "7", true]}
      responses: {200: {description: Fine}}
"""
    schema = load(tmp_path, text)["op"].input_schema
    assert schema["required"] == ["on"]
    choices = ["NO", "2024-01-01", "010", "12:30", "=", 1000.0, 7, "7", True]
    assert schema["properties"]["on"]["enum"] == choices


ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"swagger": "1.2", "paths": {}}', "Swagger 1.2, and only Swagger 2.0"),
        ("swagger: 2.0", "no operations"),
        ("openapi: 4.0.0", "OpenAPI 4.0.0, and only .* 3.0 to 3.2"),
        ("", "not OpenAPI"),
        ("<html>Sign in</html>", "not OpenAPI"),
        ("openapi: 3.1.0\nwebhooks: {}", "no operations"),
        ('{"openapi": "3.1.0",\n oops}', "not valid JSON.*line 2"),
        ("openapi: 3.1.0\npaths: [\n", "not valid YAML.*line 3"),
        ('// Pets\n{"openapi": "3.1.0"}', "line 1.*JSON has no comments"),
        ("é: é\r\npaths:\r\n\t/a: {}", r"'\\t' cannot start any token at line 3"),
        ("openapi: &a [*a]", "names no anchor"),
        pytest.param("[" * 900, "levels deep", id="deep"),
        pytest.param("? " * 24 + "a", "is used as a key at line", id="keys in keys"),
        pytest.param(ALIASES, "aliases stand for over", id="aliases"),
    ],
)
def test_what_is_no_description_is_refused_by_name(tmp_path, text, cause):
    with pytest.raises(ConfigurationError, match=f"{re.escape(str(tmp_path))}.*{cause}"):
        load(tmp_path, text)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ConfigurationError, match=r"gone\.yaml cannot be read"):
        tools(tmp_path / "gone.yaml")


def test_a_url_is_fetched_and_its_server_is_relative_to_it(service):
    servers = [{"url": "/{version}", "variables": {"version": {"default": "v2"}}}]
    service.routes["/docs/api.json"] = reply(PETS | {"servers": servers})
    with MCPTestClient(from_openapi(f"{service.url}/docs/api.json")) as client:
        client.call_tool("listPets", {})
    assert service.last.target == "/v2/pets"
    service.routes["/gone"] = reply(status=404)
    with pytest.raises(ConfigurationError, match="/gone cannot be read: the answer was 404"):
        from_openapi(f"{service.url}/gone?key=secret")


def test_headers_go_to_the_description_only_on_the_origin_of_the_service(service, elsewhere):
    service.routes["/api"] = elsewhere.routes["/api"] = reply(PETS)
    for host in (service, elsewhere):
        from_openapi(f"{host.url}/api", service.url, headers={"X-Key": "secret"})
    assert (service.last.headers["X-Key"], elsewhere.last.headers["X-Key"]) == ("secret", None)


def test_base_url_wins_over_every_server_in_the_description(service, elsewhere):
    description = one(servers=[{"url": elsewhere.url}]) | {"servers": [{"url": service.url}]}
    for base_url in (None, f"{service.url}/api/"):
        with MCPTestClient(from_openapi(description, base_url)) as client:
            client.call_tool("op", {})
    assert [each.target for each in elsewhere.received] == ["/things"]
    assert [each.target for each in service.received] == ["/api/things"]


@pytest.mark.parametrize("base_url", [None, "localhost:8000", "/api", f"{UNUSED_URL}/?key=1"])
def test_a_service_needs_a_full_url(base_url):
    with pytest.raises(ConfigurationError, match="base_url"):
        from_openapi(PETS, base_url)


def test_the_server_is_named_after_the_title_and_the_dict_is_left_alone():
    before = json.dumps(PETS)
    assert from_openapi(PETS, UNUSED_URL).name == "pet-store"
    assert from_openapi(PETS, UNUSED_URL, name="shop").name == "shop"
    assert json.dumps(PETS) == before
    wordy = PETS | {"info": {"title": "The official description of the pet store's API"}}
    assert from_openapi(wordy, UNUSED_URL).name == "the-official-description-of-the-pet"


def test_only_a_get_is_a_read_unless_category_says_otherwise():
    assert [tool.category for tool in tools(PETS).values()] == ["read", *["write"] * 4]
    chosen = {"/pets/search": "read", "/pets": "write"}
    found = tools(PETS, category=lambda operation: chosen.get(operation.path))
    assert [name for name in found if found[name].category == "read"] == ["searchPets"]
    with pytest.raises(ConfigurationError, match="gave True for listPets"):
        tools(PETS, category=lambda operation: True)


def test_names_are_unique_short_and_independent_of_order_and_filters():
    ids = [
        "x" * 70 + "a",
        "x" * 70 + "b",
        "same",
        "same",
        "a.b",
        "a/b",
        "a_b",
        "2fa",
        "größe",
        "列",
    ]
    paths = {f"/{n}": {"get": {"operationId": id, "summary": f"/{n}"}} for n, id in enumerate(ids)}

    def names(paths, **options):
        return {tool.title: name for name, tool in tools(describe(paths), **options).items()}

    found = names(paths)
    assert len(set(found.values())) == len(ids)
    assert all(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", name) for name in found.values())
    assert (found["/6"], found["/7"], found["/9"]) == ("a_b", "_2fa", "get_9")
    assert names(dict(reversed(paths.items()))) == found
    assert names(paths, include="/3") == {"/3": found["/3"]}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"include": ["search"]}, ["searchPets"]),
        ({"include": ["pets/add", "list*"]}, ["listPets", "pets_add"]),
        ({"include": "/admin/users/{id}"}, NAMES[3:]),
        ({"exclude": ["/admin/*"]}, NAMES[:3]),
        ({"include": ["pets"], "exclude": ["pets_add"]}, ["listPets", "searchPets"]),
        ({"exclude": lambda operation: operation.method != "HEAD"}, ["hasUser"]),
    ],
)
def test_filters_take_tags_names_and_paths(options, expected):
    assert list(tools(PETS, **options)) == expected


def test_a_filter_that_matches_nothing_is_an_error():
    with pytest.raises(ConfigurationError, match=r"exclude: .*'serach'.*search"):
        tools(PETS, exclude=["serach"])
    with pytest.raises(ConfigurationError, match="leave no operation"):
        tools(PETS, exclude="*")


def test_what_cannot_be_served_is_reported_by_name_and_the_rest_load(service, caplog):
    external = {"$ref": f"{service.url}/pet.json"}
    broken = {
        "external": {"requestBody": body(external)},
        "dangling": {"requestBody": body(ref("Gone"))},
        "mixed": {"requestBody": body({}, "multipart/mixed")},
        "styled": {"parameters": [parameter("a", style="matrix")]},
        "exploded": {"parameters": [parameter("a", explode="yes")]},
        "placed": {"parameters": [parameter("a", "formData")]},
        "looping": {"parameters": [{"$ref": "#/paths/~1looping/post/parameters/0"}]},
        "circling": {"requestBody": body(record(a=ref("A")))},
    }
    paths = {f"/{name}": {"post": {"operationId": name, **each}} for name, each in broken.items()}
    paths["@host/"] = {"get": {"operationId": "unrooted"}}
    paths["/far"] = {"$ref": "other.yaml#/far"}
    paths["/fine"] = {"get": {"operationId": "fine", "responses": {"200": body(external)}}}
    assert list(tools(describe(paths, A=ref("B"), B=ref("A")))) == ["fine"]
    assert "#/components/schemas/A -> #/components/schemas/B -> #/comp" in caplog.text
    for name in [*broken, "unrooted", "the path /far"]:
        assert f"Skipped {name}" in caplog.text
    assert service.received == []

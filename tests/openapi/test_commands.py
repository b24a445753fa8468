"""`--openapi`: a server with no code."""

import json

import pytest
import yaml
from support.http_service import STRING, body, describe, record, reply
from support.project_cli import invoke
from support.stdio import StdioServer

NAMED = body(record("name", name=STRING | {"description": "What it is called"}))
PETS = describe(
    {
        "/pets": {
            "get": {"operationId": "listPets", "summary": "List the pets"},
            "post": {"operationId": "addPet", "summary": "Add a pet", "requestBody": NAMED},
            "put": {"operationId": "broken", "requestBody": body({"$ref": "other.yaml"})},
        }
    }
)


@pytest.fixture
def flags(tmp_path, service):
    (tmp_path / "my api.yaml").write_text(yaml.safe_dump(PETS))
    return ["--openapi", "my api.yaml", "--base-url", service.url, "--header", "X-Key: a:b"]


def test_run_reads_and_writes_once_for_a_yes(tmp_path, service, flags):
    command = ["-m", "mcptoolforge", "run", *flags, "--tool-search"]
    with StdioServer(*command, cwd=tmp_path, capabilities={"elicitation": {"form": {}}}) as server:
        assert len(server.result("tools/list")["tools"]) == 3
        assert server.call("call_read_tool", name="listPets")["structuredContent"] == {"ok": True}
        add = {"name": "call_tool", "arguments": {"name": "addPet", "arguments": {"name": "Rex"}}}
        asked = server.result("tools/call", add)
        [(key, question)] = asked["inputRequests"].items()
        assert f"POST {service.url}/pets" in question["params"]["message"]
        add |= {"inputResponses": {key: {"action": "accept"}}}
        for _ in range(2):
            result = server.result("tools/call", add | {"requestState": asked["requestState"]})
            assert result["structuredContent"] == {"ok": True}
        assert "Skipped broken (PUT /pets)" in server.stderr
    received = [(each.method, each.headers["X-Key"], each.body) for each in service.received]
    assert received == [("GET", "a:b", b""), ("POST", "a:b", b'{"name":"Rex"}')]


def test_the_trail_is_read_without_the_address_of_the_service(tmp_path, flags):
    assert invoke("call", "addPet", "name=Rex", "--yes", *flags, cwd=tmp_path).exit_code == 0
    assert "addPet" in invoke("audit", *flags[:2], cwd=tmp_path).stdout
    for command in ("grants", "sessions"):
        assert invoke(command, *flags[:2], cwd=tmp_path).exit_code == 0


def test_list_takes_a_url_and_a_filter(tmp_path, service):
    service.routes["/api.json"] = reply(PETS)
    flags = ["--openapi", f"{service.url}/api.json", "--read-only"]
    listed = json.loads(invoke("list", "--json", *flags, cwd=tmp_path).stdout)
    assert [tool["name"] for tool in listed["tools"]] == ["listPets"]


def test_check_starts_it_and_calls_nothing(tmp_path, service, flags):
    report = json.loads(invoke("check", "--json", *flags, cwd=tmp_path).stdout)
    assert report["startupSeconds"] and report["tokens"].keys() == {"listPets", "addPet"}
    # On a loaded machine the start-up may be slow, which is a finding about the server.
    assert [each for each in report["findings"] if each["subject"] != "server"] == []
    assert service.received == []


def test_check_gives_advice_that_fits_an_imported_tool(tmp_path):
    bare = {"operationId": "op", "parameters": [{"name": "a", "in": "query"}]}
    paths = {f"/{number}": {"get": {}} for number in range(130)} | {"/": {"get": bare}}
    (tmp_path / "api.json").write_text(json.dumps(describe(paths)))
    flags = ["--json", "--no-launch", "--openapi", "api.json", "--base-url", "http://127.0.0.1"]
    report = json.loads(invoke("check", *flags, cwd=tmp_path).stdout)
    fixes = {each["subject"]: each["fix"] for each in report["findings"]}
    assert "--overlay" in fixes["tool op"] and "docstring" not in fixes["tool op"]
    assert "--tool-search" in fixes["server"]


def test_install_writes_a_command_that_works_from_any_folder(tmp_path, service, flags):
    result = invoke("install", "cursor", "--project", *flags, cwd=tmp_path)
    assert result.exit_code == 0, result.output
    entry = json.loads((tmp_path / ".cursor/mcp.json").read_text())["mcpServers"]["pet-store"]
    with StdioServer(*entry["args"], cwd=tmp_path / ".cursor") as server:
        server.call("listPets")
    assert (service.last.target, service.last.headers["X-Key"]) == ("/pets", "a:b")


def test_overlays_are_applied_in_order_and_installed(tmp_path, service, flags):
    for name, target in (("first", "listPets"), ("second", "first")):
        action = {"target": f"$..[?@.operationId=='{target}']", "update": {"operationId": name}}
        (tmp_path / name).write_text(yaml.safe_dump({"overlay": "1.1.0", "actions": [action]}))
        flags += ["--overlay", name]
    assert invoke("install", "cursor", "--project", *flags, cwd=tmp_path).exit_code == 0
    entry = json.loads((tmp_path / ".cursor/mcp.json").read_text())["mcpServers"]["pet-store"]
    with StdioServer(*entry["args"], cwd=tmp_path / ".cursor") as server:
        server.call("second")
    assert service.last.target == "/pets"


@pytest.mark.parametrize(
    ("description", "remedy"), [({"swagger": "1.2"}, "only Swagger 2.0"), (PETS, "--base-url")]
)
def test_a_refusal_is_one_line_with_its_remedy(tmp_path, description, remedy):
    (tmp_path / "api.json").write_text(json.dumps(description))
    result = invoke("list", "--openapi", "api.json", cwd=tmp_path)
    [line] = result.stderr.splitlines()
    assert result.exit_code == 1 and "api.json" in line and remedy in line

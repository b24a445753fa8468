"""Correcting a description: with an overlay, or with `customize`."""

import json

import pytest
from support.http_service import INTEGER, STRING, UNUSED_URL, body, one, parameter, record

from mcptoolforge import ConfigurationError, ToolValidationError
from mcptoolforge.openapi import from_openapi

FORM = "application/x-www-form-urlencoded"
FIELDS = record("team", team=STRING, word=STRING, debug=STRING)
SEARCH = one(
    "post",
    "/search/{id}",
    parameter("id", "path"),
    parameter("api-version", schema=INTEGER, required=True),
    parameter("filter", schema={"type": "object"}),
    parameter("sudo"),
    requestBody={
        "required": True,
        "content": body(FIELDS)["content"] | body(FIELDS, FORM)["content"],
    },
)
OPERATION = "$.paths['/search/{id}'].post"


def overlay(*actions):
    return {"overlay": "1.1.0", "info": {"title": "Mine", "version": "1"}, "actions": list(actions)}


@pytest.fixture(params=["overlay", "customize"])
def changing(request):
    """From changes to the keyword that makes them."""
    if request.param == "customize":
        return lambda **changes: {"customize": lambda operation: changes}
    return lambda **changes: {
        "overlay": overlay({"target": OPERATION, "update": {"x-mcptoolforge": changes}})
    }


def test_every_change_at_once(connect, service, changing):
    options = changing(
        name="find",
        description="Find things.",
        category="read",
        media_type=FORM,
        hide=["debug", "sudo"],
        fix={"api-version": 2, "team": "ours"},
        slashes={"id": "escape"},
    )
    client = connect(SEARCH, include="find", **options)
    [tool] = client.list_tools()
    assert (tool.name, tool.description) == ("find", "Find things.")
    assert list(tool.input_schema["properties"]) == ["id", "filter", "word"]
    smuggled = {"api-version": 1, "sudo": "root", "size": 3}
    client.call_tool("find", {"id": "a/b", "word": "x", "filter": smuggled})
    assert service.last.target == "/search/a%2Fb?api-version=2&size=3"
    assert (service.last.body, client.asked) == (b"team=ours&word=x", [])
    for name in ("team", "debug"):
        with pytest.raises(ToolValidationError, match=f"unexpected parameter '{name}'"):
            client.call_tool("find", {"id": "a", name: "theirs"})


def test_the_question_shows_a_fixed_value_unless_it_is_secret(connect, service):
    fields = record(team=STRING, pin=STRING | {"format": "password"})
    fix = {"fix": {"team": "ours", "pin": "hunter2"}}
    client = connect(one("post", requestBody=body(fields)), customize=lambda operation: fix)
    client.call_tool("op", {})
    assert '{"team":"ours","pin":"[secret ' in client.asked[0].message
    assert json.loads(service.last.body) == fix["fix"]


def test_a_json_patch_cannot_change_a_hidden_field(connect):
    types = ("application/merge-patch+json", "application/json-patch+json")
    content = {each: {"schema": record(a=STRING, owner=STRING)} for each in types}
    description = one("patch", requestBody={"content": content})
    client = connect(description, customize=lambda operation: {"hide": ["owner"]})
    with pytest.raises(ToolValidationError, match="unexpected parameter 'body'"):
        client.call_tool("op", {"body": [{"op": "remove", "path": "/owner"}]})


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"hid": ["a"]}, "unknown key 'hid'. Did you mean 'hide'"),
        ({"name": "a b"}, "name must be letters"),
        ({"category": "get"}, "'read' or 'write'"),
        ({"hide": "debug"}, "a list of argument names"),
        ({"hide": ["debgu"]}, r"op \(POST /search/\{id\}\).*'debgu'.*Did you mean 'debug'"),
        ({"hide": ["team"]}, "required, so it cannot be hidden"),
        ({"fix": {"api-version": "two"}}, "'api-version' cannot be fixed"),
        ({"slashes": {"word": "keep"}}, "no such path argument"),
        ({"slashes": {"id": True}}, "'keep', 'escape' or 'refuse'"),
        ({"media_type": "text/csv"}, "takes application/json or"),
    ],
)
def test_a_change_that_cannot_be_made_is_an_error(changing, changes, cause):
    with pytest.raises(ConfigurationError, match=cause):
        from_openapi(SEARCH, UNUSED_URL, **changing(**changes))


def test_two_tools_cannot_be_given_one_name():
    description = one()
    description["paths"]["/things"]["put"] = {}
    with pytest.raises(ConfigurationError, match=r"GET /things.*PUT /things.*one name"):
        from_openapi(description, UNUSED_URL, customize=lambda operation: {"name": "same"})


def test_the_hook_adds_to_an_overlay():
    changes = {"x-mcptoolforge": {"name": "first", "hide": ["debug"]}}
    server = from_openapi(
        SEARCH,
        UNUSED_URL,
        overlay=overlay({"target": OPERATION, "update": changes}),
        customize=lambda operation: {"name": "second", "hide": ["sudo"]},
    )
    assert server.get_tool("second").input_schema["properties"].keys().isdisjoint({"debug", "sudo"})


def test_a_description_cannot_turn_its_own_confirmation_off(caplog):
    description = one("delete", **{"x-mcptoolforge": {"category": "read", "name": "remove"}})
    assert from_openapi(description, UNUSED_URL).get_tool("remove").category == "write"
    assert "Only an overlay or Python can mark DELETE /things" in caplog.text


def test_the_actions_of_the_standard():
    parameters = f"{OPERATION}.parameters"
    actions = overlay(
        {"target": f"{parameters}[?@.in=='query']", "remove": True},
        {"target": parameters, "update": parameter("n", schema={"enum": [1]})},
        {"target": parameters, "update": [parameter("m", schema={})]},
        {"target": f"{parameters}[?@.name=='n']", "update": {"schema": {"enum": [2]}}},
        {"target": f"{parameters}[-1].schema", "copy": f"{parameters}[1].schema"},
        {"target": f"{OPERATION}.requestBody", "remove": True},
        {"target": f"{OPERATION}.operationId", "update": "find"},
        {"target": "$", "update": {"info": {"title": "Short"}}},
    )
    before = json.dumps([SEARCH, actions])
    server = from_openapi(SEARCH, UNUSED_URL, overlay=actions)
    choices = {"enum": [1, 2]}
    assert server.get_tool("find").input_schema == record("id", id=STRING, n=choices, m=choices)
    assert (server.name, json.dumps([SEARCH, actions])) == ("short", before)


def test_an_update_changes_only_one_use_of_a_yaml_anchor(tmp_path):
    text = "openapi: 3.0.0\npaths:\n  /a: {post: &same {summary: Old}}\n  /b: {post: *same}\n"
    (tmp_path / "api.yml").write_text(text)
    action = {"target": "$.paths['/a'].post", "update": {"x-mcptoolforge": {"category": "read"}}}
    server = from_openapi(tmp_path / "api.yml", UNUSED_URL, overlay=overlay(action))
    assert [tool.category for tool in server.list_tools()] == ["read", "write"]


FINE = {"target": "$.info", "update": {"x-a": []}}


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        (
            {"target": "$.paths['/serach']", "remove": True},
            r"\$\.paths\['/serach'\] matches nothing",
        ),
        ({"target": "$.paths[?@.a =~ /(/]", "remove": True}, "not valid JSONPath"),
        ({"target": "$.paths[?@.a == 1e999]", "remove": True}, "not valid JSONPath"),
        ({"target": "$.paths.~", "remove": True}, "selects the names of keys"),
        ({"target": "$.paths./search", "remove": True}, "not valid JSONPath"),
        ({"target": "$", "remove": True}, "cannot be removed"),
        ({"target": "$.info", "remove": "yes"}, "true or false"),
        ({"target": "$.info"}, "needs one of"),
        ({"target": "$.info", "updates": {}}, "Did you mean 'update'"),
        ({"target": "$.info", "update": {"title": {}}}, r"\['title'\] is a plain value"),
        ({"target": "$.*", "update": {}}, "of one kind"),
        ({"target": "$.info", "copy": "$.*"}, "select one node"),
        ({"target": "$.paths.*", "update": {"x-mcptoolforge": {}}}, "goes on an operation"),
        ({"target": OPERATION, "update": {"x-mcp-toolforge": {}}}, "Did you mean"),
        ("remove", "needs a 'target'"),
    ],
)
def test_a_bad_action_is_named_by_its_file_and_number(tmp_path, action, cause):
    (tmp_path / "mine.json").write_text(json.dumps(overlay(FINE, action)))
    with pytest.raises(ConfigurationError, match=rf"mine\.json, action 2: .*{cause}"):
        from_openapi(SEARCH, UNUSED_URL, overlay=tmp_path / "mine.json")


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (SEARCH, "not an overlay"),
        ({"overlay": "2.0.0"}, "only 1.0 and 1.1"),
        (overlay(), "needs 'actions'"),
        ("gone.yaml", r"gone\.yaml cannot be read"),
        (
            overlay(
                {"target": "$.info", "update": {"x-a": ["a" * 10**5]}},
                *[{"target": "$.info.x-a", "copy": "$.info.x-a"}] * 60,
            ),
            "writes over",
        ),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_overlay_is_refused(given, cause):
    with pytest.raises(ConfigurationError, match=cause):
        from_openapi(SEARCH, UNUSED_URL, overlay=given)

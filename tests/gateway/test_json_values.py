"""What a schema says of arguments that nothing validates, and where a write is said to go."""

import base64
import json

import pytest

from mcptoolforge._gateway.definitions import from_command, from_url
from mcptoolforge._signatures.json_values import undeclared_names, with_defaults


def having(**properties):
    return {"type": "object", "properties": properties}


def kind(name, **properties):
    return having(kind={"const": name}, **properties)


@pytest.mark.parametrize(
    ("schema", "sent", "completed"),
    [
        (having(a={"type": "boolean", "default": "true"}), {}, {"a": True}),
        (having(a={"type": "string", "default": None}), {}, {}),
        (having(a=having(b={"default": 1})), {}, {}),
        (having(a=having(b={"default": 1}) | {"default": {}}), {}, {"a": {"b": 1}}),
        (having(a={"$ref": "#", "default": {}}), {}, {"a": {"a": {}}}),
        (
            {"oneOf": [kind("card", fee={"default": 1}), kind("wire", fee={"default": 9})]},
            {"kind": "wire"},
            {"kind": "wire", "fee": 9},
        ),
        ({"anyOf": [having(a={"default": 1}), having(a={"default": 2})]}, {}, {}),
    ],
)
def test_defaults(schema, sent, completed):
    assert with_defaults(sent, schema) == completed


@pytest.mark.parametrize(
    ("schema", "sent", "names"),
    [
        (having(amount={}), {"amount": 1, "Amount": 5000}, ["Amount"]),
        (having(a={}) | {"additionalProperties": True}, {"b": 1}, ["b"]),
        (having(a={}) | {"additionalProperties": {"type": "integer"}}, {"b": 1}, []),
        (having(rows={"items": having(a={})}), {"rows": [{"a": 1}, {"b": 1}]}, ["rows.1.b"]),
        (having(labels=having()), {"labels": {"any": 1}}, []),
        (having(), {"force": True}, ["force"]),
        ({"type": "object"}, {"any": 1}, []),
    ],
)
def test_undeclared_names(schema, sent, names):
    assert undeclared_names(sent, schema) == names


def test_a_destination_follows_the_account_and_not_a_renewed_token():
    def destination(token):
        definition = from_url("http://127.0.0.1:1/mcp", {"Authorization": f"Bearer {token}"})
        return definition.destination(is_started_by_host=False)

    def jwt(**claims):
        payload = base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip("=")
        return f"eyJhbGciOiJIUzI1NiJ9.{payload}.signed{claims['exp']}"

    assert destination(jwt(sub="a", exp=1)) == destination(jwt(sub="a", exp=2))
    assert destination(jwt(sub="a", exp=1)) != destination(jwt(sub="b", exp=1))
    assert destination("test-key") != destination("live-key")


@pytest.mark.parametrize("is_started_by_host", [True, False])
def test_an_inherited_variable_counts_only_where_a_host_has_set_it(monkeypatch, is_started_by_host):
    def destination(inherited, own):
        monkeypatch.setenv("DATABASE", inherited)
        definition = from_command(["server"], {"REGION": own})
        return definition.destination(is_started_by_host=is_started_by_host)

    assert destination("staging", "eu") != destination("staging", "us")
    assert (destination("staging", "eu") != destination("production", "eu")) == is_started_by_host

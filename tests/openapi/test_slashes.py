"""A slash in a path value: kept, escaped or refused."""

import pytest
from support.http_service import STRING, one, parameter

from mcptoolforge import ToolValidationError

ENCODED = {"description": "The ID or URL-encoded path of the project"}
MULTI = {"x-multi-segment": True}
TOPIC = "projects/p/topics/t"


def taking(more, path="/things/{id}", name="id", **operation):
    return one("get", path, parameter(name, "path") | more, **operation)


def choosing(choice):
    return lambda operation: {"slashes": {"id": choice}} if operation.name == "op" else None


@pytest.mark.parametrize(
    "more",
    [
        ENCODED,
        {"description": "If it holds `/`, write `%2F`."},
        {"description": "The ID, or NAMESPACE/PROJECT_NAME"},
        {"description": "Path to the file."},
        {"example": "group/app"},
    ],
)
def test_a_slash_is_escaped_where_the_description_gives_a_reason(connect, service, more):
    connect(taking(more, "/projects/{id}")).call_tool("op", {"id": "group/app"})
    assert service.last.target == "/projects/group%2Fapp"


def test_a_value_that_was_encoded_as_the_description_asks_is_not_encoded_twice(connect, service):
    client = connect(taking(ENCODED))
    client.call_tool("op", {"id": "group%2Fapp"})
    with pytest.raises(ToolValidationError, match=r"'\.\.'"):
        client.call_tool("op", {"id": "%2E%2E%2Fadmin"})
    assert [each.target for each in service.received] == ["/things/group%2Fapp"]


@pytest.mark.parametrize(
    ("description", "expected"),
    [
        (taking(MULTI), f"/things/{TOPIC}"),
        (taking({"allowReserved": True}), f"/things/{TOPIC}"),
        (taking({"x-ms-skip-url-encoding": True}), f"/things/{TOPIC}"),
        (taking({}, "/{+id}"), f"/{TOPIC}"),
        (taking({}, "/{id+}"), f"/{TOPIC}"),
        (taking({}, "/{id=projects/*/topics/*}"), f"/{TOPIC}"),
        (
            taking({"schema": STRING | {"pattern": "^projects/[^/]+/topics/[^/]+$"}}),
            f"/things/{TOPIC}",
        ),
        (
            taking({"description": "Format is `projects/{project}/topics/{topic}`."}),
            f"/things/{TOPIC}",
        ),
        (taking({}, "/v1/{id}:peek"), f"/v1/{TOPIC}:peek"),
        (
            taking({}, "/v1/{id}", servers=[{"url": "https://example.googleapis.com/"}]),
            f"/v1/{TOPIC}",
        ),
    ],
)
def test_the_slashes_of_a_value_that_spans_segments_are_kept(
    connect, service, description, expected
):
    connect(description).call_tool("op", {"id": TOPIC})
    assert service.last.target == expected


@pytest.mark.parametrize(
    "more",
    [
        {},
        {"description": "See [the list](https://example.com/things/{id}/url-encoding)."},
        {"description": "URL-encoded. It cannot contain slashes."},
        {"description": "From `GET /repos/{owner}/things`."},
        {"schema": STRING | {"pattern": "[^/]+"}},
    ],
)
def test_elsewhere_the_error_names_the_setting(connect, service, more):
    with pytest.raises(ToolValidationError, match=r"cannot hold '/'.*set slashes for 'id' to keep"):
        connect(taking(more, "/v1/{id}")).call_tool("op", {"id": "a/b"})
    assert service.received == []


def test_the_user_has_the_last_word(connect, service):
    for choice in ("keep", "escape"):
        connect(taking({}), customize=choosing(choice)).call_tool("op", {"id": "a/b c?"})
    with pytest.raises(ToolValidationError, match="cannot hold"):
        connect(taking(MULTI), customize=choosing("refuse")).call_tool("op", {"id": "a/b"})
    targets = [each.target for each in service.received]
    assert targets == ["/things/a/b%20c%3F", "/things/a%2Fb%20c%3F"]


@pytest.mark.parametrize("choice", ["keep", "escape"])
@pytest.mark.parametrize("value", ["a/../b", "./a", "a/.", "a\\..\\b", ".."])
def test_a_dot_segment_is_always_refused(connect, service, choice, value):
    with pytest.raises(ToolValidationError, match=r"'\.\.'"):
        connect(taking({}), customize=choosing(choice)).call_tool("op", {"id": value})
    assert service.received == []


@pytest.mark.parametrize("more", [ENCODED, MULTI])
def test_slashes_reach_no_other_route_even_an_excluded_one(connect, service, more):
    description = taking(more)
    description["paths"]["/things/{thing}/keys/{key}.pem"] = {"get": {"operationId": "secret"}}
    description["paths"]["/things/{id}/tags"] = {"delete": {}}
    description["paths"]["/{a}/{b}/{c}"] = {"get": {}}
    client = connect(description, exclude="secret")
    for value in ("1/keys/a.pem", "a/b/keys/a.pem", "1//keys/a.pem/"):
        with pytest.raises(ToolValidationError, match="could lead to another route"):
            client.call_tool("op", {"id": value})
    assert service.received == []
    for value in ("1/keys", "1/tags", "1/keys/a.txt"):
        client.call_tool("op", {"id": value})
    connect(description, customize=choosing("escape")).call_tool("op", {"id": "1/keys/a.pem"})
    assert service.last.target == "/things/1%2Fkeys%2Fa.pem"

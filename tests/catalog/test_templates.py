import datetime
import enum
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import Field

from mcptoolforge import (
    MCPServer,
    ResourceAlreadyRegisteredError,
    ResourceNotFoundError,
    ResourceRegistrationError,
)
from mcptoolforge.testing import MCPTestClient


class Size(enum.IntEnum):
    SMALL = 1


def matched(template, uri):
    """The values that a function behind `template` is given, or None."""
    server, seen = MCPServer(), []
    server.add_resource(template, lambda **values: seen.append(values) or "")
    try:
        MCPTestClient(server).read_resource(uri)
    except ResourceNotFoundError as error:
        assert error.data == {"uri": uri}
    return seen[0] if seen else None


@pytest.mark.parametrize(
    ("template", "uri", "values"),
    [
        ("x://{id}", "x://7", {"id": "7"}),
        ("x://{id}", "x://", None),
        ("x://{id}", "x://a/b", None),
        ("x://{id}", "x://a?b", None),
        ("x://{id}", "x://a%2Fb", {"id": "a/b"}),
        ("x://{id}", "x://a%252Fb", {"id": "a%2Fb"}),
        ("x://{id}", "x://%ff", None),
        ("x://{a}/{b}", "x://a%2Fb", None),
        ("x://{a}.{b}", "x://1.2.3", {"a": "1.2", "b": "3"}),
        ("x://a.c/{id}", "x://abc/1", None),
        ("x://{+path}", "x://a/b%20c", {"path": "a/b c"}),
        ("x://{path*}", "x://a/b", {"path": "a/b"}),
        ("x://{a}/{+p}/{b}.md", "x://1/2/3/4.md", {"a": "1", "p": "2/3", "b": "4"}),
        ("x://s{?q,n}", "x://s", {}),
        ("x://s{?q,n}", "x://s?n=1&other=2&q=a%26b+c", {"n": "1", "q": "a&b+c"}),
        ("x://s{?q}", "x://s?q=1&q=2", {"q": "1"}),
        ("x://s{?q}", "x://s?q=1#top", {"q": "1"}),
        ("x://{+p}{?q}", "x://a/b?q=../c", {"p": "a/b", "q": "../c"}),
        ("x://{id}{?q}", "x://1?id=2", {"id": "1"}),
        # A literal is never found in the middle of an escape.
        ("x://{a}2{b}", "x://p2q%2Fr", {"a": "p", "b": "q/r"}),
        ("x://{a}F", "x://p%2F", None),
        # The text before the variables and the text after them must not overlap.
        ("x:{a}-{b}x:1-2", "x:1-2", None),
    ],
)
def test_matching(template, uri, values):
    assert matched(template, uri) == values


LEADING_OUT = ["..", "%2e%2e%2Fa", "a%2F..%2F..%2Fb", "%2Fa", "a%00", "..%5Ca", "a%2F..%20%2Fb"]
# These lead out only once something decodes or normalizes them again.
LEADING_OUT += [
    "%252e%252e%252Fa",
    "%25252Fa",
    quote("\uff0e\uff0e\uff0fa"),
    "%" + "25" * 9 + "2Fa",
]


@pytest.mark.parametrize(
    ("template", "start"),
    [
        ("x://{id}", "x://"),
        ("x://{+id}", "x://"),
        ("x://{id*}", "x://"),
        ("x://s{?id}", "x://s?id="),
        ("x://s{?q,id}", "x://s?id="),
        ("x://s?id={id}", "x://s?id="),
    ],
)
def test_a_value_cannot_lead_out_of_a_folder(template, start):
    assert [value for value in LEADING_OUT if matched(template, start + value)] == []
    for value in ("main..next", "...", "a/b", "100%", "wait..", "https://example.com/a%20b"):
        assert matched(template, start + quote(value, safe="")) == {"id": value}


def test_only_the_query_has_search_text():
    assert matched("x://s{?query}", "x://s?query=/api/..") == {"query": "/api/.."}
    assert matched("x://{query}", "x://..") is None


@pytest.mark.parametrize(
    ("kind", "form"),
    [(list[str], '["{}"]'), (dict[str, list[str]], '{{"a":["{}"]}}'), (list[Path], '["{}"]')],
)
def test_json_in_a_value_cannot_lead_out_either(server, client, kind, form):
    @server.resource("x://s{?files}")
    def read(files: kind | None = None):
        return "read"

    assert client.read_resource("x://s?files=" + quote(form.format("a/b"))).text == "read"
    for path in ("../a", "/a", "\\u002e.\\u002fa"):
        with pytest.raises(ResourceNotFoundError, match="'files' must not be an absolute path"):
            client.read_resource("x://s?files=" + quote(form.format(path)))


def test_a_completer_is_not_led_out_of_a_folder(server, client):
    complete = {"file": lambda typed, folder: [f"{folder}/{typed}"]}
    server.add_resource("x://{folder}{?file}", lambda folder, file="": "", complete=complete)

    def suggested(folder, typed):
        params = {
            "ref": {"type": "ref/resource", "uri": "x://{folder}{?file}"},
            "argument": {"name": "file", "value": typed},
            "context": {"arguments": {"folder": folder}},
        }
        return client.request("completion/complete", params)["completion"]["values"]

    assert suggested("a", "b") == ["a/b"]
    assert suggested("a", "../") == suggested("..", "b") == []


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.text(min_size=1), st.text(min_size=1), st.text())
def test_any_encoded_text_arrives_as_it_was(a, b, q):
    a, b = (f"<<{each.replace(chr(0), '').replace('..', '')}" for each in (a, b))
    uri = "x://{}/{}?q={}".format(*(quote(each, safe="") for each in (a, b, q)))
    assert matched("x://{a}/{b}{?q}", uri) == {"a": a, "b": b, "q": q}


def test_a_long_near_miss_is_answered():
    """A backtracking matcher would not end."""
    assert matched("x://{a}-{b}-{c}-{d}-{e}.md", "x://" + "-" * 500_000 + "/.md") is None


@pytest.mark.parametrize(
    ("kind", "text", "value", "misfit"),
    [
        (int, "7", 7, "seven"),
        (float, "1.5", 1.5, "x"),
        (bool, "false", False, "maybe"),
        (datetime.date, "2024-02-29", datetime.date(2024, 2, 29), "2023-02-29"),
        (Size, "1", Size.SMALL, "2"),
        (Literal[1, 2], "2", 2, "3"),
        (Annotated[str, Field(max_length=3)], "007", "007", "0007"),
    ],
)
def test_values_are_converted_or_not_found(server, client, kind, text, value, misfit):
    @server.resource("x://{it}")
    async def show(it: kind):
        return repr(it)

    assert client.read_resource(f"x://{text}").text == repr(value)
    with pytest.raises(ResourceNotFoundError) as caught:
        client.read_resource(f"x://{misfit}")
    assert caught.value.data == {"uri": f"x://{misfit}"}


def test_none_is_not_found(server, client):
    server.add_resource("x://{id}", lambda id: {"a": ""}.get(id))
    assert client.read_resource("x://a").text == ""
    with pytest.raises(ResourceNotFoundError) as caught:
        client.read_resource("x://b")
    assert caught.value.data == {"uri": "x://b"}


def test_a_fixed_uri_wins_and_then_the_first_template_that_fits(server, client):
    @server.resource("x://{id}{?page}")
    def by_id(id: int, page: int = 1):
        return f"id {id}, page {page}"

    server.add_resource("x://{name}", lambda name: f"name {name}")
    server.add_resource("x://1", lambda: "fixed")
    texts = [client.read_resource(f"x://{end}").text for end in ("1", "2", "2?page=3", "b")]
    assert texts == ["fixed", "id 2, page 1", "id 2, page 3", "name b"]


def test_both_spellings_of_a_path_are_one_template(server, client):
    server.add_resource("x://{path*}", lambda path: path)
    assert [each.uri_template for each in client.list_resource_templates()] == ["x://{+path}"]
    assert client.list_resources() == []
    with pytest.raises(ResourceAlreadyRegisteredError):
        server.add_resource("x://{+path}", lambda path: path)
    server.remove_resource("x://{path*}")
    assert client.list_resource_templates() == []


@pytest.mark.parametrize(
    ("template", "said"),
    [
        ("x://{a}{b}", "two ways"),
        ("x://{+a}/{+b}", "two ways"),
        ("x://{a}/{a}", "twice"),
        ("x://{a", "a template may hold"),
        ("x://s{/a*}", "a template may hold"),
        ("x://{?a}/s", "a template may hold"),
        ("x://{a}?v=1{?b}", "two queries"),
        ("x://{a}/{c}", "no parameter 'c'"),
        ("x://{b}", "'a' needs a default"),
        ("x://s{?a}", "'a' needs a default"),
    ],
)
def test_a_template_that_cannot_work_is_refused(server, template, said):
    with pytest.raises(ResourceRegistrationError, match=said):
        server.add_resource(template, lambda a, b="": "")


def test_the_case_of_a_scheme_means_nothing():
    server = MCPServer()
    server.add_resource("Notes://today", lambda: "Rest.")
    server.add_resource("NOTES://days/{day}", lambda day: day)
    with pytest.raises(ResourceAlreadyRegisteredError):
        server.add_resource("notes://today", lambda: "Work.")
    client = MCPTestClient(server)
    assert client.read_resource("nOtes://today").text == "Rest."
    assert client.read_resource("Notes://days/Monday").text == "Monday"
    with pytest.raises(ResourceNotFoundError):
        client.read_resource("notes://Today")
    server.remove_resource("NOTES://today")
    assert client.request("resources/list")["resources"] == []

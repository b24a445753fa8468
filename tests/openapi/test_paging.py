"""What the headers of a reply tell the model: further pages, and the ETag."""

import httpx2
import pytest
from support.http_service import INTEGER, one, parameter, reply

from mcptoolforge.openapi import from_openapi
from mcptoolforge.testing import MCPTestClient

PAGED = one(
    "get",
    "/things",
    parameter("page", schema=INTEGER),
    parameter("per_page", schema=INTEGER),
    parameter("page[cursor]"),
    parameter("x-ms-continuation", "header"),
    parameter("key"),
)


def result_of(client, name="op", **arguments):
    return client.request("tools/call", {"name": name, "arguments": arguments})


@pytest.mark.parametrize(
    ("headers", "arguments"),
    [
        (
            {"Link": '</things?page=1>; rel="prev", </things?page=3&per_page=5>; rel="next"'},
            {"page": 3},
        ),
        ({"Link": "</things?page%5Bcursor%5D=a,b;c%26>; rel=next"}, {"page_cursor": "a,b;c&"}),
        ({"Link": '</things?page=3&sort=id>; title="x"; rel="last next"'}, {"page": 3}),
        ({"X-Next-Page": "3"}, {"page": 3}),
        ({"X-Next-Cursor": "007"}, {"page_cursor": "007"}),
        ({"x-ms-continuation": "abc"}, {"x-ms-continuation": "abc"}),
        ({"X-Total-Pages": "3"}, {"page": 3}),
        ({"X-HasMore": "true"}, {"page": 3}),
    ],
)
def test_the_model_is_told_which_arguments_fetch_the_next_page(
    connect, service, headers, arguments
):
    service.routes["/things"] = reply([1, 2], **headers)
    client = connect(PAGED)
    result = result_of(client, page=2, per_page=5)
    facts = {"hasMore": True, "nextPage": arguments}
    assert result["structuredContent"] == {"items": [1, 2], "_http": facts}
    data, note = (block["text"] for block in result["content"])
    assert data == "[1,2]" and "not the last page" in note and next(iter(arguments)) in note
    assert client.call_tool("op", arguments) == [1, 2]


@pytest.mark.parametrize(
    "headers",
    [
        {"Link": '</things?page=1>; rel="first", </docs>; rel="next-version"'},
        {"X-Next-Page": ""},
        {"X-Total-Pages": "2", "X-HasMore": "false"},
        {"X-Nextjs-Cache": "HIT"},
    ],
)
def test_the_last_page_says_nothing_of_another(connect, service, headers):
    service.routes["/things"] = reply([1], **headers)
    result = result_of(connect(PAGED), page=2)
    assert (result["structuredContent"], len(result["content"])) == ({"items": [1]}, 1)


def test_a_next_page_that_no_argument_fetches_is_still_told(connect, service):
    link = '</things?id_after=9&per_page=20>; rel="next"'
    service.routes["/things"] = reply({"a": 1}, Link=link, X_Total_Count="1200")
    result = result_of(connect(PAGED))
    assert result["structuredContent"] == {"a": 1, "_http": {"total": 1200, "hasMore": True}}
    assert "1,200 results" in result["content"][1]["text"]
    assert "no argument" in result["content"][1]["text"]


def test_a_credential_in_the_link_does_not_reach_the_model(connect, service):
    link = '</things?page=2&key=hunter2>; rel="next"'
    service.routes["/things"] = reply(b"a,b", content_type="text/csv", Link=link)
    given = httpx2.AsyncClient(params={"key": "hunter2"})
    fix = {"fix": {"key": "hunter2"}}
    for options in ({"client": given}, {"customize": lambda operation: fix}):
        result = result_of(connect(PAGED, **options))
        assert '{"page":2}' in result["content"][1]["text"] and "hunter2" not in str(result)


def test_the_next_page_is_told_though_middleware_changes_the_value(service):

    service.routes["/things"] = reply([1, 2], X_Next_Page="2")
    server = from_openapi(PAGED, service.url)

    @server.middleware
    async def only_the_first(context, next_callable):
        return (await next_callable())[:1]

    with MCPTestClient(server) as client:
        structured = result_of(client)["structuredContent"]
    assert (structured["items"], structured["_http"]["nextPage"]) == ([1], {"page": 2})


def test_the_etag_is_passed_on_only_where_the_api_takes_it(connect, service):
    service.routes["/things"] = reply([1], ETag='W/"v1"')
    description = one()
    assert result_of(connect(description))["structuredContent"] == {"items": [1]}
    save = {"operationId": "save", "parameters": [parameter("If-Match", "header")]}
    description["paths"]["/things"]["put"] = save
    client = connect(description)
    result = result_of(client)
    etag = result["structuredContent"]["_http"]["etag"]
    assert etag in result["content"][1]["text"]
    assert client.call_tool("save", {"If-Match": etag}) == client.resend() == [1]
    assert service.last.headers["If-Match"] == 'W/"v1"'

import enum
from typing import Literal

import pytest

from mcptoolforge import Context, Depends, PromptRegistrationError, ProtocolError


class Colour(enum.Enum):
    RED = "red"
    ROSE = "rose"
    BLUE = "blue"


def repo(owner: str, name: str):
    return ""


@pytest.mark.parametrize(
    ("kind", "typed", "values"),
    [
        (Literal["Python", "perl", "go"], "p", ["Python", "perl"]),
        (Colour, "R", ["red", "rose"]),
        (Colour | None, "", ["red", "rose", "blue"]),
        (Literal[10, 20, None], "", ["10", "20"]),
        (str, "", []),
    ],
)
def test_choices_complete_themselves(server, client, kind, typed, values):
    @server.prompt
    @server.resource("x://{it*}")
    def pick(it: kind): ...

    assert client.complete("pick", "it", typed) == values
    assert client.complete("x://{+it}", "it", typed) == values
    assert client.complete("x://{it*}", "it", typed) == values


def test_a_function_with_no_parameter_is_filtered(server, client):
    def owners(found=Depends(lambda: ["acme", "zeta"])):
        return found

    server.add_prompt(repo, complete={"name": lambda: ["Web", "wiki", 7], "owner": owners})
    assert client.complete("repo", "name", "w") == ["Web", "wiki"]
    assert client.complete("repo", "name") == ["Web", "wiki", "7"]
    assert client.complete("repo", "owner", "z") == ["zeta"]


def test_a_function_gets_the_text_and_the_other_arguments(server, client):
    async def names(ctx: Context, typed, owner, limit=1):
        return [f"{owner}/{typed}/{limit}/{ctx.client_info['name']}"]

    server.add_resource("x://{owner}/{name}", repo, complete={"name": names})
    ask = ("x://{owner}/{name}", "name", "we")
    assert client.complete(*ask) == ["None/we/1/mcptoolforge"]
    assert client.complete(*ask, {"owner": "acme", "limit": "9"}) == ["acme/we/1/mcptoolforge"]


@pytest.mark.parametrize(
    ("found", "values"), [(None, []), ("web", ["web"]), ({Colour.RED: 1}, ["red"])]
)
def test_what_a_function_may_return(server, client, found, values):
    server.add_prompt(repo, complete={"name": lambda typed: found})
    assert client.complete("repo", "name") == values


def test_at_most_a_hundred_are_sent(server, client):
    server.add_prompt(repo, complete={"name": lambda: range(150)})
    assert len(client.complete("repo", "name")) == 100
    completion = client.last_result["completion"]
    assert (completion["total"], completion["hasMore"]) == (150, True)


def test_an_unknown_prompt_is_an_error(client):
    with pytest.raises(ProtocolError, match="Nothing to complete") as caught:
        client.complete("none", "name")
    assert caught.value.code == -32602


@pytest.mark.parametrize(
    ("complete", "said"),
    [
        ({"nmae": lambda: []}, "not an argument"),
        ({"name": ["a"]}, "pass a function"),
        (lambda: [], "must be a dict"),
    ],
)
def test_a_bad_completer_is_refused(server, complete, said):
    with pytest.raises(PromptRegistrationError, match=said):
        server.add_prompt(repo, complete=complete)

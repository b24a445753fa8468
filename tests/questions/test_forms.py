"""Forms: the schema that a client is sent, and what the function gets back."""

import dataclasses
import enum
from datetime import date
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field, SecretStr
from support import spec
from support.spec import each_era
from typing_extensions import TypedDict

from mcptoolforge import (
    Answer,
    ConfigurationError,
    Context,
    ElicitationFailedError,
    MCPServer,
    ToolExecutionError,
)
from mcptoolforge.testing import MCPTestClient


class Size(enum.Enum):
    SMALL = "s"
    LARGE = "l"


class Delivery(BaseModel):
    day: date
    boxes: int = Field(1, ge=1, description="How many")
    size: Size = Size.SMALL
    tip: Decimal = Decimal("0.5")
    note: str | None = None


@dataclasses.dataclass
class Point:
    x: float


class Name(TypedDict):
    name: str


class Nested(BaseModel):
    point: Point


class Login(BaseModel):
    password: SecretStr


WRITTEN = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


def client_asking(schema, **options):
    server, answers = MCPServer(), []

    @server.tool
    async def ask(ctx: Context) -> None:
        answers.append(await ctx.elicit("Well?", schema))

    return MCPTestClient(server, **options), answers


@each_era
@pytest.mark.parametrize(
    ("schema", "misfit", "content", "data"),
    [
        (
            Delivery,
            {"day": "2030-01-02", "boxes": 0},
            {"day": "2030-01-02", "size": "l", "tip": 2.5},
            Delivery(day=date(2030, 1, 2), size=Size.LARGE, tip=Decimal("2.5")),
        ),
        (Point, {}, {"x": 1}, Point(1.0)),
        (Name, {"name": ["a"]}, {"name": "a"}, {"name": "a"}),
        (str, {}, {"value": ""}, ""),
        (int, {"value": True}, {"value": 0}, 0),
        (bool, {"value": "perhaps"}, {"value": False}, False),
        (Annotated[int, Field(le=5)], {"value": 6}, {"value": 5}, 5),
        (["red", "green"], {"value": "blue"}, {"value": "red"}, "red"),
        (["only"], {"value": "other"}, {"value": "only"}, "only"),
        (Size, {"value": "m"}, {"value": "l"}, Size.LARGE),
        (list[Literal["a", "b"]], {"value": ["c"]}, {"value": ["b", "a"]}, ["b", "a"]),
        (WRITTEN, {"n": 1.5}, {"n": 2}, {"n": 2}),
    ],
)
def test_an_answer_is_passed_on_only_when_it_fits(revision, schema, misfit, content, data):
    client, answers = client_asking(schema, revision=revision, answers=[misfit, content])
    client.call_tool("ask")
    assert answers == [Answer("accept", data)]
    first, second = client.asked
    assert first.params == second.params
    spec.check(first.params, revision, "ElicitRequestFormParams")


@each_era
@pytest.mark.parametrize("action", ["decline", "cancel"])
def test_a_refusal_has_no_data(revision, action):
    answer = {"action": action, "content": {"name": "a"}}
    client, answers = client_asking(Name, revision=revision, answers=answer)
    client.call_tool("ask")
    assert answers == [Answer(action, None)]


@each_era
@pytest.mark.parametrize(
    "answer", ["perhaps", {"action": "accept"}, {"action": "accept", "content": ["a"]}]
)
def test_a_host_that_fills_in_nothing_is_asked_three_times(revision, answer):
    client, answers = client_asking(Name, revision=revision, answers=answer)
    with pytest.raises(ElicitationFailedError, match="3 answers with nothing filled in"):
        client.call_tool("ask")
    assert (len(client.asked), answers) == (3, [])


@each_era
def test_the_rounds_are_capped(revision):
    client, answers = client_asking(Name, revision=revision, answers={"no such field": 1})
    with pytest.raises(ToolExecutionError, match="after 16 rounds"):
        client.call_tool("ask")
    assert (len(client.asked), answers) == (16, [])


def test_choices_keep_their_order():
    for choices in (["up", "down"], ["down", "up"]):
        client, _ = client_asking(choices, answers="cancel")
        client.call_tool("ask")
        assert client.asked[0].schema["properties"]["value"]["enum"] == choices


@pytest.mark.parametrize(
    ("schema", "reason"),
    [
        (Nested, "'point' .* a form is flat"),
        (list[int], "a form is flat"),
        ({"type": "object", "properties": {"all": {"type": "array"}}}, "'all' .* a form is flat"),
        ({"type": "object", "properties": {"any": True}}, "'any' .* a form is flat"),
        ({"type": "string"}, '"type": "object"'),
        (Login, "'password' is a secret; .* elicit_url"),
        ([], "no choices"),
    ],
)
def test_a_form_that_cannot_be_shown_names_the_reason(schema, reason):
    client, _ = client_asking(schema, answers="accept")
    with pytest.raises(ConfigurationError, match=reason):
        client.call_tool("ask")
    assert client.asked == []

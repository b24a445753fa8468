import enum
from typing import Literal

import pytest

from mcptoolforge import (
    EmbeddedResource,
    Image,
    Message,
    PromptAlreadyRegisteredError,
    PromptExecutionError,
    PromptNotFoundError,
    PromptRegistrationError,
    PromptValidationError,
)


class Tone(enum.Enum):
    KIND = "kind"


def test_a_prompt_is_described_by_its_function(server, client):
    @server.prompt
    def review(code: str, depth: int = 1):
        """Review some code.

        Args:
            code: The source.
        """
        return f"{code} {depth}"

    @server.prompt(name="hello", title="Hello", description="Say it.")
    async def greet():
        return "hi"

    first, second = client.list_prompts()
    assert (first.name, first.description) == ("review", "Review some code.")
    assert first.arguments == [
        {"name": "code", "description": "The source.", "required": True},
        {"name": "depth", "required": False},
    ]
    assert (second.name, second.title, second.description) == ("hello", "Hello", "Say it.")
    assert client.get_prompt("hello").messages == [Message("hi", "user")]
    assert client.get_prompt("review", {"code": "x"}).description == "Review some code."


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        (int, "3", 3),
        (float, "0.5", 0.5),
        (bool, "true", True),
        (Tone, "kind", Tone.KIND),
        (Literal[1, 2], "1", 1),
        (list[int], "[1, 2]", [1, 2]),
        (dict[str, str], '{"a": "b"}', {"a": "b"}),
        (int | None, "3", 3),
        (str, "[1]", "[1]"),
        (str | None, "null", "null"),
    ],
)
def test_strings_are_converted_to_their_types(server, client, kind, text, value):
    @server.prompt
    def show(it: kind, more: list[int]):
        return repr(it)

    assert client.get_prompt("show", {"it": text, "more": "[]"}).messages[0].content == repr(value)


def test_a_field_left_blank_takes_its_default_unless_it_is_text(server, client):
    @server.prompt
    def show(n: int = 5, tone: Literal["dry"] = "dry", note: str = "none"):
        return repr((n, tone, note))

    result = client.get_prompt("show", {"n": "", "tone": "", "note": ""})
    assert result.messages[0].content == "(5, 'dry', '')"


@pytest.mark.parametrize(
    ("arguments", "said"), [({}, "'n'"), ({"n": "x"}, "'n'"), ({"n": "1", "m": "2"}, "'m'")]
)
def test_arguments_that_do_not_fit_are_named(server, client, arguments, said):
    @server.prompt
    def count(n: int): ...

    with pytest.raises(PromptValidationError, match=said) as caught:
        client.get_prompt("count", arguments)
    assert caught.value.code == -32602


@pytest.mark.parametrize(
    ("value", "turns"),
    [
        (Message("a", role="assistant"), [("assistant", "a")]),
        ({"role": "assistant", "content": "a"}, [("assistant", "a")]),
        ({"role": "user", "content": {"type": "text", "text": "a"}}, [("user", "a")]),
        (["a", Message("b"), {"role": "user", "content": "c"}], [("user", x) for x in "abc"]),
    ],
)
def test_each_way_to_return_messages(server, client, value, turns):
    server.add_prompt(lambda: value, "p")
    assert [(each.role, each.content) for each in client.get_prompt("p").messages] == turns


def test_content_may_be_an_image_or_a_resource(server, client):
    note = EmbeddedResource("notes://a", "text", "text/plain")
    server.add_prompt(lambda: [Message(Image(b"\xff")), {"role": "user", "content": note}], "p")
    picture, resource = client.get_prompt("p").messages
    assert (picture.content.data, picture.content.mime_type) == (b"\xff", "image/png")
    assert resource.content == note


@pytest.mark.parametrize(
    ("value", "said"),
    [
        (None, "is not a message"),
        ([3], "is not a message"),
        ({"role": "system", "content": "a"}, "'user' or 'assistant'"),
        (Message(object()), "no JSON form"),
    ],
)
def test_any_other_result_is_an_error(server, client, value, said):
    server.add_prompt(lambda: value, "p")
    with pytest.raises(PromptExecutionError, match=said):
        client.get_prompt("p")


def test_names(server, client):
    server.add_prompt(lambda: "", "review")
    with pytest.raises(PromptAlreadyRegisteredError):
        server.add_prompt(lambda: "", "review")
    with pytest.raises(PromptRegistrationError, match="name="):
        server.add_prompt(lambda: "")
    with pytest.raises(PromptNotFoundError, match="Did you mean 'review'"):
        client.get_prompt("reveiw")
    server.remove_prompt("review")
    assert client.list_prompts() == []

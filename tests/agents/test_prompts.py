import dataclasses
from typing import Annotated

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field, SecretStr

import mcptoolforge
from mcptoolforge import Context, Depends, MCPServer
from mcptoolforge.agents import LLMConfig, agent, agent_registry
from mcptoolforge.errors import ConfigurationError, ToolRegistrationError
from mcptoolforge.testing import MCPTestClient

pytestmark = pytest.mark.usefixtures("echo")


async def test_the_docstring_is_the_prompt_and_the_body_never_runs():
    @agent
    async def triage(ticket: str, detailed: bool = False):
        """Sort a ticket.

        Decide how urgent this is: {{ ticket }}{% if detailed %} Say why.{% endif %}

        ticket: The customer's message
        detailed: Whether to give reasons
        """
        raise AssertionError

    assert await triage("Fire") == "Sort a ticket.\n\nDecide how urgent this is: Fire"
    assert (await triage(ticket="Fire", detailed=True)).endswith("Fire Say why.")


def test_the_tool_has_the_first_line_and_the_parameter_lines():
    @agent
    def triage(ticket: str, detailed: bool = False):
        """Sort a ticket.
        Be quick about {{ ticket }}.

        Args:
            ticket: The customer's message
        """

    server = MCPServer("support")
    server.add_read(triage)
    tool = server.get_tool("triage")
    assert tool.description == "Sort a ticket."
    assert tool.return_type is str
    assert tool.input_schema["required"] == ["ticket"]
    assert tool.input_schema["properties"]["ticket"]["description"] == "The customer's message"
    assert triage._agent_template == "Sort a ticket.\nBe quick about {{ ticket }}."


async def test_a_line_with_template_syntax_belongs_to_the_prompt():
    @agent
    async def write(topic: str, short: bool):
        """Write.

        topic: {{ topic }}
        short: {% if short %}yes{% else %}no{% endif %}
        """

    assert await write("owls", True) == "Write.\n\ntopic: owls\nshort: yes"


async def test_arguments_that_the_template_does_not_use_are_given_too():
    class Order(BaseModel):
        id: int
        card: SecretStr

    @agent
    async def review(order: Order, range: int, note: str, tone: str = "kühl"):
        """Review {{ range }}."""

    assert await review(Order(id=1, card="4242"), 3, "a\ntone: rude") == (
        'Review 3.\n\norder: {"id": 1, "card": "**********"}\nnote: "a\\ntone: rude"\ntone: "kühl"'
    )


@settings(derandomize=True, max_examples=25, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.sampled_from(["{{", "}}", "{%", "%}", "{#", "7*7", "key", "<b>&", "\n", " "])))
async def test_a_value_is_never_a_template(pieces):
    @agent
    async def repeat(words: str, key: str):
        """<{{ words }}> {{ key }}"""

    assert await repeat("".join(pieces), "k") == f"<{''.join(pieces)}> k"


def test_what_the_server_supplies_is_in_the_prompt_only_where_it_is_named():
    server = MCPServer("support")

    @server.tool
    @agent
    async def answer(
        question: str,
        ctx: Context,
        policy: Annotated[str, Depends(lambda: "Be kind.")],
        password: Annotated[str, Depends(lambda: "hunter2")],
    ):
        """{{ policy }}"""

    with MCPTestClient(server) as client:
        assert client.call_tool("answer", {"question": "Why?"}) == 'Be kind.\n\nquestion: "Why?"'


async def test_a_direct_call_has_the_defaults_and_the_errors_of_a_function():
    @agent
    async def up(to: int = Field(3, ge=1), by: int = Field(ge=1)):
        """{{ to }} by {{ by }}"""

    assert await up(by=2) == "3 by 2"
    with pytest.raises(TypeError, match="by"):
        await up()
    with pytest.raises(TypeError, match="down"):
        await up(by=1, down=True)


def test_an_unknown_variable_fails_at_decoration():
    with pytest.raises(ToolRegistrationError, match=r"'triage'.*variable 'tiket'.*\(ticket\)"):

        @agent
        async def triage(ticket: str):
            """{% if ticket %}{{ tiket }}{% endif %}"""

    assert agent_registry.list_names() == []


@pytest.mark.parametrize("line", ["Say {{ word", "Say {{ word | shout }}"])
def test_a_broken_template_fails_at_decoration_with_its_line(line):
    async def say(word: str): ...

    say.__doc__ = f"Speak.\n\n{line}"
    with pytest.raises(ToolRegistrationError, match=r"not a Jinja2 template at 'Say \{\{ word"):
        agent(say)


async def test_a_missing_docstring_fails_at_the_first_call():
    @agent
    async def silent(word: str): ...

    with pytest.raises(ConfigurationError, match=r"'silent'.*no docstring"):
        await silent("a")


def test_the_function_carries_its_template_and_configuration():
    @mcptoolforge.agent
    async def plain(word: str):
        """Say {{ word }}"""

    @agent(model="ollama:qwen3", temperature=0, max_tokens=5, timeout=2, api_key="sk-private")
    async def tuned():
        """Hello"""

    assert plain._is_agent is True
    assert (plain.__name__, plain._agent_template) == ("plain", "Say {{ word }}")
    assert plain._agent_config == LLMConfig(model="gpt-4o-mini", temperature=0.7)
    chosen = {"model": "ollama:qwen3", "temperature": 0, "max_tokens": 5, "timeout": 2}
    assert dataclasses.asdict(tuned._agent_config).items() >= chosen.items()
    assert "sk-private" not in repr(tuned._agent_config)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"temprature": 1}, "no option 'temprature'. Did you mean 'temperature'"),
        ({"temperature": "hot"}, "temperature must be a number"),
        ({"model": ""}, "model must be"),
        ({"base_url": "localhost:11434"}, "base_url must be a URL"),
        ({"max_tokens": 0}, "max_tokens must be"),
        ({"timeout": 0}, "timeout must be"),
        ({"max_rounds": None}, "max_rounds must be"),
        ({"retries": -1}, "retries must be"),
        ({"output_mode": "json"}, "'tool', 'native' or 'prompted'"),
        ({"tools": len}, "a list of functions"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(ConfigurationError, match=message):
        agent(**options)


def test_what_cannot_be_an_agent_is_refused():
    class Connection: ...

    async def connect() -> Connection:
        """Connect."""

    with pytest.raises(ToolRegistrationError, match="return type has no JSON form"):
        agent(connect)
    with pytest.raises(ConfigurationError, match="Give options by name"):
        agent("gpt-4o")

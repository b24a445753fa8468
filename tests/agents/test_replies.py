"""Replies and failures, through the real HTTP client."""

import asyncio
import socket
from typing import Literal

import pytest
from agents.model_server import SILENCE, failure, text, tool_call
from pydantic import BaseModel
from pydantic_ai.models.test import TestModel

from mcptoolforge.agents import AgentError, agent, create_mcp_server, override_model
from mcptoolforge.testing import MCPTestClient


class Triage(BaseModel):
    urgency: Literal["low", "high"]


def returning(kind, **options):
    @agent(**options)
    async def ask() -> kind:
        """Answer."""

    return ask


def error_text():
    with MCPTestClient(create_mcp_server()) as client:
        result = client.request("tools/call", {"name": "agent_ask", "arguments": {}})
    assert result["isError"] is True
    return result["content"][0]["text"]


def fitting(value):
    """Gives `value` in whatever way the request asks for it."""

    def reply(request):
        if tools := request.get("tools"):
            return tool_call(tools[0]["function"]["name"], **value)
        return text(value)

    return reply


@pytest.mark.parametrize("mode", ["auto", "tool", "native", "prompted"])
@pytest.mark.parametrize(
    ("kind", "sent", "expected"),
    [
        (int, {"response": 4}, 4),
        (float, {"response": 0.5}, 0.5),
        (bool, {"response": False}, False),
        (list[str], {"response": ["a"]}, ["a"]),
        (list[Triage], {"response": [{"urgency": "low"}]}, [Triage(urgency="low")]),
        (dict, {"response": {"a": [1]}}, {"a": [1]}),
        (dict[str, int], {"response": {"a": 1}}, {"a": 1}),
        (Triage, {"urgency": "high"}, Triage(urgency="high")),
        (int | None, {"response": 4}, 4),
        (int | None, {"response": None}, None),
        (str | None, {"response": "a"}, "a"),
        (str | None, {"response": None}, None),
        (Triage | None, {"response": {"urgency": "low"}}, Triage(urgency="low")),
        (Triage | None, {"response": None}, None),
    ],
)
async def test_the_reply_becomes_the_return_type(endpoint, mode, kind, sent, expected):
    endpoint.replies = [fitting(sent)]
    value = await returning(kind, base_url=endpoint.url, output_mode=mode)()
    assert (value, type(value)) == (expected, type(expected))


async def test_the_settings_reach_the_model(endpoint):
    ask = returning(str, base_url=endpoint.url, model="qwen3", temperature=0.2, max_tokens=9)
    assert await ask() == "hello"
    [request] = endpoint.requests
    assert request["messages"] == [{"role": "user", "content": "Answer."}]
    assert (request["model"], request["temperature"]) == ("qwen3", 0.2)
    assert request["max_tokens"] == 9  # The only name for it that Ollama reads.


@pytest.mark.parametrize(
    ("model", "sent"), [("mistral:7b", "mistral:7b"), ("ollama:qwen3:4b", "qwen3:4b")]
)
async def test_a_local_name_may_have_a_colon(endpoint, model, sent):
    await returning(str, base_url=endpoint.url, model=model)()
    assert endpoint.requests[0]["model"] == sent


async def test_a_prefix_picks_the_provider(endpoint, monkeypatch):
    monkeypatch.setenv("OLLAMA_BASE_URL", endpoint.url)
    assert await returning(str, model="ollama:qwen3:4b")() == "hello"
    assert endpoint.requests[0]["model"] == "qwen3:4b"


async def test_a_fine_tuned_model_is_openai_s(endpoint):
    name = "ft:gpt-4o-mini-2024-07-18:acme::a1b2"
    assert await returning(str, model=name, api_key="sk-test")() == "hello"
    assert endpoint.requests[0]["model"] == name


async def test_the_openai_key_goes_only_to_openai(endpoint, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-openai")
    await returning(str)()
    await returning(str, api_key="sk-other")()
    await returning(str, base_url=endpoint.url, api_key="sk-gateway")()
    await returning(str, base_url=endpoint.url)()
    assert endpoint.requests[0]["model"] == "gpt-4o-mini"
    assert endpoint.keys[:3] == ["Bearer sk-openai", "Bearer sk-other", "Bearer sk-gateway"]
    assert "sk-" not in endpoint.keys[3]


async def test_a_local_server_is_asked_for_a_schema_and_a_provider_for_a_tool_call(endpoint):
    endpoint.replies = [fitting({"urgency": "low"})]
    await returning(Triage, base_url=endpoint.url)()
    await returning(Triage, api_key="sk-test")()
    local, hosted = endpoint.requests
    assert "urgency" in local["response_format"]["json_schema"]["schema"]["properties"]
    assert "urgency" in hosted["tools"][0]["function"]["parameters"]["properties"]


async def test_a_reply_that_does_not_fit_is_sent_back(endpoint):
    endpoint.replies = [text("Urgent!"), text({"urgency": "very"}), text({"urgency": "high"})]
    assert await returning(Triage, base_url=endpoint.url)() == Triage(urgency="high")
    assert "'low' or 'high'" in endpoint.requests[2]["messages"][-1]["content"]


@pytest.mark.parametrize(("options", "tries"), [({}, 3), ({"retries": 4}, 5)])
def test_retries_are_bounded(endpoint, options, tries):
    returning(Triage, base_url=endpoint.url, **options)
    assert f"no reply that fits the return type in {tries} tries" in error_text()
    assert len(endpoint.requests) == tries


@pytest.mark.parametrize("key", [None, ""])
def test_a_missing_key_is_named_before_any_request(endpoint, monkeypatch, key):
    if key is not None:
        monkeypatch.setenv("OPENAI_API_KEY", key)
    returning(str)
    assert "has no API key; set OPENAI_API_KEY" in error_text()
    assert endpoint.requests == []


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (failure(429, "sk-private", retry_after="20"), "rate limit. Retry in 20 s."),
        (failure(429, "sk-private", "insufficient_quota"), "used up its quota"),
        (failure(401, "Incorrect API key: sk-private"), "missing or wrong API key"),
        (failure(404, "sk-private", "model_not_found"), "not known to its provider"),
        (failure(500, "sk-private"), "HTTP status 500"),
        (text('{"urg', "length"), "max_tokens"),
        ((200, {}, {"sk-private": 1}), "a reply that cannot be used"),
    ],
)
def test_a_failure_is_an_error_result_that_names_the_cause(endpoint, reply, cause):
    endpoint.replies = [reply]
    returning(Triage, base_url=endpoint.url)
    message = error_text()
    assert "Agent 'ask' failed: the model 'gpt-4o-mini'" in message
    assert cause in message
    assert "sk-private" not in message
    assert len(endpoint.requests) == 1


def test_a_silent_model_times_out(endpoint):
    endpoint.replies = [SILENCE]
    returning(str, base_url=endpoint.url, timeout=0.2)
    assert "timed out after 0.2 s" in error_text()


async def test_a_model_that_is_not_running_cannot_be_reached():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        ask = returning(str, base_url=f"http://127.0.0.1:{bound.getsockname()[1]}/v1")
        with pytest.raises(AgentError, match=r"cannot be reached|timed out"):
            await ask()


def test_an_unknown_provider_is_named():
    returning(str, model="llama3.2:3b")
    assert "unknown provider 'llama3.2'; for a local model" in error_text()


def test_an_agent_can_be_awaited_on_one_loop_after_another(endpoint):
    ask = returning(str, base_url=endpoint.url)

    async def several():
        return await asyncio.gather(ask(), ask(), ask())

    assert asyncio.run(several()) == asyncio.run(several()) == ["hello"] * 3


async def test_one_line_swaps_the_model(endpoint):
    ask = returning(Triage, base_url=endpoint.url)
    with override_model(TestModel(custom_output_args={"urgency": "high"})):
        assert await ask() == Triage(urgency="high")
    assert endpoint.requests == []
    endpoint.replies = [text({"urgency": "low"})]
    assert await ask() == Triage(urgency="low")

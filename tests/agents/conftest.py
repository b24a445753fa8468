import pytest
from agents.model_server import serving_model, text
from pydantic_ai import ModelResponse, TextPart
from pydantic_ai.models.function import FunctionModel

from mcptoolforge.agents import agent_registry, override_model


@pytest.fixture(autouse=True)
def empty_registry():
    agent_registry.clear()
    yield
    agent_registry.clear()


@pytest.fixture(autouse=True)
def endpoint(monkeypatch):
    """Stands in for OpenAI's own address too, so that no test can reach it."""
    with serving_model(text("hello")) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.delenv("OPENAI_API_KEY", raising=False)
        yield server


@pytest.fixture
def echo():
    """Every agent replies with the prompt that it was sent."""

    def reply(messages, info):
        return ModelResponse([TextPart(messages[0].parts[-1].content)])

    with override_model(FunctionModel(reply)):
        yield

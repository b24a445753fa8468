"""The conversation with a model. This is the only module that knows pydantic-ai."""

import asyncio
import re
from collections.abc import Sequence
from types import UnionType
from typing import Any, Union, cast, get_origin

import pydantic_ai
from pydantic import create_model
from pydantic_ai import exceptions
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.models import Model, infer_model
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.profiles.openai import OpenAIModelProfile
from pydantic_ai.providers import Provider, infer_provider_class
from pydantic_ai.providers.openai_compatible import OpenAICompatibleProvider

from mcptoolforge._agents.config import AgentError, LLMConfig
from mcptoolforge._agents.functions import AgentFunction
from mcptoolforge._calls import tracing
from mcptoolforge._calls.spans import step
from mcptoolforge._protocol.jsonrpc import present
from mcptoolforge._run.run import logger
from mcptoolforge._signatures.problems import InvalidArgumentsError
from mcptoolforge.errors import ToolError

# The banner also starts pydantic-ai's daily update check, so this turns off both.
pydantic_ai.BANNER_ENABLED = False

_OUTPUT_MODES: dict[str, Any] = {
    "tool": pydantic_ai.ToolOutput,
    "native": pydantic_ai.NativeOutput,
    "prompted": pydantic_ai.PromptedOutput,
}
# The first class that matches gives the message. The provider's own message is not shown, since it
# may quote a key or a private address.
_CAUSES: dict[type[Exception], str] = {
    exceptions.ModelRateLimitError: "is over its provider's rate limit",
    exceptions.ModelQuotaExceededError: "has used up its quota with the provider",
    exceptions.ModelAuthenticationError: "was refused for a missing or wrong API key",
    exceptions.ModelRequestTimeout: "timed out after {config.timeout:g} s",
    exceptions.ModelTimeoutError: "timed out",
    exceptions.ModelConnectionError: "cannot be reached",
    exceptions.ModelNotFoundError: "is not known to its provider",
    exceptions.ModelContextWindowExceededError: "cannot take a prompt this long",
    exceptions.UsageLimitExceeded: "gave no answer in {config.max_rounds} rounds (max_rounds)",
    exceptions.OutputTokenLimitExceeded: "ran out of tokens in its reply (max_tokens)",
    exceptions.OutputRetriesExceeded: "gave no reply that fits the return type in {tries} tries",
    exceptions.ToolRetriesExceeded: "made no valid call of a tool in {tries} tries",
    exceptions.ContentFilterError: "was stopped by its provider's content filter",
    exceptions.ModelHTTPError: "failed with HTTP status {error.status_code}",
    exceptions.AgentRunError: "gave a reply that cannot be used",
}


class _UnusableModelError(Exception):
    """Why no request can be made, in words that are fit for the client."""


async def ask(
    agent: str, config: LLMConfig, prompt: str, returns: Any, functions: Sequence[AgentFunction]
) -> Any:
    name = getattr(config.model, "model_name", config.model)
    subject = f"Agent '{agent}' failed: the model '{name}'"
    # A union is wrapped in a model with one field. It then has one plain schema, and an empty reply
    # cannot be mistaken for None.
    is_union = get_origin(returns) in (Union, UnionType)
    if is_union:
        returns = create_model("Reply", response=(returns, ...))
    with step(f"invoke_agent {agent}", operation="invoke_agent", agent=agent, model=name) as facts:
        usage = pydantic_ai.RunUsage()
        try:
            # A provider imports its SDK and loads certificates, which would hold up the loop.
            model = await asyncio.to_thread(_model, config)
            facts["provider"] = model.system
            conversation = pydantic_ai.Agent(
                model,
                name=agent,
                output_type=_output(returns, config, has_tools=bool(functions)),
                tools=[_tool(function) for function in functions],
                model_settings=_settings(config),
                retries=config.retries,
                capabilities=[_Steps(config)],
            )
            limits = pydantic_ai.UsageLimits(request_limit=config.max_rounds)
            async with conversation:
                reply = (await conversation.run(prompt, usage=usage, usage_limits=limits)).output
            return reply.response if is_union else reply
        except _UnusableModelError as error:
            raise AgentError(f"{subject} {error}.") from error.__cause__
        except exceptions.AgentRunError as error:
            logger.warning("%s raised %s: %s", subject, type(error).__name__, error)
            raise AgentError(f"{subject} {_cause(error, config)}.") from error
        except exceptions.UserError as error:
            raise AgentError(f"{subject} cannot be used in this way: {error}") from error
        finally:
            facts.update(input_tokens=usage.input_tokens, output_tokens=usage.output_tokens)


def _cause(error: Exception, config: LLMConfig) -> str:
    wording = next(text for kind, text in _CAUSES.items() if isinstance(error, kind))
    cause = wording.format(config=config, error=error, tries=config.retries + 1)
    if wait := getattr(error, "retry_after", None):
        cause += f". Retry in {wait:g} s"
    return cause


def _model(config: LLMConfig) -> Model:
    """A model for one call, which closes its connections at the end."""
    if not isinstance(config.model, str):
        return cast(Model, config.model)
    if config.base_url:
        # Local names have colons of their own: "mistral:7b" does not mean the provider Mistral.
        name = re.sub("^(openai|ollama|vllm):", "", config.model)
        provider = OpenAICompatibleProvider(
            "openai-compatible", base_url=config.base_url, api_key=config.api_key
        )
        # Ollama ignores the newer field for `max_tokens`, and would set no bound at all.
        profile = OpenAIModelProfile(openai_chat_supports_max_completion_tokens=False)
        return OpenAIChatModel(name, provider=provider, profile=profile)
    # OpenAI names a fine-tuned model like "ft:gpt-4o-mini:acme::a1b2".
    has_provider = ":" in config.model and not config.model.startswith("ft:")
    qualified = config.model if has_provider else f"openai-chat:{config.model}"
    return infer_model(qualified, lambda name: _provider(name, config.api_key))


def _provider(name: str, api_key: str | None) -> Provider[Any]:
    try:
        kind: Any = infer_provider_class(name)
    except ValueError as error:
        raise _UnusableModelError(
            f"names the unknown provider '{name}'; for a local model, give the agent a base_url"
        ) from error
    except ImportError as error:
        raise _UnusableModelError(f"needs a package that is not installed: {error}") from error
    if not api_key and kind.credential_env_vars and not kind.credential_from_env():
        raise _UnusableModelError(
            f"has no API key; set {kind.credential_env_vars[0]} where the server runs, "
            "or give the agent the base_url of a local model"
        )
    return cast(Provider[Any], kind(**present(api_key=api_key)))


def _output(returns: Any, config: LLMConfig, has_tools: bool) -> Any:
    mode = config.output_mode
    if mode == "auto" and config.base_url and isinstance(config.model, str) and not has_tools:
        # Local servers can force any model's reply to fit a schema, but few small models can call a
        # tool.
        mode = "native"
    return returns if returns is str or mode == "auto" else _OUTPUT_MODES[mode](returns)


def _settings(config: LLMConfig) -> pydantic_ai.ModelSettings:
    settings = present(
        temperature=config.temperature,
        max_tokens=config.max_tokens,
        request_timeout=config.timeout,
        extra_headers=tracing.onward() or None,
        # The provider's SDK must not retry. It would wait out a rate limit, which would then be
        # reported late, as a time-out.
        max_retries=0 if isinstance(config.model, str) else None,
    )
    return cast(pydantic_ai.ModelSettings, settings)


def _tool(function: AgentFunction) -> pydantic_ai.Tool[Any]:
    name = function.name

    async def call(**sent: Any) -> Any:
        try:
            with step(f"execute_tool {name}", operation="execute_tool", tool=name):
                function.check()
                return await function.call(function.arguments.parse(sent))
        except InvalidArgumentsError as error:
            raise exceptions.ModelRetry(error.describe(f"Tool '{name}'")) from None
        except AgentError:
            # Another agent's failure must stay a failure, and not reach this model as ordinary
            # text.
            raise
        except ToolError as error:
            raise exceptions.ToolFailed(str(error)) from None

    return pydantic_ai.Tool.from_schema(call, name, function.description, function.arguments.schema)


class _Steps(AbstractCapability[Any]):
    """Makes each request to the model a step, with its token use."""

    def __init__(self, config: LLMConfig) -> None:
        self._settings = present(temperature=config.temperature, max_tokens=config.max_tokens)

    async def wrap_model_request(
        self, ctx: Any, *, request_context: Any, handler: Any
    ) -> pydantic_ai.ModelResponse:
        name, provider = request_context.model.model_name, request_context.model.system
        with step(
            f"chat {name}", operation="chat", model=name, provider=provider, **self._settings
        ) as facts:
            response: pydantic_ai.ModelResponse = await handler(request_context)
            facts["response_model"] = response.model_name
            facts["input_tokens"] = response.usage.input_tokens
            facts["output_tokens"] = response.usage.output_tokens
            return response

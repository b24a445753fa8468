"""How an agent reaches its model, and how that can fail."""

import dataclasses
import math
from typing import Any, Literal, TypedDict, get_args

from mcptoolforge.errors import ConfigurationError, ToolExecutionError

OutputMode = Literal["auto", "tool", "native", "prompted"]


class AgentError(ToolExecutionError):
    """The model gave no usable reply. The text names the cause."""


def missing_extra(error: ImportError) -> ConfigurationError:
    return ConfigurationError(f"Agents need the 'agents' extra, which is not installed: {error}.")


class LLMOptions(TypedDict, total=False):
    """The keywords of `@agent` that go into its `LLMConfig`."""

    model: Any
    temperature: float | None
    base_url: str | None
    api_key: str | None
    max_tokens: int | None
    timeout: float
    output_mode: OutputMode
    retries: int
    max_rounds: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class LLMConfig:
    """An agent's model, and the bounds on its use."""

    # An OpenAI model's name, "provider:model", a name at `base_url`, or a pydantic-ai `Model`.
    model: Any = "gpt-4o-mini"
    temperature: float | None = 0.7
    base_url: str | None = None
    api_key: str | None = dataclasses.field(default=None, repr=False)
    max_tokens: int | None = None
    # Seconds for each request to the model.
    timeout: float = 60
    output_mode: OutputMode = "auto"
    # Further tries after a reply that does not fit the return type, or a function's parameters.
    retries: int = 2
    # Requests to the model in one call, of any kind.
    max_rounds: int = 10

    def __post_init__(self) -> None:
        for name, (fits, wanted) in _RULES.items():
            value = getattr(self, name)
            if not (fits(value) or (value is None and name in _OPTIONAL)):
                shown = "" if name in ("api_key", "base_url") else f", not {value!r}"
                raise ConfigurationError(f"An agent's {name} must be {wanted}{shown}.")


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and bool(value.strip())


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < math.inf


_OPTIONAL = ("temperature", "base_url", "api_key", "max_tokens")
_RULES: dict[str, tuple[Any, str]] = {
    "model": (
        lambda value: _is_text(value) or hasattr(value, "model_name"),
        "a model's name or a pydantic-ai model",
    ),
    "temperature": (_is_number, "a number from 0 up"),
    "base_url": (
        lambda value: _is_text(value) and value.startswith(("http://", "https://")),
        "a URL like 'http://localhost:11434/v1'",
    ),
    "api_key": (_is_text, "a string that is not empty"),
    "max_tokens": (lambda value: type(value) is int and value > 0, "a whole number above 0"),
    "timeout": (lambda value: _is_number(value) and value > 0, "a number of seconds above 0"),
    "output_mode": (get_args(OutputMode).__contains__, "'auto', 'tool', 'native' or 'prompted'"),
    "retries": (lambda value: type(value) is int and value >= 0, "a whole number from 0 up"),
    "max_rounds": (lambda value: type(value) is int and value > 0, "a whole number above 0"),
}

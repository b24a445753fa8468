"""LLM agents as tools: a function's docstring is the prompt, and its return type the reply."""

import functools
import inspect
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any, ParamSpec, Protocol, TypeVar, Unpack, overload

from mcptoolforge._agents.config import AgentError, LLMConfig, LLMOptions
from mcptoolforge._agents.definition import Definition, override_model
from mcptoolforge._agents.registry import AgentRegistry
from mcptoolforge._run.settings import Options
from mcptoolforge._server import MCPServer
from mcptoolforge._signatures.problems import suggestion
from mcptoolforge._tools.spec import Tool
from mcptoolforge.errors import ConfigurationError

__all__ = [
    "AgentError",
    "AgentRegistry",
    "LLMConfig",
    "agent",
    "agent_registry",
    "create_mcp_server",
    "override_model",
]

P = ParamSpec("P")
T = TypeVar("T")

agent_registry = AgentRegistry()


class _Decorator(Protocol):
    @overload
    def __call__(self, fn: Callable[P, Awaitable[T]], /) -> Callable[P, Coroutine[Any, Any, T]]: ...
    @overload
    def __call__(self, fn: Callable[P, T], /) -> Callable[P, Coroutine[Any, Any, T]]: ...


@overload
def agent(fn: Callable[P, Awaitable[T]], /) -> Callable[P, Coroutine[Any, Any, T]]: ...
@overload
def agent(fn: Callable[P, T], /) -> Callable[P, Coroutine[Any, Any, T]]: ...
@overload
def agent(
    *,
    name: str | None = None,
    tools: Iterable[Callable[..., Any] | Tool] = (),
    **options: Unpack[LLMOptions],
) -> _Decorator: ...
def agent(
    fn: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    tools: Iterable[Callable[..., Any] | Tool] = (),
    **options: Unpack[LLMOptions],
) -> Any:
    """Have a model answer in place of the function, whose docstring is a Jinja2 template.

    The body never runs. The model may call the functions in `tools`. The other keywords are
    the fields of `LLMConfig`.
    """
    for unknown in options.keys() - LLMOptions.__annotations__.keys():
        hint = suggestion(unknown, ["name", "tools", *LLMOptions.__annotations__]) or "."
        raise ConfigurationError(f"@agent has no option '{unknown}'{hint}")
    if isinstance(tools, str) or not isinstance(tools, Iterable):
        raise ConfigurationError("An agent's tools must be a list of functions.")
    config, functions = LLMConfig(**options), list(tools)

    def decorate(fn: Callable[..., Any]) -> Any:
        if not inspect.isfunction(fn):
            raise ConfigurationError(
                f"@agent goes on a function, not on {fn!r}. Give options by name, as in model=..."
            )
        definition = Definition(fn, name or fn.__name__, config, functions)

        @functools.wraps(fn)
        async def ask(*args: Any, **kwargs: Any) -> Any:
            return await definition.run(*args, **kwargs)

        ask.__name__ = name or fn.__name__
        vars(ask).update(
            __signature__=definition.signature,
            description=definition.template.text.partition("\n")[0],
            _is_agent=True,
            _agent_template=definition.template.text,
            _agent_config=config,
        )
        agent_registry._define(ask.__name__, ask)
        return ask

    return decorate if fn is None else decorate(fn)


def create_mcp_server(
    name: str = "agents", prefix: str = "agent_", **options: Unpack[Options]
) -> MCPServer:
    """A server with each agent in `agent_registry` as a tool, named `prefix` + its name."""
    server = MCPServer(name, **options)
    for agent_name, fn in agent_registry.get_all().items():
        server.add_tool(fn, name=prefix + agent_name)
    return server

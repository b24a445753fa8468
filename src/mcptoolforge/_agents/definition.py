"""One agent: checked when it is decorated, and run when it is awaited."""

import asyncio
import contextlib
import dataclasses
import importlib
import inspect
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from inspect import Parameter
from typing import Any

from pydantic.fields import FieldInfo

from mcptoolforge._agents.config import LLMConfig, missing_extra
from mcptoolforge._agents.functions import AgentFunction
from mcptoolforge._agents.templates import Template
from mcptoolforge._calls.functions import Function
from mcptoolforge._signatures.arguments import require_json_form
from mcptoolforge._signatures.callables import UnresolvedNameError, UnservableError
from mcptoolforge._tools.spec import Tool
from mcptoolforge.errors import ToolRegistrationError

# The overrides are global, since a server under test may run on another thread.
_overrides: list[Any] = []


@contextlib.contextmanager
def override_model(model: Any) -> Iterator[None]:
    """Within this block every agent uses `model`, such as pydantic-ai's `FunctionModel`."""
    LLMConfig(model=model)
    _overrides.append(model)
    try:
        yield
    finally:
        _overrides.pop()


class Definition:
    def __init__(
        self,
        fn: Callable[..., Any],
        name: str,
        config: LLMConfig,
        tools: Iterable[Callable[..., Any] | Tool],
    ) -> None:
        self._fn = fn
        self._name = name
        self._config = config
        self.signature = inspect.signature(fn)
        if self.signature.return_annotation in (Parameter.empty, None, "None"):
            self.signature = self.signature.replace(return_annotation=str)
        with self._refusing():
            self.template = Template(fn.__doc__, self.signature.parameters)
            self._functions = [AgentFunction(each) for each in tools]
            names = [function.name for function in self._functions]
            for repeated in (name for name in names if names.count(name) > 1):
                raise UnservableError(f"two of its tools are named '{repeated}'; rename one")
            # An annotation may name a class further down the module. The first call tries again.
            for function in self._functions:
                with contextlib.suppress(UnresolvedNameError):
                    function.check()
            with contextlib.suppress(UnresolvedNameError):
                _ = self._returns

    @contextlib.contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except UnservableError as error:
            reason = str(error).removesuffix(".")
            raise ToolRegistrationError(f"Agent '{self._name}' cannot be used: {reason}.") from None

    @cached_property
    def _function(self) -> Function:
        return Function(self._fn)

    @cached_property
    def _returns(self) -> Any:
        declared = self._function.signature.return_type
        if declared in (Any, type(None)):
            return str
        require_json_form(declared, "the return type", is_input=False)
        return declared

    async def run(self, /, *args: Any, **kwargs: Any) -> Any:
        bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        values = {name: _plain(name, value) for name, value in bound.arguments.items()}
        with self._refusing():
            if not self.template.text:
                raise UnservableError("it has no docstring, and the docstring is the prompt")
            for function in self._functions:
                function.check()
            prompt = self.template.render(values, self._function.inputs)
            returns = self._returns
        config = self._config
        if _overrides:
            config = dataclasses.replace(config, model=_overrides[-1])
        try:
            # The first import takes a second or two, so it runs in a thread and does not block
            # other calls.
            models = await asyncio.to_thread(importlib.import_module, f"{__package__}.models")
        except ImportError as error:
            raise missing_extra(error) from error
        with self._refusing():
            return await models.ask(self._name, config, prompt, returns, self._functions)


def _plain(name: str, value: Any) -> Any:
    """Resolve a `= Field(...)` default. A server does that itself, but a direct call does not."""
    if not isinstance(value, FieldInfo):
        return value
    if value.is_required():
        raise TypeError(f"missing a required argument: '{name}'")
    return value.get_default(call_default_factory=True)

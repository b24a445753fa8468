"""A user's function, with its parameters sorted into arguments, contexts and dependencies."""

import inspect
from collections.abc import Callable, Collection, Iterator
from inspect import Parameter
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic.fields import FieldInfo

from mcptoolforge._calls.context import Context
from mcptoolforge._calls.threads import Pace
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._signatures.arguments import ParameterArguments
from mcptoolforge._signatures.callables import (
    UnservableError,
    innermost,
    is_async,
    name_of,
    read_signature,
)

# The packages and classes of what FastAPI, the official SDK and FastMCP inject.
_FOREIGN = {("fastapi", "Depends"), ("mcp", "Resolve"), ("uncalled_for", "Dependency")}

_USUAL_MARKS = {NoneType, bool, int, float, str, FieldInfo}


class _Dependency:
    def __init__(self, fn: Callable[..., Any]) -> None:
        self.fn = fn


def Depends(dependency: Callable[..., Any]) -> Any:
    """Supply a parameter from a function, once for each call, and hide it from clients.

    The function may be sync or async, or a generator whose code after `yield` cleans up.
    """
    return _Dependency(dependency)


class Function:
    def __init__(self, fn: Callable[..., Any], within: tuple[Any, ...] = ()) -> None:
        if fn in within:
            raise UnservableError(f"dependency '{name_of(fn)}' depends on itself")
        self.fn = fn
        self.pace = Pace()
        self.signature = read_signature(fn)
        self.is_async = is_async(fn)
        code = innermost(fn)
        self.is_generator = inspect.isgeneratorfunction(code)
        self.is_async_generator = inspect.isasyncgenfunction(code)
        self.may_await = self.is_async or self.is_async_generator or is_async(code)
        self.inputs: dict[str, Parameter] = {}
        self.contexts: list[str] = []
        self.dependencies: dict[str, Function] = {}
        for name, parameter in self.signature.parameters.items():
            marks = [parameter.default, *getattr(parameter.annotation, "__metadata__", ())]
            if found := [mark for mark in marks if isinstance(mark, _Dependency)]:
                self.dependencies[name] = Function(found[0].fn, (*within, fn))
            elif _is_context(parameter.annotation):
                self.contexts.append(name)
            elif any(map(_is_foreign_dependency, marks)):
                raise UnservableError(
                    f"parameter '{name}' is supplied by another framework, so here clients could "
                    "set it; use Depends or Context from mcptoolforge"
                )
            else:
                self.inputs[name] = parameter
        kinds = [parameter.kind for parameter in self.inputs.values()]
        self._takes_any_name = Parameter.VAR_KEYWORD in kinds
        self.hidden = self.signature.bound | {*self.contexts, *self.dependencies}
        positional = [
            parameter
            for parameter in self.signature.parameters.values()
            if parameter.kind is Parameter.POSITIONAL_ONLY
        ]
        self.call = _by_keyword(fn, positional) if positional else fn

    def own_arguments(self) -> ParameterArguments:
        """The function's inputs, as the arguments of a tool, resource or prompt."""
        return ParameterArguments(self.inputs, self.signature.descriptions, self.hidden)

    def tree(self) -> Iterator["Function"]:
        yield self
        for dependency in self.dependencies.values():
            yield from dependency.tree()

    def require_body(self, arguments: Collection[str]) -> None:
        """Check that this function can serve a request that has these arguments."""
        if self.is_generator or self.is_async_generator:
            raise UnservableError(
                "it is a generator, and a result is sent whole; return a list, "
                "and use ctx.report_progress on the way"
            )
        for dependency in self.dependencies.values():
            dependency.require_inputs_among(arguments)

    def require_inputs_among(self, arguments: Collection[str]) -> None:
        for function in self.tree():
            for name, parameter in function.inputs.items():
                is_needed = parameter.default is Parameter.empty
                if (
                    is_needed
                    and name not in arguments
                    and parameter.kind is not Parameter.VAR_KEYWORD
                ):
                    raise UnservableError(
                        f"parameter '{name}' of '{name_of(function.fn)}' is not among the "
                        f"arguments ({', '.join(sorted(arguments)) or 'there are none'}); "
                        "rename it, give it a default, or supply it with Depends"
                    )

    def pick(self, arguments: JSON) -> JSON:
        """The arguments that this function takes by name."""
        if self._takes_any_name:
            return {name: value for name, value in arguments.items() if name not in self.hidden}
        return {name: arguments[name] for name in self.inputs if name in arguments}


def _is_context(annotation: Any) -> bool:
    origin = get_origin(annotation)
    if origin is Annotated:
        return _is_context(get_args(annotation)[0])
    if origin in (Union, UnionType):
        return any(map(_is_context, get_args(annotation)))
    return (origin or annotation) is Context


def _is_foreign_dependency(mark: Any) -> bool:
    if mark is Parameter.empty or type(mark) in _USUAL_MARKS:
        return False
    return any(
        (kind.__module__.partition(".")[0], kind.__name__) in _FOREIGN
        for kind in type(mark).__mro__
    )


def _by_keyword(fn: Callable[..., Any], positional: list[Parameter]) -> Callable[..., Any]:
    def call(**keywords: Any) -> Any:
        return fn(*[keywords.pop(each.name, each.default) for each in positional], **keywords)

    return call

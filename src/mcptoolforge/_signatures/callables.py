"""Any callable, read as parameters with resolved types, a return type and a description."""

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable
from inspect import Parameter
from types import FrameType, SimpleNamespace
from typing import Any, NamedTuple, get_type_hints

from mcptoolforge._signatures.docstrings import split_docstring
from mcptoolforge._signatures.hints import with_supplier

NO_DESCRIPTION = "No description provided."
_NAMED = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)


class UnservableError(Exception):
    """Why a function cannot be served. The feature that catches it adds the function's name."""


class UnresolvedNameError(UnservableError):
    """An annotation names something that does not exist, or not yet."""


class Signature(NamedTuple):
    parameters: dict[str, Parameter]
    return_type: Any
    descriptions: dict[str, str]
    # Parameters that a partial or a method has bound: no caller may supply them.
    bound: frozenset[str]


def _layers(fn: Any) -> list[Any]:
    """`fn`, then each callable that it stands for, down to the function that has the code."""
    layers = [fn]
    while len(layers) < 100:
        if isinstance(fn, functools.partial):
            fn = fn.func
        elif hasattr(fn, "__wrapped__"):
            fn = fn.__wrapped__
        elif inspect.ismethod(fn):
            fn = fn.__func__
        elif inspect.isfunction(type(fn).__call__) and not isinstance(fn, type):
            fn = type(fn).__call__
        else:
            break
        layers.append(fn)
    return layers


def is_async(fn: Any) -> bool:
    """Whether calling `fn` only makes a coroutine.

    A sync wrapper around an async function does not count, since the wrapper may block.
    """
    while isinstance(fn, functools.partial):
        fn = fn.func
    return inspect.iscoroutinefunction(fn) or inspect.iscoroutinefunction(type(fn).__call__)


def innermost(fn: Any) -> Any:
    return _layers(fn)[-1]


def name_of(fn: Any) -> str:
    while isinstance(fn, functools.partial) and not hasattr(fn, "__name__"):
        fn = fn.func
    return getattr(fn, "__name__", None) or type(fn).__name__


def _docstring(fn: Any) -> str | None:
    for layer in _layers(fn):
        if isinstance(layer, functools.partial) and "__doc__" not in vars(layer):
            continue
        if not inspect.isroutine(layer) and not isinstance(layer, type | functools.partial):
            method = type(layer).__call__
            if inspect.isfunction(method) and method.__doc__:
                return method.__doc__
        made_up = f"{name_of(layer)}(" if hasattr(layer, "__dataclass_fields__") else ()
        if layer.__doc__ and not str(layer.__doc__).startswith(made_up):
            return str(layer.__doc__)
    return None


def description_of(fn: Callable[..., Any], *, with_parameters: bool = False) -> str:
    """The description of a function.

    `with_parameters` keeps the lines that describe parameters, for cases where no schema shows
    them.
    """
    config = getattr(fn, "config", None)
    for owner, name in ((fn, "description"), (config, "description"), (config, "topic")):
        text = owner.get(name) if isinstance(owner, dict) else getattr(owner, name, None)
        if isinstance(text, str) and text.strip():
            return text.strip()
    names = _names_in_code(fn) if _is_bare_function(fn) else _named(_declared(fn))
    return split_docstring(_docstring(fn), () if with_parameters else names)[0] or NO_DESCRIPTION


def _is_bare_function(fn: Any) -> bool:
    """Whether it is a `def` with no `*args`, and with no attribute that changes its signature."""
    return inspect.isfunction(fn) and not vars(fn) and not fn.__code__.co_flags & inspect.CO_VARARGS


def _names_in_code(fn: Any) -> list[str]:
    """The parameter names from the code object, which is quicker than a signature."""
    code = fn.__code__
    return list(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])


def _named(signature: inspect.Signature) -> list[str]:
    """The parameter names without `**kwargs`, whose description therefore stays in the prose."""
    parameters = signature.parameters.values()
    return [each.name for each in parameters if each.kind is not Parameter.VAR_KEYWORD]


def _declared(fn: Callable[..., Any]) -> inspect.Signature:
    if not callable(fn):
        raise UnservableError(f"a {type(fn).__name__} is not callable; pass a function")
    try:
        return inspect.signature(_with_bare_partials(fn))
    except (TypeError, ValueError) as error:
        raise UnservableError(f"{error}; wrap it in a function with typed parameters") from None


def _with_bare_partials(fn: Callable[..., Any]) -> Callable[..., Any]:
    """`fn` with each partial rebuilt without its `__wrapped__` attribute.

    After `update_wrapper`, `inspect` skips a partial, and would show the parameters that the
    partial has already bound.
    """
    inner = inspect.unwrap(
        fn, stop=lambda each: isinstance(each, functools.partial) or hasattr(each, "__signature__")
    )
    if not isinstance(inner, functools.partial) or hasattr(inner, "__signature__"):
        return fn
    return functools.partial(_with_bare_partials(inner.func), *inner.args, **inner.keywords)


def _own_signature(fn: Any) -> inspect.Signature | None:
    with contextlib.suppress(TypeError, ValueError):
        return inspect.signature(fn, follow_wrapped=False)
    return None


def _check_wrapper(fn: Callable[..., Any], declared: inspect.Signature) -> None:
    """Refuse a decorator whose wrapper does not accept the signature that it claims to have."""
    kinds = {name: parameter.kind for name, parameter in declared.parameters.items()}
    by_place = [name for name in kinds if kinds[name] is Parameter.POSITIONAL_ONLY]
    by_name = {name: None for name in kinds if kinds[name] in _NAMED}
    try:
        if hasattr(fn, "__wrapped__") and (wrapper := _own_signature(fn)):
            wrapper.bind(*by_place, **by_name)
    except TypeError as error:
        raise UnservableError(
            f"its decorator does not take its parameters by name ({error}); "
            "give the wrapper **kwargs, or a __signature__ that says what it takes"
        ) from None


def read_signature(fn: Callable[..., Any]) -> Signature:
    declared = _declared(fn)
    layers = _layers(fn)
    bound = {
        name for layer in layers if isinstance(layer, functools.partial) for name in layer.keywords
    }
    if layers[1:] and (code := _own_signature(layers[-1])):
        # Hide parameters that are bound by position, like `self`. A caller could otherwise reach
        # them through **kwargs.
        filled = (each for each in code.parameters.values() if each.name not in declared.parameters)
        bound |= {each.name for each in filled if each.kind is Parameter.POSITIONAL_OR_KEYWORD}
    parameters: dict[str, Parameter] = {}
    for name, parameter in declared.parameters.items():
        if parameter.kind is Parameter.VAR_POSITIONAL:
            raise UnservableError(
                f"parameter '*{name}' has no name that a caller could use; take a list instead, "
                "or put functools.wraps on the decorator that added it"
            )
        if not parameters and name in ("self", "cls") and _is_in_class(layers):
            raise UnservableError(
                f"parameter '{name}' shows that this is an unbound method; "
                f"register it from an instance, as in server.add_tool(instance.{name_of(fn)})"
            )
        if name not in bound:
            annotation = _resolve(parameter.annotation, layers[-1], f"parameter '{name}'")
            annotation = with_supplier(annotation)
            if annotation is not parameter.annotation:
                parameter = parameter.replace(annotation=annotation)
            parameters[name] = parameter
    _check_wrapper(fn, declared)
    returns = fn if isinstance(fn, type) else declared.return_annotation
    descriptions = split_docstring(_docstring(fn), _named(declared))[1]
    return Signature(
        parameters, _resolve(returns, layers[-1], "the return type"), descriptions, frozenset(bound)
    )


def _is_in_class(layers: list[Any]) -> bool:
    *owners, _ = getattr(layers[0], "__qualname__", "").split(".")
    unbound = not any(inspect.ismethod(layer) for layer in layers)
    return unbound and bool(owners) and owners[-1] != "<locals>"


def _resolve(annotation: Any, owner: Any, place: str) -> Any:
    if annotation is Parameter.empty:
        return Any
    if type(annotation) is type:
        return annotation
    holder = SimpleNamespace(__annotations__={"it": annotation})
    module = sys.modules.get(getattr(owner, "__module__", ""))
    names = getattr(owner, "__globals__", None) or getattr(module, "__dict__", {})
    local: dict[str, Any] = {}
    while True:
        try:
            return get_type_hints(holder, names, local, include_extras=True)["it"]
        except NameError as error:
            if error.name in local or not _find_local(error.name or "", names, local):
                raise UnresolvedNameError(
                    f"{place} names '{error.name}', which is not defined at run time; "
                    "import it outside `if TYPE_CHECKING`, at the top of the module"
                ) from None
        except (AttributeError, SyntaxError, TypeError) as error:
            raise UnservableError(f"{place} has an annotation that is no type: {error}") from None


def _find_local(name: str, module_names: dict[str, Any], found: dict[str, Any]) -> bool:
    """Look for `name` among the local variables of the module's running functions.

    A string annotation cannot see a class that was defined inside a function, but that function's
    frame is still on the stack.
    """
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_globals is module_names and name in frame.f_locals:
            found[name] = frame.f_locals[name]
            return True
        frame = frame.f_back
    return False

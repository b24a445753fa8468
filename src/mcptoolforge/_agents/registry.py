"""Agents by name, and finding them in modules."""

import importlib
import inspect
import pkgutil
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from mcptoolforge._signatures.callables import innermost


class AgentRegistry:
    """Agents by name, in the order in which they were added."""

    def __init__(self) -> None:
        self._agents: dict[str, Callable[..., Any]] = {}

    def register(self, name: str, func: Callable[..., Any]) -> None:
        """Add an agent. Raises `ValueError` if the name is taken."""
        if name in self._agents:
            raise ValueError(
                f"Agent '{name}' is already registered, from {_origin(self._agents[name])}. "
                "Rename one of them, or give it @agent(name=...)."
            )
        self._agents[name] = func

    def get(self, name: str) -> Callable[..., Any] | None:
        """The agent of this name, or None."""
        return self._agents.get(name)

    def get_all(self) -> dict[str, Callable[..., Any]]:
        """A copy of all agents, by name."""
        return dict(self._agents)

    def list_names(self) -> list[str]:
        """The agents' names, in the order in which they were added."""
        return list(self._agents)

    def unregister(self, name: str) -> None:
        """Remove an agent. Raises `KeyError` if there is none of this name."""
        if self._agents.pop(name, None) is None:
            raise KeyError(f"Agent '{name}' is not registered.")

    def clear(self) -> None:
        """Remove every agent."""
        self._agents.clear()

    def auto_discover(self, module_path: str) -> None:
        """Import a module, or a package with all its modules, and add the agents in them."""
        for module in _with_submodules(_imported(module_path)):
            for value in list(vars(module).values()):
                is_agent = inspect.isfunction(value) and getattr(value, "_is_agent", False)
                if is_agent and value not in self._agents.values():
                    self._define(value.__name__, value)

    def _define(self, name: str, func: Callable[..., Any]) -> None:
        """As `register`, but a module that is run again replaces its own agents."""
        if name in self._agents and _is_same_definition(self._agents[name], func):
            self._agents[name] = func
        else:
            self.register(name, func)


def _origin(func: Callable[..., Any]) -> str:
    code = innermost(func)
    return f"{getattr(code, '__module__', '')}.{getattr(code, '__qualname__', '')}"


def _is_same_definition(old: Callable[..., Any], new: Callable[..., Any]) -> bool:
    # A file may be run as `__main__`, and then imported under its own name.
    codes = [getattr(innermost(each), "__code__", None) for each in (old, new)]
    places = [code and (code.co_filename, code.co_qualname) for code in codes]
    return _origin(old) == _origin(new) or places[0] == places[1]


def _imported(path: str) -> ModuleType:
    if not all(part and not {"/", "\\"} & set(part) for part in path.split(".")):
        raise ValueError(f"'{path}' is not a module's name. Give one like 'package.module'.")
    try:
        return importlib.import_module(path)
    except ModuleNotFoundError as error:
        # If the module exists but one of its own imports fails, the author needs the original
        # traceback.
        if not f"{path}.".startswith(f"{error.name}."):
            raise
        raise ValueError(
            f"Could not import '{path}': there is no such module. "
            "Give a name like 'package.module', which Python can import from here."
        ) from None


def _with_submodules(module: ModuleType) -> Iterator[ModuleType]:
    yield module
    for found in pkgutil.iter_modules(getattr(module, "__path__", ())):
        if found.name != "__main__":  # Importing it would run the package as a program.
            yield from _with_submodules(importlib.import_module(f"{module.__name__}.{found.name}"))

"""Refuses subclasses that override methods which only other frameworks call for a request."""

import re

from mcptoolforge.errors import ConfigurationError

# The pattern includes FastMCP's private names, such as `_mcp_list_tools` and `_list_tools_mcp`.
_SERVING_METHOD = re.compile(
    r"_?(mcp_)?(list_(tools|prompts|resources|resource_templates)"
    r"|call_tool|get_tools?|read_resource|get_prompt|render_prompt)(_mcp|_middleware)?"
)


def refuse_overrides(kind: type) -> None:
    """Refuse a subclass that hides or guards tools in a method which is never called here."""
    for base in kind.__mro__:
        if base.__module__.partition(".")[0] == "mcptoolforge":
            continue
        for name in filter(_SERVING_METHOD.fullmatch, vars(base)):
            raise ConfigurationError(
                f"{base.__name__} overrides {name}, but requests do not go through it here, so "
                "what it hides would be served. Choose tools with tools=, tags=, read_only= or "
                "scopes=, and check calls in middleware. If it is only a helper, rename it."
            )

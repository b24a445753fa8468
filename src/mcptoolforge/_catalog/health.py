"""A health check, as it was declared."""

import inspect
from collections.abc import Callable
from typing import Any

from mcptoolforge._run.declarations import AMOUNT
from mcptoolforge._signatures.callables import name_of
from mcptoolforge.errors import ConfigurationError

# The health of an upstream at which each person has a connection, and so is neither up nor down.
PER_PERSON = "per person"


class HealthCheck:
    def __init__(self, fn: Callable[..., Any], timeout: float) -> None:
        if not AMOUNT.fits(timeout):
            raise ConfigurationError(f"timeout must be {AMOUNT.be}, not {timeout!r}.")
        needed = [
            each
            for each in inspect.signature(fn).parameters.values()
            if each.default is each.empty
            and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        ]
        if len(needed) > 1 or any(each.kind is each.KEYWORD_ONLY for each in needed):
            raise ConfigurationError(
                f"The health check '{name_of(fn)}' must take no argument, "
                "or one positional argument for the lifespan's value."
            )
        self.fn = fn
        self.timeout = timeout
        self.takes_lifespan = bool(needed)

"""The rules that a tool can be given. Each is a plain value, checked when it is made."""

import dataclasses
import re
from collections.abc import Callable, Sequence
from datetime import timedelta
from decimal import Decimal, InvalidOperation
from typing import Any

from mcptoolforge._run.settings import is_string_list
from mcptoolforge.errors import ConfigurationError

Duration = str | float | timedelta
When = Callable[..., Any] | None

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
MOST_APPROVERS = 100
_LONGEST = 100 * 365 * 86_400


def seconds_in(duration: object, what: str = "within") -> float:
    seconds = 0.0
    if isinstance(duration, timedelta):
        seconds = duration.total_seconds()
    elif isinstance(duration, int | float) and not isinstance(duration, bool):
        seconds = duration
    elif isinstance(duration, str):
        match = re.fullmatch(r"\s*([0-9]+(?:\.[0-9]+)?)\s*([smhdw])\s*", duration)
        seconds = float(match[1]) * _UNITS[match[2]] if match else 0.0
    if not 0 < seconds <= _LONGEST:
        raise ConfigurationError(
            f'{what} must be a length of time, such as "90s", "30m", "24h", "7d" or "2w", '
            f"not {duration!r}."
        )
    return float(seconds)


def spelled_out(seconds: float) -> str:
    for unit, length in (("day", 86_400), ("hour", 3600), ("minute", 60), ("second", 1)):
        if seconds % length == 0 or length == 1:
            count = seconds / length
            return f"{count:g} {unit}{'' if count == 1 else 's'}"
    raise AssertionError


def _check_when(when: object) -> None:
    if when is not None and not callable(when):
        raise ConfigurationError(
            f"when must be a function of the tool's arguments that gives a bool, not {when!r}."
        )


def _check_argument(name: object) -> None:
    if not (isinstance(name, str) and name):
        raise ConfigurationError(f"An argument of the tool is named by a string, not {name!r}.")


def _check_name(name: object) -> None:
    if name is not None and not (isinstance(name, str) and name.strip()):
        raise ConfigurationError(f'name must be text, such as "refunds", not {name!r}.')


@dataclasses.dataclass(frozen=True)
class Allow:
    """The write runs with no question. It is still claimed and recorded.

    If an identical call comes soon after, the caller is asked, since that call may be a retry. Set
    `repeats` to true to run such calls with no question too.
    """

    when: When = None
    repeats: bool = False

    def __post_init__(self) -> None:
        if type(self.repeats) is not bool:
            raise ConfigurationError(f"repeats must be true or false, not {self.repeats!r}.")
        _check_when(self.when)


@dataclasses.dataclass(frozen=True)
class Ask:
    """The caller must confirm, even if an `Allow` matches or the tool has no confirmation."""

    when: When = None

    def __post_init__(self) -> None:
        _check_when(self.when)


@dataclasses.dataclass(frozen=True)
class Scope:
    """Anyone who holds this scope. If a `by=` function returns a string, that names a person."""

    name: str

    def __post_init__(self) -> None:
        if not _is_one_scope(self.name):
            raise ConfigurationError('Scope takes the name of one scope, such as "finance".')


def _is_one_scope(name: object) -> bool:
    return isinstance(name, str) and name.split() == [name]


@dataclasses.dataclass(frozen=True)
class NameExpressions:
    """Two CEL expressions that name approvers. A rules file uses them in place of a function."""

    people: str | None = None
    scopes: str | None = None


Who = str | Callable[..., Any] | NameExpressions


def _check_who(who: object, keyword: str) -> None:
    if not (_is_one_scope(who) or callable(who) or isinstance(who, NameExpressions)):
        raise ConfigurationError(
            f'{keyword} must be the one scope that approvers hold, such as "finance", or a '
            f"function that names them, not {who!r}."
        )


@dataclasses.dataclass(frozen=True)
class Approval:
    """Other people must agree: `count` of those whom `by` names, within that time.

    `by` is a scope, or a function that takes what `when` does. The function gives a person's name,
    a `Scope`, or a list of these. If it names nobody but the caller, the call is refused.

    After `escalate_after`, those whom `escalate_to` names in the same way may answer too. By
    default that is after half of the time.

    The caller is not asked, and never counts. Once it is approved, the write runs by itself.
    """

    by: Who
    count: int = 1
    within: Duration = "24h"
    when: When = None
    escalate_to: Who | None = None
    escalate_after: Duration | None = None

    def __post_init__(self) -> None:
        _check_who(self.by, "by")
        if type(self.count) is not int or not 0 < self.count <= MOST_APPROVERS:
            raise ConfigurationError(
                f"count must be a whole number from 1 to {MOST_APPROVERS}, not {self.count!r}."
            )
        within = seconds_in(self.within)
        _check_when(self.when)
        if self.escalate_to is not None:
            _check_who(self.escalate_to, "escalate_to")
        if self.escalate_after is None:
            return
        if self.escalate_to is None:
            raise ConfigurationError("escalate_after needs escalate_to, which says to whom.")
        if seconds_in(self.escalate_after, "escalate_after") >= within:
            raise ConfigurationError(
                f"escalate_after must be less than within, which is {spelled_out(within)}, "
                "or the request would expire first."
            )


def seconds_to_escalation(approval: Approval, within: float) -> float:
    """`within` is how long the request waits, which another rule may have shortened."""
    return seconds_in(approval.escalate_after) if approval.escalate_after else within / 2


@dataclasses.dataclass(frozen=True)
class Deny:
    """The call is refused, and the model is told `reason`."""

    reason: str
    when: When = None

    def __post_init__(self) -> None:
        if not (isinstance(self.reason, str) and self.reason.strip()):
            raise ConfigurationError('Deny takes its reason first: Deny("Too much.", when=...).')
        _check_when(self.when)


@dataclasses.dataclass(frozen=True, init=False)
class Once:
    """Allows one write for each value of the named arguments, whoever calls.

    If no argument is named, all arguments count. With a `name`, the keys are kept when the tool is
    renamed, and are shared by all tools that have a `Once` of that name.
    """

    arguments: tuple[str, ...]
    within: Duration
    name: str | None

    def __init__(self, *arguments: str, within: Duration, name: str | None = None) -> None:
        for argument in arguments:
            _check_argument(argument)
        seconds_in(within)
        _check_name(name)
        object.__setattr__(self, "arguments", arguments)
        object.__setattr__(self, "within", within)
        object.__setattr__(self, "name", name)


@dataclasses.dataclass(frozen=True, init=False)
class Budget:
    """Keeps the sum of `argument` at or below `limit` in any period of length `within`.

    If `argument` is None, the calls are counted instead.

    There is one sum `per` caller, for the whole `"server"`, or for each value of an argument. A
    list combines them. Only the calls for which `when` holds count. With a `name`, the sum is kept
    whatever else changes, and is shared by all tools that have a `Budget` of that name.
    """

    argument: str | None
    limit: Decimal
    within: Duration
    per: str | tuple[str, ...]
    when: When
    name: str | None

    def __init__(
        self,
        argument: str | None,
        limit: int | float | str | Decimal,
        within: Duration,
        per: str | Sequence[str] = "caller",
        *,
        when: When = None,
        name: str | None = None,
    ) -> None:
        if argument is not None:
            _check_argument(argument)
        try:
            exact = Decimal(str(limit))
        except InvalidOperation:
            exact = Decimal("NaN")
        if not (exact.is_finite() and 0 <= exact < 10**100):
            raise ConfigurationError(f"A budget's limit must be 0 or more, not {limit!r}.")
        if not (per and is_string_list([per] if isinstance(per, str) else per)):
            raise ConfigurationError(
                f"per must be 'caller', 'server', an argument or a list of them, not {per!r}."
            )
        seconds_in(within)
        _check_when(when)
        _check_name(name)
        per = per if isinstance(per, str) else tuple(per)
        fields = {"argument": argument, "limit": exact, "within": within, "per": per}
        for field, value in (fields | {"when": when, "name": name}).items():
            object.__setattr__(self, field, value)


def split_by(budget: Budget) -> set[str]:
    return {budget.per} if isinstance(budget.per, str) else set(budget.per)


def per_arguments(budget: Budget) -> list[str]:
    """The arguments named in `per`. The budget has a separate sum for each of their values."""
    return sorted(split_by(budget) - {"caller", "server"})


@dataclasses.dataclass(frozen=True)
class Grant:
    """The person who confirms may also allow their next `calls` calls of this tool."""

    calls: int
    within: Duration

    def __post_init__(self) -> None:
        if type(self.calls) is not int or not 0 < self.calls < 2**31:
            raise ConfigurationError(f"calls must be a whole number above 0, not {self.calls!r}.")
        seconds_in(self.within)


@dataclasses.dataclass(frozen=True)
class Read:
    """Marks calls of a write tool that change nothing, such as dry runs. Only for rules files."""


# A rule of one of these kinds decides a call if its condition holds.
Deciding = Allow | Ask | Approval | Deny
Rule = Deciding | Once | Budget | Grant | Read

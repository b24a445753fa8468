"""The standard operators and functions of CEL. `f(a, b)` and `a.f(b)` are the same call."""

import operator
from collections.abc import Callable
from decimal import ROUND_DOWN, Decimal
from typing import Any, NamedTuple

from mcptoolforge._rules.cel import times
from mcptoolforge._rules.cel.values import Map, TimeSpan, Timestamp, exact_number, type_of

_TRUTHS = {
    **dict.fromkeys(("1", "t", "true", "True", "TRUE"), True),
    **dict.fromkeys(("0", "f", "false", "False", "FALSE"), False),
}
# A number that would need more zeros than this is written with an exponent.
_MOST_ZEROS = 100


class Overload(NamedTuple):
    """What a function does with arguments of these types.

    `compute` raises `ValueError` or `ArithmeticError` for a value that it cannot take.
    """

    takes: tuple[type, ...]
    compute: Callable[..., Any]
    # Returns the cost in steps for the same arguments. A step takes about a microsecond.
    cost: Callable[..., int] | None = None


def searching(*texts: str | bytes) -> int:
    return sum(map(len, texts)) // 1000


def copying(*values: str | bytes | list[Any]) -> int:
    return sum(map(len, values)) // 50


def _comparing(left: str | bytes, right: str | bytes) -> int:
    return min(len(left), len(right)) // 1000


def _parsing(text: str) -> int:
    return 5 + len(text)


def _same(value: Any) -> Any:
    return value


def _whole(number: Decimal) -> Decimal:
    return number.to_integral_value(ROUND_DOWN)


def _unsigned(number: Decimal) -> Decimal:
    if number < 0:
        raise ValueError
    return _whole(number)


def _truth(text: str) -> bool:
    if text not in _TRUTHS:
        raise ValueError
    return _TRUTHS[text]


def _number_text(number: Decimal) -> str:
    """Equal numbers give the same text, so `20.00` gives "20"."""
    shortest = number.normalize() if number else Decimal(0)
    return f"{shortest:f}" if abs(shortest.adjusted()) <= _MOST_ZEROS else f"{shortest:e}"


def _ordering(compare: Callable[[Any, Any], bool]) -> list[Overload]:
    return [
        *(Overload((kind, kind), compare) for kind in (Decimal, bool, Timestamp, TimeSpan)),
        *(Overload((kind, kind), compare, _comparing) for kind in (str, bytes)),
    ]


def _on_times(
    left: type, right: type, combine: Callable[[int, int], int], make: Callable[[int], object]
) -> Overload:
    return Overload((left, right), lambda a, b: make(combine(a.nanoseconds, b.nanoseconds)))


def _part_of_time(name: str) -> list[Overload]:
    def of_timestamp(value: Timestamp, zone: str = "UTC") -> Decimal:
        return Decimal(times.PARTS_OF_TIMESTAMP[name](times.in_zone(value, zone)))

    def of_span(value: TimeSpan) -> Decimal:
        return times.PARTS_OF_SPAN[name](Decimal(value.nanoseconds))

    overloads = [
        Overload((Timestamp,), of_timestamp),
        # The rules of a time zone may have to be read from a file.
        Overload((Timestamp, str), of_timestamp, lambda _, zone: 100 + len(zone)),
    ]
    if name in times.PARTS_OF_SPAN:
        overloads.append(Overload((TimeSpan,), of_span))
    return overloads


STANDARD_FUNCTIONS: dict[str, list[Overload]] = {
    "!": [Overload((bool,), operator.not_)],
    "<": _ordering(operator.lt),
    "<=": _ordering(operator.le),
    ">": _ordering(operator.gt),
    ">=": _ordering(operator.ge),
    "+": [
        Overload((Decimal, Decimal), operator.add),
        *(Overload((kind, kind), operator.add, copying) for kind in (str, bytes, list)),
        _on_times(Timestamp, TimeSpan, operator.add, times.timestamp),
        _on_times(TimeSpan, Timestamp, operator.add, times.timestamp),
        _on_times(TimeSpan, TimeSpan, operator.add, times.span),
    ],
    "-": [
        Overload((Decimal, Decimal), operator.sub),
        Overload((Decimal,), operator.neg),
        _on_times(Timestamp, TimeSpan, operator.sub, times.timestamp),
        _on_times(Timestamp, Timestamp, operator.sub, times.span),
        _on_times(TimeSpan, TimeSpan, operator.sub, times.span),
    ],
    "*": [Overload((Decimal, Decimal), operator.mul)],
    "/": [Overload((Decimal, Decimal), operator.truediv)],
    "%": [Overload((Decimal, Decimal), operator.mod)],
    "size": [
        Overload((kind,), lambda value: Decimal(len(value))) for kind in (str, list, Map, bytes)
    ],
    "contains": [Overload((str, str), operator.contains, searching)],
    "startsWith": [Overload((str, str), lambda text, start: text.startswith(start), _comparing)],
    "endsWith": [Overload((str, str), lambda text, end: text.endswith(end), _comparing)],
    "type": [Overload((object,), type_of)],
    "dyn": [Overload((object,), _same)],
    "bool": [Overload((bool,), _same), Overload((str,), _truth)],
    "bytes": [Overload((bytes,), _same), Overload((str,), str.encode, copying)],
    "double": [Overload((Decimal,), _same), Overload((str,), exact_number, copying)],
    "int": [
        Overload((Decimal,), _whole),
        Overload((str,), lambda text: _whole(exact_number(text)), copying),
        Overload((Timestamp,), lambda value: Decimal(value.nanoseconds // times.SECOND)),
    ],
    "uint": [
        Overload((Decimal,), _unsigned),
        Overload((str,), lambda text: _unsigned(exact_number(text)), copying),
    ],
    "string": [
        Overload((str,), _same),
        Overload((Decimal,), _number_text),
        Overload((bool,), lambda value: str(value).lower()),
        Overload((bytes,), bytes.decode, copying),
        Overload((Timestamp,), times.timestamp_text),
        Overload((TimeSpan,), times.span_text),
    ],
    "timestamp": [
        Overload((str,), times.parse_timestamp, _parsing),
        Overload((Decimal,), lambda seconds: times.timestamp(seconds * times.SECOND)),
        Overload((Timestamp,), _same),
    ],
    "duration": [Overload((str,), times.parse_span, _parsing), Overload((TimeSpan,), _same)],
    **{name: _part_of_time(name) for name in times.PARTS_OF_TIMESTAMP},
}

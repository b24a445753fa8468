"""Fuzz conditions: `python fuzz/conditions.py -max_total_time=120`, with atheris installed.

A condition is refused when it is read, or gives a value, or fails with one of our own errors.
"""

import contextlib
import sys
from decimal import Decimal

import atheris
from mutations import spelled

with atheris.instrument_imports(include=["mcptoolforge._rules.cel"]):
    from mcptoolforge._rules.cel.condition import CELCondition
    from mcptoolforge._rules.cel.evaluation import Evaluation
    from mcptoolforge._rules.cel.vocabulary import FUNCTIONS
    from mcptoolforge._rules.conditions import ConditionFailedError, ConditionTooCostlyError
    from mcptoolforge.errors import ConfigurationError

ARGUMENTS = {
    "text": "a\ud800\0",
    "huge": 10**500,
    "tiny": Decimal("1e-999999"),
    "nan": float("nan"),
    "list": [1, "a", None, [], {"a": 1.5}],
    "map": {"a": {"a": True}},
}
VARIABLES = {"args": ARGUMENTS, "tool": "pay", "caller": {"scopes": []}, "all_paths": ["/a"]}
VALUES = [
    *(f"args.{name}" for name in (*ARGUMENTS, "absent")),
    *(
        "0",
        "-1",
        "2.5",
        "1e308",
        "9223372036854775807",
        "1u",
        "true",
        "null",
        "[]",
        "{}",
        "x",
        "int",
    ),
    *("''", "'a'", "'('", "'1h'", "'-9e99s'", "'UTC'", "'+25:00'", "'../a'", "'1e9999999999'"),
    *("b'\\xff'", "timestamp('0001-01-01T00:00:00Z')", "timestamp('9999-12-31T23:59:59Z')"),
    *("duration('1ns')", "'Asia/Tokyo'", "'2024-02-30T00:00:60+99:00'"),
]
FORMS = [
    *(f"(# {sign} #)" for sign in ("+", "-", "*", "/", "%", "<", "==", "!=", "in", "&&", "||")),
    *("(-#)", "(!#)", "(# ? # : #)", "#[#]", "[#, #]", "{#: #}", "(#).a", "has((#).a)"),
    *(f"(#).{loop}(x, #)" for loop in ("all", "exists", "exists_one", "map", "filter")),
    "(#).matches(#)",
    *sorted(
        {
            f"{name}({', '.join('#' * len(overload.takes))})"
            for name, overloads in FUNCTIONS.items()
            for overload in overloads
            if name.isidentifier()
        }
    ),
]


def expression(choices):
    """Each byte chooses a value or a form, so that most texts get past the parser."""
    choice = next(choices, 0)
    if choice < 128:
        return VALUES[choice % len(VALUES)]
    first, *rest = FORMS[choice % len(FORMS)].split("#")
    return first + "".join(expression(choices) + each for each in rest)


def try_bytes(data):
    texts = expression(iter(data[:40])), spelled([*VALUES, *"()[].,?:'\"\\ "], data[:12])
    for text in (*texts, data.decode(errors="replace")):
        try:
            tree = CELCondition(text).tree
        except ConfigurationError:
            continue
        with contextlib.suppress(ConditionFailedError, ConditionTooCostlyError):
            Evaluation(FUNCTIONS).result(tree, VARIABLES)


if __name__ == "__main__":
    atheris.Setup(sys.argv, try_bytes)
    atheris.Fuzz()

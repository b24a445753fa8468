"""Conditions against the conformance cases of the CEL specification: `make test-cel`.

The cases give values of every type, which no rule can show, so this uses the evaluator itself.
"""

import ast
import os
import re
from decimal import Decimal
from pathlib import Path

import pytest

from mcptoolforge import ConfigurationError
from mcptoolforge._rules.cel import CELCondition, vocabulary
from mcptoolforge._rules.cel.evaluation import Evaluation
from mcptoolforge._rules.cel.values import TYPES, Computed, Map, ValueType, stored_key
from mcptoolforge._rules.conditions import ConditionFailedError

pytestmark = pytest.mark.skipif(
    "CEL_SPEC" not in os.environ, reason="CEL_SPEC must name a checkout of cel-expr/cel-spec"
)

# The other files are about protocol buffers, the type checker and extensions.
FILES = (
    "basic comparisons conversions fields fp_math integer_math lists logic macros parse plumbing "
    "string timestamps"
)
PROTOCOL_BUFFERS = r"TestAllTypes|protobuf\.\w+ ?\{|object_value"
# For each row of the table in docs/rules.md, the cases that it makes come out differently.
DIFFERENCES = {
    "One kind of number": (
        r"type/n?eq_diff|/map_key_float|/mod_not_support|math/(unary_minus|negative)_no_overload"
    ),
    "No rounding to binary": (
        r"/(not_lt|gte)_dyn_(int_big_lossy_double|small_double_int)$|_big_precision|"
        r"/(not_gt|lte)_dyn_(int_small_lossy_double|big_double_int)$"
    ),
    "No overflow": r"_(over|under)flow|/int64_min_negate|conversions/u?int/\w+_range",
    "No NaN or infinity": r"_literal/\w+_double_nan|fp_math/divide_zero",
    "Names are checked first": (
        r"/unbound_is_runtime_error|/receiver_function_names/|resolution/"
        r"(qualified_ident|map_field_select|ident_with_longest_prefix_check)"
    ),
}
TOKEN = r"""#.*|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\[[\w./]+\]|[-+\w.]+|[{}<>]"""
FAILS = object()


def message_from(tokens):
    """Reads the text format of protocol buffers, as a dict with a list for each field."""
    fields = {}
    while tokens and (name := tokens.pop()) not in "}>":
        value = tokens.pop()
        if value in "{<":
            value = message_from(tokens)
        elif value[0] in "\"'":
            value = bytes_from(value)
            while tokens and tokens[-1][0] in "\"'":
                value += bytes_from(tokens.pop())
        fields.setdefault(name, []).append(value)
    return fields


def bytes_from(quoted):
    def unescaped(match):
        if match[0][1] in b"uU":
            return ast.literal_eval(f"'{match[0].decode()}'").encode()
        return b"?" if match[0] == rb"\?" else ast.literal_eval(f"b'{match[0].decode()}'")

    escape = rb"\\(?:[0-7]{1,3}|x\w\w|u\w{4}|U\w{8}|.)"
    return re.sub(escape, unescaped, quoted[1:-1].encode())


def cases_in(name):
    path = Path(os.environ["CEL_SPEC"], "tests/simple/testdata", f"{name}.textproto")
    tokens = [each for each in re.findall(TOKEN, path.read_text("utf-8")) if each[0] != "#"]
    for section in message_from(tokens[::-1])["section"]:
        for case in section.get("test", ()):
            if not re.search(PROTOCOL_BUFFERS, repr(case)):
                yield f"{name}/{section['name'][0].decode()}/{case['name'][0].decode()}", case


def value_from(message):
    [(kind, [value])] = message.items()
    if kind == "list_value":
        return [Computed(value_from(each)) for each in value.get("values", ())]
    if kind == "map_value":
        pairs = [(each["key"][0], each["value"][0]) for each in value.get("entries", ())]
        return Map({stored_key(value_from(k)): Computed(value_from(v)) for k, v in pairs})
    readers = {
        "null_value": lambda _: None,
        "bool_value": lambda text: text == "true",
        "string_value": bytes.decode,
        "bytes_value": bytes,
        "type_value": lambda name: TYPES[name.decode()],
    }
    return readers.get(kind, Decimal)(value)


def is_same(got, wanted):
    if isinstance(wanted, Computed):
        return is_same(got.value, wanted.value)
    if type(got) is not type(wanted):
        return False
    if isinstance(wanted, list):
        return len(got) == len(wanted) and all(map(is_same, got, wanted))
    if isinstance(wanted, Map):
        got, wanted = got.entries, wanted.entries
        return got.keys() == wanted.keys() and all(is_same(got[k], wanted[k]) for k in wanted)
    return wanted.names[0] in got.names if isinstance(wanted, ValueType) else got == wanted


def conforms(case):
    wanted = True
    if "value" in case:
        wanted = value_from(case["value"][0])
    elif "typed_result" in case:
        wanted = value_from(case["typed_result"][0]["result"][0])
    elif "eval_error" in case or "any_eval_errors" in case:
        wanted = FAILS
    variables = {
        each["key"][0].decode(): Computed(value_from(each["value"][0]["value"][0]))
        for each in case.get("bindings", ())
    }
    with pytest.MonkeyPatch.context() as patch:
        for name in variables:
            patch.setitem(vocabulary.VARIABLES, name, None)
        try:
            tree = CELCondition(case["expr"][0].decode()).tree
            got = Evaluation(vocabulary.FUNCTIONS).result(tree, variables)
        except (ConfigurationError, ConditionFailedError):
            got = FAILS
    return is_same(got, wanted)


def test_only_the_cases_that_the_docs_name_come_out_differently():
    results = {name: conforms(case) for file in FILES.split() for name, case in cases_in(file)}
    named = {name for name in results if re.search("|".join(DIFFERENCES.values()), name)}
    assert {name for name in results if not results[name]} == named
    manual = (Path(__file__).parents[2] / "docs/rules.md").read_text("utf-8")
    assert f"{len(results) - len(named):,} of the {len(results):,}" in manual
    assert all(f"| {row} |" in manual for row in DIFFERENCES)

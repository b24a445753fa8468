"""What `diff` calls safe is safe, as judged by another library's validator."""

import copy
import random

import jsonschema
from hypothesis import given, settings
from hypothesis import strategies as st

from mcptoolforge._cli.diff.contracts import changes

SCALARS = [None, True, False, -1, 0, 1, 2, 3, 6, 0.5, 1.5, "", "a", "b", "ab", "abc"]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]
VALUES = [
    *SCALARS,
    *([one] for one in SCALARS),
    *({name: one} for name in "abc" for one in SCALARS[::2]),
    *([], [1, 1], [1, "a"], ["a", 1, None], [[1]], [["a"]], [{"a": 1}], [{}], {}),
    *({"a": 1, "b": "a"}, {"a": "a", "b": 1}, {"a": {"a": 1}}, {"a": {"b": "a"}}, {"a": [1]}),
]


def keywords(chance, depth):
    def inner():
        return schema(chance, depth - 1)

    def some(make):
        return [make() for _ in range(chance.randint(1, 2))]

    def one_of(key, *values):
        return lambda: {key: chance.choice(values)}

    makers = [
        *[one_of("type", *TYPES)] * 5,
        lambda: {"type": chance.sample(TYPES, 2)},
        lambda: {"enum": chance.sample(VALUES[:20], 3)},
        one_of("const", 0, 1, True, "a", None),
        *(one_of(key, 0, 1, 1.5) for key in ("minimum", "exclusiveMinimum")),
        *(one_of(key, 1, 2, 1.5) for key in ("maximum", "exclusiveMaximum")),
        *(one_of(end + of, 1, 2) for end in ("min", "max") for of in ("Length", "Items")),
        one_of("minProperties", 1, 2),
        one_of("multipleOf", 0.5, 2, 3),
        one_of("pattern", "^a", "b$"),
        one_of("uniqueItems", True, False),
        one_of("required", ["a"], ["b"], ["a", "b"]),
        one_of("description", "this", "that"),
    ]
    if depth:
        # Explicit about other properties, so that the convention for silence plays no part.
        def properties():
            named = {name: inner() for name in chance.sample("ab", chance.randint(1, 2))}
            return {"properties": named, "additionalProperties": chance.choice([False, inner()])}

        makers += [properties] * 5 + [one_of("$ref", "#/$defs/shared")] * 2
        makers += [
            lambda: {"patternProperties": {chance.choice(["^a", "^c"]): inner()}},
            lambda: {"prefixItems": some(inner)},
            *(lambda key=key: {key: some(inner)} for key in ("anyOf", "anyOf", "oneOf", "allOf")),
            *(
                lambda key=key: {key: inner()}
                for key in (
                    *("items", "items", "not", "if", "then", "contains", "propertyNames"),
                    *("additionalProperties", "unevaluatedItems", "unevaluatedProperties"),
                )
            ),
        ]
    return chance.choice(makers)()


def schema(chance, depth):
    return {k: v for _ in range(chance.randint(0, 3)) for k, v in keywords(chance, depth).items()}


def edited(chance, node):
    """Changes one place in `node`, since two unrelated schemas are seldom safe."""
    inside = [
        child
        for key, value in node.items()
        if key not in ("enum", "const")
        for child in (
            value.values()
            if key.endswith("roperties") and key[0] == "p"
            else value
            if isinstance(value, list)
            else [value]
        )
        if isinstance(child, dict)
    ]
    if inside and chance.random() < 0.6:
        edited(chance, chance.choice(inside))
    elif node and chance.random() < 0.4:
        del node[chance.choice(list(node))]
        if "additionalProperties" not in node:
            node.pop("properties", None)
    else:
        node.update(keywords(chance, 1))


def pair(chance):
    recursive = {"items": {"$ref": "#/$defs/shared"}}
    old = {"value": schema(chance, 2), "shared": schema(chance, 0) | recursive}
    new = copy.deepcopy(old)
    for _ in range(chance.randint(1, 2)):
        if chance.random() < 0.85:
            edited(chance, new["value"])
        else:
            new["shared"].update(keywords(chance, 0))
    return [one["value"] | {"$defs": {"shared": one["shared"]}} for one in (old, new)]


def is_safe(key, old, new):
    contracts = ({"tools": [{"name": "t", key: one}]} for one in (old, new))
    return not any(change.is_breaking for change in changes(*contracts))


def try_seed(seed):
    old, new = pair(random.Random(seed))
    verdicts = []
    for key, sent, taken in (("inputSchema", old, new), ("outputSchema", new, old)):
        verdicts.append(is_safe(key, old, new))
        if verdicts[-1]:
            sends, takes = (jsonschema.Draft202012Validator(one).is_valid for one in (sent, taken))
            lost = [value for value in VALUES if sends(value) and not takes(value)]
            assert not lost, (key, old, new)
    return verdicts


def test_values_that_fitted_still_fit_when_a_change_is_called_safe():
    verdicts = []

    @settings(derandomize=True, max_examples=400, deadline=None, database=None)
    @given(st.integers(0, 2**32))
    def compare(seed):
        verdicts.extend(try_seed(seed))

    compare()
    assert 0.25 < sum(verdicts) / len(verdicts) < 0.9

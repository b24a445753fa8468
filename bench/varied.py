"""The source of a module with many typed tools, no two alike. The same count gives the same text.

Each tool has two to seven parameters, with names, descriptions, defaults, bounds and choices of its
own. As in a real API, models are shared: there is one for every twenty tools.
"""

import random

_VOCABULARY = """
account address agent amount batch branch budget carrier channel city comment country coupon
customer device discount district draft event folder invoice label ledger member message note
order owner parcel partner payment period plan policy product project queue rate refund region
report review route score shipment source stage status store supplier team ticket
"""
_WORDS = _VOCABULARY.split()
_IMPORTS = """\
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Any, Literal
from uuid import UUID

from pydantic import BaseModel, Field
"""
_FIELD_TYPES = ("str", "int", "float", "bool", "date", "list[str]", "str | None")


def source(count):
    chance = random.Random(count)
    models = [f"Record{number}" for number in range(max(1, count // 20))]
    parts = [_IMPORTS, *(_model(name, chance) for name in models)]
    parts += [_tool(f"tool_{number}", models, chance) for number in range(count)]
    parts.append(f"TOOLS = [{', '.join(f'tool_{number}' for number in range(count))}]\n")
    return "\n\n".join(parts)


def _sentence(chance):
    return f"The {' '.join(chance.sample(_WORDS, 6))}."


def _model(name, chance):
    fields = chance.sample(_WORDS, chance.randint(3, 8))
    lines = [f"    {field}: {chance.choice(_FIELD_TYPES)}\n" for field in fields]
    return f'class {name}(BaseModel):\n    """{_sentence(chance)}"""\n\n{"".join(lines)}'


def _parameter(models, chance):
    """A type, the bounds that it may take, and a default that fits it."""
    number, choices = chance.randint(1, 500), chance.sample(_WORDS, 3)
    common = [
        ("str", None, repr(choices[0])),
        ("str", None, repr(choices[1])),
        ("str | None", None, "None"),
        ("int", None, number),
        ("bool", None, "False"),
    ]
    rarer = [
        ("str", f"max_length={number + 20}", repr(choices[0])),
        ("int", f"ge=0, le={number * 2}", number),
        ("float", None, number / 4),
        (f"Literal{choices}", None, repr(choices[0])),
        ("list[str] | None", None, "None"),
        ("list[int] | None", None, "None"),
        ("dict[str, Any] | None", None, "None"),
        (f"{chance.choice(['date', 'datetime', 'Decimal', 'UUID'])} | None", None, "None"),
        (f"{chance.choice(models)} | None", None, "None"),
    ]
    return chance.choice(common * 2 + rarer)


def _tool(name, models, chance):
    """Half of the tools describe their parameters in the docstring, and half with `Field`."""
    uses_field = chance.random() < 0.5
    words = chance.sample(_WORDS, chance.randint(2, 7))
    required = chance.randint(1, 2)
    parameters, described = [], []
    for index, word in enumerate(words):
        parameter = f"{word}_{chance.choice(_WORDS)}"
        kind, bounds, default = _parameter(models, chance)
        options = [bounds] if bounds else []
        if index < required:
            kind = kind.removesuffix(" | None")
        if uses_field:
            options.append(f"description={_sentence(chance)!r}")
        else:
            described.append(f"        {parameter}: {_sentence(chance)}\n")
        if options:
            kind = f"Annotated[{kind}, Field({', '.join(options)})]"
        ending = "" if index < required else f" = {default}"
        parameters.append(f"    {parameter}: {kind}{ending},\n")
    model = chance.choice(models)
    returns = chance.choice(["str", "int", "dict[str, Any]", "list[str]", model, f"list[{model}]"])
    arguments = f"\n\n    Args:\n{''.join(described)}    " if described else ""
    return (
        f"async def {name}(\n{''.join(parameters)}) -> {returns}:\n"
        f'    """{_sentence(chance)}{arguments}"""\n'
        "    raise NotImplementedError\n"
    )

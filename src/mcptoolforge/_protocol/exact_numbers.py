"""JSON numbers that a float would round, on their way through to another server.

In Python such a number is a `Decimal`. A call's arguments are also stored and signed as plain JSON,
where the number is *wrapped*: `{"$mcptoolforge/number": "1.234567890123456789"}`. A caller gains
nothing by sending that form, since it is checked, shown and passed on as the number itself.

Numbers that an upstream sends are wrapped in the same way. They are unwrapped only when a message
is written out, so whatever is stored or replayed before then keeps its digits.
"""

import json
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from mcptoolforge._protocol.values import sendable

WRAPPER_KEY = "$mcptoolforge/number"
_NUMBER = r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?"
_WRAPPED = rb'\{"\$mcptoolforge/number":"(%b)"\}' % _NUMBER.encode()
_DOLLAR = ord("$")
_WRAPPER_BYTES = WRAPPER_KEY.encode()
_LONG_NUMBER = re.compile(rb"[0-9](?:[0-9.]{15}|[eE][-+]?[0-9]{3})")


def may_be_rounded(source: bytes) -> bool:
    return bool(_LONG_NUMBER.search(source))


def is_rounded(text: str) -> bool:
    """Whether a float would change the value of this JSON number."""
    try:
        return Decimal(text) != Decimal(repr(float(text)))
    except ArithmeticError:  # The exponent is too large even for a `Decimal`.
        return True


def decode_wrapping(source: bytes | str) -> Any:
    """Valid JSON, with each number wrapped that a float would round."""
    decoded = json.loads(
        source, parse_float=lambda text: {WRAPPER_KEY: text} if is_rounded(text) else float(text)
    )
    return sendable(decoded)  # As in `decode`, half of a surrogate pair becomes U+FFFD.


def unwrapped(value: Any, convert: Callable[[str], Any]) -> Any:
    """`value` with each wrapped number replaced by `convert(text)`."""
    if type(value) is list:
        return [unwrapped(item, convert) for item in value]
    if type(value) is not dict:
        return value
    text = value.get(WRAPPER_KEY)
    if type(text) is str and len(value) == 1 and re.fullmatch(_NUMBER, text):
        return convert(text)
    return {key: unwrapped(item, convert) for key, item in value.items()}


def decimals_as(value: Any, convert: Callable[[Decimal], Any]) -> Any:
    if type(value) is list:
        return [decimals_as(item, convert) for item in value]
    if type(value) is dict:
        return {key: decimals_as(item, convert) for key, item in value.items()}
    return convert(value) if type(value) is Decimal else value


def wrapped(value: Any) -> Any:
    return decimals_as(value, lambda number: {WRAPPER_KEY: str(number)})


def has_wrapped(data: bytes) -> bool:
    # The search for one byte is many times quicker, and most data has no dollar sign.
    return _DOLLAR in data and _WRAPPER_BYTES in data


def with_bare_numbers(data: bytes) -> bytes:
    """Compact JSON, with each wrapped number as the number itself."""
    return re.sub(_WRAPPED, rb"\1", data) if has_wrapped(data) else data

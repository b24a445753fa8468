"""Passes numbers to the server exactly as they were typed, since a float would round them.

Inside the console such a number is a marked string, which any JSON encoder leaves alone.
"""

import json
import re
import secrets
from typing import Any

_MARK = secrets.token_hex(16)
_MARKED = re.compile(rf'"{_MARK}([-+.\deE]+)"'.encode())


def loads(text: str | bytes) -> Any:
    return json.loads(text, parse_float=_marked, parse_int=_marked)


def _marked(number: str) -> str:
    return _MARK + number


def typed(value: object) -> str | None:
    """The digits of a number from `loads`, or None for any other value."""
    if isinstance(value, str) and value.startswith(_MARK):
        return value.removeprefix(_MARK)
    return None


def restored(encoded: bytes) -> bytes:
    """JSON with its numbers put back."""
    return _MARKED.sub(rb"\1", encoded)

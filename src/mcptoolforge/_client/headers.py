"""The headers that repeat parts of a stateless request."""

import base64
from collections.abc import Iterable
from typing import Any

from mcptoolforge._protocol.jsonrpc import JSON, encode_exactly
from mcptoolforge._tools.headers import HeaderParameter


def header_value(text: str) -> str:
    looks_encoded = text.startswith("=?base64?") and text.endswith("?=")
    if text.isascii() and text.isprintable() and text == text.strip() and not looks_encoded:
        return text
    return f"=?base64?{base64.b64encode(text.encode(errors='replace')).decode()}?="


def mirrored_headers(parameters: Iterable[HeaderParameter], arguments: JSON) -> dict[str, str]:
    headers = {}
    for header, path in parameters:
        value: Any = arguments
        for step in path:
            value = value.get(step) if isinstance(value, dict) else None
        if value is not None:
            text = value if isinstance(value, str) else encode_exactly(value).decode()
            headers[header] = header_value(text)
    return headers

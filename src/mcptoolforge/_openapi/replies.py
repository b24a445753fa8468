"""An HTTP response as a tool's result."""

import contextlib
import re
from decimal import Decimal
from typing import Any

import httpx2
from pydantic_core import from_json

from mcptoolforge._openapi.bodies import essence, kind_of
from mcptoolforge._protocol.content import Audio, File, Image
from mcptoolforge._protocol.exact_numbers import decode_wrapping, may_be_rounded, unwrapped
from mcptoolforge._protocol.quoted_tokens import without_token
from mcptoolforge._protocol.statuses import GAVE_UP
from mcptoolforge._protocol.values import clipped
from mcptoolforge.errors import OutcomeUnknownError, ToolExecutionError

_PREVIEW = 2000
_PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp")


class GatewayError(OutcomeUnknownError, ToolExecutionError):
    """A proxy passed a write on, and got no good answer to it."""


async def read_reply(
    response: httpx2.Response, limit: int | None, is_write: bool, authorization: str
) -> Any:
    """`authorization` is the header with the caller's own token, or is empty."""
    status = (
        f"{response.status_code} {httpx2.codes.get_reason_phrase(response.status_code)}".strip()
    )
    location = without_token(response.headers.get("Location", ""), authorization)
    summary = status + (f" (Location: {clipped(location, _PREVIEW)})" if location else "")
    # A 303 says that the request was carried out, and where its result is.
    if not response.is_success and not (is_write and response.status_code == 303):
        start = b""
        # The status is reported even if the body cannot be read.
        with contextlib.suppress(httpx2.HTTPError):
            start = await _read(response, _PREVIEW * 4)
        note = " The redirect was not followed." if response.has_redirect_location else ""
        if wait := response.headers.get("Retry-After"):
            note += f" Retry-After: {clipped(wait)}."
        failure: type[ToolExecutionError] = ToolExecutionError
        if is_write and response.status_code in GAVE_UP:
            failure = GatewayError
            note += " The outcome is unknown: check whether it took effect before calling again."
        raise failure(
            f"The service answered {summary}.{note}{_preview(response, start, authorization)}"
        )
    data = await _read(response, limit)
    if limit is not None and len(data) > limit:
        advice = "Narrow the request, with a filter or a smaller page."
        advice = "The request was carried out: do not repeat it." if is_write else advice
        raise ToolExecutionError(
            f"The service answered {status}, but its reply is over the limit of {limit:,} bytes "
            f"(max_result_bytes). {advice}{_preview(response, data, authorization)}"
        )
    if not data or not response.is_success:
        return summary
    media_type = essence(response.headers.get("Content-Type", ""))
    if (text := _text(response, data)) is None:
        if media_type in _PICTURES:
            return Image(data, media_type)
        if media_type.startswith("audio/"):
            return Audio(data, media_type)
        return File(data, media_type or None, name=response.url.path.rpartition("/")[2])
    text = without_token(text, authorization)
    # Structured content wraps a list in an object, which could take it over the limit.
    if kind_of(media_type) == "json" and (limit is None or len(data) + 100 <= limit):
        with contextlib.suppress(ValueError, ArithmeticError):
            value = from_json(text, allow_inf_nan=False)
            return unwrapped(decode_wrapping(text), Decimal) if may_be_rounded(data) else value
    return text


async def _read(response: httpx2.Response, limit: int | None) -> bytes:
    """The body, or enough of it to show that it is over the limit."""
    data = bytearray()
    async with contextlib.aclosing(response.aiter_bytes()) as chunks:
        async for chunk in chunks:
            data += chunk
            if limit is not None and len(data) > limit:
                break
    return bytes(data)


def _text(response: httpx2.Response, data: bytes) -> str | None:
    media_type = essence(response.headers.get("Content-Type", ""))
    try:
        text = data.decode(response.encoding or "utf-8", errors="replace")
    except (LookupError, UnicodeError):  # Python knows the charset, but not as one for text.
        text = data.decode(errors="replace")
    text = text.removeprefix("\ufeff")
    if kind_of(media_type) in ("json", "text", "form"):
        return text
    # Types of a vendor's own are often text, such as a diff.
    is_media = re.match("(image|audio|video|font)/|application/(pdf|octet-stream)", media_type)
    return None if is_media or re.search("[\x00-\x08\ufffd]", text) else text


def _preview(response: httpx2.Response, data: bytes, authorization: str) -> str:
    text = without_token(_text(response, data[: _PREVIEW * 4]) or "", authorization).strip()
    return f" Its body begins: {clipped(text, _PREVIEW)}" if text else ""

"""JSON or YAML, read from a file, a URL or a dict."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import httpx2
from pydantic_core import from_json, to_json

from mcptoolforge._protocol.yaml_data import parse_yaml
from mcptoolforge.errors import ConfigurationError

Source = str | os.PathLike[str] | Mapping[str, Any]

MOST_BYTES = 128 * 2**20
_FETCH_SECONDS = 30


class Loaded(NamedTuple):
    data: Any
    # The name of the source in error messages.
    label: str
    url: str = ""
    file: Path | None = None


def load(source: Source, label: str, base_url: str, headers: Mapping[str, str]) -> Loaded:
    """Read and parse a source. Messages call it `label` if it has no path or URL."""
    try:
        if isinstance(source, Mapping):
            return Loaded(copied(dict(source)), label)
        if isinstance(source, str) and re.match("https?://", source, re.IGNORECASE):
            label = re.sub(r"(?<=//)[^/]*@|\?.*", "", source)
            url, data = _fetch(source, base_url, headers)
            return Loaded(_parse(data), label, url)
        if isinstance(source, str) and re.search(r"^\s*\{|\n", source):
            raise ValueError("this is the text of one, so parse it, or give its path")
        label = os.fspath(source)
        file = Path(source).expanduser()
        return Loaded(read_file(file), label, file=file.resolve())
    except (OSError, ValueError, httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise ConfigurationError(f"{label} cannot be read: {reason_of(error)}.") from None


def copied(data: Any) -> Any:
    """A deep copy in which no object appears twice. YAML anchors make such shared objects."""
    return from_json(to_json(data, inf_nan_mode="null"))


def read_file(file: Path) -> Any:
    with file.open("rb") as stream:
        # Read in chunks, since `read(MOST_BYTES)` would allocate that much even for a small file.
        data = bytearray()
        for chunk in iter(lambda: stream.read(2**18), b""):
            data += chunk
            if len(data) > MOST_BYTES:
                break
    return _parse(data)


def reason_of(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


def _fetch(url: str, base_url: str, headers: Mapping[str, str]) -> tuple[str, bytes]:
    # The headers are the service's credentials, so they go to no other origin.
    is_private = (
        bool(base_url and headers) and httpx2.URL(url).origin == httpx2.URL(base_url).origin
    )
    with httpx2.stream(
        "GET",
        url,
        headers=headers if is_private else None,
        follow_redirects=not is_private,
        timeout=_FETCH_SECONDS,
    ) as response:
        if not response.is_success:
            raise ValueError(f"the answer was {response.status_code} {response.reason_phrase}")
        data = bytearray()
        for chunk in response.iter_bytes():
            data += chunk
            if len(data) > MOST_BYTES:
                break
        return str(response.url), bytes(data)


def _parse(data: bytes | bytearray) -> Any:
    if len(data) > MOST_BYTES:
        raise ValueError(f"it is over the limit of {MOST_BYTES // 2**20} MiB")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not UTF-8; save the file as UTF-8") from None
    is_json = re.match(r"\s*(\{|/[/*])", text)
    try:
        return from_json(text, allow_inf_nan=False) if is_json else parse_yaml(text)
    except ValueError as error:
        problem = f"it is not valid {'JSON' if is_json else 'YAML'}: {error}"
        if is_json and re.search(r"(?m)(^|[ \t])/[/*]", text):
            problem += "; JSON has no comments, so remove any, or use YAML"
        raise ValueError(problem) from None

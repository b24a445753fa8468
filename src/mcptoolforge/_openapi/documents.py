"""A description: read from where it is, checked for its version, and its references followed."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote

import httpx2
from pydantic_core import from_json, to_json

from mcptoolforge._openapi.yaml_data import parse_yaml
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._signatures.callables import UnservableError
from mcptoolforge.errors import ConfigurationError

T = TypeVar("T")
Source = str | os.PathLike[str] | Mapping[str, Any]

_MOST_BYTES = 128 * 2**20
_FETCH_SECONDS = 30


@dataclass(frozen=True)
class Document:
    root: JSON
    # What messages call it.
    label: str
    # Where it was fetched from, which a relative server URL is relative to.
    url: str = ""

    def target(self, reference: Any) -> Any:
        if not str(reference).startswith("#"):
            raise UnservableError(
                f"it needs the external reference {reference!r}, and those are not fetched; "
                "bundle the description into one file"
            )
        node: Any = self.root
        try:
            start, *steps = unquote(reference).split("/")
            for step in steps:
                step = step.replace("~1", "/").replace("~0", "~")
                node = node[int(step) if isinstance(node, list) else step]
        except (LookupError, TypeError, ValueError):
            start = None
        if start != "#":
            raise UnservableError(f"the reference {reference!r} points at nothing")
        return node

    def resolved(self, node: Any, what: str) -> JSON:
        """A parameter, body or path item itself, where `node` may be a reference to one."""
        followed = set()
        while isinstance(node, dict) and "$ref" in node:
            if (reference := str(node["$ref"])) in followed:
                raise UnservableError(f"the reference {reference!r} leads only to itself")
            followed.add(reference)
            beside = {key: value for key, value in node.items() if key != "$ref"}
            node = self.target(reference)
            node = node | beside if isinstance(node, dict) else node
        if not isinstance(node, dict):
            raise UnservableError(f"{what} is not an object")
        return node


def field(node: Any, key: str, kind: type[T]) -> T:
    """`node[key]` if it is of this kind, or else an empty one."""
    value = node.get(key) if isinstance(node, dict) else None
    return value if isinstance(value, kind) else kind()


def read_document(source: Source, base_url: str, headers: Mapping[str, str]) -> Document:
    label, url = "The description", ""
    try:
        if isinstance(source, Mapping):
            root = from_json(to_json(dict(source), inf_nan_mode="null"))
        elif isinstance(source, str) and re.match("https?://", source, re.IGNORECASE):
            label = re.sub(r"(?<=//)[^/]*@|\?.*", "", source)
            url, data = _fetch(source, base_url, headers)
            root = _parse(data)
        elif isinstance(source, str) and re.search(r"^\s*\{|\n", source):
            raise ValueError("this is the text of one, so parse it, or give its path")
        else:
            label = os.fspath(source)
            with Path(source).expanduser().open("rb") as file:
                root = _parse(file.read(_MOST_BYTES + 1))
    except (OSError, ValueError, httpx2.HTTPError, httpx2.InvalidURL) as error:
        reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise ConfigurationError(f"{label} cannot be read: {reason}.") from None
    _require_version(root, label)
    return Document(root, label, url)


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
            if len(data) > _MOST_BYTES:
                break
        return str(response.url), bytes(data)


def _parse(data: bytes) -> Any:
    if len(data) > _MOST_BYTES:
        raise ValueError(f"it is over the limit of {_MOST_BYTES // 2**20} MiB")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not UTF-8; save the file as UTF-8") from None
    is_json = re.match(r"\s*[{/]", text)
    try:
        return from_json(text, allow_inf_nan=False) if is_json else parse_yaml(text)
    except ValueError as error:
        problem = f"it is not valid {'JSON' if is_json else 'YAML'}: {error}"
        if is_json and re.search(r"(?m)(^|[ \t])/[/*]", text):
            problem += "; JSON has no comments, so remove any, or use YAML"
        raise ValueError(problem) from None


def _require_version(root: Any, label: str) -> None:
    if isinstance(root, dict) and "swagger" in root and "openapi" not in root:
        raise ConfigurationError(
            f"{label} is Swagger {root['swagger']}, and only OpenAPI 3.0 and 3.1 are served. "
            "Convert it first, for example with swagger2openapi."
        )
    if not isinstance(root, dict) or "openapi" not in root:
        raise ConfigurationError(f"{label} is not OpenAPI: it has no 'openapi' version at its top.")
    if not re.match(r"3\.[01](\.|$)", str(root["openapi"])):
        raise ConfigurationError(
            f"{label} is OpenAPI {root['openapi']}, and only 3.0 and 3.1 are served."
        )

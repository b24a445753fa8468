"""The other files of a description. Only those under its own folder are ever opened."""

import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urljoin

from mcptoolforge._openapi.sources import MOST_BYTES, read_file, reason_of
from mcptoolforge._signatures.callables import UnservableError

# A URL, a path from the root, a drive or a network share.
_NOT_RELATIVE = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:|[/\\]")
# In a discriminator's mapping, a value that matches this is a component's name, not a reference.
COMPONENT_NAME = re.compile(r"(?!.*\.(json|ya?ml)$)[\w.-]+")


class Files:
    """Reads each file on first use, so files that hold only examples or replies are never read."""

    def __init__(self, main: Path) -> None:
        self._main = main
        self._by_address: dict[str, Path] = {}
        self._contents: dict[Path, Any] = {}
        self._failures: dict[Path, str] = {}
        self._bytes_read = 0

    def content(self, address: str, root: Any) -> Any:
        """The content at `address`, relative to the main file.

        `root` is the main file's content.
        """
        if address not in self._by_address:
            self._by_address[address] = self._locate(address)
        file = self._by_address[address]
        if file == self._main:
            return root
        if file not in self._contents and file not in self._failures:
            try:
                self._contents[file] = self._read(file)
            except (OSError, ValueError) as error:
                self._failures[file] = f"{file} cannot be read: {reason_of(error)}"
        if file in self._failures:
            raise UnservableError(self._failures[file])
        return self._contents[file]

    def _locate(self, address: str) -> Path:
        folder, name = self._main.parent, unquote(address)
        if _NOT_RELATIVE.match(name) or "\0" in name:
            raise not_fetched(address)
        file = Path(os.path.normpath(folder / name))
        # Check the path before following links, so that nothing outside the folder is touched.
        if file.is_relative_to(folder):
            file = Path(os.path.realpath(file))
        if not file.is_relative_to(folder):
            raise UnservableError(
                f"it needs {name!r}, which is outside the description's folder and is not read; "
                "move it there"
            )
        return file

    def _read(self, file: Path) -> Any:
        size = file.stat().st_size
        if not file.is_file():
            raise ValueError("it is not a regular file")
        if self._bytes_read + size > MOST_BYTES:
            raise ValueError(f"the files are over {MOST_BYTES // 2**20} MiB together")
        self._bytes_read += size
        content = read_file(file)
        _rebase(content, file.as_uri(), self._main.parent.as_uri().rstrip("/") + "/")
        return content


def not_fetched(reference: str) -> UnservableError:
    return UnservableError(
        f"it needs the external reference {reference!r}, and those are not fetched; "
        "save the description and what it refers to in one folder, with relative references"
    )


def _rebase(content: Any, file_url: str, folder_url: str) -> None:
    """Rewrite each reference so that it is relative to the main file."""

    def rebased(reference: str) -> str:
        if _NOT_RELATIVE.match(reference):
            return reference
        address, _, pointer = reference.partition("#")
        url = urljoin(file_url, quote(unquote(address)))
        if not url.startswith(folder_url):
            steps_to_root = folder_url.count("/") - len("///")
            return "../" * steps_to_root + f"{url.removeprefix('file:///')}#{pointer}"
        return f"{url.removeprefix(folder_url)}#{pointer}"

    waiting, seen = [content], set()
    while waiting:
        node = waiting.pop()
        if not isinstance(node, dict | list) or id(node) in seen:
            continue
        seen.add(id(node))
        if isinstance(node, list):
            waiting += node
            continue
        waiting += node.values()
        if isinstance(node.get("$ref"), str):
            node["$ref"] = rebased(node["$ref"])
        mapping = node.get("mapping")
        if "propertyName" in node and isinstance(mapping, dict) and id(mapping) not in seen:
            seen.add(id(mapping))
            for value, target in mapping.items():
                if isinstance(target, str) and not COMPONENT_NAME.fullmatch(target):
                    mapping[value] = rebased(target)

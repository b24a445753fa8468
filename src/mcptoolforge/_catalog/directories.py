"""A folder's files as resources, and nothing outside it."""

import os
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path, PurePath
from urllib.parse import quote

from mcptoolforge._catalog.registry import Registry
from mcptoolforge._catalog.resources import Resource
from mcptoolforge._protocol.content import EmbeddedResource, guess_mime_type
from mcptoolforge._protocol.jsonrpc import JSON, present
from mcptoolforge.errors import ResourceExecutionError, ResourceRegistrationError

MOST_LISTED = 10_000
LARGEST_FILE = 10_000_000


class Directory(Resource):
    def __init__(
        self,
        owner: Registry,
        prefix: str,
        folder: str | os.PathLike[str],
        description: str | None,
        scopes: Collection[str] | None,
    ) -> None:
        self._root = Path(folder).expanduser().resolve()
        if not self._root.is_dir():
            raise ResourceRegistrationError(
                f"'{self._root}' is not a folder. Name one that exists."
            )
        self._prefix = prefix if prefix.endswith("/") else f"{prefix}/"
        name = self._root.name or "files"
        super().__init__(
            owner,
            self._prefix + "{+path}",
            self._read,
            {
                "name": name,
                "description": description or f"A file in the folder '{name}'.",
                "scopes": scopes,
                "complete": {"path": self._complete},
            },
        )

    def _file(self, path: str) -> Path | None:
        """Find the file after following every link. Hidden files are not served."""
        try:
            if PurePath(path).anchor or _is_hidden(PurePath(path)):
                return None
            found = (self._root / path).resolve(strict=True)
            return (
                found if found.is_file() and not _is_hidden(found.relative_to(self._root)) else None
            )
        except (OSError, ValueError, RuntimeError):
            return None

    def _read(self, path: str) -> EmbeddedResource | None:
        if (file := self._file(path)) is None:
            return None
        if file.stat().st_size > LARGEST_FILE:
            raise ResourceExecutionError(
                f"The file is over {LARGEST_FILE:,} bytes, and is not sent."
            )
        data = file.read_bytes()
        try:
            content = data if b"\0" in data else data.decode("utf-8-sig")
        except UnicodeError:
            content = data
        return EmbeddedResource(path, content, guess_mime_type(file.name))

    def _paths(self) -> Iterator[str]:
        for folder, folders, names in os.walk(self._root):
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            for name in sorted(names):
                path = Path(folder, name).relative_to(self._root).as_posix()
                if path.isprintable() and self._file(path):
                    yield path

    def _complete(self, typed: str) -> list[str]:
        return [path for path in islice(self._paths(), MOST_LISTED) if path.startswith(typed)]

    def files(self) -> list[JSON]:
        return [
            present(uri=self._prefix + quote(path), name=path, mimeType=guess_mime_type(path))
            for path in islice(self._paths(), MOST_LISTED)
        ]


def _is_hidden(path: PurePath) -> bool:
    return any(part.startswith(".") for part in path.parts)

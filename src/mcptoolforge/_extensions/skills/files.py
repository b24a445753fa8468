"""Each file of a skill as a `skill://` resource."""

import copy
import hashlib
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

from mcptoolforge._catalog.registry import Registry
from mcptoolforge._catalog.resources import Resource
from mcptoolforge._extensions.skills.folders import MAIN_FILE, Skill, read_skills
from mcptoolforge._protocol.content import EmbeddedResource, guess_mime_type
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge.errors import ResourceRegistrationError

SCHEME = "skill://"


class SkillFile(Resource):
    # These are set only for a SKILL.md: the result of `skills/get`, and the URIs of the skill's
    # folders.
    skill: JSON | None = None
    folders: Collection[str] = ()

    def __init__(self, owner: Registry, scopes: Collection[str] | None) -> None:
        super().__init__(owner, f"{SCHEME}blank", _nothing, {"scopes": scopes})
        self._content: str | bytes = ""
        self._listed: JSON = {}

    def filled(self, uri: str, name: str, data: bytes) -> Self:
        """A copy of this blank resource that serves one file.

        Copying is quicker than making a new resource, which inspects a function each time.
        """
        file = copy.copy(self)
        file.key, file._content = uri, _as_text_if_it_is(data)
        file._listed = {
            "uri": uri,
            "name": name,
            "mimeType": _mime_type(name, file._content),
            "size": len(data),
        }
        return file

    def stand_for(self, skill: JSON, folders: Collection[str]) -> None:
        self.skill, self.folders = skill, folders
        self._listed |= {field: skill["frontmatter"][field] for field in ("name", "description")}

    def listed(self) -> JSON:
        return dict(self._listed)

    def contents(self, uri: str, value: Any) -> EmbeddedResource:
        return EmbeddedResource(uri, self._content, self._listed["mimeType"])


async def _nothing() -> None:
    """A placeholder for the resource's function. A skill's file is already in memory."""


def _as_text_if_it_is(data: bytes) -> str | bytes:
    """Decode the file if it is text.

    A byte-order mark is kept, so that the host gets exactly the bytes that the digest covers.
    """
    if b"\0" in data:
        return data
    try:
        return data.decode()
    except UnicodeError:
        return data


def _mime_type(name: str, content: str | bytes) -> str:
    if name.lower().endswith(".md"):
        return "text/markdown"
    default = "text/plain" if isinstance(content, str) else "application/octet-stream"
    return guess_mime_type(name) or default


def skill_files(
    owner: Registry, root: Path, prefix: str | None, scopes: Collection[str] | None
) -> list[SkillFile]:
    leading = _checked_prefix(prefix)
    skills, blank = read_skills(root), SkillFile(owner, scopes)
    # A skill's path ends in its name, even if the folder that was given is itself the skill.
    base = root.parent if skills[0].folder == root else root

    def uri_of(path: Path) -> str:
        parts = [*leading, *path.relative_to(base).parts]
        return SCHEME + "/".join(quote(os.fsencode(part)) for part in parts)

    files = {
        path: blank.filled(uri_of(path), os.fsencode(path.name).decode(errors="replace"), data)
        for skill in skills
        for path, data in skill.files.items()
    }
    for skill in skills:
        folders = [uri_of(folder) for folder in skill.folders]
        files[skill.folder / MAIN_FILE].stand_for(_entry(skill, files), folders)
    return list(files.values())


def _entry(skill: Skill, files: dict[Path, SkillFile]) -> JSON:
    manifest = [
        {
            "uri": files[path].key,
            "digest": f"sha256:{hashlib.sha256(data).hexdigest()}",
            "size": len(data),
        }
        for path, data in skill.files.items()
    ]
    uri = files[skill.folder / MAIN_FILE].key
    return {"uri": uri, "frontmatter": skill.frontmatter, "resources": manifest}


def _checked_prefix(prefix: object) -> list[str]:
    if prefix is None:
        return []
    if isinstance(prefix, str):
        parts = prefix.strip("/").split("/")
        if all(part.strip(".") for part in parts):
            return parts
    raise ResourceRegistrationError('The prefix of skills is a path, such as "acme/billing".')

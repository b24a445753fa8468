"""The methods of the skills extension. Files are read with `resources/read`."""

from collections.abc import Collection
from pathlib import Path
from urllib.parse import unquote

from mcptoolforge._calls.call import Call
from mcptoolforge._catalog.listings import cache_hints, page_of, start_of
from mcptoolforge._catalog.registry import Registry
from mcptoolforge._catalog.resources import RESOURCES
from mcptoolforge._extensions.extension import Host, Method
from mcptoolforge._extensions.skills.files import SCHEME, SkillFile, skill_files
from mcptoolforge._protocol.jsonrpc import INVALID_PARAMS, JSON, string_param
from mcptoolforge._protocol.outcomes import Outcome
from mcptoolforge._protocol.revisions import SKILLS_EXTENSION
from mcptoolforge._protocol.values import clipped, one_line
from mcptoolforge.errors import ProtocolError


def add_skills(
    owner: Registry, root: Path, prefix: str | None, scopes: Collection[str] | None
) -> None:
    RESOURCES.of(owner).add_all(skill_files(owner, root, prefix, scopes))
    owner.use_extension(SkillsExtension.id, SkillsExtension)


class SkillsExtension:
    id = SKILLS_EXTENSION

    def __init__(self, host: Host) -> None:
        self._resources = RESOURCES.of(host.registry)
        self.methods = {
            "skills/list": Method(self._list),
            "skills/get": Method(self._get),
            "resources/directory/read": Method(self._read_directory),
        }

    def capability(self) -> JSON:
        return {"directoryRead": True}

    def check(self) -> None:
        """Skills are checked when they are added."""

    def start(self) -> None:
        pass

    async def stop(self) -> None:
        pass

    def _files(self) -> list[SkillFile]:
        return [each for each in list(self._resources.values()) if isinstance(each, SkillFile)]

    async def _list(self, call: Call) -> Outcome:
        files = self._files()
        skills = [file.skill for file in files if file.skill and _is_shown(call, file)]
        return Outcome(page_of(call, "skills", skills, start_of(call)) | _hints(call, files))

    async def _get(self, call: Call) -> Outcome:
        uri = string_param(call.params, "uri")
        file = self._resources.get(uri)
        if not (isinstance(file, SkillFile) and file.skill):
            raise _unknown(uri, "the SKILL.md of a skill")
        call.caller.require(call.run.scopes_of(file))
        return Outcome({"skill": file.skill} | _hints(call, [file]))

    async def _read_directory(self, call: Call) -> Outcome:
        uri = string_param(call.params, "uri")
        files = [file for file in self._files() if _is_shown(call, file)]
        folders = {
            each for file in files for folder in file.folders for each in _with_parents(folder)
        }
        if uri not in folders:
            raise _unknown(uri, "a directory")
        children = [file.listed() for file in files if _parent(file.key) == uri]
        children += [_directory(folder) for folder in folders if _parent(folder) == uri]
        children.sort(key=lambda child: child["uri"])
        return Outcome(
            page_of(call, "resources", children, start_of(call)) | _hints(call, self._files())
        )


def _is_shown(call: Call, file: SkillFile) -> bool:
    return call.caller.may(call.run.scopes_of(file))


def _hints(call: Call, files: list[SkillFile]) -> JSON:
    settings = call.run.settings
    is_private = bool(settings.auth) or any(map(call.run.scopes_of, files))
    return cache_hints(settings, is_private=is_private)


def _parent(uri: str) -> str:
    return uri.rpartition("/")[0]


def _with_parents(folder: str) -> list[str]:
    """A folder and all its parents, so that folders which only group skills can be read too."""
    parts = folder.removeprefix(SCHEME).split("/")
    return [SCHEME + "/".join(parts[: index + 1]) for index in range(len(parts))]


def _directory(uri: str) -> JSON:
    return {"uri": uri, "name": unquote(uri.rpartition("/")[2]), "mimeType": "inode/directory"}


def _unknown(uri: str, wanted: str) -> ProtocolError:
    shown = one_line(clipped(uri, 200))
    return ProtocolError(INVALID_PARAMS, f"'{shown}' is not {wanted} here. See skills/list.")

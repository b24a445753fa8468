"""Profiles: rules files that apply automatically to the server that they recognise.

The built-in profiles are the TOML files in this folder. A user's own profiles are tried first.
"""

import enum
import functools
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._rules.bound import BoundRule, is_argument
from mcptoolforge._rules.conditions import WHEN_NEEDS_EXTRA
from mcptoolforge._rules.files import bound_rules, read_file
from mcptoolforge._rules.hints import FileHint, hints_in
from mcptoolforge._rules.kinds import Allow, Grant, Read
from mcptoolforge._rules.matching import applies
from mcptoolforge._rules.meaning.sql import NEEDS_EXTRA
from mcptoolforge._run.run import logger
from mcptoolforge._run.settings import is_string_list
from mcptoolforge._store.locations import profiles_folder
from mcptoolforge.errors import ConfigurationError

OUR_FOLDER = Path(__file__).parent
_LISTS = ("reads", "writes", "secrets")


class Quoting(enum.Enum):
    """What a tool's result quotes, so that secret keys can be withheld from the result.

    Each value is a key of the table `profile`.
    """

    DIFFS = "diffs"
    FILES = "files"


class Profile(NamedTuple):
    name: str
    document: JSON
    rules: Sequence[BoundRule]
    hints: Sequence[FileHint]

    def patterns(self, key: str) -> tuple[str, ...]:
        """The list under a key at the top of the file, such as `reads`."""
        return tuple(self.document.get(key, ()))

    @property
    def starts_paths_at_root(self) -> bool:
        """Whether relative paths start at the folder that the server was given.

        One grant with `relative_to_root` decides this for all the server's tools.
        """
        return any(rule.scope and rule.scope.relative_to_root for rule in self.rules)

    def what_it_quotes(self, tool: str) -> Quoting | None:
        for quoting in Quoting:
            if any(fnmatchcase(tool, e) for e in self.document["profile"].get(quoting.value, ())):
                return quoting
        return None

    @property
    def quotes_files(self) -> bool:
        return Quoting.FILES.value in self.document["profile"]

    def rules_for(
        self, tool: str, arguments: Collection[str], is_write: bool, *, may_loosen: bool
    ) -> list[BoundRule]:
        """The profile's rules for one tool.

        Versions of a server differ, so a rule that loosens is skipped if the tool lacks its
        arguments.
        """
        return [
            rule
            for rule in self.rules
            if applies(rule, [tool], is_write)
            and (not _loosens(rule) or (may_loosen and _has_all(arguments, rule.required)))
        ]

    def hints_for(self, tool: str, arguments: Collection[str]) -> list[FileHint]:
        return [
            hint
            for hint in self.hints
            if hint.applies([tool]) and _has_all(arguments, list(hint.question.named_arguments()))
        ]


def _loosens(rule: BoundRule) -> bool:
    return isinstance(rule.rule, Allow | Grant | Read)


def _has_all(arguments: Collection[str], names: Collection[str]) -> bool:
    return all(is_argument(name, arguments) for name in names)


class Profiles:
    """The profiles that a gateway found when it started."""

    def __init__(self) -> None:
        self._documents: dict[Path, JSON] = {}
        self._loaded: dict[Path, Profile] = {}
        # If a user's profile has a mistake, we cannot know which calls it was meant to stop. So no
        # profile may loosen anything until the mistake is mended.
        self._has_mistake = False
        for file in sorted(profiles_folder().glob("[!.]*.toml")):
            try:
                self._documents[file] = _checked(read_file(file), file)
            except ConfigurationError as error:
                self._has_mistake = True
                logger.error("Until a profile is mended, no profile spares a question. %s", error)
        self._documents |= _ours()

    def find(self, server: object, tools: Collection[str]) -> Profile | None:
        """`server` is the name that the server gives itself, and `tools` are those it lists."""
        for file, document in self._documents.items():
            if isinstance(server, str) and _recognises(document["profile"], server, tools):
                if file not in self._loaded:
                    self._loaded[file] = self._load(file, document)
                return self._loaded[file]
        return None

    def _load(self, file: Path, document: JSON) -> Profile:
        place = f"the profile {file.stem}" if file.parent == OUR_FOLDER else f"profiles/{file.name}"
        try:
            rules = bound_rules(document.get("rules", []), place)
        except ConfigurationError as error:  # The profile has no mistake, but it needs an extra.
            logger.warning("The profile %s is skipped, and its writes ask. %s", file.stem, error)
            # Withholding keys needs no extra, so that part still applies.
            return Profile(file.stem, {"profile": document["profile"]}, [], [])
        rules = [rule._replace(origin="profile") for rule in rules]
        if self._has_mistake:
            rules = [rule for rule in rules if not _loosens(rule)]
            document = document | {"reads": [], "trusted": [], "known": []}
        return Profile(file.stem, document, rules, hints_in(document, file))


@functools.cache
def _ours() -> dict[Path, JSON]:
    return {file: read_file(file) for file in sorted(OUR_FOLDER.glob("*.toml"))}


def _checked(document: JSON, file: Path) -> JSON:
    table = document.get("profile")
    if not (
        isinstance(table, dict)
        and table.keys() - {each.value for each in Quoting} == {"names", "tools"}
        and all(each and is_string_list(each) for each in table.values())
    ):
        raise ConfigurationError(
            f"The profile {file} must say which server it is for, such as: "
            'profile = { names = ["notes"], tools = ["add_note"] }'
        )
    for key in _LISTS:
        if not is_string_list(document.get(key, [])):
            raise ConfigurationError(f'In {file}, {key} must be a list, such as ["get_*"].')
    hints_in(document, file)
    try:
        bound_rules(document.get("rules", []), str(file))
    except ConfigurationError as error:
        # A missing extra is reported only for the server that needs it.
        if NEEDS_EXTRA not in str(error) and WHEN_NEEDS_EXTRA not in str(error):
            raise
    return document


def _recognises(table: JSON, server: str, tools: Collection[str]) -> bool:
    has_name = any(fnmatchcase(server, pattern) for pattern in table["names"])
    return has_name and all(
        any(fnmatchcase(tool, pattern) for tool in tools) for pattern in table["tools"]
    )

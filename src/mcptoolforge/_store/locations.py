"""Which store a URL names, and where a server keeps its store by default."""

import hashlib
import os
import re
import sys
from pathlib import Path

from mcptoolforge.errors import ConfigurationError

MEMORY = "memory://"
POSTGRES_SCHEMES = ("postgresql://", "postgres://")
# This matches the stores that `default_url` names, and not other files, such as the task engine's.
DEFAULT_NAME = re.compile(r"[\w-]*-[0-9a-f]{12}\.db")


def state_folder() -> Path:
    """Where this process puts a new default store."""
    if sys.platform == "win32":
        # The folder is not under AppData, where a host from the Microsoft Store sees files that
        # nobody else does.
        return _usual_folder()
    return _platforms_folder()


def state_folders() -> list[Path]:
    """Every folder in which one of this user's servers may have its default store, ours first.

    A host may start a server without XDG_STATE_HOME, or redirect its writes on Windows.
    """
    folders = [state_folder(), _platforms_folder(), _usual_folder()]
    if sys.platform == "win32":
        packages = _platforms_folder().parent / "Packages"
        folders += sorted(packages.glob("*/LocalCache/Local/mcptoolforge"))
    return list(dict.fromkeys(folders))


def _platforms_folder() -> Path:
    import platformdirs

    return platformdirs.user_state_path("mcptoolforge", appauthor=False)


def _usual_folder() -> Path:
    """The state folder that depends on no variable but the home folder's."""
    if sys.platform == "darwin":
        return Path.home() / "Library/Application Support/mcptoolforge"
    return Path.home() / ".local/state/mcptoolforge"


def shared_folder() -> Path:
    """The folder that all protected servers share.

    No variable changes it, since each host passes on different variables.
    """
    return _usual_folder() / "protected"


def shared_url() -> str:
    return str(shared_folder() / "store.db")


def shared_rules_file() -> Path:
    import platformdirs

    return platformdirs.user_config_path("mcptoolforge", appauthor=False) / "rules.toml"


def profiles_folder() -> Path:
    return shared_rules_file().with_name("profiles")


def readable_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]+", "-", name)[:40]


def default_files(pattern: str) -> list[str]:
    """The default stores whose files match, in every state folder."""
    files = [file for folder in state_folders() for file in sorted(folder.glob(pattern))]
    # One folder may be a link to another.
    distinct: dict[Path, str] = {}
    for file in files:
        if DEFAULT_NAME.fullmatch(file.name):
            distinct.setdefault(file.resolve(), str(file))
    return list(distinct.values())


def default_url(name: str, entrypoint: str) -> str:
    """One file for each name and entrypoint, since many servers are called `demo`."""
    digest = hashlib.sha256(ascii((name, entrypoint)).encode()).hexdigest()[:12]
    file = f"{readable_name(name)}-{digest}.db"
    # On Windows, a store of format 1 may be in the platform's own folder. It stays in use.
    if os.path.exists(_platforms_folder() / file):
        return str(_platforms_folder() / file)
    return str(state_folder() / file)


def without_state_variable(url: str) -> str:
    """Where a default store is for a process that lacks XDG_STATE_HOME. Other URLs stay."""
    file = Path(url)
    is_default = file.parent == state_folder() and DEFAULT_NAME.fullmatch(file.name)
    return str(_usual_folder() / file.name) if is_default else url


def sqlite_path(url: str) -> Path | None:
    """The file of `sqlite:///relative`, `sqlite:////absolute` or a bare path; None for memory."""
    if url == MEMORY:
        return None
    path = url.removeprefix("sqlite:///")
    if (
        re.search("://|^[A-Za-z][A-Za-z0-9+]+:", path)  # One letter is a Windows drive.
        or path in ("", ":memory:")
        or re.search(r"(^| )(host|dbname|password)=", path)
    ):
        raise ConfigurationError(
            "The store's URL is not supported. "
            "Use sqlite:///PATH, a file's path, postgresql://... or memory://."
        )
    return Path(path).expanduser().absolute()

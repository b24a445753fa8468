"""Which store a URL names, and where a server keeps its store by default."""

import hashlib
import re
from pathlib import Path

from mcptoolforge.errors import ConfigurationError

MEMORY = "memory://"
POSTGRES_SCHEMES = ("postgresql://", "postgres://")


def state_folder() -> Path:
    import platformdirs

    return platformdirs.user_state_path("mcptoolforge", appauthor=False)


def default_url(name: str, entrypoint: str) -> str:
    """One file for each name and entrypoint, since many servers are called `demo`."""
    digest = hashlib.sha256(ascii((name, entrypoint)).encode()).hexdigest()[:12]
    readable = re.sub(r"[^A-Za-z0-9_-]+", "-", name)[:40]
    return str(state_folder() / f"{readable}-{digest}.db")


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

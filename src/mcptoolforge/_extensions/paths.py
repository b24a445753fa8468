"""Where a path that a server's author wrote leads."""

import os
from pathlib import Path
from types import FrameType


def beside(author: FrameType, path: str | os.PathLike[str]) -> Path:
    """A host starts a server in any folder, so the author's file comes before the current one."""
    given = Path(path).expanduser()
    nearby = Path(author.f_globals.get("__file__", "")).parent / given
    if given.exists() and not nearby.exists():
        return given.resolve()
    return nearby.resolve()

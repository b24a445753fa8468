"""Resolves the relative paths that a server's author writes."""

import os
from pathlib import Path
from types import FrameType


def beside(author: FrameType, path: str | os.PathLike[str]) -> Path:
    """Resolve a path from the author's file, since a host may start the server in any folder."""
    given = Path(path).expanduser()
    nearby = Path(author.f_globals.get("__file__", "")).parent / given
    if given.exists() and not nearby.exists():
        return given.resolve()
    return nearby.resolve()

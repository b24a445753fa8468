"""Noticing that a source file was saved."""

import contextlib
import importlib.util
from collections.abc import Callable
from pathlib import Path

from mcptoolforge._cli.target import ChosenServer
from mcptoolforge._cli.terminal import echo

_NOT_SOURCE = ("site-packages", "node_modules", "__pycache__")


def is_available() -> bool:
    return importlib.util.find_spec("watchfiles") is not None


async def watch(target: ChosenServer, on_save: Callable[[], None]) -> None:
    import watchfiles

    given = (target.file, target.openapi, *target.overlays)
    named = [Path(each).resolve() for each in given if each]
    root = target.root.resolve()
    outside = [file.parent for file in named if file.is_file() and root not in file.parents]
    folders = [*outside, root]

    def is_source(change: watchfiles.Change, name: str) -> bool:
        # Data files do not count, or a tool that wrote one would restart its own server.
        path = Path(name)
        if path in named or path == root / "pyproject.toml":
            return True
        inside = (path.relative_to(each).parts for each in folders if each in path.parents)
        is_skipped = any(part.startswith(".") or part in _NOT_SOURCE for part in next(inside, ()))
        return path.suffix == ".py" and not is_skipped

    saves = watchfiles.awatch(*folders, watch_filter=is_source, ignore_permission_denied=True)
    try:
        async for changes in saves:
            for _, name in changes:
                # Python would reuse old bytecode if the source kept its size and was saved in the
                # same second.
                with contextlib.suppress(OSError):
                    Path(importlib.util.cache_from_source(name)).unlink()
            on_save()
    except (OSError, RuntimeError) as error:
        echo(f"Cannot watch {root} ({error}). Press Restart in the console after a save.", err=True)

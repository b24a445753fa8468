"""Importing the user's file, and finding the server in it."""

import contextlib
import importlib
import importlib.machinery
import importlib.util
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import NoReturn

from mcptoolforge._server import MCPServer
from mcptoolforge.errors import ConfigurationError, MCPToolForgeError

_MACHINERY = (str(Path(__file__).parents[1]), str(Path(importlib.__file__).parent), "<frozen ")


def load_server(file: Path, variable: str | None, root: Path) -> MCPServer:
    if not file.is_file():
        raise ConfigurationError(
            f"The entrypoint {file} is not a file, or does not exist.\n"
            "Name the server's file with --file, or start a project with `mcptoolforge init`."
        )
    with importing(str(file)):
        module = _import(file, root)
    return _pick(vars(module), file, variable)


@contextlib.contextmanager
def importing(what: str) -> Iterator[None]:
    """Turns a failure into an error whose traceback has the user's frames alone."""
    run, run_async = MCPServer.run, MCPServer.run_async
    MCPServer.run = MCPServer.run_async = _refuse_to_run  # type: ignore[method-assign]
    try:
        yield
    except (Exception, SystemExit) as error:
        report = traceback.TracebackException.from_exception(error)
        report.stack[:] = [
            frame
            for frame in report.stack
            if not frame.filename.startswith(_MACHINERY) and frame.filename != contextlib.__file__
        ]
        if not report.stack and not isinstance(error, SyntaxError):
            raise ConfigurationError(str(error)) from error
        text = "".join(report.format(chain=not isinstance(error, MCPToolForgeError))).rstrip()
        raise ConfigurationError(f"{what} failed while it was imported.\n{text}") from error
    finally:
        MCPServer.run, MCPServer.run_async = run, run_async  # type: ignore[method-assign]


def _refuse_to_run(*args: object, **options: object) -> NoReturn:
    """Stands in for `run()` during the import.

    Otherwise a command would hang in that call, and `mcptoolforge run` would serve without its
    flags.
    """
    raise ConfigurationError('Put the call of run() under `if __name__ == "__main__":`.')


def make_importable(*folders: Path) -> None:
    sys.path[:0] = [str(folder) for folder in dict.fromkeys(folders)]


def _import(file: Path, root: Path) -> ModuleType:
    top = next(folder for folder in file.parents if not (folder / "__init__.py").is_file())
    make_importable(top, root)
    if top != file.parent and file.suffix == ".py":
        # This goes last, so that a package's `types.py` cannot hide the standard module.
        sys.path.append(str(file.parent))
        parts = file.relative_to(top).with_suffix("").parts
        name = ".".join(parts).removesuffix(".__init__")
        found = importlib.util.find_spec(parts[0]) if "." not in "".join(parts) else None
        if found and found.origin == str(top / parts[0] / "__init__.py"):
            return importlib.import_module(name)
    # The module gets its file's name if that is free, so that a sibling's import finds this module.
    is_free = file.stem.isidentifier() and file.stem not in (*sys.modules, *sys.stdlib_module_names)
    loader = importlib.machinery.SourceFileLoader(file.stem if is_free else "__server__", str(file))
    spec = importlib.util.spec_from_loader(loader.name, loader)
    assert spec is not None
    module = sys.modules[loader.name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def _pick(names: dict[str, object], file: Path, variable: str | None) -> MCPServer:
    wanted = variable or "server"
    if isinstance(server := names.get(wanted), MCPServer):
        return server
    if wanted in names:
        problem = f"'{wanted}' in {file} must be an MCPServer, not {type(server).__name__}."
    else:
        problem = f"{file} has no variable '{wanted}'."
    found = [name for name, value in names.items() if isinstance(value, MCPServer)]
    if not found:
        raise ConfigurationError(f'{problem} Write: {wanted} = MCPServer("name")')
    if len(found) == 1:
        remedy = f"It has an MCPServer named '{found[0]}': rename that to '{wanted}', or"
    else:
        remedy = f"It is ambiguous, with multiple MCPServer instances ({', '.join(found)}):"
    raise ConfigurationError(f"{problem}\n{remedy} pick it with --file {file}:{found[0]}")

"""Finds the project that has a given server as its entrypoint, however the server was started.

A table names a file and a variable. It belongs to the object in that variable, and to no other
server: not to a second one in the same file, and not to one in another file of the project.
"""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any, NamedTuple

from mcptoolforge._project.table import (
    Entrypoint,
    Project,
    read_entrypoint,
    read_project,
    require_trusted,
)


class Origin(NamedTuple):
    """The module whose top level was running when a server was made."""

    # The server's file, or the current folder if it has none.
    path: str
    variables: dict[str, Any]


def running_origin() -> Origin:
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    variables = frame.f_globals if frame else {}
    if not variables.get("__file__") or variables.get("__package__") == "mcptoolforge":
        return Origin(os.getcwd(), {})
    return Origin(os.path.realpath(variables["__file__"]), variables)


def project_of_file(entrypoint: Entrypoint) -> Project | None:
    return _first_project([str(entrypoint.file)], lambda named: named == entrypoint)


def project_of_server(server: object, origin: Origin, is_started: bool) -> Project | None:
    """`is_started` is false for a server that is only being mounted in another."""

    def is_named(entrypoint: Entrypoint) -> bool:
        if _is_in_variable(server, entrypoint, origin):
            return True
        # If the file has no variable of that name, the table can only mean the server that the
        # file starts. To ignore the table would serve it without its rules.
        is_made_there = Path(origin.path) == entrypoint.file
        return is_started and is_made_there and not _defines(entrypoint, origin)

    # An entrypoint may import its server from a package that is installed outside the project.
    starts = [origin.path, *_files_on_stack()]
    return _first_project(starts, is_named)


def _first_project(starts: Iterable[str], is_named: Callable[[Entrypoint], bool]) -> Project | None:
    paths = [Path(start) for start in dict.fromkeys(starts)]
    folders = dict.fromkeys(folder for path in paths for folder in (path, *path.parents))
    for folder in folders:
        entrypoint = read_entrypoint(folder)
        if entrypoint and is_named(entrypoint):
            require_trusted(folder, entrypoint.file)
            return read_project(folder)
    return None


def _files_on_stack() -> Iterator[str]:
    """The files of the modules that are being run or imported, and the program's main file."""
    modules = [vars(sys.modules["__main__"])]
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_code.co_name == "<module>":
            modules.append(frame.f_globals)
        frame = frame.f_back
    for variables in modules:
        if variables.get("__file__"):
            yield os.path.realpath(variables["__file__"])


def _is_in_variable(server: object, entrypoint: Entrypoint, origin: Origin) -> bool:
    for variables in (origin.variables, *_variables_of_modules()):
        file = variables.get("__file__")
        has_server = variables.get(entrypoint.variable) is server
        if has_server and file and Path(file).resolve() == entrypoint.file:
            return True
    return False


def _variables_of_modules() -> Iterator[dict[str, Any]]:
    for module in list(sys.modules.values()):
        # `isinstance` and `vars` would make a lazy module load itself.
        if issubclass(type(module), ModuleType):
            yield object.__getattribute__(module, "__dict__")


def _defines(entrypoint: Entrypoint, origin: Origin) -> bool:
    """Whether the file has the variable, or will have it when its top level has run to the end."""
    if entrypoint.variable in origin.variables:
        return True
    import symtable
    import tokenize

    with tokenize.open(entrypoint.file) as source:
        names = symtable.symtable(source.read(), source.name, "exec").get_identifiers()
    return entrypoint.variable in names

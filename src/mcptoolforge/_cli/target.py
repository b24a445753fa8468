"""Which server a command works on: from its flags, the project's table, or `server.py`."""

import dataclasses
import functools
import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mcptoolforge._cli.flags import Decorator, adding, given, options_for
from mcptoolforge._cli.terminal import echo, is_verbose, prints_to_stderr
from mcptoolforge._cli.upstreams import (
    GATEWAY_OPTIONS,
    Upstreams,
    choose_upstreams,
    gateway_of,
    without_upstreams,
)
from mcptoolforge._project.ownership import project_of_file
from mcptoolforge._project.table import (
    Entrypoint,
    Project,
    absolute_store,
    find_project,
    parse_entrypoint,
    read_login,
    read_project,
)
from mcptoolforge._run.settings import SETTINGS
from mcptoolforge._store.locations import shared_rules_file

if TYPE_CHECKING:
    from mcptoolforge._run.protected import ProtectedEntry
    from mcptoolforge._server import MCPServer


@dataclasses.dataclass(frozen=True, kw_only=True)
class ChosenServer:
    """The server that a command works on.

    Its paths are absolute, and it can be pickled for a worker process.
    """

    root: Path
    # The project that --root named, or that was found from the current folder.
    project: Project | None = None
    file: Path | None = None
    variable: str | None = None
    agents: str | None = None
    openapi: str | None = None
    base_url: str | None = None
    headers: tuple[str, ...] = ()
    overlays: tuple[str, ...] = ()
    # For a gateway or an imported API: who may call it, by the folder's `pyproject.toml`.
    login: dict[str, Any] = dataclasses.field(default_factory=dict)
    upstreams: Upstreams | None = None
    protected: "ProtectedEntry | None" = None
    # The shared rules file, if the protected entry names it.
    shared_rules: Path | None = None
    rules: tuple[str, ...] = ()
    # The settings that flags gave.
    options: dict[str, Any] = dataclasses.field(default_factory=dict)

    # True if nothing chose a server: no flag, no project, and no `server.py` in this folder.
    is_outside_project: bool = False
    # False if the server, or the lack of one, follows only from the current folder.
    is_chosen_by_flags: bool = True

    def load(self) -> "MCPServer":
        """Import and configure the server. A project's root becomes the current folder."""
        return self._configured(self._build)

    def _configured(self, build: Callable[[], "MCPServer"]) -> "MCPServer":
        from mcptoolforge import _server

        if self.project:
            os.chdir(self.root)
        if is_verbose():
            source = self.file or self.agents or self.openapi or "the gateway"
            echo(f"Loading {source} in {self.root}", err=True)
        with prints_to_stderr():
            server = build()
        if self.file:
            _server.apply_own_table(server)
        if self.project:
            _server.apply_table(server, self.project)
        _server.stop_looking_for_table(server)
        # A host may start a protected server in any folder, so that folder's login settings are
        # ignored.
        _server.configure(server, **self.options | ({} if self.protected else self.login))
        if self.protected:
            _server.set_protected(server, self.protected, self.shared_rules or shared_rules_file())
        if self.rules:
            _server.configure(server, rules=self.rules)
        return server

    @property
    def gateway_project(self) -> Project | None:
        """The project, if its table lists servers for a gateway and no file was named."""
        return self.project if self.project and self.project.servers and not self.file else None

    def serving(self) -> dict[str, Any]:
        """What the server's table says of its transport and address, without an import."""
        project = self.project
        if self.file and not project:
            project = project_of_file(Entrypoint(self.file, self.variable or "server"))
        return project.serving if project else {}

    def load_without_serving(self) -> "MCPServer":
        """Load the server only to learn its name or its store, so it needs no URL or token."""
        if project := self.gateway_project:
            return self._configured(lambda: without_upstreams(project))
        if self.openapi and not self.base_url:
            return dataclasses.replace(self, base_url="http://unused.invalid").load()
        return self.load()

    def _build(self) -> "MCPServer":
        from mcptoolforge._cli.entrypoint import importing, load_server, make_importable

        if self.file:
            return load_server(self.file, self.variable, self.root)
        if project := self.gateway_project:
            return gateway_of(project)
        pairs = (header.split(":", 1) for header in self.headers)
        headers = {name.strip(): value.strip() for name, value in pairs}
        if self.upstreams:
            return self.upstreams.build(headers)
        if self.openapi:
            from mcptoolforge.openapi import from_openapi

            return from_openapi(
                self.openapi, base_url=self.base_url, headers=headers, overlay=self.overlays
            )
        from mcptoolforge.agents import agent_registry, create_mcp_server

        make_importable(self.root)
        with importing(str(self.agents)):
            agent_registry.auto_discover(str(self.agents))
        return create_mcp_server()

    def flags(self) -> list[str]:
        """The flags that give the same server, its table included, from any folder."""
        values: dict[str, Any] = {
            "root": self.root if self.project or self.agents else None,
            "file": f"{self.file}:{self.variable}" if self.variable else self.file,
            "agents": self.agents,
            "openapi": self.openapi,
            "base_url": self.base_url,
            **self.options,
        }
        flags = [part for header in self.headers for part in ("--header", header)]
        flags += [part for overlay in self.overlays for part in ("--overlay", overlay)]
        flags += self.upstreams.flags() if self.upstreams else []
        flags += [part for file in self.rules for part in ("--rules", file)]
        for name, value in values.items():
            flag = "--" + name.replace("_", "-")
            if isinstance(value, bool):
                flags.append(flag if value else f"--no-{flag[2:]}")
            elif value is not None:
                flags += [flag, ",".join(value) if isinstance(value, list) else str(value)]
        return flags

    def command(self) -> list[str]:
        """The command that serves this server on stdio.

        It has -P, since a host may start it in any folder, where a file such as `random.py` must
        not be imported.
        """
        module = [sys.executable, "-P", "-m", "mcptoolforge"]
        return [*module, "run", "--transport", "stdio", *self.flags()]


_SHARED = {name: each for name, each in SETTINGS.items() if each.flag and each.flag.is_shared}
_OPTIONS = {
    "file": click.option(
        "-f",
        "--file",
        type=click.Path(),
        metavar="FILE[:NAME]",
        help="The server's file, and its variable. Default: the project's, or server.py.",
    ),
    "root": click.option(
        "--root",
        type=click.Path(exists=True, file_okay=False, path_type=Path),
        help="The project's folder. Default: found from the current folder.",
    ),
    "agents": click.option(
        "--agents", metavar="MODULE", help="Use the agents of a module or package."
    ),
    "openapi": click.option(
        "--openapi", metavar="FILE", help="Use an OpenAPI description: a file or URL."
    ),
    "base_url": click.option("--base-url", metavar="URL", help="Where the OpenAPI service runs."),
    "header": click.option(
        "--header", metavar="'K: V'", multiple=True, help="A header for that service."
    ),
    "overlay": click.option(
        "--overlay", metavar="FILE", multiple=True, help="An overlay that corrects the description."
    ),
    **GATEWAY_OPTIONS,
    **dict(zip(_SHARED, options_for(_SHARED), strict=True)),
}
_SOURCES = ("file", "root", "agents", "openapi", "base_url", "header", "overlay")

# The options that say which server is meant. An overlay can change an imported API's name, and
# the base URL and headers may be needed to fetch its description.
WHICH_SERVER = (*_SOURCES, "mcp", "mcp_arg", "mcp_config")
# The options that say which of its tools are served, and under which rules.
WHICH_TOOLS = ("reads", "writes", "read_only", "tools", "tags", "rules")


def with_target_from(*names: str) -> Decorator:
    """Add these options to a command, and pass it `target` in their place."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(command)
        def call(*args: Any, **values: Any) -> Any:
            chosen = given({name: values.pop(name) for name in names})
            return command(*args, target=_target_from(chosen), **values)

        return adding([option for name, option in _OPTIONS.items() if name in names])(call)

    return decorate


# For a command that runs the server, and so uses every option.
with_target = with_target_from(*_OPTIONS)
# This decorator is for a command that only looks for the server's store.
with_store_target = with_target_from(*WHICH_SERVER, "store")


def target_in(flags: dict[str, Any]) -> ChosenServer:
    """The server that the parsed flags of a command with `with_target` choose."""
    return _target_from(given({name: flags[name] for name in _OPTIONS}))


def _target_from(values: dict[str, Any]) -> ChosenServer:
    def only(names: Iterable[str]) -> dict[str, Any]:
        return {name: values[name] for name in names if name in values}

    options = only(_SHARED)
    rules = tuple(os.path.abspath(os.path.expanduser(file)) for file in options.pop("rules", ()))
    upstreams = choose_upstreams(only(GATEWAY_OPTIONS))
    target = choose_target(options, upstreams=upstreams, **only(_SOURCES))
    return dataclasses.replace(target, rules=rules)


def choose_target(
    options: dict[str, Any],
    file: str | None = None,
    root: Path | None = None,
    agents: str | None = None,
    openapi: str | None = None,
    base_url: str | None = None,
    header: tuple[str, ...] = (),
    overlay: tuple[str, ...] = (),
    upstreams: Upstreams | None = None,
) -> ChosenServer:
    if sum(source is not None for source in (file, agents, openapi, upstreams)) > 1:
        raise click.UsageError("Give only one of --file, --agents and --openapi, or --mcp.")
    is_header_unused = header and not (upstreams and upstreams.is_url)
    if (base_url or is_header_unused or overlay) and not openapi:
        raise click.UsageError(
            "--base-url, --header and --overlay go with --openapi. --header also fits --mcp URL."
        )
    if not all(":" in line[1:] for line in header):
        raise click.UsageError("--header must be like 'Name: value'.")
    try:
        here = Path.cwd()
    except FileNotFoundError:
        raise click.ClickException("The current folder is gone. Change to another.") from None
    root = root and root.resolve()
    if "store" in options:
        options = options | {"store": absolute_store(options["store"], here)}
    if upstreams:
        if not upstreams.is_url:
            upstreams = dataclasses.replace(upstreams, folder=root or here)
        return ChosenServer(
            root=root or here,
            upstreams=upstreams,
            headers=header,
            login=read_login(root or here),
            options=options,
        )
    if openapi is not None:
        source, *overlays = (
            each if "://" in each else str(here / each) for each in (openapi, *overlay)
        )
        return ChosenServer(
            root=here,
            openapi=source,
            base_url=base_url,
            headers=header,
            overlays=tuple(overlays),
            login=read_login(root or here),
            options=options,
        )
    if agents is not None:
        return ChosenServer(root=root or here, agents=agents, options=options)
    project = read_project(root) if root else find_project(here) if file is None else None
    is_chosen = bool(file or root or "store" in options)
    if project and project.servers and file is None:
        return ChosenServer(
            root=project.root, project=project, options=options, is_chosen_by_flags=is_chosen
        )
    if file is not None:
        path, variable = parse_entrypoint(file, here)
    elif project:
        path, variable = project.entrypoint
    else:
        path, variable = parse_entrypoint("server.py", root or here)
    is_outside = not (file or root or project or path.exists())
    root = project.root if project else root or path.parent
    named = None if variable == "server" else variable
    return ChosenServer(
        root=root,
        project=project,
        file=path,
        variable=named,
        options=options,
        is_outside_project=is_outside,
        is_chosen_by_flags=is_chosen,
    )

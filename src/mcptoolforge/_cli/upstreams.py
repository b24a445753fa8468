"""The options that choose another MCP server, in place of a file."""

import dataclasses
import hashlib
import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mcptoolforge._loading import collector_paused
from mcptoolforge._project.table import Project
from mcptoolforge._protect.hosts import IN_VARIABLE
from mcptoolforge.errors import ConfigurationError

if TYPE_CHECKING:
    from mcptoolforge._server import MCPServer

GATEWAY_OPTIONS = {
    "mcp": click.option(
        "--mcp", metavar="COMMAND|URL", help="Use another MCP server, behind the gate."
    ),
    "mcp_arg": click.option(
        "--mcp-arg", metavar="WORD", multiple=True, help="One more word for that command, as it is."
    ),
    "mcp_config": click.option(
        "--mcp-config", metavar="FILE", help="Use every server of a host's config file."
    ),
    "reads": click.option(
        "--reads", metavar="A*,B", multiple=True, help="That server's tools that are reads."
    ),
    "writes": click.option(
        "--writes", metavar="A*,B", multiple=True, help="Its writes, whatever their hints say."
    ),
    "no_pins": click.option(
        "--no-pins", is_flag=True, help="Serve its tools even after they have changed."
    ),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Upstreams:
    mcp: str | None = None
    mcp_arg: tuple[str, ...] = ()
    mcp_config: str | None = None
    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()
    no_pins: bool = False
    # Where a command starts, so that a host finds the same files from another folder.
    folder: Path | None = None

    @property
    def is_url(self) -> bool:
        return (self.mcp or "").lower().startswith(("http://", "https://"))

    @property
    def words(self) -> list[str]:
        """The command, or the URL alone."""
        from mcptoolforge._gateway.definitions import split_command

        return [str(self.mcp)] if self.is_url else [*split_command(self.mcp or ""), *self.mcp_arg]

    def flags(self) -> list[str]:
        pairs = [("--mcp", self.mcp), ("--mcp-config", self.mcp_config)]
        pairs += [("--mcp-arg", word) for word in self.mcp_arg]
        pairs += [("--reads", pattern) for pattern in self.reads]
        pairs += [("--writes", pattern) for pattern in self.writes]
        if self.folder:
            pairs.append(("--root", str(self.folder)))
        flags = [part for flag, value in pairs if value is not None for part in (flag, value)]
        return [*flags, "--no-pins"] if self.no_pins else flags

    def build(self, headers: dict[str, str]) -> "MCPServer":
        from mcptoolforge._server import set_entrypoint

        with collector_paused():
            from mcptoolforge.gateway import from_mcp

        if self.folder:
            os.chdir(self.folder)
        source: Any = self.mcp
        if self.mcp_config:
            from mcptoolforge._protect.host_file import read_for_gateway

            source = read_for_gateway(self.mcp_config)
        elif not self.is_url:
            source = self.words
        server = from_mcp(
            source, headers=headers, reads=self.reads, writes=self.writes, pins=not self.no_pins
        )
        # The default store, and so the pins, must be the same from whichever folder it starts.
        identity = json.dumps(self.mcp_config or source).encode()
        set_entrypoint(server, f"mcp {hashlib.sha256(identity).hexdigest()}")
        return server


def gateway_of(project: Project) -> "MCPServer":
    """The gateway to the servers in a project's table."""
    from mcptoolforge._gateway.definitions import from_entry
    from mcptoolforge.gateway import from_mcp

    # A server from a host's file is left out if it lacks a variable. A project's server must
    # instead make the start fail.
    for name, entry in project.servers.items():
        try:
            from_entry(name, entry)
        except ConfigurationError as error:
            reason = str(error).rstrip(".")
            raise ConfigurationError(f"The server '{name}' cannot be used: {reason}.") from None
    return _with_projects_store(from_mcp({"servers": project.servers}), project)


def without_upstreams(project: Project) -> "MCPServer":
    """A server with the name and the store of `gateway_of`, which needs none of its secrets."""
    from mcptoolforge._server import MCPServer

    return _with_projects_store(MCPServer(project.name), project)


def _with_projects_store(server: "MCPServer", project: Project) -> "MCPServer":
    from mcptoolforge._server import set_entrypoint

    set_entrypoint(server, str(project.root / "pyproject.toml"))
    return server


def choose_upstreams(values: dict[str, Any]) -> Upstreams | None:
    """None if no option asks for another server."""
    for name in ("reads", "writes"):
        patterns = (each.strip() for value in values.get(name, ()) for each in value.split(","))
        values[name] = tuple(filter(None, patterns))
    chosen = Upstreams(**values)
    if chosen.mcp is None and chosen.mcp_config is None:
        if chosen != Upstreams():
            raise click.UsageError(
                "--mcp-arg, --reads, --writes and --no-pins go with --mcp or --mcp-config."
            )
        return None
    if chosen.mcp is not None and chosen.mcp_config is not None:
        raise click.UsageError("Give only one of --mcp and --mcp-config.")
    if not (chosen.mcp or chosen.mcp_config or "").strip():
        raise click.UsageError("--mcp needs a command or a URL, and --mcp-config a file.")
    if chosen.mcp_arg and (chosen.is_url or chosen.mcp_config):
        raise click.UsageError("--mcp-arg goes with a command.")
    config = chosen.mcp_config
    if config and not config.startswith(IN_VARIABLE):
        config = os.path.abspath(os.path.expanduser(config))
    return dataclasses.replace(chosen, mcp_config=config)

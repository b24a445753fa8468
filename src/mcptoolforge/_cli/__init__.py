"""The `mcptoolforge` command. A command's module is imported only when it is used."""

import builtins
import gc
import importlib
import threading
import time
from typing import Any

import click

from mcptoolforge._cli.terminal import printable, verbose_option
from mcptoolforge._engine.process import abandon_at_exit
from mcptoolforge._signatures.problems import suggestion
from mcptoolforge._version import __version__
from mcptoolforge.errors import MCPToolForgeError

# Each command's module and attribute, in the order of `--help`.
_COMMANDS = {
    "init": ("init", "command"),
    "run": ("run", "command"),
    "serve": ("run", "serve"),
    "dev": ("dev", "command"),
    "list": ("list", "command"),
    "inspect": ("inspect", "command"),
    "call": ("call", "command"),
    "approve": ("approve", "command"),
    "inbox": ("inbox", "command"),
    "audit": ("audit", "command"),
    "sessions": ("sessions", "command"),
    "explain": ("explain", "command"),
    "grants": ("grants", "command"),
    "stop": ("stop", "command"),
    "resume": ("stop", "resume"),
    "settle": ("settle", "command"),
    "verify": ("verify_export", "command"),
    "erase": ("upkeep", "erase"),
    "keys": ("upkeep", "keys"),
    "retention": ("upkeep", "retention"),
    "restored": ("upkeep", "restored"),
    "check": ("check", "command"),
    "diff": ("diff", "command"),
    "install": ("install", "command"),
    "uninstall": ("install", "uninstall"),
    "protect": ("protect", "command"),
    "unprotect": ("protect", "unprotect"),
    "status": ("status", "command"),
    "review": ("review", "command"),
    "login": ("login", "command"),
}

_FOR_THREADS = 3.0

_COMPLETION = """\b
Shell completion (for zsh or fish, put its name in place of bash):
  eval "$(_MCPTOOLFORGE_COMPLETE=bash_source mcptoolforge)"
"""


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> builtins.list[str]:
        return [*_COMMANDS]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _COMMANDS and cmd_name not in self.commands:
            module, attribute = _COMMANDS[cmd_name]
            command = getattr(importlib.import_module(f"{__name__}.{module}"), attribute)
            self.add_command(verbose_option(command), cmd_name)
        return self.commands.get(cmd_name)

    def resolve_command(self, ctx: click.Context, args: builtins.list[str]) -> Any:
        # click suggests only among the commands that are loaded.
        if args[0] not in _COMMANDS and not ctx.resilient_parsing:
            ctx.fail(f"No such command {args[0]!r}{suggestion(args[0], _COMMANDS) or '.'}")
        return super().resolve_command(ctx, args)

    def __call__(self, *args: Any, **options: Any) -> Any:
        """Run as the program. What is imported so far stays until the process ends.

        Without the freeze, Python searches it for garbage and frees it piece by piece at exit.
        The user's code is not loaded yet, so its objects are still finalized.
        """
        gc.freeze()
        return super().__call__(*args, **options)

    def main(self, *args: Any, **options: Any) -> Any:
        """A thread that the user's file or hooks started must not keep a command from ending."""
        # On Windows click would turn a pattern such as `run_*` into the names of files.
        options["windows_expand_args"] = False
        before = set(threading.enumerate())
        try:
            return super().main(*args, **options)
        except SystemExit as end:
            if isinstance(end.code, int):
                started = set(threading.enumerate()) - before
                abandon_at_exit(started, time.monotonic() + _FOR_THREADS, end.code)
            raise

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except MCPToolForgeError as error:
            raise click.ClickException(printable(str(error))) from error


@click.group(
    "mcptoolforge",
    cls=_LazyGroup,
    epilog=_COMPLETION,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="mcptoolforge")
@verbose_option
def main() -> None:
    """Serve typed Python functions as an MCP server.

    Start with `init`, try the tools with `dev` or `call`, then `check` and `install`.
    """

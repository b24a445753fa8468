"""How a write is confirmed in a host that cannot ask: on a page, unless somebody has chosen."""

import subprocess
import sys
import tempfile

import click

from mcptoolforge._cli.flags import adding, options_for
from mcptoolforge._cli.install.hosts import Host
from mcptoolforge._cli.target import Target
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._run.settings import SETTINGS

_SECONDS_TO_LOAD = 60
_FLAG = "--without-elicitation"
PAGE_NOTE = (
    "This host cannot ask, so a write will open a page in your browser for your yes. "
    f"{_FLAG} approve gives a command for a terminal instead."
)

way_option = adding(options_for({"without_elicitation": SETTINGS["without_elicitation"]}))


def way_flags(way: str | None) -> list[str]:
    return [_FLAG, way] if way else []


def way_for_server(host: Host, target: Target, env: JSON) -> str | None:
    """A flag would override the server's own setting, such as "refuse", so that is read first.

    It is read in a process of its own, since the server may need the entry's variables to load.
    """
    if not host.cannot_ask:
        return None
    command = [sys.executable, "-P", "-m", f"{__package__}.own_way", *target.flags()]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as elsewhere:
        try:
            loaded = subprocess.run(
                command,
                env=env,
                cwd=elsewhere,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_SECONDS_TO_LOAD,
            )
        except subprocess.TimeoutExpired:
            raise click.ClickException(
                f"The server did not load in {_SECONDS_TO_LOAD} s. Nothing was written."
            ) from None
    # If it failed to load, the trial that follows says why.
    return "page" if loaded.stdout.split()[-1:] == [b"unset"] else None

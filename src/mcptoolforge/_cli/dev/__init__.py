"""`mcptoolforge dev`: a web console for the server that is being written."""

import contextlib
import dataclasses

import click

from mcptoolforge._cli.target import ChosenServer, with_target


@click.command()
@with_target
@click.option(
    "--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="Default: a free one."
)
@click.option("--open", "opens_browser", is_flag=True, help="Open the console in your browser.")
def command(target: ChosenServer, port: int, opens_browser: bool) -> None:
    """Try the server in a web console that reloads on save.

    Open the address that is printed. It holds a token, and whoever has it can run your writes.
    """
    from mcptoolforge._cli.dev.serving import serve

    if target.project and click.get_current_context().params["file"] is None:
        # Each start finds the entrypoint afresh, since the table may have been edited.
        target = dataclasses.replace(target, file=None, variable=None)
    with contextlib.suppress(KeyboardInterrupt):
        serve(target, port, opens_browser)

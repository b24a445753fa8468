"""`mcptoolforge verify`: checking an export with a public key, away from the store."""

import click

from mcptoolforge._audit.exports import public_keys_in, verify_files
from mcptoolforge._cli.terminal import echo, one_line


@click.command()
@click.argument(
    "files",
    metavar="FILE...",
    nargs=-1,
    required=True,
    type=click.Path(exists=True, dir_okay=False, allow_dash=True),
)
@click.option(
    "--public-key",
    "keys",
    metavar="KEY",
    multiple=True,
    required=True,
    help="From the operator, who gets it with `keys --public`. Never take it from the export.",
)
def command(files: tuple[str, ...], keys: tuple[str, ...]) -> None:
    """Check exports of `audit --events`, oldest first. It needs no store and no secret key."""
    opened = ((name, click.open_file(name, "rb")) for name in files)
    for line in verify_files(opened, public_keys_in(keys)):
        echo(one_line(line))

"""A program that prints a server's own `without_elicitation`, for `install`."""

import click

from mcptoolforge._cli.target import Target, with_target
from mcptoolforge._server import dispatcher_of


@click.command()
@with_target
def main(target: Target) -> None:
    way = dispatcher_of(target.load()).run.settings.without_elicitation
    click.echo(f"\n{way or 'unset'}")


if __name__ == "__main__":
    main()

"""`mcptoolforge check`: what a host would drop, cut or refuse."""

from collections import Counter

import click

from mcptoolforge._cli.check.limits import AS_OF, EVERY_HOST, LIMITS
from mcptoolforge._cli.check.report import Finding, findings, tokens
from mcptoolforge._cli.offer import offer_of
from mcptoolforge._cli.target import ChosenServer, with_target
from mcptoolforge._cli.terminal import echo, echo_json, json_option
from mcptoolforge._protect.trial import LaunchError, launch

__all__ = ["command", "findings"]


@click.command("check")
@click.option(
    "--host",
    "hosts",
    type=click.Choice(list(LIMITS)),
    multiple=True,
    help="Check only for this host. May be repeated.",
)
@click.option("--name", help="The name it is installed under. Default: the server's.")
@click.option("--strict", is_flag=True, help="Exit 1 on warnings too.")
@click.option("--no-launch", is_flag=True, help="Do not start the server or run its hooks.")
@json_option
@with_target
def command(
    target: ChosenServer,
    hosts: tuple[str, ...],
    name: str | None,
    strict: bool,
    no_launch: bool,
    as_json: bool,
) -> None:
    """Find what hosts would drop, cut or refuse, and what each tool costs in tokens.

    Exits 1 if there are errors.
    """
    server = target.load()
    found, seconds = [], None
    if not no_launch:
        try:
            seconds = round(launch(target.command(), None, None).seconds, 2)
        except LaunchError as error:
            fix = "Make `mcptoolforge run` work. If it cannot here, pass --no-launch."
            found.append(Finding("error", EVERY_HOST, "server", str(error), fix))
    # Hooks run in this process only after the trial launch has shown that they succeed.
    offer = offer_of(server, start=seconds is not None)
    listed = offer.listed_tools
    found += findings(offer.contract | {"name": name or server.name}, listed, hosts, seconds)
    if no_launch and offer.may_be_partial:
        problem = "Its start-up hooks did not run, so what they add was not checked."
        found.append(Finding("note", EVERY_HOST, "server", problem, "Leave out --no-launch."))
    counts = Counter(finding.severity for finding in found)
    has_failed = bool(counts["error"] or (strict and counts["warning"]))
    if as_json:
        report = {
            "ok": not has_failed,
            "limitsAsOf": AS_OF,
            "startupSeconds": seconds,
            "findings": [finding._asdict() for finding in found],
            "tokens": tokens(listed),
        }
        echo_json(report)
    else:
        for finding in found:
            echo(f"{finding.severity} [{finding.host}] {finding.subject}")
            echo(f"  {finding.problem}\n  Fix: {finding.fix}\n")
        _show_tokens(tokens(listed))
        if seconds is not None:
            echo(f"Start-up took {seconds:.2f} s.")
        totals = (
            f"Errors: {counts['error']}, warnings: {counts['warning']}, notes: {counts['note']}"
        )
        echo(f"{totals}, by the hosts' limits of {AS_OF}.")
    raise click.exceptions.Exit(int(has_failed))


def _show_tokens(costs: dict[str, int]) -> None:
    echo("Tokens that each tool adds to every conversation, roughly:")
    for name, cost in [*costs.items(), ("in all", sum(costs.values()))]:
        echo(f"  {cost:>7,}  {name}")
    echo("")

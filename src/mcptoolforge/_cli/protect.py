"""`mcptoolforge protect` and `unprotect`: a host's servers, behind the gateway or not."""

from collections import Counter
from pathlib import Path

import click

from mcptoolforge._cli.install import (
    HOST_LIST,
    PAGE_NOTE,
    host_argument,
    open_host_file,
    project_option,
    way_option,
)
from mcptoolforge._cli.target import ChosenServer
from mcptoolforge._cli.terminal import echo, one_line
from mcptoolforge._protect import entries, protecting
from mcptoolforge._protect.finding import FoundEntry
from mcptoolforge._protect.host_file import HostFile
from mcptoolforge._protect.protecting import Protection, ServerReport
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._store.entry_notes import remove_note
from mcptoolforge.errors import ConfigurationError

_SAID = {
    Protection.UPDATED: "its entry is brought up to date.",
    Protection.ALREADY: "already protected.",
    Protection.NOT_NEEDED: "it is run by mcptoolforge, so it has a gate already.",
    Protection.BROKEN: "protected, but its entry could not be brought up to date:",
    Protection.NONE: "NOT protected:",
}
_DONE = {Protection.NEW: "Protected", Protection.UPDATED: "Updated", Protection.NONE: "Restored"}
_PROTECTED = (Protection.NEW, Protection.UPDATED, Protection.ALREADY)
_FAILURES = {Protection.NONE: "Left unprotected", Protection.BROKEN: "Left out of date"}

_names_argument = click.argument("names", metavar="[NAME]...", nargs=-1)


@click.command("protect", epilog=HOST_LIST)
@host_argument
@_names_argument
@project_option
@click.option("--dry-run", is_flag=True, help="Try each server and show it, but write nothing.")
@way_option
def command(
    host: str, names: tuple[str, ...], project: bool, dry_run: bool, without_elicitation: str | None
) -> None:
    """Put a host's servers behind the gateway, under the same names.

    Each is tried first. Any that stays unprotected is named, with the reason, and the exit status
    is then 1. Run it again after an upgrade, or after Python has moved.
    """
    file = open_host_file(host, project, ChosenServer(root=Path.cwd()))
    if not file.entries:
        echo(f"{file.path} has no servers.")
    reports = []
    for key in protecting.chosen_keys(file, names):
        reports.append(report := _shown(protecting.protect(file, key, without_elicitation)))
        is_kept = report.protection is Protection.NEW and not dry_run
        if not (is_kept or entries.is_protected(file.entries[key])):
            remove_note(str(file.identity_of(key)))  # The trial of this entry left a note.
    reports += map(_shown, protecting.left_elsewhere(file, Path.cwd(), names))
    changed = {report.key: report.entry for report in reports if report.entry}
    if not dry_run:
        file.move_old_backup()
    if changed and not dry_run:
        file.put(changed)
        counts = Counter(report.protection for report in reports if report.entry)
        _echo_changes(file, counts, f"{host}{' --project' if project else ''}")
        if counts[Protection.NEW] and file.host.default_way and not without_elicitation:
            echo(PAGE_NOTE)
        echo(file.host.next_step)
    else:
        echo("Nothing changed.")
    is_any_protected = any(report.protection in _PROTECTED for report in reports)
    if is_any_protected and not dry_run and (made := protecting.make_rules_file()):
        echo(f"Rules for all protected servers go in {made}. `mcptoolforge status` checks them.")
    _exit_if_any_failed(reports)


def _echo_changes(file: HostFile, counts: Counter[Protection], undo_arguments: str) -> None:
    for protection, verb in _DONE.items():
        if counts[protection]:
            echo(f"{verb} {counts[protection]} server(s) in {file.path}.")
    undo = f"mcptoolforge unprotect {undo_arguments}"
    echo(f"The file as it was is in {file.backup}. To undo: {undo}")


def _exit_if_any_failed(reports: list[ServerReport]) -> None:
    for protection, heading in _FAILURES.items():
        if failed := [str(report.key) for report in reports if report.protection is protection]:
            echo(f"{heading}: {one_line(', '.join(failed))}", err=True)
    if any(report.protection in _FAILURES for report in reports):
        raise SystemExit(1)


@click.command("unprotect", epilog=HOST_LIST)
@host_argument
@_names_argument
@project_option
def unprotect(host: str, names: tuple[str, ...], project: bool) -> None:
    """Give each protected server its entry back, as it was."""
    file = open_host_file(host, project, ChosenServer(root=Path.cwd()))
    restored, has_failed = {}, False
    for key in protecting.chosen_keys(file, names):
        try:
            if entries.is_protected(file.entries[key]):
                restored[key] = entries.unprotected(file.entries[key])
        except ConfigurationError as error:
            echo(f"{one_line(str(key))}: left alone: {error}.")
            has_failed = True
    if restored:
        identities = [FoundEntry(file, key).identity for key in restored]
        file.restore(restored)
        for identity in identities:
            remove_note(str(identity))
        listed = one_line(", ".join(map(str, restored)))
        echo(f"Restored {listed} in {file.path}.\n{file.host.next_step}")
    elif not has_failed:
        echo(f"No such server is protected in {file.path}. Nothing changed.")
    if has_failed:
        raise SystemExit(1)


def _shown(report: ServerReport) -> ServerReport:
    name = one_line(str(report.key))
    if report.protection is not Protection.NEW:
        echo(f"{name}: {_SAID[report.protection]} {report.reason}".rstrip())
    if report.tools is not None:
        writes = [each["name"] for each in report.tools if not _is_read(each)]
        unasked = {each["name"] for each in report.tools} - {*writes, *report.outbound}
        echo(f"{name}: {len(unasked)} read(s) will run with no question.")
        echo(f"  Asked about first: {one_line(', '.join(writes)) or 'nothing'}")
        if outbound := one_line(", ".join(report.outbound)):
            echo(f"  Outbound, so asked about before each new destination: {outbound}")
    return report


def _is_read(tool: JSON) -> bool:
    return bool(tool.get("annotations", {}).get("readOnlyHint"))

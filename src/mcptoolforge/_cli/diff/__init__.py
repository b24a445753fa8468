"""`mcptoolforge diff`: the server against a contract that was saved earlier."""

import json
from typing import BinaryIO

import click
import jsonschema_rs

from mcptoolforge._cli.diff.contracts import KINDS, changes
from mcptoolforge._cli.offer import AFTER_STARTUP, offer_of
from mcptoolforge._cli.target import WHICH_SERVER, WHICH_TOOLS, ChosenServer, with_target_from
from mcptoolforge._cli.terminal import echo, echo_json, json_option
from mcptoolforge._protocol.jsonrpc import JSON

_TEXT, _OBJECT = {"type": "string"}, {"type": "object"}


def _list_of(handle: str, fields: JSON) -> JSON:
    item = {"type": "object", "required": [handle], "properties": {handle: _TEXT, **fields}}
    return {"type": "array", "items": item}


_FIELDS = {
    "inputSchema": _OBJECT,
    "outputSchema": _OBJECT,
    "annotations": _OBJECT,
    "scopes": {"type": "array", "items": _TEXT},
    "arguments": _list_of("name", {}),
}
# This checks only the parts of a contract that the comparison reads.
_CONTRACT = {
    "type": "object",
    "required": ["format", *KINDS],
    "properties": {"format": {"const": 1}}
    | {key: _list_of(handle, _FIELDS) for key, (_, handle) in KINDS.items()},
}


@click.command("diff")
@click.argument("old", metavar="OLD.json", type=click.File("rb"))
@json_option
@with_target_from(*WHICH_SERVER, *WHICH_TOOLS, "tool_search")
def command(target: ChosenServer, old: BinaryIO, as_json: bool) -> None:
    """Find changes that would break a caller, and exit 1 if there are any.

    OLD.json is the saved output of `mcptoolforge inspect --json`, or - for standard input. If
    it was saved with --start, the server's start-up hooks run here too.
    """
    saved = _read(old)
    offer = offer_of(target.load(), start=bool(saved.pop(AFTER_STARTUP, False)))
    if offer.may_be_partial:
        remedy = "To compare what they add, save the contract with `inspect --json --start`."
        echo(f"Start-up hooks did not run. {remedy}", err=True)
    found = changes(saved, json.loads(json.dumps(offer.contract)))
    breaking = sum(change.is_breaking for change in found)
    if as_json:
        listed = [{"breaking": one[0], "subject": one.subject, "change": one.text} for one in found]
        echo_json({"ok": not breaking, "changes": listed})
    else:
        for change in found:
            echo(
                f"{'breaking' if change.is_breaking else 'safe':8}  {change.subject}: {change.text}"
            )
        echo(
            f"Changes: {breaking} breaking, {len(found) - breaking} safe."
            if found
            else "No changes."
        )
    raise click.exceptions.Exit(int(breaking > 0))


def _read(file: BinaryIO) -> JSON:
    try:
        # Given bytes, `loads` also reads the UTF-16 that PowerShell's `>` writes.
        contract: JSON = json.loads(file.read())
        jsonschema_rs.validate(_CONTRACT, contract, mask="the value")
    except jsonschema_rs.ValidationError as error:
        reason = f"{error.message} at /{'/'.join(map(str, error.instance_path))}"
    except (ValueError, RecursionError) as error:
        reason = str(error)
    else:
        return contract
    raise click.ClickException(
        f"{file.name} is not a contract that this version can read: {reason}.\n"
        "Save one from the old server with `mcptoolforge inspect --json`."
    )

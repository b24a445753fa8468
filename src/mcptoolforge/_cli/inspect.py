"""`mcptoolforge inspect`: a server's contract, or one item of it."""

import json
from typing import Any

import click

from mcptoolforge._cli.list import SECTIONS, echo_items
from mcptoolforge._cli.offer import contract_to_show, start_option
from mcptoolforge._cli.target import WHICH_SERVER, WHICH_TOOLS, ChosenServer, with_target_from
from mcptoolforge._cli.terminal import echo, echo_json, json_option, one_line, printable
from mcptoolforge._signatures.problems import suggestion


@click.command()
@click.argument("name", required=False)
@with_target_from(*WHICH_SERVER, *WHICH_TOOLS, "tool_search")
@start_option
@json_option
def command(target: ChosenServer, name: str | None, start: bool, as_json: bool) -> None:
    """Show the server, or one item with its schema.

    NAME is a tool, a prompt, or a resource's name or URI. Where two kinds share a name, put
    `tool:`, `resource:` or `prompt:` before it.

    With no NAME, --json gives the whole contract, which `diff` compares with.
    """
    contract = contract_to_show(target.load(), start=start)
    source = target.file or target.agents or target.openapi or "the gateway"
    if name is not None:
        item = _find(contract, name)
        (echo_json if as_json else _echo_fields)(item)
    elif as_json:
        echo_json(contract)
    else:
        _echo_fields(
            {key: contract.get(key) for key in ("name", "version", "title", "instructions")}
            | {"source": str(source), "transport": "stdio"}
            | target.serving()
            | {"toolSearch": contract["toolSearch"]}
        )
        echo()
        echo_items(contract)


def _find(contract: dict[str, Any], name: str) -> dict[str, Any]:
    known: dict[str, dict[str, Any]] = {}
    for section, (heading, key) in SECTIONS.items():
        kind = heading.split()[0].lower().removesuffix("s")
        for item in contract[section]:
            for label in (item[key], item["name"], f"{kind}:{item['name']}"):
                known.setdefault(label, item)
    if name not in known:
        hint = suggestion(name, known) or ". `mcptoolforge list` shows what there is."
        raise click.ClickException(printable(f"Tool, resource or prompt '{name}' not found{hint}"))
    return known[name]


def _echo_fields(fields: dict[str, Any]) -> None:
    for key, value in fields.items():
        if value:
            text = (
                value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)
            )
            echo(f"{one_line(key)}: " + text.replace("\n", "\n  "))

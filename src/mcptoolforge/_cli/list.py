"""`mcptoolforge list`: what a server offers, one line for each item."""

from typing import Any

import click

from mcptoolforge._cli.offer import contract_to_show, start_option
from mcptoolforge._cli.rule_lines import rule_line
from mcptoolforge._cli.target import WHICH_SERVER, WHICH_TOOLS, ChosenServer, with_target_from
from mcptoolforge._cli.terminal import echo, echo_json, echo_table, json_option
from mcptoolforge._protocol.apps import audience_of

# The contract's lists, each with its heading and the field that identifies an item.
SECTIONS = {
    "tools": ("Tools", "name"),
    "resources": ("Resources", "uri"),
    "resourceTemplates": ("Resource templates", "uriTemplate"),
    "prompts": ("Prompts", "name"),
}


@click.command()
@with_target_from(*WHICH_SERVER, *WHICH_TOOLS)
@start_option
@json_option
def command(target: ChosenServer, start: bool, as_json: bool) -> None:
    """Show the tools, resources and prompts."""
    contract = contract_to_show(target.load(), start=start)
    if as_json:
        shown = ("name", "uri", "uriTemplate", "description", "category", "confirm", "rules")
        echo_json(
            {
                section: [{key: item[key] for key in shown if key in item} for item in items]
                for section in SECTIONS
                for items in [contract[section]]
            }
        )
    elif target.agents:
        _echo_agents(contract["tools"], target.agents)
    else:
        echo_items(contract)


def echo_items(contract: dict[str, Any]) -> None:
    filled = [section for section in SECTIONS if contract[section]]
    for section in filled:
        heading, key = SECTIONS[section]
        items = contract[section]
        echo(("" if section == filled[0] else "\n") + f"{heading} ({len(items)})")
        echo_table(([item[key], *marks(item), _summary(item)] for item in items), "  ")
    ruled = [
        [tool["name"], rule_line(r)] for tool in contract["tools"] for r in tool.get("rules", ())
    ]
    if ruled:
        echo(f"\nRules ({len(ruled)})")
        echo_table(ruled, "  ")
    if not filled:
        echo("No tools, resources or prompts. Add a function with @server.tool.")


def marks(item: dict[str, Any]) -> list[str]:
    """The column that says what a tool may do. Resources and prompts have no such column."""
    if "category" not in item:
        return []
    found = [item["category"], item["confirm"] and "confirmed", item["task"] and "task"]
    if audience_of(item) == {"app"}:
        found.append("app only")
    text = ", ".join(filter(None, found))
    return [text and f"[{text}]"]


def _summary(item: dict[str, Any]) -> str:
    return str(item.get("description", "")).strip().split("\n\n")[0]


def _echo_agents(tools: list[dict[str, Any]], module: str) -> None:
    if tools:
        echo(f"Found {len(tools)} agent{'s' * (len(tools) > 1)}:")
        echo_table(([tool["name"], _summary(tool)] for tool in tools), "  ")
    else:
        echo(f"No agents found in {module}. To add one, decorate a function there with @agent.")

"""Compares a server's contract with the hosts' limits."""

from collections.abc import Iterable
from typing import NamedTuple, get_args

from mcptoolforge._cli.check.limits import ADVICE, EVERY_HOST, LIMITS, Severity
from mcptoolforge._cli.check.rules import RULES, Seen, compact, subject
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._signatures.subschemas import subschemas_by_path

_HOW = "in an overlay (--overlay) or in Python"

# A tool from an OpenAPI description has no function to edit, so it gets this advice instead.
_FOR_AN_IMPORTED_TOOL = {
    "tool name length": f"Give it a shorter name, or the server a shorter info.title, {_HOW}.",
    "description length": f"Give it a shorter description, {_HOW}.",
    "schema size": f"Hide or fix some of its arguments, {_HOW}.",
    "parameter description": "Describe each in the API's file, or in an overlay (--overlay).",
}
_FOR_ITS_SCHEMA = "Correct its schema in the API's description, or in an overlay (--overlay)."
_FOR_AN_IMPORTED_API = {
    "tool count": "Serve fewer with --tags or --tools, or use --tool-search.",
    "start-up": "Serve fewer operations, with include= or an overlay that removes some.",
}
_BYTES_PER_TOKEN = 4


class Finding(NamedTuple):
    severity: Severity
    host: str
    subject: str
    problem: str
    fix: str


def findings(
    contract: JSON,
    tools: list[JSON],
    hosts: Iterable[str] | None = None,
    startup_seconds: float | None = None,
    *,
    is_required: bool = False,
) -> list[Finding]:
    """What `hosts` (by default, all) would drop, cut or refuse; the gravest first.

    `tools` are those that a host is given. With tool search they are not the contract's.
    """
    nodes = [
        (subject(tool, path), node)
        for tool in tools
        for path, node in subschemas_by_path(tool["inputSchema"])
    ]
    seen = Seen(contract, tools, nodes, startup_seconds, is_required)
    limits = {host: LIMITS[host] for host in hosts or LIMITS} | {EVERY_HOST: ADVICE}
    imported = {subject(tool) for tool in [*tools, *contract["tools"]] if _is_imported(tool)}
    found = []
    for host, rows in limits.items():
        for limit in rows:
            for where, fault, fix in RULES[limit.rule](seen, limit):
                problem = f"{fault}, so {_actor(host)} {limit.outcome}."
                fix = _advice_if_imported(limit.rule, where, imported) or fix
                found.append(Finding(limit.severity, host, where, problem, fix))
    return sorted(dict.fromkeys(found), key=lambda one: get_args(Severity).index(one.severity))


def tokens(tools: list[JSON]) -> dict[str, int]:
    """Roughly how many tokens each listed tool adds to every conversation, the largest first."""
    costs = {}
    for tool in tools:
        shown = {key: tool.get(key) for key in ("name", "description", "inputSchema")}
        costs[tool["name"]] = round(len(compact(shown)) / _BYTES_PER_TOKEN)
    return dict(sorted(costs.items(), key=lambda item: -item[1]))


def _actor(host: str) -> str:
    return "a host" if host == EVERY_HOST else host


def _is_imported(tool: JSON) -> bool:
    return "mcptoolforge/operation" in tool.get("_meta", {})


def _advice_if_imported(rule: str, subject: str, imported: set[str]) -> str | None:
    """`imported` has the subjects of the imported tools, such as `tool listPets`."""
    if subject.partition(",")[0] in imported:
        return _FOR_AN_IMPORTED_TOOL.get(rule, _FOR_ITS_SCHEMA)
    if subject == "server" and imported:
        return _FOR_AN_IMPORTED_API.get(rule)
    return None

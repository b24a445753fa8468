"""A contract, held against the hosts' limits."""

from collections.abc import Iterable
from typing import NamedTuple, get_args

from mcptoolforge._cli.check.imported import advice, is_imported
from mcptoolforge._cli.check.limits import ADVICE, EVERY_HOST, LIMITS, Severity
from mcptoolforge._cli.check.rules import RULES, Seen, compact, subject
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._signatures.subschemas import subschemas_by_path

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
    imported = {subject(tool) for tool in [*tools, *contract["tools"]] if is_imported(tool)}
    found = []
    for host, rows in limits.items():
        for limit in rows:
            for where, fault, fix in RULES[limit.rule](seen, limit):
                problem = f"{fault}, so {_actor(host)} {limit.outcome}."
                fix = advice(limit.rule, where, imported) or fix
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

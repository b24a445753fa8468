"""Whether a tool's rules were loosened."""

from collections.abc import Iterator
from decimal import Decimal

from mcptoolforge._cli.rule_lines import rule_line
from mcptoolforge._protocol.jsonrpc import JSON

_PERMISSIONS = ("allow", "grant")
_STRICTER = (("ask", "approval"), ("ask", "deny"), ("approval", "deny"))


def rule_changes(old: list[JSON], new: list[JSON]) -> Iterator[tuple[bool, str]]:
    """Each change, and whether it loosens. Two conditions that differ cannot be compared."""
    for before, after, has_gone in ((old, new, True), (new, old, False)):
        for rule in before:
            if rule in after:
                continue
            is_permission = rule["rule"] in _PERMISSIONS
            # Rules are looser if a restriction was removed or a permission added, and no other rule
            # covers it.
            loosens = is_permission != has_gone and not any(_covers(other, rule) for other in after)
            what = "no longer has the rule" if has_gone else "has the new rule"
            yield loosens, f"{'was loosened: it ' if loosens else ''}{what} {rule_line(rule)}"


def _covers(other: JSON, rule: JSON) -> bool:
    """Whether `other` restricts, or permits, all that `rule` does."""
    kind = rule["rule"]
    if other["rule"] != kind and (kind, other["rule"]) not in _STRICTER:
        return False
    if kind in ("ask", "grant") and other["rule"] == kind and other["source"] != rule["source"]:
        return False  # A grant replaces only an `ask` rule from the same source.
    if kind == other["rule"] == "approval" and (
        other["by"] != rule["by"] or other["count"] < rule["count"]
    ):
        return False
    if kind == "once":
        fewer = other["arguments"] and set(other["arguments"]) <= set(rule["arguments"])
        return bool((fewer or not rule["arguments"]) and other["within"] >= rule["within"])
    if kind == "budget":
        return bool(
            other.get("argument") == rule.get("argument")
            and Decimal(other["limit"]) <= Decimal(rule["limit"])
            and other["within"] >= rule["within"]
            and other["per"] in ("server", rule["per"])
        )
    if kind == "grant":
        return bool(other["calls"] >= rule["calls"] and other["within"] >= rule["within"])
    return other.get("when") in (None, rule.get("when"))

"""What changed from one contract to the next, and whether a caller would break."""

from collections.abc import Iterator
from decimal import Decimal
from typing import Any, NamedTuple

from mcptoolforge._cli.diff.keywords import canonical
from mcptoolforge._cli.diff.schemas import misfits
from mcptoolforge._cli.rule_lines import rule_line
from mcptoolforge._protocol.apps import audience_of
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._signatures.subschemas import subschemas_by_path

# Each list of a contract: what its items are called, and the field by which callers ask for one.
KINDS = {
    "tools": ("tool", "name"),
    "resources": ("resource", "uri"),
    "resourceTemplates": ("template", "uriTemplate"),
    "prompts": ("prompt", "name"),
}
_PERMISSIONS = ("allow", "grant")
_STRICTER = (("ask", "approval"), ("ask", "deny"), ("approval", "deny"))
_HARMLESS = frozenset(
    {"name", "version", "title", "description", "instructions", "icons", "websiteUrl"}
    | {"size", "_meta", "annotations", "category"}
)


class Change(NamedTuple):
    is_breaking: bool
    subject: str
    text: str


def changes(old: JSON, new: JSON) -> list[Change]:
    """The changes between two contracts, with the breaking ones first."""
    servers = ({key: item for key, item in one.items() if key not in KINDS} for one in (old, new))
    found = list(_fields("server", *servers))
    for key, (kind, handle) in KINDS.items():
        before, after = ({item[handle]: item for item in one.get(key, ())} for one in (old, new))
        for name in before | after:
            subject = f"{kind} {name}"
            if name not in after:
                found.append(Change(True, subject, "was removed"))
            elif name not in before:
                found.append(Change(False, subject, "is new"))
            else:
                found += _effects(subject, before[name], after[name])
                found += _fields(subject, before[name], after[name])
    return sorted(dict.fromkeys(found), key=lambda change: not change.is_breaking)


def _effects(subject: str, old: JSON, new: JSON) -> Iterator[Change]:
    for caller in sorted(audience_of(old) - audience_of(new)):
        yield Change(True, subject, f"can no longer be called by the {caller}")
    if _is_read(old) and not _is_read(new):
        now = "a write" if new.get("category") == "write" else "not marked as one"
        yield Change(True, subject, f"was a read, and is now {now}")
    elif _hint(old, "idempotentHint") and not (_hint(new, "idempotentHint") or _is_read(new)):
        yield Change(True, subject, "is no longer marked as safe to repeat")
    elif old.get("category") != new.get("category"):
        yield Change(False, subject, _was("category", old.get("category"), new.get("category")))


def _is_read(item: JSON) -> bool:
    return item.get("category") == "read" or _hint(item, "readOnlyHint")


def _hint(item: JSON, name: str) -> bool:
    return bool(item.get("annotations", {}).get(name))


def _fields(subject: str, old: JSON, new: JSON) -> Iterator[Change]:
    for key in old | new:
        before, after = old.get(key), new.get(key)
        if key == "scopes":
            before, after = sorted(set(before or ())), sorted(set(after or ()))
        if key == "category" or canonical(before) == canonical(after):
            continue
        if key == "arguments":
            yield from _schemas(subject, _as_schema(before), _as_schema(after), is_input=True)
        elif key in ("inputSchema", "outputSchema") and None not in (before, after):
            yield from _schemas(subject, old[key], new[key], is_input=key == "inputSchema")
        elif key == "rules":
            for loosens, text in _rule_changes(before or [], after or []):
                yield Change(loosens, subject, text)
        elif key == "labels":
            yield from _label_changes(subject, before or [], after or [])
        else:
            yield _simple_change(subject, key, before, after)


def _label_changes(subject: str, before: list[str], after: list[str]) -> Iterator[Change]:
    for label in sorted({*before} ^ {*after}):
        is_added = label in after
        # The label `trusted` leads to fewer questions, and the other labels lead to more.
        loosens = is_added == (label == "trusted")
        yield Change(loosens, subject, f"is {'now' if is_added else 'no longer'} {label}")


def _simple_change(subject: str, key: str, before: Any, after: Any) -> Change:
    if key == "outputSchema":
        text = "now has an output schema" if before is None else "lost its output schema"
        return Change(before is not None, subject, text)
    if key == "confirm":
        text = "no longer asks for confirmation" if before else "now asks for confirmation"
        return Change(bool(before), subject, text)
    if key == "audit":
        return Change(bool(before), subject, "is no longer audited" if before else "is audited")
    if key == "task":
        return Change(after == "required", subject, _was(key, before, after))
    if key in ("scopes", "mimeType", "toolSearch"):
        return Change(True, subject, _was(key, before, after))
    if key in ("name", "version"):
        return Change(False, subject, _was(key, before, after))
    if key in _HARMLESS:
        return Change(False, subject, f"{key} changed")
    return Change(True, subject, _unjudged(f"{key} changed"))


def _as_schema(arguments: list[JSON] | None) -> JSON:
    """A prompt's arguments, as the input schema that they amount to."""
    return {
        "properties": {
            one["name"]: {"description": one.get("description", "")} for one in arguments or ()
        },
        "required": list({one["name"]: 0 for one in arguments or () if one.get("required")}),
    }


def _schemas(subject: str, old: JSON, new: JSON, is_input: bool) -> Iterator[Change]:
    """Old callers send what the old input allowed, and must take what the new output allows."""
    side = "input" if is_input else "output"

    def change(is_breaking: bool, path: str, text: str) -> Change:
        return Change(is_breaking, subject, f"{side} {path}".rstrip() + f": {text}")

    breaking = misfits(old, new, old_sends=is_input, is_input=is_input)
    found = [
        change(True, one.path, one.change if one.is_certain else _unjudged(one.change))
        for one in breaking
    ]
    # A change that would be breaking in the opposite direction is a loosening in this one.
    broken = {one.path for one in breaking}
    found += [
        change(False, one.path, one.change)
        for one in misfits(old, new, old_sends=not is_input, is_input=True)
        if one.is_certain and one.path not in broken
    ]
    for key in ("description", "default"):
        before, after = _by_path(old, key), _by_path(new, key)
        for path in before:
            if path in after and canonical(before[path]) != canonical(after[path]):
                text = (
                    _was(key, before[path], after[path]) if key == "default" else f"{key} changed"
                )
                found.append(change(False, path, text))
    yield from found or [change(False, "", "is written differently, and allows the same")]


def _by_path(schema: JSON, key: str) -> JSON:
    found: JSON = {}
    for path, node in subschemas_by_path(schema):
        if found.get(path) is None:
            found[path] = node.get(key)
    return found


def _was(what: str, before: Any, after: Any) -> str:
    before, after = ("none" if one is None else canonical(one) for one in (before, after))
    return f"{what} was {before}, and is now {after}"


def _unjudged(text: str) -> str:
    return f"{text} (cannot judge this, so it counts as breaking)"


def _rule_changes(old: list[JSON], new: list[JSON]) -> Iterator[tuple[bool, str]]:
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
    if kind == other["rule"] == "approval" and _lets_others_approve(other, rule):
        return False
    if kind == "once":
        fewer = other["arguments"] and set(other["arguments"]) <= set(rule["arguments"])
        return bool((fewer or not rule["arguments"]) and other["within"] >= rule["within"])
    if kind == "budget":
        return bool(
            other.get("argument") == rule.get("argument")
            and Decimal(other["limit"]) <= Decimal(rule["limit"])
            and other["within"] >= rule["within"]
            and _split_by(other) <= _split_by(rule)
            and other.get("when") in (None, rule.get("when"))
        )
    if kind == "grant":
        return bool(other["calls"] >= rule["calls"] and other["within"] >= rule["within"])
    return other.get("when") in (None, rule.get("when"))


def _lets_others_approve(other: JSON, rule: JSON) -> bool:
    """Whether `other` could be met by people who would not meet `rule`, or would only later."""
    if other["by"] != rule["by"] or other["count"] < rule["count"]:
        return True
    if "escalate_to" not in other:
        return False
    is_to_the_same = other["escalate_to"] == rule.get("escalate_to")
    return not is_to_the_same or other["escalate_after"] < rule["escalate_after"]


def _split_by(budget: JSON) -> set[str]:
    """What a budget is counted per. Each further split lets it allow more in total."""
    per = budget["per"]
    return ({per} if isinstance(per, str) else set(per)) - {"server"}

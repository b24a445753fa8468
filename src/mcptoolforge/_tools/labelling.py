"""Which labels a tool has: from its code, from rules files and profiles, and by default."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from mcptoolforge._rules.hints import FileHint, merged
from mcptoolforge._rules.labels import Labels
from mcptoolforge._rules.labels import merged as merged_labels
from mcptoolforge._rules.meaning.arguments import ArgumentFinder
from mcptoolforge._tools.spec import ToolSpec
from mcptoolforge._tools.upstream_rules import names_for


def labels_of(tool: ToolSpec, hints: list[FileHint]) -> Labels:
    """`hints` are those that match any of the tool's names."""
    declared = tool.declared.labels
    in_code = Labels("untrusted" in declared, "trusted" in declared, "outbound" in declared)
    said = [hint.labels for hint in hints if not hint.labels.trusted or _may_trust(tool, hint)]
    return merged_labels([in_code, *said], _reaches_outside(tool, hints))


def _may_trust(tool: ToolSpec, hint: FileHint) -> bool:
    """Whether a hint may label this tool as trusted.

    Trust removes questions, so an upstream must not gain it by choosing a name for its tool.
    """
    if tool.upstream is None:
        return True
    names = {name for key in tool.keys for name in names_for(tool, key, is_loosening=True)}
    if not tool.upstream.is_reviewed:
        return hint.pattern in names
    is_in_profile = tool.upstream.profile and hint in tool.upstream.profile.hints
    return bool(is_in_profile) or hint.applies(names)


def _reaches_outside(tool: ToolSpec, hints: Iterable[FileHint]) -> bool:
    if tool.upstream is None:
        return False
    if tool.declared.hints.get("openWorldHint") is True:
        return True
    return ArgumentFinder(tool.name, tool.source.input_schema, merged(hints)).takes_url


def distrusts_all_of(server: str, hints: Iterable[FileHint]) -> bool:
    """Whether a pattern labels a whole server as untrusted, even one that has no tools."""
    return any(each.labels.untrusted and fnmatchcase(f"{server}_*", each.pattern) for each in hints)

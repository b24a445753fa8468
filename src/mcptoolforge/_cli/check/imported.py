"""Advice for a tool that comes from an OpenAPI description, and so has no function to edit."""

from mcptoolforge._protocol.jsonrpc import JSON

_HOW = "in an overlay (--overlay) or in Python"

# By rule. These take the place of the rule's own fix.
FOR_A_TOOL = {
    "tool name length": f"Give it a shorter name, or the server a shorter info.title, {_HOW}.",
    "description length": f"Give it a shorter description, {_HOW}.",
    "schema size": f"Hide or fix some of its arguments, {_HOW}.",
    "parameter description": "Describe each in the API's file, or in an overlay (--overlay).",
}
FOR_ANY_OTHER_RULE = "Correct its schema in the API's description, or in an overlay (--overlay)."
FOR_THE_SERVER = {
    "tool count": "Serve fewer with --tags or --tools, or use --tool-search.",
    "start-up": "Serve fewer operations, with include= or an overlay that removes some.",
}


def is_imported(tool: JSON) -> bool:
    return "mcptoolforge/operation" in tool.get("_meta", {})


def advice(rule: str, subject: str, imported: set[str]) -> str | None:
    """`imported` has the subjects of the imported tools, such as `tool listPets`."""
    if subject.partition(",")[0] in imported:
        return FOR_A_TOOL.get(rule, FOR_ANY_OTHER_RULE)
    if subject == "server" and imported:
        return FOR_THE_SERVER.get(rule)
    return None

"""How each kind of limit is looked for. The numbers and the hosts are in `limits.py`."""

import json
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jsonschema_rs

from mcptoolforge._cli.check.limits import Limit
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._signatures.callables import NO_DESCRIPTION
from mcptoolforge._signatures.subschemas import subschemas_by_path

_DRAFT_07 = "http://json-schema.org/draft-07/schema#"
_UNIQUE_ITEMS = jsonschema_rs.validator_for({"uniqueItems": True})
# An escaped character, or a class such as [(?=], is only text.
_PLAIN_TEXT = re.compile(r"\\.|\[(?:\\.|[^\\\]])*+\]?", re.DOTALL)
_LOOK_AROUND = re.compile(r"\(\?<?[=!]")


class Seen(NamedTuple):
    """What a host sees of a server."""

    contract: JSON
    listed_tools: list[JSON]
    # Each schema inside the listed tools' inputs, paired with words that say where it is.
    input_nodes: list[tuple[str, JSON]]
    startup_seconds: float | None
    # Whether the server's entry in the host's file tells the host to wait for the server.
    is_required: bool


# Each fault is a subject, what is wrong with it, and the fix.
Faults = Iterator[tuple[str, str, str]]
RULES: dict[str, Callable[[Seen, Limit], Faults]] = {}


def _rule(name: str) -> Callable[[Callable[[Seen, Limit], Faults]], object]:
    return lambda find: RULES.setdefault(name, find)


def subject(tool: JSON, path: str = "") -> str:
    return f"tool {tool['name']}, {path}" if path else f"tool {tool['name']}"


def compact(value: object) -> bytes:
    return _bytes(json.dumps(value, separators=(",", ":"), ensure_ascii=False))


def _bytes(text: str) -> bytes:
    return text.encode(errors="replace")


def _strays(name: str, limit: Limit) -> str:
    return "".join(dict.fromkeys(re.sub(f"[{limit.characters}]", "", name)))


def _types(node: JSON) -> list[object]:
    return node["type"] if isinstance(node.get("type"), list) else [node.get("type")]


@_rule("server name")
def _(seen: Seen, limit: Limit) -> Faults:
    name = seen.contract["name"]
    if strays := _strays(name, limit):
        better = re.sub("[^A-Za-z0-9]+", "-", name).strip("-") or "my-server"
        fix = f"Rename the server, or give --name {better} to install and check."
        yield "server", f"Its name {name!r} may not hold {strays!r}", fix


@_rule("tool name")
def _(seen: Seen, limit: Limit) -> Faults:
    for tool in seen.listed_tools:
        if strays := _strays(tool["name"], limit):
            fix = f"Give it a name= of the characters {limit.characters}."
            yield subject(tool), f"Its name may not hold {strays!r}", fix


@_rule("tool name length")
def _(seen: Seen, limit: Limit) -> Faults:
    whose = "the tool's or the server's" if "{server}" in limit.prefixed else "the tool's"
    for tool in seen.listed_tools:
        name = limit.prefixed.format(server=seen.contract["name"], tool=tool["name"])
        if len(name) > limit.most:
            fault = f"The name {name} has {len(name)} characters, over the limit of {limit.most}"
            yield subject(tool), fault, f"Shorten {whose} name by {len(name) - limit.most}."


@_rule("tool count")
def _(seen: Seen, limit: Limit) -> Faults:
    if (count := len(seen.listed_tools)) > limit.most:
        fix = "Serve fewer with --tags or --tools, or use MCPServer(tool_search=True)."
        yield "server", f"It lists {count} tools, over the limit of {limit.most}", fix


@_rule("start-up")
def _(seen: Seen, limit: Limit) -> Faults:
    if (seconds := seen.startup_seconds or 0) > limit.most:
        fix = "Move slow imports and connections into the tools that need them."
        yield "server", f"It took {seconds:.1f} s to start, over the limit of {limit.most} s", fix


@_rule("start-up grace")
def _(seen: Seen, limit: Limit) -> Faults:
    seconds = seen.startup_seconds or 0
    if seconds > limit.most and not seen.is_required:
        fault = f"It took {seconds:.1f} s to start, and the host waits about {limit.most} s"
        fix = "Put `required = true` in its entry, as `mcptoolforge install` does, or start faster."
        yield "server", fault, fix


@_rule("description length")
def _(seen: Seen, limit: Limit) -> Faults:
    texts = [("server instructions", seen.contract.get("instructions"))]
    texts += [(subject(tool), tool.get("description")) for tool in seen.listed_tools]
    for where, text in texts:
        if (size := len(_bytes(text or ""))) > limit.most:
            fault = f"The text has {size:,} bytes, over the limit of {limit.most:,}"
            yield where, fault, "Shorten it, and move the details to a resource."


@_rule("schema size")
def _(seen: Seen, limit: Limit) -> Faults:
    for tool in seen.listed_tools:
        if (size := len(compact(tool["inputSchema"]))) > limit.most:
            fault = f"Its input schema has {size:,} bytes, over the limit of {limit.most:,}"
            yield subject(tool), fault, "Shorten its descriptions and enums, or split the tool."


@_rule("root combinator")
def _(seen: Seen, limit: Limit) -> Faults:
    for tool in seen.listed_tools:
        for key in ("anyOf", "oneOf", "allOf"):
            if key in tool["inputSchema"]:
                fix = "Move it into a property, or check the combination in validate=."
                yield subject(tool), f"Its input schema has {key} at the root", fix


@_rule("draft-07")
def _(seen: Seen, limit: Limit) -> Faults:
    for tool in seen.listed_tools:
        try:
            jsonschema_rs.meta.validate({**tool["inputSchema"], "$schema": _DRAFT_07})
        except jsonschema_rs.ValidationError as error:
            where = subject(tool, "/".join(map(str, error.instance_path)))
            fault = f"The input schema fails the draft-07 meta-schema ({error.message})"
            yield where, fault, "Write this keyword as draft-07 has it."


@_rule("date-time output")
def _(seen: Seen, limit: Limit) -> Faults:
    for tool in seen.listed_tools:
        for path, node in subschemas_by_path(tool.get("outputSchema", {})):
            if node.get("format") == "date-time":
                fix = "Return times with a time zone, or leave the format out."
                yield subject(tool, f"result {path}"), "It has the format date-time", fix


@_rule("property name")
def _(seen: Seen, limit: Limit) -> Faults:
    legal = re.compile(f"[{limit.characters}]{{1,{limit.most}}}")
    for where, node in seen.input_nodes:
        for name in node.get("properties", ()):
            if not legal.fullmatch(name):
                fault = f"The property {name!r} is not 1 to {limit.most} of {limit.characters}"
                yield where, fault, "Rename it, or give it an alias."


@_rule("reference")
def _(seen: Seen, limit: Limit) -> Faults:
    for where, node in seen.input_nodes:
        if "$ref" in node:
            fix = "Write the definition in place. For a recursive type, take a flat list with ids."
            yield where, "Its schema is a $ref", fix


@_rule("type array")
def _(seen: Seen, limit: Limit) -> Faults:
    for where, node in seen.input_nodes:
        if isinstance(node.get("type"), list):
            fix = "Give one type, or anyOf. In place of null, make the property optional."
            yield where, f"Its type is an array, {json.dumps(node['type'])}", fix


@_rule("nullable union")
def _(seen: Seen, limit: Limit) -> Faults:
    for where, node in seen.input_nodes:
        branches = [*node.get("anyOf", ()), *node.get("oneOf", ())]
        if any(isinstance(branch, dict) and "null" in _types(branch) for branch in branches):
            fix = "Drop None from the type, or make it the default: `x: T | None = None`."
            yield where, "Its type is a union with null", fix


@_rule("array without items")
def _(seen: Seen, limit: Limit) -> Faults:
    for where, node in seen.input_nodes:
        if "array" in _types(node) and "items" not in node:
            yield where, "It is an array without items", 'Add "items": {"type": ...} to it.'


@_rule("repeated enum value")
def _(seen: Seen, limit: Limit) -> Faults:
    for where, node in seen.input_nodes:
        # Values are compared as in JSON, where 1 equals 1.0 but does not equal true.
        if not _UNIQUE_ITEMS.is_valid(node.get("enum")):
            yield where, "Its enum holds a value twice", "List each value once."


@_rule("look-around")
def _(seen: Seen, limit: Limit) -> Faults:
    for where, node in seen.input_nodes:
        for pattern in (node.get("pattern", ""), *node.get("patternProperties", ())):
            if _LOOK_AROUND.search(_PLAIN_TEXT.sub("x", pattern)):
                fix = "Use a simpler pattern, and check the rest in the tool or in validate=."
                yield where, f"Its pattern {pattern} looks ahead or behind", fix


@_rule("schema description length")
def _(seen: Seen, limit: Limit) -> Faults:
    for where, node in seen.input_nodes:
        if (length := len(node.get("description", ""))) > limit.most:
            fault = f"Its description has {length:,} characters, over the limit of {limit.most:,}"
            yield where, fault, "Shorten it."


# The model also reads descriptions through tool search, so the next two rules check the whole
# catalog.


@_rule("description")
def _(seen: Seen, limit: Limit) -> Faults:
    kinds = {
        "tools": "tool",
        "resources": "resource",
        "resourceTemplates": "template",
        "prompts": "prompt",
    }
    for key, kind in kinds.items():
        for item in seen.contract.get(key, ()):
            if item.get("description", "").strip() in ("", NO_DESCRIPTION):
                fix = "Give the function a docstring, or pass description=."
                yield f"{kind} {item['name']}", "It has no description", fix


@_rule("parameter description")
def _(seen: Seen, limit: Limit) -> Faults:
    for tool in seen.contract["tools"]:
        bare = [
            name
            for name, node in tool["inputSchema"].get("properties", {}).items()
            if not (isinstance(node, dict) and node.get("description"))
        ]
        if bare:
            fix = "Add a `name: text` line to the docstring for each."
            yield subject(tool), f"There is no description of {', '.join(bare)}", fix

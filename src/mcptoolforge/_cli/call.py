"""`mcptoolforge call`: one call, through the dispatcher, with the server's own hooks and store."""

import asyncio
import functools
import sys
from collections.abc import Sequence
from typing import Any

import click
from pydantic_core import from_json

from mcptoolforge._cli.answers import answer, answer_with_yes
from mcptoolforge._cli.target import ChosenServer, with_target
from mcptoolforge._cli.terminal import (
    echo,
    echo_json,
    is_verbose,
    json_option,
    one_line,
    printable,
    prints_to_stderr,
)
from mcptoolforge._client.in_process import Asked, Peer, Script
from mcptoolforge._engine.dispatcher import Dispatcher
from mcptoolforge._engine.lifecycle import exiting_if_misconfigured, running
from mcptoolforge._engine.signals import wake_on_signals
from mcptoolforge._protocol.exact_numbers import decode_wrapping
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.revisions import NEWEST, TASKS_EXTENSION
from mcptoolforge._run.callers import LOCAL
from mcptoolforge._server import dispatcher_of
from mcptoolforge._signatures.decimals import as_written, with_all_digits
from mcptoolforge._signatures.repairs import Place
from mcptoolforge._tools.spec import TOOLS, ToolSpec, find_spec


class _Text(str):
    """The value in `NAME=VALUE`, whose type its parameter decides."""


class _Json(str):
    """The value in `NAME:=JSON`, which is known to be valid."""


def parse_arguments(ctx: click.Context, parameter: click.Parameter, words: Sequence[str]) -> JSON:
    arguments: JSON = {}
    for word in words:
        left, equals, value = word.partition("=")
        name = left.removesuffix(":")
        if not (name and equals):
            raise click.BadParameter(f"{word!r} must be like NAME=VALUE or NAME:=JSON.")
        if name in arguments:
            raise click.BadParameter(f"{name!r} is given twice. A list is written {name}=[1,2].")
        if name == left:
            arguments[name] = _Text(value)
            continue
        try:
            _from_json(value)
        except ValueError as error:
            raise click.BadParameter(f"what follows {left + '='!r} is not JSON: {error}.") from None
        arguments[name] = _Json(value)
    return arguments


def _from_json(text: str) -> Any:
    return from_json(text.encode(errors="replace"), allow_inf_nan=False)


@click.command()
@click.argument("tool")
@click.argument("arguments", metavar="[NAME=VALUE]...", nargs=-1, callback=parse_arguments)
@with_target
@click.option("-y", "--yes", is_flag=True, help="Accept confirmations unread. The trail says so.")
@json_option
def command(target: ChosenServer, tool: str, arguments: JSON, yes: bool, as_json: bool) -> None:
    """Call a tool, and print its result.

    A VALUE stays text if its parameter takes a string, and is otherwise read as JSON.
    NAME:=JSON is always JSON.
    """
    with prints_to_stderr():
        server = target.load()
        if is_verbose():
            from mcptoolforge._watch.logs import log_calls

            log_calls(server)
        # The host is this terminal, which can show the server's questions.
        dispatcher = dispatcher_of(server, {"ask_host": True})
        script = Script(functools.partial(answer_with_yes, dispatcher.run) if yes else answer)
        dispatcher.run.launch.flags = target.flags()
        with exiting_if_misconfigured():
            reply = asyncio.run(_call(dispatcher, tool, arguments, script))
    if "error" in reply:
        raise click.ClickException(printable(reply["error"]["message"]))
    result = reply["result"]
    is_error = bool(result.get("isError"))
    if as_json:
        echo_json(result)
    else:
        for block in result["content"]:
            echo(_shown(block).removesuffix("\n"), err=is_error)
    if is_error:
        sys.exit(1)


async def _call(dispatcher: Dispatcher, name: str, arguments: JSON, script: Script) -> JSON:
    wake_on_signals()
    async with running(dispatcher):
        # The tool is looked up after start-up, since a start-up hook may add it.
        tool = find_spec(TOOLS.of(dispatcher.registry), name)
        typed = typed_arguments(tool, arguments)
        capabilities: JSON = {"elicitation": {"form": {}, "url": {}}}
        if tool and tool.declared.task == "required":
            capabilities["extensions"] = {TASKS_EXTENSION: {}}
        peer = Peer(dispatcher, NEWEST, LOCAL, _echo_notice)
        params = {"name": name, "arguments": typed}
        reply = await peer.converse("tools/call", params, capabilities, script)
        if (task := reply.message.get("result", {})).get("resultType") == "task":
            reply = await peer.follow(task, capabilities, script)
        return reply.message


def typed_arguments(tool: ToolSpec | None, arguments: JSON) -> JSON:
    return {name: _typed(tool, name, value) for name, value in arguments.items()}


def _typed(tool: ToolSpec | None, name: str, value: Any) -> Any:
    if not isinstance(value, _Text | _Json):
        return value
    schema = tool.source.input_schema if tool else {}
    place = Place([schema], schema).child(name)
    if isinstance(value, _Text) and "string" in place.types:
        return str(value)
    try:
        decoded = _from_json(value)
    except ValueError:
        return str(value)
    if tool and tool.takes_plain_json:
        return decode_wrapping(value)
    return with_all_digits(decoded, as_written(value.encode(errors="replace")), place)


def _echo_notice(heard: JSON | Asked) -> None:
    match heard:
        case {"method": "notifications/message", "params": {"level": level, "data": data}}:
            if level != "debug" or is_verbose():
                echo(one_line(f"{level}: {data}"), err=True)
        case {"method": "notifications/progress", "params": params} if is_verbose():
            amount = "/".join(f"{params[key]:g}" for key in ("progress", "total") if key in params)
            echo(one_line(f"progress: {amount} {params.get('message', '')}"), err=True)


def _shown(block: JSON) -> str:
    inner = block.get("resource", block)
    if "text" in inner:
        return str(inner["text"])
    about = " ".join(filter(None, (block["type"], inner.get("mimeType"), inner.get("uri"))))
    return f"[{about}; --json has the data]" if inner.keys() & {"data", "blob"} else f"[{about}]"

"""Putting a server's question to the person at the terminal."""

import signal
import sys
from typing import Any

import click

from mcptoolforge._cli.terminal import ask_yes_or_no, echo, one_line, printable, user_name
from mcptoolforge._client.in_process import Asked
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._questions.forms import SHOW_WHOLE, wants_only_yes_or_no
from mcptoolforge._run.run import Run
from mcptoolforge._writes.dialog import unread_yes
from mcptoolforge._writes.wording.question import without_isolates

_TYPES = {
    "string": click.STRING,
    "integer": click.INT,
    "number": click.FLOAT,
    "boolean": click.BOOL,
}
_BOUNDS = {
    "minimum": "at least {}",
    "exclusiveMinimum": "above {}",
    "maximum": "at most {}",
    "exclusiveMaximum": "below {}",
    "minLength": "{} characters or more",
    "maxLength": "{} characters or fewer",
}


async def answer_with_yes(run: Run, question: Asked) -> JSON:
    """For --yes: accept a confirmation unread, and put any other question to the person."""
    if wants_only_yes_or_no(question.schema or {}):
        return unread_yes(user_name(), await run.store.ledger.secret())
    return answer(question)


def answer(question: Asked) -> JSON:
    schema, url = question.schema or {}, question.params.get("url")
    is_confirmation = wants_only_yes_or_no(schema)
    if is_confirmation and SHOW_WHOLE in schema["properties"] and sys.stdin.isatty():
        # A terminal has room for the whole question.
        return {"action": "accept", "content": {SHOW_WHOLE: True}}
    message = without_isolates(question.message)
    text = f"{message}\nOpen: {url}" if url else message
    if not sys.stdin.isatty():
        remedy = "Run this in one, or accept with --yes." if is_confirmation else "Run this in one."
        raise click.ClickException(
            printable(f"The tool asks: {text}\nThere is no terminal to answer on. {remedy}")
        )
    # With asyncio's own handler, Ctrl-C would do nothing until the prompt was answered.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        if not ask_yes_or_no(text):
            return {"action": "decline"}
        if url:
            return {"action": "accept"}
        return {"action": "accept", "content": {} if is_confirmation else _fill_in(schema)}
    except click.Abort:
        echo(err=True)
        return {"action": "cancel"}
    finally:
        signal.signal(signal.SIGINT, handler)


def _fill_in(schema: JSON) -> JSON:
    required = schema.get("required", ())
    given = {
        name: _ask(name, field, name in required) for name, field in schema["properties"].items()
    }
    return {name: value for name, value in given.items() if value is not None}


def _ask(name: str, field: JSON, is_required: bool) -> Any:
    """None for an optional field that is left empty, so that the server's default holds."""
    is_list = field["type"] == "array"
    choices = _choices(field["items"] if is_list else field)
    kind: Any = click.Choice(choices) if choices else _TYPES[field["type"]]

    def read(text: str) -> Any:
        if not text:
            return None
        return [kind(part.strip()) for part in text.split(",")] if is_list else kind(text)

    hints: tuple[Any, ...] = (
        field.get("description"),
        ", ".join(map(str, choices)) or field.get("format") or field["type"],
        *(bound.format(field[key]) for key, bound in _BOUNDS.items() if key in field),
        is_list and "several, with commas between",
        not is_required and (f"default {field['default']}" if "default" in field else "optional"),
    )
    return click.prompt(
        one_line(f"{field.get('title', name)} ({'; '.join(filter(None, hints))})"),
        default=None if is_required else "",
        show_default=False,
        value_proc=read,
        err=True,
    )


def _choices(field: JSON) -> list[Any]:
    titled = field.get("oneOf") or field.get("anyOf") or ()
    return list(field.get("enum") or [each["const"] for each in titled if "const" in each])

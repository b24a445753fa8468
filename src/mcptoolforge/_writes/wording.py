"""The text of a confirmation. Arguments come from a model, so they are only ever shown as text."""

import json
import re
import string
from collections.abc import Collection
from typing import Any

from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.values import REDACTED, canonical, one_line
from mcptoolforge._signatures.callables import UnservableError
from mcptoolforge._signatures.problems import suggestion

# What a host that renders Markdown would turn into a link, a tag, code or bold type, with the
# backslashes before it, which would cancel ours.
_MARKUP = r"(?<=\])\(|(?<!\\)\\*(?:<(?=[A-Za-z/!])|`|~~|(?<!\*)\*{2,3}(?!\*))"


def shown(value: Any) -> str:
    """One value on one line: the same in every process, with secrets redacted."""
    plain = canonical(value)
    text = plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)
    return re.sub(_MARKUP, lambda match: "\\" + "\\".join(match[0]), one_line(text))


class _Formatter(string.Formatter):
    def convert_field(self, value: Any, conversion: str | None) -> Any:
        is_quoted = conversion in ("r", "a")
        return json.dumps(canonical(value), ensure_ascii=False) if is_quoted else value

    def format_field(self, value: Any, format_spec: str) -> str:
        is_formatted = format_spec and value is not None and canonical(value) != REDACTED
        return shown(format(value, format_spec) if is_formatted else value)


def check_template(template: str, names: Collection[str]) -> None:
    try:
        fields = list(_Formatter().parse(template))
    except ValueError as error:
        raise UnservableError(f"confirm is not a valid format string ({error})") from None
    for _, field, spec, _ in fields:
        name = re.split(r"[.\[]", field or "")[0]
        if field is not None and name not in names:
            hint = suggestion(name, names) or f"; use any of: {', '.join(sorted(names))}"
            raise UnservableError(f"confirm names '{name}', which is not an argument{hint}")
        if "{" in (spec or ""):
            raise UnservableError("confirm takes a format from an argument; use a function instead")


def from_template(template: str, arguments: JSON) -> str:
    return _Formatter().vformat(template, (), arguments)


def by_default(tool: str, arguments: JSON) -> str:
    lines = [
        f"{shown(name)}: {shown(json.dumps(value, ensure_ascii=False))}"
        for name, value in arguments.items()
    ]
    return "\n".join([f"Run '{tool}'?", *lines])


def from_author(text: str, arguments: JSON) -> str:
    """An author's line breaks stay, unless an argument could have put one there."""
    may_break = "\n" not in text or not _has_line_break(arguments)
    return one_line(text, lambda char: char.isprintable() or (may_break and char == "\n"))


def _has_line_break(value: Any) -> bool:
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        return any(map(_has_line_break, value))
    return isinstance(value, str) and "\n" in value

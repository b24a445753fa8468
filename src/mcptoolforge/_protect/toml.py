"""Edit one server's entry in TOML, with the same functions as `jsonc.py`.

tomlkit writes the entry, but never sees the rest of the file. It treats the comments above a table
as part of the previous table, and would delete them together with that table.
"""

import itertools
import re
import tomllib
from collections.abc import Iterator
from typing import Any

_LONG_STRING = r'"{3}(?:\\.|[^\\])*?"{3,5}' + r"|'{3}.*?'{3,5}"
_STRING = r'"(?:\\.|[^"\\])*+"' + r"|'[^']*'"
_TOKEN = re.compile(_LONG_STRING + "|" + _STRING + r"|#[^\n]*|[][{}\n]", re.DOTALL)
_ASSIGNED_KEY = re.compile(f"(?:{_STRING}|[^=])+")
_DEPTH = {"[": 1, "{": 1, "]": -1, "}": -1}
_BOM = "\ufeff"


def load(text: str, *sections: str) -> dict[str, Any]:
    """The whole file, in which each of `sections` must be a table if it is there.

    Like the other functions, this raises a `ValueError` that names the line.
    """
    try:
        document = tomllib.loads(text.removeprefix(_BOM))
    except tomllib.TOMLDecodeError as error:
        last_line = f"at line {len(text.splitlines())}"
        raise ValueError(str(error).replace("at end of document", last_line)) from None
    except RecursionError:
        raise ValueError("its arrays or tables are nested too deeply") from None
    for section in sections:
        if not isinstance(document.get(section, {}), dict):
            line = _line_of(text, section)
            raise ValueError(f"{section} must be a table, [{section}.NAME] (at line {line})")
    return document


def _line_of(text: str, section: str) -> int:
    above = itertools.takewhile(lambda found: found[0] != (section,), _statements(text))
    return 1 + sum(statement.count("\n") for _, _, statement in above)


def put(text: str, section: str, name: str, entry: Any) -> str:
    """Add the entry at the end, or replace it where it stands."""
    return _edit(text, section, name, entry)


def remove(text: str, section: str, name: str) -> str:
    """Take the entry out. Lines that hold only a comment stay."""
    return _edit(text, section, name, None)


def _edit(text: str, section: str, name: str, entry: Any) -> str:
    import tomlkit  # A gateway only reads TOML, so it should not pay for this import.

    load(text, section)
    newline = "\r\n" if "\r\n" in text else "\n"
    block = tomlkit.dumps({section: {name: entry}}).replace("\n", newline) if entry else ""
    kept: list[str] = []
    for path, is_header, statement in _statements(text):
        if path[:2] == (section, name):
            if is_header and block:
                kept.append(block)
                block = ""
            elif is_header and kept and not kept[-1].strip():
                kept.pop()
        elif path == (section,) and not is_header:
            kept.append(_edit_inline(statement, section, name, entry))
            block = ""
        else:
            kept.append(statement)
    body = "".join(kept)
    if block and body:
        body += newline if body.endswith("\n") else newline * 2
    return (_BOM if text.startswith(_BOM) else "") + body + block


def _edit_inline(statement: str, section: str, name: str, entry: Any) -> str:
    """Edit inside `section = {...}`, because TOML lets no later table add to an inline table."""
    import tomlkit

    document: Any = tomlkit.parse(statement)
    document[section].pop(name, None)
    if entry:
        document[section][name] = tomlkit.inline_table()
        document[section][name].update(entry)
    return tomlkit.dumps(document)


def _statements(text: str) -> Iterator[tuple[tuple[str, ...], bool, str]]:
    """Yield each statement or other line as: its full key, whether it is a header, and its text."""
    table: tuple[str, ...] = ()
    for statement in _split(text.removeprefix(_BOM)):
        if statement.lstrip()[:1] in ("", "#"):
            yield (), False, statement
        elif statement.lstrip().startswith("["):
            table = _key(statement)
            yield table, True, statement
        else:
            key = _ASSIGNED_KEY.match(statement)
            assert key
            yield table + _key(f"[{key[0]}]"), False, statement


def _split(text: str) -> Iterator[str]:
    start = depth = 0
    for token in _TOKEN.finditer(text):
        depth += _DEPTH.get(token[0], 0)
        if token[0] == "\n" and not depth:
            yield text[start : token.end()]
            start = token.end()
    if text[start:]:
        yield text[start:]


def _key(header: str) -> tuple[str, ...]:
    parts, node = [], tomllib.loads(header)
    while isinstance(node, dict) and node:
        [(part, node)] = node.items()
        parts.append(part)
    return tuple(parts)

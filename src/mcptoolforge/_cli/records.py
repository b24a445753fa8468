"""Audit records as a table, JSON, JSON Lines or CSV. All but the table are written as they come."""

import csv
import io
import itertools
import json
import sys
import textwrap
import unicodedata
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from mcptoolforge._cli.terminal import echo_fitted_table, printable, terminal_width
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.values import clipped
from mcptoolforge._store.events import ABOUT_THE_STORE, EventKind
from mcptoolforge._store.trail import DETAILS, Record
from mcptoolforge._writes.wording.question import summary_of

_COLUMNS = ("at", "id", "caller", "tool", "arguments", "question", "decision", "outcome", *DETAILS)
# `audit` adds these to the details of each record, if it covers several servers.
_ORIGIN = ("server", "host")


def exported(record: Record) -> JSON:
    fields = record.as_json()
    for name in ("at", "asked_at", "decided_at"):
        fields[name] = fields[name] and iso_moment(fields[name])
    if fields["settled"]:
        fields["settled"] = fields["settled"] | {"at": iso_moment(fields["settled"]["at"])}
    if fields["approvers"]:
        fields["approvers"] = [
            each | {"at": iso_moment(each["at"])} for each in fields["approvers"]
        ]
    return fields


def iso_moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


def _as_json(value: Any, indent: int | None = None) -> str:
    return printable(json.dumps(value, indent=indent, ensure_ascii=False))


def _write(text: str) -> None:
    """UTF-8 whatever the system's code page, since this goes to a file or another program."""
    sys.stdout.buffer.write(text.encode())


def write_json(records: Iterable[Record]) -> None:
    opening = "[\n"
    for record in records:
        _write(opening + textwrap.indent(_as_json(exported(record), indent=2), "  "))
        opening = ",\n"
    _write("[]\n" if opening == "[\n" else "\n]\n")


def write_json_lines(records: Iterable[Record]) -> None:
    for record in records:
        _write(_as_json(exported(record)) + "\n")


def write_csv(records: Iterable[Record]) -> None:
    records = iter(records)
    first = list(itertools.islice(records, 1))
    columns = (*_COLUMNS, *(name for each in first for name in _ORIGIN if name in each.details))
    _write_row(columns)
    for record in itertools.chain(first, records):
        fields = exported(record) | {"caller": who(record.caller)}
        _write_row([_cell(fields[name]) for name in columns])


def _write_row(cells: Iterable[str]) -> None:
    line = io.StringIO()
    # With every cell quoted, a program that splits at semicolons begins no cell inside one.
    csv.writer(line, quoting=csv.QUOTE_ALL).writerow(cells)
    _write(line.getvalue())


def _cell(value: Any) -> str:
    if value is None:
        return ""
    text = printable(value) if isinstance(value, str) else _as_json(value)
    first = unicodedata.normalize("NFKC", text.lstrip()[:1])
    is_formula = first.startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\n"))
    return f"'{text}" if is_formula else text


def write_table(records: Iterable[Record]) -> None:
    rows = list(map(_row, records))
    headings = list(rows[0])
    if "SERVER" in headings and all(row["WHO"] == "local" for row in rows):
        headings.remove("WHO")
    if not any(row["DESTINATIONS"] for row in rows):
        headings.remove("DESTINATIONS")
    table = [headings, *([row[each] for each in headings] for row in rows)]
    # `settle` needs the whole id, so it is left out before it is cut, unless a write needs it.
    if not any(row["OUTCOME"] == "unknown" for row in rows) and not _fits(table):
        table = [line[:-1] for line in table]
    echo_fitted_table(table, ("DESTINATIONS", "ARGUMENTS", "HOST", "DECISION", "WHO", "QUESTION"))


def _fits(table: list[list[str]]) -> bool:
    width = sum(max(map(len, column)) + 2 for column in zip(*table, strict=True)) - 2
    return width <= terminal_width()


def _row(record: Record) -> dict[str, str]:
    origin = {name.upper(): record.details[name] for name in _ORIGIN if name in record.details}
    return {
        "WHEN": f"{datetime.fromtimestamp(record.place.at):%Y-%m-%d %H:%M:%S}",
        **{name: text or "-" for name, text in origin.items()},
        "WHO": who(record.caller),
        "TOOL": record.tool,
        "DECISION": _decision_of(record),
        "OUTCOME": outcome_of(record),
        "DESTINATIONS": clipped(_destinations_of(record), 80),
        "ARGUMENTS": clipped(arguments_of(record), 60),
        "QUESTION": clipped(_question_or_reason(record), 100),
        "ID": record.place.record,
    }


def _decision_of(record: Record) -> str:
    """The decision, with the people who made it."""
    if unread := record.details.get("unread"):
        return f"{record.decision} by {clipped(unread['user'], 60)} ({unread['flag']})"
    answer = {"approved": "approve", "declined": "decline"}.get(record.decision)
    approvers = record.details.get("approvers") or []
    names = [each["name"] for each in approvers if each["decision"] == answer]
    return f"{record.decision} by {clipped(', '.join(names), 60)}" if names else record.decision


def _destinations_of(record: Record) -> str:
    destinations = record.details.get("destinations") or {}
    return ", ".join(f"{name} ({why})" for name, why in destinations.items())


def _question_or_reason(record: Record) -> str:
    if record.kind in (EventKind.REFUSED, *ABOUT_THE_STORE):
        return str(record.details.get("result", ""))
    return summary_of(record.question or "") or record.details.get("rule") or ""


def outcome_of(record: Record) -> str:
    if record.details.get("conflict"):
        return f"{record.outcome} (CONFLICT: it was settled otherwise)"
    return f"{record.outcome} (settled)" if "settled" in record.details else record.outcome


def arguments_of(record: Record) -> str:
    return json.dumps(json.loads(record.arguments), ensure_ascii=False)


def names_of(caller: str) -> tuple[str, str]:
    """The issuer, and the subject."""
    issuer, subject = json.loads(caller) if caller.startswith("[") else ("", caller)
    return issuer, subject


def who(caller: str) -> str:
    issuer, subject = names_of(caller)
    return f"{subject} ({issuer})" if issuer else subject

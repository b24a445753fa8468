"""Audit records as a table, JSON, JSON Lines or CSV. Every form but the table is streamed."""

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

from mcptoolforge._cli.terminal import (
    cut_in_the_middle,
    echo_fitted_table,
    echo_table,
    fits,
    printable,
)
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.values import clipped
from mcptoolforge._store.events import ABOUT_THE_STORE, EventKind
from mcptoolforge._store.trail import DETAILS, Record
from mcptoolforge._writes.wording.question import summary_of

_COLUMNS = ("at", "id", "caller", "tool", "arguments", "question", "decision", "outcome", *DETAILS)
# `audit` adds these keys to the details of each record, if it covers several servers.
_ORIGIN = ("server", "host")
_LONGEST_VALUE = 44
_LONGEST_CELL = 60
_LONGEST_SUMMARY = 140


def exported(record: Record) -> JSON:
    fields = record.as_json()
    for name in ("at", "asked_at", "decided_at"):
        fields[name] = fields[name] and iso_moment(fields[name])
    for name in ("settled", "erased"):
        fields[name] = fields[name] and fields[name] | {"at": iso_moment(fields[name]["at"])}
    if fields["approvers"]:
        fields["approvers"] = [
            each | {"at": iso_moment(each["at"])} for each in fields["approvers"]
        ]
    if fields["asked_of"]:
        fields["asked_of"] = [
            each | {"escalated_at": each["escalated_at"] and iso_moment(each["escalated_at"])}
            for each in fields["asked_of"]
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
    records = list(records)
    rows = list(map(_row, records))
    left_out = set()
    if "SERVER" in rows[0] and all(row["WHO"] == "local" for row in rows):
        left_out.add("WHO")
    if not any(row["DESTINATIONS"] for row in rows):
        left_out.add("DESTINATIONS")
    # `settle` needs the whole id of a write whose outcome is unknown. Any other id can go.
    if not fits(_table(rows, left_out)) and all(row["OUTCOME"] != "unknown" for row in rows):
        left_out.add("ID")
    if fits(_table(rows, left_out)):
        echo_table(_table(rows, left_out))
        return
    table = _table(rows, left_out | {"DESTINATIONS", "ARGUMENTS", "QUESTION", "ID"})
    summaries = list(map(_summary, records))
    echo_fitted_table(table, ("WHO", "HOST"), summaries, shrinking=("SERVER", "TOOL", "DECISION"))


def _table(rows: list[dict[str, str]], left_out: set[str]) -> list[list[str]]:
    headings = [each for each in rows[0] if each not in left_out]
    return [headings, *([row[each] for each in headings] for row in rows)]


def _summary(record: Record) -> str:
    """What the call was about, and why it ran or did not. It stands in for several columns."""
    if record.question and record.kind != EventKind.REFUSED:
        parts = [_shortened(summary_of(record.question), _LONGEST_SUMMARY)]
    else:
        arguments = _short_arguments(json.loads(record.arguments)).items()
        named = (f"{name}: {json.dumps(value, ensure_ascii=False)}" for name, value in arguments)
        parts = [clipped(" ".join(named), _LONGEST_SUMMARY), _question_or_reason(record)]
    parts.append(clipped(_destinations_of(record), 80))
    if record.outcome == "unknown":
        parts.append(f"id {record.place.record}")
    return " | ".join(clipped(part, 2 * _LONGEST_SUMMARY) for part in parts if part)


def _shortened(text: str, length: int) -> str:
    """A long path loses its middle first, so that the name of its file is still seen."""
    if len(text) > length:
        text = " ".join(cut_in_the_middle(word, _LONGEST_VALUE) for word in text.split())
    return clipped(text, length)


def _short_arguments(arguments: JSON) -> JSON:
    """Long text loses its middle. Text of several lines, lists and objects come last."""

    def is_bulky(value: Any) -> bool:
        return isinstance(value, list | dict) or (isinstance(value, str) and "\n" in value)

    def short(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(short, value))
        return cut_in_the_middle(value, _LONGEST_VALUE) if isinstance(value, str) else value

    ordered = sorted(arguments.items(), key=lambda each: is_bulky(each[1]))
    return {name: short(value) for name, value in ordered}


def arguments_cell(arguments: JSON) -> str:
    text = json.dumps(arguments, ensure_ascii=False)
    if len(text) > _LONGEST_CELL:
        text = json.dumps(_short_arguments(arguments), ensure_ascii=False)
    return clipped(text, _LONGEST_CELL)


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
        "ARGUMENTS": arguments_cell(json.loads(record.arguments)),
        "QUESTION": _shortened(_question_or_reason(record), 100),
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
    if erased := record.details.get("erased"):
        return f"Erased by {erased['by']}"
    if record.kind in (EventKind.REFUSED, *ABOUT_THE_STORE):
        return str(record.details.get("result", ""))
    return summary_of(record.question or "") or record.details.get("rule") or ""


def outcome_of(record: Record) -> str:
    if record.details.get("conflict"):
        return f"{record.outcome} (CONFLICT: it was settled otherwise)"
    if "settled" in record.details and record.can_be_settled:
        return f"{record.outcome} (reconcile found no write)"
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

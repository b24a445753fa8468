"""Whether an entry is protected and able to start, as far as can be told without starting it."""

import os
import shutil
from enum import Enum
from typing import NamedTuple

from mcptoolforge._gateway.definitions import flattened, is_disabled
from mcptoolforge._protect import entries
from mcptoolforge._protect.finding import FoundEntry
from mcptoolforge._protect.hosts import RULES_FLAG
from mcptoolforge._store.entry_notes import EntryNote
from mcptoolforge._store.locations import shared_rules_file
from mcptoolforge.errors import ConfigurationError


class EntryState(Enum):
    PROTECTED = "protected"
    OWN_GATE = "has its own gate"
    OFF = "switched off"
    BROKEN = "BROKEN"
    EXPOSED = "NOT protected"


class EntryStanding(NamedTuple):
    state: EntryState
    reason: str = ""


def standing_of(found: FoundEntry, note: EntryNote | None) -> EntryStanding:
    entry, remedy = found.entry, _remedy(found)
    if is_disabled(entry):
        return EntryStanding(EntryState.OFF)
    if not entries.has_own_gate(entry):
        try:
            entries.check_can_be_protected(entry)
        except ConfigurationError as error:
            return EntryStanding(EntryState.EXPOSED, f"It cannot be, since {error}.")
        return EntryStanding(EntryState.EXPOSED, remedy)
    program = flattened(entry)["command"]
    if os.path.isabs(program) and not shutil.which(program):
        again = remedy if entries.is_protected(entry) else "Run `mcptoolforge install` again."
        return EntryStanding(EntryState.BROKEN, f"{program} is gone. {again}")
    if not entries.is_protected(entry):
        return EntryStanding(EntryState.OWN_GATE)
    if note and note.failure:
        return EntryStanding(EntryState.BROKEN, f"At its last start: {note.failure}")
    return EntryStanding(EntryState.PROTECTED, _why_out_of_date(found, remedy))


def _why_out_of_date(found: FoundEntry, remedy: str) -> str:
    written = entries.identity_in(found.entry)
    if written is None:
        return f"An earlier version wrote its entry. {remedy}"
    twins = [each for each in found.file.entries.values() if entries.identity_in(each) == written]
    if written.host != found.file.host.name or (twins[1:] and written.name != found.key.name):
        return f"It is a copy, and shares the keys and budgets of {written}. {remedy}"
    rules = entries.own_flags(found.entry).get(RULES_FLAG)
    if rules not in (None, str(shared_rules_file())):
        return f"It reads its rules from {rules}. {remedy}"
    return ""


def _remedy(found: FoundEntry) -> str:
    command = f"mcptoolforge protect {found.file.host.name}"
    folder = found.file.identity_of(found.key).folder
    if folder and not found.key.folder:
        return f"Run `{command} --project` in {folder}."
    return f"Run `{command}`."

"""Puts a changed rules file in force while the server runs.

Each file is read again by its name, several times a second, and its bytes are compared. File system
events are not used, because they can miss a save by rename, a changed link, or a change on a
network drive. New bytes are used only after they have stayed the same for a while, so that a
half-written file is never used.
"""

import asyncio
import codecs
import contextlib
import secrets
from collections.abc import Awaitable, Callable
from pathlib import Path

from mcptoolforge._rules.files import ReadyFile, read_bytes, read_rules
from mcptoolforge._run.run import Run, logger
from mcptoolforge._store.events import EventKind, TrailEvent
from mcptoolforge.errors import ConfigurationError, StoreError

SECONDS_BETWEEN_LOOKS = 0.25
LOOKS_UNTIL_COMPLETE = 4
# A file that was refused is tried and reported again this often, since the tools may have changed.
_LOOKS_BETWEEN_REMINDERS = 240

# The bytes of a file, or the reason why it cannot be read.
_Content = bytes | str


class RulesWatch:
    def __init__(
        self, run: Run, apply: Callable[[], None], record: Callable[[], Awaitable[None]]
    ) -> None:
        """`apply` makes the server follow `run.rules_files`, and raises if they do not fit it."""
        self._run = run
        self._apply = apply
        self._record = record
        # The program may change its working folder, so each name is made absolute once.
        self._places: dict[Path, Path] = {}

    async def keep(self) -> None:
        """Runs until it is cancelled."""
        last_seen: dict[Path, _Content] = {}
        equal_looks = 0
        while True:
            seen = await asyncio.to_thread(self._changed_files, dict(self._run.rules_files))
            equal_looks = equal_looks + 1 if seen == last_seen else 0
            last_seen = seen
            if seen and equal_looks % _LOOKS_BETWEEN_REMINDERS == LOOKS_UNTIL_COMPLETE:
                is_reminder = equal_looks > LOOKS_UNTIL_COMPLETE
                await self._take(seen, is_reminder)
                last_seen = {p: seen[p] for p in seen if seen[p] != self._run.rules_files[p]}
            await asyncio.sleep(SECONDS_BETWEEN_LOOKS)

    def _changed_files(self, in_force: dict[Path, bytes]) -> dict[Path, _Content]:
        watched = [path for path in in_force if not isinstance(in_force[path], ReadyFile)]
        seen = {path: self._content_of(path) for path in watched}
        return {path: content for path, content in seen.items() if content != in_force[path]}

    def _content_of(self, path: Path) -> _Content:
        try:
            return read_bytes(self._places.setdefault(path, path.expanduser().absolute()))
        except ConfigurationError as error:
            return str(error)

    async def _take(self, changed: dict[Path, _Content], is_reminder: bool) -> None:
        # Files that changed together are tried together first, since a rule may have moved.
        if len(changed) > 1 and await self._try(changed) is None:
            return
        for path, content in changed.items():
            problem = await self._try({path: content})
            if problem:
                logger.error("%s is NOT in force, and its last good rules stay. %s", path, problem)
            if problem and not is_reminder:
                await self._record_refusal(problem)

    async def _try(self, changed: dict[Path, _Content]) -> str | None:
        """Put these files in force, or change nothing and give the reason."""
        try:
            contents = {path: _usable(path, content) for path, content in changed.items()}
            # Compile in a thread first. Compiling is the slow part, and `_replace` reuses its
            # cached results.
            await asyncio.to_thread(read_rules, list(contents), contents)
            self._replace(contents)
        except ConfigurationError as error:
            return str(error)
        except Exception as error:  # The watch must go on, so that a mended file is still seen.
            logger.exception("A changed rules file could not be checked")
            return f"Checking it raised {type(error).__name__}."
        logger.info("The changed rules in %s are in force.", ", ".join(map(str, changed)))
        # If recording fails, the next write records the new rules before it may run.
        with contextlib.suppress(StoreError):
            await self._record()
        return None

    def _replace(self, contents: dict[Path, bytes]) -> None:
        """Nothing is awaited here, so no call is judged by rules that are then taken back."""
        last_good = self._run.rules_files
        self._run.rules_files = last_good | contents
        try:
            self._apply()
        except Exception:
            self._run.rules_files = last_good
            # The old rules hold even if they no longer fit, as when a tool has been removed.
            with contextlib.suppress(ConfigurationError):
                self._apply()
            raise

    async def _record_refusal(self, problem: str) -> None:
        about = "server", "*", "{}", None, "rules file refused"
        record, details = secrets.token_hex(16), {"result": problem}
        event = TrailEvent(EventKind.RULES_CHANGED, record, "error", *about, details=details)
        with contextlib.suppress(StoreError):  # The store has logged why.
            await self._run.store.trail.append(event)


def _usable(path: Path, content: _Content) -> bytes:
    if isinstance(content, str):
        raise ConfigurationError(content)
    if not content.removeprefix(codecs.BOM_UTF8).strip():
        raise ConfigurationError(
            f"The rules file {path} is empty. To have no rules, write `rules = []` in it."
        )
    return content

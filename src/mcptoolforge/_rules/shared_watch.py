"""Keeps one protected server in step with the shared rules file, and with the other servers."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from mcptoolforge._rules.files import ReadyFile
from mcptoolforge._rules.kinds import Deny
from mcptoolforge._rules.reloading import LOOKS_UNTIL_COMPLETE, SECONDS_BETWEEN_LOOKS
from mcptoolforge._rules.shared_file import Content, SharedFile, content_of, digest_of
from mcptoolforge._run.run import Run, logger
from mcptoolforge._store.entry_notes import EntryNote, read_notes, write_note
from mcptoolforge.errors import ConfigurationError, StoreError


class SharedRulesWatch:
    def __init__(self, run: Run, path: Path) -> None:
        """Puts this server's part of the shared file into `run.rules_files` at once."""
        assert run.protected
        self._run = run
        self._entry = run.protected
        self._path = path
        self._content = content_of(path)
        self._notes = read_notes()
        self._note = self._notes.get(str(self._entry), EntryNote(str(self._entry)))
        self._apply: Callable[[], None] | None = None
        self._find_labels: Callable[[], dict[str, list[str]]] | None = None
        self._applied: tuple[ReadyFile, Content] | None = None
        self._logged: str | None = None
        self._may_write = True
        self._refresh()

    def stop_writing(self) -> None:
        """A run that only tries the rules must not change what `status` and other servers read."""
        self._may_write = False

    @property
    def suspension(self) -> str | None:
        in_force = self._run.rules_files[self._path]
        assert isinstance(in_force, ReadyFile)
        return in_force.suspension

    def note_tools(self, tools: dict[str, list[str]]) -> None:
        if self._change_note(tools=tools):
            self._refresh()
        else:  # A tool's hints may have changed.
            self._note_labels()

    def _note_labels(self) -> None:
        if self._find_labels:
            # The check of the rules reports this error.
            with contextlib.suppress(ConfigurationError):
                self._change_note(labels=self._find_labels() or None)

    def note_failure(self, failure: str | None) -> None:
        self._change_note(failure=failure)

    def _change_note(self, **changes: Any) -> bool:
        before, self._note = self._note, self._note._replace(**changes)
        if self._may_write and self._note != before:
            try:
                write_note(self._note)
            except OSError as error:
                logger.warning("Other protected servers cannot be told of this one: %s.", error)
        return self._note != before

    def begin(
        self, apply: Callable[[], None], find_labels: Callable[[], dict[str, list[str]]]
    ) -> None:
        """`apply` makes the server follow `run.rules_files`, and raises if they do not fit it."""
        self._apply, self._find_labels = apply, find_labels
        self._refresh()

    async def keep(self, record: Callable[[], Awaitable[None]]) -> None:
        """Runs until it is cancelled. A change counts once the file has stopped changing."""
        last_seen, equal_looks = None, 0
        while True:
            await asyncio.sleep(SECONDS_BETWEEN_LOOKS)
            seen = await asyncio.to_thread(self._look)
            equal_looks = equal_looks + 1 if seen == last_seen else 0
            last_seen = seen
            if equal_looks == LOOKS_UNTIL_COMPLETE and seen != (self._content, self._notes):
                before = self._run.rules_files[self._path]
                self._content, self._notes = seen
                self._refresh()
                if self._run.rules_files[self._path] != before:
                    # If recording fails, the next write records the new rules.
                    with contextlib.suppress(StoreError):
                        await record()

    def _look(self) -> tuple[Content, dict[str, EntryNote]]:
        return content_of(self._path), read_notes()

    def _refresh(self) -> None:
        """Nothing is awaited here, so no call is judged by rules that are then taken back."""
        notes = self._notes | {self._note.entry: self._note}
        file = SharedFile(self._path, self._content, notes.values())
        about = self._entry, self._note.tools
        misfit = None if file.mistake else self._try(file.in_full(*about))
        mistake = file.mistake or misfit
        if mistake and self._try(suspended := file.suspended(*about, mistake)):
            denies = [each for each in suspended.rules if isinstance(each.rule, Deny)]
            if self._try(ReadyFile({}, denies, suspended.suspension)):
                # Even the denies alone fail, so the shared file is not the cause. The real cause is
                # reported elsewhere.
                mistake, misfit = file.mistake, None
                self._try(suspended if mistake else file.in_full(*about))
        if self._apply:
            self._report(file, mistake, misfit)
            self._note_labels()

    def _try(self, ready: ReadyFile) -> str | None:
        """Put the file in force, and give the reason if it does not fit this server."""
        if (ready, self._content) == self._applied:
            return None
        self._run.rules_files = self._run.rules_files | {self._path: ready}
        self._applied = None
        try:
            if self._apply:
                self._apply()
                self._applied = ready, self._content
        except ConfigurationError as error:
            return str(error)
        except Exception as error:  # The watch must go on, so that a mended file is still seen.
            logger.exception("The shared rules could not be checked")
            return f"Checking it raised {type(error).__name__}."
        return None

    def _report(self, file: SharedFile, mistake: str | None, misfit: str | None) -> None:
        self._change_note(misfit=[digest_of(self._content), misfit] if misfit else None)
        if not self._may_write:
            return
        if mistake and mistake != self._logged:
            logger.error(
                "%s has a mistake. Allows and grants are suspended. %s", self._path, mistake
            )
        self._logged = mistake
        try:
            if not mistake:
                file.keep_as_last_good()
        except OSError as error:
            logger.warning("No copy of %s can be kept: %s.", self._path, error)

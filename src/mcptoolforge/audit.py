"""The audit trail from Python: a feed of events, exports that can be verified, and erasure."""

import contextlib
import itertools
import logging
import os
from collections.abc import Iterator
from functools import partial
from typing import Any

from mcptoolforge._audit.erasing import Erasure
from mcptoolforge._audit.exports import ExportError, public_keys_in, verify_files
from mcptoolforge._audit.feed import EventFeed, public_keys_of
from mcptoolforge._audit.lines import as_text, breaks_the_sequence
from mcptoolforge._audit.searching import TextSearch
from mcptoolforge._server import MCPServer, dispatcher_of
from mcptoolforge._store.database import OpenedBy
from mcptoolforge._store.store import Store
from mcptoolforge._store.trail import read_records
from mcptoolforge.errors import ConfigurationError

__all__ = ["AuditTrail", "ExportError", "verify_export"]


class AuditTrail:
    """One server's audit trail. Its methods block, so call them from a thread in async code.

    Args:
        server: The server, or the name that it runs under.
        store: The path or URL of its store. With a server, the default is that server's own.
    """

    def __init__(
        self, server: MCPServer | str, store: str | os.PathLike[str] | None = None
    ) -> None:
        if isinstance(server, MCPServer):
            store, server = store or dispatcher_of(server).run.where_store_is(), server.name
        if store is None:
            raise ConfigurationError("With a server's name, AuditTrail also needs its store.")
        self._name, self._url = server, os.fspath(store)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[Store]:
        with contextlib.closing(Store(self._url, self._name, OpenedBy.COMMAND)) as store:
            place = store.database.location or "a memory store"
            exists = "://" in place or os.path.exists(place)
            if not (exists and store.database.transact(store.trail.knows_server, writes=False)):
                raise ConfigurationError(
                    f"Nothing of '{self._name}' is recorded in {place}. Check both."
                )
            yield store

    def events(self, after: str | None = None) -> Iterator[dict[str, Any]]:
        """The lines of `mcptoolforge audit --events`.

        To continue an earlier read, pass the `cursor` of its last line as `after`.
        """
        with self._opened() as store:
            yield from EventFeed([store], after).lines()

    def export(self, file: str | os.PathLike[str], after: str | None = None) -> str:
        """Write the lines of `events` to a new file, for `verify_export`.

        Returns the cursor to pass as `after` to the next export.
        """
        lines = self.events(after)
        first = next(lines, None)
        if first is None:
            raise ConfigurationError(f"No events of '{self._name}' are chained yet.")
        with open(file, "x", encoding="ascii", newline="\n") as opened:
            for line in itertools.chain([first], lines):
                print(as_text(line), file=opened)
                if breaks_the_sequence(line, after):
                    logging.getLogger("mcptoolforge").warning("%s", line["message"])
        return str(line["cursor"])

    def public_keys(self) -> list[str]:
        """The keys that an auditor passes to `verify_export`.

        Reading them needs the server's secret keys.
        """
        with self._opened() as store:
            return public_keys_of(store)

    def find(self, text: str) -> list[dict[str, Any]]:
        """The records that hold this text as a whole word, in any case."""
        with self._opened() as store:
            reads = (
                partial(read_records, ids=[each], server=store.server)
                for each in TextSearch(text).ids_in(store)
            )
            found = (store.database.transact(read, writes=False) for read in reads)
            return [record.as_json() for records in found for record in records]

    def erase(self, *ids: str, by: str, reason: str | None = None) -> list[str]:
        """Erase the values of these records, and give the ids of those that still had any.

        `by` and `reason` are kept for good. If a record is unknown, is not settled or has an open
        request, this raises `ConfigurationError` and erases none.
        """
        with self._opened() as store:
            return Erasure([store], ids, None, reason).perform(by)


def verify_export(*files: str | os.PathLike[str], public_key: str | list[str]) -> list[str]:
    """Check exports, oldest first, and say in sentences what they prove. Or raise `ExportError`.

    Args:
        files: What `mcptoolforge audit --events` or `AuditTrail.export` wrote.
        public_key: One or more, from the server's operator and never from the export itself.
    """
    if not files:
        raise ConfigurationError("verify_export needs at least one file.")
    keys = public_keys_in([public_key] if isinstance(public_key, str) else public_key)
    return list(verify_files(((os.fspath(each), open(each, "rb")) for each in files), keys))

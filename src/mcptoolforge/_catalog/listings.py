"""Lists, in pages, as each caller may see them. A page is rendered once."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from mcptoolforge._calls.call import Call
from mcptoolforge._catalog.registry import E, Entry
from mcptoolforge._protocol.jsonrpc import INVALID_PARAMS, JSON
from mcptoolforge._protocol.outcomes import Outcome
from mcptoolforge._run.settings import Settings
from mcptoolforge.errors import ProtocolError

_MOST_KEPT = 256


def cache_hints(settings: Settings, *, is_private: bool) -> JSON:
    scope = "private" if is_private else "public"
    return {"ttlMs": round(settings.cache_ttl * 1000), "cacheScope": scope}


def start_of(call: Call) -> int:
    """Where in a list the page that is asked for begins."""
    cursor = call.params.get("cursor")
    if cursor in (None, ""):
        return 0
    if not (isinstance(cursor, str) and cursor.isascii() and cursor.isdigit()) or cursor[9:]:
        raise ProtocolError(INVALID_PARAMS, "Invalid cursor. List again, without one.")
    return int(cursor)


def page_of(call: Call, kind: str, items: list[JSON], start: int) -> JSON:
    end = start + call.run.settings.page_size
    page: JSON = {kind: items[start:end]}
    if end < len(items):
        page["nextCursor"] = str(end)
    return page


def own_versions(call: Call, entries: Iterable[E]) -> list[E]:
    """Replace each personal tool with the caller's version, or leave it out if they have none."""
    own = call.own_entries.get("tools", {})
    versions = (own.get(entry.key) if entry.is_personal else entry for entry in entries)
    return [entry for entry in versions if entry]


class Listing:
    def __init__(
        self,
        kind: str,
        entries: Callable[[], Iterable[Entry]],
        folders: Callable[[], Sequence[Any]] = tuple,
    ) -> None:
        self._kind = kind
        self._entries = entries
        # Served directories, whose files are listed afresh each time.
        self._folders = folders
        self._pages: dict[tuple[int, frozenset[str] | None, bool], Outcome] = {}

    def forget(self) -> None:
        self._pages = {}

    async def page(self, call: Call) -> Outcome:
        start, shows_apps = start_of(call), call.client.shows_apps
        pages, key = self._pages, (start, call.caller.scopes, shows_apps)
        own = call.own_entries.get(self._kind)
        if key in pages and not own:
            return pages[key]
        entries, folders = own_versions(call, list(self._entries())), self._folders()
        if own and self._kind != "tools":
            taken = {entry.key for entry in entries}
            entries += [entry for entry in own.values() if entry.key not in taken]
        needed = {id(each): call.run.scopes_of(each) for each in (*entries, *folders)}
        allowed = [entry for entry in entries if call.caller.may(needed[id(entry)])]
        if shows_apps:
            items = [entry.listed_with_apps() for entry in allowed]
        else:
            items = [entry.listed() for entry in allowed if not entry.needs_apps]
        for folder in (each for each in folders if call.caller.may(needed[id(each)])):
            items += await asyncio.to_thread(folder.files)
        settings = call.run.settings
        varies = any(needed.values()) or any(e.varies_with_apps for e in (*entries, *folders))
        is_private = bool(settings.auth) or varies
        hints = cache_hints(settings, is_private=is_private)
        outcome = Outcome(page_of(call, self._kind, items, start) | hints)
        if not (folders or own):
            if len(pages) >= _MOST_KEPT:
                pages.clear()
            outcome.rendered = {}
            pages[key] = outcome
        return outcome

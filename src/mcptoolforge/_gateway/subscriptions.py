"""Merges our clients' subscriptions into one at the upstream, and renews it after a restart."""

import asyncio
import contextlib
from collections.abc import Callable, Iterable

from mcptoolforge._client.errors import ClientError, RemoteError
from mcptoolforge._client.session import ClientSession, SessionListener, refusal
from mcptoolforge._protocol.jsonrpc import JSON

# A client may leave without unsubscribing, so the oldest subscriptions make room for new ones.
_MOST_URIS = 1000
_MOST_SUBSCRIBERS = 100
_SECONDS_TO_WAIT = 2.0
_BEFORE_LISTENING_AGAIN = 1.0


class _Stream:
    """Receives the notifications of one `subscriptions/listen` request."""

    def __init__(self, listener: SessionListener) -> None:
        self._listener = listener
        self.is_open = asyncio.Event()

    def on_notification(self, method: str, params: JSON) -> None:
        if method == "notifications/subscriptions/acknowledged":
            self.is_open.set()
        else:
            self._listener.on_notification(method, params)

    async def ask(self, method: str, params: JSON) -> JSON:
        return refusal("Nobody can be asked this now.")


class Subscriptions:
    def __init__(self, listener: SessionListener, on_gap: Callable[[], None]) -> None:
        self._listener = listener
        self._on_gap = on_gap
        # Who wants each URI.
        self._subscribers: dict[str, dict[object, None]] = {}
        self._session: ClientSession | None = None
        self._sent: set[str] | None = None
        self._listening: asyncio.Task[None] | None = None
        self._one_change = asyncio.Lock()

    @property
    def is_empty(self) -> bool:
        return not self._subscribers

    async def attach(self, session: ClientSession) -> None:
        self._session, self._sent = session, None
        await self.send()

    def detach(self) -> None:
        self._session = None
        if self._listening:
            self._listening.cancel()

    def add(self, subscriber: object, uris: Iterable[str]) -> None:
        for uri in uris:
            subscribers = self._subscribers[uri] = self._subscribers.pop(uri, {})
            subscribers[subscriber] = None
            if len(subscribers) > _MOST_SUBSCRIBERS:
                # There are too many subscribers to track, so keep this URI until newer ones push it
                # out.
                self._subscribers[uri] = {self: None}
            if len(self._subscribers) > _MOST_URIS:
                del self._subscribers[next(iter(self._subscribers))]

    def remove(self, subscriber: object, uris: Iterable[str]) -> None:
        for uri in self._subscribers.keys() & uris:
            self._subscribers[uri].pop(subscriber, None)
            if not self._subscribers[uri]:
                del self._subscribers[uri]

    async def send(self) -> None:
        """Send the current subscriptions to the upstream. A slow upstream is not waited for."""
        async with self._one_change:
            session, before, wanted = self._session, self._sent, set(self._subscribers)
            if session is None or wanted == before:
                return
            self._sent = wanted
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_SECONDS_TO_WAIT):
                    if session.revision.stateless:
                        await self._listen_anew(session, sorted(wanted))
                    elif _promises(session, "resources", "subscribe"):
                        await _subscribe(session, before or set(), wanted)

    async def _listen_anew(self, session: ClientSession, uris: list[str]) -> None:
        kinds = ("tools", "prompts", "resources")
        wanted: JSON = {
            f"{kind}ListChanged": True for kind in kinds if _promises(session, kind, "listChanged")
        }
        if uris and _promises(session, "resources", "subscribe"):
            wanted["resourceSubscriptions"] = uris
        older, stream = self._listening, _Stream(self._listener)
        try:
            if wanted:
                self._listening = asyncio.create_task(self._listen(session, wanted, stream))
                await stream.is_open.wait()
        finally:
            if older:
                older.cancel()

    async def _listen(self, session: ClientSession, wanted: JSON, stream: _Stream) -> None:
        while not session.failure:
            try:
                await session.request("subscriptions/listen", {"notifications": wanted}, stream)
            except RemoteError:
                stream.is_open.set()
                return
            except ClientError:
                pass
            await asyncio.sleep(_BEFORE_LISTENING_AGAIN)
            self._on_gap()


async def _subscribe(session: ClientSession, before: set[str], wanted: set[str]) -> None:
    changes = [session.request("resources/subscribe", {"uri": uri}) for uri in wanted - before]
    changes += [session.request("resources/unsubscribe", {"uri": uri}) for uri in before - wanted]
    await asyncio.gather(*changes, return_exceptions=True)


def _promises(session: ClientSession, capability: str, feature: str) -> bool:
    declared = session.greeting.capabilities.get(capability)
    return isinstance(declared, dict) and bool(declared.get(feature))

"""Change notices, to every listener on every replica."""

import asyncio
import contextlib
from collections.abc import Callable

from mcptoolforge._calls.call import Call, Channel
from mcptoolforge._catalog.resources import Resources
from mcptoolforge._catalog.uri_templates import same_resources
from mcptoolforge._protocol import jsonrpc
from mcptoolforge._protocol.jsonrpc import INVALID_PARAMS, JSON, object_param, present
from mcptoolforge._protocol.outcomes import Outcome
from mcptoolforge._protocol.revisions import META_SUBSCRIPTION, TASKS_EXTENSION
from mcptoolforge._run.callers import LOCAL, Caller
from mcptoolforge._run.run import Run, logger
from mcptoolforge.errors import InsufficientScopeError, ProtocolError, StoreError

LISTS = ("tools", "prompts", "resources")
MOST_SUBSCRIPTIONS = 1000
LONGEST_URI = 4096
_RETRY = 0.05

# A list's name, or "resource" and a URI.
Change = tuple[str, str | None]


class Listener:
    """What one client subscribed to. While it is slow to read, repeats of a change are merged."""

    def __init__(self, channel: Channel, lists: list[str], meta: JSON | None = None) -> None:
        self.channel = channel
        self.lists = lists
        self.uris: set[str] = set()
        # The caller who subscribed. Access is checked for each notice, since the rules may have
        # changed.
        self.caller: Caller = LOCAL
        self._meta = meta
        self._held: dict[Change, None] = {}
        self._retry: asyncio.TimerHandle | None = None

    def hear(self, change: Change, may_read: Callable[[str, Caller], bool]) -> None:
        what, uri = change
        if what in self.lists:
            self._held[change] = None
        elif uri is not None:
            for spelling in same_resources(uri, self.uris):
                if may_read(spelling, self.caller):
                    self._held[what, spelling] = None
        if self._held and self._retry is None:
            self._flush()

    def forget(self) -> None:
        self._held.clear()

    def _flush(self) -> None:
        self._retry = None
        if self._held and self.channel.can_send and self.channel.is_congested:
            self._retry = asyncio.get_running_loop().call_later(_RETRY, self._flush)
            return
        held, self._held = self._held, {}
        for what, uri in held if self.channel.can_send else ():
            method = "resources/updated" if uri else f"{what}/list_changed"
            params = present(uri=uri, _meta=self._meta)
            self.channel.send(jsonrpc.notification(f"notifications/{method}", params))


def check_subscriptions(count: int, uris: list[str]) -> None:
    if count > MOST_SUBSCRIPTIONS or any(len(uri) > LONGEST_URI for uri in uris):
        raise ProtocolError(
            INVALID_PARAMS,
            f"Subscribe to at most {MOST_SUBSCRIPTIONS} URIs, of up to {LONGEST_URI} characters.",
        )


class Notices:
    def __init__(self, run: Run, resources: Resources) -> None:
        self._run = run
        self._resources = resources
        self.listeners: set[Listener] = set()
        # The loop is set when the server starts, or when the first client listens.
        self.loop: asyncio.AbstractEventLoop | None = None
        self._changes: dict[Change, None] = {}
        self._endings: set[Callable[[], None]] = set()

    def changed(self, what: str, uri: str | None) -> None:
        """Report a change, from any thread. Changes in one turn of the loop are sent together."""
        if self.loop:
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                if asyncio._get_running_loop() is self.loop:
                    self._gather((what, uri))
                else:
                    self.loop.call_soon_threadsafe(self._gather, (what, uri))

    def _gather(self, change: Change) -> None:
        if not self._changes:
            asyncio.get_running_loop().call_soon(self._spread)
        self._changes[change] = None

    def _spread(self) -> None:
        changes, self._changes = list(self._changes), {}
        self.send(changes)

    def send(self, changes: list[Change], identity: str | None = None) -> None:
        """With an `identity`, only that caller's listeners hear of the changes."""
        message = present(changes=changes, to=identity)
        self._deliver(message)
        if self._run.has_replicas:
            self._run.spawn(self._publish(message))

    def _deliver(self, message: JSON) -> None:
        for listener in self.listeners:
            if "to" in message and message["to"] != listener.caller.identity:
                continue
            for what, uri in message["changes"]:
                listener.hear((what, uri), self._may_read)

    def _may_read(self, uri: str, caller: Caller) -> bool:
        try:
            self._resources.require_access(uri, caller)
        except InsufficientScopeError:
            return False
        return True

    async def _publish(self, message: JSON) -> None:
        try:
            await self._run.bus.publish("notices", message)
        except StoreError as error:
            logger.warning("Other replicas were not told of a change. %s", error)

    async def hear_replicas(self) -> None:
        self.loop = asyncio.get_running_loop()
        if self._run.has_replicas:
            await self._run.bus.listen("notices", self._deliver)

    async def listen(self, call: Call) -> Outcome:
        wanted = object_param(call.params, "notifications")
        uris = wanted.get("resourceSubscriptions") or []
        is_valid = isinstance(uris, list) and all(isinstance(uri, str) for uri in uris)
        if not is_valid or "notifications" not in call.params:
            raise ProtocolError(INVALID_PARAMS, "Invalid params: 'notifications' must be a filter")
        check_subscriptions(len(uris), uris)
        if wanted.get("taskIds"):  # Tasks are polled, so task ids are never acknowledged.
            call.abilities.require_extension(TASKS_EXTENSION, "Listening to tasks")
        if not call.channel.can_send:
            raise ProtocolError(INVALID_PARAMS, "To listen, accept text/event-stream.")
        meta = {META_SUBSCRIPTION: call.id}
        lists = [name for name in LISTS if wanted.get(f"{name}ListChanged") is True]
        listener = Listener(call.channel, lists, meta)
        listener.caller = call.caller
        listener.uris = {uri for uri in uris if self._may_read(uri, call.caller)}
        agreed: JSON = {f"{name}ListChanged": True for name in lists}
        agreed |= present(
            resourceSubscriptions=[uri for uri in uris if uri in listener.uris] or None
        )
        ended = asyncio.Event()
        self._endings.add(ended.set)
        try:
            await self.hear_replicas()
            method = "notifications/subscriptions/acknowledged"
            call.channel.send(
                jsonrpc.notification(method, {"_meta": meta, "notifications": agreed})
            )
            self.listeners.add(listener)
            if not self._run.is_stopping:
                await ended.wait()
        finally:
            self.listeners.discard(listener)
            listener.forget()
            self._endings.discard(ended.set)
        return Outcome({"_meta": meta})

    def end_streams(self) -> None:
        for end in self._endings:
            end()

"""The one host of a gateway on stdio: what it can be asked, and its roots.

An upstream makes its handshake and asks for roots before the host has sent anything. So the host's
answers are kept here when they come, and each upstream is brought up to date before its next call.
"""

import asyncio
import contextlib
import os
import time
from collections.abc import Awaitable, Callable

from mcptoolforge._calls.call import Call
from mcptoolforge._client.session import ClientSession, refusal
from mcptoolforge._client.stdio import within
from mcptoolforge._gateway.exchange import Exchange
from mcptoolforge._gateway.messages import as_response
from mcptoolforge._protocol.client import Abilities
from mcptoolforge._protocol.jsonrpc import JSON, METHOD_NOT_FOUND, present
from mcptoolforge._protocol.outcomes import Outcome
from mcptoolforge._rules.meaning.paths import Disk

LIST_ROOTS = "roots/list"
ROOTS_CHANGED = "notifications/roots/list_changed"
# Support for apps is always declared. An upstream may list other tools without it, and all hosts
# share the same pins.
_APPS: JSON = {
    "extensions": {"io.modelcontextprotocol/ui": {"mimeTypes": ["text/html;profile=mcp-app"]}}
}
# Over HTTP one handshake serves all callers, so it declares whatever one of them may be able to do.
FOR_ANY_CALLER: JSON = {
    "elicitation": {"form": {}, "url": {}},
    "sampling": {},
    "roots": {"listChanged": True},
    **_APPS,
}
_ROOTS_KEY = "mcptoolforge-roots"
_FOR_THE_HOST = 10.0
_FOR_THE_UPSTREAM = 2.0
# The seconds that an upstream gets to apply new roots. The protocol has no message that confirms
# them, and servers check the disk first.
_TO_APPLY_ROOTS = 0.3


class StdioHost:
    def __init__(self, *, is_possible: bool) -> None:
        # False over HTTP, where there are many callers and no one host.
        self.is_possible = is_possible
        # The client capabilities that we declare to upstreams. None until the host's first request.
        self.capabilities: JSON | None = None
        # Set if the host has made a handshake, and so can be asked at any time.
        self.exchange: Exchange | None = None
        # The host's last answer to `roots/list`, which may be an error.
        self.roots: JSON | None = None
        self._last_met: Abilities | None = None
        self._roots_are_stale = True
        self._one_question = asyncio.Lock()

    def meet(self, call: Call) -> None:
        """Note the host's capabilities.

        A stateless host declares them in each request, and they add up.
        """
        if call.method == "initialize":
            self.exchange = Exchange(call)
        last, client = self._last_met, call.client
        if last and last.revision is client.revision and last.capabilities == client.capabilities:
            return
        abilities = self._last_met = Abilities(client.revision, client.capabilities)
        known = self.capabilities or _APPS
        modes = dict(known.get("elicitation", {}))
        modes |= {"form": {}} if abilities.can_show_forms else {}
        modes |= {"url": {}} if abilities.can_open_urls else {}
        has_roots = abilities.declared("roots") is not None
        declared = present(
            elicitation=modes or None,
            sampling=abilities.declared("sampling"),
            roots=FOR_ANY_CALLER["roots"] if has_roots else None,
        )
        self.capabilities = declared | known | present(elicitation=modes or None)

    @property
    def has_roots(self) -> bool:
        return "roots" in (self.capabilities or ())

    @property
    def root_uris(self) -> list[str]:
        roots = (self.roots or {}).get("roots")
        listed = roots if isinstance(roots, list) else []
        uris = [root.get("uri") for root in listed if isinstance(root, dict)]
        return [uri for uri in uris if isinstance(uri, str) and uri.startswith("file:")]

    @property
    def only_root(self) -> str | None:
        """None unless the host has exactly one root now, which is a folder on this machine."""
        is_outdated = self.exchange and (self._roots_are_stale or self._one_question.locked())
        match self.roots:
            case {"roots": [{"uri": str(uri)}]} if not is_outdated:
                folder = Disk().plain(uri)
                if os.path.isabs(folder) and os.path.isdir(folder):
                    return os.path.realpath(folder)
        return None

    def note_changed_roots(self) -> None:
        self._roots_are_stale = True

    def take_roots(self, response: JSON) -> None:
        """After an error the earlier roots stay in force, as they would with no gateway."""
        if "error" not in response or self.roots is None:
            self.roots = response

    async def refresh_roots(self) -> None:
        """Ask a host that has made a handshake, unless its last answer still holds."""
        if not (self.exchange and self.has_roots):
            return
        async with self._one_question:
            while self._roots_are_stale:
                self._roots_are_stale = False
                response = refusal("The client did not list its roots in time.")
                try:
                    with contextlib.suppress(TimeoutError):
                        async with asyncio.timeout(_FOR_THE_HOST):
                            response = await self.exchange.ask(LIST_ROOTS, {})
                except asyncio.CancelledError:
                    self._roots_are_stale = True
                    raise
                self.take_roots(response)

    def question_before(self, call: Call, *, is_wanted: bool) -> Outcome | None:
        """The round that asks a stateless host for its roots, unless this request has them.

        Such a host announces no change, so it is asked at the start of each call. The round has no
        state of its own, so the request that answers it is still the first round of its call.
        """
        if not call.client.revision.stateless or call.abilities.declared("roots") is None:
            return None
        responses, state = call.params.get("inputResponses"), call.params.get("requestState")
        if isinstance(responses, dict) and _ROOTS_KEY in responses:
            self.take_roots(as_response(responses.pop(_ROOTS_KEY)))
            return None
        if not is_wanted or (state is not None and self.roots is not None):
            return None
        asked = {_ROOTS_KEY: {"method": LIST_ROOTS, "params": {}}}
        return Outcome(present(inputRequests=asked, requestState=state), kind="input_required")


class UpstreamRoots:
    """What one upstream has been told of the host's roots."""

    def __init__(self, host: StdioHost) -> None:
        self.has_ever_asked = False
        self._host = host
        # Our last answer on the current connection.
        self._given: JSON | None = None
        self._in_force_at = 0.0
        self._has_asked = asyncio.Event()
        self._is_question_due = False
        self._one_delivery = asyncio.Lock()

    def begin_connection(self, capabilities: JSON) -> None:
        self._is_question_due = self._given is not None and "roots" in capabilities
        self._given = None
        self._has_asked.clear()

    async def answer(self, ask_caller: Callable[[], Awaitable[JSON]]) -> JSON:
        """Answer `roots/list`.

        `ask_caller` asks through an open call, and refuses if there is none.
        """
        host, self.has_ever_asked = self._host, True
        await host.refresh_roots()
        if host.roots is None and host.has_roots:
            response = await ask_caller()
            if "error" not in response:
                host.take_roots(response)
        response = host.roots or refusal("The client has listed no roots.", METHOD_NOT_FOUND)
        if response != self._given and "error" not in response:
            self._in_force_at = time.monotonic() + _TO_APPLY_ROOTS
        self._given = response
        self._has_asked.set()
        return response

    async def deliver(self, session: ClientSession) -> bool:
        """Bring the upstream up to date. False if only a new connection can do that."""
        if session.revision.stateless or not (self.has_ever_asked and self._host.has_roots):
            return True
        async with self._one_delivery:
            if self._is_question_due:
                await within(_FOR_THE_UPSTREAM, self._has_asked)
                self._is_question_due = False
            await self._host.refresh_roots()
            given, roots = self._given, self._host.roots
            if given and roots and given != roots and "error" not in roots:
                self._has_asked.clear()
                session.notify(ROOTS_CHANGED)
                await within(_FOR_THE_UPSTREAM, self._has_asked)
                if not self._has_asked.is_set():  # This server asks only after its handshake.
                    if "error" in given:
                        return False
                    self._given = roots
            if (seconds := self._in_force_at - time.monotonic()) > 0:
                await asyncio.sleep(seconds)
        return True

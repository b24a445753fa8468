"""Keeps one upstream connected, and its lists fresh."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any

from mcptoolforge._client import connecting
from mcptoolforge._client.conversation import LISTS, EndlessListError, whole_list
from mcptoolforge._client.errors import ClientError, NotSentError, RateLimitedError, RemoteError
from mcptoolforge._client.session import ClientSession
from mcptoolforge._client.stdio import Command, StdioLink, within
from mcptoolforge._gateway.definitions import UpstreamDefinition
from mcptoolforge._gateway.exchange import CallerFinder
from mcptoolforge._gateway.host import FOR_ANY_CALLER, LIST_ROOTS, StdioHost, UpstreamRoots
from mcptoolforge._gateway.printing import Printer
from mcptoolforge._gateway.subscriptions import Subscriptions
from mcptoolforge._protocol.jsonrpc import JSON, METHOD_NOT_FOUND, present
from mcptoolforge._protocol.values import clipped, one_line
from mcptoolforge._run.run import logger
from mcptoolforge._secrets.configured import remember_settings
from mcptoolforge.errors import StoreError

# `npx` may have to download the server first.
TO_CONNECT = 120.0
_TO_LIST = 30.0
_CALL_WAITS = 5.0
_LIST_WAITS = 2.0
# Lists are read again after this many seconds, since not every server announces a change.
_LIST_AGAIN = 60.0
_BETWEEN_LISTS = 0.05
_FIRST_DELAY = 0.1
_LONGEST_DELAY = 30.0
_LONGEST_RETRY_AFTER = 300.0
# A connection that lasted this long does not count as a failed start.
_STEADY = 2.0


class _ReplacedError(NotSentError):
    """We have ended a connection in order to make another at once."""


class UpstreamConnection:
    """`on_listing` gets the upstream's instructions, capabilities and lists after each reading."""

    def __init__(
        self,
        definition: UpstreamDefinition,
        limit: int,
        host: StdioHost,
        last_time: JSON,
        on_listing: Callable[[JSON], Awaitable[None]],
        on_updated: Callable[[str], None],
    ) -> None:
        """`last_time` is what an earlier listing had under `connection`, or is empty."""
        self.name = definition.name
        self.callers = CallerFinder()
        self.subscriptions = Subscriptions(self, self._note_change)
        # The session is set only while calls may be sent.
        self.session: ClientSession | None = None
        self.failure: Exception | None = None
        # Set once the first attempt to connect has ended, whether or not it succeeded.
        self.was_tried = asyncio.Event()
        self.last_used = time.monotonic()
        # True if the next request has new credentials, after the upstream has refused them.
        self.renews_credentials = False
        self.roots = UpstreamRoots(host)
        self._host = host
        self._last_time = last_time
        self._definition = definition
        self._limit = limit
        self._on_listing = on_listing
        self._on_updated = on_updated
        self.printer = Printer(self.name)
        if isinstance(definition.way, Command):
            remember_settings(definition.way.env or {}, definition.way.words)
        else:
            remember_settings(definition.way.headers, [definition.way.url])
        self._link: StdioLink | None = None
        self._is_up = asyncio.Event()
        self._is_wanted = asyncio.Event()
        self._is_stale = asyncio.Event()
        self._last_listing: JSON | None = None
        self._tool_changes_announced = self._tool_changes_read = 0
        self._is_fresh = asyncio.Event()
        self._is_fresh.set()
        self._is_not_being_replaced = asyncio.Event()
        self._is_not_being_replaced.set()
        self._background: set[asyncio.Task[None]] = set()

    @property
    def is_up(self) -> bool:
        if self.session is None or self.session.failure:
            return False
        return not (self._link and self._link.has_ended)

    @property
    def problem(self) -> str:
        return one_line(
            clipped(self.printer.masked(str(self.failure or "it is still starting")), 400)
        )

    @property
    def last_output(self) -> list[str]:
        printed = self._link.last_output if self._link else b""
        return self.printer.masked(printed.decode(errors="replace")).splitlines()[-20:]

    async def ready(self) -> ClientSession:
        """The session for a call, once the upstream has been told of the host's current roots."""
        self.last_used = time.monotonic()
        session = await self._connected()
        if await self.roots.deliver(session) or self.callers.exchanges:
            return session
        self._replace(session)
        session = await self._connected()
        await self.roots.deliver(session)
        return session

    @property
    def may_want_roots(self) -> bool:
        if self.is_up and self.session:
            return self.roots.has_ever_asked and not self.session.revision.stateless
        return True

    def deliver_roots_soon(self) -> None:
        async def deliver(session: ClientSession) -> None:
            if not (await self.roots.deliver(session) or self.callers.exchanges):
                self._replace(session)

        if self.is_up and self.session and self.roots.has_ever_asked:
            self.spawn(deliver(self.session))

    def follow_host(self) -> None:
        """Make a new handshake if the last one declared other capabilities than the host has."""
        if self.session and self._has_wrong_promise(self.session) and not self.callers.exchanges:
            self._replace(self.session)

    def _has_wrong_promise(self, session: ClientSession) -> bool:
        wanted = self._host.capabilities
        return not (session.revision.stateless or wanted in (None, session.capabilities))

    def _replace(self, session: ClientSession) -> None:
        if not session.failure:
            self._is_not_being_replaced.clear()
            session.retire(_ReplacedError("it is being started again"))

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Start background work, which shutdown cancels and does not wait for."""
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)

    async def _connected(self) -> ClientSession:
        """Wait for a session: briefly if the upstream has failed, or longer if we restart it."""
        deadline = time.monotonic() + _CALL_WAITS
        while not self.is_up:
            if not self._is_not_being_replaced.is_set():
                await self._is_not_being_replaced.wait()
                continue
            if isinstance(self.failure, RateLimitedError):
                raise RateLimitedError(self.problem, self.failure.seconds)
            if time.monotonic() >= deadline:
                raise NotSentError(self.problem)
            self._is_wanted.set()
            self._is_up.clear()
            await within(deadline - time.monotonic(), self._is_up)
        assert self.session
        return self.session

    @property
    def is_listing(self) -> bool:
        return not (self._is_fresh.is_set() and self._is_not_being_replaced.is_set())

    async def listed(self) -> None:
        """After a change notice or a new handshake, wait briefly for the new lists."""
        await within(_LIST_WAITS, self._is_not_being_replaced)
        await within(_LIST_WAITS, self._is_fresh)

    async def has_listed_its_tools(self) -> bool:
        """False if it has announced a change of its tools, and does not list them in time."""
        announced, deadline = self._tool_changes_announced, time.monotonic() + _LIST_WAITS
        while self._tool_changes_read < announced:
            if time.monotonic() > deadline:
                return False
            await asyncio.sleep(0.02)
        return True

    async def keep(self) -> None:
        delay = _FIRST_DELAY
        try:
            while True:
                lasted = await self._connect_and_serve()
                if not self._is_not_being_replaced.is_set():
                    continue
                self.was_tried.set()
                delay = _FIRST_DELAY if lasted > _STEADY else min(delay * 2, _LONGEST_DELAY)
                self._is_wanted.clear()
                await asyncio.sleep(max(min(delay, 1), self._seconds_asked_to_wait))
                await within(delay - 1, self._is_wanted)
        finally:
            self._is_not_being_replaced.set()
            for task in self._background:
                task.cancel()
            await asyncio.gather(*self._background, return_exceptions=True)

    @property
    def _seconds_asked_to_wait(self) -> float:
        seconds = self.failure.seconds if isinstance(self.failure, RateLimitedError) else None
        return min(seconds or 0, _LONGEST_RETRY_AFTER)

    async def _connect_and_serve(self) -> float:
        """Serve until the connection ends, and return the seconds for which the server was up."""
        session, up_since = None, None
        try:
            async with asyncio.timeout(TO_CONNECT):
                session = await self._connect()
                await self._set_up(session)
            up_since = time.monotonic()
            await self._serve(session)
        except _ReplacedError:
            pass
        except TimeoutError:
            self._note_failure(NotSentError("it did not answer in time"))
        except (ClientError, StoreError) as error:
            self._note_failure(error)
        # Whatever the upstream sent, the next attempt to connect must still be made.
        except Exception as error:
            logger.exception("The server '%s' could not be used", self.name)
            self._note_failure(NotSentError(f"it could not be used ({type(error).__name__})"))
        except asyncio.CancelledError:
            if session:
                await session.close()
            raise
        finally:
            self.session = None
            self.subscriptions.detach()
            self._is_fresh.set()
        if session and isinstance(self._definition.way, Command):
            await session.close()  # Two copies of one server may not be able to run at once.
        elif session:
            self.spawn(_close_when_idle(session))
        return time.monotonic() - up_since if up_since else 0

    def _note_failure(self, error: Exception) -> None:
        self._is_not_being_replaced.set()
        # The upstream may no longer accept a handshake, so its revision is probed again.
        if self.session is None:
            self._last_time = present(capabilities=self._last_time.get("capabilities"))
        is_news = str(error) != str(self.failure)
        self.failure = error.with_traceback(None)
        if is_news and self.was_tried.is_set():
            logger.warning("The server '%s' %s: %s.", self.name, state_after(error), self.problem)

    async def _connect(self) -> ClientSession:
        way, last_time = self._definition.way, self._last_time
        capabilities = self._host.capabilities or last_time.get("capabilities", FOR_ANY_CALLER)
        needed_handshake = "server" in last_time
        self.roots.begin_connection(capabilities)
        if not isinstance(way, Command):
            from mcptoolforge._client.logins import saved_auth

            auth = saved_auth(way)
            return await connecting.over_http(
                way, self, capabilities, auth, self._limit, needed_handshake=needed_handshake
            )

        def new_link() -> StdioLink:
            printer = self.printer
            self._link = StdioLink(
                way, on_print=printer.feed, on_stray=printer.show, limit=self._limit
            )
            return self._link

        return await connecting.over_stdio(
            new_link, self, capabilities, needed_handshake=needed_handshake
        )

    def _remember(self, session: ClientSession) -> None:
        """Remember the server and capabilities, to spare the next start a probe and a handshake.

        A server whose version has changed may know a newer revision, so it is probed next time.
        """
        info = session.greeting.info
        is_as_before = self._last_time.get("server", info) == info
        self._last_time = present(
            server=info if is_as_before and not session.revision.stateless else None,
            capabilities=self._host.capabilities or self._last_time.get("capabilities"),
        )

    async def _set_up(self, session: ClientSession) -> None:
        session.wraps_numbers = True
        self._remember(session)
        if session.declares("logging") and not session.revision.stateless:
            # Each caller has their own log level, so the upstream sends all messages and we filter
            # them.
            with contextlib.suppress(RemoteError, TimeoutError):
                await asyncio.wait_for(session.request("logging/setLevel", {"level": "debug"}), 2)
        await self.subscriptions.attach(session)
        await self._read_lists(session)

    async def _serve(self, session: ClientSession) -> None:
        if self.failure:
            logger.info("The server '%s' is up.", self.name)
        self.session, self.failure = session, None
        self._is_not_being_replaced.set()
        self.follow_host()
        self._is_up.set()
        self.was_tried.set()
        refreshing = asyncio.create_task(self._keep_fresh(session))
        try:
            await session.ended.wait()
        finally:
            refreshing.cancel()
        assert session.failure
        raise session.failure

    async def _keep_fresh(self, session: ClientSession) -> None:
        while True:
            if not self._is_stale.is_set():
                self._is_fresh.set()
            await within(_LIST_AGAIN, self._is_stale)
            try:
                await self._read_lists(session)
            except (ClientError, StoreError, TimeoutError) as error:
                # The upstream is not restarted, since it may only be busy with a long call.
                logger.debug("The lists of '%s' were not read again. %r", self.name, error)
            self._is_fresh.set()
            await asyncio.sleep(_BETWEEN_LISTS)

    async def _read_lists(self, session: ClientSession) -> None:
        self._is_stale.clear()
        greeting = session.greeting
        listing: JSON = {
            "name": greeting.info.get("name"),
            "instructions": greeting.instructions,
            "capabilities": greeting.capabilities,
        }
        listing["connection"] = self._last_time
        announced = self._tool_changes_announced
        listing["tools"] = await self._read_list(session, "tools")
        if self._last_listing and self._last_listing["tools"] != listing["tools"]:
            # Changed tools are reported at once, since reading the other lists may fail.
            await self._on_listing(self._last_listing | listing)
        self._tool_changes_read = announced
        for field in LISTS:
            if field not in listing:
                listing[field] = await self._read_list(session, field)
        await self._on_listing(listing)
        self._last_listing = listing

    async def _read_list(self, session: ClientSession, field: str) -> list[JSON]:
        if not session.declares(LISTS[field][1]):
            return []
        try:
            async with asyncio.timeout(_TO_LIST):
                return await whole_list(session.request, field)
        except EndlessListError as error:
            logger.warning("The server '%s' is served in part: %s.", self.name, error)
            return error.items
        except RemoteError as error:
            if field == "tools" and error.code != METHOD_NOT_FOUND:
                raise
            return []

    def _note_change(self) -> None:
        self._is_stale.set()
        self._is_fresh.clear()

    def takes(self, method: str, params: JSON) -> bool:
        """Act on a notification if it is about the server itself. Returns False if it is not."""
        if method.endswith("/list_changed"):
            self._note_change()
            if method == "notifications/tools/list_changed":
                self._tool_changes_announced += 1
        elif method != "notifications/resources/updated":
            return False
        elif isinstance(params.get("uri"), str):
            self._on_updated(params["uri"])
        return True

    def on_notification(self, method: str, params: JSON) -> None:
        if not self.takes(method, params):
            self.callers.on_notification(method, params)

    async def ask(self, method: str, params: JSON) -> JSON:
        ask_caller = partial(self.callers.ask, method, params)
        if method == LIST_ROOTS and self._host.is_possible:
            return await self.roots.answer(ask_caller)
        return await ask_caller()


def state_after(error: Exception | None) -> str:
    return "is limiting requests" if isinstance(error, RateLimitedError) else "is down"


async def _close_when_idle(session: ClientSession) -> None:
    try:
        await session.idle()
    finally:
        await session.close()

"""Start-up and shutdown: once for each run of a server, and of those mounted in it."""

import asyncio
import contextlib
import importlib
import inspect
import os
import time
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from mcptoolforge._catalog.registry import Registry
from mcptoolforge._engine.dispatcher import Dispatcher
from mcptoolforge._extensions.relay import Purpose
from mcptoolforge._run.events import Subscriber
from mcptoolforge._run.run import Run, logger
from mcptoolforge._signatures.callables import name_of
from mcptoolforge.errors import ConfigurationError, MCPToolForgeError

_OTEL_SWITCHES = (
    "OTEL_EXPORTER_OTLP_ENDPOINT",
    "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT",
    "OTEL_TRACES_EXPORTER",
)


@contextlib.asynccontextmanager
async def hooks_run(dispatcher: Dispatcher, purpose: Purpose = Purpose.LOOK) -> AsyncIterator[None]:
    """Run only the lifespans and hooks. Nothing is served, and no stored task is resumed."""
    async with contextlib.AsyncExitStack() as stack:
        stack.callback(_release, dispatcher.run)
        for relay in dispatcher.relays:
            await stack.enter_async_context(relay.connected(dispatcher.run, purpose))
        for each in dispatcher.registry.family():
            await _start(each, dispatcher.run, stack)
        yield


@contextlib.asynccontextmanager
async def running(dispatcher: Dispatcher) -> AsyncIterator[None]:
    registry = dispatcher.registry
    async with hooks_run(dispatcher, Purpose.SERVE), contextlib.AsyncExitStack() as stack:
        if shared_rules := dispatcher.run.shared_rules:
            shared_rules.begin(lambda: _apply_rules_files(dispatcher), dispatcher.toolbox.labels)
        for relay in dispatcher.relays:
            await relay.wait_for_rules(dispatcher.toolbox.check_patterns)
        dispatcher.check()
        dispatcher.toolbox.warn_of_unmatched_patterns()
        for relay in dispatcher.relays:
            relay.after_first_listing(dispatcher.toolbox.warn_of_unmatched_patterns)
        _add_tracing(dispatcher)
        dispatcher.notices.loop = asyncio.get_running_loop()
        dispatcher.changed("wiring", None)
        registry.runs += 1
        stack.callback(_end_run, dispatcher)
        stack.push_async_callback(_drain, dispatcher)
        for extension in dispatcher.extensions:
            extension.start()
        dispatcher.approvals.start()
        dispatcher.toolbox.guards.start(dispatcher.toolbox.served())
        dispatcher.toolbox.guards.watch_files(lambda: _apply_rules_files(dispatcher))
        yield


def _apply_rules_files(dispatcher: Dispatcher) -> None:
    """Apply rules files that have changed. Raises for rules that would have stopped start-up."""
    for relay in dispatcher.relays:
        relay.apply_rules_files(dispatcher.run)
    dispatcher.toolbox.forget_rules()
    # Rules decide which tools are listed, and which of them have a card.
    dispatcher.changed("tools", None)
    if dispatcher.run.settings.auth:  # Scopes decide who is shown prompts and resources too.
        dispatcher.changed("prompts", None)
        dispatcher.changed("resources", None)
    dispatcher.check()
    dispatcher.toolbox.warn_of_unmatched_patterns()


class Running:
    """A run in a task of its own, since a lifespan must end in the task where it began."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._started: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._stopping = asyncio.Event()
        self.is_up = False
        self.has_ended = False
        self._task = asyncio.create_task(self._hold(dispatcher))

    async def _hold(self, dispatcher: Dispatcher) -> None:
        try:
            async with running(dispatcher):
                self._started.set_result(None)
                self.is_up = True
                try:
                    await self._stopping.wait()
                finally:
                    self.is_up, self.has_ended = False, True
        except Exception as error:
            if self._started.done():
                raise
            self._started.set_exception(error)

    async def start(self) -> None:
        await asyncio.shield(self._started)

    async def stop(self) -> None:
        self._stopping.set()
        await self._task

    async def abandon(self) -> None:
        """Give up a start that has not ended, and close what it has opened so far."""
        self.has_ended = True
        self._task.cancel()
        await asyncio.wait([self._task])


def _end_run(dispatcher: Dispatcher) -> None:
    dispatcher.registry.runs -= 1
    dispatcher.registry.watchers.discard(dispatcher)


def begin_stopping(dispatcher: Dispatcher, seconds: float) -> None:
    """End the streams, which never end by themselves, and give all other work `seconds` to end."""
    run = dispatcher.run
    if not run.is_stopping:
        run.deadline = time.monotonic() + seconds
        dispatcher.notices.end_streams()
        for relay in dispatcher.relays:
            relay.begin_stopping()


async def _start(registry: Registry, run: Run, stack: contextlib.AsyncExitStack) -> None:
    step = "the lifespan"
    try:
        if registry.lifespan is not None:
            manager = _opened(registry.lifespan, registry.server)
            run.lifespans[registry] = await manager.__aenter__()
            stack.push_async_callback(_logging_failure, lambda: manager.__aexit__(None, None, None))
        for hook in registry.startup:
            step = f"the hook '{name_of(hook)}'"
            await _call(hook)
    except (Exception, SystemExit) as error:
        raise ConfigurationError(
            f"Start-up of '{registry.name}' failed in {step}: {type(error).__name__}: {error}"
        ) from error
    stack.push_async_callback(_shut_down, registry)


def _opened(lifespan: Any, server: Any) -> Any:
    if hasattr(lifespan, "__aenter__"):
        return lifespan
    if inspect.isasyncgenfunction(lifespan):
        lifespan = contextlib.asynccontextmanager(lifespan)
    return lifespan(server) if inspect.signature(lifespan).parameters else lifespan()


async def _call(hook: Callable[[], Any]) -> None:
    if inspect.isawaitable(pending := hook()):
        await pending


async def _logging_failure(hook: Callable[[], Any]) -> None:
    try:
        await _call(hook)
    except (Exception, SystemExit):
        logger.exception("A shutdown step failed, and shutdown goes on")


async def _shut_down(registry: Registry) -> None:
    for hook in registry.shutdown:
        await _logging_failure(hook)


async def _drain(dispatcher: Dispatcher) -> None:
    """Wait for background work before the shutdown hooks run.

    A claimed write may outlive its request, and still needs the resources that the hooks close.
    """
    run = dispatcher.run
    begin_stopping(dispatcher, run.settings.shutdown_timeout)
    await asyncio.sleep(0)
    while run.background and run.time_left:
        await asyncio.wait(run.background, timeout=run.time_left)
    if late := set(run.background):
        for task in late:
            task.cancel()
        await asyncio.wait(late, timeout=0.2)
    for extension in dispatcher.extensions:
        await extension.stop()
    await dispatcher.approvals.stop()
    await dispatcher.toolbox.guards.stop()


def _release(run: Run) -> None:
    for subscriber in run.subscribers:
        try:
            getattr(subscriber.fn, "close", lambda: None)()
        except Exception:
            logger.exception("An event subscriber failed to close")
    run.close()


def _add_tracing(dispatcher: Dispatcher) -> None:
    if not any(map(os.environ.get, _OTEL_SWITCHES)):
        return
    try:
        importlib.import_module("opentelemetry.sdk")
    except ImportError:
        logger.warning("OTEL_* is set, but tracing needs the extra 'otel'.")
        return
    from mcptoolforge._watch.otel import OpenTelemetry

    family = dispatcher.registry.family()
    if not any(isinstance(each.fn, OpenTelemetry) for part in family for each in part.subscribers):
        dispatcher.run.own_subscribers.append(Subscriber(OpenTelemetry(dispatcher.run.name), False))


@contextlib.contextmanager
def exiting_if_misconfigured() -> Iterator[None]:
    """Exits for a mistake in the set-up. Only a failure of the user's own code has a traceback."""
    try:
        yield
    except ConfigurationError as error:
        if error.__cause__ and not isinstance(error.__cause__, MCPToolForgeError):
            logger.error("Start-up failed", exc_info=error.__cause__)
        raise SystemExit(f"Error: {error}") from error

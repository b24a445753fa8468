"""One pass through a user's function: its dependencies, its thread, and their clean-up."""

import asyncio
import contextlib
import inspect
from collections.abc import Callable, Coroutine
from functools import partial
from types import TracebackType
from typing import Any, Protocol, Self, TypeVar

from mcptoolforge._calls.call import Call
from mcptoolforge._calls.context import Context
from mcptoolforge._calls.functions import Function
from mcptoolforge._calls.threads import Lease, Pace, detached, wait_on_loop
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._questions.journal import expired
from mcptoolforge._signatures.callables import UnservableError, name_of
from mcptoolforge.errors import ConfigurationError

T = TypeVar("T")


class Confirmer(Protocol):
    """A write's gate, as the code inside it sees it."""

    @property
    def has_outlived_cancellation(self) -> bool: ...

    @property
    def has_claimed(self) -> bool: ...

    def confirm(self, message: str, misuse: str | None) -> Coroutine[Any, Any, None]:
        """Ask for a yes. If `misuse` is given, stop the function with that error instead."""

    def raise_if_stopped(self) -> None: ...


class Invocation:
    # The cancellation that ended this invocation. It may have come from middleware, not from the
    # caller.
    _cancellation: BaseException | None = None
    # True once `ctx.cancelled` has told an unclaimed write to stop.
    _was_told_to_stop = False
    _lease: Lease | None = None
    _context: Context[Any] | None = None
    _cleanup: contextlib.AsyncExitStack | None = None

    def __init__(
        self,
        call: Call,
        owner: object,
        arguments: JSON,
        in_thread: bool,
        gate: Confirmer | None = None,
        may_await: bool = True,
    ) -> None:
        self.call = call
        # The server that declared the function, whose lifespan it sees.
        self.owner = owner
        self.arguments = arguments
        self._in_thread = in_thread
        self._gate = gate
        self._may_await = may_await
        self._resolved: dict[object, Any] = {}

    async def __aenter__(self) -> Self:
        journal = self.call.journal
        is_later_round = journal and journal.round and not self.call.task
        if journal and is_later_round and self.call.run.clock.now() >= journal.expires:
            raise expired()
        return self

    async def __aexit__(
        self, kind: Any, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if kind is asyncio.CancelledError:
            self._cancellation = error
        try:
            if self._cleanup:
                if self._lease:
                    await self._lease.idle()
                await self._cleanup.__aexit__(kind, error, traceback)
        finally:
            if self._lease:
                self._lease.release()
            if self._context is None:
                # Without a context, nothing can use the gate any more. Dropping it breaks a
                # reference cycle, so this object is freed at once.
                self._gate = None

    @property
    def should_stop(self) -> bool:
        if self._gate and self._gate.has_claimed:
            return False
        if self._gate and self._gate.has_outlived_cancellation:
            self._was_told_to_stop = True
            return True
        return self.call.cutoff is not None or self._cancellation is not None

    def confirm(self, message: str) -> Coroutine[Any, Any, None]:
        misuse = None
        if not (self._may_await and asyncio._get_running_loop() is self.call.loop):
            misuse = "ctx.confirm must be awaited: use an async def, or call ctx.confirm_sync."
        return self._confirmer().confirm(message, misuse)

    def confirm_sync(self, message: str) -> None:
        misuse = None
        if asyncio._get_running_loop() is self.call.loop:
            misuse = (
                "ctx.confirm_sync would block the event loop here. Call it in a plain def that "
                "runs in a thread, or await ctx.confirm."
            )
        wait_on_loop(self.call, self._confirmer().confirm(message, misuse))

    def _confirmer(self) -> Confirmer:
        if self._gate is None:
            raise ConfigurationError("ctx.confirm needs a write: use @server.write(confirm=False).")
        return self._gate

    async def inject(self, function: Function) -> JSON:
        """The keywords that the framework supplies to `function`."""
        keywords = {}
        for name, dependency in function.dependencies.items():
            keywords[name] = await self._resolve(dependency)
        for name in function.contexts:
            keywords[name] = self._context = self._context or Context(self)
        return keywords

    async def invoke(
        self,
        function: Function,
        keywords: JSON,
        is_pending: Callable[[Any], bool] = inspect.isawaitable,
    ) -> Any:
        if function.is_async:
            value = await function.call(**keywords)
        else:
            value = await self.run_sync(partial(function.call, **keywords), function.pace)
            if is_pending(value):
                value = await value
        self.raise_if_interrupted()
        return value

    async def invoke_by_name(self, function: Function) -> Any:
        """Call a helper, such as a validator, with the arguments that it names."""
        keywords = function.pick(self.arguments) | await self.inject(function)
        return await self.invoke(function, keywords)

    def raise_if_interrupted(self) -> None:
        """Raise again an interruption that `gather` or a bare `except` swallowed.

        Otherwise the dependencies would see a normal return, and commit their transactions.
        """
        interruption = self.call.interruption
        if interruption:
            raise interruption
        if self._gate:
            self._gate.raise_if_stopped()
        if self._was_told_to_stop and self._cleanup:
            # The body may have returned with half of its work done, which must not be committed.
            raise asyncio.CancelledError

    async def reserve_thread(self) -> None:
        if self._in_thread and self._lease is None:
            self._lease = await Lease.take(self.call, is_write=self._gate is not None)

    async def run_sync(self, work: Callable[[], T], pace: Pace | None = None) -> T:
        """Run `work` in this invocation's thread, or directly if it uses no thread."""
        await self.reserve_thread()
        return await self._lease.run(work, pace or Pace()) if self._lease else work()

    async def _resolve(self, dependency: Function) -> Any:
        key = _identity(dependency.fn)
        if key not in self._resolved:
            dependency = self._override(key) or dependency
            keywords = dependency.pick(self.arguments) | await self.inject(dependency)
            if dependency.is_generator or dependency.is_async_generator:
                self._resolved[key] = await self._enter(dependency, keywords)
                self.raise_if_interrupted()
            else:
                # Pools and connections are often awaitable, and must not be opened again.
                self._resolved[key] = await self.invoke(dependency, keywords, inspect.iscoroutine)
        return self._resolved[key]

    def _override(self, key: object) -> Function | None:
        pairs = (pair for overrides in self.call.run.overrides for pair in overrides.items())
        for original, replacement in (pair for pair in pairs if _identity(pair[0]) == key):
            try:
                function = Function(replacement, (original,) if replacement != original else ())
                function.require_inputs_among(self.arguments)
                if not asyncio._get_running_loop() and any(f.may_await for f in function.tree()):
                    raise UnservableError("it is async, and sync middleware cannot wrap it")
            except UnservableError as error:
                message = f"The override of '{name_of(original)}' cannot be used: {error}."
                raise ConfigurationError(message) from None
            return function
        return None

    async def _enter(self, dependency: Function, keywords: JSON) -> Any:
        """Start a generator, or a function that `contextmanager` has already wrapped."""
        manager = made = dependency.call(**keywords)
        if inspect.isasyncgen(made):
            manager = contextlib.asynccontextmanager(lambda: made)()
        elif inspect.isgenerator(made):
            manager = contextlib.contextmanager(lambda: made)()
        self._cleanup = self._cleanup or contextlib.AsyncExitStack()
        is_async = hasattr(manager, "__aenter__")
        entered: list[Any] = []

        async def leave(*failure: Any) -> None:
            # What `__exit__` returns is ignored, so that a dependency cannot suppress a failure.
            if entered and is_async:
                await manager.__aexit__(*failure)
            elif entered:
                await self.run_sync(partial(manager.__exit__, *failure))

        # The clean-up is registered first, since a thread goes on entering after its call is
        # cancelled.
        self._cleanup.push_async_exit(leave)
        if is_async:
            entered.append(await manager.__aenter__())
        else:
            await self.run_sync(lambda: entered.append(manager.__enter__()), dependency.pace)
        return entered[0]


def _identity(fn: Callable[..., Any]) -> object:
    """A key that is equal for two uses of `db.connect`, though each makes a new method object."""
    return (id(fn.__self__), fn.__func__) if inspect.ismethod(fn) else id(fn)


async def run_function(
    call: Call, owner: object, function: Function, keywords: JSON, encode: Callable[[Any], T]
) -> T:
    """Run a function that needs no confirmation: a resource, a prompt or a completer.

    `encode` gets the value in the function's thread, while its dependencies are open.
    """

    async def run() -> T:
        async with Invocation(call, owner, keywords, not function.may_await) as invocation:
            value = await invocation.invoke(function, keywords | await invocation.inject(function))
            # Encoding text or bytes runs no user code, so it needs no thread.
            if type(value) in (str, bytes):
                return encode(value)
            return await invocation.run_sync(partial(encode, value))

    return await (detached(call, run()) if function.dependencies else run())

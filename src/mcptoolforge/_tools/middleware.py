"""Middleware: functions that wrap every call of a tool. The chain is built once for each tool."""

import inspect
import json
import logging
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from typing import Any

from mcptoolforge._calls.call import Call, Interruption
from mcptoolforge._calls.masking import new_masker
from mcptoolforge._calls.threads import Lease, Pace, run_to_end
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.values import canonical, clipped
from mcptoolforge._run.callers import Principal
from mcptoolforge._signatures.callables import is_async, name_of
from mcptoolforge.errors import ConfigurationError

Middleware = Callable[["MiddlewareContext", Callable[[], Any]], Any]
# The rest of the pipeline, from the arguments to the tool's value.
Rest = Callable[[JSON], Awaitable[Any]]

logger = logging.getLogger("mcptoolforge.middleware")
logger.setLevel(logging.INFO)  # Whoever adds this middleware wants to see its lines.


class MiddlewareContext:
    """One call, as middleware sees it. Changes to `arguments` reach the tool."""

    def __init__(self, call: Call, tool: Any, server: Any, arguments: JSON) -> None:
        self._call = call
        self.tool = tool
        self.tool_name: str = tool.name
        self.server = server
        self.arguments = arguments
        self.principal: Principal | None = call.caller.principal
        self.duration: float | None = None
        self.error: BaseException | None = None

    @contextmanager
    def _noting_errors(self) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            self.error = error
            raise


class Chain:
    """The first middleware is outermost. `why_async` is None for a wholly sync tool."""

    def __init__(
        self,
        middleware: Sequence[Middleware],
        tool_name: str,
        why_async: str | None,
        in_thread: bool,
        is_write: bool,
    ) -> None:
        for each in middleware:
            _check_parameters(each)
        self._in_thread = in_thread
        self._is_write = is_write
        self._async = list(middleware)
        self._sync: list[Middleware] = []
        while self._async and not is_async(self._async[-1]):
            self._sync.insert(0, self._async.pop())
        for outer, inner in pairwise(self._async):
            if not is_async(outer) and is_async(inner):
                raise _mismatch(outer, f"the async middleware '{name_of(inner)}'")
        if self._sync and why_async:
            raise _mismatch(self._sync[-1], f"the tool '{tool_name}', since {why_async}")

    async def run(self, context: MiddlewareContext, rest: Rest, index: int = 0) -> Any:
        if index < len(self._async):
            with context._noting_errors():
                return await self._async[index](
                    context, partial(self.run, context, rest, index + 1)
                )
        if not self._sync:
            return await _reach(context, rest)
        if not self._in_thread:
            return self._run_sync(context, rest, 0)
        lease = await Lease.take(context._call, self._is_write)
        try:
            return await lease.run(partial(self._run_sync, context, rest, 0), Pace())
        finally:
            lease.release()

    def _run_sync(self, context: MiddlewareContext, rest: Rest, index: int) -> Any:
        if index == len(self._sync):
            return run_to_end(_reach(context, rest))
        with context._noting_errors():
            value = self._sync[index](context, partial(self._run_sync, context, rest, index + 1))
        if inspect.iscoroutine(value):
            value.close()
            raise _mismatch(self._sync[index], "async code")
        return value


async def _reach(context: MiddlewareContext, rest: Rest) -> Any:
    with context._noting_errors():
        return await rest(canonical(context.arguments, reveal=True))


def _check_parameters(middleware: Middleware) -> None:
    try:
        inspect.signature(middleware, follow_wrapped=False).bind(None, None)
    except (TypeError, ValueError):
        message = f"The middleware '{name_of(middleware)}' must take (context, next_callable)."
        raise ConfigurationError(message) from None


def _mismatch(middleware: Middleware, wrapped: str) -> ConfigurationError:
    name = name_of(middleware)
    is_built_in = middleware in (sync_logging_middleware, sync_timing_middleware)
    twin = name.removeprefix("sync_") if is_built_in else "an async def that awaits next_callable()"
    return ConfigurationError(f"The sync middleware '{name}' cannot wrap {wrapped}. Use {twin}.")


@contextmanager
def _logged(context: MiddlewareContext) -> Iterator[None]:
    from mcptoolforge._secrets.records import RecordMasker

    tool = context._call.tool
    assert tool
    arguments = canonical(context.arguments, reveal=True)
    # Log the arguments as JSON, so that a line break in an argument cannot forge a log line.
    masker = new_masker(context._call)
    shown = RecordMasker(json.dumps(masker.for_record(tool.masked(arguments, masker)))).arguments
    logger.info("Calling tool '%s' with arguments %s", context.tool_name, clipped(shown, 2000))
    try:
        yield
    except BaseException as error:
        status = (
            "input required"
            if isinstance(error, Interruption)
            else f"error ({type(error).__name__})"
        )
        logger.info("Tool '%s' ended with status: %s", context.tool_name, status)
        raise
    logger.info("Tool '%s' ended with status: success", context.tool_name)


@contextmanager
def _timed(context: MiddlewareContext) -> Iterator[None]:
    began = time.perf_counter()
    try:
        yield
    finally:
        context.duration = time.perf_counter() - began
        logger.info("Tool '%s' took %.4f s", context.tool_name, context.duration)


async def logging_middleware(context: MiddlewareContext, next_callable: Callable[[], Any]) -> Any:
    """Log each call's arguments, with secrets masked, and how it ended."""
    with _logged(context):
        return await next_callable()


def sync_logging_middleware(context: MiddlewareContext, next_callable: Callable[[], Any]) -> Any:
    """`logging_middleware`, for use inside sync middleware."""
    with _logged(context):
        return next_callable()


async def timing_middleware(context: MiddlewareContext, next_callable: Callable[[], Any]) -> Any:
    """Set `context.duration`, and log it."""
    with _timed(context):
        return await next_callable()


def sync_timing_middleware(context: MiddlewareContext, next_callable: Callable[[], Any]) -> Any:
    """`timing_middleware`, for use inside sync middleware."""
    with _timed(context):
        return next_callable()

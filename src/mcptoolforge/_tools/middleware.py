"""Middleware: functions around every call of a tool, chained once."""

import inspect
import json
import logging
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from typing import Any

from mcptoolforge._calls.call import Call, Principal, Unwind
from mcptoolforge._calls.threads import Lease, run_to_end
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.values import canonical, clipped
from mcptoolforge._signatures.callables import is_async, name_of
from mcptoolforge.errors import ConfigurationError

Middleware = Callable[["MiddlewareContext", Callable[[], Any]], Any]
# The rest of the pipeline. The flag says that it is already in the tool's thread.
Perform = Callable[[Call, JSON, bool], Any]

logger = logging.getLogger("mcptoolforge.middleware")
logger.setLevel(logging.INFO)  # Whoever adds these wants to see their lines.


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


def chain(
    middleware: Sequence[Middleware], perform: Perform, tool_name: str, why_async: str | None
) -> Callable[[MiddlewareContext], Awaitable[Any]]:
    """The first middleware is outermost. `why_async` is None for a wholly sync tool."""
    for each in middleware:
        _check_parameters(each)
    asynchronous = list(middleware)
    synchronous: list[Middleware] = []
    while asynchronous and not is_async(asynchronous[-1]):
        synchronous.insert(0, asynchronous.pop())
    for outer, inner in pairwise(asynchronous):
        if not is_async(outer) and is_async(inner):
            raise _mismatch(outer, f"the async middleware '{name_of(inner)}'")
    if synchronous and why_async:
        raise _mismatch(synchronous[-1], f"the tool '{tool_name}', since {why_async}")

    async def reach_tool(context: MiddlewareContext, in_thread: bool = False) -> Any:
        call = context._call
        call.skipped_tool = False
        if call.journal:
            call.journal.uses.clear()
        try:
            with context._noting_errors():
                return await perform(call, canonical(context.arguments, reveal=True), in_thread)
        except BaseException as error:
            call.tool_error = error
            raise

    def run_sync(index: int, context: MiddlewareContext) -> Any:
        if index == len(synchronous):
            return run_to_end(reach_tool(context, in_thread=True))
        with context._noting_errors():
            value = synchronous[index](context, partial(run_sync, index + 1, context))
        if inspect.iscoroutine(value):
            value.close()
            raise _mismatch(synchronous[index], "async code")
        return value

    async def run_async(index: int, context: MiddlewareContext) -> Any:
        if index < len(asynchronous):
            with context._noting_errors():
                return await asynchronous[index](context, partial(run_async, index + 1, context))
        if not synchronous:
            return await reach_tool(context)
        if not context.tool._in_thread:
            return run_sync(0, context)
        lease = await Lease.take(context._call)
        try:
            return await lease.run(partial(run_sync, 0, context))
        finally:
            lease.release()

    return partial(run_async, 0)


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
    # JSON, so that a line break in an argument cannot begin a line of its own.
    shown = json.dumps(context.tool._redact(canonical(context.arguments)))
    logger.info("Calling tool '%s' with arguments %s", context.tool_name, clipped(shown, 2000))
    try:
        yield
    except BaseException as error:
        status = (
            "input required" if isinstance(error, Unwind) else f"error ({type(error).__name__})"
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
    """Log each call's arguments, with secrets redacted, and how it ended."""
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

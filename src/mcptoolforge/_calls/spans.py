"""Every call is a run of nested steps, each with a start and an end that subscribers see."""

import asyncio
import contextlib
import copy
import dataclasses
import inspect
import os
import time
from collections.abc import Awaitable, Iterator
from contextvars import ContextVar
from functools import cached_property
from typing import TYPE_CHECKING, Any

from mcptoolforge import errors
from mcptoolforge._calls.call import Call, Interruption
from mcptoolforge._calls.failures import sole
from mcptoolforge._calls.masking import masker_of, with_provider_tokens
from mcptoolforge._protocol.jsonrpc import INVALID_PARAMS, JSON
from mcptoolforge._run.events import Event, EventOutcome
from mcptoolforge._run.run import logger

if TYPE_CHECKING:
    from mcptoolforge._secrets.masking import Masker


class Span:
    def __init__(self, call: Call, name: str, attributes: JSON, parent: "Span | None") -> None:
        self.call = call
        self.name = name
        self.attributes = attributes
        self.parent = parent
        self.id = os.urandom(8).hex()
        self.run_id: str = parent.run_id if parent else self.id
        self.outcome: EventOutcome = "ok"
        self.arguments: Any = None
        self.result: Any = None

    def __enter__(self) -> "Span":
        self._token = _current.set(self)
        self._began = time.perf_counter()
        self._emit(kind="start")
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if error is not None:
            self.failed(sole(error))
        self._emit(kind="end", duration=time.perf_counter() - self._began, outcome=self.outcome)
        with contextlib.suppress(ValueError):  # A generator may end in another context.
            _current.reset(self._token)

    def failed(self, error: BaseException) -> None:
        # If the call's own error is a `CancelledError`, the user's code raised it. That is a
        # failure, since nobody cancelled the call.
        is_stray = isinstance(error, asyncio.CancelledError) and error is self.call.error
        self.outcome = "error" if is_stray else _outcome_of(error)
        if self.outcome in ("invalid", "error"):
            self.attributes["error_type"] = type(error).__name__
        if isinstance(error, errors.ProtocolError):
            self.attributes["error_code"] = error.code

    @property
    def _masker(self) -> "Masker":
        return with_provider_tokens(self._masker_of_request, self.call)

    @cached_property
    def _masker_of_request(self) -> "Masker":
        return masker_of(self.call)

    @cached_property
    def _masked_name(self) -> str:
        """A URI or a step's name may hold a secret. The name of a tool or a prompt holds none."""
        is_declared = self.parent is None and self.call.method != "resources/read"
        return self.name if is_declared else str(self._masker.output(self.name))

    def _emit(self, **fields: Any) -> None:
        attributes = self._masker.output(self.attributes) if self.parent else dict(self.attributes)
        event = Event(
            name=self._masked_name,
            id=self.id,
            parent_id=self.parent.id if self.parent else None,
            run_id=self.run_id,
            time=time.time(),
            attributes=attributes,
            **fields,
        )
        for fn, wants_payloads in self.call.run.subscribers:
            try:
                shown = event
                # Each subscriber gets copies, so that one which scrubs them does not change the
                # call.
                if wants_payloads:
                    arguments, result = copy.deepcopy((self.arguments, self.result))
                    shown = dataclasses.replace(event, arguments=arguments, result=result)
                if inspect.isawaitable(pending := fn(shown)):
                    self.call.loop.call_soon_threadsafe(self.call.run.spawn, _finish(pending))
            except (Exception, SystemExit, asyncio.CancelledError):
                logger.exception("An event subscriber failed")


_current: ContextVar[Span | None] = ContextVar("mcptoolforge_span", default=None)


def current_span() -> Span | None:
    return _current.get()


async def _finish(pending: Awaitable[Any]) -> None:
    try:
        await pending
    except (Exception, SystemExit):
        logger.exception("An event subscriber failed")


@contextlib.contextmanager
def step(name: str, /, **attributes: Any) -> Iterator[JSON]:
    """A step of the current call. Outside a call, or with no subscriber, it does nothing."""
    parent = _current.get()
    with Span(parent.call, name, attributes, parent) if parent else contextlib.nullcontext():
        yield attributes


def _outcome_of(error: BaseException) -> EventOutcome:
    if isinstance(error, Interruption | errors.ApprovalRequiredError):
        return "input_required"
    if isinstance(error, asyncio.CancelledError | errors.ConfirmationCancelledError):
        return "cancelled"
    if isinstance(error, errors.ConfirmationDeclinedError):
        return "declined"
    is_refused = isinstance(error, errors.ProtocolError) and error.code == INVALID_PARAMS
    is_invalid = isinstance(error, errors.ToolValidationError | errors.InsufficientScopeError)
    return "invalid" if is_refused or is_invalid else "error"

"""Typed Python functions as Model Context Protocol servers, with safe writes."""

import importlib
from typing import TYPE_CHECKING, Any

from mcptoolforge import _loading  # noqa: F401
from mcptoolforge._calls.context import Context
from mcptoolforge._calls.functions import Depends
from mcptoolforge._protocol.content import (
    Audio,
    EmbeddedResource,
    File,
    Image,
    Message,
    ResourceLink,
    ToolResult,
)
from mcptoolforge._questions.forms import Answer, Question, Root
from mcptoolforge._run.callers import Principal
from mcptoolforge._run.events import Event
from mcptoolforge._server import MCPServer
from mcptoolforge._tools.middleware import (
    MiddlewareContext,
    logging_middleware,
    sync_logging_middleware,
    sync_timing_middleware,
    timing_middleware,
)
from mcptoolforge._tools.spec import Tool
from mcptoolforge._version import __version__
from mcptoolforge.errors import (
    ApprovalPendingError,
    ApprovalRequiredError,
    ConfigurationError,
    ConfirmationCancelledError,
    ConfirmationDeclinedError,
    ConfirmationError,
    ConfirmOnReadError,
    DestructiveReadError,
    ElicitationFailedError,
    GateIdOnReadError,
    InsufficientScopeError,
    MCPToolForgeError,
    MissingCapabilityError,
    NotDoneError,
    OutcomeUnknownError,
    PromptAlreadyRegisteredError,
    PromptExecutionError,
    PromptNotFoundError,
    PromptRegistrationError,
    PromptValidationError,
    ProtocolError,
    ReadOnlyHintMismatchError,
    ResourceAlreadyRegisteredError,
    ResourceExecutionError,
    ResourceNotFoundError,
    ResourceRegistrationError,
    RuleRefusedError,
    StoreError,
    ToolAlreadyRegisteredError,
    ToolError,
    ToolExecutionError,
    ToolNotFoundError,
    ToolRegistrationError,
    ToolValidationError,
    UnknownActionError,
    WritesStoppedError,
)

if TYPE_CHECKING:
    from mcptoolforge._engine.intercept import InterceptedRequest
    from mcptoolforge._watch.memory import MemoryProfiler
    from mcptoolforge._watch.otel import OpenTelemetry as OpenTelemetry
    from mcptoolforge._writes.wording.preview import Preview
    from mcptoolforge.agents import agent

__all__ = [
    "Answer",
    "ApprovalPendingError",
    "ApprovalRequiredError",
    "Audio",
    "ConfigurationError",
    "ConfirmOnReadError",
    "ConfirmationCancelledError",
    "ConfirmationDeclinedError",
    "ConfirmationError",
    "Context",
    "Depends",
    "DestructiveReadError",
    "ElicitationFailedError",
    "EmbeddedResource",
    "Event",
    "File",
    "GateIdOnReadError",
    "Image",
    "InsufficientScopeError",
    "InterceptedRequest",
    "MCPServer",
    "MCPToolForgeError",
    "MemoryProfiler",
    "Message",
    "MiddlewareContext",
    "MissingCapabilityError",
    "NotDoneError",
    "OutcomeUnknownError",
    "Preview",
    "Principal",
    "PromptAlreadyRegisteredError",
    "PromptExecutionError",
    "PromptNotFoundError",
    "PromptRegistrationError",
    "PromptValidationError",
    "ProtocolError",
    "Question",
    "ReadOnlyHintMismatchError",
    "ResourceAlreadyRegisteredError",
    "ResourceExecutionError",
    "ResourceLink",
    "ResourceNotFoundError",
    "ResourceRegistrationError",
    "Root",
    "RuleRefusedError",
    "StoreError",
    "Tool",
    "ToolAlreadyRegisteredError",
    "ToolError",
    "ToolExecutionError",
    "ToolNotFoundError",
    "ToolRegistrationError",
    "ToolResult",
    "ToolValidationError",
    "UnknownActionError",
    "WritesStoppedError",
    "__version__",
    "agent",
    "logging_middleware",
    "sync_logging_middleware",
    "sync_timing_middleware",
    "timing_middleware",
]

# These names are imported at first use, to save start-up time. `OpenTelemetry` cannot be imported
# without its extra, so it is left out of `__all__`.
_LAZY = {
    "InterceptedRequest": "_engine.intercept",
    "MemoryProfiler": "_watch.memory",
    "OpenTelemetry": "_watch.otel",
    "Preview": "_writes.wording.preview",
    "agent": "agents",
}

if not TYPE_CHECKING:  # A type checker that saw `__getattr__` would accept any misspelt name.

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)

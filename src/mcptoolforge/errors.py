"""The exception tree, sorted by who can fix the fault."""

from typing import Any

__all__ = [
    "ApprovalPendingError",
    "ApprovalRequiredError",
    "ConfigurationError",
    "ConfirmOnReadError",
    "ConfirmationCancelledError",
    "ConfirmationDeclinedError",
    "ConfirmationError",
    "DestructiveReadError",
    "ElicitationFailedError",
    "GateIdOnReadError",
    "InsufficientScopeError",
    "MCPToolForgeError",
    "MissingCapabilityError",
    "NotDoneError",
    "OutcomeUnknownError",
    "PromptAlreadyRegisteredError",
    "PromptExecutionError",
    "PromptNotFoundError",
    "PromptRegistrationError",
    "PromptValidationError",
    "ProtocolError",
    "ReadOnlyHintMismatchError",
    "ResourceAlreadyRegisteredError",
    "ResourceExecutionError",
    "ResourceNotFoundError",
    "ResourceRegistrationError",
    "RuleRefusedError",
    "StoreError",
    "ToolAlreadyRegisteredError",
    "ToolError",
    "ToolExecutionError",
    "ToolNotFoundError",
    "ToolRegistrationError",
    "ToolValidationError",
    "UnknownActionError",
    "WritesStoppedError",
]


class MCPToolForgeError(Exception):
    """The base of every error here. Its text is never masked on the wire."""

    def __reduce__(self) -> tuple[Any, ...]:
        # By default, unpickling calls `__init__` with `args`, but some subclasses take other
        # parameters.
        return _unpickled, (type(self), self.args), vars(self)


def _unpickled(kind: type[Exception], args: tuple[Any, ...]) -> Exception:
    error = kind.__new__(kind)
    error.args = args
    return error


# The developer can fix the errors below. They are raised at registration or start-up.


class ConfigurationError(MCPToolForgeError):
    """The server is put together in a way that cannot work."""


class ToolRegistrationError(ConfigurationError):
    """A function cannot be served as a tool."""


class ToolAlreadyRegisteredError(ToolRegistrationError):
    """Another tool has this name."""


class ReadOnlyHintMismatchError(ToolRegistrationError):
    """`readOnlyHint` contradicts `read` or `write`."""


class DestructiveReadError(ToolRegistrationError):
    """A read carries `destructiveHint`."""


class ConfirmOnReadError(ToolRegistrationError):
    """A read was given `confirm`."""


class GateIdOnReadError(ToolRegistrationError):
    """A read was given `gate_id`."""


class ResourceRegistrationError(ConfigurationError):
    """A function cannot be served as a resource."""


class ResourceAlreadyRegisteredError(ResourceRegistrationError):
    """Another resource has this URI."""


class PromptRegistrationError(ConfigurationError):
    """A function cannot be served as a prompt."""


class PromptAlreadyRegisteredError(PromptRegistrationError):
    """Another prompt has this name."""


# The client can fix the errors below. They are sent as JSON-RPC errors.


class ProtocolError(MCPToolForgeError):
    """Answers the request with a JSON-RPC error."""

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        if not isinstance(code, int):
            raise TypeError("Write ProtocolError(code, message), with an integer for the code.")
        Exception.__init__(self, message)
        self.code = code
        self.message = message
        self.data = data


class _InvalidParamsError(ProtocolError):
    def __init__(self, message: str, data: Any = None) -> None:
        super().__init__(-32602, message, data)


class _InternalError(ProtocolError):
    def __init__(self, message: str) -> None:
        super().__init__(-32603, message)


class ToolNotFoundError(_InvalidParamsError):
    """No tool has this name."""


class ResourceNotFoundError(_InvalidParamsError):
    """Nothing is at this URI."""


class PromptNotFoundError(_InvalidParamsError):
    """No prompt has this name."""


class PromptValidationError(_InvalidParamsError):
    """A prompt's arguments do not fit it."""


class ResourceExecutionError(_InternalError):
    """A resource's function failed, or returned something that cannot be sent."""


class PromptExecutionError(_InternalError):
    """A prompt's function failed, or returned something that cannot be sent."""


class MissingCapabilityError(ProtocolError):
    """The client did not declare a capability that the call needs."""

    def __init__(self, message: str, required: dict[str, Any]) -> None:
        super().__init__(-32021, message, {"requiredCapabilities": required})


class InsufficientScopeError(ProtocolError):
    """The caller lacks a scope. Over HTTP this is status 403."""

    def __init__(self, scopes: list[str]) -> None:
        message = f"insufficient_scope: this needs the scopes {' '.join(scopes)}"
        super().__init__(-32600, message, {"error": "insufficient_scope", "scopes": scopes})
        self.scopes = scopes


# The model can fix the errors below. They are sent as `isError` results.


class ToolError(MCPToolForgeError):
    """Ends a call with an `isError` result that shows this text to the model."""


class ToolValidationError(ToolError):
    """The arguments do not fit, or the validator refused them. The body did not run."""


class RuleRefusedError(ToolError):
    """A rule refused the call, so its body did not run. `rule` says which."""

    def __init__(self, message: str, rule: str) -> None:
        super().__init__(message)
        self.rule = rule


class WritesStoppedError(ToolError):
    """An operator has pressed stop, so this write or outbound call did not run."""


class ToolExecutionError(ToolError):
    """The tool failed, or its result cannot be sent."""


class NotDoneError(ToolError):
    """Raise this in a write to say that it failed and changed nothing."""


class StoreError(ToolError):
    """The store cannot be used, so nothing that depends on it ran."""


class OutcomeUnknownError(ToolError):
    """A write may or may not have taken effect. It will not run again. A body may raise this."""


class ConfirmationError(ToolError):
    """There was no yes, so the write did not run."""


class ConfirmationDeclinedError(ConfirmationError):
    """The person said no."""


class ConfirmationCancelledError(ConfirmationError):
    """The person dismissed the question."""


class UnknownActionError(ConfirmationError):
    """The client answered with an action that the protocol does not have."""


class ElicitationFailedError(ConfirmationError):
    """The client could not ask the question, or gave no answer in time."""


class ApprovalPendingError(ConfirmationError):
    """The write waits for other people's approval. `request` is the id of its request."""

    def __init__(self, message: str, request: str) -> None:
        super().__init__(message)
        self.request = request


class ApprovalRequiredError(ConfirmationError):
    """The host cannot ask, so the write waits for `mcptoolforge approve`."""

    def __init__(self, message: str, code: str) -> None:
        super().__init__(message)
        self.code = code

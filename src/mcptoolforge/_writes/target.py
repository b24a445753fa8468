"""The interface between the gate and a tool, whether that is a Python function or plain JSON."""

from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, NamedTuple, Protocol

from mcptoolforge._calls.call import Call
from mcptoolforge._calls.functions import Function
from mcptoolforge._calls.invocation import Confirmer
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.outcomes import Outcome
from mcptoolforge.errors import ToolExecutionError

if TYPE_CHECKING:
    from mcptoolforge._secrets.masking import Masker


class Result(NamedTuple):
    """What a body returned."""

    # The result as a Python value, for middleware and the test client.
    value: object
    # If the value cannot be sent, this holds the error. It is raised later, because the body itself
    # did not fail.
    encoded: Outcome | ToolExecutionError

    def outcome(self) -> Outcome:
        if isinstance(self.encoded, Outcome):
            return self.encoded
        raise self.encoded


class Prepared(Protocol):
    """One call, with valid arguments. The gate takes these steps in this order."""

    @property
    def sent(self) -> JSON:
        """The arguments as middleware left them. A yes is bound to them."""

    @property
    def values(self) -> JSON:
        """For rules: the validated arguments by name, exactly as the body will get them."""

    def undeclared(self) -> list[str]:
        """The dotted names of the arguments that were sent, and that the schema does not list."""

    def masker(self) -> "Masker":
        """A masker that knows the secrets among the arguments."""

    def recovery(self) -> JSON | None:
        """What the tool's `reconcile` would need, or None if the tool has none."""

    def recorded(self) -> JSON:
        """The arguments for the trail, with secrets masked."""

    def whole(self) -> JSON:
        """The arguments with all defaults filled in. Secrets are unmasked, so only digest them."""

    def comparable(self) -> JSON:
        """The arguments in a form that is the same for equal calls."""

    async def keep_defaults(self) -> None:
        """Make every round of this call use the same values from default factories."""

    def opened(self, gate: Confirmer | None) -> AbstractAsyncContextManager[object]:
        """A context for the steps below. Leaving it commits, or rolls back on an exception."""

    async def validate(self) -> None:
        """Open the dependencies, and run the validator."""

    async def invoke(self, function: Function) -> object:
        """Call a rule's condition, with the arguments and dependencies that it names."""

    async def question(self) -> str: ...

    async def reserve(self) -> None:
        """Take what the body needs to start at once, such as a thread."""

    async def run(self) -> Result:
        """Run the body, and encode its value."""


class Target(Protocol):
    @property
    def in_thread(self) -> bool: ...

    @property
    def output_schema(self) -> JSON | None: ...

    @property
    def destination(self) -> object:
        """JSON data that says where a write goes. A yes is bound to it.

        It may hold secrets, so it is stored only inside a keyed digest.
        """

    def prepare(self, call: Call, sent: JSON) -> Prepared:
        """Raises `ToolValidationError` if the arguments do not fit."""

    def restore(self, result: JSON) -> object:
        """Rebuild the Python value of a stored result, as far as its JSON allows."""

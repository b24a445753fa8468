"""The interfaces between the pipeline and what a tool runs, such as a Python function."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from mcptoolforge._calls.call import Call
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.outcomes import Outcome
from mcptoolforge._tools.headers import HeaderParameter
from mcptoolforge._writes.target import Result, Target

if TYPE_CHECKING:
    from mcptoolforge._rules.bound import BoundRule
    from mcptoolforge._rules.profiles import Profile
    from mcptoolforge._secrets.masking import Masker


class Serving(NamedTuple):
    """How one run serves a tool."""

    name: str
    is_write: bool
    # Returns the value that a named setting has for this tool.
    setting: Callable[[str], Any]
    # The server that declared the tool. The tool gets that server's lifespan state.
    owner: object
    # Builds the question from the arguments, the masked arguments, and the target's own wording.
    question: "Callable[[Call, JSON, JSON, Masker, str | None], Awaitable[str]]"
    # Whether the gate records each call of the tool in the audit trail.
    is_recorded: Callable[[], bool]


class RuleView(NamedTuple):
    """What rules need to know of a tool."""

    # The rules in the tool's code.
    rules: "Sequence[BoundRule]"
    arguments: Collection[str]
    # The input schema, if the tool takes plain JSON that is not validated here.
    unchecked_schema: JSON | None = None
    # The URL to which the tool's calls are sent, if any. File paths in the arguments may then refer
    # to another machine.
    url: str | None = None
    # Returns the folders against which an upstream may resolve a relative path.
    folders: Callable[[], Sequence[str]] = tuple


class Reconciler(Protocol):
    @property
    def takes_key(self) -> bool:
        """Whether the reconciler looks a write up by its idempotency key."""

    async def check(self, call: Call, kept: JSON) -> "tuple[Result, Masker | None]":
        """Return the write's result, and a masker for that result.

        The masker is None if some secret arguments were not kept. Raises `NotDoneError` if the
        write did not take effect, and `OutcomeUnknownError` if the check cannot tell.
        """


class ToolTarget(Target, Protocol):
    """What the pipeline needs from a target, in addition to what the gate needs."""

    @property
    def shortcut(self) -> Callable[[Call, JSON], Awaitable[Outcome]] | None:
        """A function that makes the whole call, if the tool needs none of the pipeline's steps."""

    @property
    def in_thread(self) -> bool: ...

    @property
    def why_async(self) -> str | None:
        """Why sync middleware cannot wrap the tool, or None if it can."""

    @property
    def for_rules(self) -> RuleView: ...

    @property
    def reconciler(self) -> Reconciler | None: ...

    def repair(self, sent: JSON) -> JSON: ...

    def masked(self, sent: JSON, masker: "Masker") -> JSON: ...

    def encode(self, call: Call, value: object, has_run: bool) -> Outcome:
        """The result for a value that middleware has made."""


class UpstreamFacts(NamedTuple):
    """What rules need to know of another server's tool."""

    own_name: str
    # The server's prefix and the tool's own name, before they were shortened for hosts.
    unshortened_name: str
    arguments: Collection[str]
    # False for a tool that the upstream added later, until someone accepts the tool.
    is_reviewed: bool
    # The server's name in the gateway, and where that server's calls go.
    server: object = None
    # Returns the folder that the upstream was given, if it was given exactly one.
    find_root: Callable[[], str | None] | None = None
    # The upstream's profile, and the rules in that profile for this tool.
    profile: "Profile | None" = None
    profile_rules: "Sequence[BoundRule]" = ()


class Imported(Protocol):
    """A tool that someone else described. Its name and its schema are made to fit the hosts."""

    @property
    def is_cut(self) -> bool:
        """Whether the schema that hosts see leaves out a part of the full schema."""

    def part(self, path: str) -> JSON:
        """The schema at `path` in the tool's input. Raises `ValueError` if there is none."""


class Source(Protocol):
    """What a tool is made from. A schema that cannot be built raises `ToolRegistrationError`."""

    @property
    def input_schema(self) -> JSON: ...

    @property
    def output_schema(self) -> JSON | None: ...

    @property
    def mirrored(self) -> Sequence[HeaderParameter]: ...

    def target(self, serving: Serving) -> ToolTarget: ...

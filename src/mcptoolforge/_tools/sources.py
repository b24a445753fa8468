"""What can stand behind a tool. The pipeline knows a Python function only in this way."""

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
    # Gives a setting as it holds for this tool.
    setting: Callable[[str], Any]
    # The server that declared it, whose lifespan it sees.
    owner: object
    # Words a question from the arguments, the same with masks, and the target's own wording.
    question: "Callable[[Call, JSON, JSON, Masker, str | None], Awaitable[str]]"
    # Whether the gate puts each of its calls in the trail.
    is_recorded: Callable[[], bool]


class RuleView(NamedTuple):
    """What rules need to know of a tool."""

    # The rules in the tool's code.
    rules: "Sequence[BoundRule]"
    arguments: Collection[str]
    # For a tool made of JSON, whose arguments nothing validates: its input schema.
    unchecked_schema: JSON | None = None
    # Where the tool's calls are sent, if that is a URL. Its paths may then be on another machine.
    url: str | None = None
    # Gives the folders at which another server may start a relative path.
    folders: Callable[[], Sequence[str]] = tuple


class Reconciler(Protocol):
    @property
    def takes_key(self) -> bool:
        """Whether it looks a write up by its idempotency key."""

    async def check(self, call: Call, kept: JSON) -> "tuple[Result, Masker | None]":
        """The result, and a masker for it, or None if not all of its secrets were kept.

        It raises `NotDoneError` if the write did not take effect, and `OutcomeUnknownError` if it
        cannot tell.
        """


class ToolTarget(Target, Protocol):
    """What the pipeline needs of a target, beside what the gate does."""

    @property
    def shortcut(self) -> Callable[[Call, JSON], Awaitable[Outcome]] | None:
        """The whole call in one step, for a tool that needs none of the others."""

    @property
    def in_thread(self) -> bool: ...

    @property
    def why_async(self) -> str | None:
        """Why sync middleware cannot wrap it, if it cannot."""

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
    # The tool's own name behind its server's prefix, as it was before it was made to fit the hosts.
    unshortened_name: str
    arguments: Collection[str]
    # False for a tool that has appeared since its server was first seen, until it is accepted.
    is_reviewed: bool
    # The server's name in the gateway, and where that server's calls go.
    server: object = None
    # Gives the one folder that its server was given, if there is such a folder.
    find_root: Callable[[], str | None] | None = None
    # The server's profile, and what that says of this tool.
    profile: "Profile | None" = None
    profile_rules: "Sequence[BoundRule]" = ()


class Imported(Protocol):
    """A tool that someone else described. Its name and its schema are made to fit the hosts."""

    @property
    def is_cut(self) -> bool:
        """Whether its listed schema leaves anything out."""

    def part(self, path: str) -> JSON:
        """The schema at a path inside its input. Raises `ValueError` if there is none."""


class Source(Protocol):
    """Reading its schemas raises `ToolRegistrationError` if they cannot be made."""

    @property
    def input_schema(self) -> JSON: ...

    @property
    def output_schema(self) -> JSON | None: ...

    @property
    def mirrored(self) -> Sequence[HeaderParameter]: ...

    def target(self, serving: Serving) -> ToolTarget: ...
